"""Copies the SDK's spans and log records into plain ones."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from opentelemetry.trace import StatusCode

from otel_trajectory.host.sdk_patches import fields_of
from otel_trajectory.model.span import Link, Log, Span, SpanEvent

if TYPE_CHECKING:
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import ReadableSpan

_UNSET = StatusCode.UNSET
_last_resource: tuple[Resource | None, dict[str, Any]] = (None, {})


def span_from_sdk(span: ReadableSpan) -> Span:
    """A copy of `span`. Nested attribute values are still shared with it, so they must not be changed."""
    fields = fields_of(span)
    context, parent, name, start, end, attributes, status, events, links, resource, scope, kind = fields
    code, (known, resource_attributes) = status.status_code, _last_resource
    return Span(
        f"{context.trace_id:032x}",
        f"{context.span_id:016x}",
        f"{parent_id:016x}" if parent is not None and (parent_id := parent.span_id) else None,
        str(name),
        start or 0,
        end or start or 0,
        _copy(attributes),
        "unset" if code is _UNSET else "ok" if code is StatusCode.OK else "error",
        status.description or "",
        tuple([SpanEvent(str(e.name), e.timestamp, _copy(e.attributes)) for e in events]) if events else (),
        tuple([_link(link) for link in links if link.context.is_valid]) if links else (),
        span.dropped_attributes,
        span.dropped_events,
        resource_attributes if resource is known else _resource(resource),
        scope.name if scope is not None else "",
        kind._value_ + 1,  # OTLP keeps 0 for "unspecified"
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


def _link(link: Any) -> Link:
    return Link(f"{link.context.trace_id:032x}", f"{link.context.span_id:016x}", _copy(link.attributes))


def _copy(attributes: Any) -> dict[str, Any]:
    # `dict(attributes)` would make a Python call for every key of the SDK's mapping.
    copy = attributes.copy() if hasattr(attributes, "copy") else attributes or ()
    return copy if type(copy) is dict else dict(copy)


def _resource(resource: Resource | None) -> dict[str, Any]:
    """A process has one resource as a rule, so its spans share one copy."""
    global _last_resource
    known, attributes = _last_resource
    if resource is not known:
        attributes = _copy(resource.attributes) if resource is not None else {}
        _last_resource = resource, attributes
    return attributes
