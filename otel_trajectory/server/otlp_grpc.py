"""OTLP/gRPC."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from functools import partial
from pathlib import Path
from typing import NoReturn

import grpc
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status
from starlette.exceptions import HTTPException

from otel_trajectory.otlp.protobuf import Signal
from otel_trajectory.server.access import WRITERS, Access
from otel_trajectory.server.monitoring import ServerMetrics
from otel_trajectory.server.options import authority
from otel_trajectory.server.otlp import MAX_REQUEST_BYTES, RETRY_SECONDS, Export, refusal_of
from otel_trajectory.server.receiver import READING_SECONDS, Receiver, Ticket

Context = grpc.aio.ServicerContext[bytes, bytes]

SERVICES: dict[Signal, str] = {
    "traces": "opentelemetry.proto.collector.trace.v1.TraceService",
    "logs": "opentelemetry.proto.collector.logs.v1.LogsService",
}
CODES = {
    400: grpc.StatusCode.INVALID_ARGUMENT,
    401: grpc.StatusCode.UNAUTHENTICATED,
    403: grpc.StatusCode.PERMISSION_DENIED,
    413: grpc.StatusCode.RESOURCE_EXHAUSTED,  # with no RetryInfo, which tells senders not to retry
    503: grpc.StatusCode.UNAVAILABLE,
}
OPTIONS = (
    ("grpc.max_receive_message_length", MAX_REQUEST_BYTES),
    # By default a second server would share the port silently, and get half of the telemetry.
    ("grpc.so_reuseport", 0),
    # Probing widens the flow-control window until requests that we have not admitted arrive whole.
    ("grpc.http2.bdp_probe", 0),
)
# A message is read whole, and its size is known only then. Two at once, so one slow sender stops nobody.
READERS = 2


class GrpcReceiver:
    def __init__(self, receiver: Receiver, access: Access, metrics: ServerMetrics) -> None:
        self._receiver = receiver
        self._admission = receiver.admission
        self._access = access
        self._metrics = metrics
        self._reading = asyncio.Semaphore(READERS)
        # On the wire a unary call is a stream of one. Taken as a stream, it is read only once admitted.
        handlers = [
            grpc.method_handlers_generic_handler(
                service, {"Export": grpc.stream_unary_rpc_method_handler(partial(self._export, signal))}
            )
            for signal, service in SERVICES.items()
        ]
        self._server = grpc.aio.server(handlers=handlers, options=OPTIONS)

    async def start(self, address: str, port: int, tls_cert: Path | None, tls_key: Path | None) -> str:
        """Listen, and return the `host:port` that was bound."""
        if tls_cert is None:
            bound = self._server.add_insecure_port(authority(address, port))
        else:
            pair = (tls_key or tls_cert).read_bytes(), tls_cert.read_bytes()
            bound = self._server.add_secure_port(
                authority(address, port), grpc.ssl_server_credentials([pair])
            )
        await self._server.start()
        return authority(address, bound)

    async def stop(self, grace_seconds: float) -> None:
        await self._server.stop(grace_seconds)

    async def _export(self, signal: Signal, _: AsyncIterator[bytes], context: Context) -> bytes:
        try:
            metadata = dict(context.invocation_metadata() or ())
            self._access.require(self._access.role_of_header(str(metadata.get("authorization"))), WRITERS)
            async with self._admission.ticket() as ticket:
                reply = await self._receiver.store(Export(signal, await self._body(context, ticket)))
        except Exception as error:
            await self._abort(context, refusal_of(error))
        self._metrics.requests.add(1, "grpc", "write", 200)
        return reply.SerializeToString()

    async def _body(self, context: Context, ticket: Ticket) -> bytes:
        async with asyncio.timeout(READING_SECONDS), self._reading:
            await self._admission.room_for(ticket)
            body = await context.read()
        if not isinstance(body, bytes):
            raise HTTPException(400, "The call ended without a request that could be read.")
        self._admission.charge(ticket, len(body))
        return body

    async def _abort(self, context: Context, refusal: HTTPException) -> NoReturn:
        self._metrics.requests.add(1, "grpc", "write", refusal.status_code)
        code = CODES.get(refusal.status_code, grpc.StatusCode.INTERNAL)
        status = Status(code=code.value[0], message=refusal.detail)
        if code is grpc.StatusCode.UNAVAILABLE:
            status.details.add().Pack(RetryInfo(retry_delay={"seconds": RETRY_SECONDS}))
        await context.abort(code, refusal.detail, (("grpc-status-details-bin", status.SerializeToString()),))
