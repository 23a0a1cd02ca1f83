"""The thread that does all of recording's input and output, so that no other ever waits on a store."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from opentelemetry import context

from otel_trajectory.errors import Boundary, FormatError, TrajectoryError
from otel_trajectory.model.record import Record
from otel_trajectory.model.span import Batch
from otel_trajectory.recording import waiting
from otel_trajectory.recording.backlog import Backlog, Parcel
from otel_trajectory.recording.destination import Destination

T = TypeVar("T")

SPANS_A_WRITE = 2_000
RETRY_SECONDS = 1.0

OVERFLOWED = "otel-trajectory is giving up content, then steps, to stay within OTEL_TRAJECTORY_BUFFER_BYTES."

_boundary = Boundary("writing to the store")


class Writer:
    def __init__(self, destination: Destination, say_once: Callable[[str], None]) -> None:
        self._destination, self._say_once = destination, say_once
        self.writes = 0
        self._backlog = Backlog(destination.settings.buffer_bytes)
        self._backlog_lock = threading.RLock()
        self._added = 0
        self._jobs: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self._busy_since: float | None = None
        self._failed_after: float | None = None
        self._thread = waiting.Worker("writer", self._turn)
        self._jobs.put(_suppress_instrumentation)

    @property
    def is_stalled(self) -> bool:
        """Whether waiting is useless: the store is not answering in time, or did not when last tried."""
        since = self._busy_since
        busy_for = 0.0 if since is None else time.monotonic() - since
        return max(busy_for, self._failed_after or 0.0) >= waiting.LONGEST_WAIT

    def add(self, batch: Batch, records: list[Record]) -> None:
        with self._backlog_lock:
            self._added += 1
            self._backlog.add(Parcel(self._added, batch, records))
        if self._backlog.has_overflowed:
            self._say_once(OVERFLOWED)

    def flush(self, stored: Future[bool] | None = None) -> None:
        """Write what was added so far, and tell `stored` whether that worked."""
        if stored is not None:
            through = self._added
            self._jobs.put(lambda: self._resolve(stored, lambda: self._write_through(through)))
        elif self._failed_after is None:
            self._jobs.put(self._write_backlog)

    def ask(self, question: Callable[[Destination], T]) -> Future[T | None]:
        """Read from the store once the backlog is in it. The answer is `None` if that fails."""
        through = self._added

        def answer() -> T | None:
            if not self._write_through(through):
                return None
            self._busy_since = time.monotonic()
            try:
                return question(self._destination)
            except (TrajectoryError, OSError):
                return None
            finally:
                self._busy_since = None

        future = waiting.promise()
        self._jobs.put(lambda: self._resolve(future, answer))
        return future

    def stop(self, timeout: float) -> None:
        self._jobs.put(None)
        self._thread.join(timeout)

    def _turn(self) -> bool:
        try:
            job = self._jobs.get(timeout=None if self._failed_after is None else RETRY_SECONDS)
        except Empty:
            job = self._write_backlog
        if job is None:
            with _boundary:
                self._destination.close()
            return False
        job()
        if self._failed_after is None:
            self._write_backlog()
        return True

    def _write_backlog(self) -> None:
        while self._jobs.empty() and self._oldest() is not None and self._write_some():
            pass

    def _oldest(self) -> int | None:
        with self._backlog_lock:
            return self._backlog.oldest

    @staticmethod
    def _resolve(future: Future[Any], work: Callable[[], Any]) -> None:
        result = None
        try:
            result = work()
        finally:
            future.set_result(result)

    def _write_through(self, number: int) -> bool:
        while (oldest := self._oldest()) is not None and oldest <= number:
            if not self._write_some():
                return False
        return True

    def _write_some(self) -> bool:
        """Write the oldest parcels. False if the store cannot take anything now."""
        with self._backlog_lock:
            parcels = self._backlog.take(SPANS_A_WRITE)
            # While the store is failing, the counts go on growing, so that each run gets one gap.
            if (self._failed_after is None or not parcels) and (gaps := self._backlog.gaps()):
                parcels.append(Parcel(parcels[-1].number if parcels else 0, Batch(gaps), None))
        self._busy_since = began = time.monotonic()
        try:
            self._write(parcels)
        except Exception as error:
            return self._recover(parcels, error, time.monotonic() - began)
        finally:
            self._busy_since = None
        self.writes += 1
        self._failed_after = None
        return True

    def _write(self, parcels: list[Parcel]) -> None:
        batch = Batch(
            [s for p in parcels for s in p.batch.spans], [log for p in parcels for log in p.batch.logs]
        )
        records = None
        if all(parcel.records is not None for parcel in parcels):
            records = [record for parcel in parcels for record in parcel.records or ()]
        if batch.spans or batch.logs:
            self._destination.write(batch, records)

    def _recover(self, parcels: list[Parcel], error: Exception, seconds: float) -> bool:
        is_expected = isinstance(error, TrajectoryError | OSError)
        may_pass = (is_expected and not isinstance(error, FormatError)) or not self._destination.is_open
        with self._backlog_lock:
            for parcel in reversed(parcels):
                parcel.records = None
                if may_pass:
                    self._backlog.add(parcel, first=True)
                else:  # the fault is in the data, so the same again would fail again
                    self._backlog.reduce(parcel, first=True)
        self._failed_after = seconds
        if is_expected:
            self._say_once(f"otel-trajectory cannot write to the store, and will keep trying: {error}")
        else:
            with _boundary:
                raise error
        return False


def _suppress_instrumentation() -> None:
    """An instrumented database driver or HTTP client would make spans of each write, without end."""
    context.attach(context.Context({context._SUPPRESS_INSTRUMENTATION_KEY: True}))
