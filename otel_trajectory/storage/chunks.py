"""Records to chunks and back, and searching the text of chunks."""

from __future__ import annotations

import hashlib
import threading
from collections.abc import Iterable
from typing import Any

import msgspec
import zstandard

from otel_trajectory.model.record import Record
from otel_trajectory.storage.tables import Chunk

_UNREADABLE = (("unreadable", "A stored record could not be read."),)
# Our own words and clock readings, which would make a search for "tool" or "17" match every run.
_OUR_FIELDS = frozenset({"kind", "role", "start", "end", "tokens", "links", "extends", "kept", "gaps"})
_ID_FIELDS = frozenset({"trace_id", "span_id", "parent_id", "attempt_id", "subrun_id", "id"})
_USERS_FIELDS = frozenset({"arguments", "result", "attributes", "parameters"})

_encoder = msgspec.json.Encoder()
_records_decoder = msgspec.json.Decoder(list[Record])


class _Codecs(threading.local):
    def __init__(self) -> None:
        self.compress = zstandard.ZstdCompressor(level=1).compress
        self.decompress = zstandard.ZstdDecompressor().decompress


_codecs = _Codecs()


def pack(home: str, records: list[Record], received_at: int, live: bool) -> Chunk:
    trace_id = records[0].trace_id
    # Several log records can share a span and a time, so only their content tells them apart.
    identities = [r if r.kind in ("content", "label") else (r.span_id, r.kind, r.end) for r in records]
    key = hashlib.blake2b(_encoder.encode((trace_id, identities)), digest_size=10).hexdigest()
    skeletal = home == trace_id and all(record.kind == "skeleton" for record in records)
    return Chunk(home, key, trace_id, skeletal, received_at, _codecs.compress(_encoder.encode(records)), live)


def json_of(chunk: Chunk) -> bytes:
    return _codecs.decompress(chunk.body)


def unpack(chunks: Iterable[Chunk]) -> list[Record]:
    records = []
    for chunk in chunks:
        text = json_of(chunk)
        try:
            records += _records_decoder.decode(text)
        except msgspec.ValidationError:
            records += [_decode_one(chunk, raw) for raw in msgspec.json.decode(text, type=list[msgspec.Raw])]
    return records


def _decode_one(chunk: Chunk, raw: msgspec.Raw) -> Record:
    """A user's dialect can put a value of the wrong type in a record, which must not cost the whole run."""
    try:
        return msgspec.json.decode(raw, type=Record)
    except msgspec.ValidationError:
        return Record(
            "gap", chunk.trace_id, hashlib.blake2b(raw, digest_size=8).hexdigest(), gaps=_UNREADABLE
        )


def unpacked_bytes(chunks: Iterable[Chunk]) -> int:
    return sum(zstandard.frame_content_size(chunk.body) for chunk in chunks)


class TextSearch:
    """Finds any of some spellings in chunks, ignoring case. Our own ids match only whole.

    There is no text index, which keeps ingest fast and erasure simple.
    """

    def __init__(self, spellings: Iterable[str]) -> None:
        self._wanted = {spelling.casefold() for spelling in spellings}
        self._escaped = [msgspec.json.encode(wanted).decode()[1:-1] for wanted in self._wanted]

    def finds(self, chunks: Iterable[Chunk]) -> bool:
        for chunk in chunks:
            stored = json_of(chunk)
            folded = stored.decode().casefold()
            if any(text in folded for text in self._escaped) and self._in_ours(msgspec.json.decode(stored)):
                return True
        return False

    def _in_ours(self, value: Any) -> bool:
        if isinstance(value, list):
            return any(map(self._in_ours, value))
        if not isinstance(value, dict):
            return isinstance(value, str) and self._in_text(value)
        return any(self._in_field(name, inner) for name, inner in value.items() if name not in _OUR_FIELDS)

    def _in_field(self, name: str, value: Any) -> bool:
        if name in _ID_FIELDS:
            return value in self._wanted
        if name in _USERS_FIELDS and not isinstance(value, str):
            encoded = msgspec.json.encode(value).decode().casefold()
            return any(text in encoded for text in self._escaped)
        return self._in_ours(value)

    def _in_text(self, text: str) -> bool:
        folded = text.casefold()
        return any(wanted in folded for wanted in self._wanted)
