"""The overview: how runs end, what they cost and how long they take, and the ways in which they fail."""

from __future__ import annotations

from datetime import UTC, date, timedelta

from msgspec.structs import replace
from starlette.responses import Response

from otel_trajectory.server.urls import run_filter
from otel_trajectory.server.viewer.pages import Visit
from otel_trajectory.server.viewer.plots import day_plots
from otel_trajectory.storage.store import EVERY_RUN

DEFAULT_DAYS = 30
ROWS_SHOWN = 20
_FILTER_OF_GROUP = {"agent": "agent", "model": "model", "tool": "tool", "check": "failed_check"}


def overview_page(visit: Visit) -> Response:
    store, by = visit.store, visit.fields.get("by") or "agent"
    runs = run_filter(visit.fields, ignore=["by"])
    newest = store.page(runs, limit=1)
    if not newest:
        return visit.render("welcome.html" if runs == EVERY_RUN else "overview.html", total=None, since=None)
    since = None
    if runs.since is None:
        # Counted back from the newest run and not from today, so that an old import shows something.
        last_day = newest[0].started_at.astimezone(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
        runs = replace(runs, since=(first_day := last_day - timedelta(days=DEFAULT_DAYS - 1)))
        since = first_day.date().isoformat()

    def runs_url(**filters: str | list[str] | None) -> str:
        return visit.url("/", **{"by": None, "since": since or visit.fields["since"], **filters})

    def day_url(day: date, termination: str | None) -> str:
        """That day's runs, or the part of the day that the period covers."""
        edges = {"since": day.isoformat(), "until": (day + timedelta(days=1)).isoformat()}
        for name, edge in (("since", runs.since), ("until", runs.until)):
            if edge and edge.astimezone(UTC).date() == day and edge.isoformat() != f"{day}T00:00:00+00:00":
                edges[name] = edge.isoformat(timespec="seconds")
        return runs_url(**edges, **({"termination": termination} if termination else {}))

    def group_url(group: str) -> str:
        if by in _FILTER_OF_GROUP or by in ("termination", "cause", "failure"):
            return runs_url(**{_FILTER_OF_GROUP.get(by, by): group})
        if by == "day":
            return day_url(date.fromisoformat(group), None)
        name, key = ("label", by.removeprefix("label.")) if by.startswith("label.") else ("where", by)
        return runs_url(**{name: [*visit.fields.getlist(name), f"{key}={group}"]})

    days = store.stats("day", runs)
    return visit.render(
        "overview.html",
        total=store.stats(None, runs)[0],
        since=since,
        plots=day_plots(days),
        failures=store.stats("failure", runs),
        by=by,
        groups=store.stats(by, runs),
        rows_shown=ROWS_SHOWN,
        runs_url=runs_url,
        day_url=day_url,
        group_url=group_url,
    )
