"""Sub-agents that have no span of their own, and show only in what their model was given."""

from __future__ import annotations

from otel_trajectory.folding.nodes import Frame, Node
from otel_trajectory.model.record import ToolCall

_DEEPEST = 16  # waiting requests that a model call is checked against


def find_unmarked_agents(frame: Frame) -> None:
    models = frame.nodes("model")
    if any(_ends_a_conversation(model) for model in models[:-1] if not model.requests):
        _wrap_side_conversations(frame)
    if any(call.purpose == "handoff" for model in models for call in model.requests):
        _wrap_successors(frame)


def is_final(model: Node) -> bool:
    """Whether a model call is known to have replied without asking for a tool."""
    record = model.record
    if record.failure is not None or record.finish_reason == "tool_call":
        return False
    return not record.reply.calls if record.reply is not None else record.finish_reason == "stop"


def _ends_a_conversation(model: Node) -> bool:
    return model.record.failure is not None or is_final(model)


def _wrap_side_conversations(frame: Frame) -> None:
    """Another conversation that runs to its end between a request and its result is a sub-agent's."""
    items: list[Node | Frame] = []
    waiting: list[tuple[Node, int]] = []
    for item in frame.items:
        if isinstance(item, Node) and item.kind == "model":
            for depth in range(len(waiting) - 1, max(len(waiting) - _DEEPEST, 0) - 1, -1):
                asker, after = waiting[depth]
                if _is_answered_by(asker, item):
                    items[after:] = _wrapped(asker, items[after:])
                    del waiting[depth:]
                    break
            if item.requests:
                waiting.append((item, len(items) + 1))
        items.append(item)
    frame.items = items


def _is_answered_by(asker: Node, model: Node) -> bool:
    before, after = asker.transcript, model.transcript
    if before is None or after is None or not after.continues(before):
        return False
    return any(message.role == "tool" for message in after.news()[1])


def _wrapped(asker: Node, between: list[Node | Frame]) -> list[Node | Frame]:
    own_tools = {call.name for call in asker.requests}
    items: list[Node | Frame] = []
    agents: dict[tuple[str | None, str | None], Frame] = {}
    current = None
    for item in between:
        if isinstance(item, Node) and item.kind == "model" and not _cuts_short(current, item):
            transcript = item.transcript
            if transcript is None or asker.transcript is None or transcript.continues(asker.transcript):
                return between
            key = (transcript.system, transcript.opening.text if transcript.opening else None)
            if key not in agents:
                items.append(agents.setdefault(key, Frame(has_returned=True)))
            current = agents[key]
        elif isinstance(item, Node) and item.record.call is not None and item.record.call.name in own_tools:
            current = None
        (items if current is None else current.items).append(item)
    if not all(_ends_a_conversation(agent.nodes("model")[-1]) for agent in agents.values()):
        return between
    for agent in agents.values():
        _measure(agent)
    return items


def _cuts_short(agent: Frame | None, model: Node) -> bool:
    """A call that failed may be recorded without its prompt. It is of the conversation that was going on."""
    is_blind = model.transcript is None and model.record.failure is not None
    return is_blind and agent is not None and not is_final(agent.nodes("model")[-1])


def _wrap_successors(frame: Frame) -> None:
    """After a call that hands over, a model with other instructions is another agent."""
    items, frame.items = frame.items, []
    current, previous = frame, None
    by_instructions: dict[str, Frame] = {}
    successors: list[Frame] = []
    for item in items:
        if isinstance(item, Frame):
            previous = None
        elif item.kind == "model" and item.transcript is not None and (system := item.transcript.system):
            handoff = (
                next((c for c in previous.requests if c.purpose == "handoff"), None) if previous else None
            )
            if handoff and by_instructions.get(system) is not current:
                successors.append(Frame(handoff=True, label=_successor_name(handoff)))
                current.items.append(successors[-1])
                current = successors[-1]
            else:
                current = by_instructions.get(system, current)
            by_instructions[system], previous = current, item
        current.items.append(item)
    for successor in reversed(successors):
        _measure(successor)
    if current is not frame:  # the spans that tell how the last agent ended enclose its predecessors too
        current.notes = frame.notes


def _successor_name(call: ToolCall) -> str | None:
    arguments = call.arguments if isinstance(call.arguments, dict) else {}
    named = (value for key, value in arguments.items() if "agent" in key and isinstance(value, str))
    return next(named, call.name.partition("_to_")[2] or None)


def _measure(agent: Frame) -> None:
    first = agent.items[0]
    agent.start, agent.rank, agent.end = first.start, first.rank, max(item.end for item in agent.items)
    agent.traces = dict.fromkeys(item.record.trace_id for item in agent.items if isinstance(item, Node))
