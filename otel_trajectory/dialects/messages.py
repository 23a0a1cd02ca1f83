"""Reads chat messages in any provider's or framework's shape as `Message`s.

The shapes differ in spelling and not in substance, so one reader takes them all: GenAI parts, OpenAI chat
and Responses items, Anthropic and Bedrock blocks, Gemini parts, LangChain's and the Vercel AI SDK's.
"""

from __future__ import annotations

from collections.abc import Iterable
from operator import attrgetter
from typing import Any

from otel_trajectory.dialects import hosted
from otel_trajectory.dialects.media import describe_part
from otel_trajectory.dialects.tools import tool_call, tool_message
from otel_trajectory.dialects.values import SEQUENCE, first, mapping, message_text, numbered, text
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
    | {"media"}
)
# Gemini and Bedrock tell a part's type by its one key.
_TYPE_BY_KEY = {
    **dict.fromkeys(("function_call", "functionCall", "toolUse", "tool_call", "toolRequest"), "tool_call"),
    **dict.fromkeys(("function_response", "functionResponse", "toolResult", "toolResponse"), "tool_result"),
    "reasoningContent": "reasoning",
    **{key: key for key in hosted.GEMINI_PARTS},
}
_PART_KINDS = {
    **dict.fromkeys(("system-prompt", "user-prompt"), "text"),
    **dict.fromkeys(("tool-return", "retry-prompt"), "tool_result"),
}
_name_of = attrgetter("name")


class MessageReader:
    """Reads messages, decoding their values and describing their media.

    A subclass may override `part_text`, `call` and `result` to treat the values in another way.
    """

    def read(self, items: Any, role: Role = "user") -> tuple[Message, ...]:
        """The messages in a list, or in one message or text. `role` replaces a missing or unknown one."""
        messages: list[Message] = []
        for item in items if isinstance(items, SEQUENCE) else (items,):
            if isinstance(item, dict):
                self._read_message(item, role, messages)
            elif isinstance(item, SEQUENCE) and len(item) == 2 and text(item[0]) in _ROLES:
                self._read_message({"role": item[0], "content": item[1]}, role, messages)
            elif isinstance(item, str) and item:
                messages.append(Message(role, self.part_text("text", item)))
        return tuple(messages)

    def part_text(self, kind: str, part: Any) -> str | None:
        """The text for a part that is not a call, a result or reasoning."""
        if not isinstance(part, dict):
            return message_text(part)
        if kind in _TEXT:
            return message_text(part.get("content") or first(part, "text", "refusal"))
        return describe_part(part) if kind in _MEDIA else None

    def call(self, name: object, arguments: Any, call_id: object) -> ToolCall:
        return tool_call(name, arguments, call_id)

    def result(self, value: Any, call_id: object, name: object, failed: bool) -> Message:
        return tool_message(value, call_id, name, failed=failed)

    def _read_message(self, item: dict[str, Any], default: Role, messages: list[Message]) -> None:
        stated = item.get("role")
        if stated is None:
            item = serialised_body(item)
            stated = item.get("type")
            if "kind" in item and isinstance(item.get("parts"), list):
                for message in _pydantic_ai_messages(item):
                    self._read_message(message, default, messages)
                return
            if isinstance(stated, str) and stated not in _ROLES and stated != "message":
                item, stated = {"parts": [item]}, "assistant"  # a Responses item is a part with no message
        role = _ROLES.get(stated, default) if isinstance(stated, str) else default
        body = item.get("parts")
        if body is None:
            body = item.get("content")
            if not body:
                body = first(item, "text", "refusal", "content")
        if role == "tool" and not _holds_results(body):
            call_id = first(item, "tool_call_id", "toolCallId", "call_id", "id")
            value = read_text(body) if "parts" in item else body
            failed = item.get("status") == "error" or item.get("is_error") is True
            messages.append(self.result(value, call_id, item.get("name"), failed))
        else:
            self._read_parts(item, body if isinstance(body, SEQUENCE) else (body,), role, messages)

    def _read_parts(
        self, item: dict[str, Any], parts: Iterable[Any], role: Role, messages: list[Message]
    ) -> None:
        """Add a message for each tool result among the parts, and then one for all the others."""
        texts, thoughts, calls, served, count = [], [], [], [], len(messages)
        for part in parts:
            if not isinstance(part, dict):
                kind = "text"
            elif not isinstance(kind := part.get("type", 0), str):
                kind, part = _typed(part)
            if kind in _RESULT:
                messages.append(self._read_result(part))
            elif kind in _CALL and part.get("providerExecuted") is True:
                served.append(_as_hosted(self._read_call(part)))
            elif kind in _CALL:
                calls.append(self._read_call(part))
            elif kind in _REASONING:
                thoughts.append(_thought(part))
            elif kind in hosted.PARTS:
                served.append(hosted.read_part(kind, part))
            elif said := self.part_text(kind, part):
                texts.append(said)
        # OpenAI's shape keeps calls and reasoning beside the content.
        if "parts" not in item or "tool_calls" in item:
            calls += self._calls_beside(item, calls)
            if not thoughts and (thought := item.get("reasoning_content") or item.get("reasoning")):
                thoughts.append(_thought({"content": thought}))
        if (calls or served) and (len(messages) > count or not hosted.ITEMS.isdisjoint(map(_name_of, calls))):
            served += _take_hosted(calls, served, messages, count)
        if texts or calls or (len(messages) == count and role != "tool"):
            said, reasoning = "\n".join(texts) or None, _joined(thoughts) if thoughts else None
            messages.append(Message("user" if role == "tool" else role, said, reasoning, tuple(calls)))
            if served:
                messages[-1].hosted = hosted.paired(served)

    def _calls_beside(self, item: dict[str, Any], known: list[ToolCall]) -> list[ToolCall]:
        listed = item.get("tool_calls") or item.get("toolCalls")
        if not listed and "additional_kwargs" in item:
            listed = mapping(item["additional_kwargs"]).get("tool_calls")
        if listed:
            known_ids = {call.id for call in known if call.id}
            calls = [self._read_call(call) for call in numbered(listed) if isinstance(call, dict)]
            return [call for call in calls if call.id not in known_ids]
        return [self._read_call(item["function_call"])] if isinstance(item.get("function_call"), dict) else []

    def _read_call(self, part: dict[str, Any]) -> ToolCall:
        function = part.get("function") or part.get("custom")
        if not isinstance(function, dict):
            function = part
        return self.call(
            function.get("name") or first(function, "toolName", "tool_name"),
            first(function, "arguments", "args", "input"),
            part.get("call_id") or part.get("id") or first(part, "toolCallId", "toolUseId", "ref", "id"),
        )

    def _read_result(self, part: dict[str, Any]) -> Message:
        value = first(part, "response", "result", "output", "content")
        outcome = part.get("status")
        if isinstance(value, dict) and "toolCallId" in part and "type" in value:
            value, outcome = first(value, "value", "reason"), value["type"]
        call_id = first(
            part, "call_id", "tool_use_id", "toolCallId", "toolUseId", "tool_call_id", "ref", "id"
        )
        failed = part.get("is_error") is True or outcome in ("error", "error-text", "error-json")
        message = self.result(value, call_id, part.get("name") or part.get("toolName"), failed)
        message.denied |= outcome == "execution-denied"
        return message


