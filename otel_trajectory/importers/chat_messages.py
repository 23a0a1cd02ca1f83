"""Reads the messages of a chat log, and keeps their values as the log has them."""

from __future__ import annotations

from typing import Any

from msgspec.structs import replace

from otel_trajectory.dialects.media import describe_part
from otel_trajectory.dialects.messages import MessageReader, merge_reply
from otel_trajectory.dialects.values import text
from otel_trajectory.errors import FormatError
from otel_trajectory.importers.documents import is_message
from otel_trajectory.importers.speakers import SPEAKER
from otel_trajectory.importers.values import objects_in
from otel_trajectory.model.json_values import Json, parsed, to_text
from otel_trajectory.model.record import Message, ToolCall
from otel_trajectory.otlp.limits import require_few

_NOT_SPOKEN = ("tool_use", "tool_result", "thinking", "redacted_thinking")
_MEDIA_PLACES = ("url", "image_url", "file_data", "path", "filename", "file_id")


def text_of(content: Any) -> str | None:
    """Text, or a list of parts as text. Media stays a data URL."""
    parts = content if isinstance(content, list) else [content]
    return "\n".join(filter(None, map(_part_text, parts))) or None


def decoded(value: Any) -> Any:
    """Arguments or a result that were logged as JSON text, as the value. Other text stays as it is."""
    found = parsed(value.lstrip()) if isinstance(value, str) else value
    return value if isinstance(found, str) else found


class _VerbatimReader(MessageReader):
    """Keeps values as the log has them, because ids are derived from them. `to_records` reads them later."""

    def part_text(self, kind: str, part: Any) -> str | None:
        return _part_text(part)

    def call(self, name: object, arguments: Any, call_id: object) -> ToolCall:
        return ToolCall(text(name) or "unknown", decoded(arguments), text(call_id))

    def result(self, value: Any, call_id: object, name: object, failed: bool) -> Message:
        parts = objects_in(value)
        is_text = parts and len(parts) == len(value) and all("type" in p and "text" in p for p in parts)
        result = decoded(text_of(value) if is_text else value)
        return Message("tool", call_id=text(call_id), name=text(name), result=result, failed=failed)


_read = _VerbatimReader().read


def _part_text(part: Any) -> str | None:
    if part is None or isinstance(part, str):
        return part
    if not isinstance(part, dict):
        return to_text(part)
    if not isinstance(kind := part.get("type"), str):  # Gemini and Bedrock give a text part no type
        return to_text(
            part["text"] if "text" in part and part.keys() <= {"text", "thoughtSignature"} else part
        )
    if kind in _NOT_SPOKEN:
        return None
    said = part.get("text", part.get("content" if kind == "text" else "refusal"))
    return said if isinstance(said, str) else _media_text(kind, part)


def _media_text(kind: str, part: Json) -> str:
    source = part.get(kind) or part.get("source") or part
    if isinstance(source, dict):
        if isinstance(data := source.get("data"), str) and source.keys() & {"media_type", "format"}:
            return f"data:{source.get('media_type') or 'audio/' + str(source.get('format'))};base64,{data}"
        source = next(filter(None, map(source.get, _MEDIA_PLACES)), None)
    if not isinstance(source, str):
        return describe_part(part) if part.keys() & {"mime_type", "mimeType", "uri"} else f"[{kind}]"
    return source if source.startswith("data:") else f"[{kind}, {source}]"


def messages_in(items: list[Any]) -> list[Message]:
    """One message for each turn and each result. Raises `FormatError` for an item that is not a message."""
    require_few(len(items), "messages")
    turns: list[list[Message]] = []
    for number, item in enumerate(items, 1):
        for message in _read_item(item, number):
            if turns and _continues(turns[-1][-1], message, has_role=is_message(item)):
                turns[-1].append(message)
            else:
                turns.append([message])
    return [(len(turn) > 1 and merge_reply(turn)) or turn[0] for turn in turns]


def _read_item(item: Any, number: int) -> tuple[Message, ...]:
    """The messages in one item. The Responses API's built-in tools are read as its functions are."""
    if is_message(item):
        # In a log, `id` is the message's and not its call's.
        read = _read(item | {"role": item["role"].lower(), "id": None})
        messages = tuple(each for message in read for each in _with_hosted_calls_first(message))
        return tuple(replace(m, name=item[SPEAKER]) for m in messages) if SPEAKER in item else messages
    if not isinstance(item, dict) or not isinstance(kind := item.get("type"), str):
        raise FormatError(f"message {number} has no role")
    if kind == "reasoning":
        return _read({"type": kind, "content": text_of(item.get("summary") or item.get("content"))})
    if kind.endswith("_call_output"):
        return _read(item | {"type": "function_call_output", "id": None})
    if not kind.endswith("_call"):
        raise FormatError("a message has a type but no role")
    defaults = {"name": kind.removesuffix("_call"), "input": item.get("action")}
    request = _read(defaults | item | {"type": "function_call"})
    if "call_id" in item:
        return request
    # The provider ran this tool itself, so the item has its result too.
    result, failed = item.get("output") or item.get("results"), item.get("status") == "failed"
    return *request, Message("tool", call_id=text(item.get("id")), result=result, failed=failed)


def _with_hosted_calls_first(message: Message) -> list[Message]:
    """A reply for which the provider ran tools, as their calls, their results, and then the rest."""
    results = [each for each in message.hosted if each.calls]
    if not results:
        return [message]
    request = Message("assistant", calls=tuple(each.calls[0] for each in results))
    return [request, *(replace(each, calls=()) for each in results), replace(message, hosted=())]


def _continues(last: Message, message: Message, has_role: bool) -> bool:
    """The Responses API gives one reply as several items: its reasoning, its text, and each call."""
    if not last.role == message.role == "assistant" or last.name != message.name:
        return False
    return bool(message.calls and not has_role) or (last.text is None and not last.calls)
