"""Estimates and tests the difference in one metric.

The test is a permutation test of the difference in means: how often would it be this large if, in each block,
the groups had been dealt at random? That holds whatever the metric's distribution.
"""

from __future__ import annotations

import heapq
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain, repeat
from operator import floordiv, sub
from typing import NamedTuple

from otel_trajectory.analysis.comparing.blocks import Block, Side
from otel_trajectory.analysis.comparing.permutation import Scores, tail
from otel_trajectory.analysis.comparing.probability import Z, t_quantile, wilson_interval

_OUTLIER_FACTOR = 3
_MAX_SCORES, _STEPS_PER_DEVIATION = 1000, 100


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
    columns = [(_column(block.a, key), _column(block.b, key)) for block in blocks]
    smaller = min(sum(block.a.size for block in blocks), sum(block.b.size for block in blocks))
    if not is_share and (cap := _outlier_cap([*chain.from_iterable(chain.from_iterable(columns))], smaller)):
        columns = [([min(x, cap) for x in a], [min(x, cap) for x in b]) for a, b in columns]
    totals = _Totals()
    for block, (a, b) in zip(blocks, columns, strict=True):
        size_a, size_b = (block.a.size, block.b.size) if is_count else (len(a), len(b))
        if size_a and size_b and block.pair_weight:
            totals.add_pairs(a, b, size_a, block.pair_weight)
        elif size_a and size_b:
            totals.add_samples(a, b, size_a, size_b, block.inflation)
    return totals.result(is_share) if totals.weight else None


def _column(side: Side, key: str) -> list[float]:
    return list(side.columns().get(key, ()))


