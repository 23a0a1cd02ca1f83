"""The thread that redacts batches and makes them durable: in the store if it is prompt, or in the spool."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from functools import partial
from queue import Empty
from typing import TypeVar

from otel_trajectory.errors import ErrorBoundary, StoreUnavailable, logger
from otel_trajectory.host.native_threads import Promise, RLock, SimpleQueue, block_on, wait
from otel_trajectory.ingest.spooling import is_transient, joined
from otel_trajectory.model.record import Record
from otel_trajectory.model.span import Batch
from otel_trajectory.recording.runtime import waiting
from otel_trajectory.recording.runtime.buffer import PendingBatch, WriteBuffer
from otel_trajectory.recording.runtime.destination import Destination, Redaction
from otel_trajectory.recording.runtime.sender import Sender
from otel_trajectory.settings import Settings
from otel_trajectory.storage.folder import is_folder, is_remote

T = TypeVar("T")

OVERFLOWED = "otel-trajectory is giving up content, then steps, to stay within OTEL_TRAJECTORY_BUFFER_BYTES."

_boundary = ErrorBoundary("writing to the store")


class Writer:
    """Buffers batches, and writes them on its own thread."""

    def __init__(self, settings: Settings, warn_once: Callable[[str], None]) -> None:
        self._settings, self._warn_once = settings, warn_once
        self.destination = destination = Destination(settings)
        self._redaction = Redaction(settings, destination.key)
        self._buffer = WriteBuffer(settings.buffer_bytes)
        self._buffer_lock = RLock()
        self._added = 0
        self._jobs: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self._write_began = math.inf
        self._is_failing = False  # neither the store nor the spool took the last write
        self.sender = Sender(destination, warn_once)
        waiting.start_loop(self._do_job)

    @property
    def is_stalled(self) -> bool:
        """Whether waiting is useless, because nothing can be written or one write has taken too long."""
        limit = waiting.MAX_DETECTING_SECONDS if self._settings.slow_detectors else waiting.MAX_WRITE_SECONDS
        return self._is_failing or time.monotonic() > self._write_began + limit

    @property
    def is_behind(self) -> bool:
        """Whether the application should wait, so that nothing which can be written is given up."""
        return self._buffer.is_half_full and not (self._is_failing or self._settings.slow_detectors)

    def add(self, batch: Batch, records: list[Record]) -> None:
        kept = None if is_remote(self._settings) else records
        with self._buffer_lock:
            self._added += 1
            self._buffer.add(PendingBatch(self._added, batch, kept))
        if self._buffer.has_overflowed:
            self._warn_once(OVERFLOWED)

    def flush(self) -> None:
        """Write what was added so far."""
        if not self._is_failing:
            self._jobs.put(self._write_buffer)

    def store(self, add_the_rest: Callable[[], None]) -> Promise[bool]:
        """Call `add_the_rest` and write it all. The future tells whether it is in the store or the spool."""
        durable: Promise[bool] = Promise()

        def job() -> None:
            is_durable = False
            try:
                with _boundary:
                    add_the_rest()
                is_durable = self._write_through(self._added)
            finally:
                durable.set_result(is_durable)

        self._jobs.put(job)
        return durable

    def ask(self, question: Callable[[Destination], T]) -> tuple[Promise[bool], Promise[T | None]]:
        """Read from the store once the buffer is written.

        The first future is done when waiting is over. The answer may come later, and is `None` on failure.
        """
        through = self._added
        asked: Promise[bool] = Promise()
        answer: Promise[T | None] = Promise()

        def job() -> None:
            try:
                if self._write_through(through) and self._has_everything():
                    reply = self.sender.submit(partial(question, self.destination))
                    reply.add_done_callback(lambda _: answer.set_result(_result(reply)))
                    self.sender.is_away |= not block_on(answer, waiting.PROMPT_SECONDS)
            finally:
                asked.set_result(True)

        self._jobs.put(job)
        return asked, answer

    def deliver(self, durable: Promise[bool], timeout: float) -> bool:
        """Wait until what `durable` stands for, and all that is in the spool, is in the store."""
        deadline = time.monotonic() + timeout
        if not (wait(durable, timeout) and durable.result()):
            return False
        delivered = self.sender.deliver()
        return wait(delivered, deadline - time.monotonic()) and delivered.result()

    def close(self, store_the_rest: Callable[[], Promise[bool]]) -> None:
        """Make all that is left durable, deliver it for as long as the store answers, and stop."""
        durable = store_the_rest()
        while not wait(durable, 0.1):
            limit = waiting.EXIT_SILENCE_SECONDS if self._is_failing else waiting.MAX_WRITE_SECONDS
            if time.monotonic() > self._write_began + limit:
                break
        is_stored = durable.done() and self._deliver_at_exit(durable, store_the_rest)
        if self._oldest() is not None or self._write_began < math.inf:
            logger.warning("otel-trajectory stopped with spans that could be neither stored nor spooled.")
        elif not is_stored and self.destination.spool.waiting():
            folder = self.destination.spool.folder
            logger.warning("otel-trajectory left spans in %s for a later process to deliver.", folder)
        self._jobs.put(None)
        wait(self.sender.stop(), waiting.EXIT_SILENCE_SECONDS if is_stored else 0)

    def _deliver_at_exit(self, durable: Promise[bool], store_the_rest: Callable[[], Promise[bool]]) -> bool:
        """A container's disk may go with its process, so a store elsewhere is given time to come back."""
        began, delivered = time.monotonic(), self.sender.deliver()
        while True:
            if wait(delivered, 0.1) and wait(durable, 0.1):
                if (is_stored := delivered.result() and durable.result()) or is_folder(self._settings):
                    return is_stored
                time.sleep(0.2)
                durable, delivered = store_the_rest(), self.sender.deliver()
            now = time.monotonic()
            silence_ends = (self.sender.silent_since or now) + waiting.EXIT_SILENCE_SECONDS
            has_tried = now > began + waiting.PROMPT_SECONDS
            if (has_tried and now > silence_ends) or now > began + waiting.MAX_EXIT_DELIVERY_SECONDS:
                return False

    def _has_everything(self) -> bool:
        """Whether the store is answering, and has been given what earlier processes left in the spool."""
        if self.sender.is_away or not self.destination.spool.waiting():
            return not self.sender.is_away
        spool, delivered = self.destination.spool, self.sender.deliver()
        return self._is_prompt(delivered) and (delivered.result() or bool(spool.refused))

    def _do_job(self) -> bool:
        try:
            job = self._jobs.get(timeout=waiting.RETRY_SECONDS if self._is_failing else None)
        except Empty:
            job = self._write_buffer
        if job is None:
            return False
        job()
        if not self._is_failing:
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
        """Write the oldest batches. False if nothing can take them now."""
        with self._buffer_lock:
            self._write_began = time.monotonic()
            batches = self._buffer.take()
            # While nothing can be written, the counts go on growing, so that each run gets one gap.
            if not (self._is_failing and batches) and (gaps := self._buffer.gaps()):
                batches.append(PendingBatch(batches[-1].number if batches else 0, Batch(gaps), None))
        try:
            self._write(batches)
            self._is_failing = False
        except Exception as error:
            self._recover(batches, error)
        finally:
            self._write_began = math.inf
        return not self._is_failing

    def _write(self, batches: list[PendingBatch]) -> None:
        destination, sender = self.destination, self.sender
        if self._redaction.key != destination.key:  # the store's own has become readable
            self._redaction = Redaction(self._settings, destination.key)
        batch = joined(pending.batch for pending in batches)
        records = [r for p in batches for r in (p.records or self._redaction.records(p.batch))]
        removals = None
        if not sender.is_away and any(record.prompt for record in records):
            asked = sender.submit(partial(destination.removals, records))
            removals = asked.result() if self._is_prompt(asked) else None
        redacted = self._redaction.apply(batch, records, removals)
        send = partial(destination.send, redacted, may_sync_later=True)
        sent = None if sender.is_away else sender.submit(send)
        if sent is not None and self._is_prompt(sent):
            return
        try:
            self._spool(batch, redacted, sent)
        except StoreUnavailable as error:
            self._is_failing = True
            sent = sent or sender.submit(send)
            if block_on(sent, None) and sent.exception() is not None:
                self._warn_once(f"otel-trajectory is holding spans in memory only: {error}")
            sent.result()

    def _is_prompt(self, reply: Promise[T]) -> bool:
        """Whether the store answers well and in time."""
        if block_on(reply, waiting.PROMPT_SECONDS):
            if (error := reply.exception()) is None:
                return True
            if is_transient(error):  # any other is reported when the spool is delivered
                self.sender.warn(error)
        self.sender.is_away = True
        return False

    def _spool(self, batch: Batch, redacted: Batch, sent: Promise[None] | None) -> None:
        spool = self.destination.spool
        path, is_whole = spool.add(self._redaction.spool_entry(batch, redacted))
        if not is_whole:
            self._redaction.forget()

        def withdraw(sent: Promise[None]) -> None:
            if sent.exception() is None:  # the store was only slow
                spool.remove(path)
                self.sender.deliver()

        if sent is not None:
            sent.add_done_callback(withdraw)

    def _recover(self, batches: list[PendingBatch], error: Exception) -> None:
        self._redaction.forget()
        self._is_failing = is_transient(error) or not self.destination.is_open
        with self._buffer_lock:
            for pending in reversed(batches):
                pending.records = None
                if self._is_failing:
                    self._buffer.add(pending, first=True)
                else:  # the fault is in the data, so the same again would fail again
                    self._buffer.reduce(pending, first=True)
        if is_transient(error):
            self.sender.warn(error)
        else:
            with _boundary:
                raise error


def _result(reply: Promise[T]) -> T | None:
    if (error := reply.exception()) is not None and is_transient(error):
        return None
    with _boundary:
        return reply.result()
    return None
