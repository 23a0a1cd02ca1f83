"""Finds the real sub-agents, among agent spans and in conversations that have no span."""

from __future__ import annotations

from bisect import bisect_left, insort
from itertools import pairwise

from msgspec.structs import replace

from otel_trajectory.dialects.frameworks import registry
from otel_trajectory.folding.tree.matching import mentions, passes_name, passes_task_to
from otel_trajectory.folding.tree.nodes import AgentScope, Node, in_order
from otel_trajectory.model.record import ToolCall

_MISSING_SUB_RUN = ("missing_sub_run", "A sub-agent has a file of its own, which was not ingested.")
_MAX_WAITING = 16  # waiting requests that a model call is checked against


def resolve_subagents(scope: AgentScope) -> None:
    """Leave only real sub-runs among a scope's items. The scopes inside it must already be resolved."""
    _resolve_tools(scope)
    scope.measure()
    if any(not inner.is_declared for inner in scope.scopes()):
        _dissolve_graph_nodes(scope)
        _return_to_callers(scope)
        _chain_handoffs(scope)
        _absorb_own_agent(scope)
    if not scope.is_tool or _delegates(scope):
        _lift_nested(scope)


def _resolve_tools(scope: AgentScope) -> None:
    """Keep the inside of a tool only if it is a sub-run. Its other calls and events are the caller's."""
    for tool in scope.nodes("tool"):
        inside = tool.inside
        if inside is None:
            continue
        scope.traces |= inside.traces
        if tool.record.is_imported and not inside.items and not inside.agent_spans:
            # An importer marks the place of a sub-agent that has a file of its own.
            tool.record = replace(tool.record, gaps=(*tool.record.gaps, _MISSING_SUB_RUN))
        if not _delegates(inside):
            tool.inside = next(iter(inside.scopes()), None)
            tool.nested = tuple(item for item in inside.items if isinstance(item, Node))
            scope.other_spans += [span for span in inside.other_spans if span.kind == "heartbeat"]
        tool.end = max(tool.end, inside.end) if tool.is_open else tool.end


def _delegates(inside: AgentScope) -> bool:
    """Whether the inside of a tool call is itself a sub-run. One that holds a single sub-run is not."""
    return bool(inside.agent_spans or inside.nodes("model")) or len(inside.scopes()) > 1


def _lift_nested(scope: AgentScope) -> None:
    """Make the calls and events that happened inside tools items of the scope itself."""
    tools = [tool for tool in scope.nodes("tool") if tool.nested]
    for tool in tools:
        for node in tool.nested:
            node.within = tool.record.span_id
        scope.items += [node for node in tool.nested if node.inside is not None or not is_lookup(node)]
        tools += [node for node in tool.nested if node.nested]
        tool.nested = ()
    if tools:
        scope.measure()


def is_lookup(node: Node) -> bool:
    """Whether a call is a successful retrieval, whose result is part of that of the tool that made it."""
    call = node.record.call
    return call is not None and call.purpose == "retrieval" and node.record.failure is None


def _dissolve_graph_nodes(scope: AgentScope) -> None:
    """Merge graph nodes that an emitter calls agents. A node's requests are run by its siblings."""
    agents = [inner for inner in scope.scopes() if not inner.is_declared]
    modelless = {agent for agent in agents if not agent.nodes("model")}
    tools = [tool for holder in (scope, *modelless) for tool in holder.nodes("tool")]
    run_outside = {tool.record.call.name for tool in tools if tool.record.call}
    node_names = {
        agent.name
        for agent in agents
        if not agent.nodes("tool")
        and any(call.name in run_outside for model in agent.nodes("model") for call in model.requests)
    }
    dissolved = {agent for agent in agents if node_names and (agent.name in node_names or agent in modelless)}
    could_call_them = scope.agent_spans and scope.nodes("model")
    if not could_call_them and any(not isinstance(item, AgentScope) or item.items for item in scope.items):
        dissolved |= _idle(agents)
    for agent in dissolved:
        # A lone empty agent span is kept, since it names the work beside it.
        if scope.agent_spans or agent.items or len(dissolved) > 1:
            agent.other_spans, agent.agent_spans = agent.other_spans + agent.agent_spans, []
    _merge(scope, dissolved)


