"""The overview: how runs end, what they cost and how long they take, and the ways in which they fail."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta
from typing import Any
from urllib.parse import urlencode

from msgspec.structs import replace
from starlette.responses import RedirectResponse, Response

from otel_trajectory.errors import TrajectoryError
from otel_trajectory.model.query import (
    GROUPINGS,
    LAST_DAY,
    UNCLASSIFIED,
    RunFilter,
    StatsRow,
    each_value,
    groupings,
    parse_moment,
)
from otel_trajectory.server.api import run_filter
from otel_trajectory.server.viewer.pages import PageRequest
from otel_trajectory.server.viewer.plots import UNITS, TimeAxis, plots, start_of
from otel_trajectory.server.viewer.runs import welcome_page
from otel_trajectory.store.base import EVERY_RUN
from otel_trajectory.store.database import DatabaseStore
from otel_trajectory.store.failure_classes import rename_failure_class

DEFAULT_DAYS = 30
ROWS_PER_PAGE = 20
OWN_FIELDS = ("by", "period", "from", "failures_from")
_USUAL_GROUPINGS = ("agent", "release", "model", "tool", "prompt", "tools", "day")
_CLOCKS_DIFFER_BY = timedelta(hours=1)
_LONGEST_PERIOD = timedelta(days=366)
_TICK = timedelta(microseconds=1)


def overview_page(request: PageRequest) -> Response:
    """Outcomes, cost, time to finish and failure classes of the matching runs, with totals for each `by`."""
    store, by = request.store, groupings(request.fields.getlist("by")) or ["agent"]
    asked = run_filter(request.fields, ignore=OWN_FIELDS)
    # Links must mean the same runs when they are clicked, so `7d` becomes a time, and a short one to read.
    asked = replace(asked, since=_whole_second(asked.since), until=_whole_second(asked.until))
    runs = asked if asked.since or request.fields.get("period") == "all" else _latest_month(store, asked)
    totals, days, failures, groups = store.stats_by_each([None, "day", "failure", by], runs)
    if not (totals and days) and asked == EVERY_RUN:
        return welcome_page(request)
    page: dict[str, Any] = {"own_fields": OWN_FIELDS, "default_since": None if asked.since else runs.since}
    if not (totals and days):
        return request.render("overview.html", total=None, **page)
    axis, rows = _plotted(store, runs, days, is_stated=asked.since is not None)
    failures_page = Page(failures, request.position("failures_from"))
    return request.render(
        "overview.html",
        total=totals[0],
        axis=axis,
        plots=plots(axis, rows),
        before_plots=sum(row.runs for row in rows if start_of(row) < axis.slots[0]),
        after_plots=sum(row.runs for row in rows if start_of(row) > axis.slots[-1]),
        failures=failures_page,
        renamable=_stated_classes(store, failures_page.shown),
        by=by,
        choices=_grouping_choices(store),
        groups=Page(groups[::-1] if by[0] in UNITS else groups, request.position("from")),
        links=ListLinks(runs),
        **page,
    )


def rename_class(request: PageRequest) -> Response:
    """Rename a failure class, or merge it into the class that has the new name."""
    rename_failure_class(request.store, request.required("old"), request.required("new"))
    return RedirectResponse(f"/overview?{request.http.url.query}#failures", 303)


def _whole_second(moment: datetime | None) -> datetime | None:
    return moment and moment.replace(microsecond=0)


def _latest_month(store: DatabaseStore, runs: RunFilter) -> RunFilter:
    """Counted back from the newest run that is not dated ahead, so that an old import shows something."""
    soon = datetime.now(UTC) + _CLOCKS_DIFFER_BY
    for newest in store.page(replace(runs, until=min(runs.until or soon, soon)), limit=1):
        last_day = max(newest.started_at.astimezone(UTC).toordinal() - DEFAULT_DAYS + 1, 1)
        return replace(runs, since=datetime.combine(datetime.fromordinal(last_day), time(), UTC))
    return runs


def _plotted(
    store: DatabaseStore, runs: RunFilter, days: list[StatsRow], *, is_stated: bool
) -> tuple[TimeAxis, list[StatsRow]]:
    """The axis and its totals. It is of the period that was stated, or else of the runs not dated ahead."""
    now = datetime.now(UTC)

    def axis_of(rows: list[StatsRow]) -> TimeAxis:
        starts = [start_of(row) for row in rows]
        first, last = (
            starts[0],
            max((at for at in starts if at < now + _CLOCKS_DIFFER_BY), default=starts[-1]),
        )
        if is_stated and runs.since:
            end = max(min(runs.until - _TICK if runs.until else now, now), last)
            if end - runs.since <= _LONGEST_PERIOD:
                first, last = runs.since, end
        return TimeAxis.over(first, last, runs.since)

    if (axis := axis_of(days)).unit == "hour" and (hours := store.stats("hour", runs)):
        by_hour = axis_of(hours)
        return by_hour, hours if by_hour.unit == "hour" else days
    return axis, days


def _stated_classes(store: DatabaseStore, failures: Sequence[StatsRow]) -> list[str]:
    """The classes of causes that judges or reviewers gave. Only those can be renamed."""
    examples = store.summaries_of([run_id for row in failures for run_id in row.examples])
    return sorted({run.failure or UNCLASSIFIED for run in examples if run.failure_cause} - {UNCLASSIFIED})


def _grouping_choices(store: DatabaseStore) -> list[str]:
    """What the store's runs can be grouped by: the usual things, each attribute and each label."""
    known = store.known_values(1)
    own = [name for kind in ("where.", "label.") for name in known if name.startswith(kind)]
    short = [
        name if name.removeprefix("where.") in GROUPINGS else name.removeprefix("where.") for name in own
    ]
    return [*(name for name in _USUAL_GROUPINGS if name in known), *short]


