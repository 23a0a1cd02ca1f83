"""A process's recording: its settings and redactor, its two threads, and the runs that are open."""

from __future__ import annotations

import os
import threading
import weakref
from concurrent.futures import wait
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from msgspec.structs import replace
from opentelemetry import trace

from otel_trajectory import semconv
from otel_trajectory.errors import StoreUnavailable, logger
from otel_trajectory.recording.runtime.waiting import WaitSteps
from otel_trajectory.recording.scope import Scope, SpanExtras
from otel_trajectory.redaction.redactor import Redactor
from otel_trajectory.settings import Settings, load_settings
from otel_trajectory.storage.folder import KEY_FILE, is_folder, pseudonym_key
from otel_trajectory.store.base import is_remote

if TYPE_CHECKING:
    from otel_trajectory.recording.attempt import ActiveAttempt
    from otel_trajectory.recording.runtime.queue import SpanQueue
    from otel_trajectory.recording.runtime.writer import Destination

EXIT_TIMEOUT_SECONDS = 5.0
EXTRAS_PER_GENERATION = 50_000


class SpanExtrasTable:
    """The `SpanExtras` of each open span, by span id. Those of spans that never end are forgotten in time."""

    def __init__(self) -> None:
        self._newer: dict[int, SpanExtras] = {}
        self._older: dict[int, SpanExtras] = {}

    def keep(self, span_id: int, note: SpanExtras) -> None:
        if len(self._newer) >= EXTRAS_PER_GENERATION:
            self._older, self._newer = self._newer, {}
        self._newer[span_id] = note

    def take(self, span_id: int) -> SpanExtras | None:
        return self._newer.pop(span_id, None) or self._older.pop(span_id, None)


