"""A run's goal, as the attributes of its start span."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from otel_trajectory import semconv
from otel_trajectory.model.budget import Budget
from otel_trajectory.recording.messages import Conversation
from otel_trajectory.recording.spans import OwnSpan
from otel_trajectory.recording.toolbox import definition_of
from otel_trajectory.recording.values import plain, plain_text


@dataclass(frozen=True, slots=True)
class Goal:
    task: object = None
    agent: str | None = None
    system_prompt: object = None
    conversation_id: object = None
    history: object = None
    attributes: Mapping[str, Any] | None = None
    tools: tuple[Any, ...] = ()
    budget: Budget | None = None

    def write_to(self, span: OwnSpan) -> None:
        span.set_text(semconv.TASK, self.task)
        span.set_label(semconv.CONVERSATION_ID, self.conversation_id)
        if self.budget is not None:
            span.set(semconv.BUDGET_STEPS, plain(self.budget.steps))
            span.set(semconv.BUDGET_TOKENS, plain(self.budget.tokens))
            span.set(semconv.BUDGET_COST_USD, plain(self.budget.cost_usd))
            span.set(semconv.BUDGET_SECONDS, plain(self.budget.seconds))
        set_prompt(span, self.system_prompt, self.history, self.tools, Conversation())
        span.set_user_attributes(plain(self.attributes or {}))


def set_prompt(
    span: OwnSpan, system_prompt: object, messages: object, tools: Iterable[Any], conversation: Conversation
) -> None:
    if system_prompt is not None:
        span.set_json(semconv.SYSTEM_INSTRUCTIONS, [{"type": "text", "content": plain_text(system_prompt)}])
    if messages is not None:
        span.set_encoded(semconv.INPUT_MESSAGES, conversation.encode(messages, span))
    if definitions := [definition_of(tool) for tool in tools]:
        span.set_json(semconv.TOOL_DEFINITIONS, definitions)
