"""The indexer: it decides which runs to fold, and commits what follows from each fold.

A write only marks a run as dirty. The run is indexed when it is next read or, in a server, when it ends,
doubles in size or falls silent. One fold then serves its summary, its checks, retention and the exporters.
No lock is held meanwhile: the commit finds out whether anyone else got there first.
"""

from __future__ import annotations

import hashlib
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import msgspec
from cachetools import TTLCache

from otel_trajectory.indexing.commit import commit_runs
from otel_trajectory.indexing.counts import OutcomeCounts
from otel_trajectory.indexing.definitions import definition_of
from otel_trajectory.indexing.membership import assign_chunks
from otel_trajectory.indexing.resumes import match_resume_keys
from otel_trajectory.model.json_values import to_json
from otel_trajectory.settings import Price, Settings, is_irreversible
from otel_trajectory.storage.database import Database
from otel_trajectory.storage.selection import CHECKED, Selection, settings_facet
from otel_trajectory.storage.tables import (
    DirtyMark,
    Facet,
    StoredPrice,
    SummaryRow,
    SummarySettings,
    WaitingRun,
    batched,
)

if TYPE_CHECKING:
    from otel_trajectory.analysis.checks.runner import Checker
    from otel_trajectory.indexing.own_checks import OwnChecks
    from otel_trajectory.indexing.runs import IndexedRun
    from otel_trajectory.model.query import Verdict
    from otel_trajectory.model.trajectory import Trajectory

# Raise this in a release whose fold gives stored runs other summaries. Stores then index them all again.
FOLD_EDITION = 3
RUNS_PER_TRANSACTION = 64
# What has no run id comes first, since it may prove to be part of a run that has one.
_SCOPES = ("unnamed_run", "run")
# A run that has only just begun is likely to end soon, and can be folded once then.
_YOUNG_SECONDS = 10
# A join is found by folding, and the joined run must then be folded again.
_MAX_ROUNDS = 4
_MAX_COMMIT_TRIES = 3
_RUNS_CHECKED_LATE = 8  # between two looks at the time
_RECENT_BYTES, _RECENT_SECONDS = 16 * 2**20, 30
# Waiting for another thread only saves work, and after a fork that thread is gone.
_OTHER_THREAD_TIMEOUT_SECONDS = 30

Wanted = Callable[[str, list[DirtyMark], SummaryRow | None], bool]
"""Whether to index a run, given its id, its marks and its stored summary."""
ShouldCheck = Callable[["Trajectory"], bool]