def _outlier_cap(values: list[float], smaller_group: int) -> float | None:
    """Where to cap the few values that are far beyond all others, if any are. They would hide any change."""
    few = min(round(len(values) ** (1 / 3)), smaller_group // 4)
    if not (largest := heapq.nlargest(few + 1, values)):
        return None
    return cap if 0 < (cap := _OUTLIER_FACTOR * largest[-1]) < largest[0] else None


class _Sample:
    """`size` values, of which those that are not given are zero."""

    def __init__(self, values: list[float], size: int, weight: float) -> None:
        self.values, self.size, self.weight = values, size, weight
        self.mean, self.zeros = sum(values) / size, size - len(values) + values.count(0.0)
        self._squares = (
            math.dist(values, [self.mean] * len(values)) ** 2 + (size - len(values)) * self.mean**2
        )

    def squares(self, centre: float) -> float:
        """The sum of the values' squared distances from `centre`."""
        return self._squares + self.size * (self.mean - centre) ** 2


def _rescaled(samples: list[_Sample], centre: float, scale: float, size: int | None = None) -> Scores:
    """The samples' values as scores. Very many are rounded, finely enough to make no difference."""
    values, total = [*chain.from_iterable(each.values for each in samples)], sum(s.size for s in samples)
    step = math.sqrt(sum(each.squares(centre) for each in samples) / total) / _STEPS_PER_DEVIATION
    if step and len(set(values[: 2 * _MAX_SCORES])) > _MAX_SCORES:
        counts = Counter(map(floordiv, values, repeat(step)))
        scores = [(number + 0.5) * step for number in counts]
    else:
        scores = list(counts := Counter(values))
    scores = [(score - centre) * scale for score in (*scores, 0)]
    return Scores(scores, [*counts.values(), total - len(values)], size)


@dataclass
class _Totals:
    """Sums over blocks. The statistic is `b - a`, in which each block's means have its weight."""

    weight: float = 0
    a: float = 0
    b: float = 0
    nonzero: int = 0
    variance: float = 0  # of the statistic, under random deals
    least_chance: float = 1  # that of the most extreme deal
    samples: list[tuple[_Sample, _Sample, float]] = field(default_factory=list)  # with their inflation
    pairs: list[_Sample] = field(default_factory=list)  # of differences

    def add_samples(self, a: list[float], b: list[float], m: int, n: int, inflation: float) -> None:
        weight, size = m * n / (m + n), m + n
        left, right = _Sample(a, m, weight), _Sample(b, n, weight)
        self._add_means(weight, left.mean, right.mean)
        self.samples.append((left, right, inflation))
        centre = (m * left.mean + n * right.mean) / size
        self.variance += inflation * weight * (left.squares(centre) + right.squares(centre)) / (size - 1)
        # At the most extreme, the smaller group is dealt all the unusual values that it has room for.
        zeros = left.zeros + right.zeros
        others = {*a[:1], *b[:1]} - {0} if zeros < size / 2 else ()
        unusual = size - max([zeros, *(a.count(x) + b.count(x) for x in others)])
        self.least_chance *= math.prod((min(m, n) - k) / (size - k) for k in range(min(unusual, m, n, 100)))
        self.nonzero += size - zeros

    def add_pairs(self, a: list[float], b: list[float], size: int, weight: float) -> None:
        changes = _Sample(list(map(sub, b, a)), size, weight)
        self._add_means(weight * size, sum(a) / size, sum(b) / size)
        self.pairs.append(changes)
        self.variance += weight**2 * changes.squares(0)
        self.least_chance *= 0.5 ** (size - changes.zeros)
        self.nonzero += 2 * len(a) - a.count(0.0) - b.count(0.0)

    def _add_means(self, weight: float, a: float, b: float) -> None:
        self.weight += weight
        self.a += weight * a
        self.b += weight * b

    def result(self, is_share: bool) -> MetricTest:
        a, b = self.a / self.weight, self.b / self.weight
        error, freedom = self._standard_error(b - a)
        if is_share:
            below, above = self._share_margins(a, b, error * t_quantile(freedom))
        else:
            below = above = error * t_quantile(freedom)
        # A variance this small is rounding, in values that are all the same.
        varies = self.variance > 1e-20 * self.weight * (a**2 + b**2)
        chance = tail(self.b - self.a, self.variance, self._scores) if varies else 1
        least = self.least_chance if varies else 1
        p, least_p = min(2 * max(chance, least), 1), min(2 * least, 1)
        return MetricTest(a, b, (b - a - below, b - a + above), p, least_p, self.weight, self.nonzero)

    def _scores(self) -> list[Scores]:
        blocks = [_rescaled([each], 0, each.weight) for each in self.pairs]
        for a, b, inflation in self.samples:
            centre = (a.size * a.mean + b.size * b.mean) / (a.size + b.size)
            blocks.append(_rescaled([a, b], centre, math.sqrt(inflation), b.size))
        return blocks

    def _standard_error(self, difference: float) -> tuple[float, float]:
        """That of the difference, with each sample's own variance, and Welch's degrees of freedom."""
        parts = [
            (each.weight**2 * each.squares(each.mean) / (each.size * (each.size - 1)), each.size - 1)
            for a, b, _ in self.samples
            for each in (a, b)
            if each.size > 1
        ]
        if (count := sum(each.size for each in self.pairs)) > 1:
            squares = sum(each.weight**2 * each.squares(difference) for each in self.pairs)
            parts.append((squares * count / (count - 1), count - 1))
        if not (variance := sum(part for part, _ in parts)):
            return 0, math.inf
        return math.sqrt(variance) / self.weight, 1 / sum((part / variance) ** 2 / n for part, n in parts)

    def _share_margins(self, a: float, b: float, margin: float) -> tuple[float, float]:
        """Newcombe's, from each side's Wilson interval, scaled to what pairs and repeated trials show."""
        paired = sum(each.weight**2 * each.size for each in self.pairs)
        size_a = self.weight**2 / (paired + sum(each.weight**2 / each.size for each, _, _ in self.samples))
        size_b = self.weight**2 / (paired + sum(each.weight**2 / each.size for _, each, _ in self.samples))
        (low_a, high_a), (low_b, high_b) = wilson_interval(a, size_a), wilson_interval(b, size_b)
        plain = Z * math.sqrt(max(a * (1 - a) / size_a + b * (1 - b) / size_b, 0))
        scale = margin / plain if margin > 1e-9 and plain else 1
        below, above = math.hypot(b - low_b, high_a - a), math.hypot(high_b - b, a - low_a)
        return min(scale * below, 1 + b - a), min(scale * above, 1 - b + a)
