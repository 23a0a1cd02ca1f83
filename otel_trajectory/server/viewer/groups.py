"""Two groups of runs compared, and the page on which they are chosen."""

from __future__ import annotations

from collections.abc import Iterator
from urllib.parse import urlencode

from starlette.responses import Response

from otel_trajectory.analysis.comparing.groups import group_filter
from otel_trajectory.analysis.comparing.probability import wilson_interval
from otel_trajectory.errors import StoreUnavailable, TrajectoryError
from otel_trajectory.model.comparison import MetricDifference
from otel_trajectory.model.query import RunFilter
from otel_trajectory.rendering import groups
from otel_trajectory.server.api import run_filter
from otel_trajectory.server.viewer.pages import PageRequest
from otel_trajectory.store.base import Store

_RUNS_FOR_SUGGESTIONS = 2000
_VALUES_SUGGESTED = 8
_PERIODS = {
    "The last 24 hours, against the week before": ("since=8d,until=1d", "since=1d"),
    "The last 7 days, against the 7 before": ("since=14d,until=7d", "since=7d"),
}


def groups_page(request: PageRequest) -> Response:
    """What differs between the groups of runs `a` and `b`, as `compare` finds it."""
    runs = run_filter(request.fields, ignore=["a", "b"])
    a, b = (request.fields.get(side, "").strip() for side in "ab")
    error = None
    if a and b:
        try:
            comparison = request.store.compare(a, b, runs)
        except StoreUnavailable:
            raise
        except TrajectoryError as mistake:
            error = str(mistake)
        else:
            return request.render(
                "groups.html",
                comparison=comparison,
                words=groups,
                list_urls=[f"/?{urlencode(list(group_filter(side, runs).pairs()))}" for side in (a, b)],
                wilson_interval=wilson_interval,
                interval_plot=_interval_plot,
            )
    values = dict(_recent_values(request.store, runs))
    pairs = {f"The two latest values of {name}": (some[1], some[0]) for name, some in values.items()}
    return request.render(
        "groups.html",
        400 if error else 200,
        comparison=None,
        error=error,
        values=values,
        pairs=pairs | _PERIODS,
    )


def _recent_values(store: Store, runs: RunFilter) -> Iterator[tuple[str, list[str]]]:
    """The groups that the latest runs fall into, the last to appear first, for each name that has a few."""
    seen: dict[str, dict[str, None]] = {"release": {}, "prompt": {}, "tools": {}, "agent": {}}
    for run in reversed(store.page(runs, limit=_RUNS_FOR_SUGGESTIONS)):
        own = {"release": run.release, "prompt": run.prompt, "tools": run.tools, "agent": run.agent}
        for name, value in (run.attributes | own).items():
            if isinstance(value, str) and value:
                seen.setdefault(name, {})[f"{name}={value}"] = None
    return ((name, [*some][::-1]) for name, some in seen.items() if 1 < len(some) <= _VALUES_SUGGESTED)


def _interval_plot(finding: MetricDifference) -> list[float]:
    """The places of the interval's ends and of the estimate, in percent of a plot with zero in its middle."""
    reach = max(map(abs, finding.interval))
    return [round(50 + 48 * value / reach, 2) for value in (*finding.interval, finding.b - finding.a)]
