"""The recorder, which owns a process's settings, redactor, threads and open runs, and the list of them."""

from __future__ import annotations

import math
import os
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from msgspec.structs import replace
from opentelemetry import trace

from otel_trajectory import semconv
from otel_trajectory.errors import StoreUnavailable, WarnOnce
from otel_trajectory.host import process
from otel_trajectory.host.native_threads import RLock, block_on, is_our_thread, wait
from otel_trajectory.host.sdk_patches import only_span_processor
from otel_trajectory.ingest.spool import Spool
from otel_trajectory.model.record import Stop
from otel_trajectory.recording.interception import Observer
from otel_trajectory.recording.runtime import waiting
from otel_trajectory.recording.scope import SpanExtras
from otel_trajectory.redaction.redactor import Redactor
from otel_trajectory.settings import Settings, load_settings
from otel_trajectory.storage.folder import KEY_FILE, is_folder, is_remote, pseudonym_key, with_absolute_store

# The queue loads the dialects and the store, so it is imported with the first span and not by `install`.
if TYPE_CHECKING:
    from otel_trajectory.folding.meter import Account
    from otel_trajectory.recording.runtime.queue import SpanQueue

SIGTERM_SECONDS = 3.0
MAX_SILENCE_SECONDS = 60.0
HEARTBEAT_CHECK_SECONDS = 1.0
EXTRAS_PER_GENERATION = 50_000
ACCOUNTS_REMEMBERED = 1_000
NOT_INSTALLED = "otel-trajectory is recording nothing: call otel_trajectory.install() first."
STAND_IN_KEY = os.urandom(32).hex()
"""For a process that only sends labels to a server, and has not been given its key."""
TERMINATED = Stop("interrupted", "sigterm")


