"""Chat messages in any provider's or framework's shape, as `Message`s.

The shapes differ in spelling and not in substance, so one reader takes them all: GenAI parts, OpenAI chat
and Responses items, Anthropic and Bedrock blocks, Gemini parts, LangChain's and the Vercel AI SDK's.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from otel_trajectory.dialects.media import describe_part, without_media
from otel_trajectory.dialects.tools import tool_call, tool_message
from otel_trajectory.dialects.values import first, mapping, message_text, numbered, text
from otel_trajectory.model.record import ROLES, Message, Role, ToolCall

_ROLES: dict[object, Role] = {
    **ROLES,
    "model": "assistant",
    "chatbot": "assistant",
    "tool-call": "assistant",
    "tool-response": "tool",
}
_TEXT = frozenset({"text", "input_text", "output_text", "summary_text", "refusal", "compaction"})
_REASONING = frozenset({"reasoning", "thinking", "reasoning_text"})
_CALL = frozenset({"tool_call", "tool-call", "tool_use", "function_call", "custom_tool_call"})
_RESULT = frozenset(
    {"tool_call_response", "tool-result", "tool_result", "function_call_output", "custom_tool_call_output"}
)
_MEDIA = frozenset(
    {"blob", "file", "uri", "binary", "image", "image_url", "image-url", "audio", "video", "document"}
    | {"input_image", "input_audio", "input_file", "inline_data", "inlineData", "file_data", "fileData"}
)
# Gemini and Bedrock tell a part's type by its one key.
_TYPE_BY_KEY = {
    **dict.fromkeys(("function_call", "functionCall", "toolUse", "tool_call"), "tool_call"),
    **dict.fromkeys(("function_response", "functionResponse", "toolResult"), "tool_result"),
    "reasoningContent": "reasoning",
}
_PART_KINDS = {
    **dict.fromkeys(("system-prompt", "user-prompt"), "text"),
    **dict.fromkeys(("tool-return", "retry-prompt"), "tool_result"),
}


def read_messages(items: Any, role: Role = "user") -> tuple[Message, ...]:
    """The messages in a list, or in one message or text. `role` stands in for a missing or unknown one."""
    messages: list[Message] = []
    for item in items if isinstance(items, list | tuple) else (items,):
        if isinstance(item, dict):
            _read_message(item, role, messages)
        elif isinstance(item, list | tuple) and len(item) == 2 and text(item[0]) in _ROLES:
            _read_message({"role": item[0], "content": item[1]}, role, messages)
        elif isinstance(item, str) and item:
            messages.append(Message(role, without_media(item)))
    return tuple(messages)


def out_of_envelope(value: Any) -> Any:
    """The messages in a whole request or response. Of a batch, or of several choices, the first."""
    if not isinstance(value, dict) or "role" in value:
        return value
    if choices := numbered(first(value, "generations", "choices")):
        choice = choices[0][0] if isinstance(choices[0], list) and choices[0] else choices[0]
        return first(mapping(choice), "message", "text")
    listed = first(value, "messages", "output", "contents")
    if isinstance(listed, list) and len(listed) == 1 and isinstance(listed[0], list):
        return listed[0] if isinstance(next(iter(listed[0]), None), dict) else listed
    return listed


def read_reply(items: Any) -> Message | None:
    """A model's output as one message, though some APIs split it into several."""
    return merge_reply(read_messages(items, "assistant"))


def merge_reply(messages: Iterable[Message]) -> Message | None:
    pieces = [message for message in messages if message.role == "assistant"]
    if len(pieces) < 2:
        return pieces[0] if pieces else None
    return Message(
        "assistant",
        _joined(dict.fromkeys(piece.text for piece in pieces)),
        _joined(piece.reasoning for piece in pieces),
        tuple(call for piece in pieces for call in piece.calls),
    )


def read_text(value: Any) -> str | None:
    """The text of a string, a list of parts or a message, such as system instructions."""
    if isinstance(value, str):
        return value or None
    if isinstance(value, list | tuple) and not any(
        isinstance(part, dict) and "role" in part for part in value
    ):
        value = {"parts": value}
    return _joined(message.text for message in read_messages(value, "system"))


def serialised_body(item: dict[str, Any]) -> dict[str, Any]:
    """A LangChain message's own fields, out of either of its envelopes."""
    body = item.get("kwargs") or item.get("data")
    return body if isinstance(body, dict) else item


def _read_message(item: dict[str, Any], default: Role, messages: list[Message]) -> None:
    stated = item.get("role")
    if stated is None:
        item = serialised_body(item)
        stated = item.get("type")
        if "kind" in item and isinstance(item.get("parts"), list):
            _read_parts_apart(item, messages)
            return
        if isinstance(stated, str) and stated not in _ROLES and stated != "message":
            item, stated = {"parts": [item]}, "assistant"  # a Responses item is a part with no message
    role = _ROLES.get(stated, default) if isinstance(stated, str) else default
    body = item.get("parts")
    if body is None:
        body = first(item, "content", "text", "refusal")
    if role == "tool" and not _holds_results(body):
        call_id = first(item, "tool_call_id", "toolCallId", "call_id", "id")
        value = read_text(body) if "parts" in item else body
        messages.append(tool_message(value, call_id, item.get("name"), failed=item.get("status") == "error"))
        return
    turn = _MessageBuilder(messages)
    for part in body if isinstance(body, list | tuple) else (body,):
        turn.add(part)
    if "parts" not in item:
        turn.add_fields(item)
    turn.close(role)


