"""The words in which two texts differ, with just enough around them to read them by."""

from __future__ import annotations

import re
from collections.abc import Callable
from itertools import groupby
from typing import NamedTuple

from otel_trajectory.analysis.alignment import align_keys
from otel_trajectory.analysis.rewording import UNSPACED
from otel_trajectory.model.record import PSEUDONYM

_WORD = re.compile(rf"\s*(?:{PSEUDONYM.pattern}|[^\W{UNSPACED}]+(?:[-.,'’][^\W{UNSPACED}]+)*|\S)|\s+")
_MIN_COMPARED, _MAX_COMPARED = 4000, 120_000  # characters, from the first difference on


class Stretch(NamedTuple):
    text: str
    changed: bool = False


Sides = tuple[list[Stretch], list[Stretch]]


def changed_stretches(old: str, new: str, context: int, room: int | None = None) -> Sides:
    """Each text in stretches. What both share is cut, with `…`, to `context` characters beside a change.

    If only `room` characters of each will be shown, texts that differ throughout are compared only that far.
    """
    if old == new:
        return [Stretch(old)], [Stretch(new)]
    from rapidfuzz.distance import Postfix, Prefix  # slow to import, and `show` loads this module too

    shared = Prefix.similarity(old, new)
    start = max(old.rfind(" ", 0, shared), old.rfind("\n", 0, shared), shared - 100, 0)
    enough = max(3 * (room or _MAX_COMPARED) // 2, _MIN_COMPARED)
    if room and min(len(old), len(new)) - Postfix.similarity(old, new) > start + enough:
        sides = _stretches(old, new, range(start, start + enough), context)
        rests = (len(text) - start - enough for text in (old, new))
        if all(
            sum(len(each.text) for each in side) - rest > room
            for side, rest in zip(sides, rests, strict=True)
        ):
            return sides
    return _stretches(old, new, range(start, start + _MAX_COMPARED), context)


def _stretches(old: str, new: str, compared: range, context: int) -> Sides:
    """Whatever follows the `compared` characters counts as one word."""
    a, b = ([word[0] for word in _WORD.finditer(text, compared.start, compared.stop)] for text in (old, new))
    # Spacing is marked only where nothing else differs.
    key: Callable[[str], str] = (
        str if "".join("".join(a).split()) == "".join("".join(b).split()) else str.lstrip
    )
    positions = align_keys([([*map(key, a)], [*map(key, b)])], range(len(a)), range(len(b)))
    rows = [("" if i is None else a[i], "" if j is None else b[j]) for i, j in positions]
    head, rests = old[: compared.start], (old[compared.stop :], new[compared.stop :])
    rows = [row for row in [(head, head), *rows, rests] if any(row)]
    groups = [(differs, [*group]) for differs, group in groupby(rows, lambda row: key(row[0]) != key(row[1]))]
    sides: Sides = [], []
    for position, (differs, group) in enumerate(groups):
        before, after = context * (position > 0), context * (position < len(groups) - 1)
        for side, words in zip(sides, zip(*group, strict=True), strict=True):
            if text := "".join(words):
                side.append(Stretch(text if differs else _elided(text, before, after, context), differs))
    return sides


def _elided(text: str, head: int, tail: int, slack: int) -> str:
    if len(text) <= head + tail + slack:
        return text
    opening, ending = text[:head], text[len(text) - tail :]
    return " ".join(
        filter(None, [opening.rpartition(" ")[0] or opening, "…", ending.partition(" ")[2] or ending])
    )
