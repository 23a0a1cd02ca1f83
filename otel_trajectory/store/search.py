"""Finds a value in stored records however it was written, for `--search` and for `forget --value`.

There is no text index, which keeps ingest fast and erasure simple.
"""

from __future__ import annotations

import html
import re
import unicodedata
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import unquote

import msgspec

from otel_trajectory.model.json_values import to_json
from otel_trajectory.model.record import PSEUDONYM
from otel_trajectory.storage.chunks import json_of
from otel_trajectory.storage.tables import Chunk

if TYPE_CHECKING:
    from otel_trajectory.redaction.redactor import Redactor

KEY_AND_DIGEST = re.compile(r":([0-9a-f]{4}):([0-9a-f]{12})\]")
"""The end of a pseudonym, which is much quicker to look for than the whole."""

# Our own words and clock readings, which would make a search for "tool" or "17" match every run.
_OUR_FIELDS = frozenset({"kind", "role", "start", "end", "tokens", "links", "extends", "kept", "gaps"})
_ID_FIELDS = frozenset({"trace_id", "span_id", "parent_id", "attempt_id", "subrun_id", "id"})
_USERS_FIELDS = frozenset({"arguments", "result", "attributes", "parameters"})

_CODE_POINTS = re.compile(r"(?<!\\)(?:\\++u[0-9a-fA-F]{4})++")
_BACKSLASHES = re.compile(r"""\\++(["'/])?""")
_PERCENT_ESCAPES = re.compile(r"(?:%[0-9a-fA-F]{2})++")
_ENTITY = re.compile(r"&#?\w{1,32};")  # without its semicolon, `&region=` would lose `reg`
# Three patterns, because one that begins with a fixed sign is searched for many times faster.
_ESCAPED_LETTERS = tuple(map(re.compile, (r"\\u", "%[c-f]", r"&#?\w+;")))
_SAME_SIGNS = {
    "'": "\u2018\u2019\u02bc`",
    '"': "\u201c\u201d\u201e",
    "-": "\u2010\u2011\u2012\u2013\u2014\u2212",
}
_PLAIN_SIGNS = {ord(sign): plain for plain, signs in _SAME_SIGNS.items() for sign in signs}
_PLAIN_SIGNS |= dict.fromkeys(map(ord, "\u00ad\u200b\u200e\u200f\u2060\ufeff"), "")  # which are invisible
_COLOUR = re.compile(r"\x1b\[[\d;]{0,40}m")
_MAX_ESCAPE_LEVELS = 3

_SPACE = r"(?:[\s+_.-]|\\+[nrt]){1,20}"  # as a space is written in prose, a query or a file name
_LETTER = r"[0-9a-z\u00df-\u052f]"  # of the scripts that put spaces between words
_BEGINS_WORD = re.compile(rf"(?<!{_LETTER})|(?<=\\[nrt])")
_BEGINS_ID = re.compile(rf"(?<!{_LETTER}[._-])")
_ENDS_WORD = re.compile(rf"(?!{_LETTER})")
_ENDS_ID = re.compile(rf"(?![._-]{_LETTER})")
_FILE_NAME_ENDING = re.compile(r"[\w.-]{0,200}\.[a-z][a-z0-9]{1,4}(?![\w@])")
_PHONE = re.compile(r"\+?[\d ().-]+")
_MIN_PHONE_DIGITS = 7
_BETWEEN_DIGITS = r"(?:[^\d%\\]|%\w\w|\\++u\w{4}){0,8}"
_WRITTEN_NUMBER = re.compile(r"(?<![a-z\d])\d(?:[ ().-]{0,3}\d){6,17}(?![a-z\d])")
# What stands between two parts of a value: punctuation and the names of fields, or else whole other fields.
_NEXT_FIELD = r"[^\w{}]{1,20}(?:\w{0,20}(?:name|first|last|given|family|middle)\w{0,20}[^\w{}]{1,20}){0,4}"
_IN_A_NAME = (
    r"(?: [a-z]\.? |(?: ?</?\w{1,8}> ?){0,4})"  # an initial, tags, or nothing as in `MariaSantos.pdf`
)
_SAME_OBJECT = r"""["'][^{}]{0,1000}?:\s*["']"""


