"""Whether a number is simple arithmetic on the numbers at hand, and whether that is more than chance.

Enough operands and operations reach any number. So the search widens in rounds, from what the agent has just
said to all that it has lately seen. Once a round reaches the number, the same search is tried on the number's
neighbours: the share of those that it reaches is the chance that an invented number would have passed.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from functools import cached_property
from itertools import islice
from typing import Any

from otel_trajectory.analysis.grounding.figures import Figures, Priced, named_in
from otel_trajectory.analysis.grounding.numerals import readings
from otel_trajectory.analysis.grounding.specifics import Specific
from otel_trajectory.analysis.grounding.sums import Operands, Sums

_NEIGHBOURS = [offset for size in (1, 2, 3, 4, 6, 7, 8, 9, 11, 13) for offset in (size, -size)]
_SOURCES_AT_HAND = 24
_STATED_AT_HAND = 60
_THINGS_AT_HAND = 300


class _Source:
    def __init__(self, value: Any) -> None:
        self._value = value

    @cached_property
    def figures(self) -> Figures:
        return Figures(self._value)


class Worksheet:
    """The numbers at hand: those that the agent has stated, and those in the goal and the latest sources."""

    def __init__(self) -> None:
        self._stated: deque[float] = deque(maxlen=_STATED_AT_HAND)
        self._standing: list[_Source] = []
        self._recent: deque[_Source] = deque(maxlen=_SOURCES_AT_HAND)
        self._statement = self._request = ""
        self._named: list[Priced] | None = None

    def see(self, value: Any, *, standing: bool = False) -> None:
        """Note a source, which is read only if a sum calls for it. A standing one stays in reach."""
        (self._standing if standing else self._recent).append(_Source(value))

    def hear(self, request: str) -> None:
        """Note the user's latest words, which may say which things to add up and how many of each."""
        self._request = request

    def begin(self, statement: str) -> None:
        self._statement, self._named = statement, None

    def state(self, specific: Specific) -> None:
        self._stated.append(readings(specific.value)[0].value)

    def _sources(self) -> list[Figures]:
        return [source.figures for source in (*reversed(self._recent), *reversed(self._standing[-3:]))]

    def could_be_a_count(self, specific: Specific) -> bool:
        value, grain = readings(specific.value)[0]
        return grain == 1 and value <= len(self._recent) + sum(source.items for source in self._sources())

    def chance(self, specific: Specific, following: Sequence[Specific]) -> float | None:
        """`None` if no sum gives the number, or else the share of its neighbours that some sum gives too.

        `following` are the sourced numbers right after it, as a total may come before its parts.
        """
        value, grain = readings(specific.value)[0]
        after = [readings(each.value)[0].value for each in following]
        sources = self._sources()
        if self._named is None:
            things = list(islice((thing for source in sources for thing in source.priced), _THINGS_AT_HAND))
            self._named = named_in(self._statement, things) or named_in(self._request, things)
        operands = Operands(specific, list(reversed(self._stated)), after, self._named, sources)
        target = round(value / operands.unit)
        spacing = max(1, round((1 if value >= 20 else min(grain, 1)) / operands.unit))
        tried: list[Sums] = []
        for sums in operands.ratios() if specific.kind == "percentage" else operands.sums():
            tried.append(sums)
            if sums.reach(target):
                near = [other for offset in _NEIGHBOURS if (other := target + offset * spacing) > 0]
                return sum(any(each.reach(other) for each in tried) for other in near) / len(near)
        return None
