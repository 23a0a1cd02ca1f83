"""What importers share: ids that come from content, and records whose values are read as a span's are."""

from __future__ import annotations

import hashlib
from typing import Any

import msgspec

from otel_trajectory.dialects.prompts import prompt_of
from otel_trajectory.dialects.tools import read_result, tool_call, tool_message
from otel_trajectory.dialects.values import message_text, plain
from otel_trajectory.model.json_values import Json, to_json
from otel_trajectory.model.record import Message, Record


def derived_id(digits: int, *content: object) -> str:
    """An id that is the same whenever `content`, which is plain JSON values, is."""
    return hashlib.blake2b(msgspec.json.encode(content, order="sorted"), digest_size=digits // 2).hexdigest()


def objects_in(value: Any) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def scalars_in(members: Json, *left_out: str) -> Json:
    """The members that can be a run's attributes: text, numbers and booleans."""
    return {k: v for k, v in members.items() if isinstance(v, str | int | float) and k not in left_out}


def read_values(record: Record) -> None:
    """Treat a record's values as the dialects treat a span's: describe media, bound depth, note errors."""
    if record.kind == "model":
        record.reply = record.reply and read_message(record.reply)
    elif call := record.call:
        record.call = tool_call(call.name, None, call.id)
        record.call.arguments, record.call.irreversible = plain(call.arguments), call.irreversible
        if record.status == "ok":  # which its result's text does not overrule
            record.result = plain(record.result)
        elif (result := record.result) is not None:
            stated = record.exit_code
            read_result(record, to_json(result) if isinstance(result, str) else result, verbatim=True)
            record.exit_code = record.exit_code if stated is None else stated
    elif record.event:
        record.event.message, record.result = message_text(record.event.message), plain(record.result)
    elif prompt := record.prompt:
        history = tuple(map(read_message, prompt.messages))
        tools = [msgspec.to_builtins(tool) for tool in prompt.tools]
        record.prompt = prompt_of(history, [prompt.system], tools)
    record.name, record.requested_model = record.name or None, record.requested_model or None
    record.task, record.answer = message_text(record.task), message_text(record.answer)
    record.attributes = {k: plain(v) for k, v in record.attributes.items()} if record.attributes else None


def read_message(message: Message) -> Message:
    if message.role == "tool":
        return tool_message(message.result, message.call_id)
    calls = tuple(tool_call(call.name, call.arguments, call.id) for call in message.calls)
    return Message(message.role, message_text(message.text), message.reasoning or None, calls)
