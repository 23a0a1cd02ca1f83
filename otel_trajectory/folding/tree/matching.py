"""Compares calls and agents leniently, since frameworks respell names and rework arguments."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Any

from otel_trajectory.folding.tree.nodes import AgentScope, Node
from otel_trajectory.model.record import ToolCall

_MIN_SENTENCE_LENGTH = 15  # an argument shorter than this could be in a task by chance


def names_agree(one: str, other: str) -> bool:
    """Whether two names are one tool's: `Look Up` is offered as `look_up`, or after its server's name."""
    shorter, longer = sorted((one, other), key=len)
    is_qualified = longer.endswith(shorter) and not longer[-len(shorter) - 1 :][0].isalnum()
    return is_qualified or _normalized(one) == _normalized(other)


def arguments_agree(asked: Any, seen: Any) -> bool:
    """Whether arguments are one call's. Frameworks add defaults and context, or drop a lone name."""
    if isinstance(asked, dict) and isinstance(seen, dict):
        return all(asked[key] == seen[key] for key in asked.keys() & seen.keys()) and (
            not asked or not seen or not asked.keys().isdisjoint(seen)
        )
    if isinstance(asked, dict) and len(asked) == 1:
        return seen in asked.values() or seen == str(*asked.values())
    if isinstance(seen, dict):
        return asked in seen.values()
    return bool(asked == seen)


def mentions(call: ToolCall, agent: str | None) -> bool:
    """Whether a call names an agent, in its own name or as an argument."""
    name = _normalized(agent or "")
    return bool(name) and (name in _normalized(call.name) or passes_name(call, agent))


def passes_name(call: ToolCall, agent: str | None) -> bool:
    """Whether one of a call's arguments is an agent's name."""
    name = _normalized(agent or "")
    values = call.arguments.values() if isinstance(call.arguments, dict) else ()
    named = (isinstance(value, str) and len(value) < 200 and _normalized(value) == name for value in values)
    return bool(name) and any(named)


def passes_task_to(call: ToolCall, agent: AgentScope) -> bool:
    """Whether one of a call's arguments is an agent's task, or a sentence of it."""
    task = _task_of(agent)
    values = call.arguments.values() if task and isinstance(call.arguments, dict) else ()
    return any(
        isinstance(v, str) and (v == task or (len(v) > _MIN_SENTENCE_LENGTH and v in task)) for v in values
    )


def _task_of(agent: AgentScope) -> str:
    stated = next((span.record.task for span in agent.agent_spans if span.record.task), None)
    model = next((item for item in agent.items if isinstance(item, Node) and item.kind == "model"), None)
    opening = model.transcript.opening if model is not None and model.transcript is not None else None
    return stated or (opening.text if opening is not None else None) or ""


@lru_cache(maxsize=1024)
def _normalized(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()
