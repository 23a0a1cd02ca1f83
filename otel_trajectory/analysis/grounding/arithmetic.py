"""Whether a number is simple arithmetic on the numbers at hand, and whether that is more than chance.

Enough operands and operations reach any number. So a search that reaches the number is also tried on its
neighbours: the share of those that it reaches is the chance that an invented number would have passed.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import combinations, islice
from typing import Any

from otel_trajectory.analysis.grounding import operands
from otel_trajectory.analysis.grounding.figures import Figures, Priced, named_in
from otel_trajectory.analysis.grounding.numerals import readings
from otel_trajectory.analysis.grounding.specifics import Specific
from otel_trajectory.analysis.grounding.sums import Reach, among, search

_NEIGHBOURS = [offset for size in (1, 2, 3, 4, 6, 7, 8, 9, 11, 13) for offset in (size, -size)]
CHANCE_OF_PROOF = 0.1
_TOTALS_TRIED = (4, 40)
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
        self._sources_seen = 0
        self._statement = self._request = ""
        self._named: list[Priced] | None = None

    def see(self, value: Any, *, standing: bool = False) -> None:
        """Note a source, which is read only if a sum calls for it. A standing one stays in reach."""
        (self._standing if standing else self._recent).append(_Source(value))
        self._sources_seen += 1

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
        return grain == 1 and value <= self._sources_seen + sum(source.items for source in self._sources())

    def chance(self, specific: Specific, following: Sequence[Specific]) -> float | None:
        """`None` if no sum gives the number, or else the share of its neighbours that some sum gives too.

        `following` are the sourced numbers right after it, as a total may come before its parts.
        """
        value, grain = readings(specific.value)[0]
        slack = 0.52 * _precision(specific)  # half a cent may be rounded either way
        spacing = max(_precision(specific), 1 if value >= 20 else min(grain, 1))
        neighbours = [other for offset in _NEIGHBOURS if (other := value + offset * spacing) > 0]
        best = None
        for rounds in self._searches(specific, [readings(each.value)[0].value for each in following]):
            if reach := next((reach for reach in rounds if reach(value, slack)), None):
                chance = sum(reach(other, slack) for other in neighbours) / len(neighbours)
                best = chance if best is None else min(best, chance)
                if best <= CHANCE_OF_PROOF:
                    break
        return best

    def _searches(self, specific: Specific, after: list[float]) -> Iterator[Iterable[Reach]]:
        """The commonest sums come first and by themselves, as a wider search blurs them with chance."""
        sources, before = self._sources(), list(reversed(self._stated))
        if specific.kind == "percentage":
            yield operands.percentages((before[:3] + after)[:4], sources)
            return
        is_money = specific.kind == "amount"
        yield (among(islice(operands.totals(sources, is_money), most)) for most in _TOTALS_TRIED)
        if self._named is None:
            things = list(islice((thing for source in sources for thing in source.priced), _THINGS_AT_HAND))
            self._named = named_in(self._statement, things) or named_in(self._request, things)
        yield [among(thing.total for thing in self._named)]
        terms = [
            *operands.stated_terms(before, after),
            *operands.named_terms(self._named, before),
            *operands.observed_terms(sources, is_money),
        ]
        yield search(terms, operands.factors(specific.context, sources))
        yield [among(n for a, b in combinations(before[:7] + after[:1], 2) for n in (a + b, abs(a - b)))]


def _precision(specific: Specific) -> float:
    """How exactly a sum must match: to the cent, unless the number is evidently rounded."""
    value, grain = readings(specific.value)[0]
    if specific.approximate and grain == 1 and value >= 100 and value % 10 == 0:
        return 10
    exact = grain == 1 and value < 1000 and not specific.approximate and specific.kind != "percentage"
    return 0.01 if exact else grain
