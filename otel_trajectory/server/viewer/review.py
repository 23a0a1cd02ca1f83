"""Reviewing runs: the way through a queue, and the page on agreement with the checks."""

from __future__ import annotations

import time
from typing import NamedTuple
from urllib.parse import urlencode

from starlette.datastructures import QueryParams
from starlette.responses import RedirectResponse, Response

from otel_trajectory.judging.agreement import Rate, agreement_in, wilson
from otel_trajectory.model.labels import OUTCOME
from otel_trajectory.rendering.links import run_url
from otel_trajectory.server.api import run_filter
from otel_trajectory.server.viewer.pages import PageRequest
from otel_trajectory.server.viewer.queue import QUEUE_FIELDS, Queues


class QueuePosition(NamedTuple):
    """Where a reviewer is in a queue. `position` counts from 1, and is 0 for a run that is not in it."""

    name: str
    fields: list[tuple[str, str]]
    position: int
    length: int
    sample_size: int
    wrong: Rate | None
    is_cut: bool


def progress_in(request: PageRequest, name: str, run_id: str | None) -> QueuePosition:
    queue = _queues(request).get(name)
    wrong, size = _queues(request).sample(queue)
    return QueuePosition(
        name,
        [pair for pair in QueryParams(name).multi_items() if pair[0] != "began"],
        queue.order.index(run_id) + 1 if run_id in queue.order else 0,
        len(queue.order),
        size,
        wilson(wrong, size),
        queue.is_cut,
    )


def review_page(request: PageRequest) -> Response:
    """Go to the first run of a filter's queue or, given `queue` and `after`, to the next."""
    if not (name := request.fields.get("queue")):
        name = request.url("", after=None, began=time.time_ns()).removeprefix("?")
    queues = _queues(request)
    queue = queues.get(name)
    if run_id := queues.next_run(queue, request.fields.get("after"), request.http.state.user):
        return RedirectResponse(run_url(run_id, queue=name), 303)
    progress = progress_in(request, name, None)
    among = urlencode([pair for pair in progress.fields if pair[0] not in QUEUE_FIELDS])
    return request.render("review.html", progress=progress, left=queues.unreviewed(queue), among=among)


def agreement_page(request: PageRequest) -> Response:
    """How far checks and judges agree with reviewers' label `against`."""
    against = request.fields.get("against") or OUTCOME
    rows = agreement_in(request.store, against, run_filter(request.fields, ignore=["against"]))
    return request.render("agreement.html", rows=rows, against=against)


def _queues(request: PageRequest) -> Queues:
    queues: Queues = request.http.app.state.queues
    return queues
