"""Which of a framework's spans are really sub-agents, and which only wrap an agent or are a node of one."""

from __future__ import annotations

from bisect import bisect_left, insort
from itertools import pairwise

from otel_trajectory.folding.matching import mentions, passes_task_to
from otel_trajectory.folding.nodes import Frame, Node, in_order
from otel_trajectory.model.record import ToolCall


def simplify(frame: Frame) -> None:
    """Leave only true sub-runs among a frame's items. The frames inside it are already simplified."""
    _open_tools(frame)
    frame.measure()
    if any(not inner.is_declared for inner in frame.frames()):
        _dissolve_nodes(frame)
        _return_to_callers(frame)
        _chain_handoffs(frame)
        _absorb_own_agent(frame)
    if not frame.is_tool or _delegates(frame):
        _lift_nested(frame)


def _open_tools(frame: Frame) -> None:
    """A tool with a model or an agent inside is a delegation. What else happens inside is the caller's."""
    for tool in frame.nodes("tool"):
        inside = tool.inside
        if inside is None:
            continue
        frame.traces |= inside.traces
        if not _delegates(inside):
            tool.inside = next(iter(inside.frames()), None)
            tool.nested = tuple(item for item in inside.items if isinstance(item, Node))
            frame.notes += [note for note in inside.notes if note.kind == "heartbeat"]
        tool.end = max(tool.end, inside.end) if tool.is_open else tool.end


def _delegates(inside: Frame) -> bool:
    """Whether the inside of a tool call is itself a sub-run. One that holds a single sub-run is not."""
    return bool(inside.heads or inside.nodes("model")) or len(inside.frames()) > 1


def _lift_nested(frame: Frame) -> None:
    tools = [tool for tool in frame.nodes("tool") if tool.nested]
    for tool in tools:
        for node in tool.nested:
            node.within = tool.record.span_id
        frame.items += [node for node in tool.nested if node.inside is not None or not _is_lookup(node)]
        tools += [node for node in tool.nested if node.nested]
        tool.nested = ()
    if tools:
        frame.measure()


def _is_lookup(node: Node) -> bool:
    """A retrieval that a tool makes is how that tool works, and its result is in the tool's."""
    call = node.record.call
    return call is not None and call.purpose == "retrieval" and node.record.failure is None


def _dissolve_nodes(frame: Frame) -> None:
    """Some emitters call every node of a graph an agent, but a node's requests are run by its siblings."""
    agents = [inner for inner in frame.frames() if not inner.is_declared]
    modelless = {agent for agent in agents if not agent.nodes("model")}
    tools = [tool for holder in (frame, *modelless) for tool in holder.nodes("tool")]
    run_outside = {tool.record.call.name for tool in tools if tool.record.call}
    node_names = {
        agent.name
        for agent in agents
        if not agent.nodes("tool")
        and any(call.name in run_outside for model in agent.nodes("model") for call in model.requests)
    }
    dissolved = {agent for agent in agents if node_names and (agent.name in node_names or agent in modelless)}
    could_call_them = frame.heads and frame.nodes("model")
    if not could_call_them and any(not isinstance(item, Frame) or item.items for item in frame.items):
        dissolved |= _idle(agents)
    for agent in dissolved:
        if frame.heads or agent.items or len(dissolved) > 1:  # a lone empty span names the work beside it
            agent.notes, agent.heads = agent.notes + agent.heads, []
    _merge(frame, dissolved)


def _idle(agents: list[Frame]) -> set[Frame]:
    """The agent spans with nothing under them, except those of remote agents that took their turn."""
    working = [agent for agent in agents if agent.items]
    start = min((agent.start for agent in working), default=0)
    end = max((agent.end for agent in working), default=0)
    return {
        agent
        for agent in agents
        if not agent.items and (start <= agent.start <= end or not _has_outcome(agent))
    }


def _has_outcome(agent: Frame) -> bool:
    return any(head.record.answer or head.record.ending for head in agent.heads)


