"""Counts the outcomes of runs, for OTLP metrics and for a server's `/metrics` alike.

A counter cannot fall, and a label or a judge can change an outcome later. So each counter has a second one,
for what was retracted, and the first less the second is right.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from otel_trajectory import semconv
from otel_trajectory.indexing.counts import Series
from otel_trajectory.storage.tables import SummaryRow
from otel_trajectory.store.database import DatabaseStore

MAX_VALUES = 200  # of one attribute
MAX_SERIES = 2000  # of one metric, with names in them
MAX_VALUE_LENGTH = 256
OTHER = "_OTHER"
RETRACTED = ".retracted"


class OutcomeMetric(NamedTuple):
    unit: str
    description: str
    attributes: tuple[str, ...]


_SOURCE = (semconv.AGENT_NAME, semconv.RELEASE)
_CHECK, _TOOL = semconv.EVALUATION_NAME, semconv.TOOL_NAME
_COUNTED = {
    semconv.METRIC_RUNS: OutcomeMetric(
        "{run}", "Runs that ended", (*_SOURCE, semconv.OUTCOME, semconv.FAILURE_CLASS)
    ),
    semconv.METRIC_CHECK_FAILURES: OutcomeMetric(
        "{run}", "Runs that a check or a judge failed", (*_SOURCE, _CHECK)
    ),
    semconv.METRIC_IRREVERSIBLE_FAILURES: OutcomeMetric(
        "{call}", "Irreversible calls that a failed check cites", (*_SOURCE, _CHECK, _TOOL)
    ),
    semconv.METRIC_TOOL_CALLS: OutcomeMetric("{call}", "Tool calls", (*_SOURCE, _TOOL, semconv.STEP_STATUS)),
}
METRICS = _COUNTED | {
    name + RETRACTED: metric._replace(description=f"Earlier counts of {name} that no longer hold")
    for name, metric in _COUNTED.items()
}
COST = OutcomeMetric("{USD}", "Known cost of runs", _SOURCE)
# Alerts depend on these, and they are few.
_NEVER_MERGED = {semconv.OUTCOME, semconv.STEP_STATUS, semconv.TERMINATION_REASON, semconv.TOKEN_TYPE}
_ABANDONED = (semconv.FAILURE_CLASS, "abandoned")


class SeriesLimit:
    """Bounds a process's series. Some programs put an id in a name, which would make one for each run."""

    def __init__(self) -> None:
        self._values: dict[str, set[object]] = defaultdict(set)
        self._series: dict[str, set[object]] = defaultdict(set)

    def apply(self, metric: str, attributes: dict[str, str | None]) -> dict[str, str]:
        """The attributes that are known, with `OTHER` for the names that there is no room for."""
        known = {key: value[:MAX_VALUE_LENGTH] for key, value in attributes.items() if value}
        names = [key for key in known if key not in _NEVER_MERGED and (key, known[key]) != _ABANDONED]
        known |= {key: OTHER for key in names if not _admit(self._values[key], known[key], MAX_VALUES)}
        if not _admit(self._series[metric.removesuffix(RETRACTED)], tuple(known.items()), MAX_SERIES):
            known |= dict.fromkeys(names, OTHER)
        return known


def _admit(seen: set[object], value: object, most: int) -> bool:
    if len(seen) < most:
        seen.add(value)
    return value in seen


class OutcomeCounter:
    """Gives `add` what has changed in runs since `consumer` last counted them. Use it under a lease."""

    def __init__(
        self,
        store: DatabaseStore,
        consumer: str,
        metrics: dict[str, OutcomeMetric],
        add: Callable[[str, float, dict[str, str | None]], None],
    ) -> None:
        self._store, self._consumer, self._metrics, self._add = store, consumer, metrics, add

    def count(self, run_ids: list[str]) -> None:
        rows = self._store.indexer.rows(run_ids, checked=True)
        current = {
            run_id: self._series_of(row)
            for run_id, row in rows.items()
            if row.summary.termination != "running" and not row.summary.replay_of
        }
        # Noted first, so that a crash loses a count and never repeats one.
        for (name, values), change in self._store.indexer.counts.replace(self._consumer, current):
            name += RETRACTED * (change < 0)
            if change and (metric := self._metrics.get(name)):
                self._add(name, abs(change), dict(zip(metric.attributes, values, strict=True)))

    def _series_of(self, row: SummaryRow) -> dict[Series, float]:
        totals: dict[Series, float] = defaultdict(int)
        for name, amount, *values in self._amounts(row):
            if amount and name in self._metrics:
                named = (row.summary.agent, row.summary.release, *values)
                totals[name, tuple(value or "" for value in named)] += amount
        return totals

    def _amounts(self, row: SummaryRow) -> Iterator[tuple[str, float | None, *tuple[str | None, ...]]]:
        run = row.summary
        outcome = "failed" if run.failed else "success" if run.succeeded else "other"
        yield semconv.METRIC_RUNS, 1, outcome, run.failure
        yield semconv.METRIC_COST, run.cost_usd
        for tool in (facet for facet in row.facets if facet.facet == "tool"):
            failed = tool.failed_calls or 0
            yield semconv.METRIC_TOOL_CALLS, (tool.calls or 0) - failed, tool.value, "ok"
            yield semconv.METRIC_TOOL_CALLS, failed, tool.value, "failed"
        if run.failed:  # or else a reviewer has overruled the checks
            yield from ((semconv.METRIC_CHECK_FAILURES, 1, check) for check in run.failed_checks or ())
        if run.failed and run.failed_checks and run.irreversible:
            for check, tool_name in self._cited_irreversible_calls(run.run_id):
                yield semconv.METRIC_IRREVERSIBLE_FAILURES, 1, check, tool_name

    def _cited_irreversible_calls(self, run_id: str) -> Iterator[tuple[str, str]]:
        """The check and the tool for each such call. One that several checks cite is given once."""
        for run in self._store.indexer.runs([run_id]):
            calls = (
                step for step in run.trajectory.walk() if step.kind == "tool" and step.status != "not_run"
            )
            tools = {call.id: call.action.name for call in calls if call.action.irreversible}
            for verdict in sorted(run.verdicts, key=lambda verdict: verdict.same_as is not None):
                if verdict.verdict == "fail":
                    yield from ((verdict.check, tools.pop(step)) for step in verdict.steps if step in tools)
