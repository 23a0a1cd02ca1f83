"""Splits a key or a variable's name into words, and tells from them what kind of value it holds."""

from __future__ import annotations

import functools
import re
import unicodedata
from collections.abc import Iterator, Sequence

from otel_trajectory.redaction.rules import vocabulary
from otel_trajectory.redaction.rules.base import QUOTE, SPACE, START
from otel_trajectory.redaction.rules.vocabulary import Category

SECRETS: tuple[Category, ...] = ("secret", "maybe_secret", "generated_secret")
"""From the most certain to the least."""

OF_A_PERSON = frozenset({"person_name", "birth_date", "ssn", "cn_id", "id_number"})
"""Where one of these stands, the fields beside it describe a person."""

COMMAND_KEYS = ("command", "cmd", "argv")
"""The keys of lists that are the words of one command."""

_MAX_NAME_LENGTH = 80
_MAX_PHRASE_WORDS = 4
_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_WORD = re.compile(r"\d+|[^\W\d_]+")
_ACCENT = re.compile("[\u0300-\u036f]")
# Scripts in which a word has no space, or has an ending, between it and the next.
_UNSPACED = re.compile("[\u0600-\u0e7f\u3040-\ud7af]")
_UNSPACED_QUALIFIER = re.compile(r"(?:号码|號碼|号|番号|번호)?[\W\d_]*")
_UNSPACED_REFERENCE = re.compile(r"(?:订单号?|单号|流水号|编号|条码|大小|注文番号|주문번호)[是为は]?\W*\Z")
_CONTROL = re.compile(r"(?i:input|field|text ?box|box|form)|\[(?:type|name|id)\b|@\w+=")
_LESS_CERTAIN: dict[Category, Category] = {
    "secret": "maybe_secret",
    "person_name": "maybe_name",
    "street_address": "maybe_address",
}
_FILLERS = frozenset({"is", "was", "number", "num", "no", "nr", "of", "n"})

_PHRASES = {phrase: category for category, names in vocabulary.NAMES.items() for phrase in names.split(", ")}
_UNSPACED_PHRASES = {phrase: category for phrase, category in _PHRASES.items() if _UNSPACED.match(phrase)}


def _without_accents(text: str) -> str:
    if text.isascii():
        return text
    return unicodedata.normalize("NFC", _ACCENT.sub("", unicodedata.normalize("NFD", text)))


def words_of(name: str) -> list[str]:
    """The words of `dbPassword2` or `DB_PASSWORD_2`, in lower case and without accents."""
    return _WORD.findall(_WORD_BREAK.sub(" ", _without_accents(name)).lower())


_CATEGORIES = {"".join(words_of(phrase)): category for phrase, category in _PHRASES.items()}


def category_of(name: str) -> Category | None:
    """The category of sensitive value that a key or variable of this name holds, if any."""
    return _category_of(name[-_MAX_NAME_LENGTH:])


@functools.lru_cache(maxsize=4096)
def _category_of(name: str) -> Category | None:
    words = words_of(name)
    for category, before, after in _phrases_in(name, words):
        if (before and before[0] in vocabulary.NEGATIONS) or not vocabulary.ABOUT.isdisjoint(after):
            return None
        if category in SECRETS[1:] and before and before[-1] in vocabulary.NOT_CREDENTIALS:
            return None
        if words[-1] == "key" and category == "generated_secret" and not before:
            return None
        if name.isupper() and before and category in SECRETS[1:]:  # an environment variable
            category = "secret" if words[len(before)] == "pass" else "maybe_secret"
        if all(word in vocabulary.QUALIFIERS or (word.isdigit() and len(word) < 4) for word in after):
            return category
        if category in SECRETS[:2]:  # an unknown word after it makes it one step less certain
            return (
                category if name.isupper() and category != "secret" else SECRETS[SECRETS.index(category) + 1]
            )
    return None


def _phrases_in(name: str, words: list[str]) -> Iterator[tuple[Category, list[str], list[str]]]:
    """Each known phrase with the words before and after it. The most telling comes first."""
    found = []
    for end in range(len(words), 0, -1):
        for start in range(max(0, end - _MAX_PHRASE_WORDS), end):
            phrase = "".join(words[start:end])
            category = _CATEGORIES.get(phrase)
            if (
                not category
                and phrase.endswith("s")
                and phrase != "keys"
                and (phrase != "tokens" or not start)
            ):
                category = _CATEGORIES.get(phrase[:-1])
            if not category and start == end - 1 and phrase.endswith(vocabulary.GLUED):
                category = "secret"
            if category:
                found.append((category, words[:start], words[end:]))
                break
    yield from sorted(found, key=lambda each: (each[0] == "generated_secret", each[0] == "maybe_secret"))
    for phrase, category in _UNSPACED_PHRASES.items() if _UNSPACED.search(name) else ():
        if phrase in name:
            rest = name.rpartition(phrase)[2]
            yield category, [], [] if _UNSPACED_QUALIFIER.fullmatch(rest) else [rest]


def categories_of(keys: Sequence[str], owner: str = "") -> list[Category | None]:
    """The category of each key of one object or table. `owner` is the key that holds the object."""
    categories = [category_of(key) for key in keys]
    plain = [_category_in_a_person(key[-_MAX_NAME_LENGTH:]) for key in keys]
    if not any(plain):
        return categories
    last = "".join(words_of(owner[-_MAX_NAME_LENGTH:])[-1:]).removesuffix("s")
    is_person = last in vocabulary.PEOPLE or not OF_A_PERSON.isdisjoint(categories)
    is_person = is_person or category_of(owner) == "maybe_address"
    is_address = "street_address" in categories or (owner.lower() == "address" and "line1" in keys)
    return [
        category or (own if is_person or (is_address and own != "maybe_name") else None)
        for category, own in zip(categories, plain, strict=True)
    ]


