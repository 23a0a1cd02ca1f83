"""The overview: how runs end, what they cost and how long they take, and the ways in which they fail."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta

from msgspec.structs import replace
from starlette.responses import Response

from otel_trajectory.model.query import RunFilter
from otel_trajectory.server.urls import run_filter
from otel_trajectory.server.viewer.pages import Visit
from otel_trajectory.server.viewer.plots import day_plots
from otel_trajectory.server.viewer.runs import welcome_page
from otel_trajectory.storage.store import EVERY_RUN

DEFAULT_DAYS = 30
_FILTERS_NAMED_AS_GROUPS = ("agent", "model", "tool", "termination", "cause", "failure")


def overview_page(visit: Visit) -> Response:
    store, by = visit.store, visit.fields.get("by") or "agent"
    runs = run_filter(visit.fields, ignore=["by"])
    newest = store.page(runs, limit=1)
    if not newest:
        return welcome_page(visit) if runs == EVERY_RUN else visit.render("overview.html", total=None)
    if runs.since is None:
        # Counted back from the newest run and not from today, so that an old import shows something.
        last_day = _midnight(newest[0].started_at.astimezone(UTC).date())
        runs = replace(runs, since=last_day - timedelta(days=DEFAULT_DAYS - 1))
    return visit.render(
        "overview.html",
        total=store.stats(None, runs)[0],
        plots=day_plots(store.stats("day", runs)),
        failures=store.stats("failure", runs),
        by=by,
        groups=store.stats(by, runs),
        links=ListLinks(visit, runs),
    )


@dataclass(frozen=True)
class ListLinks:
    """Addresses of the lists of exactly the runs that a figure counts."""

    visit: Visit
    runs: RunFilter

    @property
    def since(self) -> str:
        return self.visit.fields.get("since") or _edge(self.runs.since)

    def where(self, **filters: str | list[str]) -> str:
        return self.visit.url("/", **{"by": None, "since": self.since, **filters})

    def day(self, day: date, termination: str | None = None) -> str:
        start, end = _midnight(day), _midnight(day + timedelta(days=1))
        start, end = max(start, self.runs.since or start), min(end, self.runs.until or end)
        narrowed = {"termination": termination} if termination else {}
        return self.where(since=_edge(start), until=_edge(end), **narrowed)

    def group(self, by: str, group: str) -> str:
        if by == "day":
            return self.day(date.fromisoformat(group))
        if by == "check":
            return self.where(failed_check=group)
        if by in _FILTERS_NAMED_AS_GROUPS:
            return self.where(**{by: group})
        name = "label" if by.startswith("label.") else "where"
        return self.where(
            **{name: [*self.visit.fields.getlist(name), f"{by.removeprefix('label.')}={group}"]}
        )


def _midnight(day: date) -> datetime:
    return datetime.combine(day, time(), UTC)


def _edge(moment: datetime | None) -> str:
    """A time as a filter takes it, and as a bare date where it can be."""
    return moment.isoformat(timespec="seconds").removesuffix("T00:00:00+00:00") if moment else ""