def _idle(agents: list[AgentScope]) -> set[AgentScope]:
    """The agent spans with nothing under them, except those of remote agents that took their turn."""
    working = [agent for agent in agents if agent.items]
    start = min((agent.start for agent in working), default=0)
    end = max((agent.end for agent in working), default=0)
    return {
        agent
        for agent in agents
        if not agent.items and (start <= agent.start <= end or not _has_outcome(agent))
    }


def _has_outcome(agent: AgentScope) -> bool:
    return any(span.record.answer or span.record.ending for span in agent.agent_spans)


def _return_to_callers(scope: AgentScope) -> None:
    """Move an agent under the sibling that asked for it and waited for it."""
    items: list[Node | AgentScope] = []
    callers: list[AgentScope] = []
    for item in scope.items:
        caller = None
        if isinstance(item, AgentScope) and not item.is_declared:
            while callers and callers[-1].end < item.end:
                callers.pop()
            caller = callers[-1] if callers and _asked_for(callers[-1], item) else None
            callers.append(item)
        if caller is None:
            items.append(item)
        else:
            insort(caller.items, item, key=in_order)
    scope.items = items


def _asked_for(caller: AgentScope, agent: AgentScope) -> bool:
    before = range(bisect_left(caller.items, in_order(agent), key=in_order) - 1, -1, -1)
    asker = next(
        (item for n in before if isinstance(item := caller.items[n], Node) and item.kind == "model"), None
    )
    calls = [call for call in asker.requests if call.purpose != "handoff"] if asker is not None else []
    return any(mentions(call, agent.name) or passes_task_to(call, agent) for call in calls)


def _chain_handoffs(scope: AgentScope) -> None:
    """Move an agent that takes over under the one that handed off, though their spans are siblings."""
    items: list[Node | AgentScope] = []
    in_control = items
    for item in scope.items:
        if isinstance(item, AgentScope) and not item.is_declared:
            item.handoff = _hands_off(in_control, item.name)
            (in_control if item.handoff else items).append(item)
            in_control = _last_successor(item).items
        else:
            items.append(item)
            in_control = in_control if item.kind == "event" else items
    scope.items = items


def _last_successor(agent: AgentScope) -> AgentScope:
    while (successor := agent.successor()) is not None:
        agent = successor
    return agent


def _hands_off(items: list[Node | AgentScope], successor: str | None) -> bool:
    """Whether the last turn of these items hands off, as opposed to calling an agent like a tool."""
    ran: list[ToolCall] = []
    for item in reversed(items):
        if isinstance(item, AgentScope):
            return False
        if item.kind == "model":
            if any(call.purpose == "handoff" for call in item.requests):
                return True
            if not item.requests and not ran:
                return _hands_off_before_last_reply(items, successor)
            break
        if item.record.call is not None and item.record.failure is None and item.inside is None:
            ran.append(item.record.call)
    return any(call.purpose == "handoff" or passes_name(call, successor) for call in ran)


def _hands_off_before_last_reply(items: list[Node | AgentScope], successor: str | None) -> bool:
    """Whether an agent named its successor in a call and then replied once more, as in a swarm."""
    last_calls = (
        item.record.call for item in items[-2:] if isinstance(item, Node) and not item.record.failure
    )
    return any(call and call.purpose == "handoff" and mentions(call, successor) for call in last_calls)


def _absorb_own_agent(scope: AgentScope) -> None:
    """Merge a scope that calls no model itself with the one agent that it holds."""
    agents = [inner for inner in scope.scopes() if not inner.is_declared and not inner.handoff]
    name, is_agent = scope.name, any(span.kind == "agent" for span in scope.agent_spans)
    if not agents or scope.nodes("model"):
        _merge(scope, {agent for agent in agents if not agent.items and agent.name == name})
        return
    names = {agent.name for agent in agents}
    in_turn = all(earlier.end <= later.start for earlier, later in pairwise(agents))
    if len(names) > 1 or not in_turn:
        return
    only_wraps = not scope.nodes("tool") and (len(agents) == 1 or agents[0].successor() is not None)
    if not is_agent or names <= {name, None} or only_wraps:
        _merge(scope, set(agents))


def _merge(scope: AgentScope, agents: set[AgentScope]) -> None:
    if not agents:
        return
    items: list[Node | AgentScope] = []
    for item in scope.items:
        if isinstance(item, AgentScope) and item in agents:
            scope.absorb(item)
            items += item.items
        else:
            items.append(item)
    scope.items = items if len(scope.items) == 1 else sorted(items, key=in_order)


