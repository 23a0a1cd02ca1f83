"""What is not content, and so remains when `keep_content` is off. Whatever is not listed here is dropped."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from otel_trajectory import semconv
from otel_trajectory.model.record import (
    Ending,
    Event,
    Failure,
    Message,
    Prompt,
    Record,
    Tokens,
    ToolCall,
    ToolDefinition,
)
from otel_trajectory.model.span import Attributes

NO_CONTENT = ("no_content", "Content was not kept, because keep_content is off.")

_SHAPE: dict[type[Struct], str] = {
    Record: (
        "kind trace_id span_id parent_id start end links served source position run_id attempt_id subrun_id "
        "parent_subrun_id called_from handoff replay_of started_by_run name conversation_id failure gaps "
        "budget max_turns ending model requested_model provider response_id prompt reply finish_reason "
        "tokens cost_usd estimated_cost_usd call status silent as_of max_age event"
    ),
    Prompt: "tools messages id extends kept",
    Message: "role calls call_id name failed denied",
    ToolCall: "name id irreversible purpose",
    ToolDefinition: "name irreversible",
    Tokens: " ".join(Tokens.__struct_fields__),
    Failure: "type",
    Ending: "reason cause declared",
    Event: "kind allowed decision call_id",
}
_SHAPE_FIELDS = {part: names.split() for part, names in _SHAPE.items()}

_SHAPE_ATTRIBUTE = re.compile(
    r"(?:.*[._])?(?:id|kind|type|role|model|provider|version|method|route|status_code|finish_reasons?)"
    r"|(?:.*\.)?(?:agent|tool|function|operation|provider|event|evaluation|entity|service)\.name"
    r"|llm\.model_name|(?:gen_ai|llm|db|rpc)\.system|server\.address|gen_ai\.evaluation\.score\.label"
    r"|trajectory\.(?:attribute\..*|termination\.(?:reason|source|cause|provisional)|event\.decision"
    rf"|data\.as_of)|{semconv.REPLAY_OF}|{semconv.STARTED_BY_RUN}|ai\.(?:operationId|toolCall\.name)"
)
_CONTENT_ATTRIBUTE = re.compile(r"(?:.*\.)?(?:arguments|args|result|value|content|input|output)")


def record_shape(record: Record) -> Record:
    shape: Record = _part_shape(record)
    if record.kind != "event":  # a run's attributes say whose it is, which totals and erasure need
        shape.attributes = record.attributes
    if record.kind == "label":
        shape.result = record.result
    if shape != record and NO_CONTENT not in shape.gaps:
        shape.gaps += (NO_CONTENT,)
    return shape


def _part_shape(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_part_shape, value))
    if not isinstance(value, Struct):
        return value
    part = type(value)
    return part(**{name: _part_shape(getattr(value, name)) for name in _SHAPE_FIELDS[part]})


def attributes_shape(attributes: Attributes) -> dict[str, Any]:
    """Names, ids and measurements."""
    return {key: value for key, value in attributes.items() if _is_shape(key, value)}


def _is_shape(key: str, value: Any) -> bool:
    if isinstance(value, int | float):
        return key == semconv.EVALUATION_SCORE or not _CONTENT_ATTRIBUTE.fullmatch(key)
    return not isinstance(value, Mapping) and _SHAPE_ATTRIBUTE.fullmatch(key) is not None
