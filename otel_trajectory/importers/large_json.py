"""Splits one JSON document of telemetry that is too large to decode into smaller ones of the same shape."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import ijson
import msgspec

from otel_trajectory.errors import FormatError
from otel_trajectory.importers.documents import MAX_DOCUMENT_BYTES, TOO_LARGE
from otel_trajectory.otlp import limits

MAX_REPEATED_BYTES = 256 * 1024
"""The limit on the members that come before a list, which every part repeats."""

_ITEM_LISTS = ("spans", "logRecords")
_LISTS = (
    *_ITEM_LISTS,
    *("resourceSpans", "scopeSpans", "resourceLogs", "scopeLogs"),
    *("batches", "instrumentationLibrarySpans", "data"),
)
TELEMETRY_LIST = re.compile(rf'"(?:{"|".join(_LISTS)})"\s*:\s*\[')
_ENVELOPES = ("result", "trace")
_EVENTS_PER_VALUE = 2
_FEED_BYTES = 256 * 1024
# An escaped backslash or a surrogate pair, either of which is kept, or else half of a pair.
_SURROGATE = re.compile(rb"(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\ud[89a-f]..", re.IGNORECASE)
_BAD_JSON = (ijson.JSONError, ValueError, ArithmeticError)

_encode = msgspec.json.Encoder(decimal_format="number").encode

Events = Iterator[tuple[str, Any]]


def split_telemetry(chunks: Iterable[bytes], split_above: int) -> Iterator[bytes]:
    """Each top-level object, and each item of a top-level array, in parts if it is over `split_above` bytes.

    Raises `FormatError` at the first damage, having given the spans that came before it.
    """
    splitter = _Splitter(chunks, split_above)
    try:
        for event in splitter.events:
            if event[0] not in ("start_array", "end_array"):
                yield from splitter.parts(*event)
    except _BAD_JSON:
        raise FormatError("cut off or not valid JSON") from None  # ijson's message quotes the input
    except RecursionError:
        raise FormatError("nested too deeply") from None


class _Splitter:
    """Turns ijson's events back into JSON, a part at a time."""

    def __init__(self, chunks: Iterable[bytes], split_above: int) -> None:
        self._chunks = (
            c[at : at + _FEED_BYTES] for c in _mended(chunks) for at in range(0, len(c), _FEED_BYTES)
        )
        self._split_above = split_above
        self._value_bytes = 0
        self.events: Events = ijson.basic_parse(self, multiple_values=True)

    def read(self, size: int) -> bytes:
        """The input, for ijson. That scans a token again at each read, so reads grow with the value."""
        _require_at_most(MAX_DOCUMENT_BYTES, self._value_bytes)
        data = b"".join(islice(self._chunks, size and 1 + min(self._value_bytes // _FEED_BYTES // 4, 16)))
        self._value_bytes += len(data)
        return data

    def parts(self, kind: str, value: Any) -> Iterator[bytes]:
        """The value that opens with this event. Each part has the members that came before its list."""
        if kind != "start_map":
            yield self._encoded(kind, value)
            return
        members: dict[str, msgspec.Raw] = {}
        lists: dict[str, list[msgspec.Raw]] = {}
        try:
            yield from self._read_object(members, lists)
        except (FormatError, *_BAD_JSON):
            if any(lists.values()) or members.keys() & _ENVELOPES:
                yield _encode(members | lists)
            raise
        yield _encode(members | lists)

    def _read_object(self, members: dict[str, Any], lists: dict[str, list[Any]]) -> Iterator[bytes]:
        """Fill `members` and `lists`. When the lists grow too long, give them as a part and empty them."""
        member_bytes, list_bytes, limit = 0, 0, self._split_above
        for kind, key in self.events:
            if kind == "end_map":
                return
            kind, value = next(self.events)
            if key in _ENVELOPES and kind == "start_map" and not members:
                for part in self.parts(kind, value):
                    if members:
                        yield _encode(members)
                    members[key] = msgspec.Raw(part)
            elif key in _LISTS and kind == "start_array":
                _require_at_most(MAX_REPEATED_BYTES, member_bytes)
                lists[key] = []
                for item in self._items(key):
                    if list_bytes and list_bytes + len(item) > limit:
                        yield _encode(members | lists)
                        lists.clear()
                        list_bytes, limit = 0, self._split_above // 16
                    lists.setdefault(key, []).append(msgspec.Raw(item))
                    list_bytes += len(item)
            else:
                members[key] = msgspec.Raw(self._encoded(kind, value))
                member_bytes += len(key) + len(members[key])
                _require_at_most(MAX_DOCUMENT_BYTES, member_bytes)

    def _items(self, key: str) -> Iterator[bytes]:
        for kind, value in self.events:
            if kind == "end_array":
                return
            yield from [self._encoded(kind, value)] if key in _ITEM_LISTS else self.parts(kind, value)

    def _encoded(self, kind: str, value: Any) -> bytes:
        if kind in ("start_map", "start_array"):
            value = _container(islice(self.events, _EVENTS_PER_VALUE * limits.MAX_VALUES))
        self._value_bytes = 0
        return _encode(value)


def _mended(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """The JSON with U+FFFD for each lone surrogate, which ijson refuses or joins to the next character."""
    rest = bytearray()
    for chunk in chunks:
        head, quote, tail = chunk.rpartition(b'"')  # no escape goes on past a quotation mark
        if not quote:
            rest += tail
            _require_at_most(MAX_DOCUMENT_BYTES, len(rest))
            continue
        data, rest = b"".join((rest, head, quote)), bytearray(tail)
        has_surrogates = b"\\ud" in data or b"\\uD" in data
        yield _SURROGATE.sub(lambda match: match[1] or rb"\ufffd", data) if has_surrogates else data
    yield bytes(rest)


def _require_at_most(limit: int, size: int) -> None:
    if size > limit:
        raise FormatError(TOO_LARGE)


def _container(events: Events) -> Any:
    """The object or array that has just opened. `ijson.ObjectBuilder` is slower, and has no limit."""
    items = []
    for kind, value in events:
        if value is not None:
            items.append(value)
        elif kind == "end_map":
            pairs = iter(items)
            return dict(zip(pairs, pairs))  # noqa: B905 (keys and values alternate, and `strict` is slow)
        elif kind == "end_array":
            return items
        else:
            items.append(None if kind == "null" else _container(events))
    raise limits.TooMany(limits.MAX_VALUES, "values")
