"""Whether a number is simple arithmetic on the numbers at hand, and whether that is more than chance.

Enough operands and operations reach any number. So a search that reaches the number is also tried on its
neighbours: the share of those that it reaches is the chance that an invented number would have passed.

An operand costs more the further it is from the statement, and each operation has a cost too. The search
goes in rounds, each of which allows sums that cost 1 more.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import accumulate, chain, combinations, islice, permutations, product, zip_longest
from operator import mul
from typing import Any, NamedTuple

from otel_trajectory.analysis.grounding.figures import Figures, Priced, named_in
from otel_trajectory.analysis.grounding.mentions import Mention
from otel_trajectory.analysis.grounding.numerals import readings
from otel_trajectory.analysis.phrases import any_of

Reach = Callable[[float, float], bool]
"""Whether some sum gives a target, to within a slack."""

_ROUNDS = 14
_COST_OF_AN_OPERATION = 3
_SUMS_LISTED = 200

_MAX_LIKELY_COUNT = 9
_MAX_IN_A_BASKET = 10
_MAX_PERIODS = 60
_IMPLIED_COUNTS = {
    any_of("half|twice|double|both|round.trip", "一半|往返"): (2,),
    any_of("year|annual|month", "[每一全][年月]|[年月]费"): (12,),
    any_of(r"\bper |\beach", "每[人位个件]"): (2, 3, 4),
    any_of("week", "[每一]周"): (7, 52),
    any_of("averag|mean", "平均"): (2, 3, 4, 5, 6),
}

_NEIGHBOURS = [offset for size in (1, 2, 3, 4, 6, 7, 8, 9, 11, 13) for offset in (size, -size)]
CHANCE_OF_PROOF = 0.1
_TOTALS_TRIED = (4, 40)
_SOURCES_AT_HAND = 24
_STATED_AT_HAND = 60
_THINGS_AT_HAND = 300


class Operands(NamedTuple):
    """Numbers of one sort, nearest first. The first has `cost`, the next two 1 more, the next four 2 more."""

    cost: int
    numbers: Iterable[float]


def search(terms: list[Operands], factors: list[Operands]) -> Iterator[Reach]:
    """Each round of adding and subtracting terms, and multiplying them by factors."""
    sums = _Sums()
    for new_terms, new_factors in zip(_by_cost(terms), _by_cost(factors), strict=True):
        sums.widen(new_terms, new_factors)
        yield sums.reach


class _Sums:
    """The lists are indexed by cost."""

    def __init__(self) -> None:
        self._sums: list[set[float]] = []
        self._factors: list[set[float]] = []
        self._sorted_up_to: list[list[float]] = []
        self._all = {0.0}
        self._all_listed = True

    def widen(self, terms: set[float], factors: set[float]) -> None:
        found = set(terms)
        self._all_listed = len(self._all) < _SUMS_LISTED
        if self._all_listed:
            budget = len(self._sums) - _COST_OF_AN_OPERATION
            for cost in range(budget + 1):
                left, right, scales = self._sums[budget - cost], self._sums[cost], self._factors[cost]
                found.update(a * b for a, b in product(left, scales))
                found.update(n for a, b in product(left, right) if a < b for n in (b + a, b - a))
        self._sums.append({round(number, 4) for number in found} - self._all)
        self._factors.append(factors.difference(*self._factors))
        self._all |= self._sums[-1]
        self._sorted_up_to.append(sorted(self._all))

    def reach(self, target: float, slack: float) -> bool:
        if _holds(self._sorted_up_to[-1], target, slack):
            return True
        return not self._all_listed and self._reach_in_one_more_step(target, slack)

    def _reach_in_one_more_step(self, target: float, slack: float) -> bool:
        """Once sums are too many to list, undo a last operation and look up what is left."""
        for cost, rest in enumerate(reversed(self._sorted_up_to[:-_COST_OF_AN_OPERATION])):
            if any(_holds(rest, target / factor, slack / factor) for factor in self._factors[cost]):
                return True
            cheaper_terms = self._sums[cost] if cost < len(self._sums) // 2 else ()
            if any(_holds(rest, n, slack) for b in cheaper_terms for n in (target + b, abs(target - b))):
                return True
        return False


def among(numbers: Iterable[float]) -> Reach:
    return partial(_holds, sorted(numbers))


def _holds(ascending: list[float], target: float, slack: float) -> bool:
    place = bisect_left(ascending, target - slack)
    return place < len(ascending) and ascending[place] <= target + slack


def _by_cost(groups: list[Operands]) -> Iterator[set[float]]:
    unread = [(first, _distinct(numbers)) for first, numbers in groups]
    for cost in range(_ROUNDS):
        yield {n for first, numbers in unread if first <= cost for n in islice(numbers, 2 ** (cost - first))}


def _distinct(numbers: Iterable[float]) -> Iterator[float]:
    seen = {0.0}
    for number in numbers:
        if number not in seen:
            seen.add(number)
            yield number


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
    basket = unstated[:_MAX_IN_A_BASKET]
    choices = (choice for size in range(len(basket), 0, -1) for choice in combinations(basket, size))
    return [
        Operands(0, [sum(lines), *lines, *(thing.price for thing in things)]),
        Operands(0, map(sum, choices)),
    ]


def observed_terms(sources: list[Figures], is_money: bool) -> list[Operands]:
    """The sources take turns, so that one catalogue does not crowd out the rest."""
    least = _MAX_LIKELY_COUNT if is_money else 0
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
        Operands(3, ((1 + r) ** n for r in rates[:1] for n in counts[:2] if r < 1 and n <= _MAX_PERIODS)),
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


class _NumberSource:
    def __init__(self, value: Any) -> None:
        self._value = value

    @cached_property
    def figures(self) -> Figures:
        return Figures(self._value)


class ArithmeticSearch:
    """The numbers at hand: those that the agent has stated, and those in the goal and the latest sources."""

    def __init__(self) -> None:
        self._stated: deque[float] = deque(maxlen=_STATED_AT_HAND)
        self._standing: list[_NumberSource] = []
        self._recent: deque[_NumberSource] = deque(maxlen=_SOURCES_AT_HAND)
        self._sources_seen = 0
        self._statement = self._request = ""
        self._named: list[Priced] | None = None

    def see(self, value: Any, *, standing: bool = False) -> None:
        """Note a source, which is read only if a sum calls for it. A standing one stays in reach."""
        (self._standing if standing else self._recent).append(_NumberSource(value))
        self._sources_seen += 1

    def hear(self, request: str) -> None:
        """Note the user's latest words, which may say which things to add up and how many of each."""
        self._request = request

    def begin(self, statement: str) -> None:
        self._statement, self._named = statement, None

    def state(self, mention: Mention) -> None:
        self._stated.append(readings(mention.value)[0].value)

    def _sources(self) -> list[Figures]:
        return [source.figures for source in (*reversed(self._recent), *reversed(self._standing[-3:]))]

    def could_be_a_count(self, mention: Mention) -> bool:
        value, grain = readings(mention.value)[0]
        return grain == 1 and value <= self._sources_seen + sum(source.items for source in self._sources())

    def chance(self, mention: Mention, following: Sequence[Mention]) -> float | None:
        """`None` if no sum gives the number, or else the share of its neighbours that some sum gives too.

        `following` are the sourced numbers right after it, as a total may come before its parts.
        """
        value, grain = readings(mention.value)[0]
        slack = 0.52 * _precision(mention)  # half a cent may be rounded either way
        spacing = max(_precision(mention), 1 if value >= 20 else min(grain, 1))
        neighbours = [other for offset in _NEIGHBOURS if (other := value + offset * spacing) > 0]
        best = None
        for rounds in self._searches(mention, [readings(each.value)[0].value for each in following]):
            if reach := next((reach for reach in rounds if reach(value, slack)), None):
                chance = sum(reach(other, slack) for other in neighbours) / len(neighbours)
                best = chance if best is None else min(best, chance)
                if best <= CHANCE_OF_PROOF:
                    break
        return best

    def _searches(self, mention: Mention, after: list[float]) -> Iterator[Iterable[Reach]]:
        """The commonest sums come first and by themselves, as a wider search blurs them with chance."""
        sources, before = self._sources(), list(reversed(self._stated))
        if mention.kind == "percentage":
            yield percentages((before[:3] + after)[:4], sources)
            return
        is_money = mention.kind == "amount"
        yield (among(islice(totals(sources, is_money), most)) for most in _TOTALS_TRIED)
        if self._named is None:
            things = list(islice((thing for source in sources for thing in source.priced), _THINGS_AT_HAND))
            self._named = named_in(self._statement, things) or named_in(self._request, things)
        yield [among(thing.total for thing in self._named)]
        terms = [
            *stated_terms(before, after),
            *named_terms(self._named, before),
            *observed_terms(sources, is_money),
        ]
        yield search(terms, factors(mention.context, sources))
        yield [among(n for a, b in combinations(before[:7] + after[:1], 2) for n in (a + b, abs(a - b)))]


def _precision(mention: Mention) -> float:
    """How exactly a sum must match: to the cent, unless the number is evidently rounded."""
    value, grain = readings(mention.value)[0]
    if mention.approximate and grain == 1 and value >= 100 and value % 10 == 0:
        return 10
    exact = grain == 1 and value < 1000 and not mention.approximate and mention.kind != "percentage"
    return 0.01 if exact else grain
