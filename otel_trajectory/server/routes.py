"""The HTTP application: the routes for OTLP, the API, monitoring and the viewer, behind the access rules."""

from __future__ import annotations

import asyncio
from collections.abc import Callable

from prometheus_client.exposition import choose_encoder
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import QueryParams
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

from otel_trajectory.rendering.templating import STATIC
from otel_trajectory.server.access import Access
from otel_trajectory.server.api import Api
from otel_trajectory.server.middleware import AccessMiddleware
from otel_trajectory.server.monitoring import ServerMetrics
from otel_trajectory.server.otlp_http import otlp_routes
from otel_trajectory.server.receiver import Receiver
from otel_trajectory.server.responses import error_response, json_response
from otel_trajectory.server.viewer import comparison, overview, runs
from otel_trajectory.server.viewer.pages import PageRequest, VerdictCache
from otel_trajectory.server.viewer.sign_in import sign_in_routes
from otel_trajectory.store.database import DatabaseStore


def build_app(
    store: DatabaseStore, receiver: Receiver, access: Access, metrics: ServerMetrics, host: str
) -> Starlette:
    app = Starlette(
        routes=[
            *otlp_routes(receiver),
            *Api(store, store.settings).routes(),
            *_monitoring_routes(store, metrics),
            *sign_in_routes(access),
            *_viewer_routes(store),
        ],
        middleware=[Middleware(AccessMiddleware, access, host, metrics, store.redactor.quick.text)],
        exception_handlers={HTTPException: error_response},
    )
    # Such a redirect would name our own scheme and host, which are wrong behind a proxy.
    app.router.redirect_slashes = False
    return app


def _monitoring_routes(store: DatabaseStore, metrics: ServerMetrics) -> list[BaseRoute]:
    async def health(request: Request) -> Response:
        # Not in the pool that pages share, so that slow queries cannot make the server look dead.
        await asyncio.to_thread(store.ping)
        return json_response({"status": "ok"})

    async def scrape(request: Request) -> Response:
        encode, content_type = choose_encoder(request.headers.get("accept", ""))
        return Response(encode(metrics.registry), media_type=content_type)

    return [Route("/healthz", health), Route("/metrics", scrape)]


def _viewer_routes(store: DatabaseStore) -> list[BaseRoute]:
    verdicts = VerdictCache(store)

    def route(method: str, path: str, view: Callable[[PageRequest], Response]) -> Route:
        async def endpoint(request: Request) -> Response:
            fields = QueryParams(await request.body()) if method == "POST" else request.query_params
            return await run_in_threadpool(
                view, PageRequest(request, fields, store, store.settings, verdicts)
            )

        return Route(path, endpoint, methods=[method])

    return [
        route("GET", "/", runs.runs_page),
        route("GET", "/runs", runs.runs_page),
        route("GET", "/runs/{run_id:text}", runs.run_page),
        route("GET", "/step", runs.step_json),
        route("GET", "/download", runs.download),
        route("GET", "/compare", comparison.compare_page),
        route("GET", "/overview", overview.overview_page),
        route("POST", "/label", runs.label),
        route("POST", "/hold", runs.hold),
        Mount("/static", StaticFiles(directory=STATIC)),
    ]
