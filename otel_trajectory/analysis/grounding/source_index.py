"""An index of a run's sources, which finds a mention in them however it is spelled."""

from __future__ import annotations

import html
import re
import string
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import cached_property
from itertools import filterfalse
from typing import Any
from urllib.parse import unquote

from msgspec import Struct

from otel_trajectory.analysis.grounding import numerals
from otel_trajectory.analysis.grounding.dates import PartialDate, dates_in, parse_date
from otel_trajectory.analysis.grounding.mentions import Mention, looks_like_a_code
from otel_trajectory.analysis.grounding.numerals import NUMBER_WORDS, parse_number
from otel_trajectory.model.json_values import parsed, text_or_empty
from otel_trajectory.model.record import PSEUDONYM
from otel_trajectory.model.trajectory import Step

_JSON_ESCAPE = re.compile(r'\\+[nrt"]')
_TOKEN_BYTES = (string.ascii_letters + string.digits + "_-.").encode()
_KEEP_TOKENS = bytes(byte if byte in _TOKEN_BYTES else 32 for byte in range(256)).lower()
_SEPARATORS = re.compile(r"[_.-]+")
_HEX = re.compile(r"[\da-f]{7,64}")
_DIGIT = re.compile(r"\d")
_AFTER_A_SPACE = re.compile(r" \d[\d-]{0,20}")
_VERSION_SUFFIX = re.compile(r"(?<=\d)v\d+\Z")
_CODE = re.compile(r"\b(?=[A-Za-z_-]{0,40}\d|[A-Z]{6,8}\b)\w{1,40}(?:-\w{1,40}){0,6}\b", re.ASCII)
_TO_SHAPE = str.maketrans(string.digits + string.ascii_uppercase, "9" * 10 + "A" * 26)
_SERIES = re.compile(r"\b([A-Z]{2,6})[ _-]?\d{3}")
_MIN_SHAPE_LENGTH = 5  # a shorter code, such as H100, is as likely a name
_MAX_POSTCODE_LENGTH = 6
_GROUPED_DIGITS = re.compile(r"\d+(?:-\d+)+")
_DIGIT_RUN = re.compile(r"\d{3,}", re.ASCII)
_NUMBER = re.compile(
    rf"(?=\d)(?:{numerals.TIMESTAMP}"
    rf"|{numerals.NUMBER_START}({numerals.DIGITS})({numerals.SCALE})?(?!{numerals.REST_OF_A_CODE}))",
    re.ASCII,
)
_CHINESE_NUMBER, _ENGLISH_NUMBER = re.compile(numerals.CHINESE_NUMBER), re.compile(numerals.ENGLISH_NUMBER)
_NUMBER_WORDS = NUMBER_WORDS | {"and"}
_URL_PART = re.compile(r"[^\W_]+(?:\.\d+)?", re.ASCII)
_PERCENT_ESCAPE = re.compile(r"%[2-7][\dA-F]")
# Content that was cut short, and a picture, a recording or a document, which is stored only as its digest.
_UNREAD = re.compile(r"\[cut: (?:\d|nested)|, \d+ bytes, sha256:|\[(?:image|audio|video|file|document)[],]")
# The sorts of value that a pseudonym may stand for, by the start of its kind.
_REDACTED = {
    ("email", "person_name"): (),
    ("birth_date",): ("birth_date",),
    ("postcode", "street_address"): ("address",),
    ("card", "iban", "phone"): ("digits",),
}
_ANY_CODE = ("code", "digits")
_MAX_PIECES = 12


class Source(Struct, order=True, dict=True):
    order: int  # no two are equal, so nothing else is compared
    step: Step | None
    """`None` for the goal."""
    value: Any

    @cached_property
    def text(self) -> str:
        return _decoded(text_or_empty(parsed(self.value)))


_KeysIn = Callable[[str], Iterable[Hashable]]


