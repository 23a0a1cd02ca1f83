"""Writes messages in the shapes that others read. `messages` is the reader."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from otel_trajectory.model.json_values import text_or_empty
from otel_trajectory.model.record import Message

if TYPE_CHECKING:
    from otel_trajectory.model.trajectory import Turn


def openai_messages(history: list[Turn]) -> list[dict[str, Any]]:
    """As the messages of OpenAI's Chat Completions, which most frameworks take."""
    messages = []
    for turn in history:
        calls = [
            {
                "id": call.call_id,
                "type": "function",
                "function": {"name": call.name, "arguments": text_or_empty(call.arguments or {})},
            }
            for call in turn.tool_calls
        ]
        extra = {"tool_calls": calls, "tool_call_id": turn.call_id}
        message = {"role": turn.role, "content": text_or_empty(turn.content)}
        messages.append(message | {key: value for key, value in extra.items() if value})
    return messages


def genai_message(message: Message) -> dict[str, Any]:
    """One message as the role and parts of the GenAI conventions."""
    parts: list[dict[str, Any]] = []
    if message.reasoning:
        parts.append({"type": "reasoning", "content": message.reasoning})
    if message.text:
        parts.append({"type": "text", "content": message.text})
    parts += (
        {"type": "tool_call", "id": call.id, "name": call.name, "arguments": call.arguments}
        for call in message.calls
    )
    if message.role == "tool":
        parts.append({"type": "tool_call_response", "id": message.call_id, "response": message.result})
        if message.failed:
            parts[-1]["is_error"] = True
    return {"role": message.role, "parts": parts}
