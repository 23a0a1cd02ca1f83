"""The viewer's addresses. The guard decides who may read and change, and turns errors into pages."""

from __future__ import annotations

from collections.abc import Callable

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import QueryParams
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

from otel_trajectory.rendering.templating import STATIC
from otel_trajectory.server.viewer.comparison import compare_page
from otel_trajectory.server.viewer.overview import overview_page
from otel_trajectory.server.viewer.pages import Verdicts, Visit
from otel_trajectory.server.viewer.runs import download, hold, label, run_page, runs_page, step_json
from otel_trajectory.settings import Settings
from otel_trajectory.store.base import Store


def viewer_routes(store: Store, settings: Settings) -> list[BaseRoute]:
    verdicts = Verdicts(store)

    def route(method: str, path: str, answer: Callable[[Visit], Response]) -> Route:
        async def endpoint(request: Request) -> Response:
            fields = QueryParams(await request.body()) if method == "POST" else request.query_params
            return await run_in_threadpool(answer, Visit(request, fields, store, settings, verdicts))

        return Route(path, endpoint, methods=[method])

    return [
        route("GET", "/", runs_page),
        route("GET", "/runs", runs_page),
        route("GET", "/runs/{run_id:text}", run_page),
        route("GET", "/step", step_json),
        route("GET", "/download", download),
        route("GET", "/compare", compare_page),
        route("GET", "/overview", overview_page),
        route("POST", "/label", label),
        route("POST", "/hold", hold),
        Mount("/static", StaticFiles(directory=STATIC)),
    ]
