"""Delivers the outbox to the configured exporters, each on a thread of its own."""

from __future__ import annotations

import inspect
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from otel_trajectory.errors import ConfigurationError, ErrorBoundary, TrajectoryError, logger
from otel_trajectory.exporters.jsonl import JsonLinesExporter
from otel_trajectory.exporters.protocol import TrajectoryExporter
from otel_trajectory.storage.outbox import DueRun
from otel_trajectory.store.database import DatabaseStore

if TYPE_CHECKING:
    from otel_trajectory.model.trajectory import Trajectory

BATCH_RUNS = 50
BATCH_ERASURES = 1000
MAX_RETRIES_LISTED = 1000
RETRY_SECONDS = 5.0
TIMEOUT_SECONDS = 3.0


class ExportWorker:
    """Feeds one exporter. If that hangs or raises, no caller and no other exporter is affected."""

    def __init__(self, name: str, exporter: TrajectoryExporter, store: DatabaseStore) -> None:
        self._name, self._exporter, self._store = name, exporter, store
        self._outbox = store.outbox(name)
        self._changed = threading.Condition()
        self._wanted = self._busy = self._closing = False
        self._progress_at = self._retry_at = 0.0
        # Runs of a batch that failed, in the order to try them. They go singly and last, so that one run
        # which the exporter will never take does not hold up the rest.
        self._retries: dict[str, None] = {}
        self._failing = False
        self._thread = threading.Thread(target=self._work, name="otel-trajectory-export", daemon=True)
        self._thread.start()

    def wake(self) -> None:
        """Ask for a round, unless the last one failed a moment ago."""
        with self._changed:
            if time.monotonic() >= self._retry_at:
                if not (self._busy or self._wanted):
                    self._progress_at = time.monotonic()
                self._wanted = True
                self._changed.notify_all()

    def wait(self, timeout: float) -> None:
        """Return when the round is over, or has sent nothing for `timeout` seconds."""
        with self._changed:
            while (self._wanted or self._busy) and not self._closing:
                if (left := self._progress_at + timeout - time.monotonic()) <= 0:
                    return
                self._changed.wait(left)

    def close(self) -> None:
        """Stop after the call in hand."""
        with self._changed:
            self._closing = True
            self._changed.notify_all()

    def join(self, timeout: float) -> None:
        self._thread.join(max(0, self._progress_at + timeout - time.monotonic()) if self._busy else timeout)

    def _work(self) -> None:
        while self._take_turn():
            try:
                self._round()
            except BaseException as error:  # not even an exporter's sys.exit() may end the thread
                self._note_failure(error)
        with ErrorBoundary(f"shutting down the exporter {self._name}"):
            if shutdown := getattr(self._exporter, "shutdown", None):
                shutdown()

    def _take_turn(self) -> bool:
        with self._changed:
            self._busy = False
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._wanted or self._closing)
            self._wanted, self._busy = False, not self._closing
            return self._busy

    def _round(self) -> None:
        self._outbox.subscribe()  # or else it would lapse
        # Looks again after giving the lease up: a worker that was refused it may have exited since.
        while not self._closing and self._outbox.due(1):
            with self._store.lease(f"export {self._name}") as ours:
                if not ours:
                    return
                while not self._closing and (batch := self._next_batch()):
                    self._send(batch)

    def _next_batch(self) -> list[DueRun]:
        owed = self._outbox.due(BATCH_ERASURES + len(self._retries))
        by_run = {due.run_id: due for due in owed}
        self._retries = {run_id: None for run_id in self._retries if run_id in by_run}
        fresh = [due for due in owed if due.run_id not in self._retries]
        erasures = [due for due in fresh if due.forgotten]
        return erasures or fresh[:BATCH_RUNS] or [by_run[run_id] for run_id in list(self._retries)[:1]]

    def _send(self, batch: Sequence[DueRun]) -> None:
        run_ids = [due.run_id for due in batch]
        for run_id in run_ids:
            self._retries.pop(run_id, None)
        try:
            if batch[0].forgotten and (forget := getattr(self._exporter, "forget", None)):
                _call(forget, run_ids)
            # After an erasure too: a new run may have taken the id since.
            if trajectories := self._trajectories(run_ids):
                _call(self._exporter.export, trajectories)
        except BaseException:
            self._retries = dict.fromkeys([*self._retries, *run_ids][-MAX_RETRIES_LISTED:])
            raise
        if not self._closing:  # or else the store may be closed, and the batch stays owed
            self._outbox.acknowledge(*batch)
        self._progress_at, self._failing = time.monotonic(), False

    def _trajectories(self, run_ids: list[str]) -> list[Trajectory]:
        """Those of the runs that are still stored, have an attempt that ended, and are no replays."""
        from otel_trajectory.retention.policy import as_sampled  # it imports pydantic

        store = self._store
        store.indexer.settle_membership()
        runs = [
            run
            for run in store.indexer.runs(run_ids, checked=self._name == "otlp")  # it counts outcomes
            if run.row.ended_attempts and not run.row.summary.replay_of
        ]
        shared = [as_sampled(store, run) if store.settings.export_sampled else run.trajectory for run in runs]
        if type(self._exporter).__module__.startswith(f"{__package__}."):
            return shared
        # A user's exporter may change what it is given, and others read the same objects.
        return [run.model_validate(run.model_dump()) for run in shared]

    def _note_failure(self, error: BaseException) -> None:
        with self._changed:
            self._wanted, self._retry_at = False, time.monotonic() + RETRY_SECONDS
        if not (self._failing or self._closing):
            # Another program's message may quote a credential, so only our own are logged.
            cause = error if isinstance(error, TrajectoryError) else type(error).__name__
            logger.warning("The exporter %s failed, and its runs will be sent again: %s", self._name, cause)
        self._failing = True


