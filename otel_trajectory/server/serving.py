"""The server's life: its start, and a stop that cuts no commit short."""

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
from starlette.middleware.gzip import GZipMiddleware
from starlette.types import ASGIApp

from otel_trajectory.errors import ConfigurationError
from otel_trajectory.pipeline import Pipeline
from otel_trajectory.server.access import Access, variable_of
from otel_trajectory.server.addresses import address_of, authority, grpc_port_for, is_loopback, listen
from otel_trajectory.server.app import build_app
from otel_trajectory.server.log import log_event
from otel_trajectory.server.metrics import Metrics
from otel_trajectory.server.options import Options, require_policy, require_tokens, require_usable_certificate
from otel_trajectory.server.receiver import Receiver
from otel_trajectory.settings import Settings
from otel_trajectory.storage.database import DatabaseStore
from otel_trajectory.storage.store import is_remote
from otel_trajectory.upkeep import Upkeep

STOPPING_SECONDS = 5
# Longer than the 90 seconds for which a Collector keeps an idle connection, so it never writes to a dead one.
KEEP_ALIVE_SECONDS = 120
# Each may hold a whole trajectory, and more of them would only take turns at the interpreter.
READING_THREADS = 8
M_ARENA_MAX = -8  # from glibc's malloc.h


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
    metrics, upkeep = Metrics(), Upkeep(pipeline.store, retention=True)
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