def _return_to_callers(frame: Frame) -> None:
    """An agent that a sibling asked for, and waited for, goes under that sibling."""
    items: list[Node | Frame] = []
    callers: list[Frame] = []
    for item in frame.items:
        caller = None
        if isinstance(item, Frame) and not item.is_declared:
            while callers and callers[-1].end < item.end:
                callers.pop()
            caller = callers[-1] if callers and _asked_for(callers[-1], item) else None
            callers.append(item)
        if caller is None:
            items.append(item)
        else:
            insort(caller.items, item, key=in_order)
    frame.items = items


def _asked_for(caller: Frame, agent: Frame) -> bool:
    before = range(bisect_left(caller.items, in_order(agent), key=in_order) - 1, -1, -1)
    asker = next(
        (item for n in before if isinstance(item := caller.items[n], Node) and item.kind == "model"), None
    )
    calls = [call for call in asker.requests if call.purpose != "handoff"] if asker is not None else []
    return any(mentions(call, agent.name) or passes_task_to(call, agent) for call in calls)


def _chain_handoffs(frame: Frame) -> None:
    """An agent that takes over goes under the one that handed over, though their spans are siblings."""
    items: list[Node | Frame] = []
    in_control = items
    for item in frame.items:
        if isinstance(item, Frame) and not item.is_declared:
            item.handoff = _hands_over(in_control, item.name)
            (in_control if item.handoff else items).append(item)
            in_control = _last_successor(item).items
        else:
            items.append(item)
            in_control = in_control if item.kind == "event" else items
    frame.items = items


def _last_successor(agent: Frame) -> Frame:
    while (successor := agent.successor()) is not None:
        agent = successor
    return agent


def _hands_over(items: list[Node | Frame], successor: str | None) -> bool:
    """Whether the last turn of these items gives control away, as opposed to calling an agent like a tool."""
    ran: list[ToolCall] = []
    for item in reversed(items):
        if isinstance(item, Frame):
            return False
        if item.kind == "model":
            if any(call.purpose == "handoff" for call in item.requests):
                return True
            if not item.requests and not ran:
                return _handed_over_before_signing_off(items, successor)
            break
        if item.record.call is not None and item.record.failure is None and item.inside is None:
            ran.append(item.record.call)
    return any(
        call.purpose == "handoff" or (call.name != successor and mentions(call, successor)) for call in ran
    )


def _handed_over_before_signing_off(items: list[Node | Frame], successor: str | None) -> bool:
    """In a swarm an agent names its successor in a call, and then has a last word."""
    last_calls = (
        item.record.call for item in items[-2:] if isinstance(item, Node) and not item.record.failure
    )
    return any(call and call.purpose == "handoff" and mentions(call, successor) for call in last_calls)


def _absorb_own_agent(frame: Frame) -> None:
    """A frame that calls no model itself, and holds one agent, is that agent."""
    agents = [inner for inner in frame.frames() if not inner.is_declared and not inner.handoff]
    name, is_agent = frame.name, any(head.kind == "agent" for head in frame.heads)
    if not agents or frame.nodes("model"):
        _merge(frame, {agent for agent in agents if not agent.items and agent.name == name})
        return
    names = {agent.name for agent in agents}
    in_turn = all(earlier.end <= later.start for earlier, later in pairwise(agents))
    if len(names) > 1 or not in_turn:
        return
    only_wraps = not frame.nodes("tool") and (len(agents) == 1 or agents[0].successor() is not None)
    if not is_agent or names <= {name, None} or only_wraps:
        _merge(frame, set(agents))


def _merge(frame: Frame, agents: set[Frame]) -> None:
    if not agents:
        return
    items: list[Node | Frame] = []
    for item in frame.items:
        if isinstance(item, Frame) and item in agents:
            frame.take_in(item)
            items += item.items
        else:
            items.append(item)
    frame.items = items if len(frame.items) == 1 else sorted(items, key=in_order)
