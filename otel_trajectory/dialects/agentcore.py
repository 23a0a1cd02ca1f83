"""AWS's distribution for Bedrock AgentCore, which moves each span's content into one log record.

The record sorts messages by role, so earlier assistant turns are listed as output, beside the reply.

Version 0.22 was run, with Strands. It keeps only the last message of each role, so prompts are not whole.
"""

from __future__ import annotations

from typing import Any

from otel_trajectory.dialects.messages import merge_reply, read_messages
from otel_trajectory.dialects.partial_records import derived_id
from otel_trajectory.dialects.prompts import prompt_of
from otel_trajectory.dialects.stops import finish_reason
from otel_trajectory.dialects.tools import read_result, tool_call
from otel_trajectory.dialects.values import first, mapping, numbered, structure, text
from otel_trajectory.model.record import Message, Record
from otel_trajectory.model.span import Log


def matches(log: Log) -> bool:
    return isinstance(log.body, dict) and bool(log.body) and log.body.keys() <= {"input", "output"}


def read_log(log: Log, record: Record) -> bool:
    """Fill in the record of a span's content, and return whether there was any."""
    given, returned = (
        [mapping(item) for item in numbered(mapping(log.body.get(side)).get("messages"))]
        for side in ("input", "output")
    )
    if len(given) == 1 and given[0].get("role") == "tool" and "id" in _event(given[0]):
        _read_tool(_event(given[0]), _event(returned[-1]) if returned else {}, record)
        return True
    # Where content came from attributes, nothing marks the reply but its place.
    choices = [item for item in returned if "message" in _event(item)] or [
        item for item in returned[-1:] if not _event(item)
    ]
    earlier = [message for item in returned if item not in choices for message in _messages(item, record)]
    asked = [message for item in given for message in _messages(item, record)]
    record.prompt = prompt_of(_in_order(asked, earlier))
    record.reply = merge_reply(message for item in choices for message in _messages(item, record))
    record.finish_reason = finish_reason(_event(choices[-1]).get("finish_reason")) if choices else None
    return record.prompt is not None or record.reply is not None


def _event(item: dict[str, Any]) -> dict[str, Any]:
    """The attributes of the span event that a message came from, if it came from one."""
    return item["content"] if isinstance(item.get("content"), dict) else {}


def _messages(item: dict[str, Any], record: Record) -> tuple[Message, ...]:
    said = first(_event(item), "message", "content") if _event(item) else item.get("content")
    parts = structure(said, record)
    if not (isinstance(parts, list) and all(isinstance(part, dict) for part in parts)):
        parts = said
    elif any("role" in part for part in parts):
        return read_messages(parts)
    return read_messages({"role": item.get("role"), "content": parts})


def _in_order(asked: list[Message], earlier: list[Message]) -> tuple[Message, ...]:
    """The model's earlier turn goes before the results that it asked for, or else before the user's words."""
    if any(message.role == "assistant" for message in asked):
        return tuple(asked)
    system, user, tool = ([m for m in asked if m.role == role] for role in ("system", "user", "tool"))
    if tool and (not earlier or earlier[-1].calls):
        return (*system, *user, *earlier, *tool)
    return (*system, *tool, *user[:-1], *earlier, *user[-1:])


def _read_tool(given: dict[str, Any], returned: dict[str, Any], record: Record) -> None:
    record.kind, record.partial, record.parent_id = "tool", True, record.span_id
    record.span_id = derived_id(record.span_id, "content")
    record.call = tool_call(None, given.get("content"), text(given["id"]))
    record.call.name = ""  # so that every tool's `drop_tool_fields` apply
    read_result(record, returned.get("message"))
