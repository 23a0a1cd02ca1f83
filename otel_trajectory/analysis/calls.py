"""Accessors for calls and runs that the checks, the diff and replay share."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, TypeGuard

from otel_trajectory.model.json_values import text_or_empty
from otel_trajectory.model.record import PSEUDONYM
from otel_trajectory.model.trajectory import (
    CallStep,
    DecisionStep,
    DelegationStep,
    ModelStep,
    Step,
    Trajectory,
)


def is_call(step: Step) -> TypeGuard[CallStep]:
    """Whether the step calls a tool or a sub-agent. `isinstance` is several times slower on a model."""
    return step.kind in ("tool", "delegation")


def name_of(call: CallStep) -> str:
    """The tool that was called, or else the agent that was handed the work."""
    if call.action is not None:
        return call.action.name
    return (call.run.agent if isinstance(call, DelegationStep) else None) or "a sub-agent"


def arguments_of(call: CallStep) -> Any:
    """The call's arguments, or the task of a sub-run that no call started."""
    if call.action is not None:
        return call.action.arguments
    return call.run.goal.task if isinstance(call, DelegationStep) else None


def result_of(call: CallStep) -> Any:
    """The call's observation, or else its sub-run's answer."""
    if call.observation is not None and call.observation.content is not None:
        return call.observation.content
    return call.run.answer if isinstance(call, DelegationStep) else None


def calls_of(run: Trajectory) -> list[CallStep]:
    """The run's own calls, without those of its sub-runs."""
    return [step for step in run.steps if step.kind in ("tool", "delegation")]


def runs_in(run: Trajectory) -> list[Trajectory]:
    """The run and all its sub-runs."""
    return [run, *(step.run for step in run.walk() if isinstance(step, DelegationStep))]


def stop_reason(run: Trajectory) -> str | None:
    """The reason of the run's termination, or `None` while it is running."""
    return run.termination.reason if run.termination else None


def turn_ending_replies(run: Trajectory) -> Iterator[tuple[int, ModelStep]]:
    """The model steps, with their positions, that the user answered or that end a run with no answer."""
    for position, (step, following) in enumerate(with_next(run.steps)):
        if isinstance(step, ModelStep) and (following.kind == "user" if following else run.answer is None):
            yield position, step


def with_next(steps: Sequence[Step]) -> Iterator[tuple[Step, Step | None]]:
    return zip(steps, [*steps[1:], None], strict=False)


def asked_together(one: Step, other: CallStep) -> bool:
    """Whether one reply of the model asked for both."""
    return (
        isinstance(one, CallStep) and one.requested_by is not None and one.requested_by == other.requested_by
    )


def counts_as_step(step: Step) -> bool:
    """Whether it counts towards a budget of steps: a model or tool call that ran."""
    is_action = is_call(step) and step.action is not None
    return (is_action or isinstance(step, ModelStep)) and step.status != "not_run"


def outcome_of(step: Step) -> str | None:
    """An approval's, guardrail's or policy's outcome: `requested`, `granted`, `allowed` or `refused`."""
    if step.kind == "approval":
        return "refused" if step.decision == "denied" else step.decision
    if isinstance(step, DecisionStep) and step.allowed is not None:
        return "allowed" if step.allowed else "refused"
    return None


def error_text(step: Step) -> str:
    """A failed step's error message, or else its result."""
    if step.error is not None and step.error.message:
        return step.error.message
    return text_or_empty(result_of(step)) if isinstance(step, CallStep) else ""


def error_type_and_text(step: Step) -> str:
    return f"{step.error and step.error.type} {error_text(step)}"


def unresolved_failures(
    steps: Iterable[Step], key: Callable[[CallStep], Hashable] = name_of
) -> list[CallStep]:
    """The failed calls, in order, after which no call with the same `key` succeeded."""
    failed: dict[Hashable, list[tuple[int, CallStep]]] = {}
    for position, step in enumerate(steps):
        if isinstance(step, CallStep) and step.status == "failed":
            failed.setdefault(key(step), []).append((position, step))
        elif failed and isinstance(step, CallStep) and step.status == "ok":
            failed.pop(key(step), None)
    return [step for _, step in sorted(pair for pairs in failed.values() for pair in pairs)]


def without_digests(text: str) -> str:
    """The text with each pseudonym reduced to its kind, to compare runs redacted under different keys."""
    return PSEUDONYM.sub(r"[\g<kind>]", text)
