"""What a built-in rule is, and the pieces that rules' patterns are made of.

A pattern has two uses. It finds candidates in decoded text, and it tells whether a whole record, encoded as
JSON, is worth a closer look. For the second it must still match when quotes and line breaks have gained
backslashes, so it spells those with the pieces below. Patterns are RE2's, and match UTF-8 byte by byte.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

START = r"(?:\b|_|\\[nrtbf])"
END = r"(?:\b|_)"
QUOTE = r"""\\*["'`]"""
BLANK = r"(?:[ \t]|\\+t)"
SPACE = r"(?:\s|\\+[nrtf])"

MASK = b"\0"
"""Stands in for each byte of a pseudonym while the text around it is searched."""


class Finding(NamedTuple):
    """A value to remove, in byte offsets. `label` is the name that gave it away, if one did."""

    start: int
    end: int
    kind: str
    label: str = ""


Confirm = Callable[[bytes, int, int], Finding | None]


class Rule(NamedTuple):
    """`confirm` is given the text and a match's offsets, and says what in or after the match is to go."""

    pattern: str
    confirm: Confirm


def always(kind: str) -> Confirm:
    return lambda text, start, end: Finding(start + text.startswith(b"_", start), end, kind)


def nothing_in(start: int, end: int) -> Finding:
    """A refusal that also tells the search to go on after `end`, where `None` lets it try a part again."""
    return Finding(start, end, "")


def before(text: bytes, position: int, length: int) -> bytes:
    return text[max(0, position - length) : position]
