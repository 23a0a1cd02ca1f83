"""Everything that is served on the HTTP port, behind one guard."""

from __future__ import annotations

import asyncio

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from otel_trajectory.server.access import Access
from otel_trajectory.server.api import Api, json_response
from otel_trajectory.server.guard import Guard, refusal_response
from otel_trajectory.server.metrics import CONTENT_TYPE, Metrics
from otel_trajectory.server.otlp_http import otlp_routes
from otel_trajectory.server.receiver import Receiver
from otel_trajectory.server.signing_in import sign_in_routes
from otel_trajectory.server.viewer.routes import viewer_routes
from otel_trajectory.storage.database import DatabaseStore


def build_app(
    store: DatabaseStore, receiver: Receiver, access: Access, metrics: Metrics, host: str
) -> Starlette:
    async def refuse(request: Request, error: Exception) -> Response:
        return refusal_response(request, error)

    app = Starlette(
        routes=[
            *otlp_routes(receiver),
            *Api(store, store.settings).routes(),
            *_monitoring_routes(store, metrics),
            *sign_in_routes(access),
            *viewer_routes(store, store.settings),
        ],
        middleware=[Middleware(Guard, access, host, metrics, store.redactor.quick.text)],
        exception_handlers={HTTPException: refuse},
    )
    # Such a redirect would name our own scheme and host, which are wrong behind a proxy.
    app.router.redirect_slashes = False
    return app


def _monitoring_routes(store: DatabaseStore, metrics: Metrics) -> list[BaseRoute]:
    async def health(request: Request) -> Response:
        # Not in the pool that pages share, so that slow queries cannot make the server look dead.
        await asyncio.to_thread(store.state.get, "health", "")
        return json_response({"status": "ok"})

    async def own_metrics(request: Request) -> Response:
        return Response(metrics.text(), media_type=CONTENT_TYPE)

    return [Route("/healthz", health), Route("/metrics", own_metrics)]
