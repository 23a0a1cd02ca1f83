"""The list of runs, a run's page, and what can be done from it."""

from __future__ import annotations

import re
import shlex

from starlette.responses import HTMLResponse, RedirectResponse, Response

from otel_trajectory.analysis.failures import label_value
from otel_trajectory.errors import RunNotFound, TrajectoryError
from otel_trajectory.model.query import RunSummary
from otel_trajectory.rendering.html import RunPage, report_html
from otel_trajectory.rendering.links import run_url
from otel_trajectory.rendering.outline import Outline
from otel_trajectory.server.api import run_filter
from otel_trajectory.server.viewer.pages import Visit
from otel_trajectory.storage.folder import is_folder
from otel_trajectory.store.base import EVERY_RUN

RUNS_PER_PAGE = 50

STEPS_PER_PAGE = 150
VALUE_LIMIT = 20_000


def runs_page(visit: Visit) -> Response:
    if not all(value for _, value in visit.fields.multi_items()):
        return RedirectResponse(visit.url("/"), 303)  # a form sends its blanks too, and addresses get shared
    after = visit.fields.get("after")
    try:
        runs = run_filter(visit.fields, ignore=["after"])
        found = visit.store.page(runs, limit=RUNS_PER_PAGE + 1, after=after)
    except TrajectoryError as error:
        if type(error) is not TrajectoryError:
            raise
        return visit.render("runs.html", 400, runs=[], chosen=(), older=None, live=False, error=str(error))
    if not found and runs == EVERY_RUN and after is None:
        return welcome_page(visit)
    shown = found[:RUNS_PER_PAGE]
    # New runs arrive on the first page, but a search reads every run and is not repeated for their sake.
    live = any(run.termination == "running" for run in shown) or not (after or runs.search)
    older = shown[-1].cursor if len(found) > RUNS_PER_PAGE else None
    return visit.render("runs.html", runs=shown, chosen=runs.termination, older=older, live=live, error=None)


def welcome_page(visit: Visit) -> Response:
    """How to send the first run. A store's URL may hold a password, so only a folder is named."""
    store = visit.settings.store if is_folder(visit.settings) else "STORE_URL"
    return visit.render("welcome.html", store=store, store_in_shell=shlex.quote(store))


def run_page(visit: Visit) -> Response:
    """With `seen`, the reply is 204 for as long as the run is as that version of the page showed it."""
    store = visit.store
    run_id = store.resolve(visit.request.path_params["run_id"] or visit.required("id"))
    summary = store.summary(run_id)
    if visit.fields.get("seen") == _version(summary):
        return Response(status_code=204)
    trajectory = store.get(run_id)
    verdicts = visit.verdicts.of(trajectory, wait="checks" in visit.fields)
    outline = Outline(trajectory, verdicts or ())
    place = {name: visit.fields[name] for name in ("step", "from") if name in visit.fields}
    refresh = None
    if verdicts is None:
        refresh = run_url(run_id, **place, checks="wait")
    elif summary.termination == "running":
        refresh = run_url(run_id, **place, checks="wait", seen=_version(summary))
    return visit.render(
        "run.html",
        page=RunPage(outline, visit.settings, _shown_steps(visit, outline), VALUE_LIMIT, served=True),
        held=summary.held,
        unchecked=verdicts is None,
        refresh=refresh,
        steps_a_page=STEPS_PER_PAGE,
    )


def _version(summary: RunSummary) -> str:
    """A run that falls silent becomes abandoned with no new record, so its revision alone would not do."""
    return f"{summary.revision}-{summary.termination}"


def _shown_steps(visit: Visit, outline: Outline) -> range:
    count = len(outline.steps)
    if visit.fields.get("from") == "all":
        return range(count)
    position = outline.positions.get(visit.fields.get("step", ""), visit.position("from"))
    start = max(min(position, count - 1), 0) // STEPS_PER_PAGE * STEPS_PER_PAGE
    return range(start, min(start + STEPS_PER_PAGE, count))


def step_json(visit: Visit) -> Response:
    """One step in full, for values too long to stand on the page."""
    run_id, step_id = visit.required("run"), visit.required("id")
    for step in visit.store.get(run_id).walk():
        if step.id == step_id:
            return Response(step.model_dump_json(indent=2), media_type="application/json")
    raise RunNotFound(f"Run {run_id!r} has no step with the id {step_id!r}.")


def download(visit: Visit) -> Response:
    trajectory = visit.store.get(visit.required("run"))
    response: Response
    if visit.fields.get("format") == "html":
        report = report_html(trajectory, visit.store.verdicts(trajectory), visit.settings)
        response, extension = HTMLResponse(report), "html"
    else:
        response, extension = Response(trajectory.model_dump_json(), media_type="application/json"), "json"
    name = re.sub(r"[^A-Za-z0-9_-]+", "_", trajectory.run_id)[:100]
    response.headers["Content-Disposition"] = f'attachment; filename="run-{name}.{extension}"'
    return response


def label(visit: Visit) -> Response:
    """An empty value removes the label."""
    run_id, name = visit.required("run"), visit.required("name").strip()
    visit.store.label(run_id, {name: label_value(visit.fields.get("value", "").strip())})
    return RedirectResponse(run_url(run_id), 303)


def hold(visit: Visit) -> Response:
    run_id = visit.required("run")
    if "release" in visit.fields:
        visit.store.release(run_id)
    else:
        visit.store.hold(run_id, visit.fields.get("reason", ""))
    return RedirectResponse(run_url(run_id), 303)
