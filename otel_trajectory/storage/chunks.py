"""Records to chunks and back."""

from __future__ import annotations

import hashlib
import threading
from collections.abc import Iterable

import msgspec
import zstandard

from otel_trajectory.model.record import Record
from otel_trajectory.storage.tables import Chunk

_UNREADABLE = (("unreadable", "A stored record could not be read."),)

_encoder = msgspec.json.Encoder()
_records_decoder = msgspec.json.Decoder(list[Record])


class _Codecs(threading.local):
    def __init__(self) -> None:
        self.compress = zstandard.ZstdCompressor(level=1).compress
        self.decompress = zstandard.ZstdDecompressor().decompress


_codecs = _Codecs()


def compress(data: bytes) -> bytes:
    """With a compressor that is kept, since making one takes as long as a few kilobytes do."""
    return _codecs.compress(data)


def pack(home: str, records: list[Record], received_at: int, live: bool) -> Chunk:
    trace_id = records[0].trace_id
    # Several log records can share a span and a time, so only their content tells them apart.
    identities = [r if r.kind in ("content", "label") else (r.span_id, r.kind, r.end) for r in records]
    key = hashlib.blake2b(_encoder.encode((trace_id, identities)), digest_size=10).hexdigest()
    skeletal = home == trace_id and all(record.kind == "skeleton" for record in records)
    return Chunk(home, key, trace_id, skeletal, received_at, compress(_encoder.encode(records)), live)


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
