"""When two calls are the same call, and what a call's failure or result says as text."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any

from otel_trajectory.model.json_values import (
    text_or_empty,
)
from otel_trajectory.model.record import PSEUDONYM
from otel_trajectory.model.trajectory import CallStep, DelegationStep, ModelStep, Step


def without_digests(text: str) -> str:
    """Under two keys one value has two pseudonyms, so only their kinds can be compared."""
    return PSEUDONYM.sub(r"[\g<kind>]", text)


def name_of(call: CallStep) -> str:
    """The tool that was called, or else the agent that was handed the work."""
    if call.action is not None:
        return call.action.name
    return (call.run.agent if isinstance(call, DelegationStep) else None) or "a sub-agent"


def arguments_of(call: CallStep) -> Any:
    """What the call was given: its arguments, or the task of a sub-run that no call started."""
    if call.action is not None:
        return call.action.arguments
    return call.run.goal.task if isinstance(call, DelegationStep) else None


def result_of(call: CallStep) -> Any:
    """What the caller got back."""
    if call.observation is not None and call.observation.content is not None:
        return call.observation.content
    return call.run.answer if isinstance(call, DelegationStep) else None


def with_next(steps: Sequence[Step]) -> Iterator[tuple[Step, Step | None]]:
    return zip(steps, [*steps[1:], None], strict=False)


def asked_together(one: Step, other: CallStep) -> bool:
    """Whether one reply of the model asked for both."""
    return (
        isinstance(one, CallStep) and one.requested_by is not None and one.requested_by == other.requested_by
    )


def counts_as_step(step: Step) -> bool:
    """Whether it counts towards a budget of steps: a model or tool call that ran."""
    is_call = isinstance(step, CallStep) and step.action is not None
    return (is_call or isinstance(step, ModelStep)) and step.status != "not_run"


def error_text(step: Step) -> str:
    """What a failed step said: its error's message, or else its result."""
    if step.error is not None and step.error.message:
        return step.error.message
    return text_or_empty(result_of(step)) if isinstance(step, CallStep) else ""


def unresolved_failures(
    steps: Iterable[Step], same: Callable[[CallStep], Hashable] = name_of
) -> list[CallStep]:
    """The failed calls, in order, that no later call made good: by default, none to the same tool."""
    failed: dict[Hashable, list[tuple[int, CallStep]]] = {}
    for position, step in enumerate(steps):
        if isinstance(step, CallStep) and step.status == "failed":
            failed.setdefault(same(step), []).append((position, step))
        elif failed and isinstance(step, CallStep) and step.status == "ok":
            failed.pop(same(step), None)
    return [step for _, step in sorted(pair for pairs in failed.values() for pair in pairs)]
