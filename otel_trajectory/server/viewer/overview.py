"""The overview: how runs end, what they cost and how long they take, and the ways in which they fail."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from typing import NamedTuple

from msgspec.structs import replace
from starlette.responses import Response

from otel_trajectory.model.query import RunFilter, StatsRow
from otel_trajectory.rendering import listing, wording
from otel_trajectory.server.api import run_filter
from otel_trajectory.server.viewer.pages import PageRequest
from otel_trajectory.server.viewer.runs import welcome_page
from otel_trajectory.store.base import EVERY_RUN

DEFAULT_DAYS = 30
MAX_DAYS = 366
_MIN_DAYS = 14
# From the baseline up: failures lie on the baseline, where days are easiest to compare.
_STACKING_ORDER = ("error", "budget_exhausted", "interrupted", "unknown", "running", "goal_achieved")
_FILTERS_NAMED_AS_GROUPS = ("agent", "model", "tool", "termination", "cause", "failure")


def overview_page(request: PageRequest) -> Response:
    store, by = request.store, request.fields.get("by") or "agent"
    runs = run_filter(request.fields, ignore=["by"])
    newest = store.page(runs, limit=1)
    if not newest:
        return welcome_page(request) if runs == EVERY_RUN else request.render("overview.html", total=None)
    if runs.since is None:
        # Counted back from the newest run and not from today, so that an old import shows something.
        last_day = _midnight(newest[0].started_at.astimezone(UTC).date())
        runs = replace(runs, since=last_day - timedelta(days=DEFAULT_DAYS - 1))
    return request.render(
        "overview.html",
        total=store.stats(None, runs)[0],
        plots=day_plots(store.stats("day", runs)),
        failures=store.stats("failure", runs),
        by=by,
        groups=store.stats(by, runs),
        links=ListLinks(request, runs),
    )


class PlotBar(NamedTuple):
    """One day's part of one series. It links to that day's runs, or to those with this `termination`."""

    series: str
    low: float
    high: float
    words: str
    termination: str | None = None


@dataclass(frozen=True)
class Plot:
    """Stacked bars by day. `slot` and `height` are percentages of the plot's width and height."""

    days: list[date]
    bars: dict[date, list[PlotBar]]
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
    count = min(max((last - min(by_day)).days + 1, _MIN_DAYS), MAX_DAYS)
    days = [last - timedelta(days=back) for back in reversed(range(count))]

    def plot(
        bars_of: Callable[[StatsRow], Iterable[PlotBar]], in_words: Callable[[float], str], least: float
    ) -> Plot:
        bars = {day: stack for day in days if day in by_day and (stack := list(bars_of(by_day[day])))}
        highest = max((bar.high for stack in bars.values() for bar in stack), default=0)
        return Plot(days, bars, in_words, _ceiling(highest, least))

    return {
        "terminations": plot(_termination_bars, lambda runs: wording.number(round(runs)), 2),
        "cost": plot(_cost_bars, wording.money, 0.0002),
        "time": plot(_time_bars, wording.duration, 0.002),
    }


def _ceiling(highest: float, least: float) -> float:
    """A round number at or above `highest`, whose half is round too."""
    highest = max(highest, least)
    power = 10.0 ** math.floor(math.log10(highest))
    candidates = (step * power for step in (1, 1.2, 1.6, 2, 2.8, 4, 6, 8, 10))
    return next(candidate for candidate in candidates if candidate >= highest * 0.999999)


def _termination_bars(row: StatsRow) -> Iterable[PlotBar]:
    low = 0
    for state in _STACKING_ORDER:
        if count := row.terminations.get(state, 0):
            yield PlotBar(state, low, low + count, f"{count:,} {wording.STATES[state].words}", state)
            low += count


def _cost_bars(row: StatsRow) -> Iterable[PlotBar]:
    if row.cost_usd is not None:
        cost = listing.total_cost(row)
        yield PlotBar("cost", 0, max(row.cost_usd, 0), f"{cost} for {wording.plural(row.runs, 'run')}")


def _time_bars(row: StatsRow) -> Iterable[PlotBar]:
    if row.p50_seconds is not None and row.p95_seconds is not None:
        yield PlotBar("p50", 0, row.p50_seconds, f"half within {wording.duration(row.p50_seconds)}")
        yield PlotBar(
            "p95", row.p50_seconds, row.p95_seconds, f"95% within {wording.duration(row.p95_seconds)}"
        )


@dataclass(frozen=True)
class ListLinks:
    """Addresses of the lists of exactly the runs that a figure counts."""

    request: PageRequest
    runs: RunFilter

    @property
    def since(self) -> str:
        return self.request.fields.get("since") or _filter_time(self.runs.since)

    def where(self, **filters: str | list[str]) -> str:
        return self.request.url("/", **{"by": None, "since": self.since, **filters})

    def day(self, day: date, termination: str | None = None) -> str:
        start, end = _midnight(day), _midnight(day + timedelta(days=1))
        start, end = max(start, self.runs.since or start), min(end, self.runs.until or end)
        narrowed = {"termination": termination} if termination else {}
        return self.where(since=_filter_time(start), until=_filter_time(end), **narrowed)

    def group(self, by: str, group: str) -> str:
        if by == "day":
            return self.day(date.fromisoformat(group))
        if by == "check":
            return self.where(failed_check=group)
        if by in _FILTERS_NAMED_AS_GROUPS:
            return self.where(**{by: group})
        name = "label" if by.startswith("label.") else "where"
        pair = f"{by.removeprefix('label.')}={group}"
        return self.where(**{name: [*self.request.fields.getlist(name), pair]})


def _midnight(day: date) -> datetime:
    return datetime.combine(day, time(), UTC)


def _filter_time(moment: datetime | None) -> str:
    """A time as a filter takes it, and as a bare date where it can be."""
    return moment.isoformat(timespec="seconds").removesuffix("T00:00:00+00:00") if moment else ""
