"""Finds a value in stored records however it was written, for `--search` and for `forget --value`.

There is no text index, which keeps ingest fast and erasure simple.
"""

from __future__ import annotations

import html
import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any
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
_SAME_SIGNS = {
    "'": "\u2018\u2019\u02bc`",
    '"': "\u201c\u201d\u201e",
    "-": "\u2010\u2011\u2012\u2013\u2014\u2212",
}
_PLAIN_SIGNS = {ord(sign): plain for plain, signs in _SAME_SIGNS.items() for sign in signs}
_PLAIN_SIGNS |= dict.fromkeys(map(ord, "\u00ad\u200b\u200e\u200f\u2060\ufeff"), "")  # which are invisible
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
    return text.lower() if text.isascii() else _folded(text).translate(_PLAIN_SIGNS)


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

    def may_be_in(self, folded: str, digests: set[str]) -> bool:
        return bool(digests & self.digests) or any(anchor.search(folded) for anchor in self._anchors)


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
        digests = {digest for key_id, digest in KEY_AND_DIGEST.findall(records) if key_id == self._key_id}
        if digests & self._whole.digests:
            return True
        folded = _folded(records)
        if not any(
            all(part.may_be_in(folded, digests) for part in parts) for parts in ([self._whole], *self._splits)
        ):
            return False
        return any(map(self._is_in_text, self._texts_in(msgspec.json.decode(records))))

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

    def _is_in_text(self, text: str) -> bool:
        text = normalised(text)
        if any(self._stands_alone(match) for match in self._pattern.finditer(text)):
            return True
        if numbers := self._whole.numbers:
            written = (re.sub(r"\D", "", found) for found in _WRITTEN_NUMBER.findall(text))
            if any(digits in numbers or digits.removeprefix("0") in numbers for digits in written):
                return True
        if self._splits:
            text = PSEUDONYM.sub(self._placeholder, text)
        return any(self._stands_alone(m) for pattern in self._split_patterns for m in pattern.finditer(text))

    def _placeholder(self, pseudonym: re.Match[str]) -> str:
        """A part's pseudonym as its digest, which `_split_patterns` know, and any other as one word."""
        return pseudonym["digest"] if pseudonym["key_id"] == self._key_id else "other"

    def _stands_alone(self, match: re.Match[str]) -> bool:
        text, (start, end) = match.string, match.span()
        if not self._whole_words:
            return True
        if not (_BEGINS_WORD.match(text, start) and _ENDS_WORD.match(text, end)):
            return False
        is_file_name = "@" not in self._value and _FILE_NAME_ENDING.match(text, end)
        return bool(is_file_name or (_BEGINS_ID.match(text, start) and _ENDS_ID.match(text, end)))


def _anchor(text: str) -> str:
    """A pattern without which records cannot hold the text, and need not be decoded.

    No escape hides ASCII letters and digits. Other letters stand as they are, unless something is escaped.
    """
    if plain := max(re.findall("[a-z0-9]+", text), key=len, default=""):
        return plain
    return max(re.findall(r"\w+", text), key=len, default="") + r"|\\u|%[c-f]|&#?\w+;"


def _split_patterns(parts: list[_Part]) -> Iterator[re.Pattern[str]]:
    """The parts one after another, or with the last first, as in `Okafor, Margaret`."""
    *given, last = [f"(?:{'|'.join([part.pattern, *sorted(part.digests)])})" for part in parts]
    gap = f"(?:{_SPACE}|{_NEXT_FIELD}|{_SAME_OBJECT})"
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
    return unicodedata.normalize("NFKC", text).casefold()
