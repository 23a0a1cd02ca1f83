"""Finds the model calls that an application makes beside its agent, such as one that names the chat."""

from __future__ import annotations

import re
from collections.abc import Iterable

from otel_trajectory.folding.tree.nodes import AgentScope, Node

_CHAT = r"(chat|conversation|thread|session)"
_ASKS_FOR_A_TITLE = re.compile(
    rf"\b(name|rename|title) (for |of )?(this|the|a) (following )?{_CHAT}\b|\b{_CHAT} title"
    rf"|\b(generate|create|write|suggest) an? [^.\n]{{0,40}}\btitle\b[^.\n]{{0,100}}\b({_CHAT}|message)",
    re.I,
)
_SEARCHED_LENGTH = 300


def take_side_calls(attempt: AgentScope) -> list[AgentScope]:
    """Take the side calls out of an attempt, and return each as a sub-run, which cannot give the answer."""
    models = attempt.nodes("model")
    agents = [scope for scope in attempt.scopes() if not scope.is_declared]
    if (
        not models
        or len(models) + len(agents) < 2
        or any(span.kind == "agent" for span in attempt.agent_spans)
    ):
        return []
    # A call that begins a conversation, is offered no tools and is not carried on.
    lone = [model for model in {models[0], *models[1:2], models[-1]} if _stands_alone(model, models)]
    side = {model for model in lone if _names_the_chat(model)}
    if models[-1] in lone and _follows_the_agent(models[-1], models[:-1], agents):
        side.add(models[-1])
    if not side or (len(side) == len(models) and not agents):
        return []
    attempt.items = [item for item in attempt.items if item not in side]
    subruns = [
        AgentScope(items=[model], has_returned=True, traces={model.record.trace_id: None}) for model in side
    ]
    for subrun in subruns:
        subrun.measure()
    return subruns


def _stands_alone(model: Node, models: list[Node]) -> bool:
    mine = model.transcript
    if mine is None or mine.tools or model.requests:
        return False
    others = (other.transcript for other in models if other is not model)
    return not any(theirs is None or theirs.continues(mine) for theirs in others)


def _names_the_chat(model: Node) -> bool:
    """Whether its instructions ask for a title. The user's own request, to the same assistant, would not."""
    transcript = model.transcript
    assert transcript is not None
    last = next(transcript.backwards(), None)
    instructions = transcript.system or (last and last.text) or ""
    return _ASKS_FOR_A_TITLE.search(instructions, 0, _SEARCHED_LENGTH) is not None


def _follows_the_agent(model: Node, earlier: list[Node], agents: list[AgentScope]) -> bool:
    """Whether a call outside the framework comes after its answer, and does not work on that answer."""
    turns = [*earlier, *(call for agent in agents for call in agent.nodes("model")[-1:])]
    last = max(turns, key=lambda call: call.end, default=None)
    reply = last.record.reply if last is not None and last.end <= model.start else None
    if last is None or reply is None or reply.calls or not reply.text or model.transcript is None:
        return False
    frame = next((node for node in _ancestors(last) if node.kind in ("agent", "group")), None)
    if frame is None or any(node.kind in ("agent", "group") for node in _ancestors(model)):
        return False
    prompt = [model.transcript.system, *(message.text for message in model.transcript.messages())]
    return not any(reply.text.strip()[:100] in said for said in prompt if said)


def _ancestors(node: Node) -> Iterable[Node]:
    while node.parent is not None:
        node = node.parent
        yield node
