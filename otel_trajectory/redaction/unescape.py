"""Text with its disguises taken off, and the way back to offsets in the original."""

from __future__ import annotations

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Callable, Iterator

from otel_trajectory.model.record import PSEUDONYM
from otel_trajectory.redaction.rules.base import MASK

_FULL_WIDTH = r"\xef\xbc[\x8b\x8d\x8e\x90-\x99\xa0-\xba]|\xef\xbd[\x81-\x9a]"
_ODD_SEPARATOR = r"\xc2\xa0|\xe2\x80[\x87\x89\x90-\x93\xaf]"  # such as no-break spaces and hyphens
_ENCODED_SIGN = r"%(?:40|2[02BbFf]|3[ADad])"

ESCAPE = (
    rf"\\u[0-9a-fA-F]{{4}}|\\/|{_FULL_WIDTH}|[\d)](?:{_ODD_SEPARATOR})[\d(]|{_ENCODED_SIGN}|&#(?:64|x40);"
)
"""A pattern for what could hide a value from the rules' own patterns."""

_ESCAPE = re.compile(
    # The last choice takes a run of backslashes whole, or each of them would start a search of its own.
    rf"(?:\\++u[0-9a-fA-F]{{4}})++|\\++[nrt/]|{_FULL_WIDTH}|(?<=[\d)])(?:{_ODD_SEPARATOR})(?=[\d(])"
    rf"|&#(?:64|x40);|\\{{2,}}+".encode()
)
_PERCENT_ESCAPE = re.compile(rb"%[0-7][0-9A-Fa-f]")
_HAS_ENCODED_SIGN = re.compile(_ENCODED_SIGN.encode())
_PSEUDONYM = re.compile(PSEUDONYM.pattern.encode())
_CODE_POINT = re.compile(rb"\\+u([dD][89abAB]..)\\+u([dD][c-fC-F]..)|\\+u(....)")
_SHORT_ESCAPES = {ord("n"): b"\n", ord("r"): b"\r", ord("t"): b"\t", ord("/"): b"/"}


class UnescapedText:
    """`text` is its source's with each piece decoded. A value found in it never splits a piece."""

    def __init__(self, text: bytes, source: UnescapedText | None = None) -> None:
        self.text = text
        self._source = source
        self._ends = [0]
        self._source_ends = [0]

    def decoded(self, pieces: Iterator[re.Match[bytes]], decode: Callable[[bytes], bytes]) -> UnescapedText:
        reading = UnescapedText(b"", self)
        parts: list[bytes] = []
        for piece in pieces:
            kept, plain = self.text[reading._source_ends[-1] : piece.start()], decode(piece[0])
            parts += (kept, plain)
            reading._ends.append(reading._ends[-1] + len(kept) + len(plain))
            reading._source_ends.append(piece.end())
        reading.text = b"".join(parts) + self.text[reading._source_ends[-1] :]
        return reading if parts else self

    def original(self, offset: int) -> int:
        if self._source is None:
            return offset
        piece = bisect_right(self._ends, offset) - 1
        return self._source.original(self._source_ends[piece] + offset - self._ends[piece])


def masked(text: bytes) -> bytes:
    """The text with its pseudonyms blanked, so that they are not taken for values or for names of values."""
    return _PSEUDONYM.sub(lambda match: MASK * len(match[0]), text)


def unescaped_texts(text: bytes, *, disguised: bool) -> Iterator[UnescapedText]:
    """The ways to read the text. `disguised` says that it matches `ESCAPE`."""
    reading = UnescapedText(text)
    if disguised or b"\\" in text:
        reading = reading.decoded(_escapes(text), _unescape)
    yield reading
    # A reading of its own, because `%26` in a password must not end the password.
    if disguised and _HAS_ENCODED_SIGN.search(reading.text):
        yield reading.decoded(_PERCENT_ESCAPE.finditer(reading.text), lambda code: bytes([int(code[1:], 16)]))


def _escapes(text: bytes) -> Iterator[re.Match[bytes]]:
    for match in _ESCAPE.finditer(text):
        if match[0].startswith(b"\\") and b"u" in match[0]:
            yield from _CODE_POINT.finditer(text, *match.span())
        elif not match[0].endswith(b"\\"):
            yield match


def _unescape(piece: bytes) -> bytes:
    if code := _CODE_POINT.fullmatch(piece):
        units = bytes.fromhex(b"".join(code.groups(b"")).decode())
        sign = units.decode("utf-16-be", "replace")
    elif piece.startswith(b"\\"):
        return _SHORT_ESCAPES[piece[-1]]
    else:
        sign = "@" if piece.startswith(b"&") else piece.decode()
    if re.fullmatch(f"{_FULL_WIDTH}|{_ODD_SEPARATOR}".encode(), sign.encode()):
        sign = "-" if unicodedata.category(sign) == "Pd" else unicodedata.normalize("NFKC", sign)
    return sign.encode()
