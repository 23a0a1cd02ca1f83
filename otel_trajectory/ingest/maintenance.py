"""The work that follows ingest: indexing, exports and retention."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from otel_trajectory.errors import ErrorBoundary, StoreUnavailable
from otel_trajectory.exporters.worker import Exporters
from otel_trajectory.ingest.spooling import deliver_spools
from otel_trajectory.parallel import has_workers, patience
from otel_trajectory.store.database import DatabaseStore

TICK_SECONDS = 1.0
PRUNE_EVERY_SECONDS = 60.0
# Learning that too few chunks have come for a block takes a look at all of them.
INDEX_IDS_EVERY_SECONDS = 10.0
STOP_TIMEOUT_SECONDS = 5.0
MIN_PAUSE_SECONDS = 0.1
# Checks must never slow ingest. They get less time as the process's other work nears this share of a core.
BUSY_SHARE = 0.5
# Finding what changed in a huge trace or run takes longer as it grows, so the rounds grow further apart.
LOOKING_SHARE = 0.2


class Maintenance:
    """A thread that indexes and exports, and with `retention` checks and prunes. A store may have many.

    With `retention` it also delivers this machine's spools for the store, and for its server's `port`.
    """

    def __init__(self, store: DatabaseStore, retention: bool, port: int | None = None) -> None:
        self._store, self._runs_checks, self._port = store, retention, port
        self._exporters = Exporters(store)
        self._jobs = [
            *([(ErrorBoundary("delivering the spool"), self._deliver_spools)] if retention else []),
            (ErrorBoundary("indexing runs"), self._index),
            (ErrorBoundary("exporting"), self._exporters.deliver),
            *([(ErrorBoundary("pruning"), self._prune)] if retention else []),
        ]
        self._paused_at, self._cpu_at_pause = time.monotonic() - TICK_SECONDS, time.process_time()
        self._receiving_seconds = 0.0  # since the last round began
        self._began_at = self._paused_at
        self._check_seconds = TICK_SECONDS
        self._next_prune = self._next_ids = 0.0
        self._pause, self._least_pause = TICK_SECONDS, MIN_PAUSE_SECONDS
        self._woken = threading.Event()
        self._stopping = False
        self._thread = threading.Thread(target=self._work, name="otel-trajectory-maintenance", daemon=True)

    def once(self) -> None:
        now = time.monotonic()
        # On a busy machine or a slow disk, a receiver that is full gets little of a core.
        load = max(
            (time.process_time() - self._cpu_at_pause) / max(now - self._paused_at, MIN_PAUSE_SECONDS),
            self._receiving_seconds / max(now - self._began_at, MIN_PAUSE_SECONDS),
        )
        self._began_at, self._paused_at, self._receiving_seconds = now, math.inf, 0.0
        self._check_seconds = TICK_SECONDS * (1 - load / BUSY_SHARE) if self._runs_checks else 0
        try:
            for boundary, job in self._jobs:
                with boundary:
                    job()
        finally:
            self._paused_at, self._cpu_at_pause = time.monotonic(), time.process_time()

    def start(self) -> None:
        self._thread.start()

    def wake(self) -> None:
        self._woken.set()

    def note_receiving(self, seconds: float) -> None:
        """Be told of time spent on a commit. With workers to index it, the next round need not wait long."""
        self._receiving_seconds += seconds
        if has_workers() and time.monotonic() > self._paused_at + self._least_pause:
            self.wake()

    def stop(self) -> None:
        """Export what has ended, waiting only so long. Whatever is left stays due in the store."""
        self._stopping = True
        self.wake()
        if self._thread.is_alive():
            self._thread.join(STOP_TIMEOUT_SECONDS)
        self._exporters.close()

    def _work(self) -> None:
        last_round = False
        while not last_round:
            self._woken.wait(self._pause)
            self._woken.clear()
            last_round = self._stopping
            with suppress(StoreUnavailable):  # even in strict mode: a busy store is no fault of ours
                self.once()

    def _deliver_spools(self) -> None:
        with suppress(StoreUnavailable):  # a store with no room for them must still be indexed and pruned
            deliver_spools(self._store, self._port)

    def _index(self) -> None:
        deadline = time.monotonic() + self._check_seconds

        def has_time() -> bool:
            return time.monotonic() < deadline and not self._stopping

        looking = self._store.indexer.refresh_ready(has_time)
        if self._stopping:  # the latest end of a long run may still be waiting
            self._store.indexer.refresh_ended()
        if has_time() and time.monotonic() >= self._next_ids:
            self._store.index_ids(has_time)
            self._next_ids = time.monotonic() + INDEX_IDS_EVERY_SECONDS if has_time() else 0.0
        self._least_pause = max(MIN_PAUSE_SECONDS, looking / LOOKING_SHARE)
        may_have_more = self._check_seconds > 0 and time.monotonic() > deadline
        self._pause = max(self._least_pause, TICK_SECONDS - self._check_seconds * may_have_more)

    def _prune(self) -> None:
        if self._stopping or (started := time.monotonic()) < self._next_prune:
            return
        from otel_trajectory.retention.prune import prune  # it imports pydantic

        try:
            prune(self._store)
            self._store.scrub(thorough=False)
        finally:
            # A pass over a large store is long, and should still leave most of the time to the rest.
            self._next_prune = time.monotonic() + max(PRUNE_EVERY_SECONDS, 20 * (time.monotonic() - started))


@contextmanager
def indexing_meanwhile(store: DatabaseStore) -> Iterator[None]:
    """Give idle workers the runs that have ended, for a block that stores many and ends with `refresh`."""
    is_over = threading.Event()

    def work() -> None:
        patience.set(TICK_SECONDS)
        while not is_over.wait(TICK_SECONDS / 2):
            with suppress(Exception):  # `refresh` will meet the same, and raise it in its turn
                store.indexer.refresh_ready(lambda: False)

    thread = threading.Thread(target=work, name="otel-trajectory-indexing", daemon=True)
    if is_useful := has_workers() and not store.settings.exporters:
        thread.start()
    try:
        yield
    finally:
        is_over.set()
    if is_useful:
        thread.join()
