"""The forms in which a store may hold a value that someone wants to find or erase."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable
from typing import NamedTuple

from otel_trajectory.model.record import PSEUDONYM
from otel_trajectory.redaction import dates, phones
from otel_trajectory.redaction.pseudonyms import Pseudonyms

_FULL_NAME = re.compile(r"[^\W\d_][^\s\d_,@]*(?:,? [^\W\d_][^\s\d_,@]*){1,5}")
_JOINED_MAILBOX = re.compile(r"([^\s@_-]+(?:[_-][^\s@_-]+)*)[_-]([^\s@_-]+@\S+)")
# Forms and file names drop a name's accents, and often its apostrophes too.
_LEFT_OUT = ("[\u0300-\u036f]", "[\u0300-\u036f'’]")
_UNSPACED_NAME = re.compile(r"[\u3400-\u9fff\uac00-\ud7af]{2,5}")


class StoredPart(NamedTuple):
    """A value or a part of one. It is stored as any of `texts`, or as a pseudonym with any of `digests`."""

    texts: frozenset[str]
    digests: frozenset[str]


StoredForm = tuple[StoredPart, ...]


def stored_forms(value: str, pseudonyms: Pseudonyms, redact: Callable[[str], str]) -> list[StoredForm]:
    """The whole value as the first form, and then each way to split it. See `Redactor.stored_forms`."""

    def part(text: str) -> StoredPart:
        texts = {text, plain := unicodedata.normalize("NFKC", text), *dates.spellings(plain)}
        texts |= phones.spellings(plain)
        digests = {digest for each in texts for digest in pseudonyms.digests(each)}
        if whole := PSEUDONYM.fullmatch(redacted := redact(text)):
            digests.add(whole["digest"])
        return StoredPart(frozenset({*texts, redacted}), frozenset(digests))

    splits = _splits(" ".join(unicodedata.normalize("NFKC", value).split()))
    return [(part(value),), *(tuple(map(part, parts)) for parts in splits)]


def _splits(value: str) -> list[list[str]]:
    """A name as given name and family name, an address as its lines, and a mailbox as a file name has it."""
    if email := _JOINED_MAILBOX.fullmatch(value):
        return [[*re.split("[_-]", email[1]), email[2]]]
    if _UNSPACED_NAME.fullmatch(value):
        return [[value[:length], value[length:]] for length in (1, 2) if length < len(value)]
    if _FULL_NAME.fullmatch(value):
        words = value.replace(",", "").split()
        splits = [words] if len(words) == 2 else [words, [words[0], words[-1]]]
        plain = (
            [re.sub(signs, "", unicodedata.normalize("NFD", word)) for word in split]
            for split in splits
            for signs in _LEFT_OUT
        )
        return list(map(list, dict.fromkeys(tuple(split) for split in (*splits, *plain) if all(split))))
    lines = [line for line in value.split(", ") if line]
    return [lines] if len(lines) > 1 else []
