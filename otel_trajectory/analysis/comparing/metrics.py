"""Measures one run for comparisons. A metric that is not known of a run is left out, and is never zero."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from statistics import fmean

from otel_trajectory.analysis.failures import failure_class
from otel_trajectory.analysis.fingerprints import prompt_fingerprint, tools_fingerprint
from otel_trajectory.model.comparison import RunMetrics
from otel_trajectory.model.json_values import digest, to_text
from otel_trajectory.model.query import Verdict
from otel_trajectory.model.trajectory import CallStep, Label, Step, Trajectory

_MAX_CATEGORY_LENGTH = 40  # a longer label is free text
_MAX_VALUE = 1e15  # the fourth powers of a million of these can still be summed


def run_metrics(run: Trajectory, verdicts: list[Verdict], failure: str | None) -> RunMetrics | None:
    """The metrics of a run with these verdicts and this failure class, or `None` if it is still going."""
    if run.termination is None:
        return None
    steps, goal = list(run.walk()), run.goal
    values = [*_totals(run, steps), *_verdicts(verdicts), *_labels(run), *_tools(steps)]
    asked = [turn.content for turn in goal.history if turn.role == "user"]
    return RunMetrics(
        run.run_id,
        {key: round(value, 9) for key, value in values if value is not None and abs(value) < _MAX_VALUE},
        task=digest([*asked, goal.task]) if goal.task else None,
        conversation=run.conversation_id,
        failure=failure,
        unreviewed_failure=failure and _unreviewed_failure(run, verdicts, failure),
        prompt=prompt_fingerprint(goal),
        tools=None if run.sampled_out else tools_fingerprint(goal),
        models=tuple(sorted({step.model for step in steps if step.kind == "model" and step.model})),
        sampled_out=run.sampled_out,
    )


def _unreviewed_failure(run: Trajectory, verdicts: list[Verdict], failure: str) -> str | None:
    if not (run.labels or run.feedback or run.judgements):
        return failure
    unlabelled = run.model_copy(update={"labels": {}, "feedback": []})
    return failure_class(unlabelled, [verdict for verdict in verdicts if verdict.model is None])


def _totals(run: Trajectory, steps: list[Step]) -> Iterator[tuple[str, float | None]]:
    usage = run.usage
    yield "steps", len(steps)
    yield "seconds", run.working_seconds
    yield "cost", None if usage.cost_partial else usage.cost_usd
    if usage.input_tokens is not None or usage.output_tokens is not None:
        yield "tokens", (usage.input_tokens or 0) + (usage.output_tokens or 0)


def _verdicts(verdicts: list[Verdict]) -> Iterator[tuple[str, float]]:
    for each in verdicts:
        if each.examined and each.verdict != "unknown":
            yield f"{'judge' if each.model else 'check'} {each.check}", int(each.verdict == "fail")
        if each.verdict == "warn":
            yield f"check_warning {each.check}", 1


def _labels(run: Trajectory) -> Iterator[tuple[str, float]]:
    by_name: dict[str, list[Label]] = defaultdict(list)
    for label in run.current_labels():
        by_name[label.name].append(label)
    for name, labels in by_name.items():
        if said := {label.good for label in labels} - {None}:
            yield f"label {name}", int(False in said)
        numbers = [label.value for label in labels if type(label.value) in (int, float)]
        if numbers := [number for number in numbers if abs(number) < _MAX_VALUE]:
            yield f"label_mean {name}", fmean(numbers)
        elif not said and len(text := to_text(labels[-1].value)) <= _MAX_CATEGORY_LENGTH:
            yield f"label_value {name}={text}", 1


def _tools(steps: list[Step]) -> Iterator[tuple[str, float]]:
    by_name: dict[str, list[CallStep]] = defaultdict(list)
    for step in steps:
        if isinstance(step, CallStep) and step.action and step.status != "not_run":
            by_name[step.action.name].append(step)
    for name, calls in by_name.items():
        yield f"tool_use {name}", len(calls)
        yield f"tool_errors {name}", sum(call.status == "failed" for call in calls) / len(calls)
        if times := [
            (c.ended_at - c.started_at).total_seconds() for c in calls if c.started_at and c.ended_at
        ]:
            yield f"tool_seconds {name}", fmean(times)