def _read_parts_apart(item: dict[str, Any], messages: list[Message]) -> None:
    """pydantic-ai's own messages are a request or a response, and each part of a request has its own role."""
    parts = [
        {
            **part,
            "type": _PART_KINDS.get(kind, kind),
            "name": part.get("tool_name"),
            "id": part.get("tool_call_id"),
            "is_error": kind == "retry-prompt",
        }
        for part in map(mapping, item["parts"])
        if (kind := text(part.get("part_kind")))
    ]
    if item["kind"] == "response":
        _read_message({"role": "assistant", "parts": parts}, "assistant", messages)
        return
    for part in parts:
        role: Role = "system" if part["part_kind"] == "system-prompt" else "user"
        _read_message({"role": role, "parts": [part]}, role, messages)


def _holds_results(body: Any) -> bool:
    for part in body if isinstance(body, list | tuple) else ():
        kind = _typed(part)[0] if isinstance(part, dict) else ""
        if kind in _RESULT or "approval" in kind:
            return True
    return False


def _typed(part: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """A part's type, and the object that has its fields."""
    kind = part.get("type")
    if isinstance(kind, str):
        return kind, part
    for key, value in part.items():
        if isinstance(value, dict) and (key in _TYPE_BY_KEY or key in _MEDIA):
            return _TYPE_BY_KEY.get(key, key), value if key in _TYPE_BY_KEY else {"type": key, **value}
    return "reasoning" if part.get("thought") is True else "text", part


class _MessageBuilder:
    """Collects one message's parts. Each tool result among them becomes a message of its own."""

    __slots__ = ("calls", "has_results", "messages", "reasoning", "texts")

    def __init__(self, messages: list[Message]) -> None:
        self.messages = messages
        self.texts: list[str | None] = []
        self.reasoning: list[str | None] = []
        self.calls: list[ToolCall] = []
        self.has_results = False

    def add(self, part: Any) -> None:
        if not isinstance(part, dict):
            self.texts.append(message_text(part))
            return
        kind, part = _typed(part)
        if kind in _TEXT:
            self.texts.append(message_text(part.get("content") or first(part, "text", "refusal")))
        elif kind in _CALL:
            self.calls.append(_call(part))
        elif kind in _RESULT:
            self.messages.append(_result(part))
            self.has_results = True
        elif kind in _REASONING:
            self.reasoning.append(_thought(part))
        elif kind in _MEDIA:
            self.texts.append(describe_part(part))

    def add_fields(self, item: dict[str, Any]) -> None:
        """OpenAI's shape keeps calls and reasoning beside the content."""
        if listed := first(item, "tool_calls", "toolCalls"):
            known = {call.id for call in self.calls if call.id}
            calls = [_call(call) for call in numbered(listed) if isinstance(call, dict)]
            self.calls += [call for call in calls if call.id not in known]
        elif isinstance(item.get("function_call"), dict):
            self.calls.append(_call(item["function_call"]))
        if not self.reasoning:
            self.reasoning.append(text(first(item, "reasoning_content", "reasoning")))

    def close(self, role: Role) -> None:
        said = _joined(self.texts)
        if said or self.calls or not (self.has_results or role == "tool"):
            reasoning = _joined(self.reasoning) if self.reasoning else None
            self.messages.append(
                Message("user" if role == "tool" else role, said, reasoning, tuple(self.calls))
            )


def _call(part: dict[str, Any]) -> ToolCall:
    function = part.get("function")
    if not isinstance(function, dict):
        function = part
    return tool_call(
        function.get("name") or first(function, "toolName", "tool_name"),
        first(function, "arguments", "args", "input"),
        part.get("call_id") or part.get("id") or first(part, "toolCallId", "toolUseId"),
    )


def _result(part: dict[str, Any]) -> Message:
    value = first(part, "response", "result", "output", "content")
    outcome = part.get("status")
    if isinstance(value, dict) and "toolCallId" in part and "type" in value:
        value, outcome = first(value, "value", "reason"), value["type"]
    call_id = first(part, "call_id", "tool_use_id", "toolCallId", "toolUseId", "tool_call_id", "id")
    failed = part.get("is_error") is True or outcome in ("error", "error-text", "error-json")
    message = tool_message(value, call_id, part.get("name") or part.get("toolName"), failed=failed)
    message.denied |= outcome == "execution-denied"
    return message


def _thought(part: dict[str, Any]) -> str | None:
    value = first(part, "content", "text", "thinking", "reasoning") or part.get("summary")
    if isinstance(value, list):
        return _joined(text(mapping(piece).get("text")) for piece in value)
    return text(value or mapping(part.get("reasoningText")).get("text"))


def _joined(texts: Iterable[str | None]) -> str | None:
    return "\n".join(filter(None, texts)) or None
