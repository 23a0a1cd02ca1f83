"""A trajectory's row in `summaries`: its summary, its measures and the facets that it is found by."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from statistics import fmean
from typing import Any, NamedTuple

from otel_trajectory.analysis.fingerprints import prompt_fingerprint, tools_fingerprint
from otel_trajectory.analysis.outcome import failed_tasks, has_failed, is_success, judges_verdicts
from otel_trajectory.analysis.tables import pack_rows
from otel_trajectory.indexing.arrival import Arrival
from otel_trajectory.model.json_values import to_text
from otel_trajectory.model.labels import OUTCOME
from otel_trajectory.model.query import STATES, RunSummary, Verdict, epoch_microseconds
from otel_trajectory.model.trajectory import Label, Step, Trajectory
from otel_trajectory.storage.selection import ANY, CHECKED, MEAN, facet_of, settings_facet
from otel_trajectory.storage.tables import CLOCK_AHEAD, EVERY, Facet, Measures, SummaryRow, SummarySettings

MAX_TASK_LENGTH = 200
# A count that no real run reaches, and that a million runs can be summed over without overflow.
_MAX_COUNT = 2**40
_MAX_LABEL = 1e100
_MICROSECOND = timedelta(microseconds=1)


class CheckSummary(NamedTuple):
    """What the checks found. `check_set` names them, so that other checks do not trust it."""

    check_set: str
    failed: tuple[str, ...]
    failure: str | None
    failure_cause: str | None
    verdicts: Sequence[Verdict] = ()


def summarise(
    trajectory: Trajectory, arrival: Arrival, settings: SummarySettings, checked: CheckSummary | None
) -> SummaryRow:
    """The first arrival stands in for the start of a run whose telemetry has no times."""
    steps = list(trajectory.walk())
    models = [step for step in steps if step.kind == "model"]
    calls = [step for step in steps if step.kind == "tool" or step.kind == "delegation"]
    actions = [(call.action, call) for call in calls if call.action and call.status != "not_run"]
    termination, usage = trajectory.termination, trajectory.usage
    started_at = trajectory.started_at or datetime.fromtimestamp(arrival.first, UTC)
    last_stated = max(
        [started_at, *(attempt.ended_at for attempt in trajectory.attempts if attempt.ended_at)]
    )
    last_seen_at = datetime.fromtimestamp(arrival.last_seen(last_stated.timestamp()), UTC)
    labels, by_judges = trajectory.current_labels(), judges_verdicts(trajectory)
    verdicts = [*by_judges, *(checked.verdicts if checked else ())]
    failed = bool(checked and checked.failure) or has_failed(trajectory, verdicts)
    is_known = checked is not None or failed or termination is None
    summary = RunSummary(
        run_id=trajectory.run_id,
        agent=trajectory.agent,
        release=trajectory.release,
        prompt=prompt_fingerprint(trajectory.goal),
        tools=tools_fingerprint(trajectory.goal),
        task=trajectory.goal.task and trajectory.goal.task[:MAX_TASK_LENGTH],
        termination=termination.reason if termination else "running",
        cause=termination.cause if termination else None,
        started_at=started_at,
        last_seen_at=last_seen_at,
        seconds=_seconds(trajectory),
        working_seconds=trajectory.working_seconds,
        attempts=len(trajectory.attempts),
        steps=len(steps),
        retries=sum(step.retry_of is not None for some in (models, calls) for step in some),
        fallbacks=sum(model.fallback_from is not None for model in models),
        irreversible=any(action.irreversible for action, _ in actions),
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cost_usd=usage.cost_usd,
        cost_partial=usage.cost_partial,
        conversation_id=trajectory.conversation_id,
        attributes=trajectory.attributes,
        labels=trajectory.labels,
        bad_labels=tuple(sorted({label.name for label in labels if label.good is False})),
        failed=failed if is_known else None,
        succeeded=(not failed and is_success(trajectory, verdicts)) if is_known else None,
        judged=any(label.good is not None for label in labels)
        or any(each.verdict == "fail" or (each.verdict == "pass" and bool(each.model)) for each in verdicts),
        reviewed=any(label.name.lower() == OUTCOME for label in labels),
        verdicts={each.check: each.verdict for each in verdicts if each.examined},
        judges=tuple(each.check for each in by_judges),
        gaps=tuple(sorted({gap.kind for gap in trajectory.gaps})),
        failed_checks=checked.failed if checked else None,
        failure=checked.failure if checked else None,
        failure_cause=checked.failure_cause if checked else None,
        replay_of=trajectory.replay_of,
        sampled_out=trajectory.sampled_out,
        revision=trajectory.revision,
    )
    facets = [
        *_summary_facets(summary),
        *_call_facets("model", [(model.model, model) for model in models if model.status != "not_run"]),
        *_call_facets("tool", [(action.name, call) for action, call in actions]),
        *_label_facets(labels),
        Facet(CHECKED, checked.check_set if checked else ""),
        settings_facet(settings),
        *[CLOCK_AHEAD] * (started_at > last_seen_at),
    ]
    distinct = list({facet[:2]: facet for facet in facets}.values())
    ended_attempts = sum(attempt.termination is not None for attempt in trajectory.attempts)
    runs = [trajectory, *(call.run for call in calls if call.kind == "delegation")]
    stops = [run.termination for run in runs] + [each.termination for run in runs for each in run.attempts]
    is_plain_success = (
        all(stop is not None and stop.reason == "goal_achieved" for stop in stops)
        and not any(step.kind == "escalation" for step in steps)
        and not (summary.irreversible or summary.labels)
        and all(each.verdict != "fail" for each in trajectory.judgements)  # though another model passed it
    )
    return SummaryRow(
        summary,
        _measures(summary, trajectory),
        distinct,
        ended_attempts,
        settings,
        any(stop is None for stop in stops),
        is_plain_success,
        any(stop is not None and stop.cause == "abandoned" for stop in stops),
        arrived_at=arrival.last,
        table_rows=pack_rows(trajectory, checked.verdicts if checked else ()),
    )


def _seconds(trajectory: Trajectory) -> float | None:
    if trajectory.termination and trajectory.started_at and trajectory.ended_at:
        return (trajectory.ended_at - trajectory.started_at).total_seconds()
    return None


def _measures(summary: RunSummary, run: Trajectory) -> Measures:
    tasks = sum(bool(attempt.task) for attempt in run.attempts) if "several_tasks" in summary.gaps else 1
    failed_stops = len(failed_tasks(run)) + (summary.termination in ("error", "budget_exhausted"))
    return Measures(
        started_at=epoch_microseconds(summary.started_at),
        replay=int(summary.replay_of is not None),
        termination=STATES.index(summary.termination),
        success=int(bool(summary.succeeded)),
        duration=None if summary.seconds is None else round(summary.seconds * 1e6),
        attempts=summary.attempts,
        steps=summary.steps,
        retries=summary.retries,
        fallbacks=summary.fallbacks,
        irreversible=int(summary.irreversible),
        input_tokens=summary.input_tokens and min(summary.input_tokens, _MAX_COUNT),
        output_tokens=summary.output_tokens and min(summary.output_tokens, _MAX_COUNT),
        cost=summary.cost_usd,
        unpriced=int(summary.cost_usd is None or summary.cost_partial),
        failed=int(bool(summary.failed)),
        judged=int(summary.judged),
        reviewed=int(summary.reviewed),
        tasks=max(tasks, 1),
        failed_tasks=max(failed_stops, int(bool(summary.failed))),
    )


def _summary_facets(summary: RunSummary) -> Iterator[Facet]:
    yield EVERY
    named: dict[str, Any] = {
        "termination": summary.termination,
        "cause": summary.cause,
        "agent": summary.agent,
        "release": summary.release,
        "prompt": summary.prompt,
        "tools": summary.tools,
        "conversation": summary.conversation_id,
        "day": summary.started_at.astimezone(UTC).date().isoformat(),
        "failure": summary.failure,
        **{f"where.{name}": value for name, value in summary.attributes.items()},
    }
    yield from (facet_of(name, to_text(value)) for name, value in named.items() if value is not None)
    yield from (facet_of("check", name) for name in summary.failed_checks or ())
    if summary.failure:
        yield Facet(ANY, "failure")
    if summary.failed_checks:
        yield Facet(ANY, "check")


def _label_facets(labels: list[Label]) -> Iterator[Facet]:
    """Every author's value of each label, and the mean of those that are numbers."""
    numbers: dict[str, list[float]] = {}
    for label in labels:
        is_number = type(label.value) in (int, float) and abs(label.value) < _MAX_LABEL
        number = float(label.value) if is_number else None
        yield facet_of(f"label.{label.name}", to_text(label.value))._replace(number=number)
        if number is not None:
            numbers.setdefault(label.name, []).append(number)
    yield from (facet_of(MEAN, name)._replace(number=fmean(some)) for name, some in numbers.items())


def _call_facets(name: str, calls: list[tuple[str | None, Step]]) -> Iterator[Facet]:
    """A facet with totals for each model or tool, from the name and the step of each call."""
    groups: dict[str, list[Step]] = {}
    for value, step in calls:
        if value:
            groups.setdefault(value, []).append(step)
    for value, group in groups.items():
        models = [step for step in group if step.kind == "model"]
        costs = [model.usage.cost_usd for model in models if model.usage.cost_usd is not None]
        unpriced = (m.usage.cost_partial or (m.usage.cost_usd is None and m.status == "ok") for m in models)
        exits = [step.exit_code for step in group if step.kind == "tool" and step.exit_code is not None]
        durations = (
            (step.ended_at - step.started_at) // _MICROSECOND
            for step in group
            if step.started_at and step.ended_at and step.status != "unfinished"
        )
        yield Facet(
            *facet_of(name, value)[:2],
            calls=len(group),
            failed_calls=sum(step.status == "failed" for step in group),
            own_cost=sum(costs) if costs else None,
            unpriced_calls=sum(unpriced) if models else None,
            nonzero_exits=sum(map(bool, exits)) if exits else None,
            call_durations=",".join(map(str, durations)) or None,
        )
