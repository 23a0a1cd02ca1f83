"""Takes away what could hide a value from the rules, and maps offsets back to the original text.

That is escapes, terminal colours, line numbers and the marks of a diff.
"""

from __future__ import annotations

import html
import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator

from otel_trajectory.model.record import PSEUDONYM
from otel_trajectory.redaction.rules.base import MASK

_FULL_WIDTH = r"\xef\xbc[\x8b\x8d\x8e\x90-\x99\xa0-\xba]|\xef\xbd[\x81-\x9a]"
_ODD_SEPARATOR = r"\xc2\xa0|\xe2\x80[\x87\x89\x90-\x93\xaf]"  # such as no-break spaces and hyphens
_ENCODED_SYMBOL = r"%(?:40|2[02BbFf]|3[ADad])"
_ENTITY = r"&(?:#64|#x40|quot|#34|#39|#x27);"
_COLOUR = r"(?:\x1b|\\{1,8}(?:x1b|033|u001[bB]|e))\[[\d;]{0,40}[mK]"

ESCAPE = (
    rf"\\u[0-9a-fA-F]{{4}}|\\/|{_FULL_WIDTH}|[\d)](?:{_ODD_SEPARATOR})[\d(]|{_ENCODED_SYMBOL}|{_ENTITY}"
    rf"|{_COLOUR}"
)
"""A pattern for what could hide a value from the rules' own patterns."""

_ESCAPE = re.compile(
    # The look ahead lets `re` pass over other bytes quickly. The last choice takes a run of backslashes
    # whole, or each of them would start a search of its own.
    rf"(?=[\\&\xef\xc2\xe2])(?:(?:\\++u[0-9a-fA-F]{{4}})++|\\++[nrt/]|{_FULL_WIDTH}|{_ENTITY}"
    rf"|(?<=[\d)])(?:{_ODD_SEPARATOR})(?=[\d(])|\\{{2,}}+)".encode()
)
_COLOURS = re.compile(f"(?:{_COLOUR})+".encode())
# As cat -n, grep -n, editors and diffs write them. A diff's mark counts as indentation.
_MARGIN = re.compile(
    r"^(?: {0,8}\d{1,7}(?:\t|→| ?(?:\||│) ?|: ?|-)|[\w./-]{1,200}[:-]\d{1,7}[:-])"
    r"|^[+-](?!-{1,4}[^-])".encode(),
    re.MULTILINE,
)
_HAS_MARGIN = re.compile(
    r"\n(?:\+|@@| {0,8}\d{1,7}(?:\t|→| ?(?:\||│)|:\D|-\D)|[\w./-]{1,200}[a-z][:-]\d{1,7}[:-])".encode()
)
_PERCENT_ESCAPE = re.compile(rb"%[0-7][0-9A-Fa-f]")
_HAS_ENCODED_SYMBOL = re.compile(_ENCODED_SYMBOL.encode())
_PSEUDONYM = re.compile(PSEUDONYM.pattern.encode())
_CODE_POINT = re.compile(rb"\\+u([dD][89abAB]..)\\+u([dD][c-fC-F]..)|\\+u(....)")
_SHORT_ESCAPES = {ord("n"): b"\n", ord("r"): b"\r", ord("t"): b"\t", ord("/"): b"/"}


class UnescapedText:
    """A text with escapes decoded. An offset in it never maps to the middle of an escape in its source."""

    def __init__(self, text: bytes, source: UnescapedText | None = None) -> None:
        self.text = text
        self._source = source
        self._ends = [0]
        self._source_ends = [0]
        # Where an escape that left nothing began, by its index in `_ends`.
        self._removals: dict[int, int] = {}

    def decoded(self, escapes: Iterator[re.Match[bytes]], decode: Callable[[bytes], bytes]) -> UnescapedText:
        result = UnescapedText(b"", self)
        parts: list[bytes] = []
        for escape in escapes:
            kept, plain = self.text[result._source_ends[-1] : escape.start()], decode(escape[0])
            parts += (kept, plain)
            if not plain:
                result._removals[len(result._ends)] = escape.start()
            result._ends.append(result._ends[-1] + len(kept) + len(plain))
            result._source_ends.append(escape.end())
        result.text = b"".join(parts) + self.text[result._source_ends[-1] :]
        return result if parts else self

    def original_offset(self, offset: int, *, is_end: bool = False) -> int:
        """The offset in the source. What was removed just outside a value stays outside it."""
        if self._source is None:
            return offset
        index = bisect_right(self._ends, offset) - 1
        in_source = self._source_ends[index] + offset - self._ends[index]
        if is_end and (first := bisect_left(self._ends, offset)) <= index:
            in_source = self._removals.get(first, self._source_ends[first])
        return self._source.original_offset(in_source, is_end=is_end)


def mask_pseudonyms(text: bytes) -> bytes:
    """The text with its pseudonyms blanked, so that no rule takes one for a value or a name."""
    return _PSEUDONYM.sub(lambda match: MASK * len(match[0]), text)


def unescaped_texts(text: bytes, *, has_escape: bool) -> Iterator[UnescapedText]:
    """Each decoding of the text that must be searched. `has_escape` says that the text matches `ESCAPE`."""
    result = UnescapedText(text)
    if has_escape:
        result = result.decoded(_COLOURS.finditer(text), lambda _: b"")
    if has_escape or b"\\" in text:
        result = result.decoded(_escapes(result.text), _unescape)
    yield result
    # Searched separately, because what looks like a line number may be a table's first column.
    if _HAS_MARGIN.search(result.text):
        yield result.decoded(_MARGIN.finditer(result.text), lambda margin: b" " if len(margin) == 1 else b"")
    # Searched separately, because `%26` in a password must not end the password.
    if has_escape and _HAS_ENCODED_SYMBOL.search(result.text):
        yield result.decoded(_PERCENT_ESCAPE.finditer(result.text), lambda code: bytes([int(code[1:], 16)]))


def _escapes(text: bytes) -> Iterator[re.Match[bytes]]:
    for match in _ESCAPE.finditer(text):
        if match[0].startswith(b"\\") and b"u" in match[0]:
            yield from _CODE_POINT.finditer(text, *match.span())
        elif not match[0].endswith(b"\\"):
            yield match


def _unescape(escape: bytes) -> bytes:
    if code := _CODE_POINT.fullmatch(escape):
        units = bytes.fromhex(b"".join(code.groups(b"")).decode())
        char = units.decode("utf-16-be", "replace")
    elif escape.startswith(b"\\"):
        return _SHORT_ESCAPES[escape[-1]]
    else:
        char = html.unescape(escape.decode())
    if re.fullmatch(f"{_FULL_WIDTH}|{_ODD_SEPARATOR}".encode(), char.encode()):
        char = "-" if unicodedata.category(char) == "Pd" else unicodedata.normalize("NFKC", char)
    return char.encode()
