"""What an OTLP/HTTP receiver's reply says."""

from __future__ import annotations

from google.protobuf.message import DecodeError
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

LONGEST_MESSAGE = 500


def partial_success(body: bytes) -> tuple[int, str]:
    """How many items were rejected, and why. The replies for spans and for logs are the same on the wire."""
    try:
        partial = ExportTraceServiceResponse.FromString(body).partial_success
    except DecodeError:
        return 0, ""
    return partial.rejected_spans, _tame(partial.error_message)


def failure_message(body: bytes) -> str:
    """The message of an OTLP status. Empty for anything else, such as a proxy's error page."""
    try:
        return _tame(Status.FromString(body).message)
    except DecodeError:
        return ""


def _tame(message: str) -> str:
    return "".join(filter(str.isprintable, message[:LONGEST_MESSAGE]))
