"""Messages in any provider's shape, as the GenAI conventions want them on a span."""

from __future__ import annotations

from collections import deque
from typing import Any

from otel_trajectory.dialects.messages import read_messages
from otel_trajectory.model.record import Message
from otel_trajectory.recording.spans import OwnSpan
from otel_trajectory.recording.values import plain, to_json


class Conversation:
    """Each call repeats the messages of the last, so only what is new is converted and redacted."""

    def __init__(self) -> None:
        # One value, as threads may share it: whether it was redacted, each message's copy, and its JSON.
        self._last: tuple[bool, list[Any], list[str]] = (False, [], [])

    def encode(self, messages: Any, span: OwnSpan) -> str:
        """JSON text, redacted if the span shows content."""
        items = list(messages) if isinstance(messages, list | tuple | deque) else [messages]
        was_redacted, old_copies, old_texts = self._last
        if was_redacted != span.shows_content:
            old_copies, old_texts = [], []
        kept = len(old_copies) if _starts_with(items, old_copies) else 0
        copies, texts = old_copies[:kept], old_texts[:kept]
        for position, item in enumerate(items[kept:], kept):
            copies.append(copy := plain(item))
            is_known = position < len(old_copies) and old_copies[position] == copy
            texts.append(old_texts[position] if is_known else _encoded(copy, span))
        self._last = span.shows_content, copies, texts
        return f"[{','.join(filter(None, texts))}]"


def conventional(message: Message, span: OwnSpan) -> dict[str, Any]:
    """One message as a role and parts, redacted if the span shows content."""
    parts: list[dict[str, Any]] = []
    if message.reasoning:
        parts.append({"type": "reasoning", "content": span.shown(message.reasoning)})
    if message.text:
        parts.append({"type": "text", "content": span.shown(message.text)})
    for call in message.calls:
        call_id, name = span.shown_label(call.id), span.shown_label(call.name)
        arguments = span.shown(call.arguments, call.name)
        parts.append({"type": "tool_call", "id": call_id, "name": name, "arguments": arguments})
    if message.role == "tool":
        call_id, response = span.shown_label(message.call_id), span.shown(message.result, message.name)
        parts.append({"type": "tool_call_response", "id": call_id, "response": response})
        if message.failed:
            parts[-1]["is_error"] = True
    return {"role": message.role, "parts": parts}


def _encoded(message: Any, span: OwnSpan) -> str:
    """Items of a JSON list. Our own dialect reads any shape, so only what others will see is converted."""
    if not span.shows_content and not span.recorder.forwards:
        return to_json(message)
    return to_json([conventional(turn, span) for turn in read_messages([message])])[1:-1]


def _starts_with(items: list[Any], copies: list[Any]) -> bool:
    try:
        return items[: len(copies)] == copies
    except Exception:  # comparing runs the code of whatever is inside
        return False
