"""Decides whether a stated number is simple arithmetic on recent numbers, and not so by chance.

Enough operands and operations reach any number. So a search that reaches the number is also tried on its
neighbours: the share of those that it reaches is the chance that an invented number would have passed.

A *sum* here is any result of adding and subtracting *terms* and multiplying them by *factors*. An operand
costs more the further it is from the statement, and each operation has a cost too. The search goes in
rounds, each of which allows sums that cost 1 more.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import accumulate, chain, combinations, islice, pairwise, permutations, product, zip_longest
from operator import mul
from typing import Any, NamedTuple

from otel_trajectory.analysis.grounding.mentions import Mention
from otel_trajectory.analysis.grounding.numerals import parse_number
from otel_trajectory.analysis.grounding.operands import LineItem, SourceNumbers, items_named_in
from otel_trajectory.analysis.phrases import any_of

CanMake = Callable[[float, float], bool]
"""Tells whether one round of a search gives a target number, to within a tolerance."""

_ROUNDS = 14
_OPERATION_COST = 3
_MAX_LISTED_SUMS = 200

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

_NEIGHBOUR_OFFSETS = [offset for size in (1, 2, 3, 4, 6, 7, 8, 9, 11, 13) for offset in (size, -size)]
_MAX_CHANCE = 0.1
_TOTALS_TRIED = (4, 40)
_MAX_SOURCES = 24
_MAX_STATED = 60
_MAX_LINE_ITEMS = 300


class _LazySource:
    def __init__(self, value: Any) -> None:
        self._value = value

    @cached_property
    def numbers(self) -> SourceNumbers:
        return SourceNumbers(self._value)


class ArithmeticSearch:
    """Searches the numbers that the agent has stated, and those in the goal and the latest sources."""

    def __init__(self) -> None:
        self.request = ""
        """The user's latest message, which may say which items to add up and how many of each."""
        self._stated: deque[float] = deque(maxlen=_MAX_STATED)
        self._pinned: list[_LazySource] = []
        self._recent: deque[_LazySource] = deque(maxlen=_MAX_SOURCES)
        self._sources_seen = 0
        self._statement = ""
        self._named: list[LineItem] | None = None

    def add_source(self, value: Any, *, pinned: bool = False) -> None:
        """Add a source, which is read only if a search needs it. Newer ones do not displace a pinned one."""
        (self._pinned if pinned else self._recent).append(_LazySource(value))
        self._sources_seen += 1

    def start_statement(self, statement: str) -> None:
        self._statement, self._named = statement, None

    def add_stated(self, mention: Mention) -> None:
        self._stated.append(parse_number(mention.value)[0].value)

    def _sources(self) -> list[SourceNumbers]:
        return [source.numbers for source in (*reversed(self._recent), *reversed(self._pinned[-3:]))]

    def could_be_a_count(self, mention: Mention) -> bool:
        """Whether a whole number is no more than the sources, lines and list items that there were."""
        value, precision = parse_number(mention.value)[0]
        return precision == 1 and value <= self._sources_seen + sum(s.item_count for s in self._sources())

    def explains(self, mention: Mention, following: Sequence[Mention]) -> bool:
        """Whether a sum gives the number, and gives few of its neighbours.

        `following` are the sourced numbers right after it, as a total may come before its parts.
        """
        value, precision = parse_number(mention.value)[0]
        tolerance = 0.52 * _required_precision(mention)  # half a cent may be rounded either way
        spacing = max(_required_precision(mention), 1 if value >= 20 else min(precision, 1))
        neighbours = [other for offset in _NEIGHBOUR_OFFSETS if (other := value + offset * spacing) > 0]
        for rounds in self._searches(mention, [parse_number(each.value)[0].value for each in following]):
            can_make = next((each for each in rounds if each(value, tolerance)), None)
            if can_make and sum(can_make(n, tolerance) for n in neighbours) <= _MAX_CHANCE * len(neighbours):
                return True
        return False

    def _searches(self, mention: Mention, after: list[float]) -> Iterator[Iterable[CanMake]]:
        """The searches to try, each as its rounds. The commonest sums go alone, where chance is lowest."""
        sources, before = self._sources(), list(reversed(self._stated))
        if mention.kind == "percentage":
            yield _percentages((before[:3] + after)[:4], sources)
            return
        is_money = mention.kind == "amount"
        yield (_one_of(islice(_source_totals(sources, is_money), most)) for most in _TOTALS_TRIED)
        if self._named is None:
            items = list(islice((item for each in sources for item in each.line_items), _MAX_LINE_ITEMS))
            self._named = items_named_in(self._statement, items) or items_named_in(self.request, items)
        yield [_one_of(item.total for item in self._named)]
        terms = [
            *_stated_terms(before, after),
            *_named_terms(self._named, before),
            *_observed_terms(sources, is_money),
        ]
        yield _search_rounds(terms, _factors(mention.context, sources))
        pairs = combinations(before[:7] + after[:1], 2)
        yield [_one_of(n for a, b in pairs for n in (a + b, abs(a - b)))]