class Recorder:
    """With `stores` false, spans are made and budgets kept, but only the application's exporters get them.

    With `writes` false, every library's spans are taken in as if to be stored, but only listeners get them.
    """

    active: ClassVar[Recorder | None] = None
    """The one that `run`, `tool` and `model_call` use: the last that was installed or wired by hand."""
    living: ClassVar[weakref.WeakSet[Recorder]] = weakref.WeakSet()

    def __init__(self, settings: Settings, *, stores: bool = True, writes: bool = True) -> None:
        self.writes = writes
        self.settings = settings = with_absolute_store(settings)
        self.stores = stores and os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() != "true"
        self.forwards = is_remote(settings)
        self.key = key = _key(settings, may_create=self.stores and writes)
        self.redactor = Redactor(key or os.urandom(32), settings)
        # Under a makeshift key, the store could not find the pseudonyms again, so it must redact for itself.
        self.shows_content = self.redactor.content_on_spans and (key is not None or not self.stores)
        self.label = lru_cache(maxsize=1024)(self.redactor.quick.text)
        self.tracer = trace.get_tracer(semconv.SCOPE)
        self.notes = SpanExtrasTable()
        self.open: weakref.WeakValueDictionary[int, ActiveAttempt] = weakref.WeakValueDictionary()
        self.started: SpanQueue | None = None
        self._starting = threading.RLock()
        self._said: set[str] = set()
        Recorder.living.add(self)
        if self.stores and writes:
            self._verify_settings()

    @property
    def queue(self) -> SpanQueue:
        """The threads start with the first span, so a process that records nothing pays for nothing."""
        return self.started or self._start()

    @property
    def is_heard(self) -> bool:
        """Whether a span could reach anyone: our store, or the application's exporters."""
        return self is Recorder.active or not isinstance(
            trace.get_tracer_provider(), trace.ProxyTracerProvider
        )

    def shares_spans(self) -> bool:
        """Whether a processor other than ours may see the spans that we make. If in doubt, it may."""
        try:
            processors = self.tracer.span_processor._span_processors  # type: ignore[attr-defined]
            return len(processors) != 1 or processors[0].recorder is not self
        except AttributeError:
            return True

    def stored(self) -> WaitSteps:
        """Wait until all that has ended is in the store, unless the store is known not to answer."""
        queue = self.queue
        if queue.writer is not None and not queue.writer.is_stalled:
            yield queue.store()

    def flush(self, timeout: float) -> bool:
        if self.started is None:
            return True
        stored = self.started.store()
        return bool(wait([stored], timeout).done and stored.result())

    def close(self) -> None:
        """Store what is left, for as long as the store makes progress, and stop the threads."""
        queue = self.started
        if queue is None:
            return
        writer, stored, writes = queue.writer, queue.store(), None
        while writer is not None and writes != writer.writes and not stored.done():
            writes = writer.writes
            wait([stored], EXIT_TIMEOUT_SECONDS)
        self.started = None
        queue.stop(1.0)
        if writer is not None:
            writer.stop(EXIT_TIMEOUT_SECONDS if stored.done() else 0)
            if not (stored.done() and stored.result()):
                logger.warning("otel-trajectory stopped with spans that could not be stored")

    def retire(self) -> None:
        """Make way for another recorder. Runs that are open go on to their end in this one."""
        self.close()
        self.stores = self.stores and bool(self.open)
        if Recorder.active is self:
            Recorder.active = None

    def forget_parent(self) -> None:
        """In a forked child: the threads are gone, and what they held is the parent's to store."""
        for attempt in self.open_attempts():
            attempt.disown()
        self.started = None
        self._starting = threading.RLock()
        self.open = weakref.WeakValueDictionary()

    def warn_once(self, message: str) -> None:
        """Messages that differ only in their details, after a colon, count as one."""
        if (topic := message.partition(": ")[0]) not in self._said:
            self._said.add(topic)
            logger.warning(message)

    def _verify_settings(self) -> None:
        """Raise now what the writer could only log. Plain settings are not worth the imports at start-up."""
        settings = self.settings
        if settings.dialects or settings.exporters or not is_folder(settings):
            from otel_trajectory.dialects.reader import Reader
            from otel_trajectory.recording.runtime.writer import Destination

            Reader(settings)
            if settings.exporters and self.forwards:
                self.warn_once("otel-trajectory runs exporters where the store is: set them on the server.")
            destination = Destination(settings)
            with suppress(StoreUnavailable):
                destination.sink()
            self._start(destination)

    def _start(self, destination: Destination | None = None) -> SpanQueue:
        from otel_trajectory.recording.host import shutdown
        from otel_trajectory.recording.runtime.queue import Heartbeats, SpanQueue
        from otel_trajectory.recording.runtime.writer import Destination, Writer

        with self._starting:
            if self.started is None:
                shutdown.watch()
                writer = (
                    Writer(destination or Destination(self.settings), self.warn_once)
                    if self.stores and self.writes
                    else None
                )
                self.started = SpanQueue(self.settings, writer, Heartbeats(self))
            return self.started

    def open_attempts(self) -> list[ActiveAttempt]:
        # `valuerefs` copies in one step, which other threads cannot disturb.
        return [attempt for reference in self.open.valuerefs() if (attempt := reference()) is not None]


def active_recorder() -> Recorder:
    """The installed recorder, or else one that stores nothing."""
    return Recorder.active or _bare_recorder()


def recorder_for(scope: Scope | None) -> Recorder:
    """A run keeps the recorder that it was opened with."""
    return scope.attempt.recorder if scope and scope.attempt else active_recorder()


@lru_cache(maxsize=1)
def _bare_recorder() -> Recorder:
    return Recorder(load_settings(), stores=False)


def with_absolute_store(settings: Settings) -> Settings:
    """The store is opened later, by when the process may be in another directory."""
    if not is_folder(settings):
        return settings
    return replace(settings, store=str(Path(settings.store).expanduser().absolute()))


def _key(settings: Settings, may_create: bool) -> bytes | None:
    # The writer meets the same fault, and says so.
    with suppress(StoreUnavailable, OSError):
        if may_create or settings.key is not None or Path(settings.store, KEY_FILE).exists():
            return pseudonym_key(settings)
    return None
