"""Limits on the number of spans and values in one request, or in one piece of a file.

Size alone does not bound memory: two bytes of input can ask a parser for an object of two hundred.
"""

from __future__ import annotations

from otel_trajectory.errors import FormatError

MAX_SPANS = 250_000
"""The limit on spans, on log records and on a conversation's steps. A Collector's default batch is 8,192."""

MAX_VALUES = 4_000_000
"""The limit on objects, lists and protobuf messages, and on their members. An attribute is two."""

_BLOCK = 1024 * 1024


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
