"""Which form one piece of a file is in, told by its content alone, and its reading."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from otel_trajectory.errors import FormatError
from otel_trajectory.formats.found import Found
from otel_trajectory.formats.jaeger import decode_jaeger
from otel_trajectory.formats.limits import TooMany, require_few_json_values
from otel_trajectory.formats.otlp_json import read_otlp_json
from otel_trajectory.formats.protobuf_wire import in_parts, require_few_protobuf_values
from otel_trajectory.model.span import Batch

KNOWN_FORMS = (
    "OTLP (JSON, JSON Lines or protobuf), Jaeger and Tempo JSON, ATIF, OpenAI-style chat logs "
    "and otel-trajectory's own jsonl export, each also in gzip or zstd"
)

_Members = dict[str, msgspec.Raw]
_members_of = msgspec.json.Decoder(_Members).decode
# Nearly all telemetry opens so, and then needs no second look.
_OTLP_OPENING = re.compile(rb'\{\s*"resource(?:Spans|Logs|_spans|_logs)"')
_OTLP_MEMBERS = frozenset({"resourceSpans", "resourceLogs"})


def recognise(data: bytes, path: Path | None) -> Iterator[Found]:
    """Read one JSON document or protobuf request. Raises `FormatError`."""
    if _OTLP_OPENING.match(data):
        yield Found(read_otlp_json(data), "OTLP JSON", len(data))
    elif data.startswith(b"\n") or not data:
        yield from map(_read_protobuf, in_parts(data))
    else:
        require_few_json_values(data)
        yield from _read_other_json(data, path)


def _read_other_json(data: bytes, path: Path | None) -> Iterator[Found]:
    if found := _read_telemetry(data, _members(data)):
        yield found
    else:
        from otel_trajectory.formats.transcripts import read_transcript

        yield from read_transcript(data, path)


def is_lone_message(data: bytes) -> bool:
    return {"role", "content"} <= _members(data).keys()


def _members(data: bytes | msgspec.Raw) -> _Members:
    try:
        return _members_of(data)
    except (ValueError, RecursionError):
        return {}


def _read_telemetry(data: bytes, members: _Members) -> Found | None:
    inner = _members(members.get("result") or members.get("trace") or b"")
    if not _OTLP_MEMBERS.isdisjoint(members):
        return Found(read_otlp_json(data), "OTLP JSON", len(data))
    if "batches" in members or "resourceSpans" in inner:
        return Found(read_otlp_json(data), "Jaeger JSON" if "result" in members else "Tempo JSON", len(data))
    if {"traceID", "spans"} <= members.keys() or _is_jaeger_reply(members):
        return Found(decode_jaeger(data), "Jaeger JSON", len(data))
    if "resourceMetrics" in members:
        return Found(Batch(), "OTLP JSON", is_metrics=True)
    if data.strip() == b"{}":  # how an empty request is written
        return Found(Batch(), "OTLP JSON")
    return None


def _is_jaeger_reply(members: _Members) -> bool:
    try:
        traces = msgspec.json.decode(members.get("data", b""), type=list[_Members])
    except (ValueError, RecursionError):
        return False
    return all("spans" in trace for trace in traces) and bool(traces or "total" in members)


def _read_protobuf(data: bytes) -> Found:
    """A file does not name its signal. Read as the wrong one, spans have no ids and logs no times."""
    from google.protobuf.message import DecodeError
    from opentelemetry.proto.metrics.v1.metrics_pb2 import MetricsData

    from otel_trajectory.formats.otlp import Signal, decode_protobuf

    def read_as(signal: Signal) -> Batch | None:
        try:
            return decode_protobuf(data, signal)
        except TooMany:
            raise
        except FormatError:
            return None

    if (traces := read_as("traces")) and (traces.spans or not traces.rejected):
        return Found(traces, "OTLP protobuf", len(data))
    if (logs := read_as("logs")) and any(log.time for log in logs.logs):
        return Found(logs, "OTLP protobuf", len(data))
    require_few_protobuf_values(data, MetricsData.DESCRIPTOR)
    with suppress(DecodeError):
        groups = MetricsData.FromString(data).resource_metrics
        if all(m.name and m.WhichOneof("data") for g in groups for s in g.scope_metrics for m in s.metrics):
            return Found(Batch(), "OTLP protobuf", is_metrics=True)
    if traces is None:
        raise FormatError("not OTLP protobuf, or damaged")
    return Found(traces, "OTLP protobuf", len(data))
