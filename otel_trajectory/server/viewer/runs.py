"""The list of runs."""

from __future__ import annotations

import shlex

from starlette.responses import RedirectResponse, Response

from otel_trajectory.errors import TrajectoryError
from otel_trajectory.server.urls import run_filter
from otel_trajectory.server.viewer.pages import Visit
from otel_trajectory.storage.folder import is_folder
from otel_trajectory.storage.store import EVERY_RUN

RUNS_A_PAGE = 50


def runs_page(visit: Visit) -> Response:
    if not all(value for _, value in visit.fields.multi_items()):
        return RedirectResponse(visit.url("/"), 303)  # a form sends its blanks too, and addresses get shared
    after = visit.fields.get("after")
    try:
        runs = run_filter(visit.fields, ignore=["after"])
        found = visit.store.page(runs, limit=RUNS_A_PAGE + 1, after=after)
    except TrajectoryError as error:
        if type(error) is not TrajectoryError:
            raise
        return visit.render("runs.html", 400, runs=[], chosen=(), older=None, live=False, mistake=str(error))
    if not found and runs == EVERY_RUN and after is None:
        return welcome_page(visit)
    shown = found[:RUNS_A_PAGE]
    # New runs arrive on the first page, but a search reads every run and is not repeated for their sake.
    live = any(run.termination == "running" for run in shown) or not (after or runs.search)
    older = shown[-1].cursor if len(found) > RUNS_A_PAGE else None
    return visit.render(
        "runs.html", runs=shown, chosen=runs.termination, older=older, live=live, mistake=None
    )


def welcome_page(visit: Visit) -> Response:
    """How to send the first run. A store's URL may hold a password, so only a folder is named."""
    store = visit.settings.store if is_folder(visit.settings) else "STORE_URL"
    return visit.render("welcome.html", store=store, store_in_shell=shlex.quote(store))
