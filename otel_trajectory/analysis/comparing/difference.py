"""Estimates and tests the difference in one metric.

The test is a permutation test of the difference in means: how often would it be this large if, in each block,
the groups had been dealt at random? That holds whatever the metric's distribution. The answer comes from the
exact cumulants of all such deals, so nothing is sampled and the same runs always give the same result.
"""

from __future__ import annotations

import heapq
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from operator import mul, sub
from typing import NamedTuple

from otel_trajectory.analysis.comparing.blocks import Block
from otel_trajectory.analysis.comparing.probability import Z, t_quantile, tail, wilson_interval

_OUTLIER_FACTOR = 3


class MetricTest(NamedTuple):
    """Each group's mean, with Mantel and Haenszel's weights for blocks, and how sure the difference is."""

    a: float
    b: float
    interval: tuple[float, float]
    p: float
    least_p: float  # that any deal of these values could give
    weight: float  # half of each group's size, if they were equal and unpaired
    nonzero: int


def compare_metric(blocks: Sequence[Block], key: str, *, is_count: bool, is_share: bool) -> MetricTest | None:
    """The test of one metric, or `None` if no block has it for both groups."""
    columns = [(block.a.columns.get(key, []), block.b.columns.get(key, [])) for block in blocks]
    if not is_share and (cap := _outlier_cap([*chain.from_iterable(chain.from_iterable(columns))])):
        columns = [([min(x, cap) for x in a], [min(x, cap) for x in b]) for a, b in columns]
    totals = _Totals()
    for block, (a, b) in zip(blocks, columns, strict=True):
        size_a, size_b = (block.a.size, block.b.size) if is_count else (len(a), len(b))
        if size_a and size_b and block.pair_weight:
            totals.add_pairs(a, b, size_a, block.pair_weight)
        elif size_a and size_b:
            totals.add_samples(a, b, size_a, size_b, block.inflation)
    return totals.result(is_share) if totals.weight else None


def _outlier_cap(values: list[float]) -> float | None:
    """Where to cap the few values that are far beyond all others, if any are. They would hide any change."""
    if not (largest := heapq.nlargest(round(len(values) ** (1 / 3)) + 1, values)):
        return None
    return cap if 0 < (cap := _OUTLIER_FACTOR * largest[-1]) < largest[0] else None


class _Moments(NamedTuple):
    """The size and mean of some values, and the sums of the powers of their distances from it."""

    size: int
    mean: float
    squares: float
    cubes: float
    fourths: float

    def around(self, centre: float) -> tuple[float, float, float]:
        """The same three sums, for distances from `centre`."""
        n, d = self.size, self.mean - centre
        return (
            self.squares + n * d**2,
            self.cubes + 3 * d * self.squares + n * d**3,
            self.fourths + 4 * d * self.cubes + 6 * d**2 * self.squares + n * d**4,
        )


def _moments(values: Iterable[float], size: int) -> _Moments:
    """Of `size` values, of which those that are not given are zero. Most metrics have few different ones."""
    counts = Counter(values)
    counts[0] += size - counts.total()
    mean = math.fsum(map(mul, counts, counts.values())) / size
    distances = [value - mean for value in counts]
    sums, powers = [], list(map(mul, distances, counts.values()))
    for _ in range(3):
        powers = list(map(mul, powers, distances))
        sums.append(sum(powers))
    return _Moments(size, mean, *sums)