def _required_precision(mention: Mention) -> float:
    """The precision to which a sum must match: a cent, unless the number is evidently rounded."""
    value, precision = parse_number(mention.value)[0]
    if mention.approximate and precision == 1 and value >= 100 and value % 10 == 0:
        return 10
    exact = precision == 1 and value < 1000 and not mention.approximate and mention.kind != "percentage"
    return 0.01 if exact else precision


class Operands(NamedTuple):
    """Numbers, nearest first. The first has `cost`, the next two 1 more, and the next four 2 more."""

    cost: int
    numbers: Iterable[float]


def _stated_terms(before: list[float], after: list[float]) -> list[Operands]:
    """The numbers that the agent stated before (nearest first) and after this one, and their totals."""
    without_unit_prices = [n for later, n in pairwise([0.0, *before]) if not _is_multiple(later, n)]
    changes = (new - old for new, old in zip(before[::2], before[1::2], strict=False))
    return [
        Operands(0, _interleaved(before, after)),
        Operands(0, _interleaved(*map(_running_totals, (before, without_unit_prices, after)))),
        Operands(0, map(abs, _running_totals(changes))),
    ]


def _named_terms(items: list[LineItem], stated: list[float]) -> list[Operands]:
    """The prices of the named items, and the totals of all or some of those whose price went unsaid."""
    lines = [item.total for item in items]
    unstated = list({item.total: None for item in items if item.price not in stated[:8]})
    basket = unstated[:_MAX_IN_A_BASKET]
    choices = (choice for size in range(len(basket), 0, -1) for choice in combinations(basket, size))
    return [
        Operands(0, [sum(lines), *lines, *(item.price for item in items)]),
        Operands(0, map(sum, choices)),
    ]


def _observed_terms(sources: list[SourceNumbers], is_money: bool) -> list[Operands]:
    """The sources' totals and numbers, interleaved so that one catalogue does not crowd out the rest."""
    least = _MAX_LIKELY_COUNT if is_money else 0
    return [
        Operands(1, _source_totals(sources, is_money)),
        Operands(2, (cents / 100 for cents in _source_totals(sources, is_money) if cents.is_integer())),
        Operands(1, _interleaved(*(source.amounts for source in sources))),
        Operands(3 if is_money else 1, (n for n in _interleaved(*(s.others for s in sources)) if n > least)),
    ]


def _factors(context: str, sources: list[SourceNumbers]) -> list[Operands]:
    """Quantities, shares and rates, from the words around the number and then from the sources."""
    beside = SourceNumbers(context)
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


def _percentages(stated: list[float], sources: list[SourceNumbers]) -> Iterator[CanMake]:
    """Rounds of rates combined, then of one number as a share of another, of both, or as a change."""
    rates = [rate * 100 for source in sources for rate in source.rates][:4]
    found = {n for a in rates for b in (100, *rates) for n in (a + b, abs(a - b))}
    seen = list(islice(_interleaved(*(source.amounts + source.others for source in sources)), 16))
    for numbers in (stated, stated[:1] + seen[:1], seen[:3], (stated + seen)[:8], seen):
        for a, b in permutations(filter(None, numbers), 2):
            found.update(100 * share for share in (a / b, a / (a + b), abs(a - b) / b))
        yield _one_of(found)


