"""Reads the summaries of runs, by SQL that is written once for every engine."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from otel_trajectory.model.comparison import RunMetrics
from otel_trajectory.model.query import RunSummary, StatsRow, groupings
from otel_trajectory.storage.engine import Engine
from otel_trajectory.storage.selection import CHECKED, Selection
from otel_trajectory.storage.statistics import Statistics
from otel_trajectory.storage.tables import SummaryRow, batched

_RUNS_PER_QUERY = 5000
_DEFAULTS = {field.name: field.default for field in msgspec.structs.fields(SummaryRow)}
_SLOW_SECONDS = 0.25


class _SummaryOnly(msgspec.Struct, gc=False):
    """A `SummaryRow` with its other fields skipped, which is faster to read."""

    summary: RunSummary


_row_decoder = msgspec.json.Decoder(SummaryRow)
_summary_decoder = msgspec.json.Decoder(_SummaryOnly)
_metrics_decoder = msgspec.msgpack.Decoder(RunMetrics)


def encode_summary(row: SummaryRow) -> tuple[bytes, bytes, bytes]:
    """The columns `body`, `metrics` and `table_rows`. The last two are read for many runs at a time."""
    body = msgspec.structs.asdict(msgspec.structs.replace(row, metrics=None, table_rows=b""))
    # Without what is empty, two short runs fit in one of SQLite's pages.
    fields = {name: value for name, value in body.items() if value != _DEFAULTS[name]}
    fields["facets"] = [facet.stated() for facet in row.facets]
    metrics = msgspec.msgpack.encode(row.metrics) if row.metrics else b""
    return msgspec.json.encode(fields), metrics, row.table_rows


def _decoded(body: bytes, metrics: bytes, table_rows: bytes) -> SummaryRow:
    row = _row_decoder.decode(body)
    row.metrics, row.table_rows = _metrics_decoder.decode(metrics) if metrics else None, table_rows
    return row


class Summaries:
    """Reads the summaries as they stand. It is for the indexer to bring them up to date."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._values: dict[int, tuple[dict[str, list[str]], float]] = {}

    def rows(self, run_ids: list[str]) -> dict[str, SummaryRow]:
        found = self._read("run_id, body, metrics, table_rows", run_ids)
        return {run_id: _decoded(*columns) for run_id, *columns in found}

    def metrics(self, selection: Selection) -> list[RunMetrics]:
        """The metrics of the selected runs that have them, in no set order."""
        source, *parameters = selection.source(self._engine.sql)
        run_ids = [run_id for (run_id,) in self._engine.query(f"SELECT run_id FROM {source}", *parameters)]
        return [_metrics_decoder.decode(each) for (each,) in self._read("metrics", run_ids) if each]

    def summaries(self, run_ids: list[str]) -> list[RunSummary]:
        """Those of these runs that exist, in their order."""
        return [_summary_decoder.decode(body).summary for _, body in self._in_order("body", run_ids)]

    def table_rows(self, run_ids: list[str]) -> list[tuple[str, bytes]]:
        """The id and the packed rows of those of these runs that have any, in their order."""
        return self._in_order("table_rows", run_ids)

    def _in_order(self, column: str, run_ids: list[str]) -> list[tuple[str, bytes]]:
        found = dict(self._read(f"run_id, {column}", run_ids))
        return [(run_id, value) for run_id in run_ids if (value := found.get(run_id))]

    def _read(self, columns: str, run_ids: list[str]) -> Iterator[Any]:
        for some in batched(run_ids, _RUNS_PER_QUERY):
            yield from self._engine.query(f"SELECT {columns} FROM summaries WHERE run_id IN ?", some)

    def with_prefix(self, prefix: str, limit: int) -> list[str]:
        sql = "SELECT run_id FROM summaries WHERE run_id >= ? AND run_id < ? ORDER BY run_id LIMIT ?"
        return [run_id for (run_id,) in self._engine.query(sql, prefix, prefix + "\U0010ffff", limit)]

    def newest(self, selection: Selection, limit: int) -> list[tuple[str, str]]:
        """The id and the cursor of the newest runs selected."""
        source, *parameters = selection.source(self._engine.sql)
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
        source, *parameters = self._engine.sql.runs_by_facets([CHECKED])
        # Two ranges, because an index cannot skip the one value that nearly every run has.
        queries = [f"SELECT DISTINCT value FROM {source} AND value {comparison} ?" for comparison in "<>"]
        return [value for sql in queries for (value,) in self._engine.query(sql, *parameters, check_set)]

    def count(self, selection: Selection) -> int:
        source, *parameters = selection.source(self._engine.sql)
        return sum(count for (count,) in self._engine.query(f"SELECT count(*) FROM {source}", *parameters))

    def values(self, limit: int) -> dict[str, list[str]]:
        """Each facet's first values, in order. Where that takes a slow scan, they may be a little old."""
        started = time.monotonic()
        found, good_until = self._values.get(limit, ({}, 0.0))
        if started >= good_until:
            found = {}
            for facet, value in sorted(self._engine.query(self._engine.sql.facet_values, limit)):
                found.setdefault(facet, []).append(value)
            if (took := time.monotonic() - started) > _SLOW_SECONDS:
                self._values[limit] = found, started + 100 * took
        return found

    def stats(self, by: str | Sequence[str] | None, selection: Selection) -> list[StatsRow]:
        return Statistics(self._engine, groupings(by), selection).rows()
