"""Converts attribute values, which may be anything, to the plain values that a record holds."""

from __future__ import annotations

import ast
import hashlib
import json
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

import msgspec

from otel_trajectory.dialects import media
from otel_trajectory.model.record import Record
from otel_trajectory.model.span import Attributes
from otel_trajectory.otlp.limits import TooMany, require_few_json_values

MAX_NAME_LENGTH = 1000  # a scope or a resource's run id is sent once, and copied into every record
MAX_DEPTH = 64
TOO_DEEP = f"[cut: nested more than {MAX_DEPTH} deep]"
CUT_CONTENT = ("cut_content", "Some content was cut short by a length limit. What could be read was kept.")

SEQUENCE = (list, tuple)
"""For `isinstance`, which is slower with a union that is built at each call."""

_ALWAYS_PLAIN = frozenset({int, bool, type(None)})
_decode = msgspec.json.Decoder().decode
_MIN_COUNTED_LENGTH = 1_000_000
_NOT_JSON = object()
_OPENS_AS_JSON = re.compile(r'\[\s*[{"]|\{\s*"')

_MAX_REPR_LENGTH = 500_000


class _Branch(dict[str, Any]):
    """An object that `unflatten` made and may add to, unlike one that is a span's own value."""


def text(value: object) -> str | None:
    """A name or an id: text, or a whole number as text."""
    if type(value) is str:
        return value or None
    return str(value) if type(value) is int and abs(value) < 2**64 else None


def first(attributes: Attributes, *keys: str) -> Any:
    """The value of the first of these keys that has one."""
    for key in keys:
        if (value := attributes.get(key)) is not None:
            return value
    return None


def amount(value: object) -> float | None:
    """A finite number that is not negative. Some backends keep every attribute as text."""
    if value is None or isinstance(value, bool) or not isinstance(value, int | float | str):
        return None
    try:
        number = float(value)
    except (ValueError, OverflowError):
        return None
    return number if 0 <= number < 1e15 else None


def count(value: object) -> int | None:
    if type(value) is int and 0 <= value < 10**15:
        return value
    number = amount(value)
    return None if number is None else int(number)


def time_of(value: object) -> int | None:
    """An RFC 3339 time, in nanoseconds since the epoch. One without a zone is taken to be UTC."""
    try:
        moment = datetime.fromisoformat(str(value))
        return round(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1e6) * 1000
    except (ValueError, OverflowError):
        return None


def flag(value: object) -> bool | None:
    if isinstance(value, str):
        return {"true": True, "false": False}.get(value.lower())
    return value if isinstance(value, bool) else None


def mapping(value: object) -> dict[str, Any]:
    """The value as a dict, decoded if it is JSON text; otherwise an empty dict."""
    if isinstance(value, str):
        value = parse(value) if value.startswith("{") else None
    return value if isinstance(value, dict) else {}


def parse(source: str, otherwise: Any = None) -> Any:
    """The value of a JSON text, or `otherwise` if it is invalid or has too many values."""
    if len(source) > _MIN_COUNTED_LENGTH and _has_too_many_values(source):
        return otherwise
    try:
        return _decode(source)
    except (ValueError, RecursionError):
        pass
    try:  # Python's own encoder writes NaN and lone surrogates, which strict JSON has no place for
        return json.loads(source, parse_constant=str)
    except (ValueError, RecursionError):
        return otherwise


def _has_too_many_values(source: str) -> bool:
    try:
        require_few_json_values(source.encode(errors="replace"))
    except TooMany:
        return True
    return False


def structure(value: Any, record: Record) -> Any:
    """An attribute that should be a JSON array or object, parsed as far as it goes. Other text stays text."""
    if type(value) is not str or not value.startswith(("[", "{")):
        return value
    parsed, cut = salvage(value)
    if cut:
        add_gap(record, CUT_CONTENT)
    return parsed


def salvage(source: str) -> tuple[Any, bool]:
    """As much of a JSON text as can be read, and whether it was cut short. Other text comes back as it is."""
    parsed = parse(source, _NOT_JSON)
    if parsed is not _NOT_JSON:
        return parsed, False
    if not _OPENS_AS_JSON.match(source):
        return source, False
    if _has_too_many_values(source):
        return None, True
    from pydantic_core import from_json

    # Some emitters mark the cut with an ellipsis, which spoils the JSON unless it falls inside a string.
    for candidate in (source, source.rpartition("...")[0]):
        with suppress(ValueError):
            return from_json(candidate.encode(errors="replace"), allow_partial="trailing-strings"), True
    return source, False


