"""Decodes OTLP/JSON, also as Jaeger's v3 API and Tempo wrap and spell it."""

from __future__ import annotations

import base64
import re
from collections.abc import Callable, Iterable
from typing import Annotated, Any, Generic, Literal, TypeVar

import msgspec
from msgspec import Struct

from otel_trajectory.errors import FormatError
from otel_trajectory.model.json_values import DECODER, strict_json
from otel_trajectory.model.span import Attributes, Batch, Link, Log, Span, SpanEvent
from otel_trajectory.otlp.ids import (
    SPAN_ID_DIGITS,
    TRACE_ID_DIGITS,
    Unusable,
    checked_time,
    optional_id,
    required_id,
)
from otel_trajectory.otlp.limits import require_few, require_few_json_values

SpanT = TypeVar("SpanT")
LogT = TypeVar("LogT")
Item = TypeVar("Item")
Plain = TypeVar("Plain")

_NULL = msgspec.Raw(b"null")
_Count = Annotated[int, msgspec.Meta(ge=0, lt=2**32)]

_PROTO_SPELLING = re.compile(rb'\s*\{\s*"resource_(?:spans|logs)"')
_PROTO_NAME = re.compile(rb'"[a-z]+(?:_[a-z]+){1,4}"(?=\s*:)')

SPAN_KINDS = ("unspecified", "internal", "server", "client", "producer", "consumer")
_KINDS: dict[int | str, int] = {
    spelling: number
    for number, name in enumerate(SPAN_KINDS)
    for spelling in (number, f"SPAN_KIND_{name.upper()}")
}
_STATUSES: dict[int | str, Literal["ok", "error"]] = {
    1: "ok",
    2: "error",
    "STATUS_CODE_OK": "ok",
    "STATUS_CODE_ERROR": "error",
}


class _JsonMessage(Struct, rename="camel", gc=False):
    """A message in protobuf's JSON, which lets any field be absent or `null`."""


class _Array(_JsonMessage):
    values: list[_AnyValue] | None = None


class _Map(_JsonMessage):
    values: list[_KeyValue] | None = None


class _AnyValue(_JsonMessage):
    string_value: str | None = None
    int_value: int | float | None = None
    double_value: float | None = None
    bool_value: bool | None = None
    array_value: _Array | None = None
    kvlist_value: _Map | None = None
    bytes_value: str | None = None


class _KeyValue(_JsonMessage):
    key: str | None = None
    value: _AnyValue | None = None


class _JsonEvent(_JsonMessage):
    name: str | None = None
    time_unix_nano: int | float | None = None
    attributes: list[_KeyValue] | None = None


class _JsonLink(_JsonMessage):
    trace_id: str | None = None
    span_id: str | None = None
    attributes: list[_KeyValue] | None = None


class _Status(_JsonMessage):
    code: int | str | None = None
    message: str | None = None


class _JsonSpan(_JsonMessage):
    trace_id: str | None = None
    span_id: str | None = None
    parent_span_id: str | None = None
    name: str | None = None
    kind: int | str | None = None
    start_time_unix_nano: int | float | None = None
    end_time_unix_nano: int | float | None = None
    attributes: list[_KeyValue] | None = None
    dropped_attributes_count: _Count | None = None
    dropped_events_count: _Count | None = None
    events: list[_JsonEvent] | None = None
    links: list[_JsonLink] | None = None
    status: _Status | None = None


class _JsonLog(_JsonMessage):
    trace_id: str | None = None
    span_id: str | None = None
    time_unix_nano: int | float | None = None
    observed_time_unix_nano: int | float | None = None
    event_name: str | None = None
    body: _AnyValue | None = None
    attributes: list[_KeyValue] | None = None


class _Origin(_JsonMessage):
    """A resource or an instrumentation scope."""

    name: Any = None  # which a resource does not have
    attributes: list[_KeyValue] | None = None


class _Scoped(_JsonMessage, Generic[SpanT, LogT]):
    scope: _Origin | None = None
    instrumentation_library: _Origin | None = None
    spans: list[SpanT] | None = None
    log_records: list[LogT] | None = None


class _Resourced(_JsonMessage, Generic[SpanT, LogT]):
    resource: _Origin | None = None
    scope_spans: list[_Scoped[SpanT, LogT]] | None = None
    instrumentation_library_spans: list[_Scoped[SpanT, LogT]] | None = None
    scope_logs: list[_Scoped[SpanT, LogT]] | None = None


class _ExportRequest(_JsonMessage, Generic[SpanT, LogT]):
    resource_spans: list[_Resourced[SpanT, LogT]] | None = None
    resource_logs: list[_Resourced[SpanT, LogT]] | None = None
    # To OTLP these are unknown fields, which may hold anything.
    batches: msgspec.Raw = _NULL  # Tempo
    trace: msgspec.Raw = _NULL  # Tempo's v2 API
    result: msgspec.Raw = _NULL  # Jaeger's v3 API


_decode_whole = msgspec.json.Decoder(_ExportRequest[_JsonSpan, _JsonLog], strict=False).decode
_decode_envelope = msgspec.json.Decoder(_ExportRequest[msgspec.Raw, msgspec.Raw], strict=False).decode


