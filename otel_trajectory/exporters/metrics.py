"""Metrics of runs, in which nothing counts twice however often a run is exported."""

from __future__ import annotations

from collections import Counter

from opentelemetry.metrics import Meter

from otel_trajectory import semconv
from otel_trajectory.analysis.calls import counts_as_step
from otel_trajectory.model.trajectory import Attempt, DelegationStep, Trajectory
from otel_trajectory.storage.tables import MetricCounts
from otel_trajectory.store.database import DatabaseStore

MAX_AGENTS = 200
OTHER_AGENT = "_OTHER"
_SECONDS = (0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 14_400)
_STEPS = (1, 2, 3, 5, 8, 12, 20, 30, 50, 100, 200, 500, 1000)


class RunMetrics:
    def __init__(self, meter: Meter, store: DatabaseStore) -> None:
        self._store = store
        self._agents: set[str] = set()
        self._attempts = meter.create_counter(semconv.METRIC_ATTEMPTS, "{attempt}", "Attempts that ended")
        self._duration = meter.create_histogram(
            semconv.METRIC_DURATION, "s", "Length of an attempt", explicit_bucket_boundaries_advisory=_SECONDS
        )
        self._steps = meter.create_histogram(
            semconv.METRIC_STEPS, "{step}", "Steps in an attempt", explicit_bucket_boundaries_advisory=_STEPS
        )
        self._tokens = meter.create_counter(semconv.METRIC_TOKENS, "{token}", "Tokens that runs used")
        self._cost = meter.create_counter(semconv.METRIC_COST, "{USD}", "Known cost of runs")

    def count(self, trajectory: Trajectory) -> None:
        """Add what is new: attempts that ended, and usage, which spans that come late can still raise."""
        before = self._store.metric_counts(trajectory.run_id)
        attempts, usage = _uncounted(trajectory, before), trajectory.usage
        after = MetricCounts(
            trajectory.run_id,
            before.attempts + tuple(map(_identity, attempts)),
            max(before.input_tokens, usage.input_tokens or 0),
            max(before.output_tokens, usage.output_tokens or 0),
            max(before.cost_usd, usage.cost_usd or 0),
        )
        if after == before:
            return
        # Noted first, so that a crash loses a count and never repeats one.
        self._store.save_metric_counts(after)
        agent = self._agent_attribute(trajectory.agent)
        steps = _steps_by_attempt(trajectory)
        for attempt in attempts:
            self._count_attempt(attempt, steps[attempt.number], agent)
        if added := after.input_tokens - before.input_tokens:
            self._tokens.add(added, agent | {semconv.TOKEN_TYPE: "input"})
        if added := after.output_tokens - before.output_tokens:
            self._tokens.add(added, agent | {semconv.TOKEN_TYPE: "output"})
        if spent := after.cost_usd - before.cost_usd:
            self._cost.add(spent, agent)

    def _count_attempt(self, attempt: Attempt, steps: int, agent: dict[str, str]) -> None:
        assert attempt.termination
        attributes = agent | {semconv.TERMINATION_REASON: attempt.termination.reason}
        self._attempts.add(1, attributes)
        self._steps.record(steps, attributes)
        if attempt.started_at and attempt.ended_at:
            self._duration.record(max(0, (attempt.ended_at - attempt.started_at).total_seconds()), attributes)

    def _agent_attribute(self, agent: str | None) -> dict[str, str]:
        """Some programs put an id in the agent's name, which would make a series for every run."""
        if agent is None:
            return {}
        if len(self._agents) < MAX_AGENTS:
            self._agents.add(agent)
        return {semconv.AGENT_NAME: agent[:256] if agent in self._agents else OTHER_AGENT}


def _uncounted(trajectory: Trajectory, counted: MetricCounts) -> list[Attempt]:
    """An attempt's number shifts if an earlier one comes late, and its span may come late: so check both."""
    ended, known = [attempt for attempt in trajectory.attempts if attempt.termination], set(counted.attempts)
    room = len(ended) - len(counted.attempts)
    return [attempt for attempt in reversed(ended) if _identity(attempt) not in known][: max(0, room)]


def _identity(attempt: Attempt) -> str:
    return attempt.span_id or ",".join(attempt.trace_ids[:1])


def _steps_by_attempt(trajectory: Trajectory) -> Counter[int]:
    steps: Counter[int] = Counter()
    for step in trajectory.steps:
        below = step.run.walk() if isinstance(step, DelegationStep) else ()
        steps[step.attempt] += sum(map(counts_as_step, (step, *below)))
    return steps
