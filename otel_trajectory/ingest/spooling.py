"""Puts redacted batches in the spool's form, delivers them, and purges erased runs from them."""

from __future__ import annotations

import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, suppress
from itertools import chain
from pathlib import Path

import msgspec
import zstandard
from msgspec.structs import replace

from otel_trajectory import semconv
from otel_trajectory.dialects.reader import Reader
from otel_trajectory.errors import FormatError, StoreUnavailable, TrajectoryError, WarnOnce, logger
from otel_trajectory.folding.membership import by_run
from otel_trajectory.ingest.pipeline import Pipeline
from otel_trajectory.ingest.spool import Spool, SpoolEntry, files_in, read_entry, write_entry
from otel_trajectory.model.record import Record
from otel_trajectory.model.span import Batch, Log, Span
from otel_trajectory.redaction.pseudonyms import Pseudonyms
from otel_trajectory.settings import Settings
from otel_trajectory.storage.folder import pseudonym_key
from otel_trajectory.store.database import DatabaseStore

GROUP_BYTES = 1024 * 1024
_LOOPBACK = ("localhost", "127.0.0.1", "[::1]")

_warn_once = WarnOnce()


class SpoolBusy(StoreUnavailable):
    """Another process is delivering the same spool."""


class _Damaged(FormatError):
    """A spooled batch cannot be decoded."""


class _Encoded(msgspec.Struct, omit_defaults=True):
    """A database takes records, and a server takes OTLP."""

    records: bytes = b""
    traces: bytes = b""
    logs: bytes = b""


def encode(redacted: Batch) -> bytes:
    encoded = _Encoded(msgspec.json.encode(redacted.records))
    if redacted.spans or redacted.logs:
        from otel_trajectory.otlp.protobuf import encode_protobuf  # it imports protobuf

        encoded.traces, encoded.logs = encode_protobuf(redacted, "traces"), encode_protobuf(redacted, "logs")
    return zstandard.ZstdCompressor(level=1, write_checksum=True).compress(msgspec.msgpack.encode(encoded))


def decode(data: bytes) -> Batch:
    """Raises `FormatError` if the data is damaged."""
    try:
        encoded = msgspec.msgpack.decode(zstandard.decompress(data), type=_Encoded)
        batch = Batch(records=msgspec.json.decode(encoded.records, type=list[Record]))
    except (zstandard.ZstdError, msgspec.DecodeError):
        raise _Damaged("It is damaged.") from None
    if encoded.traces or encoded.logs:
        from otel_trajectory.otlp.protobuf import decode_protobuf  # it imports protobuf

        batch.spans = decode_protobuf(encoded.traces, "traces").spans
        batch.logs = decode_protobuf(encoded.logs, "logs").logs
    return batch


def joined(batches: Iterable[Batch]) -> Batch:
    together = Batch()
    for batch in batches:
        together.spans += batch.spans
        together.logs += batch.logs
        together.records += batch.records
    return together


def deliveries(spool: Spool, send: Callable[[Batch], None]) -> Generator[None, None, None]:
    """Send what is waiting now, oldest first, and pause after each write.

    A file goes only once the store has it. Raises `SpoolBusy` if another process is delivering.
    """
    from filelock import FileLock, Timeout  # it imports asyncio

    try:
        with FileLock(spool.folder / "delivery.lock", mode=0o600, blocking=False):
            spool.trim()
            for group in _groups(spool.due()):
                _deliver(spool, group, send)
                yield
    except Timeout:
        raise SpoolBusy("Another process is delivering the spool.") from None


def deliver(spool: Spool, send: Callable[[Batch], None]) -> None:
    """Send all that is waiting, unless another process is doing so."""
    if spool.waiting():
        with suppress(SpoolBusy), closing(deliveries(spool, send)) as steps:
            for _ in steps:
                pass


def deliver_spools(store: DatabaseStore, port: int | None = None) -> None:
    """Store what waits on this machine for `store`, or for its server on this loopback `port`.

    Raises `StoreUnavailable` if the store cannot take it.
    """
    for name in [store.settings.store, *(f"http://{host}:{port}" for host in _LOOPBACK if port)]:
        if (spool := Spool(replace(store.settings, store=name))).waiting():
            sink = Pipeline(store, live=True)
            deliver(spool, sink.send if name == store.settings.store else sink.ingest)


def waiting_runs(spool: Spool, settings: Settings) -> list[str]:
    """The ids of the runs that have something in the spool, oldest first."""
    reader, run_ids = Reader(settings), dict[str, None]()
    for path in spool.waiting():
        with suppress(OSError, FormatError):
            records = reader.records(decode(read_entry(path).outline))
            run_ids |= dict.fromkeys(record.run_id or record.trace_id for record in records)
    return list(run_ids)