def _call(method: Callable[[Any], object], batch: Sequence[Any]) -> None:
    """Habits from other libraries must not lose runs: an `async def`, or a failure that is returned."""
    result = method(batch)
    if inspect.iscoroutine(result):
        import asyncio

        result = asyncio.run(result)
    if result is False or getattr(result, "name", None) == "FAILURE":
        raise TrajectoryError(f"it returned {result}")


class Exporters:
    """The exporters that the settings name. Once this is made, the outbox fills for them."""

    def __init__(self, store: DatabaseStore) -> None:
        exporters = _by_name([_build(entry, store) for entry in store.settings.exporters])
        for name in exporters:
            store.outbox(name).subscribe()
        self._workers = [ExportWorker(name, exporter, store) for name, exporter in exporters.items()]

    def deliver(self) -> None:
        """Send what is due, and wait for as long as the exporters make progress. Never raises.

        One that has taken nothing for `TIMEOUT_SECONDS` goes on alone, and later calls do not wait for it.
        """
        for worker in self._workers:
            worker.wake()
        for worker in self._workers:
            worker.wait(TIMEOUT_SECONDS)

    def close(self) -> None:
        """End any wait in `deliver` and shut the exporters down. What was not sent stays owed."""
        for worker in self._workers:
            worker.close()
        for worker in self._workers:
            worker.join(TIMEOUT_SECONDS)


def _build(entry: Any, store: DatabaseStore) -> TrajectoryExporter:
    if entry == "otlp":
        from otel_trajectory.exporters.otlp import OtlpExporter  # it imports the SDK's exporters

        # If the store is down, find out before there is a thread to leave behind.
        store.outbox(OtlpExporter.name).subscribe()
        return OtlpExporter(store)
    if isinstance(entry, str) and entry.startswith("jsonl:"):
        return JsonLinesExporter(entry.removeprefix("jsonl:"))
    exporter: TrajectoryExporter = entry() if isinstance(entry, type) else entry
    if not callable(getattr(exporter, "export", None)):
        raise ConfigurationError(
            f"{entry!r} is not an exporter. Name otlp, jsonl:PATH, or module:attribute for an object "
            "with an export(trajectories) method."
        )
    return exporter


def _by_name(exporters: list[TrajectoryExporter]) -> dict[str, TrajectoryExporter]:
    named = {}
    seen: Counter[str] = Counter()
    for exporter in exporters:
        name = getattr(exporter, "name", None) or f"{type(exporter).__module__}.{type(exporter).__qualname__}"
        seen[name] += 1
        named[name if seen[name] == 1 else f"{name}#{seen[name]}"] = exporter
    return named
