"""Decodes Jaeger's own JSON, which its UI downloads and its older query API returns."""

from __future__ import annotations

from typing import Any, Literal

import msgspec
from msgspec import Struct, field

from otel_trajectory.errors import FormatError
from otel_trajectory.model.span import Batch, Link, Span, SpanEvent
from otel_trajectory.otlp.ids import (
    SPAN_ID_DIGITS,
    TRACE_ID_DIGITS,
    Unusable,
    checked_time,
    optional_id,
    required_id,
)
from otel_trajectory.otlp.json import SPAN_KINDS
from otel_trajectory.otlp.limits import require_few, require_few_json_values

_TAG_TYPES = {"int64": int, "float64": float, "bool": bool, "binary": bytes}


class _JaegerObject(Struct, rename="camel", gc=False):
    """An object of Jaeger's, which writes `null` for an empty list."""


class _Tag(_JaegerObject):
    key: str
    type: str = "string"
    value: Any = None


class _Process(_JaegerObject):
    service_name: str = ""
    tags: list[_Tag] | None = None


class _JaegerReference(_JaegerObject):
    ref_type: str = "CHILD_OF"
    trace_id: str = field(default="", name="traceID")
    span_id: str = field(default="", name="spanID")


class _JaegerLog(_JaegerObject):
    timestamp: int | float = 0
    fields: list[_Tag] | None = None


class _JaegerSpan(_JaegerObject):
    trace_id: str = field(default="", name="traceID")
    span_id: str = field(default="", name="spanID")
    parent_id: str | None = field(default=None, name="parentSpanID")
    process_id: str = field(default="", name="processID")
    process: _Process | None = None
    operation_name: str = ""
    references: list[_JaegerReference] | None = None
    start_time: int | float = 0
    duration: int | float = 0
    tags: list[_Tag] | None = None
    logs: list[_JaegerLog] | None = None


class _Trace(_JaegerObject):
    """One trace, or a reply with several under `data`."""

    spans: list[msgspec.Raw] | None = None
    processes: dict[str, _Process] | None = None
    data: list[_Trace] | None = None


_decode_trace = msgspec.json.Decoder(_Trace, strict=False).decode
_decode_span = msgspec.json.Decoder(_JaegerSpan, strict=False).decode


def decode_jaeger(data: bytes | str) -> Batch:
    """`{"data": [trace, ...]}` or one trace. Raises `FormatError`; an unusable span goes to `rejected`."""
    require_few_json_values(data)
    try:
        reply = _decode_trace(data)
    except (ValueError, RecursionError) as error:
        raise FormatError(f"Not Jaeger's JSON: {error}") from None
    batch = Batch()
    for trace in reply.data or [reply]:
        require_few(len(batch.spans) + len(batch.rejected) + len(trace.spans or ()), "spans")
        resources = {name: _resource(process) for name, process in (trace.processes or {}).items()}
        for span in trace.spans or ():
            try:
                batch.spans.append(_span(_decode_span(span), resources))
            except (ValueError, RecursionError) as error:
                batch.rejected.append(f"A span was left out: {error}")
    return batch


def _span(span: _JaegerSpan, resources: dict[str, dict[str, Any]]) -> Span:
    """Jaeger keeps as tags what OTLP has fields for, so those are taken back out."""
    trace_id = required_id(span.trace_id, TRACE_ID_DIGITS)
    parent_id, links = _parent_and_links(span, trace_id)
    tags = _attributes(span.tags)
    status = _take_status(tags)
    message = tags.pop("otel.status_description", "")
    scope = tags.pop("otel.scope.name", None) or tags.pop("otel.library.name", "")
    kind = tags.pop("span.kind", None)
    dropped = [_count(tags.pop(f"otel.dropped_{what}_count", 0)) for what in ("attributes", "events")]
    return Span(
        trace_id,
        required_id(span.span_id, SPAN_ID_DIGITS),
        parent_id,
        span.operation_name,
        _nanoseconds(span.start_time),
        _nanoseconds(span.start_time + span.duration),
        tags,
        status,
        str(message),
        tuple([_event(log) for log in span.logs or ()]),
        links,
        dropped_attributes=dropped[0],
        dropped_events=dropped[1],
        resource=_resource(span.process) if span.process else resources.get(span.process_id, {}),
        scope=str(scope),
        kind=SPAN_KINDS.index(kind) if kind in SPAN_KINDS else 1,
    )


def _parent_and_links(span: _JaegerSpan, trace_id: str) -> tuple[str | None, tuple[Link, ...]]:
    """The parent, which is the first `CHILD_OF` in the span's own trace, and the rest as links."""
    parent_id, links = optional_id(span.parent_id, SPAN_ID_DIGITS), []
    for reference in span.references or ():
        other_trace = optional_id(reference.trace_id, TRACE_ID_DIGITS) or trace_id
        other_span = optional_id(reference.span_id, SPAN_ID_DIGITS)
        if reference.ref_type == "CHILD_OF" and other_trace == trace_id and parent_id in (None, other_span):
            parent_id = other_span
        elif other_span:
            links.append(Link(other_trace, other_span))
    return parent_id, tuple(links)


def _take_status(tags: dict[str, Any]) -> Literal["unset", "ok", "error"]:
    code = tags.pop("otel.status_code", None)
    if tags.get("error") in (True, "true"):
        del tags["error"]
        return "error"
    return "error" if code == "ERROR" else "ok" if code == "OK" else "unset"


def _nanoseconds(microseconds: float) -> int:
    # A float holds a date's microseconds exactly, but not its nanoseconds.
    return checked_time(1000 * (int(microseconds) if microseconds % 1 == 0 else microseconds))


def _count(value: Any) -> int:
    if type(value) is not int or not 0 <= value < 2**32:
        raise Unusable("a count of dropped items is not a whole number")
    return value


def _event(log: _JaegerLog) -> SpanEvent:
    fields = _attributes(log.fields)
    return SpanEvent(str(fields.pop("event", "")), _nanoseconds(log.timestamp), fields)


def _resource(process: _Process) -> dict[str, Any]:
    return {"service.name": process.service_name, **_attributes(process.tags)}


def _attributes(tags: list[_Tag] | None) -> dict[str, Any]:
    return {tag.key: tag.value if tag.type == "string" else _typed(tag) for tag in tags or ()}


def _typed(tag: _Tag) -> Any:
    """Bytes come as base64, and integers too large for JavaScript as text."""
    try:
        return msgspec.convert(tag.value, _TAG_TYPES.get(tag.type, Any), strict=False)
    except ValueError:
        return tag.value
