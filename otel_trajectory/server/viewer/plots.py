"""The geometry of the overview's plots by day. Places are percentages, from the left and from the top."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from typing import NamedTuple

from otel_trajectory.model.query import StatsRow
from otel_trajectory.rendering import wording

MOST_DAYS = 366
_FEWEST_DAYS = 14
# From the baseline up: trouble lies on the baseline, where days are easiest to compare.
_STACKED = ("error", "budget_exhausted", "interrupted", "unknown", "running", "goal_achieved")


class Bar(NamedTuple):
    """One day's part of one series. It leads to that day's runs, or to those with this `termination`."""

    series: str
    low: float
    high: float
    words: str
    termination: str | None = None


@dataclass(frozen=True)
class Plot:
    days: list[date]
    bars: dict[date, list[Bar]]
    in_words: Callable[[float], str]
    ceiling: float

    @property
    def slot(self) -> float:
        return 100 / len(self.days)

    def height(self, amount: float) -> float:
        return round(100 * amount / self.ceiling, 2)


def day_plots(rows: Sequence[StatsRow]) -> dict[str, Plot]:
    """Terminations, cost and time to finish, from `stats("day")`. Idle days keep their places."""
    by_day = {date.fromisoformat(row.group): row for row in rows if row.group}
    last = max(by_day)
    count = min(max((last - min(by_day)).days + 1, _FEWEST_DAYS), MOST_DAYS)
    days = [last - timedelta(days=back) for back in reversed(range(count))]

    def plot(
        bars_of: Callable[[StatsRow], Iterable[Bar]], in_words: Callable[[float], str], least: float
    ) -> Plot:
        bars = {day: list(bars_of(by_day[day])) for day in days if day in by_day}
        highest = max((bar.high for stack in bars.values() for bar in stack), default=0)
        return Plot(
            days, {day: stack for day, stack in bars.items() if stack}, in_words, _ceiling(highest, least)
        )

    return {
        "terminations": plot(_termination_bars, lambda runs: wording.number(round(runs)), 2),
        "cost": plot(_cost_bars, wording.money, 0.0002),
        "time": plot(_time_bars, wording.duration, 0.002),
    }


def _ceiling(highest: float, least: float) -> float:
    """A round number at or above `highest`, whose half is round too."""
    highest = max(highest, least)
    power = 10.0 ** math.floor(math.log10(highest))
    return next(
        step * power for step in (1, 1.2, 1.6, 2, 2.8, 4, 6, 8, 10) if step * power >= highest * 0.999999
    )


def _termination_bars(row: StatsRow) -> Iterable[Bar]:
    low = 0
    for state in _STACKED:
        if count := row.terminations.get(state, 0):
            yield Bar(state, low, low + count, f"{count:,} {wording.STATES[state].words}", state)
            low += count


def _cost_bars(row: StatsRow) -> Iterable[Bar]:
    if row.cost_usd is not None:
        cost = wording.money(row.cost_usd, row.unpriced_runs > 0)
        yield Bar("cost", 0, max(row.cost_usd, 0), f"{cost} for {wording.plural(row.runs, 'run')}")


def _time_bars(row: StatsRow) -> Iterable[Bar]:
    if row.p50_seconds is not None and row.p95_seconds is not None:
        yield Bar("p50", 0, row.p50_seconds, f"half within {wording.duration(row.p50_seconds)}")
        yield Bar("p95", row.p50_seconds, row.p95_seconds, f"95% within {wording.duration(row.p95_seconds)}")
