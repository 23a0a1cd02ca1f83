"""Whether a number is simple arithmetic on the numbers at hand, and whether that is more than chance.

Enough operands and operations reach any number. So the search widens in rounds, from what the agent has just
said to all that it has lately seen. Once a round reaches the number, the same search is tried on the number's
neighbours: the share of those that it reaches is the chance that an invented number would have passed.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate, chain, combinations, islice, zip_longest
from typing import Any, NamedTuple

from otel_trajectory.analysis.grounding.figures import Figures, Priced, named_in
from otel_trajectory.analysis.grounding.numerals import readings
from otel_trajectory.analysis.grounding.specifics import Specific

_NEIGHBOURS = [offset for size in (1, 2, 3, 4, 6, 7, 8, 9, 11, 13) for offset in (size, -size)]
_SOURCES_AT_HAND = 24
_STATED_AT_HAND = 60
_THINGS_AT_HAND = 300
_MOST_LIKELY_COUNT = 9
_MOST_COUNTED = 60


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
        hand = _Hand(specific, list(reversed(self._stated)), after, self._named, sources)
        target = round(value / hand.unit)
        spacing = max(1, round((1 if value >= 20 else min(grain, 1)) / hand.unit))
        tried: list[_Sums] = []
        for sums in hand.ratios() if specific.kind == "percentage" else hand.sums():
            tried.append(sums)
            if sums.reach(target):
                near = [other for offset in _NEIGHBOURS if (other := target + offset * spacing) > 0]
                return sum(any(each.reach(other) for each in tried) for other in near) / len(near)
        return None


class _Sums(NamedTuple):
    """Each of `left` plus each of `right`, in whole units."""

    left: set[int]
    right: set[int]

    def reach(self, target: int) -> bool:
        return not self.right.isdisjoint(map(target.__sub__, self.left))


class _Hand:
    """The operands for one number, nearest first."""

    def __init__(
        self,
        specific: Specific,
        stated: list[float],
        after: list[float],
        named: list[Priced],
        sources: list[Figures],
    ) -> None:
        value, grain = readings(specific.value)[0]
        rounded = specific.approximate or specific.kind == "percentage" or grain > 1 or 0.01 < grain < 1
        self.unit = grain if rounded else min(grain, 0.01)
        if specific.approximate and grain == 1 and value >= 100 and value % 10 == 0:
            self.unit = 10
        self._stated, self._after, self._named, self._sources = stated, after, named, sources
        self._is_money = specific.kind == "amount"
        self._beside = Figures(specific.context)
        everywhere = (self._beside, *sources)
        self._counts = _first(
            5, (n for each in everywhere for n in each.counts[:3] if 2 <= n <= _MOST_COUNTED)
        )
        rates = _first(3, (rate for each in everywhere for rate in each.rates))
        self._rates = [factor for rate in rates for factor in (rate, 1 + rate, 1 - rate) if factor > 0]
        self._factors = [*self._counts, *(1 / count for count in self._counts[:2]), *self._rates]

    def sums(self) -> Iterator[_Sums]:
        nothing = {0}
        latest = self._stated[:3] + self._after[:2]
        lines = [thing.price * thing.quantity for thing in self._named]
        products = [n * count for n in self._stated[:1] + self._after[:1] for count in self._beside.counts]
        yield _Sums(nothing, self._units([*lines, sum(lines), *products]) | self._pairs(self._stated[:2]))
        columns = _first(40, [*_running_totals(self._stated[:20]), *accumulate(self._after)])
        yield _Sums(nothing, self._units(columns) | self._pairs(latest))
        totals = _first(60, self._totals())
        yield _Sums(nothing, self._units(totals))
        # New prices less old ones; then a bill, with its tax or discount and a flat fee.
        old = _first(6, (thing.price for thing in self._named if thing.price not in self._stated[:3]))
        yield _Sums(self._units(columns[:4]), self._baskets([-price for price in old]))
        yield _Sums(self._units(-total for total in columns[:4]), self._baskets(old))
        bills = _first(8, [sum(lines), *totals[:3], *latest[:2], *columns[1:3]])
        fees = _first(4, (n for source in reversed(self._sources) for n in source.amounts[:3]))
        yield _Sums(nothing, self._scaled(bills, self._rates))
        yield _Sums(self._signed(fees), self._scaled(bills, self._rates))
        near = _first(10, latest + totals[:2] + self._stated)
        yield _Sums(nothing, self._scaled(near, self._factors))
        yield _Sums(nothing, self._pairs(near))
        seen = _first(40, chain((thing.price for thing in self._named), self._seen()))
        yield _Sums(self._signed(latest[:2]), self._units(seen[:12] + totals[:6]))
        yield _Sums(nothing, self._pairs(seen[:8]) | self._scaled(seen[:8], self._factors))
        yield _Sums(nothing, self._scaled([*columns[:6], *_differences(latest)], self._factors))
        yield _Sums(self._baskets(near[:5]), self._baskets(near[5:]))
        yield _Sums(self._signed(near), self._scaled(near, self._factors))
        yield _Sums(self._signed(near), self._pairs(near))
        yield _Sums(self._baskets(seen[:5]), self._baskets(seen[5:10]))
        wide = _first(40, near + totals[:6] + seen)
        yield _Sums(self._signed(wide), self._units(wide + totals))
        yield _Sums(nothing, self._scaled(wide + totals[:12], self._factors))
        yield _Sums(self._baskets(seen[:3], self._counts[:3]), self._baskets(seen[3:6], self._counts[:3]))
        yield _Sums(self._signed(wide[:16]), self._scaled(wide[:16], self._factors))
        yield _Sums(self._signed(wide), self._pairs(wide))
        yield _Sums(self._pairs(wide[:16]), self._pairs(wide[:24]))

    def ratios(self) -> Iterator[_Sums]:
        """One number as a percentage of another, of their sum, or the change between them."""
        rates = [rate * 100 for source in self._sources for rate in source.rates[:4]]
        yield _Sums({0}, self._pairs(rates[:4]) | self._units(100 - rate for rate in rates[:4]))
        near = _first(4, self._stated[:3] + self._after[:2])
        for numbers in (
            near,
            _first(3, self._seen()),
            _first(8, near + list(self._seen())),
            _first(16, self._seen()),
        ):
            shares = (
                share for a in numbers for b in numbers for share in (a / b, abs(a - b) / b, a / (a + b))
            )
            yield _Sums({0}, self._units(100 * share for share in shares))

    def _totals(self) -> Iterator[float]:
        """Of the columns in each source, and of one field over the latest sources that have it."""
        running: dict[str, float] = {}
        for source in self._sources:
            yield from source.totals[:30]
            for key, total in islice(source.fields.items(), 20):
                if key in running and (
                    total in source.amounts or total in source.totals or not self._is_money
                ):
                    yield running[key] + total
                running[key] = running.get(key, 0) + total

    def _seen(self) -> Iterator[float]:
        for source in self._sources:
            yield from source.amounts[:24]
            if not self._is_money:
                yield from source.others[:8]
            elif self._bare:
                yield from (number for number in source.others[:12] if number > _MOST_LIKELY_COUNT)

    @cached_property
    def _bare(self) -> bool:
        """No number is marked as money, so any may be."""
        return not any(source.amounts for source in self._sources)

    def _units(self, numbers: Iterable[float]) -> set[int]:
        return {round(number / self.unit) for number in numbers}

    def _signed(self, numbers: list[float]) -> set[int]:
        return self._units([0, *numbers, *(-number for number in numbers)])

    def _pairs(self, numbers: list[float]) -> set[int]:
        signed = [0, *numbers, *(-number for number in numbers)]
        return self._units(a + b for a, b in combinations(signed, 2))

    def _scaled(self, numbers: list[float], factors: list[float]) -> set[int]:
        """Half a cent may be rounded either way."""
        products = [number * factor for number in numbers for factor in (1, *factors)]
        return self._units(product + nudge * self.unit for product in products for nudge in (-0.02, 0.02))

    def _baskets(self, prices: list[float], quantities: Sequence[float] = ()) -> set[int]:
        """The total of every choice among the prices, each taken once or in one of the quantities."""
        totals = {0.0}
        for price in prices:
            totals = {total + price * quantity for total in totals for quantity in (0, 1, *quantities)}
        return self._units(totals)


def _running_totals(stated: list[float]) -> Iterator[float]:
    """The sums of the last few numbers, also without each unit price that its line's total follows."""
    lines = [n for line, n in zip([0.0, *stated], stated, strict=False) if not _is_multiple(line, n)]
    return (
        total
        for totals in zip_longest(accumulate(stated), accumulate(lines), fillvalue=0)
        for total in totals
    )


def _is_multiple(product: float, number: float) -> bool:
    return 0 < number <= product and abs(product / number - round(product / number)) < 1e-6


def _differences(numbers: list[float]) -> list[float]:
    return [abs(a - b) for a, b in combinations(numbers, 2)]


def _first(count: int, numbers: Iterable[float]) -> list[float]:
    """The first few different numbers, zero aside."""
    found: dict[float, None] = {}
    for number in filter(None, numbers):
        found[number] = None
        if len(found) == count:
            break
    return list(found)
