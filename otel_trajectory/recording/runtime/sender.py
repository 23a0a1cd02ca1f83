"""The thread that alone talks to the store, so that no other ever hangs on it. It also delivers the spool."""

from __future__ import annotations

import time
from collections.abc import Callable, Generator
from contextlib import suppress
from queue import Empty
from typing import TypeVar

from otel_trajectory.errors import ErrorBoundary, StoreUnavailable
from otel_trajectory.host.native_threads import Promise, SimpleQueue, has_greenlets
from otel_trajectory.ingest.spooling import SpoolBusy, deliveries, is_transient
from otel_trajectory.recording.runtime import waiting
from otel_trajectory.recording.runtime.destination import CANNOT_WRITE, Destination

T = TypeVar("T")

_GREENLETS_TURN_SECONDS = 0.02

_boundary = ErrorBoundary("writing to the store")


class Sender:
    """Does what is submitted, in order, and between any two of those one write from the spool."""

    def __init__(self, destination: Destination, warn_once: Callable[[str], None]) -> None:
        self._destination, self._warn_once = destination, warn_once
        self.is_away = False
        """Set by whoever finds the store slow or failing. It is cleared once the spool has been delivered."""
        self.silent_since: float | None = None
        """Since when the store has been asked, and has given no good answer."""
        self._jobs: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self._delivery: Generator[None, None, None] | None = None
        self._deliver_at = 0.0
        self._awaiting_delivery: list[Promise[bool]] = []
        self.opened = self.submit(destination.open)
        self._ended = waiting.start_loop(self._step)

    def submit(self, work: Callable[[], T]) -> Promise[T]:
        """Use the destination. The future has the result or the exception."""
        future: Promise[T] = Promise()

        def job() -> None:
            waiting.settle(future, lambda: self._timed(work))
            self._destination.tidy()

        self._jobs.put(job)
        return future

    def deliver(self) -> Promise[bool]:
        """Try the spool at once. The future tells whether all that is in it now has reached the store."""
        future: Promise[bool] = Promise()

        def job() -> None:
            self._sync()
            self._stop_delivering()  # its list of files is out of date
            self._awaiting_delivery.append(future)
            self._deliver_at = 0.0

        self._jobs.put(job)
        return future

    def stop(self) -> Promise[None]:
        self._jobs.put(None)
        return self._ended

    def warn(self, error: BaseException) -> None:
        if not isinstance(error, SpoolBusy):
            self._warn_once(CANNOT_WRITE.format(error))

    def _step(self) -> bool:
        pause = max(min(self._deliver_at, self._destination.sync_at) - time.monotonic(), 0)
        if has_greenlets() and self._destination.settings.exporters:
            time.sleep(0.001)  # the exporters' threads are greenlets of this one
            pause = min(pause, _GREENLETS_TURN_SECONDS)
        with suppress(Empty):
            if (job := self._jobs.get(timeout=pause)) is None:
                with _boundary:
                    self._sync()
                    self._stop_delivering()
                    self._destination.close()
                return False
            job()
        if (now := time.monotonic()) >= self._destination.sync_at:
            self._sync()
        if now >= self._deliver_at:
            self._deliver_some()
        return True

    def _sync(self) -> None:
        try:
            self._destination.sync()
        except StoreUnavailable as error:
            self.warn(error)

    def _deliver_some(self) -> None:
        spool, is_delivered = self._destination.spool, False
        self._deliver_at = time.monotonic() + waiting.RETRY_SECONDS
        try:
            if self._delivery is None and spool.due():
                self._delivery = deliveries(spool, self._destination.send)
            if self._delivery is not None and self._timed(self._next_delivery):
                self._deliver_at = 0.0
                return
            is_delivered, self.is_away = not spool.refused, False
            # An empty spool says nothing of the store, which may have failed writes that it could not hold.
            self.silent_since = min(spool.refused.values(), default=self.silent_since)
        except Exception as error:
            self._deliver_at = time.monotonic() + waiting.RETRY_SECONDS
            if not is_transient(error):
                raise
            self.warn(error)
        finally:
            if self._deliver_at:
                self._stop_delivering()
                while self._awaiting_delivery:
                    self._awaiting_delivery.pop().set_result(is_delivered)

    def _next_delivery(self) -> bool:
        assert self._delivery is not None
        self._destination.open()  # a store that cannot be opened is no fault of an entry
        return next(self._delivery, False) is None

    def _stop_delivering(self) -> None:
        delivery, self._delivery = self._delivery, None
        if delivery is not None:
            delivery.close()

    def _timed(self, work: Callable[[], T]) -> T:
        self.silent_since = self.silent_since or time.monotonic()
        result = work()
        self.silent_since = None
        return result
