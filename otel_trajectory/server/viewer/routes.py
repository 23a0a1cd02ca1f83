"""The viewer's addresses."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import wraps

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import QueryParams
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

from otel_trajectory.rendering.templating import STATIC
from otel_trajectory.server.viewer import comparison, conversation, groups, overview, review, run, runs, step
from otel_trajectory.server.viewer.pages import OutlineCache, PageRequest, VerdictCache
from otel_trajectory.store.database import DatabaseStore

# What mail, chat and advertising systems add to an address that is shared.
_TRACKING = re.compile(r"utm_\w*|\w*clid|mc_[ce]id|_hs\w+|_ga|_gl|ref")


def _own_fields(request: Request) -> QueryParams:
    return QueryParams(
        [pair for pair in request.query_params.multi_items() if not _TRACKING.fullmatch(pair[0])]
    )


def viewer_routes(store: DatabaseStore) -> list[BaseRoute]:
    verdicts, outlines = VerdictCache(store), OutlineCache(store)

    def route(method: str, path: str, view: Callable[[PageRequest], Response]) -> Route:
        @wraps(view)  # its docstring describes the route in the reference
        async def endpoint(request: Request) -> Response:
            fields = QueryParams(await request.body()) if method == "POST" else _own_fields(request)
            return await run_in_threadpool(
                view, PageRequest(request, fields, store, store.settings, verdicts, outlines)
            )

        return Route(path, endpoint, methods=[method])

    return [
        route("GET", "/", runs.runs_page),
        route("GET", "/runs", runs.runs_page),
        route("GET", "/runs/{run_id:text}", run.run_page),
        route("GET", "/step", step.step_page),
        route("GET", "/conversation", conversation.conversation_page),
        route("GET", "/download", run.download),
        route("GET", "/compare", comparison.compare_page),
        route("GET", "/groups", groups.groups_page),
        route("GET", "/overview", overview.overview_page),
        route("GET", "/review", review.review_page),
        route("GET", "/agreement", review.agreement_page),
        route("POST", "/label", run.label),
        route("POST", "/failure-class", overview.rename_class),
        route("POST", "/hold", run.hold),
        Mount("/static", StaticFiles(directory=STATIC)),
    ]