def normalised(text: str) -> str:
    """The text with JSON, URL and HTML escapes decoded, in one case and one Unicode form."""
    for _ in range(_MAX_ESCAPE_LEVELS):
        before = text
        if "\\" in text:
            text = _BACKSLASHES.sub(lambda found: found[1] or "\\", _CODE_POINTS.sub(_characters, text))
        text = _ENTITY.sub(lambda found: html.unescape(found[0]), _PERCENT_ESCAPES.sub(_unquoted, text))
        if text == before:
            break
    text = _COLOUR.sub("", text)
    return text.lower() if text.isascii() else _folded(text).translate(_PLAIN_SIGNS)


class Occurrence(NamedTuple):
    """Where in a text a value is, and whether it stands there as whole words."""

    text: str
    start: int
    end: int
    is_whole: bool


class SearchedRecords:
    """Records as a JSON array, with each form that a search may need made at most once."""

    def __init__(self, json: str) -> None:
        self._json = json
        self.pseudonyms: list[tuple[str, str]] = KEY_AND_DIGEST.findall(json)
        self.folded = _folded(json)

    @classmethod
    def of(cls, chunk: Chunk) -> SearchedRecords:
        return cls(json_of(chunk).decode())

    @cached_property
    def decoded(self) -> Any:
        return msgspec.json.decode(self._json)

    @cached_property
    def has_escapes(self) -> bool:
        """Whether some letter outside ASCII may be written as an escape."""
        return any(pattern.search(self.folded) for pattern in _ESCAPED_LETTERS)


class _Part:
    """A value or a part of one: its plain spellings, and the digests of its pseudonyms."""

    def __init__(self, texts: Iterable[str], digests: frozenset[str], given: str) -> None:
        spellings = {normalised(text).strip() for text in texts}
        digits = {text: re.sub(r"\D", "", text) for text in spellings if _PHONE.fullmatch(text)}
        numbers = {text: number for text, number in digits.items() if len(number) >= _MIN_PHONE_DIGITS}
        self.digests, self.numbers = digests, set(numbers.values())
        # A number has hundreds of spellings, one for each country, and is compared by its digits instead.
        spellings -= numbers.keys() - {normalised(given).strip()}
        longest_first = sorted(spellings, key=len, reverse=True)
        self.pattern = "|".join(_SPACE.join(map(re.escape, text.split())) for text in longest_first) or "(?!)"
        anchors = set(map(_anchor, spellings))
        anchors |= {_BETWEEN_DIGITS.join(number[-_MIN_PHONE_DIGITS:]) for number in self.numbers}
        self._anchors = list(map(re.compile, anchors))
        self._may_be_escaped = "ß" in given or not all(anchor.isascii() for anchor in anchors)

    def may_be_in(self, records: SearchedRecords, digests: set[str]) -> bool:
        return (
            bool(digests & self.digests)
            or any(anchor.search(records.folded) for anchor in self._anchors)
            or (self._may_be_escaped and records.has_escapes)
        )


