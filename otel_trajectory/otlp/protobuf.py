"""Decodes and encodes OTLP export requests in protobuf."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, TypeVar

from google.protobuf.message import DecodeError
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.logs.v1 import logs_pb2
from opentelemetry.proto.trace.v1 import trace_pb2

from otel_trajectory.errors import FormatError
from otel_trajectory.model.json_values import whole_characters
from otel_trajectory.model.span import Attributes, Batch, Link, Log, Span, SpanEvent
from otel_trajectory.otlp.ids import LATEST_TIME, Unusable, checked_time
from otel_trajectory.otlp.limits import require_few
from otel_trajectory.otlp.wire import require_few_protobuf_values

Signal = Literal["traces", "logs"]
Item = TypeVar("Item", Span, Log)

# Protobuf's parsers refuse a message nested 100 deep, and each level of a map takes three.
MAX_VALUE_DEPTH = 28

_MAX_SLICE_LENGTH = 10_000  # each item of one takes half a kilobyte
_NO_TRACE, _NO_SPAN = bytes(16), bytes(8)
_STATUSES: dict[int, Literal["ok", "error"]] = {1: "ok", 2: "error"}
_STATUS_CODES: dict[str, Any] = {name: code for code, name in _STATUSES.items()}


def decode_protobuf(data: bytes, signal: Signal) -> Batch:
    """An OTLP protobuf request. Raises `FormatError`; an unusable item goes to `rejected`."""
    # The `Data` messages are the export requests on the wire, and their modules do not import gRPC.
    message_type, read = _READERS[signal]
    require_few_protobuf_values(data, message_type.DESCRIPTOR)
    try:
        return read(message_type.FromString(data))
    except DecodeError:
        raise FormatError(f"Not an OTLP protobuf request of {signal}, or one that was cut short") from None


def encode_protobuf(batch: Batch, signal: Signal) -> bytes:
    """The batch's spans, or its log records, as an export request.

    Nothing is dropped for want of a protobuf type: a lone surrogate becomes U+FFFD, an integer past 64 bits
    becomes text, and what lies deeper than `MAX_VALUE_DEPTH` is marked as cut.
    """
    if signal == "traces":
        traces = trace_pb2.TracesData()
        for scoped, span in _with_scope_messages(batch.spans, traces.resource_spans, "scope_spans"):
            _put_span(scoped.spans.add(), span)
        return traces.SerializeToString()
    logs = logs_pb2.LogsData()
    for scoped, log in _with_scope_messages(batch.logs, logs.resource_logs, "scope_logs"):
        _put_log(scoped.log_records.add(), log)
    return logs.SerializeToString()


def _spans(request: trace_pb2.TracesData) -> Batch:
    batch = Batch()
    require_few(len(request.resource_spans), "resources")
    for group in request.resource_spans:
        resource = _attributes(group.resource.attributes)
        for scoped in group.scope_spans:
            require_few(len(batch.spans) + len(batch.rejected) + len(scoped.spans), "spans")
            scope = scoped.scope.name
            for span in scoped.spans[:]:
                try:
                    batch.spans.append(_span(span, resource, scope))
                except Unusable as error:
                    batch.rejected.append(f"A span was left out: {error}")
    return batch


def _logs(request: logs_pb2.LogsData) -> Batch:
    batch = Batch()
    require_few(len(request.resource_logs), "resources")
    for group in request.resource_logs:
        resource = _attributes(group.resource.attributes)
        for scoped in group.scope_logs:
            require_few(len(batch.logs) + len(batch.rejected) + len(scoped.log_records), "log records")
            for log in scoped.log_records:
                try:
                    batch.logs.append(_log(log, resource, scoped.scope.name))
                except Unusable as error:
                    batch.rejected.append(f"A log record was left out: {error}")
    return batch


_READERS: dict[Signal, tuple[Any, Callable[[Any], Batch]]] = {
    "traces": (trace_pb2.TracesData, _spans),
    "logs": (logs_pb2.LogsData, _logs),
}


def _span(span: trace_pb2.Span, resource: Attributes, scope: str) -> Span:
    trace_id, span_id = _id(span.trace_id, _NO_TRACE), _id(span.span_id, _NO_SPAN)
    if trace_id is None or span_id is None:
        raise Unusable(f"it has no {'span' if trace_id else 'trace'} id")
    start, status, events, links = span.start_time_unix_nano, span.status, span.events, span.links
    end = span.end_time_unix_nano or start
    if start > LATEST_TIME or end > LATEST_TIME:
        checked_time(max(start, end))
    return Span(
        trace_id,
        span_id,
        _id(span.parent_span_id, _NO_SPAN),
        span.name,
        start,
        end,
        _attributes(span.attributes),
        _STATUSES.get(status.code, "unset"),
        status.message,
        tuple([_event(event) for event in events]) if events else (),
        _links(links) if links else (),
        span.dropped_attributes_count,
        span.dropped_events_count,
        resource,
        scope,
        span.kind,
    )


def _event(event: trace_pb2.Span.Event) -> SpanEvent:
    return SpanEvent(event.name, checked_time(event.time_unix_nano), _attributes(event.attributes))


def _links(links: Iterable[trace_pb2.Span.Link]) -> tuple[Link, ...]:
    return tuple(
        Link(trace_id, span_id, _attributes(link.attributes))
        for link in links
        if (trace_id := _id(link.trace_id, _NO_TRACE)) and (span_id := _id(link.span_id, _NO_SPAN))
    )


def _log(log: logs_pb2.LogRecord, resource: Attributes, scope: str) -> Log:
    return Log(
        _id(log.trace_id, _NO_TRACE),
        _id(log.span_id, _NO_SPAN),
        checked_time(log.time_unix_nano or log.observed_time_unix_nano),
        log.event_name,
        _value(log.body),
        _attributes(log.attributes),
        resource,
        scope,
    )


def _id(given: bytes, zero: bytes) -> str | None:
    if not given or given == zero:
        return None
    if len(given) != len(zero):
        raise Unusable(f"an id has {len(given)} bytes where {len(zero)} belong")
    return given.hex()


def _attributes(pairs: Sequence[KeyValue]) -> dict[str, Any]:
    # A slice is quicker than iterating, which ends by raising, and most values need no call.
    listed = pairs[:] if len(pairs) < _MAX_SLICE_LENGTH else pairs
    return {p.key: (value := p.value).string_value or value.int_value or _value(value) for p in listed}


def _value(value: AnyValue) -> Any:
    kind = value.WhichOneof("value")
    if kind == "array_value":
        items = value.array_value.values
        listed = items[:] if len(items) < _MAX_SLICE_LENGTH else items
        return [item.string_value or _value(item) for item in listed]
    if kind == "kvlist_value":
        return _attributes(value.kvlist_value.values)
    return getattr(value, kind) if kind else None


def _with_scope_messages(items: list[Item], groups: Any, scopes_field: str) -> Iterator[tuple[Any, Item]]:
    """Each item with the message of its scope, which is added under its resource's when first needed."""
    resources: dict[int, Any] = {}
    scopes: dict[tuple[int, str], Any] = {}
    for item in items:
        place = id(item.resource), item.scope
        if place not in scopes:
            if place[0] not in resources:
                resources[place[0]] = groups.add()
                _put_attributes(resources[place[0]].resource.attributes, item.resource)
            scopes[place] = getattr(resources[place[0]], scopes_field).add()
            scopes[place].scope.name = _text(item.scope)
        yield scopes[place], item


