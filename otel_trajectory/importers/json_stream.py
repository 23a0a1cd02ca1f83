"""A stream of JSON of any length and layout, cut into documents that fit in memory."""

from __future__ import annotations

import codecs
import io
import json
import re
from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from otel_trajectory.importers.containers import MAX_DOCUMENT_BYTES, NOT_JSON, TOO_LARGE, Document, ParseError
from otel_trajectory.model.json_values import DECODER, strict_json
from otel_trajectory.otlp.limits import TooMany, require_few_json_values

SPLIT_ABOVE = 16 * 1024 * 1024
"""A longer object is cut along its lists of telemetry, each part keeping the members that came before."""

_TELEMETRY_LISTS = frozenset(
    {"resourceSpans", "scopeSpans", "spans", "resourceLogs", "scopeLogs", "logRecords"}
    | {"batches", "instrumentationLibrarySpans", "data"}
)
_ENVELOPES = ("result", "trace")
_CHUNK = 256 * 1024
_FIRST_STRETCH = 16 * 1024
_MAX_REPEATED = 256 * 1024  # in every part of an object that is cut
_MAX_TOKEN_LENGTH = 32
_SPACE = re.compile(r"\s*")
_BETWEEN_DOCUMENTS = re.compile(r"[\s,\ufeff]*")
_LAST_TOKEN = re.compile(r"[\w\\.+-]{0,6}\0?$", re.MULTILINE)
_DOCUMENT_START = re.compile(r"\n[{\[]")
_validate = msgspec.json.Decoder(msgspec.Raw).decode

# JSON never holds a NUL, so bytes that are not text spoil their own document and no other.
_AS_NUL = "otel_trajectory.as_nul"
codecs.register_error(_AS_NUL, lambda error: ("\0", getattr(error, "end", 0)))


class _Broken(Exception):
    """Why the text at the reader's position cannot be read."""


class _TooLong(_Broken):
    pass


def _require_at_most(limit: int, size: int) -> None:
    if size > limit:
        raise _TooLong(TOO_LARGE)