def content(value: Any, *, always_json: bool = False) -> Any:
    """Arguments or a result as a plain JSON value, decoded if it is JSON text, with media described.

    Text such as `42` or `true` stays text unless the producer is known to encode everything.
    """
    if type(value) is not str:
        return plain(value)
    if always_json or value.startswith(("{", "[", '"')):
        parsed = parse(value, _NOT_JSON)
        if type(parsed) is str and not always_json and parsed.startswith(("{", "[")):
            return content(parsed)
        if parsed is not _NOT_JSON:
            return parsed if len(value) < media.MIN_LENGTH else plain(parsed)
    return media.without_media(value)


def plain(value: Any, depth: int = 0) -> Any:
    """A copy made only of JSON's types, of bounded depth, with media described."""
    kind = type(value)
    if kind is str:
        return media.without_media(value)
    if kind in _ALWAYS_PLAIN:
        return value
    if kind is float:
        return value if math.isfinite(value) else str(value)
    if depth >= MAX_DEPTH:
        return TOO_DEEP
    # Most members are short texts or whole numbers, which need no call.
    if kind is dict or (kind is not list and isinstance(value, Mapping)):
        if not media.TYPE_KEYS.isdisjoint(value) and (described := media.inline_media(value)):
            return described
        copied = {}
        for key, item in value.items():
            is_plain = len(item) < media.MIN_LENGTH if type(item) is str else type(item) in _ALWAYS_PLAIN
            copied[key if type(key) is str else str(key)] = item if is_plain else plain(item, depth + 1)
        return copied
    if isinstance(value, SEQUENCE):
        return [plain(item, depth + 1) for item in value]
    return media.describe(value) if isinstance(value, bytes) else str(value)


def message_text(value: Any) -> str | None:
    """A string with its media described, or any other value as JSON. An empty string is `None`."""
    if value is None or isinstance(value, str):
        return media.without_media(value) if value else None
    return json.dumps(plain(value), ensure_ascii=False)


def unflatten(attributes: Attributes, prefix: str) -> list[Any]:
    """The list spread over keys such as `prefix.0.message.role`. Inner lists stay keyed by number."""
    root: dict[str, Any] = {}
    branches = {"": root}  # by path, as most keys share theirs with the key before
    for key in [key for key in attributes if key.startswith(prefix)]:
        path, _, last = key[len(prefix) :].rpartition(".")
        if (node := branches.get(path)) is None:
            node = root
            for name in path.split(".", MAX_DEPTH):
                if type(child := node.get(name)) is not _Branch:
                    child = node[name] = _Branch()
                node = child
            branches[path] = node
        node.setdefault(last, attributes[key])
    return numbered(root)


def numbered(value: object) -> list[Any]:
    """The items of a list, or of an object whose keys are their positions."""
    if value is None:
        return []
    if isinstance(value, dict):
        if len(value) == 1 and "0" in value:
            return [value["0"]]
        positions = [key for key in value if isinstance(key, str) and key.isdecimal()]
        return [value[key] for key in sorted(positions, key=lambda key: (len(key), key))]
    return list(value) if isinstance(value, SEQUENCE) else []


def add_gap(record: Record, gap: tuple[str, str]) -> None:
    if gap not in record.gaps:
        record.gaps += (gap,)


def from_repr(source: object) -> Any:
    """The plain value of a literal or a constructor call, which becomes its keywords. Otherwise `None`."""
    if not isinstance(source, str) or len(source) > _MAX_REPR_LENGTH:
        return None
    try:
        return _value(ast.parse(source, mode="eval").body)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _value(node: ast.expr | None) -> Any:
    match node:
        case ast.Constant(value=str() | int() | float() as value):
            return value
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float() as value)):
            return -value
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [_value(item) for item in items]
        case ast.Dict(keys=keys, values=values):
            return {str(_value(key)): _value(value) for key, value in zip(keys, values, strict=True)}
        case ast.Call(keywords=keywords):
            return {keyword.arg: _value(keyword.value) for keyword in keywords if keyword.arg}
    return None


def bounded_run_id(run_id: str) -> str:
    """The id or, if it is too long to copy into every record, its digest."""
    return run_id if len(run_id) <= MAX_NAME_LENGTH else _digest(run_id)


@lru_cache(maxsize=1)
def _digest(run_id: str) -> str:
    return hashlib.sha256(run_id.encode(errors="replace")).hexdigest()[:32]
