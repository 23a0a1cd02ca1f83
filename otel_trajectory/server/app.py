"""The server's start, with the checks that come before it, and its shutdown."""

from __future__ import annotations

import asyncio
import ctypes
import platform
import signal
import socket
from collections.abc import Callable
from contextlib import AsyncExitStack, closing

import anyio.to_thread
import uvicorn
from starlette.middleware.gzip import GZipMiddleware
from starlette.types import ASGIApp

from otel_trajectory.errors import ConfigurationError
from otel_trajectory.ingest.maintenance import Maintenance
from otel_trajectory.ingest.pipeline import Pipeline
from otel_trajectory.ingest.reading import warm_up
from otel_trajectory.parallel import use_cores
from otel_trajectory.server.access import EVERY_ROLE, MIN_TOKEN_LENGTH, Access, token_variable
from otel_trajectory.server.listening import (
    ListenOptions,
    address_of,
    authority,
    grpc_port_for,
    is_loopback,
    listen,
    require_usable_certificate,
)
from otel_trajectory.server.monitoring import ServerMetrics, log_event
from otel_trajectory.server.receiver import Receiver
from otel_trajectory.server.routes import build_app
from otel_trajectory.settings import Settings
from otel_trajectory.storage.folder import is_remote
from otel_trajectory.store.database import DatabaseStore

SHUTDOWN_SECONDS = 5
# Longer than the 90 seconds for which a Collector keeps an idle connection, so it never writes to a dead one.
KEEP_ALIVE_SECONDS = 120
# Each may hold a whole trajectory, and more of them would only take turns at the interpreter.
READING_THREADS = 8
WARM_UP_AFTER_SECONDS = 0.05  # so that it does not hold up the first health check
_M_ARENA_MAX = -8  # from glibc's malloc.h

OnReady = Callable[[str, str | None], None]
"""Called once the server listens, with its URL and, unless gRPC is off, gRPC's `host:port`."""


def serve(settings: Settings, options: ListenOptions, workers: int, on_ready: OnReady) -> None:
    """Serve until SIGINT or SIGTERM. Call it from the main thread.

    `workers` counts this process, which alone listens, redacts, counts, exports, judges and prunes. So
    whatever it remembers is right, and the others, which decode, fold and check, lose nothing if they die.
    """
    if is_remote(settings):
        raise ConfigurationError("`serve` needs a folder or a clickhouse:// URL as its store, not a server.")
    access, address = Access(settings), address_of(options.host)
    _require_tokens(address, access)
    require_usable_certificate(options)
    _share_one_heap()
    with closing(Pipeline(DatabaseStore(settings), live=True)) as pipeline:
        _require_policy(address, pipeline.store)
        with (
            listen(address, options.port, "--port") as listener,
            use_cores(workers - 1, warm_up),
        ):
            asyncio.run(_run(pipeline, access, listener, options, on_ready))
    log_event("stopped")


def _share_one_heap() -> None:
    """By default glibc lets each thread keep the memory that it has freed, which adds a quarter to ours."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def _require_tokens(address: str, access: Access) -> None:
    if not (is_loopback(address) or access.has_strong_tokens):
        raise ConfigurationError(
            f"Other machines reach {address}, so it needs tokens of {MIN_TOKEN_LENGTH} or more characters. "
            f"Set {', '.join(map(token_variable, EVERY_ROLE))}, each to its own `openssl rand -hex 32`."
        )


def _require_policy(address: str, store: DatabaseStore) -> None:
    if not is_loopback(address) and store.retention_policy() is None:
        raise ConfigurationError(
            f"Other machines reach {address}, so first choose how long their runs are kept. "
            "Run `otel-trajectory retention set --keep-failures 180d --keep-successes 14d`, "
            "or `otel-trajectory retention set forever`."
        )


async def _run(
    pipeline: Pipeline, access: Access, listener: socket.socket, options: ListenOptions, on_ready: OnReady
) -> None:
    address, port = listener.getsockname()[:2]
    anyio.to_thread.current_default_thread_limiter().total_tokens = READING_THREADS
    metrics, maintenance = ServerMetrics(), Maintenance(pipeline.store, retention=True, port=port)
    async with AsyncExitStack() as running:
        maintenance.start()
        running.callback(maintenance.stop)
        if pipeline.store.settings.judge_sample:
            from otel_trajectory.judging.sampling import SampleJudge  # it imports pydantic

            judge = SampleJudge(pipeline.store)
            judge.start()
            running.callback(judge.stop)
        receiver = running.enter_context(closing(Receiver(pipeline, metrics, maintenance.note_receiving)))
        app: ASGIApp = build_app(pipeline.store, receiver, access, metrics, options.host)
        http = _http_server(app if is_loopback(address) else GZipMiddleware(app, compresslevel=1), options)
        grpc_address = None
        if options.grpc:
            from otel_trajectory.server.otlp_grpc import GrpcServer

            grpc = GrpcServer(receiver, access, metrics)
            grpc_port = grpc_port_for(address, port, options.grpc_port)
            grpc_address = await grpc.start(address, grpc_port, options.tls_cert, options.tls_key)
            running.push_async_callback(grpc.stop, SHUTDOWN_SECONDS)
        for role in access.closed_roles:
            log_event("closed", message=f"Nobody can {role}, because {token_variable(role)} is not set.")
        asyncio.get_running_loop().call_later(WARM_UP_AFTER_SECONDS, receiver.warm_up)
        scheme = "https" if options.tls_cert else "http"
        on_ready(f"{scheme}://{authority(address, port)}", grpc_address)
        await http.serve([listener])


def _http_server(app: ASGIApp, options: ListenOptions) -> uvicorn.Server:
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
            timeout_graceful_shutdown=SHUTDOWN_SECONDS,
        )
    )
    # After its own shutdown uvicorn raises the signal again, which by default would end us before ours.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, server.handle_exit)
    return server
