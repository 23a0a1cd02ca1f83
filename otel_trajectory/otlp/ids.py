"""Checks the ids and times of spans and log records, and gives ids one spelling."""

from __future__ import annotations

import base64
import re
from datetime import UTC, datetime

from otel_trajectory.model.query import epoch_microseconds

TRACE_ID_DIGITS = 32
SPAN_ID_DIGITS = 16
LATEST_TIME = 2**63 - 1

_is_plain = re.compile(r"[0-9a-f]+").fullmatch


class Unusable(ValueError):
    """A span or log record that is left out. The message never quotes the input, which is unredacted."""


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


def nanoseconds_in(time: object) -> int | None:
    """A time given in ISO 8601, as seconds and nanoseconds, or as a number in any unit from seconds down.

    One without a zone is taken to be UTC. `None` if it is no time between 1973 and 2262.
    """
    match time:
        case str() if time.isdecimal() and len(time) < 20:
            return nanoseconds_in(int(time))
        case str():
            try:
                moment = datetime.fromisoformat(time)
                return nanoseconds_in(epoch_microseconds(moment.replace(tzinfo=moment.tzinfo or UTC)))
            except (ValueError, OverflowError):
                return None
        case [int() | float() as seconds, int() | float() as rest]:
            return nanoseconds_in(int(seconds) * 10**9 + int(rest))
        case int() | float():
            scaled = (time * 1000**power for power in range(4))
            return next((int(each) for each in scaled if 10**17 <= each <= LATEST_TIME), None)
    return None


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
