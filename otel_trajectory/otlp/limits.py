"""What one request may hold: limits on its size, and valid ids and times.

Size alone does not bound memory: two bytes of input can ask a parser for an object of two hundred.
"""

from __future__ import annotations

import base64
import hashlib
import re

import msgspec

from otel_trajectory.errors import FormatError

MAX_SPANS = 250_000
"""Also of log records, and of a conversation's steps. A Collector's default batch is 8,192."""

MAX_VALUES = 4_000_000
"""Of objects, lists and protobuf messages, and again of their members. An attribute is two of each."""

_BLOCK = 1024 * 1024

TRACE_ID_DIGITS = 32
SPAN_ID_DIGITS = 16
LATEST_TIME = 2**63 - 1

_is_plain = re.compile(r"[0-9a-f]+").fullmatch


class TooMany(FormatError):
    """Input that would be readable if it came in smaller pieces."""

    def __init__(self, limit: int, things: str) -> None:
        super().__init__(f"more than the limit of {limit:,} {things} in one piece")


def require_few(count: int, things: str) -> None:
    if count > MAX_SPANS:
        raise TooMany(MAX_SPANS, things)


def require_few_values(count: int) -> None:
    if count > MAX_VALUES:
        raise TooMany(MAX_VALUES, "values")


def could_be_too_many(size: int) -> bool:
    """A value takes two bytes at least, so ordinary input need not be counted."""
    return size > 2 * MAX_VALUES


def require_few_json_values(json: bytes | str) -> None:
    """Count without parsing, by the brackets and commas outside strings. The JSON may be cut short."""
    if not could_be_too_many(len(json)):
        return
    data = json.encode() if isinstance(json, str) else json
    data = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    containers = members = quotes = 0
    for start in range(0, len(data), _BLOCK):
        stretches = data[start : start + _BLOCK].split(b'"')
        outside = b"".join(stretches[quotes % 2 :: 2])
        quotes += len(stretches) - 1
        containers += outside.count(b"{") + outside.count(b"[")
        members += outside.count(b",")
        require_few_values(max(containers, members))


class Unusable(ValueError):
    """Why one span or log record is left out. It never quotes the input, which is not yet redacted."""


def optional_id(text: str | None, digits: int) -> str | None:
    """Full-length lower-case hex from hex in any case, with zeros trimmed, or base64. Zero means none."""
    if not text:
        return None
    if len(text) != digits or not _is_plain(text):
        text = _respelled(text, digits)
    return text if text.strip("0") else None


def required_id(text: str | None, digits: int) -> str:
    if (found := optional_id(text, digits)) is None:
        raise Unusable(f"it has no {_kind(digits)} id")
    return found


def checked_time(nanoseconds: float) -> int:
    if not 0 <= nanoseconds <= LATEST_TIME:
        raise Unusable("a time is not between the years 1970 and 2262")
    return int(nanoseconds)


def derived_id(digits: int, *content: object) -> str:
    """An id that is the same whenever `content`, which is plain JSON values, is."""
    return hashlib.blake2b(msgspec.json.encode(content, order="sorted"), digest_size=digits // 2).hexdigest()


def _respelled(text: str, digits: int) -> str:
    plain = text.lower().removeprefix("0x")
    if len(plain) <= digits and _is_plain(plain):
        return plain.zfill(digits)
    try:
        plain = base64.b64decode(text + "==", altchars=b"-_").hex()
    except ValueError:
        plain = ""
    if len(plain) != digits:
        raise Unusable(f"a {_kind(digits)} id is neither hex nor base64 of {digits // 2} bytes")
    return plain


def _kind(digits: int) -> str:
    return "trace" if digits == TRACE_ID_DIGITS else "span"