@dataclass(frozen=True)
class Page:
    """One page of a table's rows. A position past the end means the last page."""

    rows: Sequence[StatsRow]
    position: int

    @property
    def start(self) -> int:
        return min(self.position, max(len(self.rows) - 1, 0)) // ROWS_PER_PAGE * ROWS_PER_PAGE

    @property
    def shown(self) -> Sequence[StatsRow]:
        return self.rows[self.start : self.start + ROWS_PER_PAGE]

    @property
    def previous(self) -> int | None:
        return self.start - ROWS_PER_PAGE if self.start else None

    @property
    def following(self) -> int | None:
        return self.start + ROWS_PER_PAGE if self.start + ROWS_PER_PAGE < len(self.rows) else None


@dataclass(frozen=True)
class ListLinks:
    """Narrows a filter to exactly the runs that a figure counts, and gives the address of their list."""

    runs: RunFilter

    def url(self, **only: Any) -> str | None:
        """`None` if the filter rules those runs out, or if no address can hold it."""
        if any(getattr(self.runs, name) is (not flag) for name, flag in only.items()):
            return None
        try:
            return f"/?{urlencode(list(replace(self.runs, **only).pairs()))}"
        except TrajectoryError:
            return None

    def between(self, start: datetime | None, end: datetime | None) -> ListLinks:
        since = max(filter(None, [start, self.runs.since]), default=None)
        until = min(filter(None, [end, self.runs.until]), default=None)
        return ListLinks(replace(self.runs, since=since, until=until))

    def slot(self, start: datetime, unit: str) -> ListLinks:
        return self.between(start, start + UNITS[unit] if start <= LAST_DAY else None)

    def after(self, axis: TimeAxis) -> ListLinks:
        return self.between(axis.slots[-1] + UNITS[axis.unit], None)

    def row(self, by: Sequence[str], row: StatsRow) -> ListLinks:
        links = self
        for name, group in zip(by, row.groups, strict=True):
            is_period = name in UNITS and group
            links = links.slot(parse_moment(group or ""), name) if is_period else links._group(name, group)
        return links

    def _group(self, by: str, group: str | None) -> ListLinks:
        """A value of which a run can have several is added to the filter's. Any other replaces them."""
        runs = self.runs
        narrowed: dict[str, Any]
        if group is None:
            narrowed = {"without": (*runs.without, by)}
        elif by in ("model", "tool", "check"):
            field = "failed_check" if by == "check" else by
            narrowed = {field: tuple(dict.fromkeys([*each_value(getattr(runs, field)), group]))}
        elif by.startswith("label."):
            name = by.removeprefix("label.")
            narrowed = {"label": runs.label | {name: (*each_value(runs.label.get(name)), group)}}
        elif by in GROUPINGS:
            narrowed = {by: (group,)}
        else:
            narrowed = {"where": {**runs.where, by.removeprefix("where."): group}}
        return ListLinks(replace(runs, **narrowed))
