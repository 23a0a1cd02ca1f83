"""One step's page, with its values in full and all that a model was sent."""

from __future__ import annotations

from starlette.responses import Response

from otel_trajectory.model.json_values import to_json
from otel_trajectory.model.trajectory import Kept, Step
from otel_trajectory.rendering.html import RunPage
from otel_trajectory.rendering.outline import SubrunEnd
from otel_trajectory.rendering.steps import step_json
from otel_trajectory.server.viewer.pages import PageRequest

MESSAGES_PER_PAGE = 60


def step_page(request: PageRequest) -> Response:
    """The step `id` of the run `run` with nothing cut, and all that a model was sent."""
    outline = request.outlines.get(request.store.summary(request.required("run")))
    run, step = outline.trajectory, outline.find(request.required("id"))
    view, position = outline.view(step.id), outline.positions[step.id]
    if request.fields.get("format") == "json":
        return Response(to_json(step_json(run, view.number, step), indent=2), media_type="application/json")
    sent = run.input_of(step) if step.kind == "model" else None
    shown = _shown_messages(request, len(sent.messages) if sent else 0)

    def neighbour(steps: list[tuple[str, Step]]) -> Step | None:
        return next((other for _, other in steps if step.kind != "model" or other.kind == "model"), None)

    return request.render(
        "step.html",
        page=RunPage(outline, request.settings, range(0), served=True, target=step.id),
        view=view,
        end=SubrunEnd(view.number, step) if step.kind == "delegation" else None,
        earlier=neighbour(outline.steps[:position][::-1]),
        later=neighbour(outline.steps[position + 1 :]),
        sent=sent,
        shown=shown,
        new=[each for each in _new_messages(step) if each in shown],
        per_page=MESSAGES_PER_PAGE,
    )


def _shown_messages(request: PageRequest, count: int) -> range:
    """By default the last ones, which are those that the model answered."""
    if request.fields.get("from") == "all":
        return range(count)
    last_page = max(count - MESSAGES_PER_PAGE, 0)
    start = min(request.position("from"), last_page) if "from" in request.fields else last_page
    return range(start, min(start + MESSAGES_PER_PAGE, count))


def _new_messages(step: Step) -> list[int]:
    """The positions of the messages that the call before was not sent. A first call has none."""
    positions, reached = [], 0
    for part in step.input.messages if step.kind == "model" and step.input and step.input.base else ():
        if not isinstance(part, Kept):
            positions.append(reached)
        reached += part.stop - part.start if isinstance(part, Kept) else 1
    return positions
