"""Redacts records before they are stored.

Both lists of fields here are allow-lists. A new field of a record is redacted unless it is in `_STRUCTURE`,
and dropped with `keep_content` off unless it is in `_METADATA`.
"""

from __future__ import annotations

import functools
from itertools import chain
from operator import attrgetter
from typing import Any, Literal, get_args, get_origin

import msgspec
from msgspec import Struct

from otel_trajectory.model import record as model
from otel_trajectory.model.record import PSEUDONYM, Message, Record, ToolCall
from otel_trajectory.redaction import scanner
from otel_trajectory.redaction.policy import NO_CONTENT, ToolFieldFilter
from otel_trajectory.redaction.pseudonyms import as_text
from otel_trajectory.redaction.runs import redact_by_run
from otel_trajectory.redaction.unescape import mask_pseudonyms
from otel_trajectory.redaction.values import WITHHELD, RedactionPolicy

DETECTOR_FAILED = ("withheld", "A detector failed, so some content was withheld.")

# Made or checked by our own code, so no text of a user's can be in them. Numbers, flags and fixed words are
# known by their types.
_STRUCTURE = frozenset({"trace_id", "span_id", "parent_id", "links", "extends", "budget", "pseudonyms"})
_NAME_FIELDS = frozenset({"name", "model", "requested_model", "provider", "finish_reason", "source", "cause"})
_RUN_ID_FIELDS = ("run_id", "replay_of", "started_by_run")
_run_ids_of = attrgetter(*_RUN_ID_FIELDS)
_run_and_trace_of = attrgetter("run_id", "trace_id")
_ID_FIELDS = frozenset(
    {
        "id",
        "call_id",
        "response_id",
        "attempt_id",
        "subrun_id",
        "parent_subrun_id",
        "called_from",
        "gaps",
        "step",
        "step_ids",
    }
)

# With keep_content off, only these fields are kept.
_METADATA: dict[type[Struct], str] = {
    Record: (
        "kind trace_id span_id parent_id start end links served source position run_id attempt_id subrun_id "
        "parent_subrun_id called_from handoff replay_of started_by_run name conversation_id failure gaps "
        "budget max_turns ending model requested_model provider response_id prompt reply finish_reason "
        "tokens cost_usd estimated_cost_usd call status silent as_of max_age event "
        "partial late step_ids release exit_code feedback"
    ),
    model.Prompt: "tools messages id extends kept",
    Message: "role calls call_id name failed denied hosted",
    ToolCall: "name id irreversible purpose",
    model.ToolDefinition: "name irreversible",
    model.Tokens: " ".join(model.Tokens.__struct_fields__),
    model.Feedback: "good by step",
    model.Failure: "type",
    model.Stop: "reason cause declared",
    model.Event: "kind allowed decision call_id",
}
_METADATA_FIELDS = {part: names.split() for part, names in _METADATA.items()}


def redact_records(records: list[Record], policy: RedactionPolicy) -> list[Record]:
    if not policy.keep_content:
        records = [_without_content(record) for record in records]
    elif policy.tool_fields:
        records = [_without_tool_fields(record, policy.tool_fields) for record in records]
    result, suspects = list(records), []
    if policy.content.has_detectors:
        suspects = list(range(len(records)))
    else:
        for index, line in scanner.matching_items(records):
            if line is None or (masked := mask_pseudonyms(line)) == line or scanner.matching_patterns(masked):
                suspects.append(index)
            else:
                result[index] = _with_pseudonyms_listed(records[index], line.decode())
    result = redact_by_run(result, list(map(_run_and_trace_of, result)), suspects, _redacted, policy)
    # An id may need its digest for its length alone, which no pattern sees.
    run_ids = set(chain.from_iterable(set(map(_run_ids_of, result)))) - {None}
    if changed := {run_id for run_id in run_ids if policy.run_id(run_id) != run_id}:
        return [r if changed.isdisjoint(_run_ids_of(r)) else _redacted(r, policy) for r in result]
    return result


