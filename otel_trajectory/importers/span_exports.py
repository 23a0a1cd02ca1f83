"""Finds the flat spans in a document, and respells those of Langfuse, LangSmith, Phoenix and MLflow.

- From Langfuse, save a trace's download or the API's observations. Scores become labels, and the session is
  the conversation. It has no ids of tool calls, and no framework's scope.
- From LangSmith, save runs as lines, in an array or nested in `child_runs`. They are read as LangChain's
  tracer sends them, without feedback. A download from the service was not tried.
- From Phoenix, save `/v1/projects/P/spans`, `/spans/otlpv1` or the data frame's `to_json()`. Annotations,
  scopes, CSV and Parquet are not read.
- From MLflow, save `Trace.to_json()`. Feedback becomes labels, and the session is the conversation.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import Any

from otel_trajectory import semconv
from otel_trajectory.dialects import openinference
from otel_trajectory.dialects.messages import serialised_body
from otel_trajectory.dialects.platforms import LANGFUSE
from otel_trajectory.dialects.values import first, mapping, text
from otel_trajectory.importers.documents import ParsedDocument
from otel_trajectory.importers.flat_spans import is_log, is_span, log_of, span_of
from otel_trajectory.importers.values import derived_id, objects_in
from otel_trajectory.model.json_values import Json, to_json, to_text
from otel_trajectory.model.span import Batch, Log, Span
from otel_trajectory.otlp.ids import SPAN_ID_DIGITS, TRACE_ID_DIGITS, Unusable, nanoseconds_in
from otel_trajectory.otlp.json import decode_json
from otel_trajectory.otlp.limits import require_few

FLAT = "flat spans"
_LISTS = ("observations", "spans", "runs", "traces", "data")
# Langfuse moves a span's content out of its attributes. These others still mean what they did.
_KEPT_BY_LANGFUSE = re.compile(
    r"run\.id|session\.id|llm\.token_count\..*|gen_ai\.(usage\..*|system|provider\.name|conversation\.id|response\.(id|finish_reasons))"
)
_TOOL_NAMES = (semconv.TOOL_NAME, "ai.toolCall.name", "tool.name")
_RUN_TYPES = {"llm": "generation", "tool": "tool", "retriever": "retriever", "embedding": "embedding"}
_WHOLE_IN_PHOENIX = ("metadata", "parameters", "json_schema", ".value")


def may_hold_spans(members: Json) -> bool:
    """Whether the names of a document's members leave it worth decoding."""
    return bool(_reader_for(members)) or not members.keys().isdisjoint((*_LISTS, "trace"))


def read_flat_document(document: Json, size: int) -> ParsedDocument | None:
    """The spans and log records in one object, or in its lists. `None` if it has none."""
    items = list(_items(document))
    require_few(len(items), "spans")
    batch, form = Batch(), None
    if items and isinstance(items[0].get("attributes"), list):  # Phoenix's OTLP, which has no envelope
        batch = decode_json(to_json({"resource_spans": [{"scope_spans": [{"spans": items}]}]}).encode())
        return ParsedDocument(batch, "Phoenix", size)
    for item in items:
        if found := _reader_for(item):
            form, read = found
            try:
                one = read(item)
            except Unusable as error:
                batch.rejected.append(f"A span was left out: {error}")
            else:
                batch.logs.append(one) if isinstance(one, Log) else batch.spans.append(one)
    _add_trace_members(document, batch)
    return ParsedDocument(batch, form, size) if form else None


def _items(document: Json) -> Iterator[Json]:
    if isinstance(column := document.get("context.span_id"), dict):  # a data frame, column by column
        yield from ({name: mapping(cells).get(row) for name, cells in document.items()} for row in column)
        return
    if _reader_for(document):
        yield document
        inner = document.get("child_runs")
    else:
        inner = first(document, *_LISTS, "trace")
    for each in objects_in(inner if isinstance(inner, list) else [inner]):
        yield from _items(each)


def _reader_for(item: Json) -> tuple[str, Callable[[Json], Span | Log]] | None:
    if "messages" in item:
        return None
    if {"run_type", "id", "start_time"} <= item.keys():
        return "LangSmith", _langsmith_span
    if is_span(item):
        return ("Phoenix", _phoenix_span) if "span_kind" in item else (FLAT, span_of)
    if {"id", "type"} <= item.keys() and (
        {"traceId", "startTime"} <= item.keys() or {"trace_id", "start_time"} <= item.keys()
    ):
        return "Langfuse", _langfuse_span
    return (FLAT, log_of) if is_log(item) else None


def _phoenix_span(item: Json) -> Span:
    """Its kind is a member. In a data frame each attribute is a column, and lists are nested again."""
    columns = {
        name.removeprefix("attributes."): cell
        for name, cell in item.items()
        if name.startswith("attributes.")
    }
    attributes = dict(_flattened("", mapping(item.get("attributes")) | columns))
    if item["span_kind"] not in (None, "UNKNOWN"):
        attributes.setdefault(openinference.KIND, item["span_kind"])
    return span_of(item | {"attributes": attributes})


def _flattened(prefix: str, members: Json) -> Iterator[tuple[str, Any]]:
    for name, value in members.items():
        if isinstance(value, list) and objects_in(value):
            value = {str(position): each for position, each in enumerate(value)}
        if isinstance(value, dict) and not (prefix + name).endswith(_WHOLE_IN_PHOENIX):
            yield from _flattened(f"{prefix}{name}.", value)
        elif value is not None:
            yield prefix + name, to_json(value) if isinstance(value, dict) else value


