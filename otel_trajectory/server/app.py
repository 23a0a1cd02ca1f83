"""The server's application, its start and its shutdown."""

from __future__ import annotations

import asyncio
import ctypes
import gc
import platform
import signal
import socket
from collections.abc import Callable
from contextlib import AsyncExitStack, closing
from dataclasses import dataclass

import anyio.to_thread
import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.gzip import GZipMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route
from starlette.types import ASGIApp

from otel_trajectory.errors import ConfigurationError
from otel_trajectory.ingest.maintenance import Maintenance
from otel_trajectory.ingest.pipeline import Pipeline
from otel_trajectory.server.access import Access, variable_of
from otel_trajectory.server.api import Api, json_response
from otel_trajectory.server.guard import Guard, refusal_response, sign_in_routes
from otel_trajectory.server.monitoring import CONTENT_TYPE, ServerMetrics, log_event
from otel_trajectory.server.options import (
    Options,
    address_of,
    authority,
    grpc_port_for,
    is_loopback,
    listen,
    require_policy,
    require_tokens,
    require_usable_certificate,
)
from otel_trajectory.server.otlp_http import otlp_routes
from otel_trajectory.server.receiver import Receiver
from otel_trajectory.server.viewer.routes import viewer_routes
from otel_trajectory.settings import Settings
from otel_trajectory.store.base import is_remote
from otel_trajectory.store.database import DatabaseStore

STOPPING_SECONDS = 5
# Longer than the 90 seconds for which a Collector keeps an idle connection, so it never writes to a dead one.
KEEP_ALIVE_SECONDS = 120
# Each may hold a whole trajectory, and more of them would only take turns at the interpreter.
READING_THREADS = 8
M_ARENA_MAX = -8  # from glibc's malloc.h


def build_app(
    store: DatabaseStore, receiver: Receiver, access: Access, metrics: ServerMetrics, host: str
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


def _monitoring_routes(store: DatabaseStore, metrics: ServerMetrics) -> list[BaseRoute]:
    async def health(request: Request) -> Response:
        # Not in the pool that pages share, so that slow queries cannot make the server look dead.
        await asyncio.to_thread(store.ping)
        return json_response({"status": "ok"})

    async def own_metrics(request: Request) -> Response:
        return Response(metrics.text(), media_type=CONTENT_TYPE)

    return [Route("/healthz", health), Route("/metrics", own_metrics)]


@dataclass(frozen=True)
class Listening:
    """The addresses that were bound. gRPC's is `host:port`."""

    url: str
    grpc: str | None


def serve(settings: Settings, options: Options, on_ready: Callable[[Listening], None]) -> None:
    """Serve until SIGINT or SIGTERM. Call it from the main thread."""
    if is_remote(settings):
        raise ConfigurationError("`serve` needs a folder or a clickhouse:// URL as its store, not a server.")
    access, address = Access(settings), address_of(options.host)
    require_tokens(address, access)
    require_usable_certificate(options)
    _share_one_heap()
    with closing(Pipeline(DatabaseStore(settings))) as pipeline:
        require_policy(address, pipeline.store)
        with listen(address, options.port, "--port") as listener:
            asyncio.run(_run(pipeline, access, listener, options, on_ready))
    log_event("stopped")


def _share_one_heap() -> None:
    """By default each thread keeps the memory that it has freed, which adds a fifth to ours under load."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(M_ARENA_MAX, 1)


async def _run(
    pipeline: Pipeline,
    access: Access,
    listener: socket.socket,
    options: Options,
    on_ready: Callable[[Listening], None],
) -> None:
    address, port = listener.getsockname()[:2]
    anyio.to_thread.current_default_thread_limiter().total_tokens = READING_THREADS
    metrics, upkeep = ServerMetrics(), Maintenance(pipeline.store, retention=True)
    async with AsyncExitStack() as running:
        upkeep.start()
        running.callback(upkeep.stop)
        receiver = running.enter_context(closing(Receiver(pipeline, metrics)))
        app: ASGIApp = build_app(pipeline.store, receiver, access, metrics, options.host)
        http = _http_server(app if is_loopback(address) else GZipMiddleware(app, compresslevel=1), options)
        grpc_address = None
        if options.grpc:
            from otel_trajectory.server.otlp_grpc import GrpcReceiver

            grpc = GrpcReceiver(receiver, access, metrics)
            grpc_port = grpc_port_for(address, port, options.grpc_port)
            grpc_address = await grpc.start(address, grpc_port, options.tls_cert, options.tls_key)
            running.push_async_callback(grpc.stop, STOPPING_SECONDS)
        for role in access.closed_roles:
            log_event("closed", message=f"Nobody can {role}, because {variable_of(role)} is not set.")
        gc.freeze()  # what start-up made stays, and need not be walked by every collection
        scheme = "https" if options.tls_cert else "http"
        on_ready(Listening(f"{scheme}://{authority(address, port)}", grpc_address))
        await http.serve([listener])


def _http_server(app: ASGIApp, options: Options) -> uvicorn.Server:
    server = uvicorn.Server(
        uvicorn.Config(
            app,
            ssl_certfile=options.tls_cert,
            ssl_keyfile=options.tls_key,
            # Not httptools, which takes headers of any size, and drops the body of a request that offers
            # an upgrade to HTTP/2, as Java's client does. We would acknowledge that as an empty request.
            http="h11",
            lifespan="off",
            ws="none",
            log_level="error",
            access_log=False,
            server_header=False,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=STOPPING_SECONDS,
        )
    )
    # After its own shutdown uvicorn raises the signal again, which by default would end us before ours.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, server.handle_exit)
    return server
