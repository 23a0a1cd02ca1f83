"""Turns values into passages of text for a judge: decoded, without blobs, with repeats and cuts marked."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from typing import Any

from otel_trajectory.model.json_values import leaves, parsed, to_json, to_text

Note = Callable[[str], str]
"""Marks words as ours, in a way that a run's own text cannot imitate."""

_BLOB = re.compile(r"(?<![A-Za-z0-9+/])(?=[A-Za-z+/]{0,40}\d)[A-Za-z0-9+/]{240,}={0,2}")
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
# A line, or a piece of a long one that ends between words if it can.
_LINE = re.compile(r"[^\n]{1,160}[^\n, ]{0,40}[, ]?\n?|\n")
_VALUE = re.compile(r"[A-Za-z_-]{0,24}\d[\w.-]*\w")  # a number or an id
_MIN_REPEAT = 160  # characters; a shorter one is cheaper to repeat than to point to
_MIN_CUT = 80
_MAX_DEPTH = 16


def as_text(value: Any, depth: int = 0) -> str:
    """A value as compact JSON, except that text in it which has lines or JSON of its own is not escaped."""
    value = parsed(value)
    is_nested = isinstance(value, dict | list) and depth < _MAX_DEPTH
    if not is_nested or not any(_needs_escapes(leaf) for _, leaf in leaves(value)):
        return _COLOUR.sub("", to_text(value)).replace("\r\n", "\n").strip("\n")
    if isinstance(value, list):
        return "\n".join(f"- {as_text(item, depth + 1)}" for item in value)
    plain = {
        key: item for key, item in value.items() if not any(_needs_escapes(x) for _, x in leaves([item]))
    }
    blocks = [f"{key}: {as_text(item, depth + 1)}" for key, item in value.items() if key not in plain]
    return "\n".join([to_json(plain), *blocks] if plain else blocks)


def _needs_escapes(leaf: Any) -> bool:
    return isinstance(leaf, str) and ("\n" in leaf or '"' in leaf)


def values_in(texts: Iterable[str]) -> frozenset[str]:
    """The numbers and ids in some texts."""
    return frozenset(found for text in texts for found in _VALUE.findall(text) if len(found) > 2)


class Shortener:
    """Shortens the passages of one transcript, in order. A cut spares lines that hold one of `values`."""

    def __init__(self, note: Note, values: frozenset[str] = frozenset()) -> None:
        self._note, self._values = note, values
        self._shown: list[str | None] = []  # every line so far, with `None` for each break between them
        self._places: dict[str, tuple[int, str]] = {}  # a line's position there, and where it was shown

    def shorten(self, text: str, place: str, limit: int | None) -> str:
        """The passage without what was shown before, and cut to about `limit` characters."""
        text = _BLOB.sub(lambda blob: self._note(f"{len(blob[0]):,} characters of encoded data"), text)
        lines = list(self._without_repeats(_LINE.findall(text)))
        if limit is not None and sum(map(len, lines)) > limit + _MIN_CUT:
            lines = list(self._cut(lines, limit))
        for position, line in enumerate(lines, len(self._shown)):
            self._places[line] = position, place
        self._shown += [*lines, None]
        return "".join(lines).rstrip()

    def _without_repeats(self, lines: list[str]) -> Iterator[str]:
        start = 0
        while start < len(lines):
            position, place = self._places.get(lines[start], (None, ""))
            stop = start
            while position is not None and stop < len(lines) and self._shown[position] == lines[stop]:
                position, stop = position + 1, stop + 1
            # Half a line, such as some of a call's arguments, would be hard to put together again.
            is_whole = start == 0 or lines[start - 1].endswith("\n")
            reached = stop
            while start < stop < len(lines) and not lines[stop - 1].endswith("\n"):
                stop -= 1
            if is_whole and sum(map(len, lines[start:stop])) >= _MIN_REPEAT:
                yield self._note(f"as in {place}, from “{lines[start].strip()[:30]}”") + "\n"
            else:
                stop = max(reached, start + 1)
                yield from lines[start:stop]
            start = stop

    def _cut(self, lines: list[str], limit: int) -> Iterator[str]:
        """The start, the end, and the lines in between that the agent took a value from."""
        kept: set[int] = set()
        numbers = range(len(lines))
        used = (n for n in numbers if not self._values.isdisjoint(_VALUE.findall(lines[n])))
        for candidates in (numbers, reversed(numbers), used):
            room = limit // 2
            for number in (n for n in candidates if n not in kept):
                kept.add(number)
                if (room := room - len(lines[number])) <= 0:
                    break
        for is_kept, group in groupby(numbers, kept.__contains__):
            stretch = [lines[number] for number in group]
            size = sum(map(len, stretch))
            yield from (
                stretch if is_kept or size < _MIN_CUT else [self._note(f"cut {size:,} characters") + "\n"]
            )
