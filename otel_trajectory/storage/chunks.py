"""Records to chunks and back, and finding the chunks of a run."""

from __future__ import annotations

import hashlib
import threading
from collections.abc import Iterable, Iterator

import msgspec
import zstandard

from otel_trajectory.folding.membership import Ancestry, by_trace
from otel_trajectory.model.record import Record
from otel_trajectory.storage.engine import Chunk, Engine, slices
from otel_trajectory.storage.state import CLAIMED, MOVED, State

_COLUMNS = ", ".join(Chunk._fields)
_IDS_PER_QUERY = 500
_UNREADABLE = (("unreadable", "A stored record could not be read."),)

_encoder = msgspec.json.Encoder()
_records_decoder = msgspec.json.Decoder(list[Record])


class _Codecs(threading.local):
    def __init__(self) -> None:
        self.compress = zstandard.ZstdCompressor(level=1).compress
        self.decompress = zstandard.ZstdDecompressor().decompress


_codecs = _Codecs()


def gather(records: Iterable[Record]) -> Iterator[tuple[str, list[Record]]]:
    """Groups of records that must be of one run, each with its home.

    Records without a run id are grouped by the span at which their known ancestry ends, so that whichever
    run that span proves to be in can claim the group whole.
    """
    for trace_id, members in by_trace(records).items():
        stated = {record.run_id for record in members}
        if len(stated) == 1 and (run_id := stated.pop()):
            yield run_id, members
            continue
        ancestry = Ancestry(members)
        groups: dict[tuple[str | None, str], list[Record]] = {}
        for record in members:
            reached = (record.run_id, "") if record.run_id else ancestry.climb(record.span_id)
            groups.setdefault(reached, []).append(record)
        for (run_id, _), group in groups.items():
            if home := run_id or trace_id:
                yield home, group


def pack(home: str, records: list[Record], received_at: int) -> Chunk:
    trace_id = records[0].trace_id
    # Several log records can share a span and a time, so only their content tells them apart.
    identities = [r if r.kind in ("content", "label") else (r.span_id, r.kind, r.end) for r in records]
    key = hashlib.blake2b(_encoder.encode((trace_id, identities)), digest_size=10).hexdigest()
    skeletal = home == trace_id and all(record.kind == "skeleton" for record in records)
    return Chunk(home, key, trace_id, skeletal, received_at, _codecs.compress(_encoder.encode(records)))


def json_of(chunk: Chunk) -> bytes:
    return _codecs.decompress(chunk.body)


def unpack(chunks: Iterable[Chunk]) -> list[Record]:
    records = []
    for chunk in chunks:
        text = json_of(chunk)
        try:
            records += _records_decoder.decode(text)
        except msgspec.ValidationError:
            records += [_salvaged(chunk, raw) for raw in msgspec.json.decode(text, type=list[msgspec.Raw])]
    return records


def _salvaged(chunk: Chunk, raw: msgspec.Raw) -> Record:
    """A user's dialect can put a value of the wrong type in a record, which must not cost the whole run."""
    try:
        return msgspec.json.decode(raw, type=Record)
    except msgspec.ValidationError:
        return Record(
            "gap", chunk.trace_id, hashlib.blake2b(raw, digest_size=8).hexdigest(), gaps=_UNREADABLE
        )


class Chunks:
    """Reads chunks."""

    def __init__(self, engine: Engine, state: State) -> None:
        self._engine = engine
        self._state = state

    def of_runs(self, run_ids: list[str]) -> dict[str, list[Chunk]]:
        runs: dict[str, list[Chunk]] = {run_id: [] for run_id in run_ids}
        moved = self._state.under(MOVED, run_ids)
        for chunk in self._at_homes(run_ids):
            if chunk.key not in moved.get(chunk.home, ()):
                runs[chunk.home].append(chunk)
        claims = self._state.under(CLAIMED, run_ids)
        claimants = {(home, key): run_id for run_id, keys in claims.items() for key, home in keys.items()}
        keys_by_home: dict[str, list[str]] = {}
        for home, key in claimants:
            keys_by_home.setdefault(home, []).append(key)
        for home, keys in keys_by_home.items():
            for some in slices(keys, _IDS_PER_QUERY):
                for chunk in self._at_homes([home], "AND key IN ?", some):
                    runs[claimants[home, chunk.key]].append(chunk)
        return runs

    def of_traces(self, trace_ids: Iterable[str]) -> Iterator[Chunk]:
        for some in slices(trace_ids, _IDS_PER_QUERY):
            homes = {home for found in self.homes_of_traces(some).values() for home in found}
            yield from self._at_homes(homes, "AND trace_id IN ?", some)

    def homes_of_traces(self, trace_ids: Iterable[str]) -> dict[str, dict[str, bool]]:
        """For each stored trace, its chunks' homes, and whether each holds nothing but skeletons."""
        homes: dict[str, dict[str, bool]] = {}
        sql = "SELECT trace_id, home, min(skeletal) FROM chunks_by_trace WHERE trace_id IN ? GROUP BY 1, 2"
        for some in slices(trace_ids, _IDS_PER_QUERY):
            for trace_id, home, skeletal in self._engine.query(sql, some):
                homes.setdefault(trace_id, {})[home] = bool(skeletal)
        return homes

    def _at_homes(self, homes: Iterable[str], condition: str = "", *parameters: list[str]) -> Iterator[Chunk]:
        sql = f"SELECT {_COLUMNS} FROM chunks WHERE home IN ? {condition}"
        for some in slices(homes, _IDS_PER_QUERY):
            yield from map(Chunk._make, self._engine.query(sql, some, *parameters))
