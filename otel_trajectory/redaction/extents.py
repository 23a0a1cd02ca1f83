"""Where a value that has no shape of its own begins and ends."""

from __future__ import annotations

import re
from typing import NamedTuple

_OPENING_QUOTE = re.compile(r"""(\[?)[bru]?(\\{0,15}+)("{3}|["'`])|“|‘|「""".encode())
_TYPOGRAPHIC_QUOTE = "“|”|‘|’|「|」".encode()
_MOST_ITEMS = 32
SCHEME = "(?i:bearer|basic|token|api-?key|bot|negotiate|ntlm|oauth|ssws|jwt) +"
_SCHEME = re.compile(SCHEME.encode())
# It ends at a space, a quote, Chinese text or a closing tag, and at a separator that another pair follows.
_BARE = re.compile(
    rb"""(?:[^\s"'`\\<&,;\0\xe2-\xef]|\\++(?!["'])|[&,;](?![\w.-]{1,40}[=:]|[\s"'\\\0]|\Z)|<(?!/))*+"""
)
_REST_OF_LINE = re.compile(rb"""[^\r\n"'\\\0]*""")


class Extent(NamedTuple):
    start: int
    end: int
    quoted: bool
    after_scheme: bool


def extent_at(text: bytes, position: int, *, to_end_of_line: bool = False) -> Extent:
    """The value at `position`, without its quotes or a scheme such as `Bearer`."""
    quote = _OPENING_QUOTE.match(text, position)
    start = quote.end() if quote else position
    if scheme := _SCHEME.match(text, start):
        start = scheme.end()
    end = _quoted_end(text, start, quote) if quote else _bare_end(text, start, to_end_of_line)
    return Extent(start, end, bool(quote), bool(scheme))


def _quoted_end(text: bytes, start: int, opening: re.Match[bytes]) -> int:
    """Where the quotation closes at its own depth of escaping. A short list of them counts as one."""
    items, depth = _MOST_ITEMS if opening[1] else 1, len(opening[2] or b"")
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


def _bare_end(text: bytes, start: int, to_end_of_line: bool) -> int:
    match = (_REST_OF_LINE if to_end_of_line else _BARE).match(text, start)
    value = match[0] if match else b""
    unopened = bytes(closing for opening, closing in (b"()", b"[]", b"{}") if opening not in value)
    return start + len(value.rstrip(unopened + b" .,:;"))
