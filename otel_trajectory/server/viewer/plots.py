"""The overview's plots: stacked bars for each hour or day of a period."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from otel_trajectory.model.query import EPOCH, StatsRow, parse_moment
from otel_trajectory.rendering import listing, wording

UNITS = {"hour": timedelta(hours=1), "day": timedelta(days=1)}
_LONGEST_BY_HOUR = timedelta(days=3)
_MIN_SLOTS, _MAX_SLOTS = 12, 366
_MAX_TICKS = 6
_TICK_STEPS = {"hour": (1, 2, 3, 6, 12, 24), "day": (1, 2, 7, 14, 28, 91)}
# From the baseline up: failures lie on the baseline, where bars are easiest to compare.
_STACKING_ORDER = ("error", "budget_exhausted", "interrupted", "unknown", "running", "goal_achieved")


@dataclass(frozen=True)
class TimeAxis:
    """The hours or days that are drawn, each by its start. Idle ones keep their places."""

    unit: str
    slots: list[datetime]

    @classmethod
    def over(cls, first: datetime, last: datetime, earliest: datetime | None) -> TimeAxis:
        """From `first` to `last`. A very short period is widened, but never to before `earliest`."""
        unit = "hour" if last - first <= _LONGEST_BY_HOUR else "day"
        size = UNITS[unit]
        low, high = ((moment - EPOCH) // size for moment in (first, last))
        floor = (earliest - EPOCH) // size if earliest else min(low, 0)
        low = max(min(low, high + 1 - _MIN_SLOTS), high + 1 - _MAX_SLOTS, floor)
        return cls(unit, [EPOCH + number * size for number in range(min(low, high), high + 1)])

    @property
    def slot(self) -> float:
        """The width of one, as a percentage."""
        return 100 / len(self.slots)

    def name(self, start: datetime) -> str:
        return start.date().isoformat() + (f" {start:%H:%M} UTC" if self.unit == "hour" else "")

    def ticks(self) -> list[tuple[float, str]]:
        """A few round times, each with the middle of its slot as a percentage."""
        step = next(
            step for step in _TICK_STEPS[self.unit] if len(self.slots) <= step * _MAX_TICKS or step > 90
        )
        return [
            (
                round((place + 0.5) * self.slot, 2),
                f"{start:%H:%M}" if start.hour else f"{start:%b} {start.day}",
            )
            for place, start in enumerate(self.slots)
            if (start.hour if self.unit == "hour" else len(self.slots) - 1 - place) % step == 0
        ]


def start_of(row: StatsRow) -> datetime:
    """When the hour or day of a row of `stats` began."""
    return parse_moment(row.group or "").astimezone(UTC)


class PlotBar(NamedTuple):
    """One slot's part of one series. `only` is the filter, beyond the time, for the runs that it counts."""

    series: str
    low: float
    high: float
    words: str
    only: dict[str, Any]


@dataclass(frozen=True)
class Plot:
    bars: dict[datetime, list[PlotBar]]
    in_words: Callable[[float], str]
    ceiling: float

    def height(self, amount: float) -> float:
        """As a percentage of the plot's."""
        return round(100 * amount / self.ceiling, 2)


def plots(axis: TimeAxis, rows: Sequence[StatsRow]) -> dict[str, Plot]:
    """Outcomes, terminations, cost and time to finish, from the totals by the axis's unit."""
    by_start = {start_of(row): row for row in rows}

    def plot(
        bars_of: Callable[[StatsRow], Iterable[PlotBar]],
        in_words: Callable[[float], str],
        ceiling_of: Callable[[float], float],
    ) -> Plot:
        bars = {at: stack for at in axis.slots if at in by_start and (stack := list(bars_of(by_start[at])))}
        highest = max((bar.high for stack in bars.values() for bar in stack), default=0)
        return Plot(bars, in_words, ceiling_of(highest))

    def count(runs: float) -> str:
        return wording.number(round(runs))

    return {
        "outcomes": plot(_outcome_bars, count, _count_ceiling),
        "terminations": plot(_termination_bars, count, _count_ceiling),
        "cost": plot(_cost_bars, wording.money, lambda dollars: _ceiling(max(dollars, 0.0002))),
        "time": plot(_time_bars, wording.duration, _time_ceiling),
    }


def _ceiling(highest: float) -> float:
    """A round number at or above `highest`, whose half is round too."""
    power = 10.0 ** math.floor(math.log10(highest))
    candidates = (step * power for step in (1, 1.2, 1.6, 2, 3, 4, 6, 8, 10))
    return next(candidate for candidate in candidates if candidate >= highest * 0.999999)


def _count_ceiling(runs: float) -> float:
    return 2 * math.ceil(_ceiling(max(runs, 2)) / 2)


def _time_ceiling(seconds: float) -> float:
    unit = next((size for size in (86_400, 3600, 60) if seconds > size), None)
    return unit * _count_ceiling(seconds / unit) if unit else _ceiling(max(seconds, 0.002))


def _stacked(parts: Iterable[tuple[str, int, str, dict[str, Any]]]) -> Iterator[PlotBar]:
    low = 0
    for series, count, words, only in parts:
        if count:
            yield PlotBar(series, low, low + count, f"{count:,} {words}", only)
            low += count


def _outcome_bars(row: StatsRow) -> Iterator[PlotBar]:
    neither = row.runs - row.failures - row.successes
    return _stacked(
        [
            ("failed", row.failures, "failed", {"failed": True}),
            ("neither", neither, "neither failed nor succeeded", {"failed": False, "succeeded": False}),
            ("succeeded", row.successes, "succeeded", {"succeeded": True}),
        ]
    )


def _termination_bars(row: StatsRow) -> Iterator[PlotBar]:
    return _stacked(
        (state, row.terminations.get(state, 0), wording.STATES[state].words, {"termination": (state,)})
        for state in _STACKING_ORDER
    )


def _cost_bars(row: StatsRow) -> Iterator[PlotBar]:
    if row.cost_usd is not None:
        words = f"{listing.total_cost(row)} for {wording.plural(row.runs, 'run')}"
        yield PlotBar("cost", 0, max(row.cost_usd, 0), words, {})


def _time_bars(row: StatsRow) -> Iterator[PlotBar]:
    if (median := row.p50_seconds) is not None and (high := row.p95_seconds) is not None:
        yield PlotBar("p50", 0, median, f"half within {wording.duration(median)}", {})
        yield PlotBar("p95", median, high, f"95% within {wording.duration(high)}", {})
