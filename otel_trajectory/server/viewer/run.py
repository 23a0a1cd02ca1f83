"""A run's page, with its downloads and forms."""

from __future__ import annotations

import re
from datetime import UTC, datetime
from urllib.parse import urlencode

from starlette.responses import HTMLResponse, RedirectResponse, Response

from otel_trajectory.errors import RunNotFound
from otel_trajectory.model.labels import OUTCOME, label_value
from otel_trajectory.model.query import RunSummary
from otel_trajectory.model.trajectory import Label, Trajectory
from otel_trajectory.rendering.html import RunPage, report_html
from otel_trajectory.rendering.links import run_url
from otel_trajectory.rendering.outline import Outline
from otel_trajectory.server.viewer.pages import VALUE_LIMIT, PageRequest
from otel_trajectory.server.viewer.review import progress_in

STEPS_PER_PAGE = 150


def run_page(request: PageRequest) -> Response:
    """One run, by its id or the start of it. `step` goes to a step. It is 204 if still at version `seen`."""
    store = request.store
    run_id = store.resolve(request.http.path_params["run_id"] or request.required("id"))
    summary = store.summary(run_id)
    if request.fields.get("seen") == _version(summary):
        return Response(status_code=204)
    outline = request.outlines.get(summary)
    verdicts = request.verdicts.get(outline.trajectory, wait="checks" in request.fields)
    outline = outline.with_verdicts(verdicts or ())
    target, error = None, None
    try:
        target = outline.find(wanted).id if (wanted := request.fields.get("step")) else None
    except RunNotFound as missing:
        error = str(missing)
    place = {name: request.fields[name] for name in ("step", "from", "queue") if name in request.fields}
    refresh = None
    if verdicts is None:
        refresh = run_url(run_id, **place, checks="wait")
    elif summary.termination == "running":
        refresh = run_url(run_id, **place, checks="wait", seen=_version(summary))
    own = _own_labels(request, outline.trajectory)
    return request.render(
        "run.html",
        page=RunPage(
            outline, request.settings, _shown_steps(request, outline, target), VALUE_LIMIT, True, target
        ),
        error=error,
        own_labels=own,
        mine=next((label for label in own if label.name == OUTCOME), None),
        progress=progress_in(request, queue, run_id) if (queue := request.fields.get("queue")) else None,
        holds=[(hold.reason, datetime.fromtimestamp(hold.at, UTC)) for hold in store.holds_on(run_id)],
        unchecked=verdicts is None,
        refresh=refresh,
        steps_per_page=STEPS_PER_PAGE,
    )


def _own_labels(request: PageRequest, run: Trajectory) -> list[Label]:
    """The labels of whoever is looking. A name that is an email address is stored as its pseudonym."""
    user = request.http.state.user
    author = user and request.http.app.state.redact(user)
    return [label for label in run.current_labels() if label.by == author]


def _version(summary: RunSummary) -> str:
    """The revision and the termination: a run that falls silent is abandoned with no new record."""
    return f"{summary.revision}-{summary.termination}"


def _shown_steps(request: PageRequest, outline: Outline, target: str | None) -> range:
    count = len(outline.steps)
    if request.fields.get("from") == "all":
        return range(count)
    position = outline.positions.get(target or "", request.position("from"))
    start = max(min(position, count - 1), 0) // STEPS_PER_PAGE * STEPS_PER_PAGE
    return range(start, min(start + STEPS_PER_PAGE, count))


def download(request: PageRequest) -> Response:
    """The run `run` as a file of JSON or, with `format=html`, as a self-contained report."""
    trajectory = request.store.get(request.required("run"))
    response: Response
    if request.fields.get("format") == "html":
        report = report_html(trajectory, request.store.verdicts(trajectory), request.settings)
        response, extension = HTMLResponse(report), "html"
    else:
        response, extension = Response(trajectory.model_dump_json(), media_type="application/json"), "json"
    name = re.sub(r"[^A-Za-z0-9_-]+", "_", trajectory.run_id)[:100]
    response.headers["Content-Disposition"] = f'attachment; filename="run-{name}.{extension}"'
    return response


def label(request: PageRequest) -> Response:
    """Set a label, or take it back if the value is empty. Then go on in the queue, or back to the run."""
    fields = request.fields
    run_id, name = request.required("run"), request.required("name").strip()
    value = label_value(fields.get("value", "").strip())
    step = fields.get("step") if value == "fail" else None  # the step that went wrong
    comment = None if value is None else fields.get("comment", "").strip()
    request.store.label(run_id, {name: value}, by=request.http.state.user, comment=comment, step=step or None)
    if "next" in fields:
        return RedirectResponse(
            "/review?" + urlencode({"queue": request.required("queue"), "after": run_id}), 303
        )
    return RedirectResponse(
        run_url(run_id, **{key: fields[key] for key in ("from", "queue") if fields.get(key)}), 303
    )


def hold(request: PageRequest) -> Response:
    """Hold a run or, with `release`, end its holds."""
    run_id = request.required("run")
    if "release" in request.fields:
        request.store.release(run_id)
    else:
        request.store.hold(run_id, request.fields.get("reason", ""))
    return RedirectResponse(run_url(run_id), 303)
