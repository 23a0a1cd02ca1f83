"""OTLP/gRPC: the trace and logs services, and one for metrics that drops them."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Literal, NoReturn

import grpc
from google.protobuf.message import Message
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceResponse
from starlette.exceptions import HTTPException

from otel_trajectory.otlp.protobuf import Signal
from otel_trajectory.server.access import WRITERS, Access
from otel_trajectory.server.listening import authority
from otel_trajectory.server.monitoring import ServerMetrics
from otel_trajectory.server.otlp import MAX_REQUEST_BYTES, OtlpRequest, RequestLimiter
from otel_trajectory.server.receiver import READ_TIMEOUT_SECONDS, Receiver
from otel_trajectory.server.responses import RETRY_SECONDS, http_error

Context = grpc.aio.ServicerContext[bytes, bytes]

SERVICES: dict[Signal | Literal["metrics"], str] = {
    "traces": "opentelemetry.proto.collector.trace.v1.TraceService",
    "logs": "opentelemetry.proto.collector.logs.v1.LogsService",
    "metrics": "opentelemetry.proto.collector.metrics.v1.MetricsService",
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
MAX_CONCURRENT_READS = 2


class GrpcServer:
    """Passes `Export` calls that carry the write token to the receiver."""

    def __init__(self, receiver: Receiver, access: Access, metrics: ServerMetrics) -> None:
        self._receiver = receiver
        self._access = access
        self._metrics = metrics
        self._reading = asyncio.Semaphore(MAX_CONCURRENT_READS)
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
        target = authority(address, port)
        if tls_cert is None:
            bound = self._server.add_insecure_port(target)
        else:
            pair = (tls_key or tls_cert).read_bytes(), tls_cert.read_bytes()
            bound = self._server.add_secure_port(target, grpc.ssl_server_credentials([pair]))
        await self._server.start()
        return authority(address, bound)

    async def stop(self, grace_seconds: float) -> None:
        await self._server.stop(grace_seconds)

    async def _export(
        self, signal: Signal | Literal["metrics"], _: AsyncIterator[bytes], context: Context
    ) -> bytes:
        try:
            metadata = dict(context.invocation_metadata() or ())
            holder = self._access.holder_of_header(str(metadata.get("authorization")))
            self._access.require(holder.role if holder else None, WRITERS)
            if signal == "metrics":
                reply = await self._drop_body(context)
            else:
                reply = await self._receiver.receive(OtlpRequest(signal), partial(self._read_body, context))
        except Exception as error:
            await self._abort(context, http_error(error))
        self._metrics.requests.labels("grpc", "write", 200).inc()
        return reply.SerializeToString()

    async def _drop_body(self, context: Context) -> Message:
        with suppress(TimeoutError):
            async with asyncio.timeout(READ_TIMEOUT_SECONDS), self._reading:
                await context.read()
        return ExportMetricsServiceResponse()

    async def _read_body(self, context: Context, request: OtlpRequest, limiter: RequestLimiter) -> bytes:
        async with self._reading:
            await limiter.wait_for_room(request)
            body = await context.read()
        if not isinstance(body, bytes):
            raise HTTPException(400, "The call ended without a request that could be read.")
        request.bytes_read = len(body)
        return body

    async def _abort(self, context: Context, error: HTTPException) -> NoReturn:
        self._metrics.requests.labels("grpc", "write", error.status_code).inc()
        code = CODES.get(error.status_code, grpc.StatusCode.INTERNAL)
        status = Status(code=code.value[0], message=error.detail)
        if code is grpc.StatusCode.UNAVAILABLE:
            status.details.add().Pack(RetryInfo(retry_delay={"seconds": RETRY_SECONDS}))
        await context.abort(code, error.detail, (("grpc-status-details-bin", status.SerializeToString()),))
