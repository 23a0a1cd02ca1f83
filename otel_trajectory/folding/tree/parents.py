"""Joins a run's nodes into trees, across traces, and corrects their times for clock skew."""

from __future__ import annotations

from collections.abc import Iterable

from msgspec.structs import replace

from otel_trajectory.folding.tree.collect import SpanKey
from otel_trajectory.folding.tree.nodes import Node
from otel_trajectory.folding.tree.partials import join_partials
from otel_trajectory.model.record import RecordKind

_AGENT_KINDS = frozenset({"run", "start", "agent"})


def arrange(nodes: dict[SpanKey, Node]) -> list[Node]:
    """Link the nodes and return them, each after its parent. A cycle is broken where it was entered."""
    _add_open_spans(nodes)
    _find_parents(nodes)
    if any(node.record.partial for node in nodes.values()):
        join_partials(nodes.values())
    ordered: dict[Node, None] = {}
    for node in nodes.values():
        if node.parent is None or node.parent in ordered:
            if node not in ordered:
                _correct_clock(node)
                ordered[node] = None
            continue
        line = {node: None}
        while (parent := node.parent) is not None and parent not in ordered:
            if parent in line:
                node.parent = None
            else:
                node, line[parent] = parent, None
        for member in reversed(line):
            _correct_clock(member)
            ordered[member] = None
    return list(ordered)


def _add_open_spans(nodes: dict[SpanKey, Node]) -> None:
    """Add a node for each span known only by its start marker. A span is not exported until it ends."""
    markers = [node for node in nodes.values() if node.kind in ("start", "tool_start")]
    traces = {span_id: trace_id for trace_id, span_id in nodes} if markers else {}
    for node in markers:
        record = node.record
        key = (record.trace_id, record.parent_id or "")
        parent = nodes.get(key)
        kind: RecordKind = "run" if node.kind == "start" else "tool"
        if record.parent_id is None or (
            parent is not None and parent.kind not in ("run", "tool", "skeleton")
        ):
            node.kind, node.is_open = kind, True
        elif parent is None:
            stand_in = replace(record, span_id=record.parent_id, parent_id=None, gaps=())
            node_id = "-".join(key) if traces.setdefault(key[1], key[0]) != key[0] else key[1]
            nodes[key] = Node(stand_in, kind, node_id, node.rank, node.start, node.end, is_open=True)
        elif node.kind == "start":
            parent.kind = "run" if parent.kind == "skeleton" else parent.kind
            parent.record = replace(
                parent.record,
                called_from=parent.record.called_from or record.called_from,
                links=parent.record.links or record.links,
            )
        elif parent.record.call is not None:
            call = replace(parent.record.call, irreversible=True)
            if call.arguments is None and record.call is not None:
                call.arguments = record.call.arguments
            parent.record = replace(parent.record, call=call)


def _find_parents(nodes: dict[SpanKey, Node]) -> None:
    parentless = []
    for node in nodes.values():
        record = node.record
        if record.called_from is not None and node.kind == "run":
            node.parent = nodes.get(record.called_from)
        if node.parent is None and record.parent_id is not None:
            node.parent = nodes.get((record.trace_id, record.parent_id))
        if node.parent is None:
            parentless.append(node)
    if linking := [node for node in parentless if node.record.links]:
        _follow_links(linking, nodes)
    _move_under_named_agents(nodes.values())
    if len(parentless) > 1:
        _adopt_orphans(parentless, nodes)


def _move_under_named_agents(in_time: Iterable[Node]) -> None:
    """Move work under the agent that it names. Some emitters put it beside that span, or link to it."""
    agents: dict[str, Node] = {}
    for node in in_time:
        record = node.record
        if record.name is None:
            continue
        if node.kind == "agent":
            agents[record.name] = node
        elif (
            node.kind in ("group", "model") and (agent := agents.get(record.name)) and node.start <= agent.end
        ):
            is_beside = node.parent is not None and node.parent is agent.parent
            if is_beside or (record.parent_id is None and record.links):
                node.parent = agent


def _adopt_orphans(parentless: list[Node], nodes: dict[SpanKey, Node]) -> None:
    """In a trace that has ended, put work whose parent was lost under the first agent, if it ran then."""
    ended = {
        node.record.trace_id for node in parentless if node.record.parent_id is None and not node.is_open
    }
    agents = {node.record.trace_id: node for node in reversed(nodes.values()) if node.kind == "agent"}
    for node in parentless:
        record = node.record
        agent = agents.get(record.trace_id) if record.trace_id in ended else None
        is_lost = node.parent is None and record.parent_id is not None and node.kind not in _AGENT_KINDS
        if agent is not None and is_lost and agent.start < node.start and node.end <= agent.end:
            node.parent, node.is_orphan = agent, True


def _follow_links(roots: list[Node], nodes: dict[SpanKey, Node]) -> None:
    """Put a root under the span that it links to, unless that is an earlier attempt of the same agent."""
    agents: dict[str, set[str | None]] = {}
    for node in nodes.values():
        if node.kind == "agent" or (node.kind == "group" and node.record.parent_id is None):
            agents.setdefault(node.record.trace_id, set()).add(node.record.name)
    for root in roots:
        if root.kind == "run" and root.record.subrun_id is None:
            continue
        own = agents.get(root.record.trace_id, set())
        for link in sorted(root.record.links):
            target = nodes.get(link)
            if target is not None and (target.kind == "tool" or own.isdisjoint(agents.get(link[0], ()))):
                root.parent = target
                break


def _correct_clock(node: Node) -> None:
    """Shift a node's times to fit its parent's, and note whether its ancestry is broken."""
    parent, record = node.parent, node.record
    if parent is None:
        node.is_orphan = record.parent_id is not None and not record.served and node.kind not in _AGENT_KINDS
        return
    node.is_orphan |= parent.is_orphan and node.kind not in _AGENT_KINDS
    shift = parent.start - parent.record.start
    # Nothing begins before its cause, and no request is served after its caller has had the reply.
    late = record.served and not parent.is_open and record.start + shift > parent.end
    if late or record.start + shift < parent.start:
        shift = parent.start - record.start
    if shift:
        node.start, node.end = record.start + shift, record.end + shift
