"""The HTTP application: the routes for OTLP, the API, monitoring and the viewer, behind the access rules."""

from __future__ import annotations

import asyncio
import io
from collections.abc import Callable
from contextlib import aclosing, suppress
from functools import partial
from typing import get_args

from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceResponse
from prometheus_client.exposition import choose_encoder
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route, Router
from starlette.types import Receive, Scope, Send

from otel_trajectory.errors import StoreUnavailable
from otel_trajectory.otlp.protobuf import Signal
from otel_trajectory.server.access import READERS, Access
from otel_trajectory.server.middleware import AccessMiddleware, error_response
from otel_trajectory.server.monitoring import ServerMetrics
from otel_trajectory.server.otlp import DECOMPRESSORS, OtlpRequest, RequestLimiter, check_size
from otel_trajectory.server.outcome_metrics import OutcomeMetrics
from otel_trajectory.server.receiver import Receiver
from otel_trajectory.server.responses import (
    JSON,
    PROTOBUF,
    json_response,
    media_type,
    otlp_response,
)
from otel_trajectory.store.database import DatabaseStore

# The HTTP server has buffered this much of every request anyway, so small ones need never wait for room.
SMALL_REQUEST_BYTES = 64 * 1024
# A larger one may be keeping others out, so its sender may not fall silent for longer than this.
CHUNK_TIMEOUT_SECONDS = 5


def build_app(
    store: DatabaseStore, receiver: Receiver, access: Access, metrics: ServerMetrics, host: str
) -> Starlette:
    app = Starlette(
        routes=[*otlp_routes(receiver), *monitoring_routes(store, metrics, access)],
        middleware=[
            Middleware(
                AccessMiddleware,
                access,
                host,
                metrics,
                store.redactor.without_slow_detectors.text,
                store.sessions.has_ended,
            )
        ],
        exception_handlers={HTTPException: error_response},
    )
    # Such a redirect would name our own scheme and host, which are wrong behind a proxy.
    app.router.redirect_slashes = False
    app.router.routes.append(Route("/api/{rest:text}", LazyRoutes(partial(api_routes, store))))
    app.router.default = LazyRoutes(partial(page_routes, app, store, access))
    return app


class LazyRoutes:
    """Routes that are made by the first request for one, in a thread, since their imports are slow."""

    def __init__(self, make: Callable[[], list[BaseRoute]]) -> None:
        self._make = make
        self._router: Router | None = None
        self._making = asyncio.Lock()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with self._making:
            self._router = self._router or Router(await asyncio.to_thread(self._make), redirect_slashes=False)
        await self._router(scope, receive, send)


def api_routes(store: DatabaseStore) -> list[BaseRoute]:
    from otel_trajectory.server.api import Api  # it imports pydantic

    return Api(store).routes()


def page_routes(app: Starlette, store: DatabaseStore, access: Access) -> list[BaseRoute]:
    # These import the templates and Markdown, which a server that only receives has no need of.
    from otel_trajectory.server.viewer.queue import Queues
    from otel_trajectory.server.viewer.routes import viewer_routes
    from otel_trajectory.server.viewer.sign_in import sign_in_routes

    app.state.queues, app.state.redact = Queues(store), store.redactor.text
    return [*sign_in_routes(access, store), *viewer_routes(store)]


def monitoring_routes(store: DatabaseStore, metrics: ServerMetrics, access: Access) -> list[BaseRoute]:
    outcomes = OutcomeMetrics(store)
    outcomes.registry.register(metrics.registry)

    async def health(request: Request) -> Response:
        """200 while the store can be read and has room for new runs, and 503 otherwise."""
        # Not in the pool that pages share, so that slow queries cannot make the server look dead.
        await asyncio.to_thread(store.ping)
        return json_response({"status": "ok"})

    async def scrape(request: Request) -> Response:
        """The metrics, in Prometheus's text format or in OpenMetrics. The write token gets no outcomes."""
        if "otlp" in store.settings.exporters:
            with suppress(StoreUnavailable):  # the other metrics matter most then
                metrics.export_rejected.set(await asyncio.to_thread(store.outbox("otlp").rejected))
        # A failure class can quote an error or a reviewer's note, which the write token must not reveal.
        if may_read := access.is_open or request.state.role in READERS:
            # While writers wait for the store, so would we, and that is when the other metrics matter most.
            is_busy = metrics.registry.get_sample_value("otel_trajectory_waiting_requests")
            await outcomes.catch_up(wait=not is_busy)
        encode, content_type = choose_encoder(request.headers.get("accept", ""))
        return Response(encode(outcomes.registry if may_read else metrics.registry), media_type=content_type)

    return [Route("/healthz", health), Route("/metrics", scrape)]


def otlp_routes(receiver: Receiver) -> list[BaseRoute]:
    stored = [
        Route(f"/v1/{signal}", partial(_export, receiver, signal), methods=["POST"])
        for signal in get_args(Signal)
    ]
    return [*stored, Route("/v1/metrics", _drop_metrics, methods=["POST"])]


async def _drop_metrics(http: Request) -> Response:
    """Accepts OTLP metrics and drops them. Agents send them here too, and would log each refusal."""
    size = 0
    async for chunk in http.stream():
        check_size(size := size + len(chunk))
    return otlp_response(http, ExportMetricsServiceResponse())


async def _export(receiver: Receiver, signal: Signal, http: Request) -> Response:
    """Receives OTLP, and answers once it is redacted and stored. A repeated request changes nothing."""
    if media_type(http) not in (JSON, PROTOBUF):
        raise HTTPException(415, f"Content-Type must be {PROTOBUF} or {JSON}.")
    encoding = http.headers.get("content-encoding", "").lower() or "identity"
    if encoding not in DECOMPRESSORS:
        known = ", ".join(DECOMPRESSORS)
        raise HTTPException(415, f"Content-Encoding must be one of {known}.", {"accept-encoding": known})
    is_from_file = http.headers.get("otel-trajectory-source") == "file"
    request = OtlpRequest(
        signal, is_json=media_type(http) == JSON, encoding=encoding, is_from_file=is_from_file
    )
    return otlp_response(http, await receiver.receive(request, partial(_read_body, http)))


async def _read_body(http: Request, request: OtlpRequest, limiter: RequestLimiter) -> bytes:
    declared = int(http.headers.get("content-length", 0))
    check_size(declared)
    with io.BytesIO() as body:
        async with aclosing(http.stream()) as chunks:
            while True:
                if is_large := max(declared, request.bytes_read) > SMALL_REQUEST_BYTES:
                    await limiter.wait_for_room(request)
                async with asyncio.timeout(CHUNK_TIMEOUT_SECONDS if is_large else None):
                    chunk = await anext(chunks, b"")
                if not chunk:
                    return body.getvalue()
                request.bytes_read += body.write(chunk)
                check_size(request.bytes_read)
