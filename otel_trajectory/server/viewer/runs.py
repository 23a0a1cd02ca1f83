"""The list of runs."""

from __future__ import annotations

import shlex

from starlette.responses import RedirectResponse, Response

from otel_trajectory.errors import TrajectoryError
from otel_trajectory.server.api import page_of_runs, run_filter
from otel_trajectory.server.viewer.pages import PageRequest
from otel_trajectory.storage.folder import is_folder
from otel_trajectory.store.base import EVERY_RUN

RUNS_PER_PAGE = 50


def runs_page(request: PageRequest) -> Response:
    if not all(value for _, value in request.fields.multi_items()):
        return RedirectResponse(
            request.url("/"), 303
        )  # a form sends its blanks too, and addresses get shared
    after = request.fields.get("after")
    try:
        runs = run_filter(request.fields, ignore=["after"])
        shown, older = page_of_runs(request.store, runs, RUNS_PER_PAGE, after)
    except TrajectoryError as error:
        if type(error) is not TrajectoryError:  # only a bad filter is shown beside the form
            raise
        return request.render("runs.html", 400, runs=[], chosen=(), older=None, live=False, error=str(error))
    if not shown and runs == EVERY_RUN and after is None:
        return welcome_page(request)
    # New runs arrive on the first page, but a search reads every run and is not repeated for their sake.
    live = any(run.termination == "running" for run in shown) or not (after or runs.search)
    return request.render(
        "runs.html", runs=shown, chosen=runs.termination, older=older, live=live, error=None
    )


def welcome_page(request: PageRequest) -> Response:
    """How to send the first run. A store's URL may hold a password, so only a folder is named."""
    store = request.settings.store if is_folder(request.settings) else "STORE_URL"
    return request.render("welcome.html", store=store, store_in_shell=shlex.quote(store))
