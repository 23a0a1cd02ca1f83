"""Finds where a value ends: a quoted string, a list of them, or a word without quotes."""

from __future__ import annotations

import functools
import re
from typing import NamedTuple

QUOTE = r"""\\{0,15}+["'`]"""
OPENS_STRING = rf"(?=[bru@]?{QUOTE})"
SCHEME = re.compile(r"(?i:bearer|basic|token|api-?key|bot|negotiate|ntlm|oauth|ssws|jwt) +(?=[^\s\"'])")

_OPENING_QUOTE = re.compile(r"""[bru@]?(\\{0,15}+)("{3}|'{3}|["'`])|[“„‘「«] ?""")
_TYPOGRAPHIC_QUOTE = "[“”‘’」]| ?»"
_WIDE = "\u2010-\u206f\u3000-\ud7af\uff00-\uffef"
# A quote is part of a word only where more of the word follows it.
_INNER = rf"""[^\s"'`\\<&,;\0{_WIDE}]|\\++(?!["'])|["'`](?=[\w!#$%&*@^~])(?<![(=\[,].)|<(?!/|br)"""
_WORD = re.compile(rf"""(?:{_INNER}|[&,;](?![\w. -]{{1,40}}=|[\w.-]{{1,40}}:|[\s"'\\\0]|\Z))*+""")
_WHOLE_WORD = re.compile(rf"(?:{_INNER}|[&,;])*+")
_REST_OF_LINE = re.compile(r"""[^\r\n"\\\0]*""")
_NEXT_ITEM = re.compile(r"\s{0,80},\s{0,80}")


class Literal(NamedTuple):
    """The offsets of a value without its quotes, and the offset after the closing quote."""

    start: int
    end: int
    after: int
    quoted: bool = False


def quoted_at(text: str, position: int) -> Literal | None:
    """The string that opens at `position`. It closes at the same depth of escaping, or is cut short."""
    if not (opening := _OPENING_QUOTE.match(text, position)):
        return None
    start, depth, doubled = opening.end(), len(opening[1] or ""), -1
    for stop in _stops(opening[2]).finditer(text, start):
        if stop[2] is not None or (stop[1] is not None and len(stop[1]) < depth):
            return Literal(start, stop.start(), stop.start(), True)
        if opening[2] == "'" and (text.startswith("''", stop.end() - 1) or stop.start() == doubled):
            doubled = stop.end() if stop.start() != doubled else -1  # as YAML and SQL escape a quote
        elif stop[1] is not None and len(stop[1]) % (2 * depth + 2) == depth:
            return Literal(start, stop.end(1) - depth, stop.end(), True)
    return Literal(start, len(text), len(text), True)


@functools.cache
def _stops(quote: str | None) -> re.Pattern[str]:
    line_end = r"\Z" if quote and len(quote) == 3 else r"\r?\n|\Z"
    # A run of backslashes is always consumed whole, so that it is read once.
    return re.compile(rf"(\\*+)(?:{quote or _TYPOGRAPHIC_QUOTE})|\\++|({line_end})")


def word_at(text: str, position: int, *, whole: bool = False) -> Literal:
    """The word at `position`. Unless `whole`, it ends before the next pair and a sentence's punctuation."""
    match = (_WHOLE_WORD if whole else _WORD).match(text, position)
    word = match[0] if match else ""
    if not whole:
        unopened = "".join(closing for opening, closing in ("()", "[]", "{}") if opening not in word)
        word = word.rstrip(unopened + ".,:;")
    return Literal(position, position + len(word), position + len(word))


def line_at(text: str, position: int, limit: int) -> Literal:
    """The rest of the line, or of the string that it is in, up to `limit` characters."""
    match = _REST_OF_LINE.match(text, position, position + limit)
    end = position + len(re.split(r" #|'(?!\w)", match[0] if match else "")[0].rstrip())
    return Literal(position, end, end)


def literal_at(text: str, position: int) -> Literal:
    return quoted_at(text, position) or word_at(text, position)


def quoted_items(text: str, position: int) -> list[Literal]:
    """The strings that follow one another from `position`, with commas between them."""
    items = []
    while item := quoted_at(text, position):
        items.append(item)
        if not (comma := _NEXT_ITEM.match(text, item.after)):
            break
        position = comma.end()
    return items
