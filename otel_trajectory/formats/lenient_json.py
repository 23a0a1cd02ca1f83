"""JSON as Python and JavaScript really write it: with a bare `NaN`, or half of a surrogate pair."""

from __future__ import annotations

import json
from typing import Any

import msgspec

DECODER = json.JSONDecoder(parse_constant=str)
"""Reads what msgspec refuses, and can say where a value ends. `NaN` and `Infinity` become text."""


def whole_characters(text: str) -> str:
    """`text` with U+FFFD for each lone surrogate, which UTF-8 cannot hold."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def strict_json(value: Any) -> bytes:
    """What `DECODER` read, as JSON that msgspec reads."""
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        return whole_characters(json.dumps(value, ensure_ascii=False)).encode()
