"""What happened inside a recorded call. Its answer stands for all of that, so the replay shows it too."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter, defaultdict
from datetime import UTC, datetime

from opentelemetry import trace

from otel_trajectory.analysis.calls import name_of
from otel_trajectory.model.trajectory import CallStep, DelegationStep, ModelStep, Step, ToolStep, Trajectory
from otel_trajectory.replaying.stops import runs_in


class Interiors:
    """The sub-runs and the events, such as cache hits and approvals, of calls whose bodies did not run."""

    def __init__(self, recorded: Trajectory) -> None:
        self._recorded = recorded
        self._by_span: dict[str | None, CallStep] = {}
        self._by_time: dict[str, list[tuple[datetime, CallStep]]] = defaultdict(list)

    def note(self, source: CallStep) -> None:
        """The call in progress is answered by `source`."""
        span_id = trace.format_span_id(trace.get_current_span().get_span_context().span_id)
        self._by_span[span_id] = source
        self._by_time[name_of(source)].append((datetime.now(UTC), source))

    def add_to(self, replayed: Trajectory) -> None:
        events = {id_: inner for run in runs_in(self._recorded) for id_, inner in _events_within(run).items()}
        # An event that merely fell during a call is the agent's own, and it will have made that again.
        lacking = Counter(map(_sort_of, self._recorded.walk())) - Counter(map(_sort_of, replayed.walk()))
        for run in runs_in(replayed):
            steps: list[Step] = []
            for step in run.steps:
                source = self._source_of(step) if isinstance(step, ToolStep) else None
                steps.append(_with_sub_run(step, source) if isinstance(source, DelegationStep) else step)
                for event in events.pop(source.id, ()) if source else ():
                    if lacking[_sort_of(event)] > 0:
                        lacking[_sort_of(event)] -= 1
                        steps.append(_moved_into(step, event))
            run.steps = steps

    def _source_of(self, step: ToolStep) -> CallStep | None:
        """A call that a framework saw too has the framework's span, which was open when it was answered."""
        if step.span_id in self._by_span or not (step.started_at and step.ended_at):
            return self._by_span.get(step.span_id)
        answers = self._by_time[name_of(step)]
        first = bisect_left(answers, step.started_at, key=lambda answer: answer[0])
        return answers.pop(first)[1] if first < len(answers) and answers[first][0] <= step.ended_at else None


def _events_within(run: Trajectory) -> dict[str, list[Step]]:
    within: dict[str, list[Step]] = defaultdict(list)
    running: list[CallStep] = []
    for step in run.steps:
        if (moment := step.started_at) is not None:
            while running and (running[-1].ended_at or moment) <= moment:
                running.pop()
            if isinstance(step, CallStep):
                running.append(step)
            elif running and not isinstance(step, ModelStep):
                within[running[-1].id].append(step)
    return within


def _sort_of(step: Step) -> tuple[str, str | None]:
    return step.kind, getattr(step, "name", None)


def _with_sub_run(step: Step, source: DelegationStep) -> DelegationStep:
    return DelegationStep.model_validate(
        dict(step) | {"kind": "delegation", "run": source.run.model_copy(deep=True)}
    )


def _moved_into(call: Step, event: Step) -> Step:
    """To the time of the replayed call, with its data as old as it was."""
    moment = call.started_at
    moved = event.model_copy(
        deep=True, update={"attempt": call.attempt, "started_at": moment, "ended_at": moment}
    )
    seen = getattr(moved, "observation", None)
    if seen is not None and seen.as_of and moment and event.started_at:
        seen.as_of += moment - event.started_at
    return moved
