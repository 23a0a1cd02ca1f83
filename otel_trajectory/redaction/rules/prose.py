"""Finds the value that belongs to a sensitive name in a sentence, in any language that the vocabulary has."""

from __future__ import annotations

import re
from collections.abc import Iterator

from otel_trajectory.redaction.rules import literals, looks, names
from otel_trajectory.redaction.rules.base import SensitiveValue
from otel_trajectory.redaction.rules.literals import Literal
from otel_trajectory.redaction.rules.mentions import NameInText
from otel_trajectory.redaction.rules.vocabulary import ABOUT, EVERYDAY, LINKS, QUALIFIERS, REFERENCES

_MAX_WORDS = 10
_MAX_GAP = 48
_SPACES = re.compile(r"(?:['’]s)?[ \t,，、)]{0,40}(?:\*\*)?")
# A run of a script without spaces, a colon or a dash. Any of them ties a name to what follows.
_TIE = re.compile(r"[\u3040-\ud7af]{1,20}|[:：＝–—→](?:\*\*)?(?:[ \t]{0,8}\r?\n){0,2}")
_PREDICATE_ENDING = re.compile(r"(?:e[dn]|ing|ly|[ai]ble|ive|[ae]nt|al|ary|ore|ect|ong|ue|ory|ous)\Z")
_OWNED = re.compile(r"(?i:\b(?:my|our|wi-?fi|mein|mon|mi|minha|mia|мой)) \Z")
_PREPOSITIONS = frozenset({"for", "in", "on", "at", "under", "of", "from", "user", "commit"})
_PASSPHRASE = re.compile(r"[a-z]{3,12}(?: [a-z]{3,12}){2,11}(?=[.!]?(?:\Z|\r?\n))")
_SENTENCE_END = re.compile(r"[.,!]?(?:\s*\Z|\r?\n)|[.,!] ")
_GAP_END = re.compile(r"\w{4}[.!?] |[。\0;{}<>]|[^:：\s]\s*\n")
_NUMBER_START = re.compile(
    r"(?<![A-Za-z\d])(?:[+(](?=[+(]?\d)|\d|[A-Z]|(?<= )[a-z]{3,9}(?= \d)|[a-z]{1,2}\d)"
)
_GOES_ON = re.compile(r"[A-Za-z\d%]|[.,]\d| (?:units|users|bytes|times|ms|USD|EUR)\b")
_VALUE_FIRST = re.compile(
    r"""(?<!\S)["'`]?([^\s"'`]{4,64})["'`]? (?:is|as|into|in|ist|est|es|é) (?:\w{2,8} ){1,3}\Z"""
)
_NUMBER_FIRST = re.compile(r"(?<![\w.+-])(\d(?:[ -]?\d){8,11}) ?[^\0-\x7f]{1,4} ?\Z")
_CAPITALISED = re.compile(
    r" ?(?:(?:de|van|von|da|del|der|la) )*(?!I\b)[^\W\d_a-z][^\s\d_,.;:|()\"<>&。，、\0]{0,30}"
)
_OF_A_NAMED_PERSON = re.compile(r"[A-Z]\w+ [A-Z]\w+['’]s \Z")
_OPENS_OTHER_TEXT = re.compile(r"(?:In|The|If|This|Please|Enter|Must|Not|(?i:string|str|varchar|optional))\b")
_ADDRESS_END = re.compile(r"(?<=\w{4})\. |\.\Z|[;|。&]| and |,? [\w ]{2,20}[:=]")


def in_sentence(mention: NameInText) -> Iterator[SensitiveValue]:
    if mention.category in ("birth_date", "person_name") and _OF_A_NAMED_PERSON.search(mention.before[-40:]):
        found = []  # a biography
    elif mention.category in looks.FORMATS:
        found = list(_formatted(mention))
    elif mention.category in names.SECRETS[:2]:
        found = list(_password(mention))
    else:
        link = re.compile(r" (?:is|ist|est|es|é|è) |[是为は]").match(mention.text, mention.end)
        found = list(name_or_address(mention, link.end())) if link else []
    if (
        not found
        and mention.category in ("secret", "pin")
        and (first := _VALUE_FIRST.search(mention.before[-90:]))
    ):
        start = mention.start - len(first.string) + first.start(1)  # "482913 is your verification code"
        found = list(mention.values(Literal(start, start + len(first[1]), mention.end), is_certain=False))
    if not found and mention.category == "phone" and not mention.name.isascii():  # the verb may come last
        number = _NUMBER_FIRST.search(mention.text, max(0, mention.start - 30), mention.start)
        found = list(mention.values(Literal(*number.span(1), mention.end))) if number else []
    return iter(found)


def name_or_address(mention: NameInText, position: int) -> Iterator[SensitiveValue]:
    """The capitalised words at `position`, or the address that starts there."""
    text, end = mention.text, position
    line = literals.line_at(text, position, 200)
    if looks.pseudonym_kind(mention.category) == "street_address":
        stop = _ADDRESS_END.search(text, position, line.end)
        end = stop.start() if stop else line.end
    else:
        while word := _CAPITALISED.match(text, end, line.end):
            end = word.end()
    value = text[position:end].rstrip(" ,")
    is_code = text.startswith(("(", "_"), end) or re.match(r"\.\w", text[end : end + 2]) or "(" in value
    if value and not is_code and not _OPENS_OTHER_TEXT.match(value):
        yield from mention.values(Literal(position, position + len(value), end))


