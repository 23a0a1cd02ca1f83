"""The type of a built-in rule, shared pattern fragments, and the bounds of an assigned value.

A pattern has two uses. It finds candidates in decoded text, and it tells whether a whole record, encoded as
JSON, needs redacting at all. For the second it must still match when quotes and line breaks have gained
backslashes, so it uses the fragments below for those. Patterns are RE2's, and match UTF-8 byte by byte.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import NamedTuple

START = r"(?:\b|_|\\[nrtbf])"
END = r"(?:\b|_)"
QUOTE = r"""\\*["'`]"""
BLANK = r"(?:[ \t]|\\+t)"
SPACE = r"(?:\s|\\+[nrtf])"

MASK = b"\0"
"""Stands in for each byte of a pseudonym while the text around it is searched."""

_OPENING_QUOTE = re.compile(r"""(\[?)[bru]?(\\{0,15}+)("{3}|["'`])|“|‘|「""".encode())
_TYPOGRAPHIC_QUOTE = "“|”|‘|’|「|」".encode()
_MAX_ITEMS = 32
SCHEME = "(?i:bearer|basic|token|api-?key|bot|negotiate|ntlm|oauth|ssws|jwt) +"
_SCHEME = re.compile(SCHEME.encode())
# It ends at a space, a quote, Chinese text or a closing tag, and at a separator that another pair follows.
_UNQUOTED = re.compile(
    rb"""(?:[^\s"'`\\<&,;\0\xe2-\xef]|\\++(?!["'])|[&,;](?![\w.-]{1,40}[=:]|[\s"'\\\0]|\Z)|<(?!/))*+"""
)
_REST_OF_LINE = re.compile(rb"""[^\r\n"'\\\0]*""")


class SensitiveValue(NamedTuple):
    """A value to replace, in byte offsets. `name` is the key or variable that identified it, if any."""

    start: int
    end: int
    kind: str
    name: str = ""


Validator = Callable[[bytes, int, int], SensitiveValue | None]


class Rule(NamedTuple):
    """A pattern that finds candidates, and a function of the text and a match's offsets that validates one.

    The function returns the value to replace, in or after the match, or `None` to reject the candidate.
    """

    pattern: str
    validate: Validator


def whole_match(kind: str) -> Validator:
    """A validator that accepts every match."""
    return lambda text, start, end: SensitiveValue(start + text.startswith(b"_", start), end, kind)


def skip_over(start: int, end: int) -> SensitiveValue:
    """A rejection that makes the search resume at `end`. After `None` it retries inside a short match."""
    return SensitiveValue(start, end, "")


def text_before(text: bytes, position: int, length: int) -> bytes:
    return text[max(0, position - length) : position]


class ValueBounds(NamedTuple):
    """The offsets of an assigned value, and whether a quote or a scheme such as `Bearer` came before it."""

    start: int
    end: int
    quoted: bool
    after_scheme: bool


def value_bounds(text: bytes, position: int, *, to_end_of_line: bool = False) -> ValueBounds:
    """The bounds of the value at `position`, without its quotes or its scheme."""
    quote = _OPENING_QUOTE.match(text, position)
    start = quote.end() if quote else position
    if scheme := _SCHEME.match(text, start):
        start = scheme.end()
    end = _quoted_end(text, start, quote) if quote else _unquoted_end(text, start, to_end_of_line)
    return ValueBounds(start, end, bool(quote), bool(scheme))


def _quoted_end(text: bytes, start: int, opening: re.Match[bytes]) -> int:
    """The offset of the closing quote at the same depth of escaping. A short list counts as one value."""
    items, depth = _MAX_ITEMS if opening[1] else 1, len(opening[2] or b"")
    quote = re.escape(opening[3]) if opening[3] else _TYPOGRAPHIC_QUOTE
    line_end = rb"\Z" if opening[3] == b'"""' else rb"\n|\Z"
    # A run of backslashes is always consumed whole, so that it is read once.
    stops = re.compile(rb"(\\*+)(?:%b)(,\s*\\*+(?:%b))?|\\++|(%b)" % (quote, quote, line_end))
    for stop in stops.finditer(text, start):
        if stop[3] is not None or (stop[1] is not None and len(stop[1]) < depth):  # it was cut short
            return stop.start()
        if stop[1] is not None and len(stop[1]) % (2 * depth + 2) == depth:
            items -= 1
            if not (items and stop[2]):
                return stop.end(1) - depth
    return len(text)


def _unquoted_end(text: bytes, start: int, to_end_of_line: bool) -> int:
    match = (_REST_OF_LINE if to_end_of_line else _UNQUOTED).match(text, start)
    value = match[0] if match else b""
    unopened = bytes(closing for opening, closing in (b"()", b"[]", b"{}") if opening not in value)
    return start + len(value.rstrip(unopened + b" .,:;"))
