"""A conversation's page: its runs in order, as one dialogue."""

from __future__ import annotations

from starlette.responses import Response

from otel_trajectory.rendering.conversation import ConversationTurn, conversation_runs, conversation_totals
from otel_trajectory.server.viewer.pages import VALUE_LIMIT, PageRequest

TURNS_PER_PAGE = 50


def conversation_page(request: PageRequest) -> Response:
    """The conversation `id` as a dialogue, at the run `run` or else at the turn in position `from`."""
    conversation_id = request.required("id")
    summaries = conversation_runs(request.store, conversation_id)
    positions = {summary.run_id: position for position, summary in enumerate(summaries)}
    position = positions.get(request.fields.get("run", ""), request.position("from"))
    start = min(position, len(summaries) - 1) // TURNS_PER_PAGE * TURNS_PER_PAGE
    shown = range(start, min(start + TURNS_PER_PAGE, len(summaries)))
    runs = (request.store.get(summaries[position].run_id) for position in shown)
    return request.render(
        "conversation.html",
        conversation_id=conversation_id,
        turns=[
            ConversationTurn(number, run, request.verdicts.get(run, wait=True) or [])
            for number, run in enumerate(runs, start + 1)
        ],
        totals=conversation_totals(summaries),
        shown=shown,
        count=len(summaries),
        live=summaries[-1].termination == "running",
        limit=VALUE_LIMIT,
    )