def _formatted(mention: NameInText) -> Iterator[SensitiveValue]:
    """The first number or date after the name, unless the words between say that it is something else."""
    text = mention.text
    for start in _NUMBER_START.finditer(text, mention.end, mention.end + _MAX_GAP):
        gap = text[mention.end : start.start()]
        words = [word for word in names.words_of(gap) if word not in QUALIFIERS]
        if (
            _GAP_END.search(gap)
            or any(map(str.isdigit, words))
            or not REFERENCES.isdisjoint(set(words) - {"at", "us"})
        ):
            return
        value = looks.FORMATS[mention.category].match(text, start.start(), start.start() + 50)
        if (
            not value
            or _GOES_ON.match(text, value.end())
            or names.names_a_reference(gap.replace(" at ", " "))
        ):
            continue
        is_tied = not words or words[-1] in LINKS or not gap.isascii() or gap.rstrip().endswith(":")
        is_another_field = bool(words) and re.search(r"[,|\"'].*[:=]|=", gap)
        is_quantity = (
            words and mention.category == "phone" and re.fullmatch(r"[1-9]\d?(?:[ .]\d{3})+", value[0])
        )
        if not (is_another_field or is_quantity) and (
            is_tied or sum(map(str.isdigit, value[0])) >= 7 + (mention.category == "phone")
        ):
            yield from mention.values(Literal(*value.span(), value.end()))
        return


def _password(mention: NameInText) -> Iterator[SensitiveValue]:
    """The first word of the sentence that looks like a password. The less ties it, the more it must."""
    text, position = mention.text, mention.end
    is_owned = _OWNED.search(mention.before[-12:]) is not None
    is_tied, is_certain = True, mention.category == "secret" or (is_owned and mention.name == "pass")
    between: list[str] = []
    for _ in range(_MAX_WORDS):
        spaces = _SPACES.match(text, position)
        position = spaces.end() if spaces else position
        if tie := _TIE.match(text, position):
            position, is_tied = tie.end(), True
            continue
        if position == mention.end and mention.name.isascii():
            return
        literal = literals.literal_at(text, position)
        value = text[literal.start : literal.end]
        if not literal.quoted:
            value = value.rstrip("?*" if text.endswith("**", 0, position) else "?")
            literal = literal._replace(end=literal.start + len(value))
        if value.startswith("--"):  # the rest of a command
            return
        if not value or len(value) > 4000:
            yield from mention.values(literal, is_certain=False)
            return
        if _is_password(mention, literal, between, is_tied=is_tied, is_certain=is_certain):
            yield from mention._replace(category="secret").values(literal)
        elif between == ["is"] and (passphrase := _passphrase(mention, position)):
            yield from mention.values(passphrase)
        if text.startswith((".", "?", ";"), literal.end) or re.search(r"[=(]", value):
            return
        is_certain = is_certain and not (value.lower() in ABOUT and value != "reset" and not between)
        position, is_tied = literal.after, value.lower() in LINKS
        between.append(value.lower())


def _passphrase(mention: NameInText, position: int) -> Literal | None:
    """The rest of the sentence, if it is a few words that do not read as one."""
    words = _OWNED.search(mention.before[-12:]) and _PASSPHRASE.match(mention.text, position)
    if not words or any(word in EVERYDAY or _PREDICATE_ENDING.search(word) for word in words[0].split()[:2]):
        return None
    return Literal(*words.span(), words.end())


def _is_password(
    mention: NameInText, literal: Literal, between: list[str], *, is_tied: bool, is_certain: bool
) -> bool:
    text = mention.text
    value = text[literal.start : literal.end]
    if re.fullmatch(r"[^@\s]{1,64}@[\w.-]+\.[a-z]{2,}", value):
        return False
    if mention.name.lower() == "secret" and not between and re.fullmatch(r"[a-z][a-z\d._-]*", value):
        return False  # the name of a Kubernetes Secret
    if looks.is_like_a_password(value) and not value.isdigit():
        classes = looks.character_classes(value)
        if is_tied and (between or is_certain or mention.name != "pass" or text[mention.end] != " "):
            return is_certain or looks.is_generated(value) or (classes >= 3 and len(value) >= 8)
        is_named = not between or between[-1] in REFERENCES or between[-1] in _PREPOSITIONS
        return (
            not is_named and classes >= 3 and (looks.is_generated(value) or (is_certain and len(value) >= 8))
        )
    if not (is_tied and is_certain):
        return False
    ends_sentence = (
        _SENTENCE_END.match(text, literal.after) or not text[literal.after : literal.after + 2].isascii()
    )
    if value.isdigit():
        return len(value) >= 6 or (len(value) >= 4 and bool(between and ends_sentence))
    if literal.quoted:
        is_code = text[literal.start - 1] == "`" or not value[:1].isalnum()
        return len(value) >= 4 and not is_code and literal.after > literal.end and len(between) < 5
    if looks.is_slug(value):
        if not between and names.words_of(value)[0] in ABOUT:  # as in "the password field_01"
            return False
        is_stated = len(between) < 5 and re.search(r"\d|-.*-.*-" if between else r"[a-z]_?\d{2,4}\Z", value)
        return bool(is_stated or (ends_sentence and "_" in value and _OWNED.search(mention.before[-12:])))
    # In "the password is hashed", a word may as well be the sentence going on.
    if not (ends_sentence and value.isalpha() and len(between) == 1 and len(value) >= 7):
        return False
    if value.istitle() and _OWNED.search(mention.before[-12:]):
        return True
    return (
        between[0] in ("is", "was") and "pass" in mention.name.lower() and not _PREDICATE_ENDING.search(value)
    )
