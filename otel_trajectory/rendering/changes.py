"""The words in which two texts differ, with just enough around them to read them by."""

from __future__ import annotations

import re
from collections.abc import Callable
from itertools import groupby
from os.path import commonprefix
from typing import NamedTuple

from otel_trajectory.analysis.alignment import align_keys
from otel_trajectory.analysis.rewording import UNSPACED
from otel_trajectory.model.record import PSEUDONYM

_WORD = re.compile(rf"\s*(?:{PSEUDONYM.pattern}|[^\W{UNSPACED}]+(?:[-.,'’][^\W{UNSPACED}]+)*|\S)|\s+")
_MAX_WORDS = 20_000  # from the first difference on; no page shows more


class Stretch(NamedTuple):
    text: str
    changed: bool = False


def changed_stretches(old: str, new: str, context: int) -> tuple[list[Stretch], list[Stretch]]:
    """Each text in stretches. What both share is cut, with `…`, to `context` characters beside a change."""
    if old == new:
        return [Stretch(old)], [Stretch(new)]
    shared = len(commonprefix([old, new]))  # noqa: RUF071  (these are not paths)
    start = max(old.rfind(" ", 0, shared), old.rfind("\n", 0, shared), shared - 100, 0)
    (a, rest_a), (b, rest_b) = _words(old, start), _words(new, start)
    # Spacing is marked only where nothing else differs.
    key: Callable[[str], str] = str if "".join(old.split()) == "".join(new.split()) else str.lstrip
    positions = align_keys([([*map(key, a)], [*map(key, b)])], range(len(a)), range(len(b)))
    rows = [("" if i is None else a[i], "" if j is None else b[j]) for i, j in positions]
    rows = [row for row in [(old[:start], old[:start]), *rows, (rest_a, rest_b)] if any(row)]
    groups = [(differs, [*group]) for differs, group in groupby(rows, lambda row: key(row[0]) != key(row[1]))]
    sides: tuple[list[Stretch], list[Stretch]] = [], []
    for position, (differs, group) in enumerate(groups):
        before, after = context * (position > 0), context * (position < len(groups) - 1)
        for side, words in zip(sides, zip(*group, strict=True), strict=True):
            if text := "".join(words):
                side.append(Stretch(text if differs else _elided(text, before, after, context), differs))
    return sides


def _words(text: str, start: int) -> tuple[list[str], str]:
    """The words from `start`, each with the space before it, and whatever follows the last that is taken."""
    words = [match[0] for match, _ in zip(_WORD.finditer(text, start), range(_MAX_WORDS), strict=False)]
    return words, text[start + sum(map(len, words)) :]


def _elided(text: str, head: int, tail: int, slack: int) -> str:
    if len(text) <= head + tail + slack:
        return text
    opening, ending = text[:head], text[len(text) - tail :]
    return " ".join(
        filter(None, [opening.rpartition(" ")[0] or opening, "…", ending.partition(" ")[2] or ending])
    )
