"""Folds, checks and commits the runs that the indexer chose, in its process or in another.

No lock is held meanwhile: the commit finds out whether anyone else got there first.
"""

from __future__ import annotations

import hashlib
import threading
from collections.abc import Iterable, Mapping
from functools import cached_property, partial
from importlib import import_module
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import msgspec
from cachetools import TTLCache

from otel_trajectory.indexing.commit import commit_runs
from otel_trajectory.indexing.definitions import definition_of
from otel_trajectory.model.json_values import to_json
from otel_trajectory.settings import Price, Settings
from otel_trajectory.storage.database import Database
from otel_trajectory.storage.selection import CHECKED
from otel_trajectory.storage.tables import DirtyMark, Facet, StoredPrice, SummaryRow, SummarySettings

if TYPE_CHECKING:
    from otel_trajectory.analysis.checks.runner import Checker
    from otel_trajectory.indexing.own_checks import OwnChecks
    from otel_trajectory.indexing.runs import IndexedRun
    from otel_trajectory.model.query import Verdict
    from otel_trajectory.model.trajectory import Trajectory

# Raise this in a release whose fold gives stored runs other summaries. Stores then index them all again.
FOLD_EDITION = 3
_RECENT_BYTES, _RECENT_SECONDS = 16 * 2**20, 30

Checked = Literal["none", "ended", "all"]
"""Which of the runs that are folded get the checks too."""


class ChosenRuns(NamedTuple):
    """Some runs to index, by id, with the marks and the summaries that they had when they were chosen."""

    marks: dict[str, list[DirtyMark]]
    rows: dict[str, SummaryRow]
    checked: Checked


class IndexWorker:
    """One fold serves a run's summary, its checks, retention and the exporters. Threads may share it."""

    def __init__(self, database: Database, settings: Settings) -> None:
        self._database, self._settings = database, settings
        self._recent_lock = threading.Lock()
        self._recent: TTLCache[str, IndexedRun] = TTLCache(
            _RECENT_BYTES, _RECENT_SECONDS, getsizeof=lambda run: run.stored_bytes
        )
        # Read now, or a file that is edited while we run would be taken for the code that we loaded.
        self._definitions = {id(check): (check, definition_of(check)) for check in settings.checks}

    @classmethod
    def in_new_process(cls, settings: Settings) -> IndexWorker:
        """One with a connection of its own, and with the slow imports done."""
        import_module("otel_trajectory.indexing.runs")
        import_module("otel_trajectory.folding.prices").load_prices()
        return cls(Database(settings), settings)

    def index(self, chosen: ChosenRuns) -> tuple[dict[str, IndexedRun], list[str]]:
        """The runs that were committed, and the ids to look at again, since another process overtook them."""
        transaction = self._database.begin_derived()
        runs = {run.run_id: run for run in self.fold(list(chosen.marks), chosen.checked, chosen.rows)}
        again = commit_runs(self._database, transaction, runs, chosen.marks, chosen.rows)
        committed = {run_id: run for run_id, run in runs.items() if run_id not in again}
        self.remember(committed.values())
        return committed, again

    def index_ids(self, chosen: ChosenRuns) -> tuple[list[str], list[str]]:
        """As `index`, but with the chosen ids in place of the runs, which are too large to send back."""
        return list(chosen.marks), self.index(chosen)[1]

    def fold(
        self, run_ids: list[str], checked: Checked, before: Mapping[str, SummaryRow] = MappingProxyType({})
    ) -> list[IndexedRun]:
        """A run that had failed a check is checked again, or a repeated import would hide that from lists."""
        stored = {run_id: some for run_id, some in self._database.chunks_of_runs(run_ids).items() if some}
        if not stored:
            return []
        from otel_trajectory.indexing.runs import fold_run  # it imports pydantic

        settings = self.fold_settings()
        made_under = summary_settings(settings)

        def is_checked(run: IndexedRun) -> bool:
            row = before.get(run.run_id)
            had_failed = (
                row and row.summary.failed_checks and row.settings == made_under and self.has_checked(row)
            )
            return checked == "all" or (run.has_ended and (checked == "ended" or bool(had_failed)))

        # A stage at a time is a tenth quicker than a run at a time, as its code stays in the CPU's cache.
        runs = [run for id_, some in stored.items() if (run := fold_run(id_, some, settings, self._check))]
        results = [run.check(self.check_set) if is_checked(run) else None for run in runs]
        for run, result in zip(runs, results, strict=True):
            run.summarise(made_under, result)
        return runs

    def has_checked(self, row: SummaryRow) -> bool:
        """Whether the row has the results of the same checks as ours."""
        return Facet(CHECKED, self.check_set) in row.facets

    def fold_settings(self) -> Settings:
        """This process's settings, with the store's prices."""
        prices = {row.model: Price(*row[1:]) for row in self._database.find(StoredPrice)}
        return msgspec.structs.replace(self._settings, prices=prices)

    def verdicts(
        self, trajectory: Trajectory, checker: Checker | None = None, *, fresh: bool = False
    ) -> list[Verdict]:
        """What our checks, or those of `checker`, say of a run. `fresh` runs a user's own again."""
        indexed = None if checker or fresh else self.recent(trajectory.run_id)
        if indexed and indexed.trajectory is trajectory:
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

    @cached_property
    def check_set(self) -> str:
        """A digest of the release, of what the checks are told, and of the source of the user's own."""
        from importlib.metadata import version  # slow to import, and a plain list has no need of it

        settings = self._settings
        told = (settings.max_data_age, settings.approval_required, settings.irreversible_tools)
        return _digest([version("otel-trajectory"), told, list(map(self._definition, settings.checks))])

    def remember(self, runs: Iterable[IndexedRun]) -> None:
        """Keep runs for the exporters, which ask for them a moment after the commit. Older ones go."""
        with self._recent_lock:
            self._recent.expire()
            for run in runs if self._settings.exporters else ():
                if run.stored_bytes <= _RECENT_BYTES:
                    self._recent[run.run_id] = run

    def recent(self, run_id: str) -> IndexedRun | None:
        with self._recent_lock:
            return self._recent.get(run_id)


def summary_settings(settings: Settings) -> SummarySettings:
    prices, tools = sorted(settings.prices.items()), sorted(settings.irreversible_tools)
    return SummarySettings(FOLD_EDITION, _digest(prices), _digest(tools), float(settings.abandoned_after))


def _digest(value: Any) -> str:
    return hashlib.blake2b(to_json(value).encode(), digest_size=6).hexdigest()
