"""The recorded steps inside the calls whose bodies a replay does not run."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from datetime import UTC, datetime

from opentelemetry import trace

from otel_trajectory.analysis.calls import name_of, runs_in
from otel_trajectory.model.trajectory import CallStep, DelegationStep, Step, ToolStep, Trajectory

_Answers = dict[str, list[tuple[datetime, CallStep]]]
"""By tool, when each call was answered and by which recorded one."""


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