class SourceIndex:
    """The sources seen so far. Each is read once for each kind of key, and only if a look-up needs it."""

    def __init__(self) -> None:
        self.sources: list[Source] = []
        self._first_sources: dict[_KeysIn, dict[Hashable, Source]] = {}
        self._sources_read: dict[_KeysIn, int] = {}

    def add(self, step: Step | None, value: Any) -> None:
        if value is not None:
            self.sources.append(Source(len(self.sources), step, value))

    def _first(self, keys_in: _KeysIn, *keys: Hashable) -> Source | None:
        """The first source in whose text `keys_in` finds one of the keys."""
        first, read = self._first_sources.setdefault(keys_in, {}), self._sources_read.get(keys_in, 0)
        while first.keys().isdisjoint(keys) and read < len(self.sources):
            source = self.sources[read]
            first.update(dict.fromkeys(set(keys_in(source.text)).difference(first), source))
            self._sources_read[keys_in] = read = read + 1
        return next((first[key] for key in keys if key in first), None)

    def find(self, mention: Mention) -> Source | None:
        """The first source that holds the mention."""
        if not self.sources:
            return None
        value = mention.value
        match mention.kind:
            case "identifier":
                return self._identifier(value) or (self._number(mention) if value.isdecimal() else None)
            case "last_digits":
                return self._identifier(value) or self._first(_last_digits, value)
            case "path":  # listings give a folder and its files apart
                return self._identifier(value.rpartition("/")[2])
            case "url":  # a link may be relative, or be put together from a pattern and an id
                found = [self._first(_url_words, part) for part in _url_parts(value)]
                return max(filter(None, found)) if found and all(found) else None
            case "date":
                return self._first(_dates, *(key for day in parse_date(value) for key in _date_keys(day)))
        return self._number(mention)

    def contradicts(self, mention: Mention) -> bool:
        """Whether the sources give values like this one, which they lack, so that it was one to copy.

        These are codes of its shape or its series, days of its year, or links to its site with other ids.
        """
        if mention.kind == "identifier":
            shapes = (
                [_shape(mention.value)]
                if len(mention.value) + ("-" in mention.value) >= _MIN_SHAPE_LENGTH
                else []
            )
            return bool(self._first(_shapes, *shapes, *_series(mention.value)))
        if mention.kind == "date":
            return bool(self._first(_dates, *(("year", day.year) for day in parse_date(mention.value))))
        if mention.kind == "url":
            host, _, path = mention.value.partition("//")[2].partition("/")
            unseen = (part for part in _url_parts(path) if not self._first(_url_words, part))
            is_known = all(self._first(_url_words, part) for part in _url_parts(host))
            return is_known and any(len(_DIGIT.findall(part)) > 1 for part in unseen)
        return False

    def may_hide(self, mention: Mention) -> bool:
        """Whether a failed look-up proves nothing, because a source was cut, redacted or is not text."""
        if self._first(_hidden_kinds, "unread"):
            return True
        value, kinds = mention.value, []
        if mention.kind == "last_digits" or (mention.kind != "date" and _GROUPED_DIGITS.fullmatch(value)):
            return self._first(_hidden_kinds, "digits") is not None
        if mention.kind == "date":
            kinds = ["birth_date"]
        elif mention.kind in ("identifier", "number") and not PSEUDONYM.fullmatch(value):
            kinds = ["code", "address"] if len(value) <= _MAX_POSTCODE_LENGTH else ["code"]
        # What was redacted is unlike the values that were left.
        return self._first(_hidden_kinds, *kinds) is not None and not self.contradicts(mention)

    def _identifier(self, value: str) -> Source | None:
        if pseudonym := PSEUDONYM.fullmatch(value):
            return self._first(tokens_in, pseudonym["digest"])
        found = [self._token(part) for part in tokens_in(value)]  # an address has several
        return max(filter(None, found)) if found and all(found) else None

    def _token(self, token: str) -> Source | None:
        return self._first(tokens_in, token) or self._first(_id_variants, _without_separators(token))

    def _number(self, mention: Mention) -> Source | None:
        value, precision = parse_number(mention.value)[0]
        values = [number.value for number in parse_number(mention.value)]
        if mention.kind == "percentage" or mention.text.endswith("cents"):
            values.append(round(value / 100, 6))
        may_be_in_cents = mention.kind == "amount" and (precision < 1 or value >= 10)
        in_cents = [round(value * 100, 6)] if may_be_in_cents else []
        found = self._first(_numbers, *values, *in_cents) or self._first(_spelled_numbers, *values)
        if found is None and mention.kind == "number" and len(mention.value) > 2:
            found = self._identifier(mention.value)
        if found is None and (precision != 1 or mention.approximate):
            found = self._first(_roundings, *values)
        return found


def _decoded(text: str) -> str:
    """The text without the escapes of JSON, HTML and URLs, and with full-width forms as ASCII."""
    text = html.unescape(_JSON_ESCAPE.sub(" ", text).replace("\\/", "/") if "\\" in text else text)
    return numerals.normalized(f"{text}\n{unquote(text)}" if _PERCENT_ESCAPE.search(text) else text)


