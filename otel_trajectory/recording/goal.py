"""A run's goal and a model's prompt, as span attributes."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from otel_trajectory import semconv
from otel_trajectory.dialects.message_writer import genai_message
from otel_trajectory.dialects.messages import read_messages
from otel_trajectory.model.json_values import to_json
from otel_trajectory.model.record import Budget
from otel_trajectory.recording.spans import RecordedSpan
from otel_trajectory.recording.tool_spec import definition_of
from otel_trajectory.recording.values import plain, plain_text


class MessageEncoder:
    """Each call repeats the messages of the last, so only what is new is converted and redacted."""

    def __init__(self) -> None:
        # One value, as threads may share it: whether it was redacted, each message's copy, and its JSON.
        self._last: tuple[bool, list[Any], list[str]] = (False, [], [])

    def encode(self, messages: Any, span: RecordedSpan) -> str:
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


def _encoded(message: Any, span: RecordedSpan) -> str:
    """Items of a JSON list. Our own dialect reads any shape, so only what others will see is converted."""
    if not span.shows_content and not span.recorder.forwards:
        return to_json(message)
    return to_json([genai_message(span.shown_message(turn)) for turn in read_messages([message])])[1:-1]


def _starts_with(items: list[Any], copies: list[Any]) -> bool:
    try:
        return items[: len(copies)] == copies
    except Exception:  # comparing runs the code of whatever is inside
        return False


@dataclass(frozen=True, slots=True)
class DeclaredGoal:
    task: object = None
    agent: str | None = None
    system_prompt: object = None
    conversation_id: object = None
    history: object = None
    attributes: Mapping[str, Any] | None = None
    tools: tuple[Any, ...] = ()
    budget: Budget | None = None

    def write_to(self, span: RecordedSpan) -> None:
        span.set_text(semconv.TASK, self.task)
        span.set_label(semconv.CONVERSATION_ID, self.conversation_id)
        if self.budget is not None:
            span.set(semconv.BUDGET_STEPS, plain(self.budget.steps))
            span.set(semconv.BUDGET_TOKENS, plain(self.budget.tokens))
            span.set(semconv.BUDGET_COST_USD, plain(self.budget.cost_usd))
            span.set(semconv.BUDGET_SECONDS, plain(self.budget.seconds))
        set_prompt(span, self.system_prompt, self.history, self.tools, MessageEncoder())
        span.set_user_attributes(plain(self.attributes or {}))


def set_prompt(
    span: RecordedSpan,
    system_prompt: object,
    messages: object,
    tools: Iterable[Any],
    conversation: MessageEncoder,
) -> None:
    if system_prompt is not None:
        span.set_json(semconv.SYSTEM_INSTRUCTIONS, [{"type": "text", "content": plain_text(system_prompt)}])
    if messages is not None:
        span.set_encoded(semconv.INPUT_MESSAGES, conversation.encode(messages, span))
    if definitions := [definition_of(tool) for tool in tools]:
        span.set_json(semconv.TOOL_DEFINITIONS, definitions)