class Indexer:
    """Keeps the derived tables of one database up to date. Threads and processes may each run one."""

    def __init__(self, database: Database, settings: Settings) -> None:
        self._database, self._settings = database, settings
        self.counts = OutcomeCounts(database)
        self._changed = threading.Condition()
        self._in_progress: set[str] = set()
        self._recent: TTLCache[str, IndexedRun] = TTLCache(
            _RECENT_BYTES, _RECENT_SECONDS, getsizeof=lambda run: run.stored_bytes
        )
        self._indexing_seconds = 0.0
        # Read now, or a file that is edited while we run would be taken for the code that we loaded.
        self._definitions = {id(check): (check, definition_of(check)) for check in settings.checks}
        # Prices live in the store, or a run would cost one thing to its recorder and another to a reader.
        prices = {
            StoredPrice(name, *msgspec.structs.astuple(price)) for name, price in settings.prices.items()
        }
        if prices and (changed := prices.difference(database.find(StoredPrice))):
            transaction = database.begin_derived()
            transaction.put(*changed)
            database.commit(transaction)

    def fold_settings(self) -> Settings:
        """This process's settings, with the store's prices."""
        prices = {row.model: Price(*row[1:]) for row in self._database.find(StoredPrice)}
        return msgspec.structs.replace(self._settings, prices=prices)

    def settle_membership(self) -> None:
        """Put every chunk in its run. Runs without a run id must be folded for that, to be joined."""
        self._index_dirty(("unnamed_run",), _is_dirty, _never)

    def settle_run(self, run_id: str) -> None:
        """As `settle_membership`, and give this run the waiting labels that name one of its responses."""
        self.settle_membership()
        if self._database.find(WaitingRun, state="stray", limit=1):
            self.rows([run_id])

    def refresh(self, *, check: bool = False) -> None:
        """Index every run that is dirty, has fallen silent, or was summarised under outdated settings.

        With `check`, the dirty ones are checked too, which saves folding them again for that.
        """
        self._index_dirty(_SCOPES, _is_dirty, _always if check else _never)
        self._index_silent(_never)
        ours = _summary_settings(self.fold_settings())
        for theirs in self._database.find(SummarySettings):
            if theirs.fold_edition < ours.fold_edition or theirs.prices != ours.prices:
                self._replace_settings(theirs, Selection())
            elif theirs.abandoned_after < ours.abandoned_after:
                self._replace_settings(theirs, Selection([Facet("cause", "abandoned")]))

    def refresh_irreversible(self, among: Selection) -> None:
        """Index the selected runs that another `irreversible_tools` may have marked differently.

        Only a filter on that needs them all, so processes that differ in it do not undo each other's work.
        """
        ours, patterns = _summary_settings(self.fold_settings()), self._settings.irreversible_tools
        for theirs in self._database.find(SummarySettings):
            if theirs.irreversible_tools != ours.irreversible_tools:
                self._replace_settings(theirs, among.where("irreversible = ?", True))
                for tool in self._database.summaries.stats("tool", among.having(settings_facet(theirs))):
                    if tool.group and is_irreversible(tool.group, patterns):
                        self._replace_settings(theirs, among.having(Facet("tool", tool.group)))

    def refresh_checks(self, among: Selection) -> None:
        """Check the selected runs, unless they were last checked by the same checks as ours."""
        for other in self._database.summaries.other_check_sets(self._check_set):
            selection = among.having(Facet(CHECKED, other))
            for run_ids in self._database.summaries.pages(selection, RUNS_PER_TRANSACTION):
                self._index(run_ids, self._is_unchecked, _always)

    def refresh_ready(self, has_time: Callable[[], bool]) -> float:
        """Index the runs that ended, doubled or fell silent, and return the seconds it took to find them.

        For as long as `has_time` says so, runs that have ended are checked too.
        """

        def should_check(trajectory: Trajectory) -> bool:
            return trajectory.termination is not None and has_time()

        started, self._indexing_seconds = time.monotonic(), 0.0
        self._index_dirty(_SCOPES, self._is_ready, should_check)
        self._index_silent(should_check)
        for run_ids in self._database.pending_keys(WaitingRun, "unchecked", _RUNS_CHECKED_LATE):
            if not has_time():
                break
            self._index(run_ids, self._is_unchecked, _always)
        with self._changed:
            self._recent.expire()
        return time.monotonic() - started - self._indexing_seconds

    def rows(self, run_ids: list[str], *, checked: bool = False) -> dict[str, SummaryRow]:
        """The summaries of those of these runs that exist, true to their records and to our settings."""
        return self._current(run_ids, checked)[0]

    def runs(self, run_ids: list[str], *, checked: bool = False) -> list[IndexedRun]:
        """As `rows`, with each run's trajectory, which is shared and must not be changed."""
        rows, folded = self._current(run_ids, checked)
        with self._changed:
            known = {id_: folded.get(id_) or self._recent.get(id_) for id_ in rows}
        runs = {id_: run for id_, run in known.items() if run and run.row == rows[id_]}
        for run in self._fold([id_ for id_ in rows if id_ not in runs], _never):
            if run.trajectory.revision == rows[run.run_id].summary.revision:
                run.row = rows[run.run_id]  # which may have the checks' results
            runs[run.run_id] = run
        self._remember(runs.values())
        return [runs[run_id] for run_id in run_ids if run_id in runs]

    def verdicts(
        self, trajectory: Trajectory, checker: Checker | None = None, *, fresh: bool = False
    ) -> list[Verdict]:
        """What our checks, or those of `checker`, say of a run. `fresh` runs a user's own again."""
        if checker is None and not fresh and (indexed := self.recent(trajectory)):
            return indexed.verdicts
        return (checker or self._checker).run(trajectory, partial(self._own_checks.run, fresh=fresh))

    def _check(self, trajectory: Trajectory) -> list[Verdict]:
        return self._checker.run(trajectory, partial(self._own_checks.run, indexing=True))

    @cached_property
    def _checker(self) -> Checker:
        from otel_trajectory.analysis.checks.runner import Checker  # it compiles many patterns

        return Checker(None, self._settings)

    @cached_property
    def _own_checks(self) -> OwnChecks:
        from otel_trajectory.indexing.own_checks import OwnChecks  # it imports pydantic

        return OwnChecks(self._database, self._settings, self._definition)

    def _definition(self, check: Any) -> str:
        if id(check) not in self._definitions:
            self._definitions[id(check)] = check, definition_of(check)
        return self._definitions[id(check)][1]

    def recent(self, trajectory: Trajectory) -> IndexedRun | None:
        """The indexed run whose trajectory is this very object, if it is still remembered."""
        with self._changed:
            run = self._recent.get(trajectory.run_id)
        return run if run and run.trajectory is trajectory else None

    def _current(
        self, run_ids: list[str], checked: bool
    ) -> tuple[dict[str, SummaryRow], dict[str, IndexedRun]]:
        database, ours = self._database, _summary_settings(self.fold_settings())
        silent = self._silent(database.find(WaitingRun, state="open", run_id=run_ids))

        def is_outdated(run_id: str, marks: list[DirtyMark], row: SummaryRow | None) -> bool:
            if marks or row is None:
                return bool(marks)
            return (
                run_id in silent
                or self._differs(row, ours)
                or (checked and self._is_unchecked(run_id, marks, row))
            )

        marks, rows = database.run_marks(run_ids), database.summaries.rows(run_ids)
        if not (outdated := [id_ for id_ in run_ids if is_outdated(id_, marks[id_], rows.get(id_))]):
            return rows, {}
        folded = self._index(outdated, is_outdated, _always if checked else _never)
        return database.summaries.rows(run_ids), folded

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
        return row is None or Facet(CHECKED, self._check_set) not in row.facets

    def _is_ready(self, run_id: str, marks: list[DirtyMark], row: SummaryRow | None) -> bool:
        """Whether a dirty run is worth folding unasked. Waiting until it doubles keeps the cost linear."""
        if not marks:
            return False
        ages = [time.time() - mark.at for mark in marks]
        has_doubled = sum(mark.records for mark in marks) >= (row.summary.revision if row else 0)
        had_ended = row is not None and row.summary.termination != "running"
        return (
            any(mark.may_end for mark in marks)
            or (had_ended and min(ages) > 1)
            or (has_doubled and max(ages) > _YOUNG_SECONDS)
            or min(ages) > self._settings.abandoned_after
        )

    def _index_dirty(self, scopes: tuple[str, ...], wanted: Wanted, should_check: ShouldCheck) -> None:
        database = self._database
        for _ in range(_MAX_ROUNDS):
            assign_chunks(database)
            for scope in scopes:
                for run_ids in database.pending_keys(DirtyMark, scope, RUNS_PER_TRANSACTION):
                    self._index(run_ids, wanted, should_check)
            if not match_resume_keys(database):
                return

    def _index_silent(self, should_check: ShouldCheck) -> None:
        for run_ids in batched(
            self._silent(self._database.find(WaitingRun, state="open")), RUNS_PER_TRANSACTION
        ):
            self._index(run_ids, _always, should_check)

    def _silent(self, open_runs: list[WaitingRun]) -> set[str]:
        silent_since = time.time() - self._settings.abandoned_after
        return {run.run_id for run in open_runs if run.last_seen_at < silent_since}

    def _replace_settings(self, theirs: SummarySettings, among: Selection) -> None:
        """Index the selected runs that `theirs` summarised, and unlist it once no summary is left."""
        database, facet = self._database, settings_facet(theirs)
        for run_ids in database.summaries.pages(among.having(facet), RUNS_PER_TRANSACTION):
            self._index(run_ids, lambda _, marks, row: row is not None and row.settings == theirs, _never)
        if not database.summaries.newest(Selection([facet]), 1):
            with database.write_lock():
                transaction = database.begin_derived()
                if not database.summaries.newest(Selection([facet]), 1):
                    transaction.delete(theirs)
                database.commit(transaction)

    def _index(self, run_ids: list[str], wanted: Wanted, should_check: ShouldCheck) -> dict[str, IndexedRun]:
        """Fold and commit the runs that are `wanted`. One that another process overtook is looked at anew."""
        database = self._database
        indexed: dict[str, IndexedRun] = {}
        with self._claim(run_ids):
            for _ in range(_MAX_COMMIT_TRIES):
                marks, before = database.run_marks(run_ids), database.summaries.rows(run_ids)
                if not (run_ids := [id_ for id_ in run_ids if wanted(id_, marks[id_], before.get(id_))]):
                    break
                started, transaction = time.monotonic(), database.begin_derived()
                runs = {run.run_id: run for run in self._fold(run_ids, should_check)}
                marks = {run_id: marks[run_id] for run_id in run_ids}
                run_ids = commit_runs(database, transaction, runs, marks, before)
                indexed |= {run_id: run for run_id, run in runs.items() if run_id not in run_ids}
                self._indexing_seconds += time.monotonic() - started
        self._remember(indexed.values())
        return indexed

    def _fold(self, run_ids: list[str], should_check: ShouldCheck) -> Iterator[IndexedRun]:
        stored = {run_id: some for run_id, some in self._database.chunks_of_runs(run_ids).items() if some}
        if not stored:
            return
        from otel_trajectory.indexing.runs import fold_run  # it imports pydantic

        settings = self.fold_settings()
        made_under = _summary_settings(settings)
        for run_id, chunks in stored.items():
            if run := fold_run(run_id, chunks, settings, self._check):
                run.summarise(made_under, self._check_set if should_check(run.trajectory) else None)
                yield run

    def _remember(self, runs: Iterable[IndexedRun]) -> None:
        """Keep runs for the exporters, which ask for them a moment after the commit."""
        with self._changed:
            for run in runs if self._settings.exporters else ():
                if run.stored_bytes <= _RECENT_BYTES:
                    self._recent[run.run_id] = run

    @cached_property
    def _check_set(self) -> str:
        """A digest of the release, of what the checks are told, and of the source of the user's own."""
        from importlib.metadata import version  # slow to import, and a plain list has no need of it

        settings = self._settings
        told = (settings.max_data_age, settings.approval_required, settings.irreversible_tools)
        return _digest([version("otel-trajectory"), told, list(map(self._definition, settings.checks))])

    @contextmanager
    def _claim(self, run_ids: list[str]) -> Iterator[None]:
        """Wait for any other thread that is indexing one of these runs, rather than fold it again."""
        with self._changed:
            self._changed.wait_for(
                lambda: self._in_progress.isdisjoint(run_ids), _OTHER_THREAD_TIMEOUT_SECONDS
            )
            self._in_progress.update(run_ids)
        try:
            yield
        finally:
            with self._changed:
                self._in_progress.difference_update(run_ids)
                self._changed.notify_all()


def _is_dirty(run_id: str, marks: list[DirtyMark], row: SummaryRow | None) -> bool:
    return bool(marks)


def _always(*_: object) -> bool:
    return True


def _never(*_: object) -> bool:
    return False


def _summary_settings(settings: Settings) -> SummarySettings:
    prices, tools = sorted(settings.prices.items()), sorted(settings.irreversible_tools)
    return SummarySettings(FOLD_EDITION, _digest(prices), _digest(tools), float(settings.abandoned_after))


def _digest(value: Any) -> str:
    return hashlib.blake2b(to_json(value).encode(), digest_size=6).hexdigest()
