"""Search for a sum that gives a number, from the simplest sums to the most far-fetched.

An operand costs more the further it is from the statement, and each operation has a cost too. The search
goes in rounds, each of which allows sums that cost 1 more.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice, product
from typing import NamedTuple

Reach = Callable[[float, float], bool]
"""Whether some sum gives a target, to within a slack."""

_ROUNDS = 14
_COST_OF_AN_OPERATION = 3
_SUMS_LISTED = 200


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
