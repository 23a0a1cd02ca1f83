"""Converts the inputs that a trajectory's model steps state into prompts, each as what it adds."""

from __future__ import annotations

from typing import Any

from msgspec.structs import replace

from otel_trajectory.dialects.prompts import prompt_of
from otel_trajectory.dialects.values import plain
from otel_trajectory.importers.values import derived_id, read_message
from otel_trajectory.model.record import Message, Prompt, ToolCall
from otel_trajectory.model.trajectory import Action, InputChange, Kept, ModelInput, Trajectory, Turn
from otel_trajectory.otlp.ids import SPAN_ID_DIGITS
from otel_trajectory.otlp.limits import require_few_values

Sent = tuple[Prompt | None, dict[str, Any] | None]
"""A model call's prompt and parameters."""


def inputs_of(run: Trajectory, seed: str) -> dict[int, Sent]:
    """What each model step that states its input was sent, by the `id()` of the step."""
    changes = [step.input for step in run.walk() if step.kind == "model" and step.input]
    # A few bytes of a file can ask for any number of copies of earlier messages.
    copied = (part for change in changes for part in change.messages[bool(_kept(change)) :])
    stretches = (part for part in copied if isinstance(part, Kept))
    require_few_values(sum(len(range(2**62)[part.start : part.stop]) for part in stretches))
    sent: dict[int, Sent] = {}
    prompt_ids: dict[str | None, str] = {}
    for number, (step, whole) in enumerate(run.inputs()):
        prompt = None
        if step.input and (whole.messages or whole.system_prompt or whole.tools):
            prompt = _prompt(step.input, whole, prompt_ids.get(step.input.base))
            prompt.id = prompt_ids[step.id] = derived_id(SPAN_ID_DIGITS, seed, number)
        sent[id(step)] = prompt, plain(whole.parameters) or None
    return sent


def _prompt(change: InputChange, whole: ModelInput, base_id: str | None) -> Prompt:
    if change.system_prompt == "" or change.tools == []:  # a prompt cannot take these away from its base
        base_id = None
    system = change.system_prompt if base_id else whole.system_prompt
    tools = [tool.model_dump() for tool in (change.tools or () if base_id else whole.tools)]
    kept = _kept(change) if base_id else 0
    messages = tuple(read_message(message_of(turn)) for turn in whole.messages[kept:])
    return replace(prompt_of((), [system], tools) or Prompt(), messages=messages, extends=base_id, kept=kept)


def _kept(change: InputChange) -> int:
    """How many messages open both this input and its base."""
    first = change.messages[0] if change.messages else None
    return max(first.stop, 0) if isinstance(first, Kept) and first.start == 0 else 0


def call_of(action: Action) -> ToolCall:
    return ToolCall(action.name, action.arguments, action.call_id, action.irreversible)


def message_of(turn: Turn) -> Message:
    if turn.role == "tool":
        return Message("tool", call_id=turn.call_id, result=turn.content)
    return Message(turn.role, turn.content, turn.reasoning, tuple(map(call_of, turn.tool_calls)))
