"""A sensitive name where it stands in a text, and the test of a value that is found for it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from otel_trajectory.redaction.rules import looks, names
from otel_trajectory.redaction.rules.base import SensitiveValue, skip_over, text_before
from otel_trajectory.redaction.rules.literals import SCHEME, Literal
from otel_trajectory.redaction.rules.vocabulary import Category

_LETTER = "A-Za-z\u00c0-\u024f\u0400-\u04ff\u1e00-\u1eff"
# Matched against the reversed text, because a search for the start would try every offset.
_NAME_START = re.compile(rf"[{_LETTER}\d_.-]*")
_NAME_END = re.compile(rf"(?:[{_LETTER}\d]|[_.-]+(?=[{_LETTER}\d])){{0,60}}")
_UNSPACED_END = re.compile("号码|號碼|号|番号|번호|")
# A match of `names.NAME` may have some of what stands before and after the name.
_CORE = re.compile(
    rf"[\W_]?((?i:auth|pass)\w*(?= (?!phrase|code))|(?:[{_LETTER}\d]|[ _.'-](?=[{_LETTER}\d]))+"
    rf"|[^\0-\x7f]+(?: [^\0-\x7f]+)*)"
)
_MAX_REREAD_LENGTH = 200


class NameInText(NamedTuple):
    """A sensitive name at `start` and `end` in `text`. `before` is what precedes it on its line."""

    text: str
    start: int
    end: int
    name: str
    category: Category
    before: str

    def values(self, literal: Literal, *, is_certain: bool = True) -> Iterator[SensitiveValue]:
        """The literal as what is to be replaced, if it looks the part. An uncertain place asks more of it."""
        category, start = self.category if is_certain else names.less_certain(self.category), literal.start
        if category in names.SECRETS and (scheme := SCHEME.match(self.text, start, literal.end)):
            category, start = "secret", scheme.end()
        value = self.text[start : literal.end]
        if looks.fits(category, value, self.name):
            kind = looks.pseudonym_kind(category)
            for first, last in looks.parts_of(category, value):
                yield SensitiveValue(start + first, start + last, kind, self.name)
        elif len(value) > _MAX_REREAD_LENGTH and not literal.quoted:
            yield skip_over(start, literal.end)

    def is_code(self, literal: Literal) -> bool:
        return not literal.quoted and looks.is_code(self.text[literal.start : literal.end], in_code=False)


def mention_at(text: str, start: int, end: int) -> NameInText | None:
    """The whole name around a match of `names.NAME`, if it is a sensitive one."""
    if not (core := _CORE.match(text, start, end)):
        return None
    start, end = core.span(1)
    if not _matched(_NAME_END, text, start):
        end += len(_matched(_UNSPACED_END, text, end))
    else:
        start -= len(_matched(_NAME_START, text_before(text, start, 60)[::-1], 0).rstrip(".-"))
        end += len(_matched(_NAME_END, text, end))
    name, before = text[start:end], text_before(text, start, 160).rpartition("\n")[2]
    category = names.category_of(name)
    if name in ("key", "sig", "signature") and before.endswith(("?", "&")):
        category = "generated_secret"
    elif name == "Street" and before[-2:-1].isalpha():  # the name of one
        category = None
    elif category == "maybe_secret" and (word := re.search(r"(\w+) \Z", before[-16:])):  # "next page token"
        category = category if names.category_of(f"{word[1].lower()} {name}") else None
    return NameInText(text, start, end, name, category, before) if category else None


def _matched(pattern: re.Pattern[str], text: str, position: int) -> str:
    match = pattern.match(text, position)
    return match[0] if match else ""
