"""Messages in any provider's shape, as the GenAI conventions want them on a span."""

from __future__ import annotations

from collections import deque
from contextlib import suppress
from typing import Any

from otel_trajectory.dialects.messages import read_messages
from otel_trajectory.model.record import Message
from otel_trajectory.recording.spans import OwnSpan
from otel_trajectory.recording.values import plain, to_json


class Conversation:
    """Each call repeats the messages of the last, so only what is new is converted and redacted."""

    def __init__(self) -> None:
        self._last: tuple[bool, list[tuple[Any, str]]] = (False, [])

    def encode(self, messages: Any, span: OwnSpan) -> str:
        """JSON text, redacted if the span shows content."""
        was_redacted, known = self._last
        encoded = []
        for position, item in enumerate(
            messages if isinstance(messages, list | tuple | deque) else [messages]
        ):
            before = known[position] if position < len(known) and was_redacted == span.shows_content else None
            if before is None or not _is_unchanged(item, before[0]):
                copy = plain(item)
                if before is None or copy != before[0]:
                    turns = [conventional(message, span) for message in read_messages([copy])]
                    before = copy, to_json(turns)[1:-1]
            encoded.append(before)
        self._last = span.shows_content, encoded
        return f"[{','.join(text for _, text in encoded if text)}]"


def conventional(message: Message, span: OwnSpan) -> dict[str, Any]:
    """One message as a role and parts, redacted if the span shows content."""
    parts: list[dict[str, Any]] = []
    if message.reasoning:
        parts.append({"type": "reasoning", "content": span.shown(message.reasoning)})
    if message.text:
        parts.append({"type": "text", "content": span.shown(message.text)})
    for call in message.calls:
        name, arguments = span.shown(call.name), span.shown(call.arguments, call.name)
        parts.append({"type": "tool_call", "id": span.shown(call.id), "name": name, "arguments": arguments})
    if message.role == "tool":
        response = span.shown(message.result, message.name)
        parts.append({"type": "tool_call_response", "id": span.shown(message.call_id), "response": response})
        if message.failed:
            parts[-1]["is_error"] = True
    return {"role": message.role, "parts": parts}


def _is_unchanged(item: Any, copy: Any) -> bool:
    with suppress(Exception):  # comparing runs the code of whatever is inside
        return type(item) is dict and item == copy
    return False
