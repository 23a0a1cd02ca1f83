"""The server's life: the checks before it listens, its start, and a stop that cuts no commit short."""

from __future__ import annotations

import asyncio
import gc
import signal
import socket
import ssl
from collections.abc import Callable
from contextlib import AsyncExitStack, closing
from dataclasses import dataclass
from pathlib import Path

import anyio.to_thread
import uvicorn
from starlette.middleware.gzip import GZipMiddleware
from starlette.types import ASGIApp

from otel_trajectory.errors import ConfigurationError
from otel_trajectory.pipeline import Pipeline
from otel_trajectory.retention.policy import load_policy
from otel_trajectory.server.access import EVERY_ROLE, SHORTEST_TOKEN, Access, variable_of
from otel_trajectory.server.addresses import address_of, authority, grpc_port_for, listen
from otel_trajectory.server.app import build_app
from otel_trajectory.server.browsers import is_loopback
from otel_trajectory.server.log import log_event
from otel_trajectory.server.metrics import Metrics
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


@dataclass(frozen=True)
class Listening:
    """The addresses that were bound. gRPC's is `host:port`."""

    url: str
    grpc: str | None


@dataclass(frozen=True, kw_only=True)
class Options:
    host: str
    port: int
    grpc: bool
    grpc_port: int | None
    tls_cert: Path | None
    tls_key: Path | None


def serve(settings: Settings, options: Options, on_ready: Callable[[Listening], None]) -> None:
    """Serve until SIGINT or SIGTERM. Call it from the main thread."""
    if is_remote(settings):
        raise ConfigurationError("`serve` needs a folder or a clickhouse:// URL as its store, not a server.")
    access, address = Access(settings), address_of(options.host)
    _require_tokens(address, access)
    _require_usable_certificate(options)
    with closing(Pipeline(DatabaseStore(settings))) as pipeline:
        _require_policy(address, pipeline.store)
        with listen(address, options.port, "--port") as listener:
            asyncio.run(_run(pipeline, access, listener, options, on_ready))
    log_event("stopped")


def _require_tokens(address: str, access: Access) -> None:
    if not (is_loopback(address) or access.resists_guessing):
        raise ConfigurationError(
            f"Other machines reach {address}, so it needs tokens of {SHORTEST_TOKEN} or more characters. "
            f"Set {', '.join(map(variable_of, EVERY_ROLE))}, each to its own `openssl rand -hex 32`."
        )


def _require_usable_certificate(options: Options) -> None:
    if options.tls_cert or options.tls_key:
        try:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(options.tls_cert or "", options.tls_key, password="")
        except OSError:
            raise ConfigurationError(
                "--tls-cert and --tls-key must be a certificate and its own key, in PEM, with no password."
            ) from None


def _require_policy(address: str, store: DatabaseStore) -> None:
    if not is_loopback(address) and load_policy(store) is None:
        raise ConfigurationError(
            f"Other machines reach {address}, so first choose how long their runs are kept. "
            "Run `otel-trajectory retention set --keep-failures 180d --keep-successes 14d`, "
            "or `otel-trajectory retention set forever`."
        )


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