def decode_json(data: bytes) -> Batch:
    """An OTLP/JSON request of either signal. Raises `FormatError`; an unusable item goes to `rejected`."""
    require_few_json_values(data)
    try:
        request = _request(data)
        if request.resource_spans is None and request.resource_logs is None:
            request = _wrapped(request) or request
    except (ValueError, RecursionError) as error:
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else error
        raise FormatError(f"Not OTLP/JSON: {cause}") from None
    batch, count = Batch(), 0
    for group in _joined(request.resource_spans, request.resource_logs):
        try:
            resource = _attributes(group.resource.attributes) if group.resource else {}
        except Unusable as error:
            raise FormatError(f"Not OTLP/JSON: {error}") from None
        for scoped in _joined(group.scope_spans, group.instrumentation_library_spans, group.scope_logs):
            count += len(scoped.spans or ()) + len(scoped.log_records or ())
            require_few(count, "spans or log records")
            origin = scoped.scope or scoped.instrumentation_library
            scope = origin.name if origin and isinstance(origin.name, str) else ""
            batch.spans += _usable(scoped.spans, _JsonSpan, _span, resource, scope, batch.rejected)
            batch.logs += _usable(scoped.log_records, _JsonLog, _log, resource, scope, batch.rejected)
    return batch


def _request(data: bytes) -> _ExportRequest[Any, Any]:
    if _PROTO_SPELLING.match(data):  # OTLP forbids it, but protobuf's own JSON printers offer it
        data = _PROTO_NAME.sub(_camel_case, data)
    try:
        return _decode_whole(data)
    except ValueError:
        # Leave each item as text, to be read alone, so that a bad one costs only itself.
        return _decode_envelope(strict_json(DECODER.decode(data.decode("utf-8-sig", "replace"))))


def _wrapped(reply: _ExportRequest[Any, Any]) -> _ExportRequest[Any, Any] | None:
    """The request inside a reply of Jaeger's or Tempo's."""
    if bytes(memoryview(reply.batches)[:1]) == b"[":
        return _request(b'{"resourceSpans":%b}' % reply.batches)
    inner = (bytes(raw) for raw in (reply.result, reply.trace))
    return next((_request(data) for data in inner if data.startswith(b"{")), None)


def _camel_case(name: re.Match[bytes]) -> bytes:
    first, *rest = name[0].split(b"_")
    return first + b"".join(map(bytes.capitalize, rest))


def _joined(*lists: list[Item] | None) -> list[Item]:
    return [item for items in lists if items for item in items]


def _usable(
    items: Iterable[Any] | None,
    wire_type: type[Item],
    convert: Callable[[Item, Attributes, str], Plain],
    resource: Attributes,
    scope: str,
    rejected: list[str],
) -> list[Plain]:
    usable = []
    for item in items or ():
        try:
            if type(item) is msgspec.Raw:
                item = msgspec.json.decode(item, type=wire_type, strict=False)
            usable.append(convert(item, resource, scope))
        except (Unusable, msgspec.ValidationError, RecursionError) as error:
            rejected.append(f"A {'span' if wire_type is _JsonSpan else 'log record'} was left out: {error}")
    return usable


def _span(span: _JsonSpan, resource: Attributes, scope: str) -> Span:
    start, status = checked_time(span.start_time_unix_nano or 0), span.status
    return Span(
        required_id(span.trace_id, TRACE_ID_DIGITS),
        required_id(span.span_id, SPAN_ID_DIGITS),
        optional_id(span.parent_span_id, SPAN_ID_DIGITS),
        span.name or "",
        start,
        checked_time(span.end_time_unix_nano or start),
        _attributes(span.attributes),
        _STATUSES.get(status.code or 0, "unset") if status else "unset",
        (status and status.message) or "",
        tuple([_event(event) for event in span.events]) if span.events else (),
        _links(span.links) if span.links else (),
        span.dropped_attributes_count or 0,
        span.dropped_events_count or 0,
        resource,
        scope,
        _KINDS.get(span.kind or 0, 0),
    )


def _event(event: _JsonEvent) -> SpanEvent:
    return SpanEvent(event.name or "", checked_time(event.time_unix_nano or 0), _attributes(event.attributes))


def _links(links: list[_JsonLink]) -> tuple[Link, ...]:
    """The links that have both ids. The specification lets a link have an empty context."""
    return tuple(
        Link(trace_id, span_id, _attributes(link.attributes))
        for link in links
        if (trace_id := optional_id(link.trace_id, TRACE_ID_DIGITS))
        and (span_id := optional_id(link.span_id, SPAN_ID_DIGITS))
    )


def _log(log: _JsonLog, resource: Attributes, scope: str) -> Log:
    return Log(
        optional_id(log.trace_id, TRACE_ID_DIGITS),
        optional_id(log.span_id, SPAN_ID_DIGITS),
        checked_time(log.time_unix_nano or log.observed_time_unix_nano or 0),
        log.event_name or "",
        _value(log.body),
        _attributes(log.attributes),
        resource,
        scope,
    )


def _attributes(pairs: list[_KeyValue] | None) -> dict[str, Any]:
    # Most values are text, which is taken here without a call.
    return (
        {p.key or "": p.value and (p.value.string_value or _value(p.value)) for p in pairs} if pairs else {}
    )


def _value(value: _AnyValue | None) -> Any:
    if value is None:
        return None
    if value.int_value is not None:
        return value.int_value
    if value.string_value is not None:
        return value.string_value
    if value.array_value is not None:
        return [_value(item) for item in value.array_value.values or ()]
    if value.kvlist_value is not None:
        return _attributes(value.kvlist_value.values)
    if value.double_value is not None:
        return value.double_value
    if value.bytes_value is None:
        return value.bool_value
    try:  # protobuf's JSON allows either alphabet, and no padding
        return base64.b64decode(value.bytes_value.rstrip("=") + "==", altchars=b"-_")
    except ValueError:
        raise Unusable("a value of bytes is not base64") from None
