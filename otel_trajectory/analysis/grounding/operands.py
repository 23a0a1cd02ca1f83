"""Which of the numbers at hand a sum is likely to use. Lists of numbers and of sources are nearest first."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import accumulate, chain, combinations, islice, permutations, zip_longest
from operator import mul

from otel_trajectory.analysis.grounding.figures import Figures, Priced
from otel_trajectory.analysis.grounding.sums import Operands, Reach, among
from otel_trajectory.analysis.phrases import any_of

_LARGEST_LIKELY_COUNT = 9
_MOST_IN_A_BASKET = 10
_MOST_PERIODS = 60
_IMPLIED_COUNTS = {
    any_of("half|twice|double|both|round.trip", "一半|往返"): (2,),
    any_of("year|annual|month", "[每一全][年月]|[年月]费"): (12,),
    any_of(r"\bper |\beach", "每[人位个件]"): (2, 3, 4),
    any_of("week", "[每一]周"): (7, 52),
    any_of("averag|mean", "平均"): (2, 3, 4, 5, 6),
}


def stated_terms(before: list[float], after: list[float]) -> list[Operands]:
    """The numbers that the agent has stated around this one, and their totals."""
    without_unit_prices = [
        n for line, n in zip([0.0, *before], before, strict=False) if not _is_multiple(line, n)
    ]
    changes = (new - old for new, old in zip(before[::2], before[1::2], strict=False))
    return [
        Operands(0, _in_turn(before, after)),
        Operands(0, _in_turn(*map(_running_totals, (before, without_unit_prices, after)))),
        Operands(0, map(abs, _running_totals(changes))),
    ]


def named_terms(things: list[Priced], stated: list[float]) -> list[Operands]:
    """The prices of things that were named, and the totals of all or some of those that were only named."""
    lines = [thing.total for thing in things]
    unstated = list({thing.total: None for thing in things if thing.price not in stated[:8]})
    basket = unstated[:_MOST_IN_A_BASKET]
    choices = (choice for size in range(len(basket), 0, -1) for choice in combinations(basket, size))
    return [
        Operands(0, [sum(lines), *lines, *(thing.price for thing in things)]),
        Operands(0, map(sum, choices)),
    ]


def observed_terms(sources: list[Figures], is_money: bool) -> list[Operands]:
    """The sources take turns, so that one catalogue does not crowd out the rest."""
    least = _LARGEST_LIKELY_COUNT if is_money else 0
    return [
        Operands(1, totals(sources, is_money)),
        Operands(2, (cents / 100 for cents in totals(sources, is_money) if cents.is_integer())),
        Operands(1, _in_turn(*(source.amounts for source in sources))),
        Operands(3 if is_money else 1, (n for n in _in_turn(*(s.others for s in sources)) if n > least)),
    ]


def factors(context: str, sources: list[Figures]) -> list[Operands]:
    """Quantities, shares and rates, from the words around the number and then from the sources."""
    beside = Figures(context)
    implied = [n for words, counts in _IMPLIED_COUNTS.items() if words.search(context) for n in counts]
    counts = list(islice((n for source in sources for n in source.counts[:3] if n > 1), 5))
    rates = list(islice((rate for source in (beside, *sources) for rate in source.rates), 4))
    parts = [a / b for a, b in permutations(counts[:3], 2) if a < b]  # 12 days used of 30
    return [
        Operands(0, (f for n in beside.counts + implied if n > 1 for f in (n, 1 / n))),
        Operands(1, counts),
        Operands(1, (f for rate in rates for f in (1 + rate, rate, 1 - rate) if f > 0)),
        Operands(3, (1 / f for r in rates[:1] if r > 0 for f in (r, 1 + r))),  # changed back, or before tax
        Operands(2, ((1 - a) * (1 + b) for a, b in permutations(rates[:2], 2) if a < 1)),  # discount and tax
        Operands(2, (1 / count for count in counts)),
        Operands(3, (f for part in parts for f in (1 - part, part))),
        Operands(3, ((1 + r) ** n for r in rates[:1] for n in counts[:2] if r < 1 and n <= _MOST_PERIODS)),
        Operands(3, (n for s in sources[:3] for n in s.amounts[:3] + s.others[:3] if n > 0)),  # hours worked
        Operands(4, (1 / n for s in sources[:3] for n in s.others[:3] if n > 0 and n.is_integer())),
    ]


def percentages(stated: list[float], sources: list[Figures]) -> Iterator[Reach]:
    """Rounds of rates combined, then of one number as a share of another, of both, or as a change."""
    rates = [rate * 100 for source in sources for rate in source.rates][:4]
    found = {n for a in rates for b in (100, *rates) for n in (a + b, abs(a - b))}
    seen = list(islice(_in_turn(*(source.amounts + source.others for source in sources)), 16))
    for numbers in (stated, stated[:1] + seen[:1], seen[:3], (stated + seen)[:8], seen):
        for a, b in permutations(filter(None, numbers), 2):
            found.update(100 * share for share in (a / b, a / (a + b), abs(a - b) / b))
        yield among(found)


def totals(sources: list[Figures], is_money: bool) -> Iterator[float]:
    """Of the columns in each source, and of one field over the latest sources that have it."""
    running: dict[str, float] = {}
    for place, source in enumerate(sources):
        yield from source.totals[:30]
        if 1 < len(source.quantities) <= place:  # a cart, and then a look-up of each price
            prices = (later.amounts[0] for later in reversed(sources[:place]) if later.amounts)
            yield sum(map(mul, source.quantities, prices))
        for key, total in islice(source.fields.items(), 20):
            if key in running and (total in source.amounts or total in source.totals or not is_money):
                yield running[key] + total
            running[key] = running.get(key, 0) + total


def _running_totals(numbers: Iterable[float]) -> Iterator[float]:
    return islice(accumulate(numbers), 1, None)


def _in_turn(*columns: Iterable[float]) -> Iterator[float]:
    return filter(None, chain.from_iterable(zip_longest(*columns)))


def _is_multiple(product: float, number: float) -> bool:
    return 0 < number <= product and abs(product / number - round(product / number)) < 1e-6