class ValueSearch:
    """Finds one value as plain text or as pseudonyms, whole or in parts. Our own ids match only whole.

    With `whole_words`, `ann` is not in `planned`, nor `u-1` in `u-1-2` unless that is a file's name.
    """

    def __init__(self, redactor: Redactor, value: str, *, whole_words: bool) -> None:
        self._value, self._key_id, self._whole_words = value, redactor.key_id, whole_words
        forms = redactor.stored_forms(value)
        (self._whole,), *self._splits = [[_Part(*part, value) for part in form] for form in forms]
        self._texts, self._pattern = forms[0][0].texts, re.compile(self._whole.pattern)
        self._split_patterns = [pattern for parts in self._splits for pattern in _split_patterns(parts)]

    def equals(self, stored: str) -> bool:
        """Whether a stored value, such as an attribute's, is this one."""
        if stored in self._texts:
            return True
        pseudonyms = [PSEUDONYM.fullmatch(word) for word in stored.split()]
        digests = [found["digest"] for found in pseudonyms if found and found["key_id"] == self._key_id]
        return len(digests) == len(pseudonyms) and any(
            len(parts) == len(digests)
            and all(map(frozenset.__contains__, (p.digests for p in parts), digests))
            for parts in ([self._whole], *self._splits)
        )

    def finds(self, chunks: Iterable[Chunk]) -> bool:
        return any(self.is_in(json_of(chunk).decode()) for chunk in chunks)

    def is_in(self, records: str) -> bool:
        """Whether the value is in these records, given as a JSON array."""
        return any(self.occurrences(SearchedRecords(records)))

    def occurrences(self, records: SearchedRecords) -> Iterator[Occurrence]:
        digests = {digest for key_id, digest in records.pseudonyms if key_id == self._key_id}
        if not any(
            all(part.may_be_in(records, digests) for part in parts)
            for parts in ([self._whole], *self._splits)
        ):
            return
        pseudonyms = digests & self._whole.digests
        for text in self._texts_in(records.decoded):
            found = PSEUDONYM.finditer(text) if pseudonyms else ()
            yield from (
                Occurrence(text, *each.span(), True) for each in found if each["digest"] in pseudonyms
            )
            yield from (each for each in self._in_text(text) if each.is_whole or not self._whole_words)
        if pseudonyms:  # it may be only in a field that holds no text
            yield Occurrence("", 0, 0, True)

    def _texts_in(self, value: Any) -> Iterator[str]:
        if isinstance(value, str):
            yield value
        elif isinstance(value, list):
            for item in value:
                yield from self._texts_in(item)
        elif isinstance(value, dict):
            for name, inner in value.items():
                if name in _USERS_FIELDS and not isinstance(inner, str):
                    yield to_json(inner)
                elif name not in _OUR_FIELDS and (name not in _ID_FIELDS or inner == self._value):
                    yield from self._texts_in(inner)

    def _in_text(self, written: str) -> Iterator[Occurrence]:
        text = normalised(written)
        shown = written if len(written) == len(text) else text  # with its capitals, if positions carry over
        for match in self._pattern.finditer(text):
            yield Occurrence(shown, *match.span(), self._stands_alone(match))
        for match in _WRITTEN_NUMBER.finditer(text) if self._whole.numbers else ():
            digits = re.sub(r"\D", "", match[0])
            if not self._whole.numbers.isdisjoint((digits, digits.removeprefix("0"))):
                yield Occurrence(shown, *match.span(), True)
        if self._splits:
            text = PSEUDONYM.sub(self._placeholder, text)
        for match in (each for pattern in self._split_patterns for each in pattern.finditer(text)):
            yield Occurrence(
                shown if len(shown) == len(text) else text, *match.span(), self._stands_alone(match)
            )

    def _placeholder(self, pseudonym: re.Match[str]) -> str:
        """A part's pseudonym as its digest, which `_split_patterns` know, and any other as one word."""
        return pseudonym["digest"] if pseudonym["key_id"] == self._key_id else "other"

    def _stands_alone(self, match: re.Match[str]) -> bool:
        text, (start, end) = match.string, match.span()
        if not (_BEGINS_WORD.match(text, start) and _ENDS_WORD.match(text, end)):
            return False
        is_file_name = "@" not in match[0] and _FILE_NAME_ENDING.match(text, end)
        return bool(is_file_name or (_BEGINS_ID.match(text, start) and _ENDS_ID.match(text, end)))


def _anchor(text: str) -> str:
    """A pattern without which records cannot hold the text, and need not be decoded.

    No escape hides ASCII letters and digits. Other letters stand as they are, unless something is escaped.
    """
    if plain := max(re.findall("[a-z0-9]+", text), key=len, default=""):
        return plain
    return max(re.findall(r"\w+", text), key=len, default="")


def _split_patterns(parts: list[_Part]) -> Iterator[re.Pattern[str]]:
    """The parts one after another, or with the last first, as in `Okafor, Margaret`."""
    *given, last = [f"(?:{'|'.join([part.pattern, *sorted(part.digests)])})" for part in parts]
    gap = f"(?:{_SPACE}|{_IN_A_NAME}|{_NEXT_FIELD}|{_SAME_OBJECT})"
    yield re.compile(gap.join([*given, last]))
    yield re.compile(rf"{last}(?! \w){gap}{gap.join(given)}")


def _characters(escapes: re.Match[str]) -> str:
    return bytes.fromhex(escapes[0].replace("\\", "").replace("u", "")).decode("utf-16-be", "replace")


def _unquoted(escapes: re.Match[str]) -> str:
    try:
        return unquote(escapes[0], errors="strict")
    except UnicodeDecodeError:  # it is no escape, as in `100%Abbey`
        return escapes[0]


def _folded(text: str) -> str:
    return text.lower() if text.isascii() else unicodedata.normalize("NFKC", text).casefold()
