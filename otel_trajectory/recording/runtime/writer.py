"""The thread that does all of recording's input and output, so that no other ever waits on a store."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any, TypeVar

from otel_trajectory.dialects.reader import Reader
from otel_trajectory.errors import ErrorBoundary, FormatError, StoreUnavailable, TrajectoryError
from otel_trajectory.host.sdk_patches import suppress_instrumentation
from otel_trajectory.ingest.pipeline import Pipeline, Sink, open_sink
from otel_trajectory.model.record import Record
from otel_trajectory.model.span import Batch
from otel_trajectory.recording.runtime import waiting
from otel_trajectory.recording.runtime.buffer import PendingBatch, WriteBuffer
from otel_trajectory.settings import Settings

if TYPE_CHECKING:  # it loads pydantic, which only exporters need
    from otel_trajectory.ingest.maintenance import Maintenance

T = TypeVar("T")

SPANS_PER_WRITE = 2_000
RETRY_SECONDS = 1.0

OVERFLOWED = "otel-trajectory is giving up content, then steps, to stay within OTEL_TRAJECTORY_BUFFER_BYTES."

_boundary = ErrorBoundary("writing to the store")


class Destination:
    """The store to write to, opened when first needed and again if that failed. Not thread-safe."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.may_be_readable = True
        self._sink: Sink | None = None
        self._maintenance: Maintenance | None = None

    @property
    def is_open(self) -> bool:
        return self._sink is not None

    def verify(self) -> None:
        """Raise for a dialect, a store or an exporter that cannot be used. The store may be down for now."""
        Reader(self.settings)
        with suppress(StoreUnavailable):
            self.sink()

    def write(self, batch: Batch, records: list[Record] | None = None) -> None:
        """Durable on return. `records`, if given, are what the batch reads as, and are used up."""
        sink = self.sink()
        may_end_a_run = records is None or any(record.kind in ("run", "agent") for record in records)
        sink.ingest(batch)
        if self._maintenance is not None and may_end_a_run:
            self._maintenance.wake()

    def sink(self) -> Sink:
        if self._sink is None:
            self._sink = open_sink(self.settings, live=True)
        if self._maintenance is None and self.settings.exporters and isinstance(self._sink, Pipeline):
            from otel_trajectory.ingest.maintenance import Maintenance

            self._maintenance = Maintenance(self._sink.store, retention=False)
            self._maintenance.start()
        return self._sink

    def close(self) -> None:
        sink, maintenance, self._sink, self._maintenance = self._sink, self._maintenance, None, None
        if maintenance is not None:
            maintenance.stop()
        if sink is not None:
            sink.close()


class Writer:
    """Buffers batches and writes them on its own thread. `writes` counts the writes that succeeded."""

    def __init__(self, destination: Destination, warn_once: Callable[[str], None]) -> None:
        self._destination, self._warn_once = destination, warn_once
        self.writes = 0
        self._buffer = WriteBuffer(destination.settings.buffer_bytes)
        self._buffer_lock = threading.RLock()
        self._added = 0
        self._jobs: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self._busy_since: float | None = None
        self._failed_write_seconds: float | None = None  # how long the last write took, if it failed
        self._thread = waiting.LoopThread("writer", self._do_job)
        self._jobs.put(suppress_instrumentation)

    @property
    def is_stalled(self) -> bool:
        """Whether waiting is useless: the store is not answering in time, or did not when last tried."""
        since = self._busy_since
        busy_for = 0.0 if since is None else time.monotonic() - since
        return max(busy_for, self._failed_write_seconds or 0.0) >= waiting.MAX_WAIT_SECONDS

    def add(self, batch: Batch, records: list[Record]) -> None:
        with self._buffer_lock:
            self._added += 1
            self._buffer.add(PendingBatch(self._added, batch, records))
        if self._buffer.has_overflowed:
            self._warn_once(OVERFLOWED)

    def flush(self, stored: Future[bool] | None = None) -> None:
        """Write what was added so far, and tell `stored` whether that worked."""
        if stored is not None:
            through = self._added
            self._jobs.put(lambda: _resolve(stored, lambda: self._write_through(through)))
        elif self._failed_write_seconds is None:
            self._jobs.put(self._write_buffer)

    def ask(self, question: Callable[[Destination], T]) -> Future[T | None]:
        """Read from the store once the buffer is written. The answer is `None` if that fails."""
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
        self._jobs.put(lambda: _resolve(future, answer))
        return future

    def stop(self, timeout: float) -> None:
        self._jobs.put(None)
        self._thread.join(timeout)

    def _do_job(self) -> bool:
        try:
            job = self._jobs.get(timeout=None if self._failed_write_seconds is None else RETRY_SECONDS)
        except Empty:
            job = self._write_buffer
        if job is None:
            with _boundary:
                self._destination.close()
            return False
        job()
        if self._failed_write_seconds is None:
            self._write_buffer()
        return True

    def _write_buffer(self) -> None:
        while self._jobs.empty() and self._oldest() is not None and self._write_some():
            pass

    def _oldest(self) -> int | None:
        with self._buffer_lock:
            return self._buffer.oldest

    def _write_through(self, number: int) -> bool:
        while (oldest := self._oldest()) is not None and oldest <= number:
            if not self._write_some():
                return False
        return True

    def _write_some(self) -> bool:
        """Write the oldest batches. False if the store cannot take anything now."""
        with self._buffer_lock:
            batches = self._buffer.take(SPANS_PER_WRITE)
            # While the store is failing, the counts go on growing, so that each run gets one gap.
            if (self._failed_write_seconds is None or not batches) and (gaps := self._buffer.gaps()):
                batches.append(PendingBatch(batches[-1].number if batches else 0, Batch(gaps), None))
        self._busy_since = began = time.monotonic()
        try:
            self._write(batches)
        except Exception as error:
            return self._recover(batches, error, time.monotonic() - began)
        finally:
            self._busy_since = None
        self.writes += 1
        self._failed_write_seconds = None
        return True

    def _write(self, batches: list[PendingBatch]) -> None:
        batch = Batch(
            [s for p in batches for s in p.batch.spans], [log for p in batches for log in p.batch.logs]
        )
        records = None
        if all(pending.records is not None for pending in batches):
            records = [record for pending in batches for record in pending.records or ()]
        if batch.spans or batch.logs:
            self._destination.write(batch, records)

    def _recover(self, batches: list[PendingBatch], error: Exception, seconds: float) -> bool:
        is_expected = isinstance(error, TrajectoryError | OSError)
        is_transient = (is_expected and not isinstance(error, FormatError)) or not self._destination.is_open
        with self._buffer_lock:
            for pending in reversed(batches):
                pending.records = None
                if is_transient:
                    self._buffer.add(pending, first=True)
                else:  # the fault is in the data, so the same again would fail again
                    self._buffer.reduce(pending, first=True)
        self._failed_write_seconds = seconds
        if is_expected:
            self._warn_once(f"otel-trajectory cannot write to the store, and will keep trying: {error}")
        else:
            with _boundary:
                raise error
        return False


def _resolve(future: Future[Any], work: Callable[[], Any]) -> None:
    result = None
    try:
        result = work()
    finally:
        future.set_result(result)
