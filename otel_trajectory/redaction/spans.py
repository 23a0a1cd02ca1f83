"""Redacts spans and log records that are forwarded or exported, rather than stored as records."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any

from msgspec.structs import replace

from otel_trajectory import semconv
from otel_trajectory.model.span import Attributes, Batch, Link, Log, Span, SpanEvent
from otel_trajectory.redaction import scanner
from otel_trajectory.redaction.runs import RunIds, redact_by_run
from otel_trajectory.redaction.values import RedactionPolicy

_RUN_IDS = (semconv.RUN_ID, semconv.REPLAY_OF, semconv.STARTED_BY_RUN)
_RELEASES = (semconv.RELEASE, "service.version")
_IDENTIFIER = re.compile(
    r"trajectory\.(?:kind|(?:attempt|subrun)\.id|parent\..*|termination\.(?:reason|source)|event\.decision)"
    rf"|openinference\.span\.kind|{semconv.OPERATION}|{semconv.TOOL_CALL_ID}|{semconv.RESPONSE_ID}"
    rf"|{semconv.LABEL_BY}|{semconv.LABEL_STEP}"
)
# With keep_content off, only these attributes are kept, and numbers that are not content.
_METADATA_ATTRIBUTE = re.compile(
    r"(?:.*[._])?(?:id|kind|type|role|model|provider|version|method|route|status_code|finish_reasons?)"
    r"|(?:.*\.)?(?:agent|tool|function|operation|provider|event|evaluation|entity|service)\.name"
    r"|llm\.model_name|(?:gen_ai|llm|db|rpc)\.system|server\.address|gen_ai\.evaluation\.score\.label"
    r"|trajectory\.(?:attribute\..*|termination\.(?:reason|source|cause|provisional)|event\.decision"
    rf"|data\.as_of|imported\.fields|release|label\.(?:by|step))|{semconv.REPLAY_OF}|{semconv.STARTED_BY_RUN}|ai\.(?:operationId|toolCall\.name)"
)
_CONTENT_ATTRIBUTE = re.compile(r"(?:.*\.)?(?:arguments|args|result|value|content|input|output)")
_PLAIN_TYPES = frozenset({str, int, float, bool, type(None)})


def redact_batch(batch: Batch, policy: RedactionPolicy) -> Batch:
    # Many spans share one resource, and so do their copies.
    shared = {id(item.resource): item.resource for items in (batch.spans, batch.logs) for item in items}
    resources = {key: _with_identifiers(resource, policy) for key, resource in shared.items()}
    spans = [replace(span, resource={}) for span in batch.spans]
    ids = [_ids_of(item) for items in (spans, batch.logs) for item in items]
    suspects = [*_indexes_to_redact(spans, policy), *range(len(spans), len(ids))]
    items: list[Any] = [*spans, *(replace(log, resource={}) for log in batch.logs)]
    items = redact_by_run(items, ids, suspects, _span_or_log, policy)
    originals: list[Span | Log] = [*batch.spans, *batch.logs]
    for item, original in zip(items, originals, strict=True):
        item.resource = resources[id(original.resource)]
    spans, logs = items[: len(spans)], items[len(spans) :]
    return Batch(spans, logs, [policy.content.text(reason) for reason in batch.rejected])


def _ids_of(item: Span | Log) -> RunIds:
    run_id = item.attributes.get(semconv.RUN_ID)
    return None if run_id is None else str(run_id), item.trace_id


def _span_or_log(item: Span | Log, policy: RedactionPolicy) -> Span | Log:
    return _span(item, policy) if isinstance(item, Span) else _log(item, policy)


def _indexes_to_redact(spans: list[Span], policy: RedactionPolicy) -> Iterable[int]:
    if policy.content.has_detectors or policy.tool_fields or not policy.keep_content:
        return range(len(spans))
    matched = {index for index, _ in scanner.matching_items(spans)}
    return [index for index, span in enumerate(spans) if index in matched or _is_unsearchable(span, policy)]


def _is_unsearchable(span: Span, policy: RedactionPolicy) -> bool:
    """Whether a search of the span's JSON may miss something: bytes, which are base64, or a long run id."""
    run_id = span.attributes.get(semconv.RUN_ID)
    return (
        _may_hold_bytes(span.attributes.values())
        or any(_may_hold_bytes(part.attributes.values()) for part in span.events + span.links)
        or (isinstance(run_id, str) and policy.run_id(run_id) != run_id)
    )


def _span(span: Span, policy: RedactionPolicy) -> Span:
    text = policy.content.text
    return replace(
        span,
        name=text(span.name),
        attributes=_attributes(span.attributes, policy),
        status_message=text(span.status_message) if policy.keep_content else "",
        events=tuple(SpanEvent(text(e.name), e.time, _attributes(e.attributes, policy)) for e in span.events),
        links=tuple(Link(k.trace_id, k.span_id, _attributes(k.attributes, policy)) for k in span.links),
        scope=policy.identifiers.text(span.scope),
    )


def _log(log: Log, policy: RedactionPolicy) -> Log:
    body = log.body
    if policy.tool_fields:  # the body may itself be a tool's result
        body = policy.tool_fields.drop_within({"content": body})["content"]
    return replace(
        log,
        event_name=policy.identifiers.text(log.event_name),
        body=policy.content.walk(body) if policy.keep_content else None,
        attributes=_attributes(log.attributes, policy),
        scope=policy.identifiers.text(log.scope),
    )


def _attributes(attributes: Attributes, policy: RedactionPolicy) -> Attributes:
    if not policy.keep_content:
        attributes = {key: value for key, value in attributes.items() if _is_metadata(key, value)}
    elif policy.tool_fields:
        attributes = policy.tool_fields.drop_within(attributes)
    rest = dict(attributes)
    exact = {key: policy.run_id(str(rest.pop(key))) for key in _RUN_IDS if key in rest}
    return {**exact, **_with_identifiers(rest, policy)}


def _with_identifiers(attributes: Attributes, policy: RedactionPolicy) -> Attributes:
    """The attributes redacted. Releases, ids and a label's author are spared the rules for content."""
    rest = dict(attributes)
    releases = {key: policy.release(rest.pop(key)) for key in _RELEASES if isinstance(rest.get(key), str)}
    if not (policy.content.has_detectors or policy.content.known):
        return {**releases, **policy.content.walk(rest)}
    identifiers = {key: rest.pop(key) for key in attributes if _IDENTIFIER.fullmatch(key)}
    return {**releases, **policy.identifiers.walk(identifiers), **policy.content.walk(rest)}


def _is_metadata(key: str, value: Any) -> bool:
    """Whether an attribute is a name, an id or a measurement."""
    if isinstance(value, int | float):
        return key == semconv.EVALUATION_SCORE or not _CONTENT_ATTRIBUTE.fullmatch(key)
    return not isinstance(value, Mapping) and _METADATA_ATTRIBUTE.fullmatch(key) is not None


def _may_hold_bytes(values: Iterable[Any]) -> bool:
    """Whether a value is bytes, or is nested deeper than one list, which few attributes are."""
    return not _PLAIN_TYPES.issuperset(map(type, values)) and any(
        not _PLAIN_TYPES.issuperset(map(type, value))
        if isinstance(value, list | tuple)
        else isinstance(value, bytes | bytearray | Mapping)
        for value in values
    )