def _redacted(record: Record, policy: RedactionPolicy) -> Record:
    redacted: Record = _redacted_part(record, policy)
    encoded = msgspec.json.encode(redacted).decode()
    if WITHHELD in encoded and DETECTOR_FAILED not in redacted.gaps:
        redacted.gaps += (DETECTOR_FAILED,)
    return _with_pseudonyms_listed(redacted, encoded)


def _redacted_part(part: Struct, policy: RedactionPolicy) -> Any:
    changes: dict[str, Any] = {}
    for name in _text_fields(type(part)):
        if not (value := getattr(part, name)):
            continue
        if name in _RUN_ID_FIELDS:
            changes[name] = policy.run_id(value)
        elif name in _ID_FIELDS:
            changes[name] = policy.identifiers.value(value)
        elif name == "release":
            changes[name] = policy.release(value)
        elif name == "by" and isinstance(part, model.Feedback):  # a label counts by whose it is
            changes[name] = policy.identifiers.text(value)
        elif name in _NAME_FIELDS and isinstance(value, str):
            changes[name] = policy.content.without_known.name(value)
        elif isinstance(value, Struct):
            changes[name] = _redacted_part(value, policy)
        elif isinstance(value, tuple) and isinstance(value[0], Struct):
            changes[name] = tuple(_redacted_part(item, policy) for item in value)
        else:
            changes[name] = policy.content.value(value)
    if isinstance(part, Record) and part.attributes:  # filters give their values as text
        changes["attributes"] = {key: as_text(value) for key, value in changes["attributes"].items()}
    return msgspec.structs.replace(part, **changes)


@functools.cache
def _text_fields(part: type[Struct]) -> list[str]:
    """The names of the fields that must be redacted."""
    fields = msgspec.structs.fields(part)
    return [field.name for field in fields if field.name not in _STRUCTURE and _may_hold_text(field.type)]


def _may_hold_text(annotation: Any) -> bool:
    if get_origin(annotation) is Literal or annotation in (int, float, bool, type(None)):
        return False
    return any(map(_may_hold_text, get_args(annotation))) if get_args(annotation) else True


def _with_pseudonyms_listed(record: Record, encoded: str) -> Record:
    found = {match[0] for match in PSEUDONYM.finditer(encoded)}
    return msgspec.structs.replace(record, pseudonyms=tuple(sorted(found)))


def _without_content(record: Record) -> Record:
    """The record with only its metadata, and with a gap if that dropped anything."""
    kept: Record = _metadata_of(record)
    if record.kind != "event":  # a run's attributes say whose it is, which totals and erasure need
        kept.attributes = record.attributes
    if record.parameters:  # the others, such as a schema or stop sequences, may be content
        kept.parameters = {
            key: value for key, value in record.parameters.items() if isinstance(value, int | float)
        }
    if record.kind == "label":
        kept.result = record.result
    if kept != record and NO_CONTENT not in kept.gaps:
        kept.gaps += (NO_CONTENT,)
    return kept


def _metadata_of(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_metadata_of, value))
    if not isinstance(value, Struct):
        return value
    part = type(value)
    return part(**{name: _metadata_of(getattr(value, name)) for name in _METADATA_FIELDS[part]})


def _without_tool_fields(part: Any, fields: ToolFieldFilter) -> Any:
    """The record, or a part of one, with `drop_tool_fields` applied to every call and result in it."""
    if isinstance(part, tuple):
        return tuple(_without_tool_fields(item, fields) for item in part)
    if not isinstance(part, Struct):
        return part
    changes = {
        name: _without_tool_fields(value, fields)
        for name in part.__struct_fields__
        if isinstance(value := getattr(part, name), Struct | tuple) and value
    }
    if isinstance(part, ToolCall):
        changes["arguments"] = fields.drop(part.name, part.arguments)
    elif isinstance(part, Message) and part.role == "tool":
        changes["result"] = fields.drop(part.name, part.result)
    elif isinstance(part, Record) and part.kind != "label" and part.result is not None:
        changes["result"] = fields.drop(part.call.name if part.call else part.name, part.result)
    return msgspec.structs.replace(part, **changes)
