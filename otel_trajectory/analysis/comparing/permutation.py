"""The tail of a permutation distribution, by Skovgaard's saddlepoint approximation.

A normal approximation is far out for rare events, small groups and skewed costs, and sampling cannot reach
the small chances that many tests call for. This is close in all of them, and needs no random numbers.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from operator import mul
from typing import NamedTuple

_MIN_Z = 1.5  # nothing nearer to zero is a finding, so there a normal distribution will do
_MAX_STEPS = 60


class Scores(NamedTuple):
    """One block's part of a sum: `size` of these scores taken at random or, with none, each with any sign."""

    values: list[float]  # those to take from have a mean of zero
    counts: list[int]  # how often each occurs
    size: int | None


def tail(value: float, variance: float, blocks: Callable[[], Sequence[Scores]]) -> float:
    """The chance of a sum this far from zero, on its side. One that equals it counts half."""
    deviation = math.sqrt(variance)
    if (z := abs(value) / deviation) < _MIN_Z:
        return _normal_tail(z)
    parts = [_Tilted(block, math.copysign(1 / deviation, value)) for block in blocks()]

    def excess(tilt: float) -> tuple[float, float]:
        means, variances = zip(*(part.moments(tilt) for part in parts), strict=True)
        return sum(means) - z, sum(variances)

    tilt = _root(excess, min(z, 3), 1e-4)
    spread = excess(tilt)[1] * math.prod(part.looseness for part in parts)
    if (r := math.sqrt(max(2 * (tilt * z - sum(part.log_mean(tilt) for part in parts)), 0))) == 0:
        return 0.5
    # At the end of the distribution the approximation has no solution, and Chernoff's bound is close.
    bound = math.exp(-(r**2) / 2)
    return min(_normal_tail(r + math.log(tilt * math.sqrt(spread) / r) / r), bound) if spread > 0 else bound


def _normal_tail(z: float) -> float:
    return math.erfc(z / math.sqrt(2)) / 2


class _Tilted:
    """A block in which higher scores are likelier to be taken. The log odds are `shift + tilt * score`."""

    def __init__(self, block: Scores, scale: float) -> None:
        self._counts, self._is_signed, total = block.counts, block.size is None, sum(block.counts)
        # A score with either sign is twice that score, taken half of the time, less its mean.
        centre = 0 if self._is_signed else sum(map(mul, block.values, self._counts)) / total
        self._scores = [(score - centre) * scale * (1 + self._is_signed) for score in block.values]
        self._share = 0.5 if block.size is None else block.size / total
        self._total, self._mean = total, self._share * sum(map(mul, self._scores, self._counts))
        self._shift = math.log(self._share / (1 - self._share))
        self.looseness = 1.0  # the variance of how many are taken, over what it is with no tilt

    def moments(self, tilt: float) -> tuple[float, float]:
        """The sum's mean and variance, with the shift at which as many are taken as should be."""

        def surplus(shift: float) -> tuple[float, float]:
            taken, variances = self._chances(shift, tilt)
            return sum(taken) - self._share * self._total, sum(variances)

        if not self._is_signed:
            self._shift = _root(surplus, self._shift, 1e-7)
        taken, variances = self._chances(self._shift, tilt)
        weighted = list(map(mul, variances, self._scores))
        variance = sum(map(mul, weighted, self._scores))
        if not self._is_signed:
            self.looseness = sum(variances) / (self._total * self._share * (1 - self._share))
            variance -= sum(weighted) ** 2 / (sum(variances) or 1)
        return sum(map(mul, taken, self._scores)) - self._mean, variance

    def log_mean(self, tilt: float) -> float:
        """The cumulant generating function, at the tilt that `moments` was last given."""
        odds, share = (self._shift + tilt * score for score in self._scores), self._share
        tilted = math.fsum(map(mul, self._counts, (max(x, 0) + math.log1p(math.exp(-abs(x))) for x in odds)))
        level = share * (math.log(share) - self._shift) + (1 - share) * math.log(1 - share)
        return tilted + self._total * level - tilt * self._mean

    def _chances(self, shift: float, tilt: float) -> tuple[list[float], list[float]]:
        """The mean and variance of how many of each score are taken."""
        chances = [(1 + math.tanh((shift + tilt * score) / 2)) / 2 for score in self._scores]
        taken = list(map(mul, chances, self._counts))
        return taken, [count * (1 - chance) for count, chance in zip(taken, chances, strict=True)]


def _root(function: Callable[[float], tuple[float, float]], x: float, tolerance: float) -> float:
    """Where a rising function, which gives its value and its slope, is zero. Newton's method, kept safe."""
    low, high = -math.inf, math.inf
    for _ in range(_MAX_STEPS):
        value, slope = function(x)
        if abs(value) < tolerance:
            break
        low, high = (x, high) if value < 0 else (low, x)
        x -= math.copysign(min(abs(value) / max(slope, 1e-300), abs(x) + 1), value)
        if not low < x < high:
            x = (low + high) / 2
    return x
