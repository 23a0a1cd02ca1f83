"""Copies the SDK's spans and log records into plain ones."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

from opentelemetry.trace import StatusCode

from otel_trajectory.model.span import Link, Log, Span, SpanEvent

if TYPE_CHECKING:
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import ReadableSpan

_last_resource: tuple[Resource | None, dict[str, Any]] = (None, {})


def span_from_sdk(span: ReadableSpan) -> Span:
    """A copy of `span`. Nested attribute values are still shared with it, so they must not be changed."""
    context, parent, status, scope = span.context, span.parent, span.status, span.instrumentation_scope
    events, links = span.events, span.links
    start = span.start_time or 0
    return Span(
        f"{context.trace_id:032x}",
        f"{context.span_id:016x}",
        f"{parent.span_id:016x}" if parent is not None and parent.span_id else None,
        str(span.name),
        start,
        span.end_time or start,
        _copy(span.attributes),
        _status(status.status_code),
        status.description or "",
        tuple([SpanEvent(str(e.name), e.timestamp, _copy(e.attributes)) for e in events]) if events else (),
        tuple([_link(link) for link in links if link.context.is_valid]) if links else (),
        span.dropped_attributes,
        span.dropped_events,
        _resource(span.resource),
        scope.name if scope is not None else "",
        span.kind.value + 1,  # OTLP keeps 0 for "unspecified"
    )


def log_from_sdk(record: Any) -> Log:
    """A copy of a `ReadableLogRecord` or `ReadWriteLogRecord`, whose module differs between SDK releases."""
    log, scope = record.log_record, record.instrumentation_scope
    return Log(
        f"{log.trace_id:032x}" if log.trace_id else None,
        f"{log.span_id:016x}" if log.span_id else None,
        log.timestamp or log.observed_timestamp or 0,
        log.event_name or "",
        log.body,
        _copy(log.attributes),
        _resource(record.resource),
        scope.name if scope is not None else "",
    )


def _status(code: StatusCode) -> Literal["unset", "ok", "error"]:
    return "unset" if code is StatusCode.UNSET else "ok" if code is StatusCode.OK else "error"


def _link(link: Any) -> Link:
    return Link(f"{link.context.trace_id:032x}", f"{link.context.span_id:016x}", _copy(link.attributes))


def _copy(attributes: Any) -> dict[str, Any]:
    # `dict(attributes)` would make a Python call for every key of the SDK's mapping.
    try:
        return dict(attributes.copy())
    except AttributeError:
        return dict(attributes or ())


def _resource(resource: Resource | None) -> dict[str, Any]:
    """A process has one resource as a rule, so its spans share one copy."""
    global _last_resource
    known, attributes = _last_resource
    if resource is not known:
        attributes = _copy(resource.attributes) if resource is not None else {}
        _last_resource = resource, attributes
    return attributes
