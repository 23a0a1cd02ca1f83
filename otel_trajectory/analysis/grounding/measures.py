"""Numbers with a unit. They may be common knowledge, unless the run has looked up others of their kind."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from otel_trajectory.analysis.phrases import any_of


class _Dimension(NamedTuple):
    unit: re.Pattern[str]
    mention: re.Pattern[str]
    factors: tuple[float, ...]


def _dimension(units: str, words: str, *factors: float) -> _Dimension:
    return _Dimension(any_of(rf"[ -]?(?:{units})"), any_of(rf"[\d_] ?(?:{units})|{words}"), factors)


_DIMENSIONS = {
    "temperature": _dimension("°|degree|摄氏度|度", r"\btemp(?:erature|\b|_)|气温|温度"),
    "distance": _dimension(r"km\b|miles?\b|公里|千米", "distance|距离", 1.609344, 1000),
    "weight": _dimension(r"[km]g\b|lbs?\b|pounds?\b|公斤|千克", "weight|重量", 2.20462, 1000),
    "size": _dimension(
        r"[kmgt]i?b\b", "bytes", *(base**power for base in (1000, 1024) for power in (1, 2, 3))
    ),
    "period": _dimension("day|week|month|year|天|周|个月|年(?!\\d)", "days", 7, 30, 12, 24),
}
_YEAR = any_of(r"(?:\bin |since |year\W{1,4})[12]\d{3}\b")


def dimension_of(unit: str) -> str | None:
    """What is measured by the unit at the start of a text."""
    return next((name for name, dimension in _DIMENSIONS.items() if dimension.unit.match(unit)), None)


def dimensions_in(source: str) -> Iterator[str]:
    if _YEAR.search(source):
        yield "year"
    yield from (name for name, dimension in _DIMENSIONS.items() if dimension.mention.search(source))


def conversions(value: float, dimension: str) -> Iterator[float]:
    """What the value would be in the dimension's other units."""
    if dimension == "temperature":
        yield from (abs(value - 32) / 1.8, value * 1.8 + 32)
    for factor in _DIMENSIONS[dimension].factors:
        yield from (value * factor, value / factor)
