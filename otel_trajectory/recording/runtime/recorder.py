"""The recorder, which owns a process's settings, redactor, threads and open runs, and the list of them."""

from __future__ import annotations

import os
import threading
import time
import weakref
from collections.abc import Iterator, Sequence
from concurrent.futures import wait
from contextlib import contextmanager, suppress
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from opentelemetry import trace

from otel_trajectory import semconv
from otel_trajectory.errors import StoreUnavailable, WarnOnce, logger
from otel_trajectory.host import process
from otel_trajectory.host.sdk_patches import only_span_processor
from otel_trajectory.model.record import Stop
from otel_trajectory.recording.interception import Observer
from otel_trajectory.recording.runtime import waiting
from otel_trajectory.recording.scope import SpanExtras
from otel_trajectory.redaction.redactor import Redactor
from otel_trajectory.settings import Settings, load_settings
from otel_trajectory.storage.folder import KEY_FILE, is_folder, is_remote, pseudonym_key, with_absolute_store

# These two load the dialects and the store, so they are imported with the first span and not by `install`.
if TYPE_CHECKING:
    from otel_trajectory.recording.runtime.queue import SpanQueue
    from otel_trajectory.recording.runtime.writer import Destination

EXIT_TIMEOUT_SECONDS = 5.0
MAX_SILENCE_SECONDS = 60.0
HEARTBEAT_CHECK_SECONDS = 1.0
EXTRAS_PER_GENERATION = 50_000


class OpenAttempt(Protocol):
    """What a recorder asks of an attempt or sub-run that is open."""

    def send_heartbeat(self, silent_since: float) -> None: ...
    def stop_now(self, stop: Stop) -> None: ...
    def after_fork(self) -> None: ...


class SpanExtrasTable:
    """The `SpanExtras` of each open span, by span id. Those of spans that never end are forgotten in time."""

    def __init__(self) -> None:
        self._newer: dict[int, SpanExtras] = {}
        self._older: dict[int, SpanExtras] = {}

    def put(self, span_id: int, extras: SpanExtras) -> None:
        if len(self._newer) >= EXTRAS_PER_GENERATION:
            self._older, self._newer = self._newer, {}
        self._newer[span_id] = extras

    def pop(self, span_id: int) -> SpanExtras | None:
        return self._newer.pop(span_id, None) or self._older.pop(span_id, None)


