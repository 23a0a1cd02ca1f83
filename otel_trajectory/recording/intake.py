"""The thread that reads ended spans, keeps the runs' ledgers and hands both on to the writer.

It does no input or output, so budgets, heartbeats and the bound on memory hold while a store hangs.
"""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from queue import Empty, SimpleQueue
from typing import Literal

from opentelemetry.sdk.trace import ReadableSpan

from otel_trajectory.dialects.reading import Reader
from otel_trajectory.formats.sdk import span_from_sdk
from otel_trajectory.model.span import Batch, Log, Span
from otel_trajectory.recording import waiting
from otel_trajectory.recording.ledger import Ledger
from otel_trajectory.recording.scope import Note
from otel_trajectory.recording.writer import Writer
from otel_trajectory.settings import Settings

LINGER_SECONDS = 0.1
SPANS_A_PARCEL = 500
MOST_UNREAD = 20_000

_Request = tuple[Literal["linger", "read", "store", "stop"], "Future[bool] | None"]


class Intake:
    """`writer` is `None` where nothing is to be stored. `tick` is called every `tick_seconds`."""

    def __init__(
        self, settings: Settings, writer: Writer | None, tick: Callable[[], None], tick_seconds: float
    ) -> None:
        self.writer = writer
        self._reader = Reader(settings)
        self._unread: deque[tuple[ReadableSpan | Log, Note | None]] = deque()
        self.reading = threading.RLock()
        """Held while spans are read and ledgers change."""
        # A `SimpleQueue`, unlike a lock, is safe to use from a finalizer that interrupts its own use.
        self._requests: SimpleQueue[_Request] = SimpleQueue()
        self._is_woken = False
        self._tick, self._tick_seconds = tick, tick_seconds
        self._tick_at = time.monotonic() + tick_seconds
        self._write_at: float | None = None
        self._thread = waiting.Worker("intake", self._turn)

    def put(self, item: ReadableSpan | Log, note: Note | None) -> None:
        self._unread.append((item, note))
        if not self._is_woken:
            self._is_woken = True
            self._requests.put(("linger", None))
        elif len(self._unread) > MOST_UNREAD:  # many threads can outrun this one
            self._read_parcel()

    def read(self) -> Future[bool]:
        """Done when the ledgers know of all that was put."""
        return self._request("read")

    def store(self) -> Future[bool]:
        """Done when all that was put is stored, or cannot be for now."""
        return self._request("store")

    def read_now(self) -> None:
        """As `read`, on the calling thread."""
        for _ in range(len(self._unread) // SPANS_A_PARCEL + 1):
            if self._read_parcel() == SPANS_A_PARCEL and self.writer is not None:
                self.writer.flush()

    def stop(self, timeout: float) -> None:
        self._request("stop")
        self._thread.join(timeout)

    def _request(self, action: Literal["read", "store", "stop"]) -> Future[bool]:
        future = waiting.promise()
        self._requests.put((action, future))
        return future

    def _turn(self) -> bool:
        due = self._tick_at if self._write_at is None else min(self._tick_at, self._write_at)
        try:
            action, future = self._requests.get(timeout=max(due - time.monotonic(), 0))
        except Empty:
            action, future = "store", None
        now = time.monotonic()
        if now >= self._tick_at:
            self._tick_at = now + self._tick_seconds
            self._tick()
        if action == "stop":
            return False
        if action == "linger":
            self._write_at = self._write_at or now + LINGER_SECONDS
        elif action == "read":
            self._read_for(future)
        else:
            self._store_for(future)
        return True

    def _read_for(self, future: Future[bool] | None) -> None:
        try:
            self.read_now()
        finally:
            if future is not None:
                future.set_result(True)

    def _store_for(self, future: Future[bool] | None) -> None:
        self._is_woken, self._write_at = False, None
        if self.writer is None:
            return self._read_for(future)
        try:
            return self.read_now()
        finally:
            self.writer.flush(future)

    def _read_parcel(self) -> int:
        with self.reading:
            count = min(len(self._unread), SPANS_A_PARCEL)
            if not count:
                return 0
            batch = Batch([], [])
            ledgers: dict[str | None, Ledger] = {}
            for ended, note in [self._unread.popleft() for _ in range(count)]:
                item = _annotated(ended if isinstance(ended, Log) else span_from_sdk(ended), note)
                if isinstance(item, Log):
                    batch.logs.append(item)
                else:
                    batch.spans.append(item)
                if note is not None and note.ledger is not None:
                    ledgers[item.span_id] = note.ledger
            records = self._reader.records(batch)
            for record in records:
                if ledger := ledgers.get(record.span_id):
                    ledger.enter(record)
            if self.writer is not None:
                self.writer.add(batch, records)
            return count


def _annotated(item: Span | Log, note: Note | None) -> Span | Log:
    if note is not None:
        item.attributes = {**item.attributes, **note.attributes}
        if note.status_message and isinstance(item, Span):
            item.status_message = note.status_message
    return item
