"""The gate before the store. Every field of a record is redacted unless it is listed here as structure."""

from __future__ import annotations

import functools
from itertools import chain
from operator import attrgetter
from typing import Any, Literal, get_args, get_origin

import msgspec
from msgspec import Struct

from otel_trajectory.model.record import PSEUDONYM, Message, Record, ToolCall
from otel_trajectory.redaction import scanner
from otel_trajectory.redaction.policy import RedactionPolicy, ToolFields, record_shape
from otel_trajectory.redaction.pseudonyms import WITHHELD
from otel_trajectory.redaction.unescape import masked

DETECTOR_FAILED = ("withheld", "A detector failed, so some content was withheld.")

# Made or checked by our own code, so no text of a user's can be in them. Numbers, flags and fixed words are
# known by their types.
_STRUCTURE = frozenset({"trace_id", "span_id", "parent_id", "links", "extends", "budget", "pseudonyms"})
_NAMES = frozenset({"name", "model", "requested_model", "provider", "finish_reason", "source", "cause"})
_RUN_IDS = ("run_id", "replay_of", "started_by_run")
_run_ids_of = attrgetter(*_RUN_IDS)
_IDENTIFIERS = frozenset(
    {"id", "call_id", "response_id", "attempt_id", "subrun_id", "parent_subrun_id", "called_from", "gaps"}
)


def redact_record(records: list[Record], policy: RedactionPolicy) -> list[Record]:
    if not policy.keep_content:
        records = [record_shape(record) for record in records]
    elif policy.tool_fields:
        records = [_without_fields(record, policy.tool_fields) for record in records]
    if policy.content.reads_everything:
        return [_redacted(record, policy) for record in records]
    admitted = list(records)
    for index, line in scanner.suspects(records):
        if line is None or scanner.hints(masked(line)):
            admitted[index] = _redacted(records[index], policy)
        else:
            admitted[index] = _noting_pseudonyms(records[index], line.decode())
    # An id may need its digest for its length alone, which no pattern sees.
    run_ids = set(chain.from_iterable(set(map(_run_ids_of, admitted)))) - {None}
    if unfit := {run_id for run_id in run_ids if policy.run_id(run_id) != run_id}:
        return [r if unfit.isdisjoint(_run_ids_of(r)) else _redacted(r, policy) for r in admitted]
    return admitted


def _redacted(record: Record, policy: RedactionPolicy) -> Record:
    redacted: Record = _part(record, policy)
    encoded = msgspec.json.encode(redacted).decode()
    if WITHHELD in encoded and DETECTOR_FAILED not in redacted.gaps:
        redacted.gaps += (DETECTOR_FAILED,)
    return _noting_pseudonyms(redacted, encoded)


def _part(part: Struct, policy: RedactionPolicy) -> Any:
    changes: dict[str, Any] = {}
    for name in _text_fields(type(part)):
        if not (value := getattr(part, name)):
            continue
        if name in _RUN_IDS:
            changes[name] = policy.run_id(value)
        elif name in _IDENTIFIERS:
            changes[name] = policy.identifiers.value(value)
        elif name in _NAMES and isinstance(value, str):
            changes[name] = policy.content.name(value)
        elif isinstance(value, Struct):
            changes[name] = _part(value, policy)
        elif isinstance(value, tuple) and isinstance(value[0], Struct):
            changes[name] = tuple(_part(item, policy) for item in value)
        else:
            changes[name] = policy.content.value(value)
    return msgspec.structs.replace(part, **changes)


@functools.cache
def _text_fields(part: type[Struct]) -> list[str]:
    fields = msgspec.structs.fields(part)
    return [field.name for field in fields if field.name not in _STRUCTURE and _may_hold_text(field.type)]


def _may_hold_text(annotation: Any) -> bool:
    if get_origin(annotation) is Literal or annotation in (int, float, bool, type(None)):
        return False
    return any(map(_may_hold_text, get_args(annotation))) if get_args(annotation) else True


def _noting_pseudonyms(record: Record, encoded: str) -> Record:
    found = {match[0] for match in PSEUDONYM.finditer(encoded)}
    return msgspec.structs.replace(record, pseudonyms=tuple(sorted(found)))


def _without_fields(part: Any, fields: ToolFields) -> Any:
    """The record, or a part of one, with the fields dropped from every call and result in it."""
    if isinstance(part, tuple):
        return tuple(_without_fields(item, fields) for item in part)
    if not isinstance(part, Struct):
        return part
    changes = {
        name: _without_fields(value, fields)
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
