"""Tells apart the unrelated tasks of agents that only share a trace, as a batch job's do."""

from __future__ import annotations

from typing import NamedTuple

from otel_trajectory.folding.tree.nodes import AgentScope, Node

_MIN_TELLING_LENGTH = 12  # a shorter answer may turn up in another prompt by chance


class _Exchange(NamedTuple):
    """What an agent was asked, all that its first call was sent, and what it last said."""

    task: str
    prompt: str
    reply: str
    hands_off: bool

    def follows_from(self, earlier: _Exchange) -> bool:
        has_reply = len(earlier.reply) >= _MIN_TELLING_LENGTH and earlier.reply in self.prompt
        return earlier.hands_off or has_reply or earlier.task in self.prompt or self.task in earlier.reply


def split_by_task(root: AgentScope) -> list[AgentScope]:
    """One scope for each task, or the root itself if anything shows its agents to be at one piece of work."""
    if root.is_declared or root.agent_spans or root.groups() or len(agents := root.scopes()) < 2:
        return [root]
    exchanges = {agent: found for agent in agents if (found := _exchange_of(agent))}
    is_agents_alone = len(exchanges) == len(agents) and not root.nodes("model")
    if not is_agents_alone or exchanges[agents[-1]].follows_from(exchanges[agents[0]]):
        return [root]
    parts = [AgentScope(traces=dict(root.traces))]
    first = previous = None
    for item in root.items:
        if isinstance(item, AgentScope):
            now = exchanges[item]
            if first and previous and not (now.follows_from(first) or now.follows_from(previous)):
                parts.append(AgentScope(traces=dict(root.traces), is_another_task=True))
                first = None
            first, previous = first or now, now
        parts[-1].items.append(item)
    parts[-1].other_spans = root.other_spans
    for part in parts:
        part.measure()
    return parts if len(parts) > 1 else [root]


def _exchange_of(agent: AgentScope) -> _Exchange | None:
    models = agent.nodes("model")
    transcript = models[0].transcript if models and not agent.is_declared else None
    messages = transcript.messages() if transcript else []
    task = next((message.text for message in reversed(messages) if message.role == "user"), None)
    if not task or transcript is None:
        return None
    prompt = "\n".join([transcript.system or "", *(message.text or "" for message in messages)])
    return _Exchange(task.strip(), prompt, _last_words(models[-1]), _hands_off(models[-1]))


def _last_words(model: Node) -> str:
    reply = model.record.reply
    said = [reply.text or "", *(str(call.arguments) for call in reply.calls)] if reply else []
    return "\n".join(said).strip()


def _hands_off(model: Node) -> bool:
    """Whether an agent stopped on a call, which whatever comes next may be carrying out."""
    return any(call.purpose != "answer" for call in model.requests)
