"""The sums that could lie behind a number, from the likeliest to the most far-fetched."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, chain, combinations, islice, zip_longest
from typing import NamedTuple

from otel_trajectory.analysis.grounding.figures import Figures, Priced
from otel_trajectory.analysis.grounding.numerals import readings
from otel_trajectory.analysis.grounding.specifics import Specific
from otel_trajectory.analysis.phrases import any_of

_MOST_LIKELY_COUNT = 9
_IMPLIED_COUNTS = {
    any_of("half|twice|double|both|round.trip", "一半|往返"): (2,),
    any_of("year|annual|month", "[每一全][年月]|[年月]费"): (12,),
    any_of("week", "[每一]周"): (7, 52),
    any_of("averag|mean", "平均"): (2, 3, 4, 5, 6),
}
_NOTHING = {0}


class Sums(NamedTuple):
    """Each of `left` plus each of `right`, in whole units."""

    left: set[int]
    right: set[int]

    def reach(self, target: int) -> bool:
        return not self.right.isdisjoint(map(target.__sub__, self.left))


class Operands:
    """The numbers at hand for one specific, each list nearest first."""

    def __init__(
        self,
        specific: Specific,
        stated: list[float],
        after: list[float],
        named: list[Priced],
        sources: list[Figures],
    ) -> None:
        self.unit = _precision(specific)
        self._stated, self._after, self._named, self._sources = stated, after, named, sources
        self._is_money = specific.kind == "amount"
        self._latest = stated[:3] + after[:2]
        beside = Figures(specific.context)
        implied = [
            n for words, counts in _IMPLIED_COUNTS.items() if words.search(specific.context) for n in counts
        ]
        self._counts_beside = _first(8, beside.counts + implied)
        self._counts = _first(5, (n for each in (beside, *sources) for n in each.counts[:3] if n > 1))
        rates = _first(3, (rate for each in (beside, *sources) for rate in each.rates))
        self._rates = [factor for rate in rates for factor in (rate, 1 + rate, 1 - rate) if factor > 0]
        self._shares = [1 / count for count in self._counts[:2]]
        both = [a * b for a, b in combinations(self._counts[:3], 2)]  # two rooms for four nights
        compound = [(1 + r) ** n for r in rates[:1] for n in self._counts[:2] if r < 1 and n <= 60]
        self._factors = [*self._counts, *both, *self._shares, *self._rates, *compound]

    def sums(self) -> Iterator[Sums]:
        lines = [thing.price * thing.quantity for thing in self._named]
        beside = [factor for count in self._counts_beside for factor in (count, 1 / count)]
        previous = self._scaled(self._stated[:1] + self._after[:1], beside)
        yield Sums(_NOTHING, self._units([*lines, sum(lines)]) | previous | self._pairs(self._stated[:2]))
        columns = _first(40, [*_running_totals(self._stated[:20]), *accumulate(self._after)])
        yield Sums(_NOTHING, self._units(columns) | self._pairs(self._latest))
        totals = _first(60, self._totals())
        in_cents = [total / 100 for total in totals[:4] if total.is_integer()]
        yield Sums(_NOTHING, self._units(totals + in_cents))
        yield from self._exchanges(columns[:4], totals[:4])
        bills = _first(8, [sum(lines), *totals[:3], *self._latest[:2], *columns[1:3]]) or _first(
            3, self._seen()
        )
        fees = _first(
            4, (n for source in reversed(self._sources) for n in source.amounts[:3] if n not in lines)
        )
        yield Sums(_NOTHING, self._scaled(bills, self._rates))
        yield Sums(self._signed(fees), self._scaled(bills, self._rates))
        near = _first(10, self._latest + totals[:2] + self._stated)
        seen = _first(40, chain((thing.price for thing in self._named), self._seen()))
        yield from self._one_step(near, seen, totals, beside)
        adjusted = [bill * rate for bill in bills[:3] for rate in self._rates]
        yield Sums(_NOTHING, self._scaled(adjusted, self._shares + self._rates + self._counts[:2]))
        yield from self._several_steps(near, seen, columns)
        yield Sums(self._signed(_first(6, fees + seen[::-1])), self._scaled(adjusted, self._rates))
        yield from self._anything(_first(40, near + totals[:6] + seen), seen, totals)

    def _exchanges(self, columns: list[float], totals: list[float]) -> Iterator[Sums]:
        """A total less the prices of things that were only named, and the other way round."""
        old = _first(6, (thing.price for thing in self._named if thing.price not in self._stated[:3]))
        yield Sums(self._units(columns + totals), self._baskets([-price for price in old]))
        yield Sums(self._units(-total for total in columns), self._baskets(old))

    def _one_step(
        self, near: list[float], seen: list[float], totals: list[float], beside: list[float]
    ) -> Iterator[Sums]:
        yield Sums(_NOTHING, self._scaled(near, self._factors) | self._scaled(seen[:6], beside))
        yield Sums(_NOTHING, self._pairs(near))
        yield Sums(self._signed(self._latest[:2]), self._units(seen[:12] + totals[:6]))
        yield Sums(_NOTHING, self._pairs(seen[:8]) | self._scaled(seen[:8], self._factors))
        # Hours times a wage, or a threshold off a total: one operand need not be marked as money.
        unmarked = _first(7, chain(self._latest[:2], *(s.amounts[:3] + s.others[:3] for s in self._sources)))
        products = [n for a, b in combinations(unmarked, 2) for n in (a * b, a / b, b / a)]
        yield Sums(_NOTHING, self._scaled(products, []))
        others = _first(6, (n for s in self._sources for n in s.others[:6] if n > _MOST_LIKELY_COUNT))
        yield Sums(self._signed(others), self._units(self._latest[:2] + totals[:1]))

    def _several_steps(self, near: list[float], seen: list[float], columns: list[float]) -> Iterator[Sums]:
        differences = [abs(a - b) for a, b in combinations(self._latest, 2)]
        yield Sums(_NOTHING, self._scaled(columns[:6] + differences, self._factors))
        yield Sums(self._baskets(near[:5]), self._baskets(near[5:]))
        yield Sums(self._signed(near), self._scaled(near, self._factors))
        yield Sums(self._signed(near), self._pairs(near))
        yield Sums(self._baskets(seen[:5]), self._baskets(seen[5:10]))

    def _anything(self, wide: list[float], seen: list[float], totals: list[float]) -> Iterator[Sums]:
        yield Sums(self._signed(wide), self._units(wide + totals))
        yield Sums(_NOTHING, self._scaled(wide + totals[:12], self._factors))
        yield Sums(self._baskets(seen[:3], self._counts[:3]), self._baskets(seen[3:6], self._counts[:3]))
        yield Sums(self._signed(wide[:16]), self._scaled(wide[:16], self._factors))
        yield Sums(self._signed(wide), self._pairs(wide))
        yield Sums(self._pairs(wide[:16]), self._pairs(wide[:24]))

    def ratios(self) -> Iterator[Sums]:
        """One number as a percentage of another, of their sum, or the change between them."""
        rates = [rate * 100 for source in self._sources for rate in source.rates[:4]]
        yield Sums(_NOTHING, self._pairs(rates[:4]) | self._units(100 - rate for rate in rates[:4]))
        near = _first(4, self._latest)
        for numbers in (
            near,
            _first(3, self._seen()),
            _first(8, near + list(self._seen())),
            _first(16, self._seen()),
        ):
            shares = (
                share for a in numbers for b in numbers for share in (a / b, abs(a - b) / b, a / (a + b))
            )
            yield Sums(_NOTHING, self._units(100 * share for share in shares))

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
        """The first few of each source, so that one catalogue does not crowd out the rest, and then more."""
        any_may_be_money = not any(any(source.amounts) for source in self._sources)
        for most in (10, 24):
            for source in self._sources:
                yield from source.amounts[:most]
                if not self._is_money or any_may_be_money:
                    least = _MOST_LIKELY_COUNT if self._is_money else 0
                    yield from (number for number in source.others[:8] if number > least)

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


def _precision(specific: Specific) -> float:
    """How exactly a sum must match: to the cent, unless the number is evidently rounded."""
    value, grain = readings(specific.value)[0]
    if specific.approximate and grain == 1 and value >= 100 and value % 10 == 0:
        return 10
    exact = grain == 1 and value < 1000 and not specific.approximate and specific.kind != "percentage"
    return 0.01 if exact else grain


def _first(count: int, numbers: Iterable[float]) -> list[float]:
    """The first few different numbers, zero aside."""
    found: dict[float, None] = {}
    for number in filter(None, numbers):
        found[number] = None
        if len(found) == count:
            break
    return list(found)
