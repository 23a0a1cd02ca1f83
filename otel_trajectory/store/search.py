"""Finds a value in stored records however it was written, for `--search` and for `forget --value`.

Decoding records is slow, so their JSON is first searched, as it stands, for the value's letters and digits.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from otel_trajectory.model.json_values import to_json
from otel_trajectory.model.record import PSEUDONYM
from otel_trajectory.storage.ids import UNSEARCHED_FIELDS, terms_for
from otel_trajectory.storage.normalising import normalised, plain, without_accents

if TYPE_CHECKING:
    from otel_trajectory.redaction.redactor import Redactor

_OUR_FIELDS = UNSEARCHED_FIELDS | {"role", "gaps"}
_ID_FIELDS = frozenset({"trace_id", "span_id", "parent_id", "attempt_id", "subrun_id", "id"})
_USERS_FIELDS = frozenset({"arguments", "result", "attributes", "parameters"})
_KEY_AND_DIGEST = re.compile(rb":([0-9a-f]{4}):([0-9a-f]{12})\]")

_BETWEEN_WORDS = r"(?:[^a-z0-9]|\\[bfnrt])*"  # in JSON
_MAX_CLUE_LENGTH = 100
_SPACE = r"(?:[\s+_.-]|\\+[nrt]){1,20}"  # as a space is written in prose, a query or a file name
_LETTER = r"[0-9a-z\u00df-\u052f]"  # of the scripts that put spaces between words
_BEGINS_WORD = re.compile(rf"(?<!{_LETTER})|(?<=\\[nrt])")
_BEGINS_ID = re.compile(rf"(?<!{_LETTER}[._-])")
_ENDS_WORD = re.compile(rf"(?!{_LETTER})")
_ENDS_ID = re.compile(rf"(?![._-]{_LETTER})")
_FILE_NAME_ENDING = re.compile(r"[\w.-]{0,200}\.[a-z][a-z0-9]{1,4}(?![\w@])")
_PHONE = re.compile(r"\+?[\d ().-]+")
_MIN_PHONE_DIGITS = 7
_WRITTEN_NUMBER = re.compile(r"(?<![a-z\d])\d(?:[ ().-]{0,3}\d){6,17}(?![a-z\d])")
# What stands between two parts of a value: punctuation and the names of fields, or else whole other fields.
_NEXT_FIELD = r"[^\w{}]{1,20}(?:\w{0,20}(?:name|first|last|given|family|middle)\w{0,20}[^\w{}]{1,20}){0,4}"
_IN_A_NAME = (
    r"(?: [a-z]\.? |(?: ?</?\w{1,8}> ?){0,4})"  # an initial, tags, or nothing as in `MariaSantos.pdf`
)
_SAME_OBJECT = r"""["'][^{}]{0,1000}?:\s*["']"""


class Occurrence(NamedTuple):
    """Where in a text a value is, and whether it stands there as whole words."""

    text: str
    start: int
    end: int
    is_whole: bool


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
        shortest = (n for n in self.numbers if not any(n[cut:] in self.numbers for cut in range(1, len(n))))
        endings = set(map(" ".join, shortest))
        self.clues = {without_accents(text) for text in spellings} | endings | digests
        """Texts of which records must have one, give or take signs, to hold this part."""

    def clue_pattern(self) -> str:
        words = (re.findall(r"[^\W_]+", clue[:_MAX_CLUE_LENGTH]) for clue in sorted(self.clues))
        return "|".join(_BETWEEN_WORDS.join(some) for some in words)

    def terms(self) -> set[bytes] | None:
        each = list(map(terms_for, self.clues))
        return None if None in each else {term for terms in each for term in terms or ()}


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
        self._ways = [[self._whole], *self._splits]

    def clue_patterns(self) -> list[list[str]]:
        """Patterns for JSON, which can hold the value only if it matches all those of some list."""
        return [[part.clue_pattern() for part in parts] for parts in self._ways]

    def terms(self) -> frozenset[bytes] | None:
        """What to look up in the index of ids, or `None` if that could miss the value in some form."""
        each = [next(filter(None, (part.terms() for part in parts[::-1])), None) for parts in self._ways]
        return None if None in each else frozenset(term for terms in each for term in terms or ())

    def equals(self, stored: str) -> bool:
        """Whether a stored value, such as an attribute's, is this one."""
        if stored in self._texts:
            return True
        pseudonyms = [PSEUDONYM.fullmatch(word) for word in stored.split()]
        digests = [found["digest"] for found in pseudonyms if found and found["key_id"] == self._key_id]
        return len(digests) == len(pseudonyms) and any(
            len(parts) == len(digests)
            and all(map(frozenset.__contains__, (p.digests for p in parts), digests))
            for parts in self._ways
        )

    def occurrences(self, records: bytes) -> Iterator[Occurrence]:
        """Each place where these records, given as a JSON array, hold the value. Ask a `Prefilter` first."""
        stored = _KEY_AND_DIGEST.findall(records)
        pseudonyms = self._whole.digests & {d.decode() for key, d in stored if key.decode() == self._key_id}
        for text in self._texts_in(msgspec.json.decode(records)):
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
                elif name == "prompt" and isinstance(inner, dict):  # whose id is a digest of our own
                    yield from self._texts_in(inner | {"id": None})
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


class Prefilter:
    """Tells which of some values may be in records, by one pass over their JSON."""

    def __init__(self, values: Iterable[ValueSearch]) -> None:
        ways = [(value, patterns) for value in values for patterns in value.clue_patterns()]
        self._patterns = tuple(dict.fromkeys(pattern for _, patterns in ways for pattern in patterns))
        self._ways = [(value, set(map(self._patterns.index, patterns))) for value, patterns in ways]

    def likely_in(self, records: bytes) -> set[ValueSearch]:
        found = plain(records, self._patterns)[1]
        return {value for value, needed in self._ways if needed <= found}

    def finds_any(self, records: bytes) -> bool:
        return any(any(value.occurrences(records)) for value in self.likely_in(records))


def _split_patterns(parts: list[_Part]) -> Iterator[re.Pattern[str]]:
    """The parts one after another, or with the last first, as in `Okafor, Margaret`."""
    *given, last = [f"(?:{'|'.join([part.pattern, *sorted(part.digests)])})" for part in parts]
    gap = f"(?:{_SPACE}|{_IN_A_NAME}|{_NEXT_FIELD}|{_SAME_OBJECT})"
    yield re.compile(gap.join([*given, last]))
    yield re.compile(rf"{last}(?! \w){gap}{gap.join(given)}")
