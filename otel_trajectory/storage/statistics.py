"""Totals of the summaries of runs, as SQL that is written once for every engine."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Any

from otel_trajectory.model.query import EPOCH, NO_GROUP, STATES, TREND_PARTS, StatsRow
from otel_trajectory.storage.engine import Engine
from otel_trajectory.storage.selection import MEAN, Selection, grouping_facet
from otel_trajectory.storage.tables import EVERY

EXAMPLES_PER_GROUP = 3
_PERIODS = {"day": 86_400 * 10**6, "hour": 3600 * 10**6}
_CALLED = ("model", "tool")
# Runs with no value get a row of their own, except under these.
_WITHOUT_REMAINDER = (*_CALLED, "failure", "check", "termination", "day", EVERY.facet)
_SUMMED = ("success", "tasks", "cost", "input_tokens", "output_tokens", "steps")
# A row that a filter passes over costs SQLite half as much as one that it adds.
_MOSTLY_ZERO = ("failed", "judged", "failed_tasks", "unpriced", "retries", "fallbacks")
_CALL_TOTALS = ("calls", "failed_calls", "own_cost", "unpriced_calls", "nonzero_exits")

Groups = tuple[str | None, ...]


class Statistics:
    """The totals of a selection of runs, for each combination of the groupings `by`."""

    def __init__(self, engine: Engine, by: Sequence[str], selection: Selection) -> None:
        self._engine, self._selection = engine, selection
        self._by = list(dict.fromkeys(map(grouping_facet, by)))
        # Periods are worked out from the start, which is quicker than a join. Only the first facet brings
        # totals of its own, so a model or a tool leads.
        joined = sorted((name for name in self._by if name not in _PERIODS), key=lambda n: n not in _CALLED)
        self._facets = joined or ["day" if self._by == ["day"] else EVERY.facet]

    def rows(self) -> list[StatsRow]:
        rows = self._totals(self._facets, self._selection)
        first, *others = self._facets
        if first not in _WITHOUT_REMAINDER and self._may_have_left_out(rows):
            rows |= self._totals([EVERY.facet, *others], self._selection.lacking(first))
        if rows:
            self._add_means(rows)
        if rows and "failure" in self._by:
            self._add_examples(rows)
            self._add_trends(rows)
        return self._in_order(list(rows.values()))

    def _may_have_left_out(self, rows: dict[Groups, StatsRow]) -> bool:
        if len(self._facets) > 1 or self._facets[0].startswith("label."):  # a run may be in several rows
            return True
        counts = self._query("SELECT count(*) FROM {}", [], self._selection)
        return bool(sum(count for (count,) in counts) > sum(row.runs for row in rows.values()))

    def _totals(self, facets: list[str], selection: Selection) -> dict[Groups, StatsRow]:
        sql = self._engine.sql
        totals = {
            "runs": "count(*)",
            **{state: f"count() FILTER (WHERE termination = {n})" for n, state in enumerate(STATES) if n},
            **{column: f"coalesce(sum({column}) FILTER (WHERE {column} > 0), 0)" for column in _MOSTLY_ZERO},
            **{column: f"sum({column})" for column in _SUMMED},
            "durations": sql.durations,
        }
        if facets[0] in _CALLED:
            totals |= {column: f"sum({column})" for column in _CALL_TOTALS}
            totals["call_durations"] = sql.call_durations
        return {
            groups: self._row(groups, dict(zip(totals, values, strict=True)))
            for groups, values in self._grouped(", ".join(totals.values()), facets, selection)
        }

    def _row(self, groups: Groups, total: dict[str, Any]) -> StatsRow:
        total[STATES[0]] = total["runs"] - sum(total[state] for state in STATES[1:])
        median, high = self._percentiles(total["durations"])
        call_median, call_high = self._percentiles(total.get("call_durations"))
        named = " / ".join(NO_GROUP if group is None else group for group in groups)
        return StatsRow(
            group=None if all(group is None for group in groups) else named,
            groups=groups,
            runs=total["runs"],
            terminations={state: total[state] for state in STATES if total[state]},
            successes=total["success"],
            failures=total["failed"],
            judged=total["judged"],
            tasks=total["tasks"],
            failed_tasks=total["failed_tasks"],
            cost_usd=_dollars(total["cost"]),
            cost_partial=total["unpriced"] > 0,
            unpriced_runs=total["unpriced"],
            cost_per_run=_dollars(total["cost"], total["runs"]),
            cost_per_success=_dollars(total["cost"], total["success"]),
            input_tokens=total["input_tokens"],
            output_tokens=total["output_tokens"],
            steps=total["steps"],
            retries=total["retries"],
            fallbacks=total["fallbacks"],
            p50_seconds=median,
            p95_seconds=high,
            calls=total.get("calls"),
            failed_calls=total.get("failed_calls"),
            nonzero_exits=total.get("nonzero_exits"),
            call_p50_seconds=call_median,
            call_p95_seconds=call_high,
            own_cost_usd=_dollars(total.get("own_cost")),
            unpriced_calls=total.get("unpriced_calls"),
        )

    def _percentiles(self, aggregate: Any) -> list[float | None]:
        found = (None, None) if aggregate is None else self._engine.sql.percentiles(aggregate)
        return [microseconds and microseconds / 1e6 for microseconds in found]

    def _add_means(self, rows: dict[Groups, StatsRow]) -> None:
        if not self._query("SELECT 1 FROM {} LIMIT 1", [MEAN], Selection()):
            return
        facets = [MEAN, *filter(None, self._facets)]
        for groups, (name, mean) in self._grouped("avg(number)", facets, self._selection, also_by="value"):
            if groups in rows:
                rows[groups].label_means[name] = round(mean, 9)

    def _add_examples(self, rows: dict[Groups, StatsRow]) -> None:
        keys = ", ".join(self._keys(self._facets))
        rank = f"row_number() OVER (PARTITION BY {keys} ORDER BY coalesce(cost, 0) DESC, run_id)"
        ranked = f"SELECT {rank} AS place, run_id, {keys} FROM {{}}"
        sql = f"SELECT * FROM ({ranked}) WHERE place <= {EXAMPLES_PER_GROUP} ORDER BY place"
        for _, run_id, *values in self._query(sql, self._facets, self._selection):
            if row := rows.get(self._groups(values)):
                row.examples += (run_id,)

    def _add_trends(self, rows: dict[Groups, StatsRow]) -> None:
        [(first, last)] = self._query("SELECT min(started_at), max(started_at) FROM {}", [], self._selection)
        width = (last - first) // TREND_PARTS + 1
        part = f"(started_at - ({first})) - (started_at - ({first})) % {width}"
        counts = {
            (groups, offset // width): count
            for groups, (offset, count) in self._grouped("count(*)", self._facets, self._selection, part)
        }
        for groups, row in rows.items():
            row.trend = tuple(counts.get((groups, number), 0) for number in range(TREND_PARTS))

    def _in_order(self, rows: list[StatsRow]) -> list[StatsRow]:
        """Periods in order of time, and other groups by cost, each within the grouping before it."""
        costs: Counter[Groups] = Counter()
        runs: Counter[Groups] = Counter()
        depths = range(1, len(self._by) + 1)
        for row in rows:
            for depth in depths:
                costs[row.groups[:depth]] += round((row.own_cost_usd or row.cost_usd or 0) * 1e9)
                runs[row.groups[:depth]] += row.runs

        def place(groups: Groups) -> tuple[int, int, str]:
            is_period = self._by[len(groups) - 1] in _PERIODS
            return (
                (0, 0, groups[-1] or "") if is_period else (-costs[groups], -runs[groups], groups[-1] or "")
            )

        return sorted(rows, key=lambda row: [place(row.groups[:depth]) for depth in depths])

    def _grouped(
        self, aggregates: str, facets: list[str], selection: Selection, also_by: str = ""
    ) -> Iterator[tuple[Groups, list[Any]]]:
        """Each combination of groups, with the value of `also_by` if that is given, and the aggregates."""
        keys = self._keys(facets)
        columns = ", ".join(filter(None, [*keys, also_by]))
        # Of the facet that every run has, `value` is one group, and no group at all if there is no run.
        grouping = ", ".join(key for key in (*keys, also_by) if key not in ("", "NULL")) or "value"
        selected = ", ".join(filter(None, [columns, aggregates]))
        for values in self._query(f"SELECT {selected} FROM {{}} GROUP BY {grouping}", facets, selection):
            yield self._groups(values[: len(keys)]), list(values[len(keys) :])

    def _keys(self, facets: list[str]) -> list[str]:
        """What gives each grouping's value, in the rows of these facets."""
        columns = {name: f"value{place or ''}" for place, name in enumerate(facets)}
        starts = {name: f"started_at - (started_at % {n} + {n}) % {n}" for name, n in _PERIODS.items()}
        return [columns.get(name) or starts.get(name, "NULL") for name in self._by]

    def _groups(self, values: Sequence[Any]) -> Groups:
        return tuple(
            _period_name(name, value) if isinstance(value, int) else value
            for name, value in zip(self._by, values, strict=True)
        )

    def _query(self, template: str, facets: list[str], selection: Selection) -> list[Any]:
        source, *parameters = selection.source(self._engine.sql, facets)
        return self._engine.query(template.format(source), *parameters)


def _period_name(period: str, start: int) -> str:
    moment = EPOCH + timedelta(microseconds=start)
    return moment.date().isoformat() + (f"T{moment.hour:02}:00Z" if period == "hour" else "")


def _dollars(total: float | None, count: int = 1) -> float | None:
    # Rounding hides the order in which an engine happened to add the floats.
    return round(total / count, 9) if total is not None and count else None
