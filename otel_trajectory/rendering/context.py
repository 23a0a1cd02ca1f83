"""The size of the model's context at each call of a run."""

from __future__ import annotations

from typing import NamedTuple

from otel_trajectory.model.json_values import text_or_empty
from otel_trajectory.model.trajectory import Kept, Trajectory, Turn


class ContextSizes(NamedTuple):
    """Sizes by step id, in the order of the steps. `unit` is `token` or `character`."""

    sizes: dict[str, int]
    unit: str


def context_sizes(run: Trajectory) -> ContextSizes:
    """Input tokens if most calls have a count, and otherwise the characters of what each was sent."""
    calls = [step for step in run.walk() if step.kind == "model" and step.status == "ok"]
    tokens = {step.id: step.usage.input_tokens for step in calls if step.usage.input_tokens}
    if 2 * len(tokens) > len(calls):
        return ContextSizes(tokens, "token")
    sizes: dict[str, int] = {}
    conversations: dict[str | None, tuple[int, int]] = {None: (0, 0)}  # their messages and characters
    for step, whole in run.inputs(reuse=True):
        parts = step.input.messages if step.input else []
        count, size = conversations.get(step.input.base if step.input else None, (-1, 0))
        if count == sum(part.stop - part.start for part in parts if isinstance(part, Kept)):
            size += sum(_size(part) for part in parts if isinstance(part, Turn))
        else:
            size = sum(map(_size, whole.messages))
        conversations[step.id] = len(whole.messages), size
        if size:
            sizes[step.id] = size + len(whole.system_prompt or "")
    return ContextSizes(sizes, "character")


def _size(turn: Turn) -> int:
    size = len(text_or_empty(turn.content))
    return (
        size + sum(len(text_or_empty(call.arguments)) for call in turn.tool_calls)
        if turn.tool_calls
        else size
    )
