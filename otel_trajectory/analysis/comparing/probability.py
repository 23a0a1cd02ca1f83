"""The distributions behind comparisons, and the control of false discoveries."""

from __future__ import annotations

import math
from collections.abc import Mapping

Z = 1.959964  # for 95% intervals
_MAX_BETA_SIZE = 1e4  # from here a beta distribution is as good as a gamma or a normal one
_MAX_TERMS = 1000


def wilson_interval(share: float, total: float) -> tuple[float, float]:
    """Wilson's 95% interval for a share of `total`, which holds for small counts too."""
    spread = Z * math.sqrt(max(total * share * (1 - share), 0) + Z**2 / 4)
    low, high = ((share * total + Z**2 / 2 + sign * spread) / (total + Z**2) for sign in (-1, 1))
    return max(low, 0.0), min(high, 1.0)


def t_quantile(freedom: float) -> float:
    """The 97.5th percentile of Student's t, by Fisher's expansion. It is a little low under 3 degrees."""
    return Z + 2.3723 / freedom + 2.8225 / freedom**2 + 2.5558 / freedom**3 + 1.5895 / freedom**4


def tail(value: float, variance: float, third: float, fourth: float) -> float:
    """The chance of a value this far from zero, on its side, for a mean of zero and these cumulants.

    The distribution is taken for the beta that has those cumulants. It follows a permutation distribution
    far into its tails, where a normal one is wrong for rare events and skewed costs.
    """
    z = abs(value) / math.sqrt(variance)
    skew, excess = math.copysign(1, value) * third / variance**1.5, fourth / variance**2
    room = 1.5 * skew**2 - excess  # no beta has tails as heavy as those with no room
    size = min(3 * (excess - skew**2 + 2) / room, _MAX_BETA_SIZE) if room > 0 else _MAX_BETA_SIZE
    size = max(size, 0.01)
    lean = skew / math.sqrt(skew**2 + 16 * (size + 1) / (size + 2) ** 2)
    alpha, beta = size / 2 * (1 - lean), size / 2 * (1 + lean)
    chance = _beta_below((beta - z * math.sqrt(alpha * beta / (size + 1))) / size, beta, alpha)
    return chance if room > 0 else max(chance, math.erfc(z / math.sqrt(2)) / 2)


def _beta_below(x: float, alpha: float, beta: float) -> float:
    """The regularised incomplete beta function, by its continued fraction."""
    if not 0 < x < 1:
        return float(x >= 1)
    if x > (alpha + 1) / (alpha + beta + 2) + 1e-9:  # it converges faster from the other end
        return 1 - _beta_below(1 - x, beta, alpha)
    fraction, upper, lower = 1.0, 1.0, 0.0
    for n in range(1, _MAX_TERMS):
        m = n // 2
        term = -(alpha + m) * (alpha + beta + m) if n % 2 else m * (beta - m)
        term *= x / ((alpha + n - 1) * (alpha + n))
        upper, lower = 1 + term / upper or 1e-300, 1 / (1 + term * lower or 1e-300)
        fraction *= upper * lower
        if abs(upper * lower - 1) < 1e-10:
            break
    scale = math.lgamma(alpha + beta) - math.lgamma(alpha) - math.lgamma(beta)
    return math.exp(scale + alpha * math.log(x) + beta * math.log1p(-x)) / (alpha * fraction)


def discoveries(chances: Mapping[str, float], allowances: Mapping[str, float]) -> list[str]:
    """The tests that Benjamini and Hochberg's weighted procedure finds, given each one's p-value.

    The allowances of all tests add up to the false discovery rate.
    """
    ranked = sorted(chances, key=lambda key: chances[key] / allowances[key])
    passing = (rank for rank, key in enumerate(ranked, 1) if chances[key] <= rank * allowances[key])
    return ranked[: max(passing, default=0)]
