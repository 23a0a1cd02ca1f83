"""The one way in: spans become records, pass the redactor, and are stored."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from otel_trajectory.dialects.prompts import History
from otel_trajectory.dialects.reader import Reader
from otel_trajectory.dialects.unread import unread_message
from otel_trajectory.errors import ErrorBoundary, StoreUnavailable, logger
from otel_trajectory.folding.membership import by_run
from otel_trajectory.model.span import Batch, Span
from otel_trajectory.redaction.redactor import Redactor
from otel_trajectory.settings import Settings, load_settings
from otel_trajectory.storage.folder import KEY_FILE, is_remote, pseudonym_key
from otel_trajectory.store.database import DatabaseStore

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import ReadableSpan

    from otel_trajectory.model.record import Record
    from otel_trajectory.model.trajectory import Trajectory

TIDY_EVERY_SECONDS = 5.0
# Tidying a huge trace is slow, so it waits in proportion and never takes more than this share of the time.
TIDY_SHARE = 0.1

_tidying = ErrorBoundary("tidying the store")


class Sink(Protocol):
    def ingest(self, batch: Batch) -> None:
        """Durable on return, and harmless to repeat. Raises `StoreUnavailable` if a retry may work."""

    def send(self, redacted: Batch) -> None:
        """As `ingest`, for a batch that has been redacted for this kind of sink."""

    def close(self) -> None: ...


class Removals(NamedTuple):
    """What a store says of runs that were taken out of it, on whose prompts no new one may build."""

    generation: str
    trace_ids: set[str]


class RecordPreparer:
    """Shortens records' prompts to what each adds, and redacts them. Not safe to share between threads."""

    def __init__(self, key: bytes, redactor: Redactor) -> None:
        self._redactor, self._history = redactor, History(key)
        self._generation: str | None = None

    def prepare(self, records: list[Record], removals: Removals | None) -> list[Record]:
        """The records as they may be stored. Those given are used up."""
        kept = records
        if removals is not None:
            if removals.generation != self._generation:
                self._generation = removals.generation
                self.forget()
            if removals.trace_ids:
                kept = [record for record in records if record.trace_id not in removals.trace_ids]
        self._history.shorten(kept)
        return self._redactor.records(records)

    def forget(self) -> None:
        """A prompt may only build on one that is really stored, so call this on any doubt of that."""
        self._history.clear()


class Pipeline:
    """The sink for a store of our own. Safe to share between threads.

    What is `live` is aged by its arrival, while a file keeps its own times.
    """

    def __init__(self, store: DatabaseStore, live: bool = False) -> None:
        self.store, self._is_live = store, live
        self.reader = Reader(store.settings)
        self._key, self._key_file = pseudonym_key(store.settings), Path(store.settings.store, KEY_FILE)
        self._preparer = RecordPreparer(self._key, store.redactor)
        self._noted_scopes: dict[str, bool] = {}
        self._lock = threading.RLock()
        self._next_tidy = time.monotonic() + TIDY_EVERY_SECONDS

    def ingest(self, batch: Batch) -> None:
        with self._lock:
            if records := self.reader.records(batch):
                try:
                    self.send(Batch(records=self._preparer.prepare(records, self.removals(records))))
                except BaseException:
                    self._preparer.forget()
                    raise
            self.note_scopes(self.reader.scopes.is_read)
            self.tidy_if_due()

    def note_scopes(self, are_read: dict[str, bool]) -> None:
        """Warn of each scope that yields no run, and leave word of it for `doctor`."""
        are_read = are_read.copy()  # a recorder's reader is on another thread
        changed, self._noted_scopes = are_read.items() - self._noted_scopes.items(), are_read
        for scope, is_read in sorted(changed):
            name = "".join(filter(str.isprintable, self.store.redactor.text(scope)))
            if not is_read:
                logger.warning("otel-trajectory: %s", unread_message(name))
            with suppress(StoreUnavailable):
                self.store.scopes.note(name, is_read=is_read)

    def removals(self, records: list[Record]) -> Removals:
        trace_ids = {record.trace_id for record in records}
        return Removals(self.store.generation(), self.store.removed_traces(trace_ids))

    def send(self, redacted: Batch, *, synced: bool = True) -> None:
        if not self._key_file.exists():  # its folder may have been deleted
            pseudonym_key(self.store.settings, if_missing=self._key)
        self.store.append(redacted.records, live=self._is_live, synced=synced)

    def tidy_if_due(self) -> None:
        """A store that no reader or server looks after is tidied by its writers."""
        if (started := time.monotonic()) > self._next_tidy:
            with _tidying, suppress(StoreUnavailable):
                self.store.tidy()
            finished = time.monotonic()
            self._next_tidy = finished + max(TIDY_EVERY_SECONDS, (finished - started) / TIDY_SHARE)

    def close(self) -> None:
        self.store.close()


def open_sink(settings: Settings, *, live: bool = False) -> Sink:
    if is_remote(settings):
        from otel_trajectory.exporters.forwarder import Forwarder

        return Forwarder(settings, live)
    return Pipeline(DatabaseStore(settings), live)


def fold(spans: Iterable[ReadableSpan | Span], **settings: Any) -> list[Trajectory]:
    """The trajectories in some finished spans, oldest first, with no store.

    They are redacted as ever: under `key` or `OTEL_TRAJECTORY_KEY`, or else under a key made for this call.
    """
    from otel_trajectory.otlp.sdk import span_from_sdk

    batch = Batch([span if isinstance(span, Span) else span_from_sdk(span) for span in spans])
    return fold_batch(batch, load_settings(**settings))


def fold_batch(batch: Batch, settings: Settings) -> list[Trajectory]:
    from otel_trajectory.folding.fold import fold_records
    from otel_trajectory.folding.resume import ResumeKey, joins, resume_keys

    redactor = Redactor(pseudonym_key(settings) if settings.key else os.urandom(32), settings)
    records = redactor.records(Reader(settings).records(batch))

    def folded(joined: dict[str, str]) -> list[tuple[Trajectory, list[Record]]]:
        runs = by_run(records, joined).items()
        pairs = [
            (fold_records(id_, members, now=time.time_ns(), settings=settings), members)
            for id_, members in runs
        ]
        return [(trajectory, members) for trajectory, members in pairs if trajectory]

    runs = folded({})
    by_key: dict[str, list[ResumeKey]] = {}
    for trajectory, members in runs:
        if any(record.trace_id == trajectory.run_id for record in members):
            for handshake in resume_keys(members, trajectory):
                by_key.setdefault(handshake.key, []).append(handshake)
    if joined := {resumed: paused for some in by_key.values() for resumed, paused in joins(some).items()}:
        runs = folded(joined)
    runs.sort(key=lambda run: min(record.start for record in run[1]))
    return [trajectory for trajectory, _ in runs]