read_messages = MessageReader().read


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
    messages = read_messages(items, "assistant")
    return messages[0] if len(messages) == 1 and messages[0].role == "assistant" else merge_reply(messages)


def merge_reply(messages: Iterable[Message]) -> Message | None:
    """The assistant's messages among these as one."""
    pieces = [message for message in messages if message.role == "assistant"]
    if len(pieces) < 2:
        return pieces[0] if pieces else None
    return Message(
        "assistant",
        _joined(dict.fromkeys(piece.text for piece in pieces)),
        _joined(piece.reasoning for piece in pieces),
        tuple(call for piece in pieces for call in piece.calls),
        hosted=hosted.paired(each for piece in pieces for each in piece.hosted),
    )


def read_text(value: Any) -> str | None:
    """The text of a string, a list of parts or a message, such as system instructions."""
    if isinstance(value, str):
        return value or None
    if isinstance(value, SEQUENCE) and not any(isinstance(part, dict) and "role" in part for part in value):
        value = {"parts": value}
    return _joined(message.text for message in read_messages(value, "system"))


def serialised_body(item: dict[str, Any]) -> dict[str, Any]:
    """A LangChain message's own fields, out of either of its envelopes."""
    body = item.get("kwargs") or item.get("data")
    return body if isinstance(body, dict) else item


def _pydantic_ai_messages(item: dict[str, Any]) -> list[dict[str, Any]]:
    """A pydantic-ai request or response as GenAI messages. Each part of a request has its own role."""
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
        return [{"role": "assistant", "parts": parts}]
    return [{"role": "system" if p["part_kind"] == "system-prompt" else "user", "parts": [p]} for p in parts]


def _take_hosted(
    calls: list[ToolCall], served: list[Message], messages: list[Message], since: int
) -> list[Message]:
    """Take out the calls that the provider ran: those answered in the same message, or with its names.

    Their results are taken out too, as are those of the calls already known to be `served`.
    """
    answered = {result.call_id for result in messages[since:] if result.call_id}
    ran = [call for call in calls if call.id in answered or call.name in hosted.ITEMS]
    ids = {call.id for call in ran} | {each.call_id for each in served}
    results = [result for result in messages[since:] if result.call_id in ids]
    calls[:] = [call for call in calls if call.id not in answered and call.name not in hosted.ITEMS]
    messages[since:] = [result for result in messages[since:] if result.call_id not in ids]
    for call in ran:
        call.name = call.name.removesuffix("_call") if call.name in hosted.ITEMS else call.name
    return [*map(_as_hosted, ran), *results]


def _as_hosted(call: ToolCall) -> Message:
    return Message("tool", calls=(call,), call_id=call.id, name=call.name)


def _holds_results(body: Any) -> bool:
    for part in body if isinstance(body, SEQUENCE) else ():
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
    return "reasoning" if part.get("thought") is True or "reasoning" in part else "text", part


def _thought(part: dict[str, Any]) -> str | None:
    value = first(part, "content", "text", "thinking", "reasoning") or part.get("summary")
    if isinstance(value, list):
        return _joined(text(mapping(piece).get("text")) for piece in value)
    return text(value or mapping(part.get("reasoningText")).get("text"))


def _joined(texts: Iterable[str | None]) -> str | None:
    return "\n".join(filter(None, texts)) or None