class SpooledRuns:
    """The runs in this machine's spools for a store, to find and to purge. It remembers what each file holds.

    A spool that is bound for a server counts as this store's if it was redacted under the same key.
    """

    def __init__(self, settings: Settings) -> None:
        self._own, self._reader = Spool(settings).folder, Reader(settings)
        self._key_id = Pseudonyms(pseudonym_key(settings)).key_id
        self._runs_in: dict[Path, set[str]] = {}

    def find(
        self, run_ids: Iterable[str], matches: Callable[[list[Record]], bool] | None = None
    ) -> list[str]:
        """Those of these runs that are waiting, and any others whose records match."""
        wanted, known, self._runs_in = set(run_ids), self._runs_in, {}
        for path in (path for folder in self._own.parent.glob("*") for path in files_in(folder)):
            if path in known and matches is None:
                self._runs_in[path] = known[path]
                continue
            with suppress(OSError):
                runs = self._read(path)
                self._runs_in[path] = set(runs)
                wanted.update(id_ for id_, records in runs.items() if matches and matches(records))
        return sorted(wanted.intersection(chain.from_iterable(self._runs_in.values())))

    def purge(self, run_ids: Iterable[str]) -> list[str]:
        """Take these runs out, also from files that have come since `find`, and return those that were in."""
        found = set(self.find(run_ids))
        for path, ids in self._runs_in.items():
            with suppress(FileNotFoundError):
                if ids and ids <= found:
                    path.unlink()
                elif ids & found:
                    outline, batch = map(_decoded, read_entry(path))
                    rest = _without(batch, found, self._reader) if batch else b""
                    write_entry(path, SpoolEntry(_without(outline or Batch(), found, self._reader), rest))
        self._runs_in = {path: ids - found for path, ids in self._runs_in.items()}
        return sorted(found)

    def _read(self, path: Path) -> dict[str, list[Record]]:
        batch = joined(filter(None, map(_decoded, read_entry(path))))
        items: list[Span | Log] = [*batch.spans, *batch.logs]
        if path.parent == self._own or any(
            item.resource.get(semconv.KEY_ID) == self._key_id for item in items
        ):
            return by_run(self._reader.records(batch), {})
        return {}


def _decoded(data: bytes) -> Batch | None:
    """`None` for a part of an entry that is missing or damaged, which must not hide the other."""
    with suppress(FormatError):
        return decode(data) if data else None
    return None


def _without(batch: Batch, run_ids: set[str], reader: Reader) -> bytes:
    runs = by_run(reader.records(batch), {})
    gone = {(r.trace_id, r.span_id) for id_ in run_ids & runs.keys() for r in runs[id_]} - {("", "")}

    def stays(item: Span | Log | Record) -> bool:
        run_id = item.run_id if isinstance(item, Record) else item.attributes.get(semconv.RUN_ID)
        return run_id not in run_ids and (item.trace_id, item.span_id) not in gone

    spans, logs = list(filter(stays, batch.spans)), list(filter(stays, batch.logs))
    return encode(Batch(spans, logs, records=list(filter(stays, batch.records))))


def _groups(paths: list[Path]) -> Iterator[dict[Path, SpoolEntry]]:
    """The entries, a write's worth at a time. The first goes alone, as the store may still be away."""
    group: dict[Path, SpoolEntry] = {}
    size = 0
    for path in paths:
        with suppress(FileNotFoundError, PermissionError):
            group[path] = entry = read_entry(path)
            with suppress(zstandard.ZstdError):
                size += zstandard.frame_content_size(entry.batch or entry.outline)
        if group and (size >= GROUP_BYTES or path in (paths[0], paths[-1])):
            yield group
            group, size = {}, 0


def _deliver(spool: Spool, group: dict[Path, SpoolEntry], send: Callable[[Batch], None]) -> None:
    """An entry that is damaged or refused must neither block the rest nor be lost to a store's own fault.

    If the store takes its outline, the fault was in the data. If not, it is kept for another try.
    """
    if (error := _failure([entry.batch or entry.outline for entry in group.values()], send)) is not None:
        if len(group) > 1:
            for path, entry in group.items():
                _deliver(spool, {path: entry}, send)
            return
        [(path, entry)] = group.items()
        cause = error if isinstance(error, FormatError) else type(error).__name__
        if not isinstance(_failure([entry.outline], send), _Damaged | None):
            spool.refused[path] = time.monotonic()
            _warn_once(f"otel-trajectory keeps spans in its spool that the store refuses: {cause}")
            return
        logger.warning("otel-trajectory gave up steps in its spool, in %s: %s", path.name, cause)
    for path in group:
        spool.remove(path)


def _failure(encoded: list[bytes], send: Callable[[Batch], None]) -> Exception | None:
    """Send these batches as one, and return why they were refused. Raises if the store is away."""
    try:
        send(joined(map(decode, encoded)))
    except Exception as error:
        if is_transient(error):
            raise
        return error
    return None


def is_transient(error: BaseException) -> bool:
    """Whether a write failed for the store's sake, and not for the data's, which would only fail again."""
    return isinstance(error, TrajectoryError | OSError) and not isinstance(error, FormatError)
