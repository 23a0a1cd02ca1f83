"""Splits JSON text of any length and layout into documents that fit in memory.

A document that fills its lines is only validated, any other is decoded once, and ijson reads telemetry
that is too large for either.
"""

from __future__ import annotations

import codecs
import io
import json
import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress

import msgspec

from otel_trajectory.errors import FormatError
from otel_trajectory.importers.documents import (
    MAX_DOCUMENT_BYTES,
    NOT_JSON,
    TOO_LARGE,
    Document,
    ParseError,
    is_message,
)
from otel_trajectory.importers.large_json import MAX_REPEATED_BYTES, TELEMETRY_LIST, split_telemetry
from otel_trajectory.model.json_values import DECODER, strict_json
from otel_trajectory.otlp.limits import require_few_json_values

SPLIT_ABOVE = 16 * 1024 * 1024
"""Telemetry in a longer document is split along its lists."""

_CHUNK = 8 * 1024
_PIECE = re.compile(rf".{{1,{_CHUNK}}}\n?|\n")
_STREAMED_CHUNK = 256 * 1024
_MAX_TOKEN_LENGTH = 32
_LAST_TOKEN = re.compile(r"[\w\\.+-]{0,6}\0?$", re.MULTILINE)
_SPACE = " \t\n"
_CLOSINGS = ("}\n", "},\n", "]\n", "],\n")
_LINE_END = re.compile("\n")
# A line that opens with a bracket opens the next document, unless it may be an item of this one.
_ARRAY_END = re.compile(r"\n(?=[{\[])(?<![,\[:]\n)")
_OBJECT_END = re.compile(r'\n(?=[{\[])(?:(?<![,\[:]\n)|(?=\{"resource(?:Spans|Logs)"))')
_CUT = "cut off"
_validate = msgspec.json.Decoder(msgspec.Raw).decode

# JSON never holds a NUL, so bytes that are not text spoil their own document and no other.
_AS_NUL = "otel_trajectory.as_nul"
codecs.register_error(_AS_NUL, lambda error: ("\0", getattr(error, "end", 0)))


class JsonStream:
    """Yields each top-level object, and each item of a top-level array, as valid JSON with its line.

    An array of messages stays whole. After damage, reading resumes at a line that opens with a bracket.
    """

    def __init__(self, stream: io.BufferedReader) -> None:
        self._lines = _Lines(io.TextIOWrapper(stream, json.detect_encoding(stream.peek(4)[:4]), _AS_NUL))

    def __iter__(self) -> Iterator[Document | ParseError]:
        while opening := self._lines.peek(_SPACE + ",\ufeff"):
            first = self._lines.number
            try:
                if opening == "[":
                    yield from self._array()
                elif opening != "{":
                    raise FormatError(NOT_JSON)
                else:
                    parts = [data] if (data := self._value()) else self._split("")
                    yield from (Document(f"line {first}", part) for part in parts)
            except FormatError as error:
                last = self._lines.skip_damage(first)
                yield ParseError(f"line {first}" if last == first else f"lines {first} to {last}", str(error))

    def _array(self) -> Iterator[Document]:
        place, messages = f"line {self._lines.number}", bytearray()
        for number, (line, item) in enumerate(self._items(), 1):
            if messages or (number == 1 and _is_message(item)):
                messages += item + b","
                if len(messages) > MAX_DOCUMENT_BYTES:
                    raise FormatError(TOO_LARGE)
            else:
                yield Document(f"line {line}, item {number}", item)
        if messages:
            yield Document(place, b"[" + messages[:-1] + b"]")

    def _items(self) -> Iterator[tuple[int, bytes]]:
        """Each item of the array here, with its line."""
        lines, previous = self._lines, b""
        lines.skip_character()
        while (found := lines.peek(_SPACE)) != "]":
            if previous and found != ",":
                raise FormatError("not valid JSON: ',' is missing" if found and lines.indent != 0 else _CUT)
            if previous:
                lines.skip_character()
                found = lines.peek(_SPACE)
            if not found or (found == "[" and lines.indent == 0 and _is_message(previous)):  # the next log
                raise FormatError(_CUT)
            line = lines.number
            if (item := self._value()) is None:
                yield from ((line, part) for part in self._split("["))
                return
            yield line, item
            previous = item
        lines.skip_character()

    def _value(self) -> bytes | None:
        """The value here. `None`, with nothing read, if it is telemetry that must be split."""
        lines, first = self._lines, self._lines.number
        if lines.indent is None:
            text = lines.read(_CHUNK)
        else:
            text = lines.read_block(SPLIT_ABOVE)
            body = text.rstrip(_SPACE + ",")
            with suppress(ValueError, RecursionError):
                _validate(data := body.encode())
                if (rest := text[len(body) :]) != "\n":
                    lines.put_back(rest)
                return data
        end = 1  # of a damaged value, enough to be past its start
        try:
            while len(text) < SPLIT_ABOVE or not TELEMETRY_LIST.search(text, 0, MAX_REPEATED_BYTES):
                try:
                    require_few_json_values(text)
                    value, end = DECODER.raw_decode(text)
                except json.JSONDecodeError as error:
                    if not (more := self._more(text, error)):
                        raise FormatError(self._cause(error, first)) from None
                    text += more
                except (ValueError, RecursionError):
                    raise FormatError("nested too deeply, or a number has thousands of digits") from None
                else:
                    return strict_json(value)
            end = 0
            return None
        finally:
            lines.put_back(text[end:])

    def _more(self, text: str, error: json.JSONDecodeError) -> str:
        """More text, if the error may be only that `text` ends too soon."""
        if error.pos < len(text) - _MAX_TOKEN_LENGTH and not error.msg.startswith("Unterminated"):
            return ""
        if len(text) >= MAX_DOCUMENT_BYTES:
            raise FormatError(TOO_LARGE)
        limit = SPLIT_ABOVE if len(text) < SPLIT_ABOVE else MAX_DOCUMENT_BYTES
        return self._lines.read(min(max(3 * len(text), _CHUNK), limit - len(text)))

    def _cause(self, error: json.JSONDecodeError, first_line: int) -> str:
        line = first_line + error.lineno - 1
        if error.msg.startswith("Unterminated") or _LAST_TOKEN.match(error.doc, error.pos):
            return _CUT
        if error.doc.startswith("\0", error.pos):
            return f"not {self._lines.file.encoding.upper()} text on line {line}; save the file as UTF-8"
        return f"{_CUT} or not valid JSON ({error.msg.removesuffix(' at')} on line {line})"

    def _split(self, opening: str) -> Iterator[bytes]:
        """The parts of the large value here or, with `[` as `opening`, of the rest of the array."""
        return split_telemetry(self._chunks(opening), SPLIT_ABOVE)

    def _chunks(self, opening: str) -> Iterator[bytes]:
        """The text up to the next document. A line that was cut must not take the next one with it."""
        text = opening + self._lines.read(SPLIT_ABOVE)
        is_one_line = text.find("\n", 0, SPLIT_ABOVE) < 0
        boundary = _ARRAY_END if opening else _LINE_END if is_one_line else _OBJECT_END
        while not (end := boundary.search(text, 1)) and (more := self._lines.read(_STREAMED_CHUNK)):
            yield text[:-_MAX_TOKEN_LENGTH].encode()
            text = text[-_MAX_TOKEN_LENGTH:] + more  # a boundary may lie across two chunks
        if end:
            self._lines.put_back(text[end.start() :])
        yield text[: end and end.start()].encode()


