"""The thread that reads ended spans into records, counts them on their runs' meters and hands them on.

It does no input or output, so budgets, heartbeats and the bound on memory hold while a store hangs.
"""

from __future__ import annotations

import math
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from queue import Empty, SimpleQueue
from typing import Literal

from opentelemetry.sdk.trace import ReadableSpan

from otel_trajectory import semconv
from otel_trajectory.dialects.reader import Reader
from otel_trajectory.folding.meter import UsageMeter
from otel_trajectory.model.span import Batch, Log, Span
from otel_trajectory.otlp.sdk import span_from_sdk
from otel_trajectory.recording.interception import Observer
from otel_trajectory.recording.runtime import waiting
from otel_trajectory.recording.runtime.writer import Writer
from otel_trajectory.recording.scope import SpanExtras
from otel_trajectory.settings import Settings

# Steps are stored within 250 ms, and a host that never lets go of the GIL can slow a write to 120.
LINGER_SECONDS = 0.05
SPANS_PER_BATCH = 500
MAX_UNREAD = 20_000

_Action = Literal["linger", "read", "store", "stop"]


class SpanQueue:
    """`writer` is `None` where nothing is stored. The thread calls `tick` every `tick_period()` seconds."""

    def __init__(
        self,
        settings: Settings,
        writer: Writer | None,
        observers: list[Observer],
        tick: Callable[[], None],
        tick_period: Callable[[], float],
    ) -> None:
        self.writer, self._observers = writer, observers
        self._tick, self._tick_period, self._ticked_at = tick, tick_period, time.monotonic()
        self._reader = Reader(settings)
        self._unread: deque[tuple[ReadableSpan | Log, SpanExtras | None]] = deque()
        # The garbage collector can close a run anywhere, so all that closing uses must be re-entrant.
        self.meter_lock = threading.RLock()
        """Held while a meter is read or changed."""
        self._read_lock = threading.RLock()
        self._requests: SimpleQueue[tuple[_Action, Future[bool] | None]] = SimpleQueue()
        self._is_woken = False
        self._write_at: float | None = None
        self._thread = waiting.LoopThread("queue", self._handle_request)

    def put(self, item: ReadableSpan | Log, extras: SpanExtras | None) -> None:
        self._unread.append((item, extras))
        if not self._is_woken:
            self._is_woken = True
            self._requests.put(("linger", None))
        elif len(self._unread) > MAX_UNREAD and self._read_lock.acquire(timeout=LINGER_SECONDS):
            try:  # the application is outrunning this thread
                self._read_batch()
            finally:
                self._read_lock.release()

    def read(self) -> Future[bool]:
        """Done when the meters have counted all that was put."""
        return self._request("read")

    def store(self) -> Future[bool]:
        """Done when all that was put is stored, or cannot be for now."""
        return self._request("store")

    def read_now(self) -> None:
        """As `read`, on the calling thread."""
        for _ in range(len(self._unread) // SPANS_PER_BATCH + 1):
            if self._read_batch() == SPANS_PER_BATCH and self.writer is not None:
                self.writer.flush()

    def stop(self, timeout: float) -> None:
        self._request("stop")
        self._thread.join(timeout)

    def _request(self, action: _Action) -> Future[bool]:
        future = waiting.promise()
        self._requests.put((action, future))
        return future

    def _handle_request(self) -> bool:
        due = min(self._ticked_at + self._tick_period(), self._write_at or math.inf)
        try:
            action, future = self._requests.get(timeout=max(due - time.monotonic(), 0))
        except Empty:
            action, future = "store", None
        now = time.monotonic()
        if now >= self._ticked_at + self._tick_period():
            self._ticked_at = now
            self._tick()
        if action == "stop":
            return False
        if action == "linger":
            self._write_at = self._write_at or now + LINGER_SECONDS
            return True
        if action == "store":
            self._is_woken, self._write_at = False, None
        try:
            self.read_now()
        finally:
            if action == "store" and self.writer is not None:
                self.writer.flush(future)
            elif future is not None:
                future.set_result(True)
        return True

    def _read_batch(self) -> int:
        with self._read_lock:
            count = min(len(self._unread), SPANS_PER_BATCH)
            if not count:
                return 0
            batch = Batch([], [])
            meters: dict[str | None, UsageMeter | None] = {}
            for ended, extras in [self._unread.popleft() for _ in range(count)]:
                item = ended if isinstance(ended, Log) else span_from_sdk(ended)
                if extras is not None:
                    _apply(extras, item)
                    meters[item.span_id] = extras.meter
                if isinstance(item, Log):
                    batch.logs.append(item)
                else:
                    batch.spans.append(item)
            for observer in self._observers.copy():
                observer.on_batch(batch)
            records = self._reader.records(batch)
            with self.meter_lock:
                for record in records:
                    if meter := meters.get(record.span_id):
                        meter.enter(record)
            if self.writer is not None:
                self.writer.add(batch, records)
            return count


def _apply(extras: SpanExtras, item: Span | Log) -> None:
    item.attributes = {**item.attributes, **extras.attributes}
    if isinstance(item, Span) and item.scope == semconv.SCOPE:  # our own extras have all that the SDK cut
        item.status_message = extras.status_message or item.status_message
        item.dropped_attributes = 0
