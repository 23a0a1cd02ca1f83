"""Reads the summaries of runs: filters and statistics as SQL, written once for every engine."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec

from otel_trajectory.errors import TrajectoryError
from otel_trajectory.model.query import STATES, RunFilter, StatsRow, epoch_microseconds
from otel_trajectory.storage.engine import Engine, Sql
from otel_trajectory.storage.tables import EVERY, Facet, SummaryRow, SummarySettings, batched

ANY = "any"  # its value is the name of a facet that the run has
CHECKED = "checked"  # its value names the checks that were run, and is empty until they are

SETTINGS = "settings"  # its value names the `SummarySettings` that made the row
MAX_FACET_LENGTH = 200
EXAMPLES_PER_GROUP = 3
_RUNS_PER_QUERY = 500
_GROUPINGS = ("agent", "model", "tool", "day", "termination", "cause", "conversation", "failure", "check")
# Runs with no value get a row of their own, except where a run may count in any number of rows.
_WITHOUT_REMAINDER = ("", "model", "tool", "day", "termination", "failure", "check")
_SUMMED = ("success", "cost", "unpriced", "input_tokens", "output_tokens", "steps", "retries", "fallbacks")
_CALL_TOTALS = ("calls", "failed_calls", "own_cost")

_row_decoder = msgspec.json.Decoder(SummaryRow)


def facet_of(name: str, value: str) -> Facet:
    return Facet(_shortened(name), _shortened(value))


def settings_facet(settings: SummarySettings) -> Facet:
    return Facet(SETTINGS, " ".join(map(str, settings)))


def _shortened(text: str) -> str:
    if len(text) <= MAX_FACET_LENGTH:
        return text
    return f"{text[: MAX_FACET_LENGTH - 9]}…{hashlib.blake2b(text.encode(), digest_size=4).hexdigest()}"


@dataclass
class Selection:
    """Runs that have all these facets and meet all these conditions."""

    facets: list[Facet] = field(default_factory=list)
    conditions: list[Sql] = field(default_factory=list)

    def having(self, *facets: Facet) -> Selection:
        return Selection([*facets, *self.facets], self.conditions)

    def where(self, sql: str, *parameters: Any) -> Selection:
        return Selection(self.facets, [*self.conditions, (sql, *parameters)])

    def among(self, run_ids: list[str], *, wanted: bool = True) -> Selection:
        return self.where(f"run_id {'IN' if wanted else 'NOT IN'} ?", run_ids)

    def after(self, cursor: str | None) -> Selection:
        if cursor is None:
            return self
        moment, _, run_id = cursor.partition(":")
        if not (moment.isascii() and moment.removeprefix("-").isdigit() and len(moment) < 19):
            raise TrajectoryError(f"{cursor!r} is not the cursor of a run")
        return self.where("started_at <= ?", int(moment)).where(
            "(started_at < ? OR run_id < ?)", int(moment), run_id
        )


def select(runs: RunFilter) -> Selection:
    """All of a filter that the cached rows can answer, which leaves out `search` and `held`."""
    compared: dict[str, Any] = {
        "replay = ?": int(runs.replays),
        "termination IN ?": [STATES.index(state) for state in runs.termination] or None,
        "started_at >= ?": runs.since and epoch_microseconds(runs.since),
        "started_at < ?": runs.until and epoch_microseconds(runs.until),
        "cost >= ?": runs.min_cost,
        "steps >= ?": runs.min_steps and float(runs.min_steps),
        "duration >= ?": runs.min_seconds and runs.min_seconds * 1e6,
        "(retries > 0) = ?": runs.retried,
        "(fallbacks > 0) = ?": runs.fell_back,
        "(attempts > 1) = ?": runs.resumed,
        "irreversible = ?": runs.irreversible,
    }
    return Selection(list(_facets(runs)), [item for item in compared.items() if item[1] is not None])


def _facets(runs: RunFilter) -> Iterator[Facet]:
    """The facets that a filter asks for, the likely rarest first, since the first is the one scanned."""
    named = {
        "conversation": runs.conversation,
        **{f"label.{name}": value for name, value in runs.label.items()},
        **{f"where.{name}": value for name, value in runs.where.items()},
        "failure": runs.failure,
        "check": runs.failed_check,
        "cause": runs.cause,
        "termination": runs.termination[0] if len(runs.termination) == 1 else None,
        "tool": runs.tool,
        "model": runs.model,
        "agent": runs.agent,
    }
    for name, value in named.items():
        if value == ANY and name in ("failure", "check"):
            yield Facet(ANY, name)
        elif value is not None:
            yield facet_of(name, value)


class Summaries:
    """Reads the summaries as they stand. It is for the indexer to bring them up to date."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def rows(self, run_ids: list[str]) -> dict[str, SummaryRow]:
        return {
            run_id: _row_decoder.decode(body)
            for some in batched(run_ids, _RUNS_PER_QUERY)
            for run_id, body in self._engine.query(
                "SELECT run_id, body FROM summaries WHERE run_id IN ?", some
            )
        }

    def with_prefix(self, prefix: str, limit: int) -> list[str]:
        sql = "SELECT run_id FROM summaries WHERE run_id >= ? AND run_id < ? ORDER BY run_id LIMIT ?"
        return [run_id for (run_id,) in self._engine.query(sql, prefix, prefix + "\U0010ffff", limit)]

    def newest(self, selection: Selection, limit: int) -> list[tuple[str, str]]:
        """The id and the cursor of the newest runs selected."""
        source, parameters = self._source(selection)
        sql = f"SELECT run_id, started_at FROM {source} ORDER BY started_at DESC, run_id DESC LIMIT ?"
        return [
            (run_id, f"{moment}:{run_id}") for run_id, moment in self._engine.query(sql, *parameters, limit)
        ]

    def pages(self, selection: Selection, size: int, after: str | None = None) -> Iterator[list[str]]:
        """The ids of the runs selected, newest first."""
        while page := self.newest(selection.after(after), size):
            yield [run_id for run_id, _ in page]
            if len(page) < size:
                return
            after = page[-1][1]

    def other_check_sets(self, check_set: str) -> list[str]:
        """The sets of checks, other than `check_set`, under which some run was last checked."""
        source, *parameters = self._engine.sql.runs_by_facet(CHECKED)
        # Two ranges, because an index cannot skip the one value that nearly every run has.
        queries = [f"SELECT DISTINCT value FROM {source} AND value {comparison} ?" for comparison in "<>"]
        return [value for sql in queries for (value,) in self._engine.query(sql, *parameters, check_set)]

    def stats(self, by: str | None, selection: Selection) -> list[StatsRow]:
        name = _shortened(_grouping_facet(by))
        rows = self._totals(name, selection)
        if name not in _WITHOUT_REMAINDER and self._count(selection) > sum(row.runs for row in rows):
            rows += self._totals(EVERY.facet, selection.where(*self._engine.sql.lacks_facet(name)))
        if name == "failure":
            self._add_examples(rows, name, selection)
        if name == "day":
            return sorted(rows, key=lambda row: row.group or "")
        return sorted(rows, key=lambda r: (-(r.own_cost_usd or r.cost_usd or 0), -r.runs, r.group or ""))

    def _count(self, selection: Selection) -> int:
        source, parameters = self._source(selection)
        return sum(count for (count,) in self._engine.query(f"SELECT count(*) FROM {source}", *parameters))

    def _totals(self, name: str, selection: Selection) -> list[StatsRow]:
        totals = {
            "runs": "count(*)",
            **{state: f"sum(termination = {code})" for code, state in enumerate(STATES[1:], 1)},
            **{column: f"sum({column})" for column in _SUMMED},
            **{column: f"sum({column})" for column in _CALL_TOTALS if name in ("model", "tool")},
            "priced": "count(cost)",
            "priced_successes": "sum(success AND cost IS NOT NULL)",
            "durations": self._engine.sql.durations,
        }
        source, parameters = self._source(selection, grouped_by=name)
        sql = f"SELECT value, {', '.join(totals.values())} FROM {source} GROUP BY value"
        return [
            self._stats_row(group if name else None, dict(zip(totals, values, strict=True)))
            for group, *values in self._engine.query(sql, *parameters)
        ]

    def _stats_row(self, group: str | None, total: dict[str, Any]) -> StatsRow:
        total[STATES[0]] = total["runs"] - sum(total[state] for state in STATES[1:])
        median, high = self._engine.sql.percentiles(total["durations"])
        cost = total["cost"]
        return StatsRow(
            group=group,
            runs=total["runs"],
            terminations={state: total[state] for state in STATES if total[state]},
            successes=total["success"],
            cost_usd=_dollars(cost),
            unpriced_runs=total["unpriced"],
            cost_per_run=_dollars(cost, total["priced"]),
            cost_per_success=_dollars(cost, total["priced_successes"]),
            input_tokens=total["input_tokens"],
            output_tokens=total["output_tokens"],
            steps=total["steps"],
            retries=total["retries"],
            fallbacks=total["fallbacks"],
            p50_seconds=median and median / 1e6,
            p95_seconds=high and high / 1e6,
            calls=total.get("calls"),
            failed_calls=total.get("failed_calls"),
            own_cost_usd=_dollars(total.get("own_cost")),
        )

    def _add_examples(self, rows: list[StatsRow], name: str, selection: Selection) -> None:
        source, parameters = self._source(selection, grouped_by=name)
        rank = "row_number() OVER (PARTITION BY value ORDER BY coalesce(cost, 0) DESC, run_id)"
        sql = (
            f"SELECT value, run_id FROM (SELECT value, run_id, {rank} AS place FROM {source}) "
            f"WHERE place <= {EXAMPLES_PER_GROUP} ORDER BY place"
        )
        groups = {row.group: row for row in rows}
        for group, run_id in self._engine.query(sql, *parameters):
            if group in groups:
                groups[group].examples += (run_id,)

    def _source(self, selection: Selection, grouped_by: str | None = None) -> tuple[str, list[Any]]:
        """A FROM and a WHERE clause, and their parameters."""
        sql, facets = self._engine.sql, selection.facets
        if grouped_by is None:
            scanned, *facets = facets or [EVERY]
            source = sql.runs_with_facet(scanned)
        else:
            source = sql.runs_by_facet(grouped_by)
        parts = [source, *selection.conditions, *map(sql.has_facet, facets)]
        return " AND ".join(part[0] for part in parts), [value for part in parts for value in part[1:]]


def _grouping_facet(by: str | None) -> str:
    if not by:
        return EVERY.facet
    return by if by in _GROUPINGS or by.startswith(("label.", "where.")) else f"where.{by}"


def _dollars(total: float | None, count: int = 1) -> float | None:
    # Rounding hides the order in which an engine happened to add the floats.
    return round(total / count, 9) if total is not None and count else None