class JsonStream:
    """Yields each top-level object, and each item of a top-level array, as valid JSON with its line.

    An array stays whole if `is_one_document` says so of its first item. After damage, reading goes on at the
    next line that opens with a bracket.
    """

    def __init__(self, stream: io.BufferedReader, is_one_document: Callable[[Any], bool]) -> None:
        encoding = json.detect_encoding(stream.peek(4)[:4])
        self._stream = io.TextIOWrapper(stream, encoding, _AS_NUL)
        self._is_one_document = is_one_document
        self._text = ""
        self._position = 0
        self._line = 1
        self._shared_line = 0

    def __iter__(self) -> Iterator[Document | ParseError]:
        while opening := self._next_character(_BETWEEN_DOCUMENTS):
            try:
                yield from self._documents(opening)
            except _Broken as cause:
                first, last = self._line, self._skip_damage()
                yield ParseError(f"line {first}" if last <= first else f"lines {first} to {last}", str(cause))

    def _documents(self, opening: str) -> Iterator[Document]:
        place = f"line {self._line}"
        if opening == "[":
            yield from self._array_documents(place)
        elif opening != "{":
            raise _Broken(NOT_JSON)
        elif self._line != self._shared_line and (line := self._whole_line()):
            yield Document(place, line)
        else:
            self._shared_line = self._line  # or each of its documents would scan all the rest
            yield from (Document(place, strict_json(part)) for part in self._parts())

    def _array_documents(self, place: str) -> Iterator[Document]:
        kept = bytearray()
        for number in self._items("]"):
            item_place = f"line {self._line}, item {number}"
            for part in self._parts():
                if kept or (number == 1 and self._is_one_document(part)):
                    kept += strict_json(part) + b","
                else:
                    yield Document(item_place, strict_json(part))
            _require_at_most(MAX_DOCUMENT_BYTES, len(kept))
        if kept:
            yield Document(place, b"[" + kept[:-1] + b"]")

    def _whole_line(self) -> bytes | None:
        """The rest of this line if it is one JSON value, as it is in nearly all telemetry."""
        while (end := self._text.find("\n", self._position)) < 0:
            if self._unread > SPLIT_ABOVE:
                return None
            if not self._read_more():
                end = len(self._text)
                break
        try:
            _validate(line := self._text[self._position : end].encode())
        except (ValueError, RecursionError):
            return None
        self._position = end
        return line

    def _parts(self, depth: int = 0) -> Iterator[Any]:
        can_split = self._next_character() == "{" and depth < 5
        try:
            yield self._value(SPLIT_ABOVE if can_split else MAX_DOCUMENT_BYTES)
        except _TooLong:
            if not can_split:
                raise
            yield from self._object_parts(depth + 1)

    def _object_parts(self, depth: int) -> Iterator[dict[str, Any]]:
        members: dict[str, Any] = {}
        was_split, size = False, 0
        for _ in self._items("}"):
            key = str(self._value(SPLIT_ABOVE))
            self._expect(":")
            opening = self._next_character()
            if key in _TELEMETRY_LISTS and opening == "[":
                was_split = True
                _require_at_most(_MAX_REPEATED, size)
                for _ in self._items("]"):
                    yield from ({**members, key: [part]} for part in self._parts(depth))
            elif key in _ENVELOPES and opening == "{" and not members:
                was_split = True
                yield from ({key: part} for part in self._parts(depth))
            else:
                members[key] = self._value(MAX_DOCUMENT_BYTES - size)
                size += len(key) + len(strict_json(members[key]))
                _require_at_most(MAX_DOCUMENT_BYTES, size)
        if not was_split:
            yield members

    def _items(self, closing: str) -> Iterator[int]:
        """Step into the array or object here, and stop at each of its items for the caller to read."""
        self._position += 1
        number = 0
        while self._next_character() != closing:
            if number:
                self._expect(",")
                self._next_character()
            number += 1
            yield number
        self._position += 1

    def _expect(self, character: str) -> None:
        if (found := self._next_character()) != character:
            raise _Broken(f"not valid JSON: '{character}' is missing" if found else "cut off")
        self._position += 1

    def _value(self, longest: int) -> Any:
        """Parse the value here, from a stretch of text that grows until it holds all of it."""
        size = _FIRST_STRETCH
        while True:
            text = self._ahead(size)
            # A token that comes closer than this to the end of the stretch may go on beyond it.
            whole_before = size - _MAX_TOKEN_LENGTH if len(text) == size else size + 1
            try:
                require_few_json_values(text)
                value, end = DECODER.raw_decode(text)
            except TooMany as error:
                raise _TooLong(error) from None
            except json.JSONDecodeError as error:
                if (len(text) if error.msg.startswith("Unterminated") else error.pos) < whole_before:
                    raise _Broken(self._fault(error)) from None
            except (ValueError, RecursionError):
                raise _Broken("nested too deeply, or a number has thousands of digits") from None
            else:
                if end < whole_before:
                    self._advance(self._position + end)
                    return value
            _require_at_most(longest, size + 1)
            size = min(4 * size, longest)

    def _ahead(self, size: int) -> str:
        while self._unread < size and self._read_more():
            pass
        return self._text[self._position : self._position + size]

    def _fault(self, error: json.JSONDecodeError) -> str:
        line = self._line + error.lineno - 1
        if error.msg.startswith("Unterminated") or _LAST_TOKEN.match(error.doc, error.pos):
            return "cut off"
        if error.doc.startswith("\0", error.pos):
            return f"not {self._stream.encoding.upper()} text on line {line}; save the file as UTF-8"
        return f"cut off or not valid JSON ({error.msg.removesuffix(' at')} on line {line})"

    def _skip_damage(self) -> int:
        """Move to the next line that may open a document, and give the last line with text before it."""
        last = self._line
        while True:
            found = _DOCUMENT_START.search(self._text, self._position)
            end = found.start() if found else max(self._position, len(self._text) - 1)
            if skipped := self._text[self._position : end + 1].rstrip():
                last = self._line + skipped.count("\n")
            self._advance(end)
            if found:
                return last
            if not self._read_more():
                self._advance(len(self._text))
                return last

    def _next_character(self, skipped: re.Pattern[str] = _SPACE) -> str:
        while True:
            if match := skipped.match(self._text, self._position):
                self._advance(match.end())
            if self._unread or not self._read_more():
                return self._text[self._position : self._position + 1]

    def _advance(self, position: int) -> None:
        self._line += self._text.count("\n", self._position, position)
        self._position = position

    def _read_more(self) -> bool:
        """Double what is unread, so that a long value is not copied once for each chunk."""
        if more := self._stream.read(max(_CHUNK, self._unread)):
            self._text, self._position = self._text[self._position :] + more, 0
        return bool(more)

    @property
    def _unread(self) -> int:
        return len(self._text) - self._position
