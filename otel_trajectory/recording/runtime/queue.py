"""The thread that reads ended spans into records, counts them on their runs' meters and hands them on.

It does no input or output, so budgets, heartbeats and the bound on memory hold while a store hangs. When an
agent waits for the store, the writer does the reading itself, which saves waking this thread.
"""

from __future__ import annotations

import math
import time
from collections import deque
from collections.abc import Callable
from operator import length_hint
from queue import Empty
from typing import Any, Literal

from otel_trajectory.dialects.reader import Reader
from otel_trajectory.folding.meter import UsageMeter
from otel_trajectory.host.native_threads import Promise, RLock, SimpleQueue, is_our_thread, wait
from otel_trajectory.model.span import Batch, Log, Span
from otel_trajectory.recording.interception import Observer
from otel_trajectory.recording.runtime import waiting
from otel_trajectory.recording.runtime.writer import Writer
from otel_trajectory.recording.scope import SpanExtras
from otel_trajectory.settings import Settings

# Steps are stored within 250 ms, and a host that never lets go of the GIL can slow a write to 120.
LINGER_SECONDS = 0.05
SPANS_PER_BATCH = 500
UNREAD_SHARE = 1 / 32
"""How many characters may be unread, as a share of `buffer_bytes`. One can come to take a dozen bytes."""
_SPAN_CHARACTERS = 400
_LOG_CHARACTERS = 4_000

_Action = Literal["linger", "read", "stop"]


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
        if writer is not None:
            writer.destination.scopes = self._reader.scopes.is_read
        self._unread: deque[tuple[Span | Log, UsageMeter | None, int]] = deque()
        self._unread_size, self._max_unread_size = 0, settings.buffer_bytes * UNREAD_SHARE
        # The garbage collector can close a run anywhere, so all that closing uses must be re-entrant.
        self.meter_lock = RLock()
        """Held while a meter is read or changed."""
        self._read_lock = RLock()
        self._requests: SimpleQueue[tuple[_Action, Promise[bool] | None]] = SimpleQueue()
        self.count = 0
        """Grows with each span or log record that is put."""
        self._is_woken = False
        self._write_at: float | None = None
        self._must_wait = False
        self._ended = waiting.start_loop(self._handle_request)

    def put(self, item: Span | Log, extras: SpanExtras | None) -> None:
        """Take over an item, with its extras added. This runs for every span of the process."""
        attributes: Any = item.attributes
        meter = None
        if extras is not None:
            meter = extras.meter
            attributes.update(extras.attributes)
        # Only about how much text it holds, as a value or a log's body may be nested to any depth.
        size = sum(
            map(length_hint, attributes.values()), _SPAN_CHARACTERS if type(item) is Span else _LOG_CHARACTERS
        )
        self._unread.append((item, meter, size))
        self._unread_size += size
        self.count += 1
        if not self._is_woken:
            self._is_woken = True
            self._requests.put(("linger", None))
        if self._unread_size > self._max_unread_size and self._read_lock.acquire(timeout=LINGER_SECONDS):
            try:  # the application is outrunning this thread
                self._read_batch()
            finally:
                self._read_lock.release()
        if self._must_wait:
            self._wait_for_room()

    def read(self) -> Promise[bool]:
        """Done when the meters have counted all that was put."""
        return self._request("read")

    def store(self) -> Promise[bool]:
        """Done when all that was put is in the store or the spool, or can be in neither for now."""
        if self.writer is None:
            return self.read()
        if self._write_at is not None:  # what was lingering goes now
            self._write_at = time.monotonic() + LINGER_SECONDS
        return self.writer.store(self.read_now)

    def read_now(self) -> None:
        """As `read`, on the calling thread."""
        left = len(self._unread)
        while (count := self._read_batch()) and (left := left - count) > 0:
            if self.writer is not None:
                self.writer.flush()

    def stop(self, timeout: float) -> None:
        self._request("stop")
        wait(self._ended, timeout)

    def _wait_for_room(self) -> None:
        """The application is outrunning the writer, and would otherwise lose content."""
        assert self.writer is not None
        self._must_wait = False
        self.writer.flush()
        while self.writer.is_behind and not self.writer.is_stalled and not is_our_thread():
            time.sleep(LINGER_SECONDS)

    def _request(self, action: _Action) -> Promise[bool]:
        future: Promise[bool] = Promise()
        self._requests.put((action, future))
        return future

    def _handle_request(self) -> bool:
        due = min(self._ticked_at + self._tick_period(), self._write_at or math.inf)
        try:
            action, future = self._requests.get(timeout=max(due - time.monotonic(), 0))
        except Empty:
            action, future = None, None
        if action == "stop":
            return False
        now = time.monotonic()
        if self._is_woken:
            self._write_at = self._write_at or now + LINGER_SECONDS
        if is_due := self._write_at is not None and now >= self._write_at:
            self._write_at, self._is_woken = None, False
        try:
            if is_due or action == "read":
                self.read_now()
        finally:
            if future is not None:
                future.set_result(True)
            if is_due and self.writer is not None:
                self.writer.flush()
        if now >= self._ticked_at + self._tick_period():
            self._ticked_at = now
            self._tick()
        return True

    def _read_batch(self) -> int:
        with self._read_lock:
            batch, room = Batch([], []), self._max_unread_size
            meters: dict[str | None, UsageMeter] = {}
            count = 0
            while self._unread and count < SPANS_PER_BATCH and room >= 0:
                item, meter, size = self._unread.popleft()
                count, room = count + 1, room - size
                # Threads that put at once may miscount, so an empty queue starts again from nothing.
                self._unread_size = self._unread_size - size if self._unread else 0
                if meter is not None:
                    meters[item.span_id] = meter
                if isinstance(item, Log):
                    batch.logs.append(item)
                else:
                    batch.spans.append(item)
            if not count:
                return 0
            for observer in self._observers.copy():
                observer.on_batch(batch)
            records = self._reader.records(batch)
            with self.meter_lock:
                for record in records:
                    if meter := meters.get(record.span_id):
                        meter.enter(record)
            if self.writer is not None:
                self.writer.add(batch, records)
                self._must_wait = self.writer.is_behind
            return count