def _langfuse_span(item: Json) -> Span:
    """An observation, as the span that Langfuse's SDK would have sent."""
    metadata = mapping(item.get("metadata"))
    original = mapping(metadata.get("attributes"))
    kind, tool = str(item["type"]).lower(), text(first(original, *_TOOL_NAMES))
    if kind == "span":  # older versions have no other type for a tool or an agent
        is_tool = tool or "tool_call_id" in serialised_body(mapping(item.get("output")))
        kind = "tool" if is_tool else "agent" if original.get(openinference.KIND) == "AGENT" else kind
    attributes = {name: value for name, value in original.items() if _KEPT_BY_LANGFUSE.fullmatch(name)}
    values = {
        LANGFUSE.type: kind,
        LANGFUSE.input: item.get("input"),
        LANGFUSE.output: item.get("output"),
        LANGFUSE.model: first(item, "model", "providedModelName", "provided_model_name"),
        LANGFUSE.provider: metadata.get("ls_provider"),
        LANGFUSE.parameters: first(item, "modelParameters", "model_parameters"),
        LANGFUSE.usage: first(item, "usageDetails", "usage_details", "usage"),
        LANGFUSE.cost: first(item, "costDetails", "cost_details"),
        LANGFUSE.conversation: first(item, "sessionId", "session_id"),
    }
    ids = (
        first(item, "traceId", "trace_id"),
        item["id"],
        first(item, "parentObservationId", "parent_observation_id"),
    )
    error = (
        (text(first(item, "statusMessage", "status_message")) or "") if item.get("level") == "ERROR" else None
    )
    return _span(
        item | {"name": tool if tool and kind == "tool" else item.get("name")},
        ids,
        attributes | values,
        error,
    )


def _langsmith_span(item: Json) -> Span:
    """A run, in Langfuse's attributes, which have the same parts: a type, an input and an output."""
    extra, inputs, outputs = (
        mapping(item.get("extra")),
        mapping(item.get("inputs")),
        mapping(item.get("outputs")),
    )
    metadata, request = mapping(extra.get("metadata")), mapping(extra.get("invocation_params"))
    kind = _RUN_TYPES.get(str(item["run_type"]), "chain")
    if kind == "generation":
        inputs = request | {"prompt": inputs.get("prompts")} | inputs
    counts = {name: item[name] for name in ("prompt_tokens", "completion_tokens") if item.get(name)}
    values = {
        LANGFUSE.type: kind,
        LANGFUSE.input: inputs["input"] if kind != "generation" and inputs.keys() == {"input"} else inputs,
        LANGFUSE.output: outputs["output"] if outputs.keys() == {"output"} else outputs or None,
        LANGFUSE.model: metadata.get("ls_model_name"),
        LANGFUSE.provider: metadata.get("ls_provider"),
        LANGFUSE.usage: metadata.get("usage_metadata") or counts,
        LANGFUSE.cost: item.get("total_cost") and {"total": item["total_cost"]},
        LANGFUSE.conversation: first(metadata, "thread_id", "session_id", "conversation_id"),
    }
    return _span(
        item,
        (item.get("trace_id") or item["id"], item["id"], item.get("parent_run_id")),
        values,
        text(item.get("error")),
    )


def _span(item: Json, ids: tuple[Any, Any, Any], values: Json, error: str | None) -> Span:
    span = {name: item.get(name) for name in ("name", "startTime", "start_time", "endTime", "end_time")}
    span["trace_id"] = _as_id(ids[0], TRACE_ID_DIGITS)
    span["span_id"], span["parent_id"] = (_as_id(each, SPAN_ID_DIGITS) for each in ids[1:])
    span["attributes"] = {name: to_text(value) for name, value in values.items() if value is not None}
    return span_of(span | ({} if error is None else {"status": {"code": "error", "message": error}}))


def _as_id(value: Any, digits: int) -> str | None:
    """The id in hex or, since these platforms allow any text as one, its digest."""
    if (given := text(value)) is None:
        return None
    plain = given.replace("-", "").lower()
    return plain if re.fullmatch(f"[0-9a-f]{{{digits}}}", plain) else derived_id(digits, given)


def _add_trace_members(document: Json, batch: Batch) -> None:
    """Give a trace's root its conversation, and make labels of Langfuse's scores and MLflow's assessments."""
    trace = mapping(first(document, "trace", "info")) or document
    roots = [span for span in batch.spans if span.parent_id is None]
    conversation = trace.get("sessionId") or mapping(trace.get("trace_metadata")).get("mlflow.trace.session")
    for root in roots if text(conversation) else ():
        root.attributes = {"session.id": conversation, **root.attributes}
    for root in roots[:1]:
        for score in objects_in(first(trace, "scores", "assessments")):
            value = (
                first(score, "stringValue", "value")
                if "feedback" not in score
                else mapping(score["feedback"]).get("value")
            )
            said = {
                semconv.EVALUATION_NAME: first(score, "name", "assessment_name"),
                semconv.EVALUATION_LABEL: value,
                semconv.EVALUATION_EXPLANATION: first(score, "comment", "rationale"),
                semconv.LABEL_BY: score.get("authorUserId") or mapping(score.get("source")).get("source_id"),
            }
            time = nanoseconds_in(first(score, "timestamp", "create_time")) or root.end
            batch.logs.append(Log(root.trace_id, root.span_id, time, semconv.EVALUATION_EVENT, None, said))
