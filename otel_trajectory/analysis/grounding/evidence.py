"""A growing body of text, and the question whether a specific stands in it under any spelling."""

from __future__ import annotations

import re
import string
from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import filterfalse
from typing import Any, NamedTuple
from urllib.parse import unquote

from otel_trajectory.analysis.grounding.dates import Day, days_in, days_meant
from otel_trajectory.analysis.grounding.mentions import URL, Mention, looks_like_a_code
from otel_trajectory.analysis.grounding.numerals import (
    CHINESE_NUMBER,
    DIGITS,
    ENGLISH_NUMBER,
    NUMBER_START,
    NUMBER_WORDS,
    REST_OF_A_CODE,
    SCALE,
    TIMESTAMP,
    conversions,
    dimensions_in,
    plain,
    readings,
)
from otel_trajectory.analysis.phrases import any_of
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
_QUOTED_CAPITALS = re.compile(r'"([A-Z\d]{6,12})"')
_DIGIT_RUN = re.compile(r"\d{3,}", re.ASCII)
_NUMBER = re.compile(
    rf"(?=\d)(?:{TIMESTAMP}|{NUMBER_START}({DIGITS})({SCALE})?(?!{REST_OF_A_CODE}))", re.ASCII
)
_CHINESE_NUMBER, _ENGLISH_NUMBER = re.compile(CHINESE_NUMBER), re.compile(ENGLISH_NUMBER)
_NUMBER_WORDS = NUMBER_WORDS | {"and"}
_URL = re.compile(
    rf"{URL}|(?<![\w.-])(?:[\w-]{{1,63}}\.){{1,5}}[a-z]{{2,12}}\b(?!://)(?:/[!#-&*-;=?-Z_a-z~]*)?", re.ASCII
)
_URL_NOISE = re.compile(r"^(?:https?://)?(?:www\.)?|#.*|[/.,;:!?)]+$")
_URL_BREAK = re.compile(r"[/?=&]")
_PUNCTUATION = (string.punctuation + string.whitespace).encode()
_WIDE_PUNCTUATION = re.compile("[\u00a0-\u00bf\u2000-\u206f\u3000-\u3003\u3008-\u301f]")
_OMISSION = re.compile(r"\.{3}|\[[^\]]{0,40}\]")
_CUT = re.compile(r"\[cut: (?:\d|nested)")
_REDACTED = {
    "card": any_of("card|visa|amex", "卡"),
    "iban": any_of("account|iban", "账[户号]"),
    "phone": any_of("phone|mobile", "电话|手机"),
}
_MAX_PIECES = 12
_SEARCHES_OF_ALL_TEXT = 10


class Source(NamedTuple):
    order: int
    step: Step | None
    """`None` for the goal."""
    text: str


class _Index:
    """Keys drawn from sources, oldest first and only as far as a question needs, so each is read once."""

    def __init__(self, sources: list[Source], keys_in: Callable[[str], Iterable[Hashable]]) -> None:
        self._sources, self._keys_in = sources, keys_in
        self._first: dict[Hashable, Source] = {}
        self._read = 0

    def find(self, *keys: Hashable) -> Source | None:
        while True:
            for key in keys:
                if key in self._first:
                    return self._first[key]
            if self._read == len(self._sources):
                return None
            source = self._sources[self._read]
            self._first.update(dict.fromkeys(set(self._keys_in(source.text)).difference(self._first), source))
            self._read += 1