def _put_span(message: Any, span: Span) -> None:
    message.trace_id, message.span_id = bytes.fromhex(span.trace_id), bytes.fromhex(span.span_id)
    message.parent_span_id = bytes.fromhex(span.parent_id or "")
    message.name, message.kind = _text(span.name), span.kind
    message.start_time_unix_nano, message.end_time_unix_nano = span.start, span.end
    _put_attributes(message.attributes, span.attributes)
    if span.status != "unset" or span.status_message:
        message.status.code = _STATUS_CODES.get(span.status, 0)
        message.status.message = _text(span.status_message)
    for event in span.events:
        added = message.events.add(name=_text(event.name), time_unix_nano=event.time)
        _put_attributes(added.attributes, event.attributes)
    for link in span.links:
        added = message.links.add(trace_id=bytes.fromhex(link.trace_id), span_id=bytes.fromhex(link.span_id))
        _put_attributes(added.attributes, link.attributes)
    message.dropped_attributes_count = span.dropped_attributes
    message.dropped_events_count = span.dropped_events


def _put_log(message: logs_pb2.LogRecord, log: Log) -> None:
    message.trace_id, message.span_id = bytes.fromhex(log.trace_id or ""), bytes.fromhex(log.span_id or "")
    message.time_unix_nano = message.observed_time_unix_nano = log.time
    message.event_name = _text(log.event_name)
    _put_value(message.body, log.body, 0)
    _put_attributes(message.attributes, log.attributes)


def _put_attributes(pairs: Any, attributes: Mapping[Any, Any], depth: int = 0) -> None:
    for key, value in attributes.items():
        _put_value(pairs.add(key=_text(str(key))).value, value, depth)


def _put_value(message: AnyValue, value: Any, depth: int) -> None:
    if isinstance(value, str):
        message.string_value = _text(value)
    elif isinstance(value, bool):
        message.bool_value = value
    elif isinstance(value, int) and -(2**63) <= value < 2**63:
        message.int_value = value
    elif isinstance(value, float):
        message.double_value = value
    elif isinstance(value, bytes):
        message.bytes_value = value
    elif isinstance(value, Mapping | list | tuple) and depth >= MAX_VALUE_DEPTH:
        message.string_value = "[cut: nested too deeply]"
    elif isinstance(value, Mapping):
        message.kvlist_value.SetInParent()
        _put_attributes(message.kvlist_value.values, value, depth + 1)
    elif isinstance(value, list | tuple):
        message.array_value.SetInParent()
        for item in value:
            _put_value(message.array_value.values.add(), item, depth + 1)
    elif value is not None:
        message.string_value = _text(str(value))


def _text(text: str) -> str:
    return text if text.isascii() else whole_characters(text)
