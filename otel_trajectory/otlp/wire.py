"""Counts and splits a large OTLP request as bytes, since protobuf's parser can only take it whole."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import Any

from otel_trajectory.otlp import limits

PART_BYTES = 4 * 1024 * 1024

_VARINT, _LENGTH_DELIMITED = 0, 2
_NOT_TAGS = bytes(byte for byte in range(256) if byte & 7 != _LENGTH_DELIMITED)
_FIXED_SIZES = {1: 8, 5: 4}
# In every signal, field 1 of a request lists resources, field 2 of those scopes, and field 2 of those items.
_LIST_TAGS = b"\x0a\x12\x12"


class _Malformed(Exception):
    """Bytes that are not protobuf. The parser is left to report them."""


def require_few_protobuf_values(data: bytes, descriptor: Any) -> None:
    """Raises `TooMany` before the message that `descriptor` describes can fill memory."""
    # Every message, text and list opens with a tag, so few bytes that could be one spare us the slow count.
    if not limits.could_be_too_many(len(data)) or len(data.translate(None, _NOT_TAGS)) <= limits.MAX_VALUES:
        return
    items = messages = scalars = position = 0
    enclosing = [(len(data), descriptor)]
    with suppress(_Malformed):
        while position < len(data):
            while position >= enclosing[-1][0]:
                enclosing.pop()
            tag, start, position = _field(data, position)
            if inner := _messages_by_tag(enclosing[-1][1]).get(tag):
                if len(enclosing) == len(_LIST_TAGS):
                    limits.require_few(items := items + 1, "spans or log records")
                enclosing.append((position, inner))
                position = start
                limits.require_few_values(messages := messages + 1)
            else:
                limits.require_few_values(scalars := scalars + 1)


def in_parts(request: bytes) -> Iterator[bytes]:
    """Requests of about `PART_BYTES` that together hold the same. A malformed one stays whole."""
    return _parts(memoryview(request), _LIST_TAGS)


def _parts(message: memoryview, list_tags: bytes) -> Iterator[bytes]:
    """Messages that each have some of this one's list, and all of its other fields."""
    if not list_tags or len(message) <= PART_BYTES or (shared := _all_but(message, list_tags[0])) is None:
        yield bytes(message)
        return
    entries = bytearray()
    for tag, _, entry in _fields(message):
        for part in _parts(entry, list_tags[1:]) if tag == list_tags[0] else ():
            if entries and len(entries) + len(part) > PART_BYTES:
                yield bytes(shared + entries)
                entries.clear()
            entries += list_tags[:1] + _encoded(len(part)) + part
    yield bytes(shared + entries)


def _all_but(message: memoryview, list_tag: int) -> bytearray | None:
    """The message without its list. `None` if it is not to be cut: malformed, or too much to repeat."""
    shared = bytearray()
    try:
        for count, (tag, whole, _) in enumerate(_fields(message), 1):
            limits.require_few_values(count)
            if tag != list_tag:
                shared += whole
    except _Malformed:
        return None
    return shared if len(shared) <= PART_BYTES else None


def _fields(message: memoryview) -> Iterator[tuple[int, memoryview, memoryview]]:
    """Each field's tag, all of its bytes, and those of its value."""
    position = 0
    while position < len(message):
        tag, start, end = _field(message, position)
        yield tag, message[position:end], message[start:end]
        position = end


def _field(data: bytes | memoryview, position: int) -> tuple[int, int, int]:
    """The tag of the field at `position`, and where its value starts and ends."""
    tag, start = _varint(data, position)
    if (wire_type := tag & 7) == _LENGTH_DELIMITED:
        length, start = _varint(data, start)
        if start + length > len(data):
            raise _Malformed
        return tag, start, start + length
    if wire_type == _VARINT:
        return tag, start, _varint(data, start)[1]
    return tag, start, start + _FIXED_SIZES.get(wire_type, 0)


def _varint(data: bytes | memoryview, position: int) -> tuple[int, int]:
    """The number at `position`, and where it ends."""
    number = shift = 0
    while position < len(data) and shift < 70:
        byte, position = data[position], position + 1
        number |= (byte & 0x7F) << shift
        if byte < 0x80:
            return number, position
        shift += 7
    raise _Malformed


def _encoded(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _encoded(number >> 7)


@cache
def _messages_by_tag(descriptor: Any) -> dict[int, Any]:
    return {field.number << 3 | _LENGTH_DELIMITED: field.message_type for field in descriptor.fields}
