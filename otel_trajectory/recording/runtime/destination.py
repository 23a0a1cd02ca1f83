"""Where a recording process's spans go: its store, that store's spool, and the redaction that both need."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from otel_trajectory.dialects.reader import Reader
from otel_trajectory.errors import ConfigurationError, StoreUnavailable
from otel_trajectory.folding.meter import Account
from otel_trajectory.ingest.pipeline import Pipeline, RecordPreparer, Removals, Sink, open_sink
from otel_trajectory.ingest.spool import Spool, SpoolEntry
from otel_trajectory.ingest.spooling import deliver, encode
from otel_trajectory.model.record import Record
from otel_trajectory.model.span import Batch
from otel_trajectory.recording.runtime.buffer import outline_of
from otel_trajectory.redaction.redactor import Redactor
from otel_trajectory.settings import Settings
from otel_trajectory.storage.folder import is_remote, pseudonym_key
from otel_trajectory.store.accounts import Accounts

if TYPE_CHECKING:  # they load pydantic and urllib3
    from otel_trajectory.ingest.maintenance import Maintenance
    from otel_trajectory.store.remote import RemoteStore

SYNC_SECONDS = 0.2
CANNOT_WRITE = "otel-trajectory cannot write to the store, and will keep trying: {}"


class Destination:
    """The store to write to, opened when first needed and again if that failed. For one thread at a time."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self.spool = settings, Spool(settings)
        try:
            self.key = pseudonym_key(settings, if_missing=self.spool.saved_key())
        except StoreUnavailable:
            self.key = self.spool.make_key()
        self.scopes: dict[str, bool] = {}
        """Whether each instrumentation scope has yielded a run, as the recorder's reader keeps it."""
        self.sync_at = math.inf
        """When `sync` is due, on the monotonic clock."""
        self._sink: Sink | None = None
        self._maintenance: Maintenance | None = None
        self._accounts: Accounts | None = None
        self._remote: RemoteStore | None = None
        self._tells_accounts = True

    @property
    def is_open(self) -> bool:
        return self._sink is not None

    def open(self) -> Sink:
        if self._sink is None:
            self.key = pseudonym_key(self.settings, if_missing=self.key)
            self._sink = open_sink(self.settings, live=True)
        if self._maintenance is None and self.settings.exporters and isinstance(self._sink, Pipeline):
            from otel_trajectory.ingest.maintenance import Maintenance

            self._maintenance = Maintenance(self._sink.store, retention=False)
            self._maintenance.start()
        return self._sink

    def removals(self, records: list[Record]) -> Removals | None:
        sink = self.open()
        return sink.removals(records) if isinstance(sink, Pipeline) else None

    def send(self, redacted: Batch, *, may_sync_later: bool = False) -> None:
        """Durable on return, and harmless to repeat.

        With `may_sync_later`, a folder's records outlast a power cut only after `sync`, unless they tell of
        an irreversible call or hold a label. A sync takes longer than all else that a run waits for.
        """
        sink = self.open()
        if may_sync_later and isinstance(sink, Pipeline) and not any(map(_needs_sync, redacted.records)):
            sink.send(redacted, synced=False)
            self.sync_at = min(self.sync_at, time.monotonic() + SYNC_SECONDS)
        else:
            sink.send(redacted)
        if self._maintenance is not None and any(r.kind in ("run", "agent") for r in redacted.records):
            self._maintenance.wake()

    def sync(self) -> None:
        is_owed, self.sync_at = self.sync_at < math.inf, math.inf
        if is_owed and isinstance(self._sink, Pipeline):
            self._sink.store.database.sync()

    def write(self, batch: Batch, warn_once: Callable[[str], None]) -> None:
        """Store or spool a batch on the calling thread, however long the store takes."""
        try:
            deliver(self.spool, self.send)
            self.open().ingest(batch)
        except StoreUnavailable as error:
            warn_once(CANNOT_WRITE.format(error))
            redaction = Redaction(self.settings, self.key)
            self.spool.add(redaction.spool_entry(batch, redaction.apply(batch, redaction.records(batch))))
        if self._maintenance is not None:
            self._maintenance.wake()

    def tidy(self) -> None:
        if isinstance(self._sink, Pipeline):
            self._sink.note_scopes(self.scopes)
            self._sink.tidy_if_due()
        if self._accounts is not None:
            self._accounts.save()

    def read_account(self, run_id: str) -> Callable[[], Account] | None:
        """Read what a run has spent, and return the slow part, which counts it. A Collector cannot tell."""
        if isinstance(sink := self.open(), Pipeline):
            self._accounts = self._accounts or Accounts(sink.store)
            return self._accounts.read(run_id)
        from otel_trajectory.store.remote import RemoteStore

        self._remote = self._remote or RemoteStore(self.settings)
        try:
            account = self._remote.account(run_id) if self._tells_accounts else None
        except (ConfigurationError, LookupError):
            self._tells_accounts, account = False, None
        return None if account is None else lambda: account

    def close(self) -> None:
        sink, maintenance, self._sink, self._maintenance = self._sink, self._maintenance, None, None
        if maintenance is not None:
            maintenance.stop()
        if self._accounts is not None:
            self._accounts.save()
        if sink is not None:
            sink.close()
        if self._remote is not None:
            self._remote.close()


def _needs_sync(record: Record) -> bool:
    return record.kind == "label" or (record.call is not None and record.call.irreversible)


class Redaction:
    """Makes a batch what its store takes, without asking the store. For one thread at a time."""

    def __init__(self, settings: Settings, key: bytes) -> None:
        self.key, self._is_remote = key, is_remote(settings)
        self._redactor, self._reader = Redactor(key, settings), Reader(settings)
        self._preparer = RecordPreparer(key, self._redactor)

    def records(self, batch: Batch) -> list[Record]:
        """The batch's records, unless it is for a server, which reads spans itself."""
        return [] if self._is_remote else self._reader.records(batch)

    def apply(self, batch: Batch, records: list[Record], removals: Removals | None = None) -> Batch:
        """The records are used up. If the result is then neither stored nor spooled, call `forget`."""
        if not self._is_remote:
            return Batch(records=self._preparer.prepare(records, removals))
        from otel_trajectory.exporters.forwarder import for_forwarding  # it imports protobuf

        return for_forwarding(batch, self._redactor)

    def spool_entry(self, batch: Batch, redacted: Batch) -> SpoolEntry:
        outline = outline_of(batch)
        if self._is_remote:
            outline = self.apply(outline, [])
        else:  # not shortened, as no later prompt may build on these
            outline = Batch(records=self._redactor.records(self.records(outline)))
        return SpoolEntry(encode(outline), encode(redacted))

    def forget(self) -> None:
        self._preparer.forget()
