"""How much one request, or one piece of a file, may hold.

Size alone does not bound memory: two bytes of input can ask a parser for an object of two hundred.
"""

from __future__ import annotations

from otel_trajectory.errors import FormatError

MOST_SPANS = 250_000
"""Also of log records, and of a conversation's steps. A Collector's default batch is 8,192."""

MOST_VALUES = 4_000_000
"""Of objects, lists and protobuf messages, and again of their members. An attribute is two of each."""

_BLOCK = 1024 * 1024


class TooMany(FormatError):
    """Input that would be readable if it came in smaller pieces."""

    def __init__(self, limit: int, things: str) -> None:
        super().__init__(f"more than the limit of {limit:,} {things} in one piece")


def require_few(count: int, things: str) -> None:
    if count > MOST_SPANS:
        raise TooMany(MOST_SPANS, things)


def require_few_values(count: int) -> None:
    if count > MOST_VALUES:
        raise TooMany(MOST_VALUES, "values")


def could_be_too_many(size: int) -> bool:
    """A value takes two bytes at least, so ordinary input need not be counted."""
    return size > 2 * MOST_VALUES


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
