"""The types of the built-in rules, and shared pattern fragments.

A pattern has two uses. It finds candidates in decoded text, and it tells whether a whole record, encoded as
JSON, needs redacting at all. For the second it must still match when quotes and line breaks have gained
backslashes, so it uses the fragments below for those. Patterns are RE2's, and match UTF-8 byte by byte.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import AnyStr, NamedTuple

START = r"(?:\b|_|\\[nrtbf])"
END = r"(?:\b|_)"
QUOTE = r"""\\*["'`]"""
BLANK = r"(?:[ \t]|\\+t)"
SPACE = r"(?:\s|\\+[nrtf])"

MASK = b"\0"
"""Stands in for each byte of a pseudonym while the text around it is searched."""


class SensitiveValue(NamedTuple):
    """A value to replace. `name` is the key or variable that identified it, if any."""

    start: int
    end: int
    kind: str
    name: str = ""


Validator = Callable[[bytes, int, int], SensitiveValue | None]


class Rule(NamedTuple):
    """A pattern for one format, and a function of the text and a match's offsets that validates it.

    The function returns the value to replace, in or after the match, or `None` to reject the candidate.
    """

    pattern: str
    validate: Validator


class StructureRule(NamedTuple):
    """A pattern for a name or a command, and a function that reads the text around a match for its values.

    Its offsets are in characters. It may look only a bounded way from the match, unless it then yields a
    value or `skip_over` for what it read, which keeps the time linear.
    """

    pattern: str
    read: Callable[[str, int, int], Iterable[SensitiveValue]]


def whole_match(kind: str) -> Validator:
    """A validator that accepts every match."""
    return lambda text, start, end: SensitiveValue(start + text.startswith(b"_", start), end, kind)


def skip_over(start: int, end: int) -> SensitiveValue:
    """A rejection that makes the search resume at `end`. After `None` it retries inside a short match."""
    return SensitiveValue(start, end, "")


def text_before(text: AnyStr, position: int, length: int) -> AnyStr:
    return text[max(0, position - length) : position]
