"""Hands dirty runs to workers, so that every core is used and no two threads fold the same run."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from otel_trajectory.indexing.worker import Checked, ChosenRuns, IndexWorker
from otel_trajectory.parallel import Job
from otel_trajectory.progress import Progress
from otel_trajectory.settings import Settings
from otel_trajectory.storage.database import Database
from otel_trajectory.storage.folder import is_folder, is_read_only
from otel_trajectory.storage.tables import DirtyMark, SummaryRow, batched

if TYPE_CHECKING:
    from otel_trajectory.indexing.runs import IndexedRun

_MAX_COMMIT_TRIES = 3
# Waiting for another thread only saves work, and after a fork that thread is gone.
_OTHER_THREAD_TIMEOUT_SECONDS = 30

Wanted = Callable[[str, list[DirtyMark], SummaryRow | None], bool]
"""Whether to index a run, given its id, its marks and its stored summary."""
Pages = Iterable[list[str]]


class Dispatcher:
    """A run keeps its marks until its fold is committed, so none is lost when a worker dies."""

    def __init__(self, database: Database, worker: IndexWorker, settings: Settings) -> None:
        self._database, self._worker = database, worker
        self._job = Job(
            worker, partial(IndexWorker.in_new_process, settings) if _is_shared(settings) else None
        )
        # Small enough for cores to share evenly, except where each commit is a round of requests.
        self.page_size = 32 if is_folder(settings) else 64
        self._changed = threading.Condition()
        self._in_progress: set[str] = set()

    def index_pages(
        self, pages: Pages, wanted: Wanted, checked: Callable[[], Checked], progress: Progress | None = None
    ) -> None:
        """Index the runs that are `wanted`, on as many cores as there are workers.

        Those that another thread has, or another process overtook, wait until we hold no others.
        """
        claimed: set[str] = set()
        again: list[str] = []

        def work() -> Iterator[ChosenRuns]:
            for run_ids in pages:
                with self._changed:
                    again.extend(self._in_progress.intersection(run_ids))
                    free = [run_id for run_id in run_ids if run_id not in self._in_progress]
                    self._in_progress.update(free)
                    claimed.update(free)
                chosen = self._choose(free, wanted, checked())
                release(set(free).difference(chosen.marks))
                if chosen.marks:
                    yield chosen

        def release(run_ids: Iterable[str]) -> None:
            self._release(run_ids)
            claimed.difference_update(run_ids)

        try:
            for done, overtaken in self._job.map(IndexWorker.index_ids, work()):
                release(done)
                again += overtaken
                if progress:
                    progress.advance(len(done))
        finally:
            self._release(claimed)
        for run_ids in batched(again, self.page_size):
            self.index(run_ids, wanted, checked())

    def index(self, run_ids: list[str], wanted: Wanted, checked: Checked) -> dict[str, IndexedRun]:
        """Index the runs that are `wanted` in this process, after any other thread that has one of them."""
        with self._changed:
            self._changed.wait_for(
                lambda: self._in_progress.isdisjoint(run_ids), _OTHER_THREAD_TIMEOUT_SECONDS
            )
            self._in_progress.update(run_ids)
        indexed: dict[str, IndexedRun] = {}
        try:
            left = run_ids
            for _ in range(_MAX_COMMIT_TRIES):
                if not (chosen := self._choose(left, wanted, checked)).marks:
                    break
                committed, left = self._worker.index(chosen)
                indexed |= committed
        finally:
            self._release(run_ids)
        return indexed

    def _choose(self, run_ids: list[str], wanted: Wanted, checked: Checked) -> ChosenRuns:
        marks, rows = self._database.run_marks(run_ids), self._database.summaries.rows(run_ids)
        chosen = {id_: marks[id_] for id_ in run_ids if wanted(id_, marks[id_], rows.get(id_))}
        return ChosenRuns(chosen, {id_: rows[id_] for id_ in chosen if id_ in rows}, checked)

    def _release(self, run_ids: Iterable[str]) -> None:
        with self._changed:
            self._in_progress.difference_update(run_ids)
            self._changed.notify_all()


def _is_shared(settings: Settings) -> bool:
    """Whether other processes can index for this one. Exporters would only fold their runs again here."""
    is_private = is_read_only(Path(settings.store)) if is_folder(settings) else "chdb:" in settings.store
    return not (is_private or settings.exporters or settings.checks)