@functools.lru_cache(maxsize=4096)
def _category_in_a_person(key: str) -> Category | None:
    return vocabulary.IN_A_PERSON.get("".join(words_of(key)))


def category_of_label(label: str) -> Category | None:
    """The category of the value that goes into a form's field, from its label or its selector."""
    return category_of(_CONTROL.sub("", label))


def less_certain(category: Category) -> Category:
    """The category that asks more of a value's look, for a place that only may hold the name's value."""
    return _LESS_CERTAIN.get(category, category)


def is_about(key: str) -> bool:
    """Whether a key inside a secret's object only describes it, as `type` and `expires_at` do."""
    return not vocabulary.ABOUT.isdisjoint(words_of(key[-_MAX_NAME_LENGTH:])[-1:])


def is_phrase(text: str) -> bool:
    """Whether the text is nothing but a name for a sensitive value, as the label `Password` is."""
    return text in _UNSPACED_PHRASES or "".join(words_of(text)) in _CATEGORIES


def mentions_a_secret(text: str) -> bool:
    """Whether an identifier has a word such as `password` or `key` among its own."""
    return any(category in SECRETS for category, _, _ in _phrases_in(text, words_of(text)))


def names_a_reference(text: str) -> bool:
    """Whether a key, or the text before a number, marks it as an order number, a size or the like."""
    text = re.split(r"[\n,;]|\. [A-Z]", text[-40:])[-1]
    words = [word for word in words_of(text) if word not in _FILLERS]
    return bool(words and words[-1] in vocabulary.REFERENCES) or _UNSPACED_REFERENCE.search(text) is not None


def _pattern_of(phrase: str) -> str:
    """A pattern for the phrase with any joints between its words, and with or without its accents."""
    spellings = {phrase, _without_accents(phrase)}
    if not phrase.isascii():  # RE2 sees bytes here, so it knows only the case of ASCII letters
        spellings |= {phrase.capitalize(), phrase.upper()}
    return "|".join(sorted(spelling.replace(" ", "[ _.'-]?") for spelling in spellings))


def _name_pattern() -> str:
    # These are in too much harmless text to look at each, so they have narrower patterns below.
    common = ("key", "token", "auth", "pass", "nif")
    # In this order RE2 shares their prefixes, which keeps its states small, and tries the longer one first.
    phrases = sorted(set(_PHRASES) - set(common), reverse=True)
    latin = [phrase for phrase in phrases if phrase[0] < "\x80"]
    words = "|".join(map(_pattern_of, latin))
    joined = {
        spelling.title().replace(" ", "") for each in latin for spelling in (each, _without_accents(each))
    }
    camel_case = "|".join(sorted(joined, reverse=True))
    glued, end = "|".join(vocabulary.GLUED), "(?:[^A-Za-z]|[A-Z][a-z]|$)"
    qualifiers = rf"(?:[_.-]?(?i:{'|'.join(sorted(vocabulary.QUALIFIERS))}|\d+))*"
    long_value = rf" ?[:=,]{SPACE}*(?:{QUOTE})?[\w+/=-]{{16}}"
    closing = rf"(?:{QUOTE})?\]?"
    return "|".join(
        (
            rf"(?:{START}(?i:{words})|{camel_case}|(?i:{glued}))[sS]?{end}",
            rf"(?i:{'|'.join(_pattern_of(phrase) for phrase in phrases if phrase not in latin)})",
            rf"(?:{START}(?:TOKEN|NIF)|_(?:KEY|PASS|AUTH)|[ \"'_]nif){end}",
            rf"(?:{START}(?i:token)|Token){qualifiers}(?:\b|s:|$)",
            rf"(?:{START}(?i:auth|pass)|Auth|Pass){qualifiers}{closing}(?: ?[:=>,|]| is | [^\s\\]*\d)",
            rf"(?:{START}(?i:token)|Token|[_.-](?i:key)|Key)[\w-]*{closing}{long_value}",
            r"[?&](?:key|sig|signature)=",
        )
    )


NAME = _name_pattern()
"""Matches in every name that `category_of` knows, and in some that it does not."""


def _common_word_pattern() -> str:
    """A pattern for a JSON string that has one of the common words, whose value may stand anywhere near it.

    `key` alone says nothing. Nor does `tokens` after another word, or over an object of counts.
    """
    words, rest = "Token|Auths?|Pass(?:e?s)?", r"[ _.\dA-Z-][\w .-]*"
    after_another = rf"[\w .-]*(?:[ _.\d-](?i:{words}|key)|[a-zA-Z](?:{words}|Key))"
    return (
        rf"{QUOTE}(?:(?:(?i:{words})|{after_another})(?:{rest})?|(?i:key|tokens){rest}){QUOTE}"
        rf"|{QUOTE}(?i:tokens){QUOTE}(?:[,\]}}]|: ?(?:[^{{\d ]|\{{[^}}]*: ?[^\d ]))"
    )


UNNAMED_FIELDS = (
    rf"SecureString|line1{QUOTE}:|,{SPACE}*{QUOTE}-[pPaw]"
    rf"|(?i:{'|'.join(sorted(vocabulary.PEOPLE))})s?{QUOTE}:{SPACE}*[\[{{]"
    rf"|(?:{'|'.join(COMMAND_KEYS)}){QUOTE}:{SPACE}*\["
    rf"|{_common_word_pattern()}"
)
"""Matches where only the structure of JSON shows a field to be sensitive, as a person does a `name`.

JSON in which no pattern matches is not walked, so whatever `json_fields` can find must match one.
"""
