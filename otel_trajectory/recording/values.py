"""Any Python object as a JSON value, copied at once so that later changes to it are not recorded."""

from __future__ import annotations

import dataclasses
import math
import re
from collections import deque
from collections.abc import Mapping, Set
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from itertools import islice
from pathlib import PurePath
from typing import Any
from uuid import UUID

import msgspec

from otel_trajectory.dialects import media
from otel_trajectory.model.json_values import to_json

MAX_DEPTH = 64
MAX_ITEMS = 200_000
MAX_CHARACTERS = 8_000_000

_SURROGATE = re.compile("[\ud800-\udfff]")
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_MAX_SECRET_LENGTH = 256
_USUAL_KEY_LENGTH = 40


def plain(value: Any) -> Any:
    """A JSON value that stands for `value`. Never raises, and never consumes an iterator.

    Past `MAX_DEPTH` levels, `MAX_ITEMS` values or `MAX_CHARACTERS` in all, a `[cut: ...]` mark takes the
    place of the rest.
    """
    kind = type(value)
    if (kind is str and value.isascii() and len(value) <= MAX_CHARACTERS) or value is None:
        return value
    if kind is int:
        return _integer(value)
    return _Copier().copy(value, 0)


def plain_text(value: Any) -> str:
    """Text as it is, and anything else as JSON."""
    copy = plain(value)
    return copy if isinstance(copy, str) else to_json(copy)


def error_message(error: BaseException) -> str:
    try:
        return plain_text(str(error))
    except Exception:
        return ""


class YieldedItems:
    """The items of a generator, copied as they come, within the limits of one value."""

    def __init__(self) -> None:
        self._copier = _Copier()
        self._items: list[Any] = []
        self._left_out = 0

    def add(self, item: Any) -> None:
        if self._copier.is_full:
            self._left_out += 1
        else:
            self._items.append(self._copier.copy(item, 1))

    def values(self) -> list[Any]:
        return [*self._items, _more_items(self._left_out)] if self._left_out else self._items


def _more_items(count: int) -> str:
    return f"[cut: {count} more items]"


class _Copier:
    """Copies values within one allowance of items and characters."""

    __slots__ = ("_characters", "_items", "_path")

    def __init__(self) -> None:
        self._items = MAX_ITEMS
        self._characters = MAX_CHARACTERS
        self._path: set[int] = set()

    @property
    def is_full(self) -> bool:
        return self._items <= 0 or self._characters <= 0

    def copy(self, value: Any, depth: int) -> Any:
        self._items -= 1
        kind = type(value)
        if kind is str:
            self._characters -= len(value)
            return value if self._characters >= 0 and value.isascii() else self._text(value)
        if value is None or kind is bool:
            return value
        if kind is int:
            return _integer(value)
        if kind is float:
            return value if math.isfinite(value) else repr(value)
        if id(value) in self._path:
            return "[cut: contains itself]"
        if depth >= MAX_DEPTH:
            return "[cut: nested too deeply]"
        self._path.add(id(value))
        try:
            if kind is dict:
                return self._mapping(value, depth + 1)
            if kind is list or kind is tuple:
                return self._sequence(value, depth + 1)
            return self.copy(_simpler(value), depth + 1)
        except Exception:  # the object's own code failed, or another thread is changing it
            return f"<{kind.__name__}>"
        finally:
            self._path.remove(id(value))

    def _text(self, text: str) -> str:
        """A text that has been counted, cut to what was left for it, with no lone surrogate."""
        room = max(self._characters + len(text), _MAX_SECRET_LENGTH)
        if len(text) > room:
            # Half of a secret would not be recognised, so the word that is cut goes too.
            kept = (
                text[: room - _MAX_SECRET_LENGTH] + text[room - _MAX_SECRET_LENGTH : room].rpartition(" ")[0]
            )
            text = f"{kept} [cut: {len(text) - len(kept)} more characters]"
        try:
            text.encode()
        except UnicodeEncodeError:
            return _SURROGATE.sub("\ufffd", text)
        return text

    def _mapping(self, mapping: dict[Any, Any], depth: int) -> dict[str, Any]:
        copy: dict[str, Any] = {}
        for key, item in mapping.items():
            if self._items <= 0 or self._characters <= 0:
                copy["..."] = _more_items(len(mapping) - len(copy))
                break
            is_usual = type(key) is str and len(key) <= _USUAL_KEY_LENGTH and key.isascii()
            name = key if is_usual else self.copy(key, depth)
            copy[name if type(name) is str else to_json(name)] = self.copy(item, depth)
        return copy

    def _sequence(self, items: list[Any] | tuple[Any, ...], depth: int) -> list[Any]:
        copy: list[Any] = []
        for item in items:
            if self.is_full:
                copy.append(_more_items(len(items) - len(copy)))
                break
            copy.append(self.copy(item, depth))
        return copy


def _integer(number: int) -> int | str:
    """OTLP and most JSON readers stop at 64 bits, and Python at 4,300 digits."""
    bits = number.bit_length()
    return number if bits < 64 else str(number) if bits < 14_000 else f"[cut: an integer of {bits} bits]"


def _simpler(value: Any) -> Any:
    """One step from an object towards the built-in types."""
    match value:
        case Enum():
            return value.value
        case str():
            return str.__str__(value)
        case int():
            return int(value)
        case float():
            return float(value)
        case bytes() | bytearray() | memoryview():
            return media.describe(bytes(value))
        case date() | time():
            return value.isoformat()
        case timedelta():
            return value.total_seconds()
        case Decimal() | UUID() | PurePath():
            return str(value)
        case Mapping():
            return dict(islice(value.items(), MAX_ITEMS + 1))
        case list() | tuple() | deque():
            return list(value)
        case Set():
            return sorted(islice(value, MAX_ITEMS + 1), key=repr)
        case BaseException():
            return f"{type(value).__name__}: {value}"
    return _fields(value)


def _fields(value: Any) -> Any:
    kind = type(value)
    if hasattr(kind, "model_dump"):
        return value.model_dump(by_alias=True, warnings=False)
    if dataclasses.is_dataclass(kind):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, msgspec.Struct):
        return msgspec.structs.asdict(value)
    if hasattr(kind, "tolist") and getattr(value, "size", 0) <= MAX_ITEMS:
        return value.tolist()
    # An address differs in every process, which would make equal calls look different.
    return _ADDRESS.sub("", repr(value))
