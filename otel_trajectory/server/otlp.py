"""An OTLP request and its reply, the same over HTTP and gRPC."""

from __future__ import annotations

import gzip
import io
import zlib
from asyncio import CancelledError
from collections.abc import Callable
from dataclasses import dataclass

from google.protobuf.message import Message
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2
from starlette.exceptions import HTTPException

from otel_trajectory.errors import FormatError, RunNotFound, StoreUnavailable, TrajectoryError
from otel_trajectory.model.span import Batch
from otel_trajectory.otlp.limits import TooMany
from otel_trajectory.otlp.protobuf import Signal, decode_json, decode_protobuf
from otel_trajectory.server.monitoring import log_fault

MAX_REQUEST_BYTES = 64 * 1024 * 1024

RETRY_SECONDS = 1


def refuse_oversized(size: int) -> None:
    if size > MAX_REQUEST_BYTES:
        raise HTTPException(413, "A request may be at most 64 MiB, also after decompression.")


def _gunzip(body: bytes) -> bytes:
    with gzip.GzipFile(fileobj=io.BytesIO(body)) as file:
        return file.read(MAX_REQUEST_BYTES + 1)


def _inflate(body: bytes) -> bytes:
    stream = zlib.decompressobj()
    data = stream.decompress(body, MAX_REQUEST_BYTES + 1)
    if not stream.eof and len(data) <= MAX_REQUEST_BYTES:
        raise EOFError
    return data


DECOMPRESSORS: dict[str, Callable[[bytes], bytes]] = {"identity": bytes, "gzip": _gunzip, "deflate": _inflate}


@dataclass
class Export:
    """One request. Decoding lets go of `body`, which frees it if the caller has kept no reference."""

    signal: Signal
    body: bytes
    is_json: bool = False
    encoding: str = "identity"
    size: int = 0  # after decompression, once decoded

    def decode(self) -> Batch:
        try:
            data = DECOMPRESSORS[self.encoding](self.body) if self.body else b""
        except (gzip.BadGzipFile, EOFError, zlib.error):
            raise FormatError(f"The body is not {self.encoding} data, or it was cut short.") from None
        self.body, self.size = b"", len(data)
        refuse_oversized(self.size)
        return decode_json(data) if self.is_json and data else decode_protobuf(data, self.signal)


def export_response(signal: Signal, rejected: int, message: str) -> Message:
    """Success if there is no message. With one, a partial success or, if nothing was rejected, a warning."""
    if signal == "traces":
        spans = trace_service_pb2.ExportTracePartialSuccess(rejected_spans=rejected, error_message=message)
        return trace_service_pb2.ExportTraceServiceResponse(partial_success=spans if message else None)
    logs = logs_service_pb2.ExportLogsPartialSuccess(rejected_log_records=rejected, error_message=message)
    return logs_service_pb2.ExportLogsServiceResponse(partial_success=logs if message else None)


def refusal_of(error: BaseException) -> HTTPException:
    match error:
        case HTTPException():
            return error
        case CancelledError():  # left to uvicorn it would be a 500, which senders do not retry
            return HTTPException(503, "The server is stopping.")
        case RunNotFound():
            return HTTPException(404, str(error))
        case StoreUnavailable():
            return HTTPException(503, str(error))
        case TooMany():
            return HTTPException(413, f"The request has {error}. Send smaller batches.")
        case TrajectoryError():
            return HTTPException(400, str(error))
    log_fault(error)
    return HTTPException(500, f"The server failed with {type(error).__name__}. Its log says where.")
