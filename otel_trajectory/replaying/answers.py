"""The results, errors and model replies that recorded steps give when they are replayed."""

from __future__ import annotations

import asyncio
from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from typing import Any

from opentelemetry import trace

from otel_trajectory.analysis.calls import name_of, result_of, runs_in, without_digests
from otel_trajectory.model.trajectory import (
    CallStep,
    DelegationStep,
    Error,
    ModelStep,
    Observation,
    Step,
    ToolStep,
    Trajectory,
)
from otel_trajectory.recording.tool import data_age, mark_call_failed
from otel_trajectory.replaying.matching import PseudonymBindings
from otel_trajectory.replaying.safety import ReplayRefused
from otel_trajectory.replaying.signatures import ToolSignature, exception_of

_SECONDS_TO_CANCEL = 1.0

_Answers = dict[str, list[tuple[datetime, CallStep]]]
"""By tool, when each call was answered and by which recorded one."""


def recorded_answer(step: CallStep, signature: ToolSignature, bindings: PseudonymBindings) -> Any:
    """The call's result in its declared type. What the call raised is raised."""
    content = bindings.revealed(result_of(step))
    _keep_age(step)
    # A failure with no type was reported by the result, which is then what the function returned.
    raised = step.status == "failed" and (content is None or bool(step.error and step.error.type))
    error = None
    if raised:
        recorded_error = step.error or Error()
        error = exception_of(
            recorded_error.type, bindings.revealed(recorded_error.message), signature.namespace
        )
        if recorded_error.type == "CancelledError" and signature.form == "async":
            return _awaiting_cancellation(step, error)
    elif step.status == "failed":
        mark_call_failed(step.error.message if step.error else None)
    if signature.yields:
        items = content if isinstance(content, list) else [] if content is None else [content]
        return _then_raising(map(signature.result, items), error)
    if error is not None:
        raise error
    return signature.result(content)


def _then_raising(items: Iterator[Any], error: Exception | None) -> Iterator[Any]:
    yield from items
    if error is not None:
        raise error


async def _awaiting_cancellation(step: CallStep, otherwise: Exception) -> None:
    """The caller gave up on this call, so it is as slow again, for the caller's timeout to end it."""
    took = (step.ended_at - step.started_at).total_seconds() if step.started_at and step.ended_at else 0
    await asyncio.sleep(took + _SECONDS_TO_CANCEL)
    raise otherwise


def _keep_age(step: CallStep) -> None:
    """Data that was an hour old when it was read is an hour old again, however old the recording is."""
    if (seen := step.observation) is not None and (seen.as_of or seen.max_age_seconds is not None):
        now = datetime.now(UTC)
        as_of = seen.as_of and now - ((step.ended_at or now) - seen.as_of)
        data_age(as_of, max_age=seen.max_age_seconds)


def override_answer(value: Any, signature: ToolSignature) -> Any:
    """An override: an exception to raise, an `Observation` with its age, or else the result itself."""
    if isinstance(value, BaseException) or (isinstance(value, type) and issubclass(value, BaseException)):
        raise value
    if isinstance(value, Observation):
        data_age(value.as_of, max_age=value.max_age_seconds)
        value = value.content
    return map(signature.result, value) if signature.yields else signature.result(value)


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


