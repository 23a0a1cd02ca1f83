"""A trajectory's row in `summaries`: its summary, its measures and the facets that it is found by."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any, NamedTuple

from otel_trajectory.analysis.outcome import bad_labels
from otel_trajectory.indexing.arrival import Arrival
from otel_trajectory.model.json_values import to_text
from otel_trajectory.model.query import STATES, RunSummary, epoch_microseconds
from otel_trajectory.model.trajectory import BaseStep, Trajectory
from otel_trajectory.storage.summaries import ANY, CHECKED, facet_of, settings_facet
from otel_trajectory.storage.tables import CLOCK_AHEAD, EVERY, Facet, Measures, SummaryRow, SummarySettings

MAX_TASK_LENGTH = 200
# A count that no real run reaches, and that a million runs can be summed over without overflow.
_MAX_COUNT = 2**40


class CheckSummary(NamedTuple):
    """What the checks found. `check_set` names them, so that other checks do not trust it."""

    check_set: str
    failed: tuple[str, ...]
    failure: str | None
    failure_cause: str | None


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
    summary = RunSummary(
        run_id=trajectory.run_id,
        agent=trajectory.agent,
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
        *_call_facets("model", [(m.model, m, m.usage.cost_usd) for m in models if m.status != "not_run"]),
        *_call_facets("tool", [(action.name, call, None) for action, call in actions]),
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
    )
    return SummaryRow(
        summary,
        _measures(summary, has_bad_label=bool(bad_labels(trajectory))),
        distinct,
        ended_attempts,
        settings,
        any(stop is None for stop in stops),
        is_plain_success,
        any(stop is not None and stop.cause == "abandoned" for stop in stops),
        arrived_at=arrival.last,
    )


def _seconds(trajectory: Trajectory) -> float | None:
    if trajectory.termination and trajectory.started_at and trajectory.ended_at:
        return (trajectory.ended_at - trajectory.started_at).total_seconds()
    return None


def _measures(summary: RunSummary, *, has_bad_label: bool) -> Measures:
    return Measures(
        started_at=epoch_microseconds(summary.started_at),
        replay=int(summary.replay_of is not None),
        termination=STATES.index(summary.termination),
        success=int(summary.termination == "goal_achieved" and not has_bad_label),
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
    )


def _summary_facets(summary: RunSummary) -> Iterator[Facet]:
    yield EVERY
    named: dict[str, Any] = {
        "termination": summary.termination,
        "cause": summary.cause,
        "agent": summary.agent,
        "conversation": summary.conversation_id,
        "day": summary.started_at.astimezone(UTC).date().isoformat(),
        "failure": summary.failure,
        **{f"where.{name}": value for name, value in summary.attributes.items()},
        **{f"label.{name}": value for name, value in summary.labels.items()},
    }
    yield from (facet_of(name, to_text(value)) for name, value in named.items() if value is not None)
    yield from (facet_of("check", name) for name in summary.failed_checks or ())
    if summary.failure:
        yield Facet(ANY, "failure")
    if summary.failed_checks:
        yield Facet(ANY, "check")


def _call_facets(name: str, calls: list[tuple[str | None, BaseStep, float | None]]) -> Iterator[Facet]:
    """A facet with totals for each model or tool, from the name, step and cost of each call."""
    groups: dict[str, list[tuple[bool, float | None]]] = {}
    for value, step, cost in calls:
        if value:
            groups.setdefault(value, []).append((step.status == "failed", cost))
    for value, group in groups.items():
        costs = [cost for _, cost in group if cost is not None]
        failed = sum(failed for failed, _ in group)
        yield Facet(*facet_of(name, value)[:2], len(group), failed, sum(costs) if costs else None)
