"""An index of a run's sources, which finds a mention in them however it is spelled."""

from __future__ import annotations

import re
import string
from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import filterfalse
from typing import Any, NamedTuple
from urllib.parse import unquote

from otel_trajectory.analysis.grounding import numerals
from otel_trajectory.analysis.grounding.dates import PartialDate, dates_in, parse_date
from otel_trajectory.analysis.grounding.mentions import URL, Mention, looks_like_a_code
from otel_trajectory.analysis.grounding.numerals import NUMBER_WORDS, parse_number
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
    rf"(?=\d)(?:{numerals.TIMESTAMP}"
    rf"|{numerals.NUMBER_START}({numerals.DIGITS})({numerals.SCALE})?(?!{numerals.REST_OF_A_CODE}))",
    re.ASCII,
)
_CHINESE_NUMBER, _ENGLISH_NUMBER = re.compile(numerals.CHINESE_NUMBER), re.compile(numerals.ENGLISH_NUMBER)
_NUMBER_WORDS = NUMBER_WORDS | {"and"}
_URL = re.compile(
    rf"{URL}|(?<![\w.-])(?:[\w-]{{1,63}}\.){{1,5}}[a-z]{{2,12}}\b(?!://)(?:/[!#-&*-;=?-Z_a-z~]*)?", re.ASCII
)
_URL_NOISE = re.compile(r"^(?:https?://)?(?:www\.)?|#.*|[/.,;:!?)]+$")
_URL_SEPARATOR = re.compile(r"[/?=&]")
_PUNCTUATION = (string.punctuation + string.whitespace).encode()
_WIDE_PUNCTUATION = re.compile("[\u00a0-\u00bf\u2000-\u206f\u3000-\u3003\u3008-\u301f]")
_OMISSION = re.compile(r"\.{3}|\[[^\]]{0,40}\]")
_CUT = re.compile(r"\[cut: (?:\d|nested)")
_REDACTED_KINDS = {
    "card": any_of("card|visa|amex", "卡"),
    "iban": any_of("account|iban", "账[户号]"),
    "phone": any_of("phone|mobile", "电话|手机"),
}
_MAX_PIECES = 12
# Searches for passages may read this many bytes, and all sources this many times over.
_BASE_SEARCH_BUDGET = 50_000_000
_SEARCHES_OF_ALL_TEXT = 10


class Source(NamedTuple):
    order: int
    step: Step | None
    """`None` for the goal."""
    text: str


class _LazyIndex:
    """Maps keys to their first source. It reads each source once, and only as far as a look-up needs."""

    def __init__(self, sources: list[Source], keys_in: Callable[[str], Iterable[Hashable]]) -> None:
        self._sources, self._keys_in = sources, keys_in
        self._first_source: dict[Hashable, Source] = {}
        self._sources_read = 0

    def find(self, *keys: Hashable) -> Source | None:
        while True:
            for key in keys:
                if key in self._first_source:
                    return self._first_source[key]
            if self._sources_read == len(self._sources):
                return None
            source = self._sources[self._sources_read]
            new_keys = set(self._keys_in(source.text)).difference(self._first_source)
            self._first_source.update(dict.fromkeys(new_keys, source))
            self._sources_read += 1


