"""What a replayed tool call gives: a recorded outcome, an override or a stub."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from otel_trajectory.analysis.calls import name_of, result_of
from otel_trajectory.model.trajectory import CallStep, Error, Observation, Trajectory
from otel_trajectory.recording.tool import data_age, mark_call_failed
from otel_trajectory.replaying.bindings import PseudonymBindings
from otel_trajectory.replaying.policy import Stub
from otel_trajectory.replaying.safety import ReplayRefused
from otel_trajectory.replaying.signatures import ToolSignature, exception_of

_SECONDS_TO_CANCEL = 1.0


@dataclass(slots=True)
class ToolAnswer:
    """A call's outcome. A failed call has both `error` and `content` if a framework told the model of it."""

    signature: ToolSignature
    content: Any = None
    error: BaseException | None = None
    failed: bool = False
    step: CallStep | None = None
    age: Observation | None = None
    is_typed: bool = False
    """The content is already what the function would return."""
    replaces: CallStep | None = None
    """The recorded call, whether it gave this outcome or was overridden."""
    pauses: bool = False
    """The tool's body paused the run for a decision."""

    def result(self) -> Any:
        """The result in its declared type. What the call raised is raised."""
        if self.error is not None:
            raise self.error
        return self.content if self.is_typed else self.signature.result(self.content)

    def for_wrapped_tool(self) -> Any:
        """As `result`, in the function's form, and noted on the span that `tool` has opened."""
        step, content = self.step, self.content
        if self.age is not None:
            data_age(self.age.as_of, max_age=self.age.max_age_seconds)
        if self.error is None and self.failed:
            mark_call_failed(step.error.message if step and step.error else None)
        was_cancelled = step and step.error and step.error.type == "CancelledError"
        if step and was_cancelled and self.error and self.signature.form == "async":
            return _awaiting_cancellation(step, self.error)
        if self.is_typed or not self.signature.yields:
            return self.result()
        is_several = isinstance(content, list) or (step is None and content is not None)
        items = content if is_several else [] if content is None else [content]
        return _then_raising(map(self.signature.result, items), self.error)


def recorded_answer(step: CallStep, signature: ToolSignature, bindings: PseudonymBindings) -> ToolAnswer:
    content, error = bindings.revealed(result_of(step)), None
    # A failure with no type was reported by the result, which is then what the function returned.
    if step.status == "failed" and ((failure := step.error or Error()).type or content is None):
        error = exception_of(failure.type, bindings.revealed(failure.message), signature.namespace)
    return ToolAnswer(signature, content, error, step.status == "failed", step, _age_now(step), replaces=step)


def given_answer(value: Any, signature: ToolSignature, replaces: CallStep | None = None) -> ToolAnswer:
    """A user's value: a stub, an exception to raise, an `Observation` with its age, or the result itself."""
    if isinstance(value, Stub):
        error = (
            exception_of(value.error.type, value.error.message, signature.namespace) if value.error else None
        )
        return ToolAnswer(signature, value.result, error, failed=error is not None, replaces=replaces)
    if isinstance(value, type) and issubclass(value, BaseException):
        value = value()
    if isinstance(value, BaseException):
        return ToolAnswer(signature, error=value, failed=True, replaces=replaces)
    if isinstance(value, Observation):
        return ToolAnswer(signature, value.content, age=value, replaces=replaces)
    return ToolAnswer(signature, value, replaces=replaces)


def _then_raising(items: Iterator[Any], error: BaseException | None) -> Iterator[Any]:
    yield from items
    if error is not None:
        raise error


async def _awaiting_cancellation(step: CallStep, otherwise: BaseException) -> None:
    """The caller gave up on this call, so it is as slow again, for the caller's timeout to end it."""
    took = (step.ended_at - step.started_at).total_seconds() if step.started_at and step.ended_at else 0
    await asyncio.sleep(took + _SECONDS_TO_CANCEL)
    raise otherwise


def _age_now(step: CallStep) -> Observation | None:
    """Data that was an hour old when it was read is an hour old again, however old the recording is."""
    if (seen := step.observation) is None or not (seen.as_of or seen.max_age_seconds is not None):
        return None
    now = datetime.now(UTC)
    as_of = seen.as_of and now - ((step.ended_at or now) - seen.as_of)
    return Observation(as_of=as_of, max_age_seconds=seen.max_age_seconds)


def overrides_by_step(recorded: Trajectory, override: Mapping[Any, Any]) -> dict[str, Any]:
    """The overrides by step id. A key is a step's number or id, or a tool's name for all of its calls."""
    calls = [(n, step) for n, step in recorded.numbered() if isinstance(step, CallStep) and step.action]
    by_step: dict[str, Any] = {}
    for key, value in override.items():
        ids = [step.id for number, step in calls if str(key) in (number, step.id, name_of(step))]
        if not ids:
            known = ", ".join(f"{number} ({name_of(step)})" for number, step in calls[:20]) or "none"
            raise ReplayRefused(f"There is no tool call {key!r} to override. The calls are steps: {known}.")
        by_step |= dict.fromkeys(ids, value)
    return by_step
