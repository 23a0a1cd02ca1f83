"""Reads the tables that SQL is run over, a page at a time."""

from __future__ import annotations

from typing import Any

from otel_trajectory.analysis.tables import (
    add_folded_rows,
    add_stored_rows,
    add_summaries,
    columns_named,
    needs,
)
from otel_trajectory.errors import TrajectoryError
from otel_trajectory.indexing.indexer import Indexer
from otel_trajectory.model.query import RunFilter
from otel_trajectory.model.tables import FOLDED_RUNS_PER_PAGE, TablePage, TableQuery
from otel_trajectory.storage.summaries import Summaries
from otel_trajectory.store.finder import RunFinder

RUNS_PER_PAGE = 5000
_VALUES_PER_PAGE = 1_000_000  # a page of long runs ends early


def read_page(
    summaries: Summaries, indexer: Indexer, finder: RunFinder, query: TableQuery, runs: RunFilter
) -> TablePage:
    columns = columns_named(query.table, query.columns)
    is_folded, checked = needs(columns, "content"), needs(columns, "checks")
    page: dict[str, list[Any]] = {name: [] for name in columns}

    def add(run_ids: list[str]) -> None:
        if is_folded:
            for run in indexer.runs(run_ids):
                add_folded_rows(page, query.table, run.trajectory, run.row.summary)
        elif query.table == "runs":
            add_summaries(page, summaries.summaries(run_ids))
        else:
            add_stored_rows(page, query.table, summaries.table_rows(run_ids))

    if len(query.run_ids) > FOLDED_RUNS_PER_PAGE:
        raise TrajectoryError(f"Name at most {FOLDED_RUNS_PER_PAGE} runs at a time")
    if query.run_ids:
        indexer.rows(list(query.run_ids), checked=checked)
        add(list(dict.fromkeys(query.run_ids)))
        return TablePage(page)
    size = FOLDED_RUNS_PER_PAGE if is_folded else RUNS_PER_PAGE
    selection = finder.selection(runs, checked=checked)
    cursors = dict(summaries.newest(selection.after(query.after), size))
    listed, done, wanted = list(cursors), 0, FOLDED_RUNS_PER_PAGE
    while run_ids := listed[done : done + wanted]:
        add(finder.holding(selection.among(run_ids), runs.search) if runs.search else run_ids)
        done, filled = done + len(run_ids), sum(map(len, page.values()))
        if filled >= _VALUES_PER_PAGE:
            return TablePage(page, cursors[run_ids[-1]])
        # The first few show how long runs are. The rest come together, since a read is dear in ClickHouse.
        fitting = (_VALUES_PER_PAGE - filled) * done // max(filled, 1)
        wanted = fitting + FOLDED_RUNS_PER_PAGE
    return TablePage(page, cursors[listed[-1]] if len(listed) == size else None)