class OpenAttempt(Protocol):
    """What a recorder asks of an attempt or sub-run that is open."""

    def send_heartbeat(self, silent_since: float) -> None: ...
    def add_gap(self, kind: str, message: str) -> None: ...
    def announce(self, stop: Stop) -> None: ...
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
        self.accounts: dict[str, Account] = {}
        """What the latest runs with a budget had spent when they stopped here, for when no store can tell."""
        self._max_silence = min(settings.abandoned_after / 3, MAX_SILENCE_SECONDS)
        self._open: weakref.WeakValueDictionary[int, OpenAttempt] = weakref.WeakValueDictionary()
        self._queue: SpanQueue | None = None
        self._starting = RLock()
        recorders.living.add(self)
        # Plain settings are not worth the imports at start-up.
        if self.has_store and (settings.dialects or settings.exporters or not is_folder(settings)):
            self._verify_settings()
        elif self.has_store and Spool(settings).waiting():
            self._start()

    @property
    def queue(self) -> SpanQueue:
        """The threads start with the first span, so a process that records nothing pays for nothing."""
        return self._queue or self._start()

    @property
    def span_count(self) -> int:
        return 0 if self._queue is None else self._queue.count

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
    def redacts_for_others(self) -> bool:
        """Whether other libraries' GenAI content is redacted before the application's exporters get it."""
        return self.has_store and self.settings.redact_other_exporters

    @property
    def has_open_attempts(self) -> bool:
        return bool(self._open)

    def open_attempts(self) -> list[OpenAttempt]:
        # `valuerefs` copies in one step, which other threads cannot disturb.
        return [attempt for reference in self._open.valuerefs() if (attempt := reference()) is not None]

    def add_attempt(self, attempt: OpenAttempt) -> None:
        """Until it is removed, it gets heartbeats and is interrupted by an exit or SIGTERM."""
        self._open[id(attempt)] = attempt
        process.catch_sigterm(recorders.on_sigterm, recorders.on_handled_sigterm)

    def remove_attempt(self, attempt: OpenAttempt) -> None:
        self._open.pop(id(attempt), None)
        if not self._open:
            process.release_sigterm()

    def remember_account(self, run_id: str, account: Account) -> None:
        with self.queue.meter_lock:
            self.accounts.pop(run_id, None)
            self.accounts[run_id] = account
            if len(self.accounts) > ACCOUNTS_REMEMBERED:
                del self.accounts[next(iter(self.accounts))]

    def until_stored(self) -> waiting.WaitSteps:
        """Wait until all that has ended is in the store or the spool, for as long as that makes progress."""
        queue = self.queue
        if queue.writer is not None and not queue.writer.is_stalled:
            durable = queue.store()
            while not (durable.done() or queue.writer.is_stalled or is_our_thread()):
                yield durable

    def read_pending(self) -> None:
        """Show the meters and the observers all that has ended."""
        if self._queue is not None:
            self._queue.read_now()

    def flush(self, timeout: float) -> bool:
        if (queue := self._queue) is None:
            return True
        durable = queue.store()
        return wait(durable, timeout) if queue.writer is None else queue.writer.deliver(durable, timeout)

    def close(self) -> None:
        """Store or spool what is left, and stop the threads."""
        if (queue := self._queue) is None:
            return
        queue.read_now()
        if queue.writer is not None:
            queue.writer.close(queue.store)
        self._queue = None
        queue.stop(1.0)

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
        self._starting = RLock()
        self._open = weakref.WeakValueDictionary()

    def _verify_settings(self) -> None:
        """Raise now what the threads could only log."""
        if self.settings.exporters and self.is_remote:
            self.warn_once("otel-trajectory runs exporters where the store is: set them on the server.")
        writer = self._start().writer
        assert writer is not None
        wait(opened := writer.sender.opened, math.inf)
        if (error := opened.exception()) is not None and not isinstance(error, StoreUnavailable):
            self.close()
            raise error

    def _start(self) -> SpanQueue:
        from otel_trajectory.recording.runtime.queue import SpanQueue
        from otel_trajectory.recording.runtime.writer import Writer

        with self._starting:
            if self._queue is None:
                process.on_exit(recorders.on_exit)
                writer = Writer(self.settings, self.warn_once) if self.has_store else None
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
        self._for_labels: Recorder | None = None

    @property
    def current(self) -> Recorder:
        """The one that `run`, `tool` and `model_call` use: the active one, or else one with no store."""
        return self.active or self._default

    @cached_property
    def _default(self) -> Recorder:
        return Recorder(load_settings(), with_store=False)

    def for_labels(self) -> Recorder:
        """The current one if it takes spans anywhere, or else one of its own that writes to the store."""
        if self.active is not None and self.active.collects:
            return self.active
        settings = self.active.settings if self.active else with_absolute_store(load_settings())
        if is_remote(settings) and not settings.key:
            # A label is still redacted before it leaves, though its pseudonyms then match no others.
            settings = replace(settings, key=STAND_IN_KEY)
        if not (self._for_labels and self._for_labels.has_store and self._for_labels.settings == settings):
            replaced, self._for_labels = self._for_labels, Recorder(settings)
            if replaced is not None:
                replaced.retire()
        return self._for_labels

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
        for attempt in self._open_attempts():
            attempt.stop_now(Stop("interrupted", "exit"))
        for recorder in list(self.living):
            recorder.close()

    def on_sigterm(self) -> None:
        """SIGTERM is about to end the process."""
        self._save_on_signal(lambda attempt: attempt.stop_now(TERMINATED))

    def on_handled_sigterm(self) -> None:
        """The host has been told to stop. Its runs may yet end as usual, or it may be killed first."""
        self._save_on_signal(lambda attempt: attempt.announce(TERMINATED))

    def after_fork(self) -> None:
        for recorder in list(self.living):
            recorder.after_fork()
        for observer in self.observers:
            observer.after_fork()

    def _open_attempts(self) -> list[OpenAttempt]:
        """Innermost first."""
        return [attempt for recorder in list(self.living) for attempt in reversed(recorder.open_attempts())]

    def _save_on_signal(self, tell: Callable[[OpenAttempt], None]) -> None:
        def save() -> None:
            for attempt in self._open_attempts():
                tell(attempt)
            for recorder in list(self.living):
                if recorder.span_count:
                    block_on(recorder.queue.store(), SIGTERM_SECONDS)

        # On another thread, since the code that the signal interrupted may hold a lock that this needs.
        block_on(waiting.in_background(save), SIGTERM_SECONDS)


recorders = RecorderRegistry()
process.on_fork(after_in_child=recorders.after_fork)


def _key(settings: Settings, may_create: bool) -> bytes | None:
    # The writer meets the same fault, and says so.
    with suppress(StoreUnavailable, OSError):
        if may_create or settings.key is not None or Path(settings.store, KEY_FILE).exists():
            return pseudonym_key(settings, if_missing=Spool(settings).saved_key())
    return None