class SourceIndex:
    """The sources seen so far. Each kind of mention has an index, built when it is first needed."""

    def __init__(self) -> None:
        self.sources: list[Source] = []
        self._tokens = _LazyIndex(self.sources, tokens_in)
        self._id_variants = _LazyIndex(self.sources, _id_variants)
        self._last_digits = _LazyIndex(self.sources, _last_digits)
        self._numbers = _LazyIndex(self.sources, _numbers)
        self._spelled_numbers = _LazyIndex(self.sources, _spelled_numbers)
        self._roundings = _LazyIndex(self.sources, _roundings)
        self._dates = _LazyIndex(self.sources, _dates)
        self._urls = _LazyIndex(self.sources, _urls)
        self._code_lengths = _LazyIndex(self.sources, _code_lengths)
        self._dimensions = _LazyIndex(self.sources, numerals.dimensions_in)
        self._pseudonyms = _LazyIndex(self.sources, _pseudonym_kinds)
        self._has_cuts = False
        self._letters: list[bytes] = []
        self._search_budget = _BASE_SEARCH_BUDGET

    def add(self, step: Step | None, value: Any) -> None:
        if text := text_or_empty(parsed(value)):
            text = numerals.normalized(_JSON_ESCAPE.sub(" ", text) if "\\" in text else text)
            self._has_cuts |= _CUT.search(text) is not None
            self.sources.append(Source(len(self.sources), step, text))
            self._search_budget += _SEARCHES_OF_ALL_TEXT * len(text)

    def find(self, mention: Mention) -> Source | None:
        """A source that holds the mention: the first, except for passages."""
        if not self.sources:
            return None
        value = mention.value
        match mention.kind:
            case "identifier" | "capitals":
                return self._identifier(value)
            case "last_digits":
                return self._identifier(value) or self._last_digits.find(value)
            case "path":  # listings give a folder and its files apart
                return self._identifier(value.rpartition("/")[2])
            case "url":
                return self._url(value)
            case "date":
                return self._dates.find(*(key for day in parse_date(value) for key in _date_keys(day)))
            case "quotation":
                return self._passage(value)
        return self._number(mention)

    def may_hide(self, mention: Mention) -> bool:
        """Whether a failed look-up proves nothing, because a source was cut, redacted or not searched."""
        if self._has_cuts:
            return True
        if mention.kind == "last_digits":
            kinds = (kind for kind, words in _REDACTED_KINDS.items() if words.search(mention.context))
            return any(map(self._pseudonyms.find, kinds))
        is_indexed = mention.value.isascii() and _DIGIT.search(mention.value)
        is_passage = mention.kind == "quotation" or (mention.kind == "identifier" and not is_indexed)
        return is_passage and self._search_budget < 0

    def has_similar(self, mention: Mention) -> bool:
        """Whether a source has a code as long as this word in capitals, or a measure of this dimension."""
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
            return self._id_variants.find(_without_separators(token))
        return None if token.isalpha() else self._passage(token)

    def _number(self, mention: Mention) -> Source | None:
        value, precision = parse_number(mention.value)[0]
        values = [number.value for number in parse_number(mention.value)]
        if mention.kind == "percentage" or mention.text.endswith("cents"):
            values.append(round(value / 100, 6))
        may_be_in_cents = mention.kind == "amount" and (precision < 1 or value >= 10)
        in_cents = [round(value * 100, 6)] if may_be_in_cents else []
        found = self._numbers.find(*values, *in_cents) or self._spelled_numbers.find(*values)
        may_be_a_name = mention.kind == "number" and len(mention.value) > 2 and mention.value.isdecimal()
        if found is None and may_be_a_name:
            found = self._identifier(mention.value)
        if found is None and (precision != 1 or mention.approximate):
            converted = numerals.conversions(value, mention.dimension) if mention.dimension else ()
            found = self._roundings.find(*values, *(float(f"{other:.2g}") for other in converted))
        return found

    def _url(self, url: str) -> Source | None:
        """The source of the URL itself, or of a known URL completed by a known id or path."""
        bare = _bare_url(url)
        if found := self._urls.find(bare):
            return found
        breaks = [match.start() for match in _URL_SEPARATOR.finditer(bare)]
        if breaks and (base := self._urls.find(bare[: breaks[-1]])):
            last = bare[breaks[-1] + 1 :]
            if not last.isalpha() and (value := self._identifier(last)):
                return max(base, value)
        if breaks and self._urls.find(bare[: breaks[0]]):
            quoted_path = f'"{bare[breaks[0] :]}"'
            return next((source for source in self.sources[-20:] if quoted_path in source.text.lower()), None)
        return None

    def _passage(self, passage: str) -> Source | None:
        """The newest source with these words in this order, whatever the case and the punctuation."""
        if self._search_budget < 0:  # thousands of searches of megabytes would take quadratic time
            return None
        self._letters += (_letters(source.text) for source in self.sources[len(self._letters) :])
        first, *others = (_letters(part) for part in _OMISSION.split(passage))
        for order in range(len(self._letters) - 1, -1, -1):
            letters = self._letters[order]
            self._search_budget -= len(letters) + 100
            if first in letters and all(part in letters for part in others):
                return self.sources[order]
        return None


def tokens_in(text: str) -> list[str]:
    """The ASCII words and codes of a text, in lower case."""
    spaced = text.encode(errors="replace").translate(_KEEP_TOKENS) + b" "
    return spaced.replace(b". ", b" ").decode().split()


def _without_separators(token: str) -> str:
    return token if token.replace(".", "").isdecimal() else _SEPARATORS.sub("", token)


def _id_variants(text: str) -> Iterator[str]:
    """Codes without their separators, their parts, short forms of hashes, and codes written with a space."""
    tokens = tokens_in(text)
    for token in filter(_DIGIT.search, filterfalse(str.isalpha, set(tokens))):
        pieces = _SEPARATORS.split(token, _MAX_PIECES)
        yield _without_separators(token.removeprefix("v"))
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


def _pseudonym_kinds(text: str) -> Iterator[str]:
    return (match["kind"] for match in PSEUDONYM.finditer(text))


def _code_lengths(text: str) -> Iterator[int]:
    return (len(code) for code in _QUOTED_CAPITALS.findall(text) if looks_like_a_code(code))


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
        yield day.month, day.day


def _date_keys(day: PartialDate) -> list[Hashable]:
    """The keys that match a date: in full, without its year, and as a lone day of the month."""
    return [day if day.year else (day.month, day.day), day._replace(year=0), PartialDate(0, 0, day.day)]


def _bare_url(url: str) -> str:
    """The URL decoded and in lower case, without its scheme, fragment or closing punctuation."""
    return _URL_NOISE.sub("", unquote(url).lower())


def _urls(text: str) -> Iterator[str]:
    """Each URL in a text, and each of its prefixes."""
    dotted = " ".join(word for word in text.split() if "." in word[:-1] or "//" in word)
    for url in set(_URL.findall(dotted)):
        bare = _bare_url(url)
        yield bare
        yield from (bare[: match.start()] for match in _URL_SEPARATOR.finditer(bare, 0, 300))


def _letters(text: str) -> bytes:
    """The text's letters and digits, case-folded."""
    letters = text.casefold() if text.isascii() else _WIDE_PUNCTUATION.sub("", text.casefold())
    return letters.encode(errors="replace").translate(None, _PUNCTUATION)