class Evidence:
    def __init__(self) -> None:
        self.sources: list[Source] = []
        self._tokens = _Index(self.sources, tokens_in)
        self._respelled = _Index(self.sources, _respellings)
        self._endings = _Index(self.sources, _endings)
        self._numbers = _Index(self.sources, _numbers)
        self._spelled_numbers = _Index(self.sources, _spelled_numbers)
        self._roundings = _Index(self.sources, _roundings)
        self._days = _Index(self.sources, _days)
        self._urls = _Index(self.sources, _urls)
        self._code_lengths = _Index(self.sources, _code_lengths)
        self._dimensions = _Index(self.sources, dimensions_in)
        self._pseudonyms = _Index(self.sources, lambda text: (m["kind"] for m in PSEUDONYM.finditer(text)))
        self._has_cuts = False
        self._prose: list[bytes] = []
        self._search_allowance = 5 * 10**7

    def add(self, step: Step | None, value: Any) -> None:
        if text := text_or_empty(parsed(value)):
            text = plain(_JSON_ESCAPE.sub(" ", text) if "\\" in text else text)
            self._has_cuts |= _CUT.search(text) is not None
            self.sources.append(Source(len(self.sources), step, text))
            self._search_allowance += _SEARCHES_OF_ALL_TEXT * len(text)

    def find(self, mention: Mention) -> Source | None:
        """A source, as a rule the first, that holds the specific."""
        if not self.sources:
            return None
        value = mention.value
        match mention.kind:
            case "identifier" | "capitals":
                return self._identifier(value)
            case "ending":
                return self._identifier(value) or self._endings.find(value)
            case "path":  # listings give a folder and its files apart
                return self._identifier(value.rpartition("/")[2])
            case "url":
                return self._url(value)
            case "date":
                return self._days.find(*(key for day in days_meant(value) for key in _keys_that_fit(day)))
            case "quotation":
                return self._passage(value)
        return self._number(mention)

    def may_hide(self, mention: Mention) -> bool:
        """Whether not finding it proves nothing: its source may be cut or redacted, or went unsearched."""
        if self._has_cuts:
            return True
        if mention.kind == "ending":
            return any(
                self._pseudonyms.find(k) for k, name in _REDACTED.items() if name.search(mention.context)
            )
        is_wording = mention.kind == "identifier" and not (
            mention.value.isascii() and _DIGIT.search(mention.value)
        )
        return self._search_allowance < 0 and (mention.kind == "quotation" or is_wording)

    def has_others_like(self, mention: Mention) -> bool:
        """Whether there are codes as long as this word in capitals, or measures of this dimension."""
        if mention.kind == "capitals":
            return self._code_lengths.find(len(mention.value)) is not None
        return mention.dimension is not None and self._dimensions.find(mention.dimension) is not None

    def _identifier(self, value: str) -> Source | None:
        if not (parts := tokens_in(value)) or not value.isascii():
            return self._passage(value)
        found = [self._token(part) for part in parts]  # an address or a pseudonym has several
        return max(filter(None, found)) if all(found) else None

    def _token(self, token: str) -> Source | None:
        if found := self._tokens.find(token):
            return found
        if _DIGIT.search(token):
            return self._respelled.find(_squashed(token))
        return None if token.isalpha() else self._passage(token)

    def _number(self, mention: Mention) -> Source | None:
        value, grain = readings(mention.value)[0]
        values = [number.value for number in readings(mention.value)]
        if mention.kind == "percentage" or mention.text.endswith("cents"):
            values.append(round(value / 100, 6))
        in_cents = [round(value * 100, 6)] if mention.kind == "amount" and (grain < 1 or value >= 10) else []
        found = self._numbers.find(*values, *in_cents) or self._spelled_numbers.find(*values)
        may_be_a_name = mention.kind == "number" and len(mention.value) > 2 and mention.value.isdecimal()
        if found is None and may_be_a_name:
            found = self._identifier(mention.value)
        if found is None and (grain != 1 or mention.approximate):
            converted = conversions(value, mention.dimension) if mention.dimension else ()
            found = self._roundings.find(*values, *(float(f"{other:.2g}") for other in converted))
        return found

    def _url(self, url: str) -> Source | None:
        """The address itself, or a known one that is completed by a known value."""
        address = _address(url)
        if found := self._urls.find(address):
            return found
        breaks = [match.start() for match in _URL_BREAK.finditer(address)]
        if breaks and (base := self._urls.find(address[: breaks[-1]])):
            last = address[breaks[-1] + 1 :]
            if not last.isalpha() and (value := self._identifier(last)):
                return max(base, value)
        if breaks and self._urls.find(address[: breaks[0]]):
            return next(
                (s for s in self.sources[-20:] if f'"{address[breaks[0] :]}"' in s.text.lower()), None
            )
        return None

    def _passage(self, passage: str) -> Source | None:
        """The newest source with these words in this order, whatever the case and the punctuation."""
        if self._search_allowance < 0:  # thousands of searches of megabytes would take quadratic time
            return None
        self._prose += (_prose(source.text) for source in self.sources[len(self._prose) :])
        first, *others = (_prose(part) for part in _OMISSION.split(passage))
        for order in range(len(self._prose) - 1, -1, -1):
            prose = self._prose[order]
            self._search_allowance -= len(prose) + 100
            if first in prose and all(part in prose for part in others):
                return self.sources[order]
        return None


