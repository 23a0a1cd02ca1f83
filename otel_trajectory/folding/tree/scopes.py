"""Puts every node in a frame: by the ids that our recorder stamps on it, or else by its ancestors."""

from __future__ import annotations

from otel_trajectory.folding.tree.nodes import AgentScope, Node
from otel_trajectory.model.record import Record

_MAX_WRAPPERS = 128  # further agent spans, each the first thing in the last, are not agents of their own


def assign_scopes(nodes: list[Node]) -> list[AgentScope]:
    """The outermost frames: each declared attempt, and each trace that lies outside them."""
    framing = _ScopeBuilder()
    for node in nodes:
        framing.place(node)
    return framing.finish(nodes)


def within(outer: AgentScope) -> list[AgentScope]:
    """The frames directly inside one."""
    found = []
    for item in outer.items:
        inner = item if isinstance(item, AgentScope) else item.inside
        if inner is not None:
            found.append(inner)
    return found


def outermost_first(roots: list[AgentScope]) -> list[AgentScope]:
    scopes = list(roots)
    for outer in scopes:
        scopes += within(outer)
    return scopes


class _ScopeBuilder:
    def __init__(self) -> None:
        self._homes: dict[Node, AgentScope] = {}  # the frame that a node's children begin in
        self._roots: dict[tuple[str, str], AgentScope] = {}
        self._subruns: dict[str, AgentScope] = {}
        self._callers: dict[AgentScope, AgentScope] = {}
        self._stamps: dict[AgentScope, Record] = {}

    def place(self, node: Node) -> None:
        record, kind = node.record, node.kind
        outer = None if node.parent is None else self._below(node.parent)
        home = self._run_frame(node, outer) if kind == "run" else self._stamped(record, outer)
        if kind == "agent" and home.wrappers == _MAX_WRAPPERS and not home.items:
            kind = "group"
        if kind == "agent":
            agent = self._inner(home)
            agent.wrappers = 0 if home.items else home.wrappers + 1
            home.items.append(agent)
            home = agent
        if kind in ("model", "tool", "event"):
            home.items.append(node)
        elif kind in ("run", "start", "agent"):
            home.agent_spans.append(node)
            home.handoff |= record.handoff
        elif kind != "skeleton" or record.ending is not None:
            home.other_spans.append(node)
        elif home.in_declared:  # a database query is as good a sign of life as a heartbeat
            home.end = max(home.end, node.end)
        home.traces[record.trace_id] = None
        self._homes[node] = home

    def finish(self, nodes: list[Node]) -> list[AgentScope]:
        """Hang each sub-run under its caller, or under its attempt if the callers form a cycle."""
        pending = list(self._subruns.values())
        for subrun in pending:
            record = self._stamps[subrun]
            if subrun not in self._callers:
                parent_id = next(
                    (h.record.parent_subrun_id for h in subrun.agent_spans if h.record.parent_subrun_id), ""
                )
                self._callers[subrun] = self._subruns.get(parent_id) or self._root(record)
            self._callers[subrun].items.append(subrun)
        reached = set(outermost_first(list(self._roots.values())))
        for subrun in pending:
            if subrun not in reached:
                self._callers[subrun].items.remove(subrun)
                self._root(self._stamps[subrun]).items.append(subrun)
                reached.update(outermost_first([subrun]))
        for node in nodes:
            if node.kind == "tool" and node.inside is not None and self._homes[node] not in reached:
                self._free(node, reached)
        return list(self._roots.values())

    def _free(self, tool: Node, reached: set[AgentScope]) -> None:
        """Move out a tool call that is inside itself, because its twin is among its ancestors."""
        self._homes[tool].items.remove(tool)
        self._root(tool.record).items.append(tool)
        reached.update(outermost_first([tool.inside] if tool.inside else []))

    def _below(self, parent: Node) -> AgentScope:
        tool = parent
        while tool.duplicate_of is not None:
            tool = tool.duplicate_of
        if tool.kind != "tool":
            return self._homes[parent]
        if tool.inside is None:
            tool.inside = self._inner(self._homes[parent])
            tool.inside.is_tool = True
        return tool.inside

    def _inner(self, outer: AgentScope) -> AgentScope:
        return AgentScope(outer.attempt_id, outer.subrun_id, in_declared=outer.in_declared)

    def _stamped(self, record: Record, outer: AgentScope | None) -> AgentScope:
        if record.subrun_id is not None and (outer is None or outer.subrun_id != record.subrun_id):
            return self._subrun(record.subrun_id, record)
        if outer is None or (record.attempt_id is not None and outer.attempt_id != record.attempt_id):
            return self._root(record)
        return outer

    def _run_frame(self, node: Node, outer: AgentScope | None) -> AgentScope:
        record = node.record
        nested = outer is not None and outer.in_declared and record.attempt_id is None
        if record.subrun_id is None and record.called_from is None and not nested:
            if record.attempt_id is not None:
                return self._root(record)
            return self._roots.setdefault(("span", node.id), AgentScope(is_declared=True, in_declared=True))
        subrun = self._subrun(record.subrun_id or node.id, record)
        if outer is not None and outer is not subrun and (outer.in_declared or record.attempt_id is None):
            self._callers.setdefault(subrun, outer)
        return subrun

    def _subrun(self, subrun_id: str, record: Record) -> AgentScope:
        if subrun_id not in self._subruns:
            subrun = self._subruns[subrun_id] = AgentScope(record.attempt_id, subrun_id, True, True)
            self._stamps[subrun] = record
        return self._subruns[subrun_id]

    def _root(self, record: Record) -> AgentScope:
        declared = record.attempt_id is not None
        key = ("trace", record.trace_id) if record.attempt_id is None else ("attempt", record.attempt_id)
        if key not in self._roots:
            self._roots[key] = AgentScope(record.attempt_id, None, declared, declared)
        return self._roots[key]
