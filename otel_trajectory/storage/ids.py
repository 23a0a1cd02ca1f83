"""What the engines index of a chunk, so that an id or a pseudonym is found without reading every run.

That is each stretch of its text around a digit or an `@`, without signs. A value that has such a stretch of
its own can only be in the chunks that have it too. Those are then searched, so the index need only be right
in what it rules out.

What this module gives is stored, so changing it takes a migration that empties the index.
"""

from __future__ import annotations

import re
import string
from typing import Any, NamedTuple

import msgspec
import zstandard

from otel_trajectory.model.record import Prompt, Record
from otel_trajectory.storage.chunks import json_of
from otel_trajectory.storage.normalising import plain
from otel_trajectory.storage.tables import Chunk

MIN_TERM_BYTES, MAX_TERM_BYTES = 4, 24
UNSEARCHED_FIELDS = frozenset({"kind", "start", "end", "tokens", "links", "extends", "kept"})
"""Our own words and clock readings, which would make a search for "tool" or "17" match every run."""

_TRACING_FIELDS = ("trace_id", "span_id", "parent_id")
_TRACING_ID = re.compile(r"[0-9a-f]{16}(?:[0-9a-f]{16})?")
_TRACING_ID_BYTES = 8  # it is only ever matched whole, so its end is enough
_LOWER_CASE = bytes(range(256)).lower()
# In JSON, `\n` and its like stand between two words as a space does, so their letters go with the signs.
_KEPT = set(string.ascii_letters + string.digits + "@") - set("bfnrtBFNRT")
_LEFT_OUT = bytes(byte for byte in range(256) if chr(byte) not in _KEPT)
# Digits with three letters on either side. An address has its domain too, or it would be like many others.
_STRETCH = re.compile(
    rb"[ a-z]*+(?:(?<=(...))([0-9@](?:(?<=@)[a-z]{1,9}+|[a-z]{0,6}+[0-9@])*+)(?=(.{0,3}))|$)"
)
_KEY_ID = re.compile(rb"\](?<=:([0-9a-f]{4}):[0-9a-f]{12}\])")  # from its end, which is quicker to look for


class IdQuery(NamedTuple):
    """The chunks that have any of `terms` or, with a `key_id`, a pseudonym that another key made."""

    terms: frozenset[bytes]
    key_id: str | None = None


def indexed_ids(chunk: Chunk) -> tuple[bytes, set[str]]:
    """The text in which a chunk's terms are looked for, and the ids of the keys of its pseudonyms."""
    try:
        json, tracing_ids = _without_our_fields(json_of(chunk))
    except (zstandard.ZstdError, msgspec.DecodeError):  # one that is damaged must not stop the rest
        return b"", set()
    stretches = [*_stretches(plain(json)[0]), *map(_end_of, sorted(tracing_ids))]
    return b"".join(dict.fromkeys(stretches)), key_ids_in(json)


def key_ids_in(json: bytes) -> set[str]:
    return {key_id.decode() for key_id in set(_KEY_ID.findall(json))}


def terms_for(text: str) -> set[bytes] | None:
    """Terms of which a chunk has at least one if it holds this plain text, or `None` if there are none."""
    terms = {max(_stretches(text.encode(errors="replace")), key=len, default=b"")[-MAX_TERM_BYTES:]}
    terms |= {_end_of(text)} if _TRACING_ID.fullmatch(text) else set()
    return terms if min(map(len, terms)) >= MIN_TERM_BYTES else None


def _stretches(text: bytes) -> list[bytes]:
    found = _STRETCH.findall(b"   " + text.translate(_LOWER_CASE, _LEFT_OUT))
    return list(map(bytes.lstrip, map(b"".join, found)))


def _end_of(tracing_id: str) -> bytes:
    return tracing_id.encode().translate(None, _LEFT_OUT)[-_TRACING_ID_BYTES:]


def _undecoded(part: type[msgspec.Struct], **types: Any) -> Any:
    """A type that reads the searched fields of a part of a record, as they stand unless `types` says."""
    names = [name for name in part.__struct_fields__ if name not in UNSEARCHED_FIELDS and name != "id"]
    fields = [(name, types.get(name, msgspec.Raw), None) for name in names]
    return msgspec.defstruct(part.__name__, fields, omit_defaults=True, gc=False)


_Record = _undecoded(Record, prompt=_undecoded(Prompt), **dict.fromkeys(_TRACING_FIELDS, str))
_decoder = msgspec.json.Decoder(list[_Record])  # type: ignore[valid-type]


def _without_our_fields(json: bytes) -> tuple[bytes, set[str]]:
    """The records without the times and ids that would be most of the index, and their trace and span ids."""
    try:
        records: list[Any] = _decoder.decode(json)
    except msgspec.ValidationError:  # a user's dialect put a value of another type in a record
        return json, set(_TRACING_ID.findall(json.decode()))
    named = {getattr(record, name) for name in _TRACING_FIELDS for record in records} - {None}
    tracing_ids = set(filter(_TRACING_ID.fullmatch, named))
    for record in records:
        record.trace_id = record.span_id = record.parent_id = None
    return msgspec.json.encode((records, sorted(named - tracing_ids))), tracing_ids