class _Lines:
    """A text file that counts its lines, and takes back what was read too soon."""

    def __init__(self, file: io.TextIOWrapper) -> None:
        self.file = file
        self.number = 1
        self.indent: int | None = 0
        """The column of the next character, or `None` if its line has had a value already."""
        self._pending: deque[str] = deque()  # lines, and short pieces of long ones

    def peek(self, skipped: str) -> str:
        """Move past any of the `skipped` characters, and give the next one. Empty at the end."""
        while piece := self._piece(_CHUNK):
            if rest := piece.lstrip(skipped):
                self._pending.appendleft(rest)
                if self.indent is not None:
                    self.indent += len(piece) - len(rest)
                return rest[0]
            self._count(piece)
        return ""

    def skip_character(self) -> None:
        self.put_back(self.read(1)[1:])

    def read(self, size: int) -> str:
        """At least `size` characters, unless the file ends first."""
        pieces = []
        while size > 0 and self._pending:
            pieces.append(self._pending.popleft())
            size -= len(pieces[-1])
        return self._count("".join(pieces) + self.file.read(max(size, 0)))

    def read_block(self, limit: int) -> str:
        """The lines that the value here fills, to judge by their indentation, up to `limit` characters."""
        inside = (self.indent or 0) + 1
        pieces, opens_line, is_last = [], False, None
        while limit > 0 and (piece := self._piece(limit)):
            pieces.append(piece)
            limit -= len(piece)
            if opens_line:
                is_last = not piece[:inside].isspace()
            opens_line = piece[-1] == "\n"
            if opens_line and (is_last or (is_last is None and piece.endswith(_CLOSINGS))):
                break
        return self._count("".join(pieces))

    def put_back(self, text: str) -> None:
        """Take back the text that follows a value."""
        breaks = _line_breaks(text)
        is_one_piece = 0 < len(text) <= 4 * _CHUNK and breaks == text.endswith("\n")
        self._pending.extendleft([text] if is_one_piece else reversed(_PIECE.findall(text)))
        self.number, self.indent = self.number - breaks, None

    def skip_damage(self, first: int) -> int:
        """Move to the next line that opens with a bracket, and give the last line with text before it."""
        last = max(first, self.number - 1 if self.indent == 0 else self.number)
        while piece := self._piece(_CHUNK):
            if self.indent == 0 and piece[0] in "{[":
                self._pending.appendleft(piece)
                break
            last = last if piece.isspace() else self.number
            self._count(piece)
        return last

    def _piece(self, limit: int) -> str:
        return self._pending.popleft() if self._pending else self.file.readline(limit)

    def _count(self, text: str) -> str:
        self.number += _line_breaks(text)
        self.indent = 0 if text.endswith("\n") else None
        return text


def _is_message(data: bytes) -> bool:
    return b'"role"' in data and is_message(DECODER.decode(data.decode()))


def _line_breaks(text: str) -> int:
    return text.count("\n", text.find("\n"))  # in a long line, searching is far quicker than counting