@dataclass
class _Totals:
    """Sums over blocks. The statistic is `b - a`, in which each block's means have its weight."""

    weight: float = 0
    a: float = 0
    b: float = 0
    nonzero: int = 0
    # The statistic's cumulants under random deals, and the chance of the most extreme deal.
    variance: float = 0
    third: float = 0
    fourth: float = 0
    least_chance: float = 1
    # For the interval: each sample's weight and moments, and those of each block of pairs' differences.
    samples_a: list[tuple[float, _Moments]] = field(default_factory=list)
    samples_b: list[tuple[float, _Moments]] = field(default_factory=list)
    pairs: list[tuple[float, _Moments]] = field(default_factory=list)

    def add_samples(self, a: list[float], b: list[float], m: int, n: int, inflation: float) -> None:
        left, right, size = _moments(a, m), _moments(b, n), m + n
        weight = m * n / size
        self._add_means(weight, left.mean, right.mean)
        self.samples_a.append((weight, left))
        self.samples_b.append((weight, right))
        centre = (m * left.mean + n * right.mean) / size
        squares, cubes, fourths = map(sum, zip(left.around(centre), right.around(centre), strict=True))
        # The chance that one, two, three or four given values are all dealt to the second group.
        e1, e2, e3, e4 = (math.perm(n, k) / (math.perm(size, k) or 1) for k in (1, 2, 3, 4))
        variance = (e1 - e2) * squares
        fourth = (e1 - 7 * e2 + 12 * e3 - 6 * e4) * fourths + 3 * (e2 - 2 * e3 + e4) * squares**2
        self.variance += variance * inflation
        self.third += (e1 - 3 * e2 + 2 * e3) * cubes * inflation**1.5
        self.fourth += (fourth - 3 * variance**2) * inflation**2
        nonzero = len(a) + len(b) - a.count(0) - b.count(0)
        unusual = min(nonzero, size - a.count(1) - b.count(1)) if squares else 0
        any_deal = math.exp(math.lgamma(m + 1) + math.lgamma(n + 1) - math.lgamma(size + 1))
        self.least_chance *= max(any_deal, (min(m, n) / size) ** unusual)
        self.nonzero += nonzero

    def add_pairs(self, a: list[float], b: list[float], size: int, weight: float) -> None:
        changes = list(filter(None, map(sub, b, a)))
        moments = _moments(changes, size)
        self._add_means(weight * size, sum(a) / size, sum(b) / size)
        self.pairs.append((weight, moments))
        squares, _, fourths = moments.around(0)
        self.variance += weight**2 * squares
        self.fourth -= 2 * weight**4 * fourths
        self.least_chance *= 0.5 ** len(changes)
        self.nonzero += 2 * len(a) - a.count(0) - b.count(0)

    def _add_means(self, weight: float, a: float, b: float) -> None:
        self.weight += weight
        self.a += weight * a
        self.b += weight * b

    def result(self, is_share: bool) -> MetricTest:
        a, b = self.a / self.weight, self.b / self.weight
        error, freedom = self._standard_error(b - a)
        if is_share:
            below, above = self._share_margins(a, b, error, t_quantile(freedom))
        else:
            below = above = t_quantile(freedom) * error
        # A variance this small is rounding, in values that are all the same.
        varies = self.variance > 1e-20 * self.weight * (a**2 + b**2)
        chance = tail(self.b - self.a, self.variance, self.third, self.fourth) if varies else 1
        least = self.least_chance if varies else 1
        p, least_p = min(2 * max(chance, least), 1), min(2 * least, 1)
        return MetricTest(a, b, (b - a - below, b - a + above), p, least_p, self.weight, self.nonzero)

    def _standard_error(self, difference: float) -> tuple[float, float]:
        """That of the difference, with each sample's own variance, and Welch's degrees of freedom."""
        parts = [
            (weight**2 * each.squares / (each.size * (each.size - 1)), each.size - 1)
            for weight, each in (*self.samples_a, *self.samples_b)
            if each.size > 1
        ]
        if (count := sum(each.size for _, each in self.pairs)) > 1:
            squares = sum(weight**2 * each.around(difference)[0] for weight, each in self.pairs)
            parts.append((squares * count / (count - 1), count - 1))
        if not (variance := sum(part for part, _ in parts)):
            return 0, math.inf
        return math.sqrt(variance) / self.weight, 1 / sum((part / variance) ** 2 / n for part, n in parts)

    def _share_margins(self, a: float, b: float, error: float, quantile: float) -> tuple[float, float]:
        """Newcombe's, from each side's Wilson interval, scaled to what pairs and repeated trials show."""
        paired = sum(weight**2 * each.size for weight, each in self.pairs)
        size_a, size_b = (
            self.weight**2 / (paired + sum(weight**2 / each.size for weight, each in samples))
            for samples in (self.samples_a, self.samples_b)
        )
        (low_a, high_a), (low_b, high_b) = wilson_interval(a, size_a), wilson_interval(b, size_b)
        plain = math.sqrt(max(a * (1 - a) / size_a + b * (1 - b) / size_b, 0))
        scale = error * quantile / (plain * Z) if error and plain else 1
        below, above = math.hypot(b - low_b, high_a - a), math.hypot(high_b - b, a - low_a)
        return min(scale * below, 1 + b - a), min(scale * above, 1 - b + a)