class Recorder:
    """Takes ended spans to the runs' meters, the observers and, with `with_store`, the store."""

    def __init__(self, settings: Settings, *, with_store: bool = True) -> None:
        self.settings = settings = with_absolute_store(settings)
        self.has_store = with_store and os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() != "true"
        self.observers: Sequence[Observer] = recorders.observers
        self.is_remote = is_remote(settings)
        self.key = _key(settings, may_create=self.has_store)
        self.redactor = Redactor(self.key or os.urandom(32), settings)
        self.redact_name = lru_cache(maxsize=1024)(self.redactor.without_slow_detectors.text)
        self.tracer = trace.get_tracer(semconv.SCOPE)
        self.extras = SpanExtrasTable()
        self.warn_once = WarnOnce()
        self._max_silence = min(settings.abandoned_after / 3, MAX_SILENCE_SECONDS)
        self._open: weakref.WeakValueDictionary[int, OpenAttempt] = weakref.WeakValueDictionary()
        self._queue: SpanQueue | None = None
        self._starting = threading.RLock()
        recorders.living.add(self)
        # Plain settings are not worth the imports at start-up.
        if self.has_store and (settings.dialects or settings.exporters or not is_folder(settings)):
            self._verify_settings()

    @property
    def queue(self) -> SpanQueue:
        """The threads start with the first span, so a process that records nothing pays for nothing."""
        return self._queue or self._start()

    @property
    def collects(self) -> bool:
        """Whether other libraries' spans are wanted, by the store or an observer. Our own always are."""
        return self.has_store or bool(self.observers)

    @property
    def has_consumer(self) -> bool:
        """Whether a span could reach anyone: our store, an observer, or the application's exporters."""
        return self is recorders.active or not isinstance(
            trace.get_tracer_provider(), trace.ProxyTracerProvider
        )

    @property
    def shares_spans(self) -> bool:
        """Whether a processor other than ours may see the spans that we make."""
        return getattr(only_span_processor(self.tracer), "recorder", None) is not self

    @property
    def shares_content(self) -> bool:
        """Whether redacted content may go on those spans."""
        # Under a makeshift key, the store could not find the pseudonyms again, so it must redact for itself.
        return self.redactor.content_on_spans and (self.key is not None or not self.collects)

    @property
    def has_open_attempts(self) -> bool:
        return bool(self._open)

    def open_attempts(self) -> list[OpenAttempt]:
        # `valuerefs` copies in one step, which other threads cannot disturb.
        return [attempt for reference in self._open.valuerefs() if (attempt := reference()) is not None]

    def add_attempt(self, attempt: OpenAttempt) -> None:
        """Until it is removed, it gets heartbeats and is interrupted by an exit or SIGTERM."""
        self._open[id(attempt)] = attempt
        process.catch_sigterm(recorders.on_sigterm)

    def remove_attempt(self, attempt: OpenAttempt) -> None:
        self._open.pop(id(attempt), None)
        if not self._open:
            process.release_sigterm()

    def until_stored(self) -> waiting.WaitSteps:
        """Wait until all that has ended is in the store, unless the store is known not to answer."""
        queue = self.queue
        if queue.writer is not None and not queue.writer.is_stalled:
            yield queue.store()

    def read_pending(self) -> None:
        """Show the meters and the observers all that has ended."""
        if self._queue is not None:
            self._queue.read_now()

    def flush(self, timeout: float) -> bool:
        if self._queue is None:
            return True
        stored = self._queue.store()
        return bool(wait([stored], timeout).done and stored.result())

    def close(self) -> None:
        """Store what is left, for as long as the store makes progress, and stop the threads."""
        queue = self._queue
        if queue is None:
            return
        writer, stored, writes = queue.writer, queue.store(), None
        while writer is not None and writes != writer.writes and not stored.done():
            writes = writer.writes
            wait([stored], EXIT_TIMEOUT_SECONDS)
        self._queue = None
        queue.stop(1.0)
        if writer is not None:
            writer.stop(EXIT_TIMEOUT_SECONDS if stored.done() else 0)
            if not (stored.done() and stored.result()):
                logger.warning("otel-trajectory stopped with spans that could not be stored")

    def retire(self) -> None:
        """Make way for another recorder. Runs that are open go on to their end in this one."""
        self.close()
        if not self._open:
            self.has_store, self.observers = False, ()
        if recorders.active is self:
            recorders.active = None

    def after_fork(self) -> None:
        """In a forked child the threads are gone, and what they held is the parent's to store."""
        for attempt in self.open_attempts():
            attempt.after_fork()
        self._queue = None
        self._starting = threading.RLock()
        self._open = weakref.WeakValueDictionary()

    def _verify_settings(self) -> None:
        """Raise now what the threads could only log."""
        from otel_trajectory.recording.runtime.writer import Destination

        if self.settings.exporters and self.is_remote:
            self.warn_once("otel-trajectory runs exporters where the store is: set them on the server.")
        destination = Destination(self.settings)
        destination.verify()
        self._start(destination)

    def _start(self, destination: Destination | None = None) -> SpanQueue:
        from otel_trajectory.recording.runtime.queue import SpanQueue
        from otel_trajectory.recording.runtime.writer import Destination, Writer

        with self._starting:
            if self._queue is None:
                process.on_exit(recorders.on_exit)
                destination = destination or Destination(self.settings)
                writer = Writer(destination, self.warn_once) if self.has_store else None
                self._queue = SpanQueue(
                    self.settings, writer, recorders.observers, self._send_heartbeats, self._heartbeat_period
                )
            return self._queue

    def _heartbeat_period(self) -> float:
        return min(self._max_silence / 2, HEARTBEAT_CHECK_SECONDS) if self._open else MAX_SILENCE_SECONDS

    def _send_heartbeats(self) -> None:
        silent_since = time.monotonic() - self._max_silence
        for attempt in self.open_attempts():
            attempt.send_heartbeat(silent_since)


class RecorderRegistry:
    """The recorders of this process, and the observers that watch them all."""

    def __init__(self) -> None:
        self.active: Recorder | None = None
        """The last one that was installed or wired by hand."""
        self.living: weakref.WeakSet[Recorder] = weakref.WeakSet()
        self.observers: list[Observer] = []

    @property
    def current(self) -> Recorder:
        """The one that `run`, `tool` and `model_call` use: the active one, or else one with no store."""
        return self.active or self._default

    @cached_property
    def _default(self) -> Recorder:
        return Recorder(load_settings(), with_store=False)

    @property
    def trust_baggage(self) -> bool:
        return self.active is not None and self.active.settings.trust_baggage

    @contextmanager
    def observed_by(self, observer: Observer) -> Iterator[None]:
        """Show `observer` what ends inside the block, and nothing that ended before."""
        self.read_pending()
        self.observers.append(observer)
        try:
            yield
        finally:
            self.read_pending()
            self.observers.remove(observer)

    def read_pending(self) -> None:
        for recorder in list(self.living):
            recorder.read_pending()

    def on_exit(self) -> None:
        self._interrupt_open_attempts("exit")
        for recorder in list(self.living):
            recorder.close()

    def on_sigterm(self) -> None:
        def save() -> None:
            self._interrupt_open_attempts("sigterm")
            for recorder in list(self.living):
                recorder.flush(waiting.MAX_WAIT_SECONDS)

        # On another thread, since the code that the signal interrupted may hold a lock that this needs.
        wait([waiting.in_background(save)], waiting.MAX_WAIT_SECONDS)

    def after_fork(self) -> None:
        for recorder in list(self.living):
            recorder.after_fork()
        for observer in self.observers:
            observer.after_fork()

    def _interrupt_open_attempts(self, cause: str) -> None:
        for recorder in list(self.living):
            for attempt in reversed(recorder.open_attempts()):
                attempt.stop_now(Stop("interrupted", cause))


recorders = RecorderRegistry()
process.on_fork(after_in_child=recorders.after_fork)


def _key(settings: Settings, may_create: bool) -> bytes | None:
    # The writer meets the same fault, and says so.
    with suppress(StoreUnavailable, OSError):
        if may_create or settings.key is not None or Path(settings.store, KEY_FILE).exists():
            return pseudonym_key(settings)
    return None
