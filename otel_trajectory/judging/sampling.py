"""A server's judging: a sample of the runs that have just ended, under a daily cap."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import takewhile

from cachetools import TTLCache

from otel_trajectory.errors import ErrorBoundary, RunNotFound, StoreUnavailable
from otel_trajectory.judging.client import ModelClient
from otel_trajectory.judging.judges import load_judges
from otel_trajectory.judging.runner import Panel
from otel_trajectory.judging.spending import SpendingCap
from otel_trajectory.model.query import RunFilter
from otel_trajectory.model.trajectory import Trajectory
from otel_trajectory.retention.policy import Policy
from otel_trajectory.store.database import DatabaseStore

EVERY_SECONDS = 15.0
_SETTLED = timedelta(seconds=10)  # a run's last spans may still be on their way
_LOOK_BACK = timedelta(hours=6)
_SPENT = "judging_spent"


class SampleJudge:
    """A thread that judges new runs. Of the servers that share a store, one does so at a time."""

    def __init__(self, store: DatabaseStore) -> None:
        self._store, settings = store, store.settings
        self._panel = Panel(load_judges(settings.judges), settings, store)
        ModelClient(self._panel.model, settings).close()  # so that a missing key or extra stops the start
        self._seen: TTLCache[str, int] = TTLCache(100_000, _LOOK_BACK.total_seconds())
        # The same draw as retention's, so that the runs which are kept whole are those that were judged.
        self._is_in_sample = Policy(sample_successes=settings.judge_sample).in_sample
        self._stopping = threading.Event()
        self._boundary = ErrorBoundary("judging runs")

    def start(self) -> None:
        threading.Thread(target=self._work, name="otel-trajectory-judging", daemon=True).start()

    def stop(self) -> None:
        self._stopping.set()

    def once(self, now: datetime) -> None:
        store, panel, day = self._store, self._panel, now.date().isoformat()
        with store.lease("judge") as won:
            if not won:
                return
            before = (store.database.meta(_SPENT) or {}).get(day, 0.0)
            cap = SpendingCap(
                store.settings.judge_daily_cost - before,
                panel.model,
                store.settings,
                lambda spent: store.database.set_meta(_SPENT, {day: before + spent}),
            )
            panel.is_capped, revisions = False, dict[str, int]()
            due = takewhile(
                lambda _: not (panel.is_capped or self._stopping.is_set()), self._due(now, revisions)
            )
            for verdicts in panel.ask(due, cap):
                if verdicts and not panel.is_capped:  # what an outage or the cap cut short is still due
                    self._seen[verdicts[0].run_id] = revisions[verdicts[0].run_id]

    def _due(self, now: datetime, revisions: dict[str, int]) -> Iterator[Trajectory]:
        """The runs to judge, whose revisions are added to `revisions`."""
        for summary in self._store.summaries(RunFilter(since=now - _LOOK_BACK)):
            run_id = summary.run_id
            has_ended = summary.termination != "running" and summary.cause != "awaiting_approval"
            is_new = self._seen.get(run_id) != summary.revision and summary.last_seen_at <= now - _SETTLED
            if has_ended and is_new and self._is_in_sample(run_id, summary.conversation_id):
                revisions[run_id] = summary.revision
                with suppress(RunNotFound):
                    yield self._store.get(run_id)

    def _work(self) -> None:
        while not self._stopping.wait(EVERY_SECONDS):
            with suppress(StoreUnavailable), self._boundary:
                self.once(datetime.now(UTC))