def tokens_in(text: str) -> list[str]:
    """The ASCII words and codes of a text, in lower case."""
    spaced = text.encode(errors="replace").translate(_KEEP_TOKENS) + b" "
    return spaced.replace(b". ", b" ").decode().split()


def _without_separators(token: str) -> str:
    return token if token.replace(".", "").isdecimal() else _SEPARATORS.sub("", token)


def _id_variants(text: str) -> Iterator[str]:
    """Codes without separators or a version, their parts, short hashes, and codes written with a space."""
    tokens = tokens_in(text)
    for token in filterfalse(str.isalpha, set(tokens)):
        pieces = _SEPARATORS.split(token, _MAX_PIECES)
        yield _without_separators(_VERSION_SUFFIX.sub("", token.removeprefix("v")))
        for start, piece in enumerate(pieces):
            yield from ("".join(pieces[start:stop]) for stop in range(start + 1, len(pieces) + 1))
            if _HEX.fullmatch(piece) and not piece.isdecimal():
                yield from (piece[:length] for length in range(7, min(len(piece), 13)))
        if len(pieces) > 1:
            yield from re.findall(r"\d+(?:\.\d+){2,3}", token[:200])
        yield token.lstrip(string.ascii_lowercase)
    line = " ".join(tokens)
    for tail in _AFTER_A_SPACE.finditer(line):
        head = line[max(0, tail.start() - 12) : tail.start()].rpartition(" ")[2]
        yield head + tail[0][1:].replace("-", "")


def _shape(code: str) -> str:
    """What the codes of one series share: `AAA-9999` for `ORD-7731`."""
    if code.isalnum() and code.isupper() and len(code) > 5:  # a booking code mixes letters and digits freely
        return "A" * len(code)
    return "hash" if _HEX.fullmatch(code) and not code.isdecimal() else code.translate(_TO_SHAPE)


def _series(text: str) -> Iterator[Hashable]:
    return (("series", prefix) for prefix in _SERIES.findall(text))


def _shapes(text: str) -> Iterator[Hashable]:
    yield from (_shape(code) for code in set(_CODE.findall(text)) if looks_like_a_code(code))
    yield from _series(text)


def _hidden_kinds(text: str) -> Iterator[str]:
    """What a source holds that cannot be read: anything at all, or a redacted value of some sort."""
    if _UNREAD.search(text):
        yield "unread"
    for kind, _, _ in PSEUDONYM.findall(text):
        yield from next((sorts for start, sorts in _REDACTED.items() if kind.startswith(start)), _ANY_CODE)


def _url_words(text: str) -> list[str]:
    return _URL_PART.findall(text.lower())


def _url_parts(url: str) -> list[str]:
    parts = _url_words(unquote(html.unescape(url)))
    return [part for part in parts if part not in ("http", "https", "www")]


def _last_digits(text: str) -> Iterator[str]:
    return (digits[-length:] for digits in set(_DIGIT_RUN.findall(text)) for length in range(2, 8))


def _numbers(text: str) -> Iterator[float]:
    for digits, scale in set(_NUMBER.findall(text)):
        if digits:
            yield from (number.value for number in parse_number(digits))
            if "," in digits:  # it may be two cells of a row
                yield from (float(cell) for cell in digits.split(",") if cell.replace(".", "", 1).isdecimal())
        if scale:
            yield parse_number(digits + scale)[0].value


def _spelled_numbers(text: str) -> Iterator[float]:
    spelled = [] if text.isascii() else _CHINESE_NUMBER.findall(text)
    # Most texts have few number words or none, and picking them out is far quicker than a search.
    words = tokens_in(text.replace("-", " "))
    if not NUMBER_WORDS.isdisjoint(words):
        spelled += _ENGLISH_NUMBER.findall(" ".join(word if word in _NUMBER_WORDS else "," for word in words))
    return (parse_number(number)[0].value for number in set(spelled))


def _roundings(text: str) -> Iterator[float]:
    for value in set(_numbers(text)):
        yield from (float(f"{value:.{figures}g}") for figures in (2, 3, 4))
        yield from (round(value, places) for places in (0, 1, 2))
        yield float(int(value))


def _dates(text: str) -> Iterator[Hashable]:
    for day in dates_in(text):
        yield day
        yield from ((day.month, day.day), ("year", day.year), ("year", 0))


def _date_keys(day: PartialDate) -> list[Hashable]:
    """The keys that match a date: in full, without its year, and as a lone day of the month."""
    return [day if day.year else (day.month, day.day), day._replace(year=0), PartialDate(0, 0, day.day)]
