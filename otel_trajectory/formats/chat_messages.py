"""The messages of a chat log: OpenAI's, with the items of its Responses API and Anthropic's blocks."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec

from otel_trajectory.errors import FormatError
from otel_trajectory.formats.limits import require_few
from otel_trajectory.model.record import ROLES, Message, ToolCall

Json = dict[str, Any]

_NOT_SPOKEN = ("tool_use", "tool_result", "thinking", "redacted_thinking")


def is_message(value: Any) -> bool:
    return isinstance(value, dict) and isinstance(value.get("role"), str)


def messages_of(items: list[Any]) -> list[Message]:
    """One message for each turn and each result. Raises `FormatError` for an item that is not a message."""
    require_few(len(items), "messages")
    turns: list[list[Message]] = []
    for number, item in enumerate(items, 1):
        if not isinstance(item, dict) or not (is_message(item) or isinstance(item.get("type"), str)):
            raise FormatError(f"message {number} has no role")
        if is_message(item) and item["role"].lower() not in ROLES:
            raise FormatError(f"message {number} has a role other than system, user, assistant or tool")
        if is_message(item) and "parts" in item and "content" not in item:
            raise FormatError(f"message {number} has `parts`, where a chat log has `content`")
        for message in _turn(item) if is_message(item) else _response_item(item):
            if turns and _continues(turns[-1][-1], message, is_turn=is_message(item)):
                turns[-1].append(message)
            else:
                turns.append([message])
    return [_merged(turn) if len(turn) > 1 else turn[0] for turn in turns]


def text_of(content: Any) -> str | None:
    """Text, or a list of parts as text. Media stays a data URL, for the dialects to describe."""
    if content is None or isinstance(content, str):
        return content or None
    return (
        "\n".join(filter(None, map(_part_text, content if isinstance(content, list) else [content]))) or None
    )


def decoded(value: Any) -> Any:
    """Arguments or a result that were sent as JSON text, as the value. Other text stays text."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return msgspec.json.decode(value)
    return value


def name_of(value: Any) -> str | None:
    return str(value) if type(value) in (str, int) and value != "" else None


def objects_in(value: Any) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _turn(item: Json) -> Iterator[Message]:
    role, content = ROLES[item["role"].lower()], item.get("content")
    if role == "tool":
        yield _result(item, item.get("tool_call_id"), content)
        return
    blocks = objects_in(content)
    results = [_result(b, b.get("tool_use_id"), b.get("content")) for b in _typed(blocks, "tool_result")]
    yield from results
    calls = [*objects_in(item.get("tool_calls")), *objects_in([item.get("function_call")])]
    thoughts = [block.get("thinking") for block in _typed(blocks, "thinking")]
    text = text_of(content) or text_of(item.get("refusal"))
    if text or not results:
        yield Message(
            role,
            text,
            reasoning=text_of(item.get("reasoning_content") or item.get("reasoning") or thoughts),
            calls=tuple(map(_call, calls + _typed(blocks, "tool_use"))),
        )


def _response_item(item: Json) -> Iterator[Message]:
    kind = item["type"]
    if kind == "reasoning":
        yield Message("assistant", reasoning=text_of(item.get("summary") or item.get("content")))
    elif kind.endswith("_call_output"):
        yield _result(item, item.get("call_id"), item.get("output"))
    elif kind.endswith("_call"):
        call = _call({"name": kind.removesuffix("_call"), "input": item.get("action")} | item)
        yield Message("assistant", calls=(call,))
        if "call_id" not in item:  # a tool that the provider ran itself
            result = item.get("output") or item.get("results")
            yield Message("tool", call_id=call.id, result=result, failed=item.get("status") == "failed")
    else:
        raise FormatError("a message has a type but no role")


def _continues(last: Message, message: Message, is_turn: bool) -> bool:
    """The Responses API gives one reply as several items: its reasoning, its text, and each call."""
    if not last.role == message.role == "assistant":
        return False
    return bool(message.calls and not is_turn) or (last.text is None and not last.calls)


def _merged(items: list[Message]) -> Message:
    return Message(
        "assistant",
        text_of([item.text for item in items]),
        reasoning=text_of([item.reasoning for item in items]),
        calls=tuple(call for item in items for call in item.calls),
    )


def _call(call: Json) -> ToolCall:
    inner = next(iter(objects_in([call.get("function"), call.get("custom")])), call)
    arguments = next((inner[key] for key in ("arguments", "args", "input") if key in inner), None)
    call_id = name_of(call.get("call_id", call.get("id")))
    return ToolCall(name_of(inner.get("name")) or "unknown", decoded(arguments), call_id)


def _result(holder: Json, call_id: Any, content: Any) -> Message:
    parts = objects_in(content)
    is_text = bool(parts) and len(parts) == len(content) and all("type" in p and "text" in p for p in parts)
    return Message(
        "tool",
        call_id=name_of(call_id),
        name=name_of(holder.get("name")),
        result=decoded(text_of(content) if is_text else content),
        failed=holder.get("is_error") is True or holder.get("status") == "error",
    )


def _typed(blocks: list[Json], kind: str) -> list[Json]:
    return [block for block in blocks if block.get("type") == kind]


def _part_text(part: Any) -> str | None:
    if part is None or isinstance(part, str):
        return part
    if not isinstance(part, dict) or not isinstance(kind := part.get("type"), str):
        return msgspec.json.encode(part).decode()
    if kind in _NOT_SPOKEN:
        return None
    if isinstance(text := part.get("text", part.get("refusal")), str):
        return text
    return _media(kind, part.get(kind) or part.get("source") or part)


def _media(kind: str, source: Any) -> str:
    if isinstance(source, dict):
        if isinstance(data := source.get("data"), str):
            return f"data:{source.get('media_type') or 'audio/' + str(source.get('format'))};base64,{data}"
        places = ("url", "image_url", "file_data", "path", "filename", "file_id")
        source = next(filter(None, map(source.get, places)), None)
    if not isinstance(source, str):
        return f"[{kind}]"
    return source if source.startswith("data:") else f"[{kind}, {source}]"
