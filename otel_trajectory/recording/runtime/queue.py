"""The thread that reads ended spans, keeps the runs' ledgers and hands both on to the writer.

It does no input or output, so budgets, heartbeats and the bound on memory hold while a store hangs.
"""

from __future__ import annotations

import gc
import math
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, ClassVar, Literal

from opentelemetry.sdk.trace import ReadableSpan

from otel_trajectory import semconv
from otel_trajectory.dialects.reader import Reader
from otel_trajectory.folding.meter import UsageMeter
from otel_trajectory.model.span import Batch, Log, Span
from otel_trajectory.otlp.sdk import span_from_sdk
from otel_trajectory.recording.host.generator_context import GeneratorBlock, generator_blocks
from otel_trajectory.recording.runtime import waiting
from otel_trajectory.recording.runtime.writer import Writer
from otel_trajectory.recording.scope import SpanExtras
from otel_trajectory.settings import Settings

if TYPE_CHECKING:
    from otel_trajectory.recording.runtime.recorder import Recorder

MAX_SILENCE_SECONDS = 60.0
LOOK_EVERY = 1.0
STREAM_STALLED_AFTER = 2.0
COLLECTING_SHARE = 0.01

# Steps are stored within 250 ms, and a host that never lets go of the GIL can slow a write to 120.
LINGER_SECONDS = 0.05
SPANS_PER_BATCH = 500
MAX_UNREAD = 20_000

_Request = tuple[Literal["linger", "read", "store", "stop"], "Future[bool] | None"]


class Heartbeats:
    """Looks over a recorder's open attempts from time to time."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._silence = min(recorder.settings.abandoned_after / 3, MAX_SILENCE_SECONDS)
        self._looked = self._collected = self._may_collect = time.monotonic()
        self._suspended_since: dict[GeneratorBlock, float] = {}

    @property
    def due(self) -> float:
        return self._looked + (
            min(self._silence / 2, LOOK_EVERY) if self._recorder.open else MAX_SILENCE_SECONDS
        )

    def look(self) -> None:
        now = self._looked = time.monotonic()
        if "starlette.responses" in sys.modules and self._has_newly_stalled_stream(now):
            self._close_dropped_streams(now)
        for attempt in self._recorder.open_attempts():
            attempt.beat_if_silent_since(now - self._silence)

    def _close_dropped_streams(self, now: float) -> None:
        """Starlette leaves a generator whose client has gone in a reference cycle, unclosed.

        Only a garbage collection closes it, and an idle server might make none for hours.
        """
        if now >= self._may_collect and gc.isenabled():
            gc.collect()
            self._collected, self._may_collect = now, now + (time.monotonic() - now) / COLLECTING_SHARE

    def _has_newly_stalled_stream(self, now: float) -> bool:
        blocks = (block for block in generator_blocks.copy().values() if block.may_be_dropped)
        self._suspended_since = {block: self._suspended_since.get(block, now) for block in blocks}
        attempts = self._recorder.open_attempts()
        moments = [*self._suspended_since.values(), *(attempt.yielded_at for attempt in attempts)]
        return any(self._collected < at + STREAM_STALLED_AFTER <= now for at in moments if at is not None)


class SpanQueue:
    """`writer` is `None` where nothing is to be stored."""

    listeners: ClassVar[list[Callable[[Batch], None]]] = []
    """Each is shown all that is read, before redaction. That is how replays and tests see their runs."""

    def __init__(self, settings: Settings, writer: Writer | None, watch: Heartbeats) -> None:
        self.writer = writer
        self._reader = Reader(settings)
        self._unread: deque[tuple[ReadableSpan | Log, SpanExtras | None]] = deque()
        # The garbage collector can close a run anywhere, so all that closing uses must be re-entrant.
        self.accounting = threading.RLock()
        """Held while a ledger is read or changed."""
        self._reading = threading.RLock()
        self._requests: SimpleQueue[_Request] = SimpleQueue()
        self._is_woken = False
        self._watch = watch
        self._write_at: float | None = None
        self._thread = waiting.Worker("intake", self._turn)

    def put(self, item: ReadableSpan | Log, note: SpanExtras | None) -> None:
        self._unread.append((item, note))
        if not self._is_woken:
            self._is_woken = True
            self._requests.put(("linger", None))
        elif len(self._unread) > MAX_UNREAD and self._reading.acquire(timeout=LINGER_SECONDS):
            try:  # the application is outrunning this thread
                self._read_batch()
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
        for _ in range(len(self._unread) // SPANS_PER_BATCH + 1):
            if self._read_batch() == SPANS_PER_BATCH and self.writer is not None:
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

    def _read_batch(self) -> int:
        with self._reading:
            count = min(len(self._unread), SPANS_PER_BATCH)
            if not count:
                return 0
            batch = Batch([], [])
            meters: dict[str | None, UsageMeter | None] = {}
            for ended, note in [self._unread.popleft() for _ in range(count)]:
                item = _annotated(ended if isinstance(ended, Log) else span_from_sdk(ended), note)
                if isinstance(item, Log):
                    batch.logs.append(item)
                else:
                    batch.spans.append(item)
                if note is not None:
                    meters[item.span_id] = note.meter
            for listener in self.listeners.copy():
                listener(batch)
            records = self._reader.records(batch)
            with self.accounting:
                for record in records:
                    if meter := meters.get(record.span_id):
                        meter.enter(record)
            if self.writer is not None:
                self.writer.add(batch, records)
            return count


def _annotated(item: Span | Log, note: SpanExtras | None) -> Span | Log:
    if note is not None:
        item.attributes = {**item.attributes, **note.attributes}
        if isinstance(item, Span) and item.scope == semconv.SCOPE:  # its note has all that the SDK cut
            item.status_message = note.status_message or item.status_message
            item.dropped_attributes = 0
    return item