class RecordedReplies:
    """The model's replies in order, and apart for each sub-run, as those may run in parallel."""

    def __init__(self, recorded: Trajectory) -> None:
        self._used: set[str] = set()
        self._asked: dict[str | None, list[dict[str, Any]]] = defaultdict(list)
        self._all = deque(step for step in recorded.walk() if isinstance(step, ModelStep))
        self._by_goal: dict[tuple[str | None, str], deque[ModelStep]] = defaultdict(deque)
        for run in runs_in(recorded):
            for step in run.steps:
                if isinstance(step, ModelStep):
                    self._by_goal[run.agent, without_digests(run.goal.task or "")].append(step)
                elif isinstance(step, CallStep) and (action := step.action):
                    call = {"id": action.call_id, "name": action.name, "arguments": action.arguments}
                    self._asked[step.requested_by].append(call)

    def skip(self, steps: Iterable[Step]) -> None:
        self._used.update(step.id for step in steps)

    def take(self, agent: str | None, task: str) -> dict[str, Any] | None:
        """Keywords for `ModelCall.record`, or `None` if there are no more. A call that failed fails again."""
        queue = self._by_goal.get((agent, without_digests(task)), self._all)
        while queue and queue[0].id in self._used:
            queue.popleft()
        if not queue:
            return None
        step = queue.popleft()
        self._used.add(step.id)
        if step.status == "failed":
            recorded_error = step.error or Error()
            raise exception_of(recorded_error.type, recorded_error.message, {})
        said = step.model_dump(include={"message", "reasoning", "model", "finish_reason"})
        return said | step.usage.model_dump(exclude={"cost_partial"}) | {"tool_calls": self._asked[step.id]}


class NestedSteps:
    """The sub-runs, tool calls and events of the calls whose bodies did not run."""

    def __init__(self, recorded: Trajectory) -> None:
        self._within: dict[str | None, list[Step]] = defaultdict(list)
        for step in recorded.walk():
            if step.within is not None:
                self._within[step.within].append(step)
        self._by_span: dict[str | None, CallStep] = {}
        self._answers: _Answers = defaultdict(list)

    def record_answer(self, source: CallStep) -> None:
        """Remember that the call in progress is answered by `source`."""
        span_id = trace.format_span_id(trace.get_current_span().get_span_context().span_id)
        self._by_span[span_id] = source
        self._answers[name_of(source)].append((datetime.now(UTC), source))

    def steps_inside(self, call: CallStep) -> list[Step]:
        """The steps that happened inside a call, at any depth and in its sub-runs."""
        nested = self._nested_in(call)
        sub_runs = (step.run for step in (call, *nested) if isinstance(step, DelegationStep))
        return nested + [step for run in sub_runs for step in run.walk()]

    def added_to(self, replayed: Trajectory) -> Trajectory:
        """`replayed`, with the recorded steps copied in after each call that was answered."""
        answers = {name: times.copy() for name, times in list(self._answers.items())}
        for run in runs_in(replayed):
            steps: list[Step] = []
            for step in run.steps:
                source = self._source_of(step, answers) if isinstance(step, ToolStep) else None
                steps.append(_with_sub_run(step, source) if isinstance(source, DelegationStep) else step)
                steps += (_moved_into(step, inner) for inner in (self._nested_in(source) if source else ()))
            run.steps = steps
        return replayed

    def _nested_in(self, call: Step) -> list[Step]:
        """The steps that follow a call in its own run, though they happened inside it."""
        inner = (step for step in self._within.get(call.span_id, ()) if step is not call)
        return [each for step in inner for each in (step, *self._nested_in(step))]

    def _source_of(self, step: ToolStep, answers: _Answers) -> CallStep | None:
        """A call that a framework saw too has the framework's span, which was open when it was answered."""
        if step.span_id in self._by_span or not (step.started_at and step.ended_at):
            return self._by_span.get(step.span_id)
        times = answers.get(name_of(step), [])
        first = bisect_left(times, step.started_at, key=lambda answer: answer[0])
        return times.pop(first)[1] if first < len(times) and times[first][0] <= step.ended_at else None


def _with_sub_run(step: Step, source: DelegationStep) -> DelegationStep:
    return DelegationStep.model_validate(
        dict(step) | {"kind": "delegation", "run": source.run.model_copy(deep=True)}
    )


def _moved_into(call: Step, inner: Step) -> Step:
    """A copy of `inner` at the time of the replayed call, with its data as old as it was."""
    moment = call.started_at
    place = {"attempt": call.attempt, "within": call.span_id, "started_at": moment, "ended_at": moment}
    moved = inner.model_copy(deep=True, update=place)
    seen = getattr(moved, "observation", None)
    if seen is not None and seen.as_of and moment and inner.started_at:
        seen.as_of += moment - inner.started_at
    return moved