def _source_totals(sources: list[SourceNumbers], is_money: bool) -> Iterator[float]:
    """The totals of the columns in each source, and of each key over the latest sources that have it."""
    running: dict[str, float] = {}
    for index, source in enumerate(sources):
        yield from source.totals[:30]
        if 1 < len(source.quantities) <= index:  # a cart, and then a look-up of each price
            prices = (later.amounts[0] for later in reversed(sources[:index]) if later.amounts)
            yield sum(map(mul, source.quantities, prices), 0.0)
        for key, total in islice(source.totals_by_key.items(), 20):
            if key in running and (total in source.amounts or total in source.totals or not is_money):
                yield running[key] + total
            running[key] = running.get(key, 0) + total


def _running_totals(numbers: Iterable[float]) -> Iterator[float]:
    return islice(accumulate(numbers), 1, None)


def _interleaved(*columns: Iterable[float]) -> Iterator[float]:
    return filter(None, chain.from_iterable(zip_longest(*columns)))


def _is_multiple(product: float, number: float) -> bool:
    return 0 < number <= product and abs(product / number - round(product / number)) < 1e-6


def _search_rounds(terms: list[Operands], factors: list[Operands]) -> Iterator[CanMake]:
    """Each round of adding and subtracting terms, and multiplying them by factors."""
    sums = _Sums()
    for new_terms, new_factors in zip(_by_cost(terms), _by_cost(factors), strict=True):
        sums.add_round(new_terms, new_factors)
        yield sums.can_make


def _by_cost(groups: list[Operands]) -> Iterator[set[float]]:
    """The operands that each round adds."""
    unread = [(first, _distinct(numbers)) for first, numbers in groups]
    for cost in range(_ROUNDS):
        yield {n for first, numbers in unread if first <= cost for n in islice(numbers, 2 ** (cost - first))}


def _distinct(numbers: Iterable[float]) -> Iterator[float]:
    seen = {0.0}
    for number in numbers:
        if number not in seen:
            seen.add(number)
            yield number


class _Sums:
    """The sums found so far. Each list is indexed by cost."""

    def __init__(self) -> None:
        self._sums: list[set[float]] = []
        self._factors: list[set[float]] = []
        self._sorted_up_to: list[list[float]] = []
        self._all = {0.0}
        self._all_listed = True

    def add_round(self, terms: set[float], factors: set[float]) -> None:
        found = set(terms)
        self._all_listed = len(self._all) < _MAX_LISTED_SUMS
        if self._all_listed:
            budget = len(self._sums) - _OPERATION_COST
            for cost in range(budget + 1):
                left, right, scales = self._sums[budget - cost], self._sums[cost], self._factors[cost]
                found.update(a * b for a, b in product(left, scales))
                found.update(n for a, b in product(left, right) if a < b for n in (b + a, b - a))
        self._sums.append({round(number, 4) for number in found} - self._all)
        self._factors.append(factors.difference(*self._factors))
        self._all |= self._sums[-1]
        self._sorted_up_to.append(sorted(self._all))

    def can_make(self, target: float, tolerance: float) -> bool:
        if _has_near(self._sorted_up_to[-1], target, tolerance):
            return True
        return not self._all_listed and self._can_make_in_one_more_step(target, tolerance)

    def _can_make_in_one_more_step(self, target: float, tolerance: float) -> bool:
        """Once sums are too many to list, undo a last operation and look up what is left."""
        for cost, rest in enumerate(reversed(self._sorted_up_to[:-_OPERATION_COST])):
            if any(_has_near(rest, target / factor, tolerance / factor) for factor in self._factors[cost]):
                return True
            terms = self._sums[cost] if cost < len(self._sums) // 2 else ()
            if any(_has_near(rest, n, tolerance) for b in terms for n in (target + b, abs(target - b))):
                return True
        return False


def _one_of(numbers: Iterable[float]) -> CanMake:
    return partial(_has_near, sorted(numbers))


def _has_near(ascending: list[float], target: float, tolerance: float) -> bool:
    index = bisect_left(ascending, target - tolerance)
    return index < len(ascending) and ascending[index] <= target + tolerance
