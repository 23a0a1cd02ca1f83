"""The thread that reads ended spans, keeps the runs' ledgers and hands both on to the writer.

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
from typing import ClassVar, Literal

from opentelemetry.sdk.trace import ReadableSpan

from otel_trajectory import semconv
from otel_trajectory.dialects.reading import Reader
from otel_trajectory.formats.sdk import span_from_sdk
from otel_trajectory.model.span import Batch, Log, Span
from otel_trajectory.recording import waiting
from otel_trajectory.recording.ledger import Ledger
from otel_trajectory.recording.liveness import Watch
from otel_trajectory.recording.scope import Note
from otel_trajectory.recording.writer import Writer
from otel_trajectory.settings import Settings

# Steps are stored within 250 ms, and a host that never lets go of the GIL can slow a write to 120.
LINGER_SECONDS = 0.05
SPANS_A_PARCEL = 500
MOST_UNREAD = 20_000

_Request = tuple[Literal["linger", "read", "store", "stop"], "Future[bool] | None"]


class Intake:
    """`writer` is `None` where nothing is to be stored."""

    listeners: ClassVar[list[Callable[[Batch], None]]] = []
    """Each is shown all that is read, before redaction. That is how replays and tests see their runs."""

    def __init__(self, settings: Settings, writer: Writer | None, watch: Watch) -> None:
        self.writer = writer
        self._reader = Reader(settings)
        self._unread: deque[tuple[ReadableSpan | Log, Note | None]] = deque()
        # The garbage collector can close a run anywhere, so all that closing uses must be re-entrant.
        self.accounting = threading.RLock()
        """Held while a ledger is read or changed."""
        self._reading = threading.RLock()
        self._requests: SimpleQueue[_Request] = SimpleQueue()
        self._is_woken = False
        self._watch = watch
        self._write_at: float | None = None
        self._thread = waiting.Worker("intake", self._turn)

    def put(self, item: ReadableSpan | Log, note: Note | None) -> None:
        self._unread.append((item, note))
        if not self._is_woken:
            self._is_woken = True
            self._requests.put(("linger", None))
        elif len(self._unread) > MOST_UNREAD and self._reading.acquire(timeout=LINGER_SECONDS):
            try:  # the application is outrunning this thread
                self._read_parcel()
            finally:
                self._reading.release()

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
        due = min(self._watch.due, self._write_at or math.inf)
        try:
            action, future = self._requests.get(timeout=max(due - time.monotonic(), 0))
        except Empty:
            action, future = "store", None
        now = time.monotonic()
        if now >= self._watch.due:
            self._watch.look()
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
            self._read_for(future)
            return
        try:
            self.read_now()
        finally:
            self.writer.flush(future)

    def _read_parcel(self) -> int:
        with self._reading:
            count = min(len(self._unread), SPANS_A_PARCEL)
            if not count:
                return 0
            batch = Batch([], [])
            ledgers: dict[str | None, Ledger | None] = {}
            for ended, note in [self._unread.popleft() for _ in range(count)]:
                item = _annotated(ended if isinstance(ended, Log) else span_from_sdk(ended), note)
                if isinstance(item, Log):
                    batch.logs.append(item)
                else:
                    batch.spans.append(item)
                if note is not None:
                    ledgers[item.span_id] = note.ledger
            for listener in self.listeners.copy():
                listener(batch)
            records = self._reader.records(batch)
            with self.accounting:
                for record in records:
                    if ledger := ledgers.get(record.span_id):
                        ledger.enter(record)
            if self.writer is not None:
                self.writer.add(batch, records)
            return count


def _annotated(item: Span | Log, note: Note | None) -> Span | Log:
    if note is not None:
        item.attributes = {**item.attributes, **note.attributes}
        if isinstance(item, Span) and item.scope == semconv.SCOPE:  # its note has all that the SDK cut
            item.status_message = note.status_message or item.status_message
            item.dropped_attributes = 0
    return item
