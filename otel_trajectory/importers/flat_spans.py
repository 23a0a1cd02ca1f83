"""Reads a span or a log record that is one object, with its attributes as a plain map.

Console and file exporters, CloudWatch and the platforms' exports all write that. They differ only in the
names of members, and in the spelling of ids, times and statuses.

That covers Python's `ConsoleSpanExporter`, any-agent, and the file exporters of Copilot CLI and Gemini CLI.
Ids may be hex, base64 or integers. Times may be ISO 8601, `[seconds, nanoseconds]`, or a number in any unit
from seconds to nanoseconds, and are UTC if they have no zone. The console exporter writes no scope, so rules
that need a framework's scope do not apply.
"""

from __future__ import annotations

import re
from typing import Any, Literal

from otel_trajectory.dialects.values import count, first, mapping, text
from otel_trajectory.importers.values import objects_in
from otel_trajectory.model.json_values import Json
from otel_trajectory.model.span import Link, Log, Span, SpanEvent
from otel_trajectory.otlp.ids import (
    SPAN_ID_DIGITS,
    TRACE_ID_DIGITS,
    Unusable,
    nanoseconds_in,
    optional_id,
    required_id,
)
from otel_trajectory.otlp.json import SPAN_KINDS

_CONTEXTS = ("context", "_spanContext", "spanContext")
_TRACE_IDS = ("trace_id", "traceId", "context.trace_id")
_SPAN_IDS = ("span_id", "spanId", "context.span_id")
_PARENT_IDS = ("parent_id", "parent_span_id", "parentSpanId", "parentId")
_STARTS = ("start_time", "startTime", "start_time_unix_nano", "startTimeUnixNano")
_ENDS = ("end_time", "endTime", "end_time_unix_nano", "endTimeUnixNano")
_TIMES = ("timestamp", "time", "time_unix_nano", "timeUnixNano", "hrTime", "_hrTime", "observed_timestamp")
_STATUSES: dict[str, Literal["ok", "error"]] = {"ok": "ok", "1": "ok", "error": "error", "2": "error"}
_LAST_WORD = re.compile(r".*[._]")  # of STATUS_CODE_OK or SpanKind.SERVER


def is_span(members: Json) -> bool:
    """Whether the members are a span's. A chat log may have a start time and a context too."""
    return all(
        not members.keys().isdisjoint(names)
        for names in (_STARTS, (*_CONTEXTS, *_SPAN_IDS), ("name",), ("attributes", "span_kind"))
    )


def is_log(members: Json) -> bool:
    has_content = "attributes" in members and ("body" in members or "_body" in members)
    return has_content and not members.keys().isdisjoint(_TIMES)


def span_of(item: Json) -> Span:
    """Raises `Unusable` if it has no ids or no time."""
    trace_id, span_id = _ids(item)
    parent = mapping(first(item, "parent", "parentSpanContext"))
    if (start := nanoseconds_in(first(item, *_STARTS))) is None:
        raise Unusable("it has no start time")
    status = mapping(item.get("status")) or item
    kind = _word(item.get("kind"))
    return Span(
        required_id(trace_id, TRACE_ID_DIGITS),
        required_id(span_id, SPAN_ID_DIGITS),
        optional_id(_id(first(item, *_PARENT_IDS) or first(parent, *_SPAN_IDS)), SPAN_ID_DIGITS),
        text(item.get("name")) or "",
        start,
        nanoseconds_in(first(item, *_ENDS)) or start,
        _attributes(item),
        _STATUSES.get(_word(first(status, "status_code", "code")), "unset"),
        text(first(status, "description", "message", "status_message")) or "",
        tuple(_event(event, start) for event in objects_in(item.get("events"))),
        tuple(link for each in objects_in(item.get("links")) if (link := _link(each))),
        count(first(item, "droppedAttributesCount", "_droppedAttributesCount")) or 0,
        resource=_resource(item),
        scope=_scope(item),
        kind=SPAN_KINDS.index(kind) if kind in SPAN_KINDS else 1,  # as numbers, SDKs count kinds differently
    )


def log_of(item: Json) -> Log:
    trace_id, span_id = _ids(item)
    return Log(
        optional_id(trace_id, TRACE_ID_DIGITS),
        optional_id(span_id, SPAN_ID_DIGITS),
        nanoseconds_in(first(item, *_TIMES)) or 0,
        text(first(item, "event_name", "eventName", "_eventName")) or "",
        first(item, "body", "_body"),
        _attributes(item),
        _resource(item),
        _scope(item),
    )


def _ids(item: Json) -> tuple[str | None, str | None]:
    holder = mapping(first(item, *_CONTEXTS)) or item
    return _id(first(holder, *_TRACE_IDS)), _id(first(holder, *_SPAN_IDS))


def _id(value: Any) -> str | None:
    return f"{value:x}" if type(value) is int else text(value)


def _word(value: Any) -> str:
    return _LAST_WORD.sub("", text(value) or "").lower()


def _attributes(item: Json) -> Json:
    return mapping(item.get("attributes"))


def _event(event: Json, start: int) -> SpanEvent:
    return SpanEvent(
        text(event.get("name")) or "", nanoseconds_in(first(event, *_TIMES)) or start, _attributes(event)
    )


def _link(link: Json) -> Link | None:
    given = _ids(link)
    trace_id, span_id = optional_id(given[0], TRACE_ID_DIGITS), optional_id(given[1], SPAN_ID_DIGITS)
    return Link(trace_id, span_id, _attributes(link)) if trace_id and span_id else None


def _resource(item: Json) -> Json:
    resource = mapping(item.get("resource"))
    if isinstance(pairs := resource.get("_rawAttributes"), list):  # the JavaScript SDK's
        return {str(pair[0]): pair[1] for pair in pairs if isinstance(pair, list) and len(pair) == 2}
    return _attributes(resource)


def _scope(item: Json) -> str:
    scope = first(item, "instrumentationScope", "scope", "instrumentation_scope", "instrumentationLibrary")
    return text(mapping(scope).get("name")) or ""
