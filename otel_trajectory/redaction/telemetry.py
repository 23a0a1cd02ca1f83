"""Redact spans and log records that are sent on as they are, rather than stored as records."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any

from msgspec.structs import replace

from otel_trajectory import semconv
from otel_trajectory.model.span import Attributes, Batch, Link, Log, Span, SpanEvent
from otel_trajectory.redaction import scanning
from otel_trajectory.redaction.shape import attributes_shape
from otel_trajectory.redaction.treatment import Treatment

_RUN_IDS = (semconv.RUN_ID, semconv.REPLAY_OF, semconv.STARTED_BY_RUN)
_IDENTIFIER = re.compile(
    r"trajectory\.(?:kind|(?:attempt|subrun)\.id|parent\..*|termination\.(?:reason|source)|event\.decision)"
    rf"|openinference\.span\.kind|{semconv.OPERATION}|{semconv.TOOL_CALL_ID}|{semconv.RESPONSE_ID}"
)
_PLAIN_TYPES = frozenset({str, int, float, bool, type(None)})


def redact_batch(batch: Batch, treatment: Treatment) -> Batch:
    # Many spans share one resource, and so do their copies.
    shared = {id(item.resource): item.resource for items in (batch.spans, batch.logs) for item in items}
    resources = {key: treatment.content.walk(resource) for key, resource in shared.items()}
    spans = [replace(span, resource={}) for span in batch.spans]
    for index in _needing_work(spans, treatment):
        spans[index] = _span(spans[index], treatment)
    for span, original in zip(spans, batch.spans, strict=True):
        span.resource = resources[id(original.resource)]
    logs = [_log(log, resources[id(log.resource)], treatment) for log in batch.logs]
    return Batch(spans, logs, [treatment.content.text(reason) for reason in batch.rejected])


def _needing_work(spans: list[Span], treatment: Treatment) -> Iterable[int]:
    if treatment.content.reads_everything or treatment.tool_fields or not treatment.keep_content:
        return range(len(spans))
    suspects = {index for index, _ in scanning.suspects(spans)}
    return [
        index for index, span in enumerate(spans) if index in suspects or _escapes_search(span, treatment)
    ]


def _escapes_search(span: Span, treatment: Treatment) -> bool:
    """JSON holds bytes as base64, where no pattern sees into them, and no pattern measures a run id."""
    run_id = span.attributes.get(semconv.RUN_ID)
    return (
        _may_hold_bytes(span.attributes.values())
        or any(_may_hold_bytes(part.attributes.values()) for part in span.events + span.links)
        or (isinstance(run_id, str) and treatment.run_id(run_id) != run_id)
    )


def _span(span: Span, treatment: Treatment) -> Span:
    text = treatment.content.text
    return replace(
        span,
        name=text(span.name),
        attributes=_attributes(span.attributes, treatment),
        status_message=text(span.status_message) if treatment.keep_content else "",
        events=tuple(
            SpanEvent(text(e.name), e.time, _attributes(e.attributes, treatment)) for e in span.events
        ),
        links=tuple(Link(k.trace_id, k.span_id, _attributes(k.attributes, treatment)) for k in span.links),
        scope=treatment.identifiers.text(span.scope),
    )


def _log(log: Log, resource: Attributes, treatment: Treatment) -> Log:
    body = log.body
    if treatment.tool_fields:  # the body may itself be a tool's result
        body = treatment.tool_fields.drop_within({"content": body})["content"]
    return replace(
        log,
        event_name=treatment.identifiers.text(log.event_name),
        body=treatment.content.walk(body) if treatment.keep_content else None,
        attributes=_attributes(log.attributes, treatment),
        resource=resource,
        scope=treatment.identifiers.text(log.scope),
    )


def _attributes(attributes: Attributes, treatment: Treatment) -> Attributes:
    if not treatment.keep_content:
        attributes = attributes_shape(attributes)
    elif treatment.tool_fields:
        attributes = treatment.tool_fields.drop_within(attributes)
    rest = dict(attributes)
    run_ids = {key: treatment.run_id(str(rest.pop(key))) for key in _RUN_IDS if key in rest}
    if not treatment.content.reads_everything:
        return {**run_ids, **treatment.content.walk(rest)}
    identifiers = {key: rest.pop(key) for key in attributes if _IDENTIFIER.fullmatch(key)}
    return {**run_ids, **treatment.identifiers.walk(identifiers), **treatment.content.walk(rest)}


def _may_hold_bytes(values: Iterable[Any]) -> bool:
    """Looks one level into lists, which is as deep as most attributes go, and suspects anything deeper."""
    return not _PLAIN_TYPES.issuperset(map(type, values)) and any(
        not _PLAIN_TYPES.issuperset(map(type, value))
        if isinstance(value, list | tuple)
        else isinstance(value, bytes | bytearray | Mapping)
        for value in values
    )