def find_unmarked_agents(scope: AgentScope) -> None:
    """Add scopes for the sub-agents and successors that have no span, from their model calls."""
    models = scope.nodes("model")
    if any(_ends_a_conversation(model) for model in models[:-1] if not model.requests):
        _wrap_side_conversations(scope)
    if any(call.purpose == "handoff" for model in models for call in model.requests):
        _wrap_successors(scope)


def is_final(model: Node) -> bool:
    """Whether a model call is known to have replied without asking for a tool."""
    record = model.record
    if record.failure is not None or record.finish_reason == "tool_call":
        return False
    return not record.reply.calls if record.reply is not None else record.finish_reason == "stop"


def _ends_a_conversation(model: Node) -> bool:
    return model.record.failure is not None or is_final(model)


def _wrap_side_conversations(scope: AgentScope) -> None:
    """Make a sub-agent of each other conversation that ends between a request and its result."""
    items: list[Node | AgentScope] = []
    waiting: list[tuple[Node, int]] = []
    for item in scope.items:
        if isinstance(item, Node) and item.kind == "model":
            for depth in range(len(waiting) - 1, max(len(waiting) - _MAX_WAITING, 0) - 1, -1):
                asker, after = waiting[depth]
                if _is_answered_by(asker, item):
                    items[after:] = _wrapped(asker, items[after:])
                    del waiting[depth:]
                    break
            if item.requests:
                waiting.append((item, len(items) + 1))
        items.append(item)
    scope.items = items


def _is_answered_by(asker: Node, model: Node) -> bool:
    before, after = asker.transcript, model.transcript
    if before is None or after is None or not after.continues(before):
        return False
    return any(message.role == "tool" for message in after.new_messages()[1])


def _wrapped(asker: Node, between: list[Node | AgentScope]) -> list[Node | AgentScope]:
    own_tools = {call.name for call in asker.requests}
    items: list[Node | AgentScope] = []
    agents: dict[tuple[str | None, str | None], AgentScope] = {}
    current = None
    for item in between:
        if isinstance(item, Node) and item.kind == "model" and not _failed_without_prompt(current, item):
            transcript = item.transcript
            if transcript is None or asker.transcript is None or transcript.continues(asker.transcript):
                return between
            key = (transcript.system, transcript.opening.text if transcript.opening else None)
            if key not in agents:
                items.append(agents.setdefault(key, AgentScope(has_returned=True)))
            current = agents[key]
        elif isinstance(item, Node) and item.record.call is not None and item.record.call.name in own_tools:
            current = None
        (items if current is None else current.items).append(item)
    if not all(_ends_a_conversation(agent.nodes("model")[-1]) for agent in agents.values()):
        return between
    for agent in agents.values():
        _measure(agent)
    return items


def _failed_without_prompt(agent: AgentScope | None, model: Node) -> bool:
    """Whether a failed call that has no prompt belongs to the conversation that was going on."""
    is_blind = model.transcript is None and model.record.failure is not None
    return is_blind and agent is not None and not is_final(agent.nodes("model")[-1])


def _wrap_successors(scope: AgentScope) -> None:
    """Start a new agent where a model call has other instructions after a handoff call."""
    items, scope.items = scope.items, []
    current, previous = scope, None
    by_instructions: dict[str, AgentScope] = {}
    successors: list[AgentScope] = []
    for item in items:
        if isinstance(item, AgentScope):
            previous = None
        elif item.kind == "model" and item.transcript is not None and (system := item.transcript.system):
            handoff = (
                next((c for c in previous.requests if c.purpose == "handoff"), None) if previous else None
            )
            if handoff and by_instructions.get(system) is not current:
                successors.append(AgentScope(handoff=True, label=registry.handoff_target(handoff)))
                current.items.append(successors[-1])
                current = successors[-1]
            else:
                current = by_instructions.get(system, current)
            by_instructions[system], previous = current, item
        current.items.append(item)
    for successor in reversed(successors):
        _measure(successor)
    if current is not scope:  # the spans that report how the last agent ended enclose its predecessors too
        current.other_spans = scope.other_spans


def _measure(agent: AgentScope) -> None:
    first = agent.items[0]
    agent.start, agent.rank, agent.end = first.start, first.rank, max(item.end for item in agent.items)
    agent.traces = dict.fromkeys(item.record.trace_id for item in agent.items if isinstance(item, Node))
