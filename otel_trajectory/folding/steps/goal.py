"""An agent's goal: as declared, or else as read from its first prompt."""

from __future__ import annotations

from otel_trajectory.folding.steps.inputs import tool_of, turn_of
from otel_trajectory.folding.transcripts import Transcript
from otel_trajectory.folding.tree.nodes import AgentScope, Node
from otel_trajectory.model.record import Message, ToolDefinition
from otel_trajectory.model.trajectory import Goal
from otel_trajectory.settings import Settings


def goal_of(attempts: list[AgentScope], settings: Settings) -> Goal:
    agent_spans = [span for scope in attempts for span in scope.agent_spans]
    declared = [span for span in agent_spans if span.kind != "agent"]
    agents = [span for span in agent_spans if span.kind == "agent"]
    models = [model for scope in attempts for model in scope.nodes("model")]
    # A model's own prompt is preferred to an agent span's input, which may be a framework's state.
    transcripts = [node.transcript for node in (*declared, *models, *agents) if node.transcript is not None]
    first = next(
        (model.transcript for model in models if model.record.failure is None or model.transcript), None
    )
    spoken = next((t for t in (first, *(a.transcript for a in agents)) if t and t.opening), None)
    asked, earlier = _last_user_message(spoken)
    stated = _stated_task(agents + attempts[0].groups())
    stated = stated or _last_user_message(agents[0].transcript if agents else None)[0]
    task = _stated_task(declared) or _unwrapped_task(stated, asked)
    histories = (span.transcript.messages() for span in declared if span.transcript is not None)
    return Goal(
        task=task,
        system_prompt=next((transcript.system for transcript in transcripts if transcript.system), None),
        history=[turn_of(message) for message in next(filter(None, histories), earlier)],
        tools=[tool_of(definition, settings) for definition in _definitions(transcripts)],
        budget=next((span.record.budget for span in reversed(declared) if span.record.budget), None),
    )


def _stated_task(nodes: list[Node]) -> str | None:
    return next((node.record.task for node in nodes if node.record.task), None)


def _unwrapped_task(stated: str | None, asked: str | None) -> str | None:
    """The stated task if the model's prompt holds it, since frameworks wrap it; otherwise the prompt's."""
    return stated if stated and (asked is None or stated in asked) else asked


def _last_user_message(transcript: Transcript | None) -> tuple[str | None, list[Message]]:
    """The user's last message, and the conversation before it."""
    messages = transcript.messages() if transcript is not None else []
    for position in reversed(range(len(messages))):
        if messages[position].role == "user":
            return messages[position].text, messages[:position]
    return None, []


def _definitions(transcripts: list[Transcript]) -> list[ToolDefinition]:
    """Every tool that was offered at some point, each as it was first described."""
    by_name: dict[str, ToolDefinition] = {}
    previous = None
    for transcript in transcripts:
        if transcript.tools is not previous:
            previous = transcript.tools
            for definition in previous:
                known = by_name.setdefault(definition.name, definition)
                if known == ToolDefinition(known.name):
                    by_name[known.name] = definition
    return list(by_name.values())
