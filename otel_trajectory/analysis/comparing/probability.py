"""Intervals, and the control of false discoveries."""

from __future__ import annotations

import math
from collections.abc import Mapping

Z = 1.959964  # for 95% intervals


def wilson_interval(share: float, total: float) -> tuple[float, float]:
    """Wilson's 95% interval for a share of `total`, which holds for small counts too."""
    spread = Z * math.sqrt(max(total * share * (1 - share), 0) + Z**2 / 4)
    low, high = ((share * total + Z**2 / 2 + sign * spread) / (total + Z**2) for sign in (-1, 1))
    return max(low, 0.0), min(high, 1.0)


def standard_errors_apart(count_a: int, total_a: int, count_b: int, total_b: int) -> float:
    """How far apart two shares are. It is rough, and is not what findings rest on."""
    share = (count_a + count_b) / (total_a + total_b)
    error = math.sqrt(share * (1 - share) * (1 / total_a + 1 / total_b))
    return abs(count_a / total_a - count_b / total_b) / error if error else 0


def t_quantile(freedom: float) -> float:
    """The 97.5th percentile of Student's t, by Fisher's expansion. It is a little low under 3 degrees."""
    return Z + 2.3723 / freedom + 2.8225 / freedom**2 + 2.5558 / freedom**3 + 1.5895 / freedom**4


def discoveries(chances: Mapping[str, float], allowances: Mapping[str, float]) -> list[str]:
    """The tests that Benjamini and Hochberg's weighted procedure finds, given each one's p-value.

    The allowances of all tests add up to the false discovery rate.
    """
    ranked = sorted(chances, key=lambda key: chances[key] / allowances[key])
    passing = (rank for rank, key in enumerate(ranked, 1) if chances[key] <= rank * allowances[key])
    return ranked[: max(passing, default=0)]
