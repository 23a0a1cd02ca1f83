"""What an agent was asked to do: as declared, or else from its first prompt."""

from __future__ import annotations

from otel_trajectory.folding.transcripts import Transcript
from otel_trajectory.folding.tree.nodes import AgentScope, Node
from otel_trajectory.model.record import Message, ToolDefinition
from otel_trajectory.model.trajectory import Action, Goal, Tool, Turn
from otel_trajectory.settings import Settings, is_irreversible


def goal_of(attempts: list[AgentScope], settings: Settings) -> Goal:
    agent_spans = [head for scope in attempts for head in scope.agent_spans]
    declared = [head for head in agent_spans if head.kind != "agent"]
    agents = [head for head in agent_spans if head.kind == "agent"]
    models = [model for scope in attempts for model in scope.nodes("model")]
    # What the model was given is surer than an agent span's account of it, which may be a framework's state.
    transcripts = [node.transcript for node in (*declared, *models, *agents) if node.transcript is not None]
    first = next(
        (model.transcript for model in models if model.record.failure is None or model.transcript), None
    )
    spoken = next((t for t in (first, *(a.transcript for a in agents)) if t and t.opening), None)
    asked, earlier = _last_request(spoken)
    groups = [note for scope in attempts[:1] for note in scope.other_spans if note.kind == "group"]
    stated = _stated_task(agents + groups) or _last_request(agents[0].transcript if agents else None)[0]
    task = _stated_task(declared) or _task_within(stated, asked)
    histories = (head.transcript.messages() for head in declared if head.transcript is not None)
    return Goal(
        task=task,
        system_prompt=next((transcript.system for transcript in transcripts if transcript.system), None),
        history=[_turn(message) for message in next(filter(None, histories), earlier)],
        tools=[_tool(definition, settings) for definition in _definitions(transcripts)],
        budget=next((head.record.budget for head in reversed(declared) if head.record.budget), None),
    )


def _stated_task(nodes: list[Node]) -> str | None:
    return next((node.record.task for node in nodes if node.record.task), None)


def _task_within(stated: str | None, asked: str | None) -> str | None:
    """A framework may wrap the task in words of its own before the model sees it."""
    return stated if stated and (asked is None or stated in asked) else asked


def _last_request(transcript: Transcript | None) -> tuple[str | None, list[Message]]:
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


def _tool(definition: ToolDefinition, settings: Settings) -> Tool:
    return Tool(
        name=definition.name,
        description=definition.description,
        parameters=definition.parameters,
        irreversible=definition.irreversible or is_irreversible(definition.name, settings.irreversible_tools),
    )


def _turn(message: Message) -> Turn:
    return Turn(
        role=message.role,
        content=message.result if message.role == "tool" else message.text,
        tool_calls=[
            Action(name=call.name, arguments=call.arguments, call_id=call.id) for call in message.calls
        ],
        call_id=message.call_id,
    )
