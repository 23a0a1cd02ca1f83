"""The indexer: it decides which runs to fold, and has workers commit what follows from each fold.

A write only marks a run as dirty. The run is indexed when it is next read or, in a server, when it ends,
doubles in size or falls silent. `lag` has the rules, and says what a list may leave out of a long run.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from itertools import takewhile
from typing import TYPE_CHECKING

from msgspec.structs import astuple, replace

from otel_trajectory.indexing.counts import OutcomeCounts
from otel_trajectory.indexing.dispatcher import Dispatcher, Pages, Wanted
from otel_trajectory.indexing.lag import listable_until, ready_at
from otel_trajectory.indexing.membership import assign_chunks
from otel_trajectory.indexing.resumes import match_resume_keys
from otel_trajectory.indexing.worker import Checked, IndexWorker, summary_settings
from otel_trajectory.progress import Progress
from otel_trajectory.settings import Settings, is_irreversible
from otel_trajectory.storage.database import Database, grouped
from otel_trajectory.storage.selection import CHECKED, Selection, settings_facet
from otel_trajectory.storage.tables import (
    DirtyMark,
    Facet,
    StoredPrice,
    StoredResumeKey,
    SummaryRow,
    SummarySettings,
    WaitingRun,
    batched,
)

if TYPE_CHECKING:
    from otel_trajectory.indexing.runs import IndexedRun

# What has no run id comes first, since it may prove to be part of a run that has one.
_SCOPES = ("unnamed_run", "run")
# A join is found by folding, and the joined run must then be folded again.
_MAX_ROUNDS = 4
_RUNS_CHECKED_LATE = 8  # between two looks at the time
_KEYS_PER_READ = 2000


class Indexer:
    """Keeps the derived tables of one database up to date. Threads and processes may each run one."""

    def __init__(self, database: Database, settings: Settings) -> None:
        self._database, self._settings = database, settings
        self.counts = OutcomeCounts(database)
        self._worker = worker = IndexWorker(database, settings)
        self.fold_settings, self.verdicts = worker.fold_settings, worker.verdicts
        self._dispatcher = Dispatcher(database, worker, settings)
        self._page_size = self._dispatcher.page_size
        # For each scope and dirty run: the state of its marks when it was last looked at, and when it is due.
        self._looked_at: dict[str, dict[str, tuple[object, float]]] = {scope: {} for scope in _SCOPES}
        # Prices live in the store, or a run would cost one thing to its recorder and another to a reader.
        prices = {StoredPrice(name, *astuple(price)) for name, price in settings.prices.items()}
        if prices and (changed := prices.difference(database.find(StoredPrice))):
            transaction = database.begin_derived()
            transaction.put(*changed)
            database.commit(transaction)

    def settle_membership(self) -> None:
        """Put every chunk in its run. Runs without a run id must be folded for that, to be joined."""
        self._index_dirty(("unnamed_run",), self._dirty, _is_too_stale_to_list, lambda: "none")

    def settle_runs(self, run_ids: list[str]) -> None:
        """As `settle_membership`, but no run that may join these lags, and they get their waiting labels."""
        database = self._database
        self.settle_membership()
        is_behind = database.find(DirtyMark, scope="unnamed_run", key=run_ids, limit=1)
        resume_keys = database.find(StoredResumeKey, trace_id=run_ids)
        if is_behind or resume_keys:
            self._index_dirty(("unnamed_run",), self._dirty, _is_dirty, lambda: "none")
        if database.find(WaitingRun, state="stray", limit=1):
            self.rows(run_ids)

    def refresh(self, *, check: bool = False, may_lag: bool = False) -> None:
        """Index every run that is dirty, has fallen silent, or was summarised under outdated settings.

        With `check`, the dirty ones are checked too, which saves folding them again for that.
        """
        wanted = _is_too_stale_to_list if may_lag else _is_dirty
        self._index_dirty(_SCOPES, self._dirty, wanted, lambda: "all" if check else "none")
        self._index_silent(lambda: "none")
        ours = summary_settings(self.fold_settings())
        for theirs in self._database.find(SummarySettings):
            if theirs.fold_edition < ours.fold_edition or theirs.prices != ours.prices:
                self._replace_settings(theirs, Selection())
            elif theirs.abandoned_after < ours.abandoned_after:
                self._replace_settings(theirs, Selection([Facet("cause", "abandoned")]))

    def refresh_irreversible(self, among: Selection) -> None:
        """Index the selected runs that another `irreversible_tools` may have marked differently.

        Only a filter on that needs them all, so processes that differ in it do not undo each other's work.
        """
        ours, patterns = summary_settings(self.fold_settings()), self._settings.irreversible_tools
        for theirs in self._database.find(SummarySettings):
            if theirs.irreversible_tools != ours.irreversible_tools:
                self._replace_settings(theirs, among.where("irreversible = ?", True))
                for tool in self._database.summaries.stats("tool", among.having(settings_facet(theirs))):
                    if tool.group and is_irreversible(tool.group, patterns):
                        self._replace_settings(theirs, among.having(Facet("tool", tool.group)))

    def refresh_checks(self, among: Selection) -> None:
        """Check the selected runs, unless they were last checked by the same checks as ours."""
        summaries = self._database.summaries
        for other in summaries.other_check_sets(self._worker.check_set):
            selection = among.having(Facet(CHECKED, other))
            progress = Progress("Checking", summaries.count(selection))
            pages = summaries.pages(selection, self._page_size)
            self._dispatcher.index_pages(pages, self._is_unchecked, lambda: "all", progress)

    def check_runs(self, run_ids: list[str]) -> None:
        """As `refresh_checks`, for these runs."""
        self._dispatcher.index_pages(batched(run_ids, self._page_size), self._is_unchecked, lambda: "all")

    def refresh_ready(self, has_time: Callable[[], bool]) -> float:
        """Index the runs that ended, doubled or fell silent. Returns the seconds that membership took.

        For as long as `has_time` says so, runs that have ended are checked too.
        """

        def checked() -> Checked:
            return "ended" if has_time() else "none"

        started = time.monotonic()
        assign_chunks(self._database)
        took = time.monotonic() - started
        self._index_dirty(_SCOPES, self._maybe_ready, self._is_ready, checked)
        self._index_silent(checked)
        late = self._database.pending_keys(WaitingRun, "unchecked", _RUNS_CHECKED_LATE)
        self._dispatcher.index_pages(takewhile(lambda _: has_time(), late), self._is_unchecked, lambda: "all")
        self._worker.remember([])
        return took

    def refresh_ended(self) -> None:
        """Index every run that may have ended, however long it is. It is for a process that is exiting."""
        self._index_dirty(_SCOPES, self._dirty, _may_have_ended, lambda: "none")

    def rows(self, run_ids: list[str], *, checked: bool = False) -> dict[str, SummaryRow]:
        """The summaries of those of these runs that exist, true to their records and to our settings."""
        return self._current(run_ids, checked, _is_dirty)[0]

    def listed(self, run_ids: list[str]) -> dict[str, SummaryRow]:
        """As `rows`, but that of a long run may lag in all but when the run was last heard from."""
        return self._current(run_ids, False, _is_too_stale_to_list)[0]

    def runs(self, run_ids: list[str], *, checked: bool = False) -> list[IndexedRun]:
        """As `rows`, with each run's trajectory, which is shared and must not be changed."""
        rows, folded = self._current(run_ids, checked, _is_dirty)
        known = {id_: folded.get(id_) or self._worker.recent(id_) for id_ in rows}
        runs = {id_: run for id_, run in known.items() if run and run.row == rows[id_]}
        for run in self._worker.fold([id_ for id_ in rows if id_ not in runs], "none"):
            if run.row.summary.revision == rows[run.run_id].summary.revision:
                run.row = rows[run.run_id]  # which may have the checks' results
            runs[run.run_id] = run
        self._worker.remember(runs.values())
        return [runs[run_id] for run_id in run_ids if run_id in runs]

    def _current(
        self, run_ids: list[str], checked: bool, is_stale: Wanted
    ) -> tuple[dict[str, SummaryRow], dict[str, IndexedRun]]:
        database, ours = self._database, summary_settings(self.fold_settings())
        open_runs, since = database.find(WaitingRun, state="open", run_id=run_ids), self._silent_since()
        silent = {run.run_id for run in open_runs if run.last_seen_at < since}

        def is_outdated(run_id: str, marks: list[DirtyMark], row: SummaryRow | None) -> bool:
            if row is None:
                return bool(marks)
            return (
                is_stale(run_id, marks, row)
                or run_id in silent
                or self._differs(row, ours)
                or (checked and self._is_unchecked(run_id, marks, row))
            )

        marks, rows, folded = database.run_marks(run_ids), database.summaries.rows(run_ids), {}
        if outdated := [id_ for id_ in run_ids if is_outdated(id_, marks[id_], rows.get(id_))]:
            folded = self._dispatcher.index(outdated, is_outdated, "all" if checked else "none")
            rows = database.summaries.rows(run_ids)
        for run_id, row in rows.items():
            if marks[run_id] and run_id not in outdated:
                heard_at = datetime.fromtimestamp(max(mark.at for mark in marks[run_id]), UTC)
                row.summary = replace(row.summary, last_seen_at=max(row.summary.last_seen_at, heard_at))
        return rows, folded

    def _differs(self, row: SummaryRow, ours: SummarySettings) -> bool:
        """Whether our settings may give this run another summary than those that made its row."""
        theirs, patterns = row.settings, self._settings.irreversible_tools
        if theirs.fold_edition < ours.fold_edition or theirs.prices != ours.prices:
            return True
        if row.has_abandoned and theirs.abandoned_after < ours.abandoned_after:
            return True
        tools = (facet.value for facet in row.facets if facet.facet == "tool")
        return theirs.irreversible_tools != ours.irreversible_tools and (
            row.summary.irreversible or any(is_irreversible(tool, patterns) for tool in tools)
        )

    def _is_unchecked(self, run_id: str, marks: list[DirtyMark], row: SummaryRow | None) -> bool:
        return row is None or not self._worker.has_checked(row)

    def _is_ready(self, run_id: str, marks: list[DirtyMark], row: SummaryRow | None) -> bool:
        if not marks:
            return False
        due = ready_at(marks, row, self._settings.abandoned_after)
        for scope, some in grouped(marks, "scope").items():
            self._looked_at[scope][run_id] = (len(some), min(mark.id for mark in some)), due
        return due <= time.time()

    def _dirty(self, scope: str) -> Pages:
        return self._database.pending_keys(DirtyMark, scope, self._page_size)

    def _maybe_ready(self, scope: str) -> Pages:
        """The dirty runs, but for those that are not yet due and have not changed since we found that."""
        before, now = self._looked_at[scope], time.time()
        current: dict[str, tuple[object, float]] = {}
        while len(current) % _KEYS_PER_READ == 0:
            if not (states := self._database.dirty_keys(scope, next(reversed(current), ""), _KEYS_PER_READ)):
                break
            for run_id, state in states.items():
                seen = before.get(run_id)
                current[run_id] = seen if seen and seen[0] == state else (state, 0)
        run_ids = [run_id for run_id, (_, due) in current.items() if due <= now]
        self._looked_at[scope] = current
        return batched(run_ids, self._page_size)

    def _index_dirty(
        self,
        scopes: Iterable[str],
        pages: Callable[[str], Pages],
        wanted: Wanted,
        checked: Callable[[], Checked],
    ) -> None:
        progress = Progress("Indexing")
        for _ in range(_MAX_ROUNDS):
            assign_chunks(self._database)
            for scope in scopes:
                self._dispatcher.index_pages(pages(scope), wanted, checked, progress)
            if not match_resume_keys(self._database):
                return

    def _index_silent(self, checked: Callable[[], Checked]) -> None:
        silent = self._database.open_runs_silent_since(self._silent_since())
        self._dispatcher.index_pages(batched(silent, self._page_size), lambda *_: True, checked)

    def _silent_since(self) -> float:
        return time.time() - self._settings.abandoned_after

    def _replace_settings(self, theirs: SummarySettings, among: Selection) -> None:
        """Index the selected runs that `theirs` summarised, and unlist it once no summary is left."""
        database, facet = self._database, settings_facet(theirs)
        self._dispatcher.index_pages(
            database.summaries.pages(among.having(facet), self._page_size),
            lambda _, marks, row: row is not None and row.settings == theirs,
            lambda: "none",
            Progress("Indexing"),
        )
        if not database.summaries.newest(Selection([facet]), 1):
            with database.write_lock():
                transaction = database.begin_derived()
                if not database.summaries.newest(Selection([facet]), 1):
                    transaction.delete(theirs)
                database.commit(transaction)


def _is_dirty(run_id: str, marks: list[DirtyMark], row: SummaryRow | None) -> bool:
    return bool(marks)


def _may_have_ended(run_id: str, marks: list[DirtyMark], row: SummaryRow | None) -> bool:
    return any(mark.may_end for mark in marks)


def _is_too_stale_to_list(run_id: str, marks: list[DirtyMark], row: SummaryRow | None) -> bool:
    return bool(marks) and listable_until(marks, row) <= time.time()
