"""JSON values: reading them leniently, writing them as text, and comparing them."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec

Json = dict[str, Any]

DECODER = json.JSONDecoder(parse_constant=str)
"""A decoder for JSON that msgspec refuses, which also says where a value ends. `NaN` becomes text."""

_encode = msgspec.json.Encoder(enc_hook=str).encode
_encode_sorted = msgspec.json.Encoder(order="sorted", enc_hook=str).encode
_DIGITS_AS_LETTERS = str.maketrans("0123456789", "ghijklmnop")


def whole_characters(text: str) -> str:
    """`text` with U+FFFD for each lone surrogate, which UTF-8 cannot hold."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def strict_json(value: Any) -> bytes:
    """A value from `DECODER`, as JSON that msgspec can read."""
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        return whole_characters(json.dumps(value, ensure_ascii=False)).encode()


def call_key(name: str, arguments: Any) -> str:
    """A key that is equal for calls of one tool with the same arguments, however they are spelled."""
    return f"[{_encode(name).decode()},{canonical_arguments(arguments)}]"


def canonical_arguments(arguments: Any) -> str:
    """One text for all spellings of the same arguments.

    The order of keys, `1.0` for `1`, a parameter given as `null` or left out, and `null` for no arguments at
    all make no difference.
    """
    if isinstance(arguments, dict):
        arguments = {name: value for name, value in arguments.items() if value is not None}
    return canonical_json({} if arguments is None else arguments)


def canonical_json(value: Any) -> str:
    """A JSON value with its keys sorted and its whole numbers written as integers."""
    encoded = _encode_sorted(value)
    if b".0" in encoded:
        encoded = _encode_sorted(_with_integers(value))
    return encoded.decode()


def _with_integers(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_integers(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_with_integers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def digest(value: Any) -> str:
    """A short digest of a JSON value, all in letters so that no detector takes it for a number."""
    hashed = hashlib.blake2b(canonical_json(value).encode(), digest_size=7).hexdigest()
    return hashed.translate(_DIGITS_AS_LETTERS)


def to_json(value: Any, *, indent: int | None = None) -> str:
    """Compact JSON. With `indent=0` it is spaced on one line, and with more it is spread over lines."""
    encoded = _encode(value)
    return (encoded if indent is None else msgspec.json.format(encoded, indent=indent)).decode()


def to_text(value: Any, *, indent: int | None = None) -> str:
    """A string unchanged, and any other value as JSON."""
    return value if isinstance(value, str) else to_json(value, indent=indent)


def text_or_empty(value: Any) -> str:
    """As `to_text`, but `None` is the empty string."""
    return "" if value is None else to_text(value)


def parsed(value: Any) -> Any:
    """The value, decoded if it is the text of a JSON object or array."""
    if isinstance(value, str) and value.startswith(("{", "[")):
        with suppress(msgspec.DecodeError, RecursionError, UnicodeEncodeError):
            return msgspec.json.decode(value)
    return value


def leaves(value: Any) -> Iterator[tuple[str, Any]]:
    """Each text, number and flag inside a JSON value, with the nearest key above it."""
    stack = [("", parsed(value))]
    while stack:
        key, value = stack.pop()
        if isinstance(value, dict):
            stack += ((str(name), item) for name, item in reversed(value.items()))
        elif isinstance(value, list | tuple):
            stack += ((key, item) for item in reversed(value))
        elif value is not None:
            yield key, value