def tokens_in(text: str) -> list[str]:
    """The ASCII words and codes of a text, in lower case."""
    return (
        (text.encode(errors="replace").translate(_KEEP_TOKENS) + b" ").replace(b". ", b" ").decode().split()
    )


def _squashed(token: str) -> str:
    return token if token.replace(".", "").isdecimal() else _SEPARATORS.sub("", token)


def _respellings(text: str) -> Iterator[str]:
    """Codes without their separators, their parts, short forms of hashes, and codes written with a space."""
    tokens = tokens_in(text)
    for token in filter(_DIGIT.search, filterfalse(str.isalpha, set(tokens))):
        pieces = _SEPARATORS.split(token, _MAX_PIECES)
        yield _squashed(token.removeprefix("v"))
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


def _code_lengths(text: str) -> Iterator[int]:
    return (len(code) for code in _QUOTED_CAPITALS.findall(text) if looks_like_a_code(code))


def _endings(text: str) -> Iterator[str]:
    return (digits[-length:] for digits in set(_DIGIT_RUN.findall(text)) for length in range(2, 8))


def _numbers(text: str) -> Iterator[float]:
    for digits, scale in set(_NUMBER.findall(text)):
        if digits:
            yield from (number.value for number in readings(digits))
            if "," in digits:  # it may be two cells of a row
                yield from (float(cell) for cell in digits.split(",") if cell.replace(".", "", 1).isdecimal())
        if scale:
            yield readings(digits + scale)[0].value


def _spelled_numbers(text: str) -> Iterator[float]:
    spelled = [] if text.isascii() else _CHINESE_NUMBER.findall(text)
    # Most texts have few number words or none, and picking them out is far quicker than a search.
    words = tokens_in(text.replace("-", " "))
    if not NUMBER_WORDS.isdisjoint(words):
        spelled += _ENGLISH_NUMBER.findall(" ".join(word if word in _NUMBER_WORDS else "," for word in words))
    return (readings(number)[0].value for number in set(spelled))


def _roundings(text: str) -> Iterator[float]:
    for value in set(_numbers(text)):
        yield from (float(f"{value:.{figures}g}") for figures in (2, 3, 4))
        yield from (round(value, places) for places in (0, 1, 2))
        yield float(int(value))


def _days(text: str) -> Iterator[Hashable]:
    for day in days_in(text):
        yield day
        yield day.month, day.day


def _keys_that_fit(day: Day) -> list[Hashable]:
    return [day if day.year else (day.month, day.day), day._replace(year=0), Day(0, 0, day.day)]


def _address(url: str) -> str:
    return _URL_NOISE.sub("", unquote(url).lower())


def _urls(text: str) -> Iterator[str]:
    dotted = " ".join(word for word in text.split() if "." in word[:-1] or "//" in word)
    for url in set(_URL.findall(dotted)):
        address = _address(url)
        yield address
        yield from (address[: match.start()] for match in _URL_BREAK.finditer(address, 0, 300))


def _prose(text: str) -> bytes:
    """The letters and digits alone."""
    letters = text.casefold() if text.isascii() else _WIDE_PUNCTUATION.sub("", text.casefold())
    return letters.encode(errors="replace").translate(None, _PUNCTUATION)
