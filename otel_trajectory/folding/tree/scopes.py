"""Puts every node in a scope: by the ids that our recorder stamps on it, or else by its ancestors."""

from __future__ import annotations

from otel_trajectory.folding.tree.nodes import AgentScope, Node
from otel_trajectory.model.record import Record

_MAX_WRAPPERS = 128  # further agent spans, each the first thing in the last, are not agents of their own


def assign_scopes(nodes: list[Node]) -> list[AgentScope]:
    """The outermost scopes: each declared attempt, and each trace that lies outside them."""
    builder = _ScopeBuilder()
    for node in nodes:
        builder.place(node)
    return builder.finish(nodes)


def within(outer: AgentScope) -> list[AgentScope]:
    """The scopes directly inside a scope."""
    inner = (item if isinstance(item, AgentScope) else item.inside for item in outer.items)
    return [scope for scope in inner if scope is not None]


def outermost_first(roots: list[AgentScope]) -> list[AgentScope]:
    scopes = list(roots)
    for outer in scopes:
        scopes += within(outer)
    return scopes


class _ScopeBuilder:
    def __init__(self) -> None:
        self._scope_below: dict[Node, AgentScope] = {}  # for each node, the scope of its children
        self._roots: dict[tuple[str, str], AgentScope] = {}
        self._subruns: dict[str, AgentScope] = {}
        self._callers: dict[AgentScope, AgentScope] = {}
        self._first_records: dict[AgentScope, Record] = {}

    def place(self, node: Node) -> None:
        record, kind = node.record, node.kind
        outer = None if node.parent is None else self._below(node.parent)
        scope = self._scope_of_run(node, outer) if kind == "run" else self._scope_by_ids(record, outer)
        if kind == "agent" and scope.wrappers == _MAX_WRAPPERS and not scope.items:
            kind = "group"
        if kind == "agent":
            agent = self._inner(scope)
            agent.wrappers = 0 if scope.items else scope.wrappers + 1
            scope.items.append(agent)
            scope = agent
        if kind in ("model", "tool", "event"):
            scope.items.append(node)
        elif kind in ("run", "start", "agent"):
            scope.agent_spans.append(node)
            scope.handoff |= record.handoff
        elif kind != "skeleton" or record.ending is not None:
            scope.other_spans.append(node)
        elif scope.in_declared:  # a database query is as good a sign of life as a heartbeat
            scope.end = max(scope.end, node.end)
        scope.traces[record.trace_id] = None
        self._scope_below[node] = scope

    def finish(self, nodes: list[Node]) -> list[AgentScope]:
        """Hang each sub-run under its caller, or under its attempt if the callers form a cycle."""
        pending = list(self._subruns.values())
        for subrun in pending:
            record = self._first_records[subrun]
            if subrun not in self._callers:
                parent_id = next(
                    (
                        span.record.parent_subrun_id
                        for span in subrun.agent_spans
                        if span.record.parent_subrun_id
                    ),
                    "",
                )
                self._callers[subrun] = self._subruns.get(parent_id) or self._root(record)
            self._callers[subrun].items.append(subrun)
        reached = set(outermost_first(list(self._roots.values())))
        for subrun in pending:
            if subrun not in reached:
                self._callers[subrun].items.remove(subrun)
                self._root(self._first_records[subrun]).items.append(subrun)
                reached.update(outermost_first([subrun]))
        for node in nodes:
            if node.kind == "tool" and node.inside is not None and self._scope_below[node] not in reached:
                self._break_cycle(node, reached)
        return list(self._roots.values())

    def _break_cycle(self, tool: Node, reached: set[AgentScope]) -> None:
        """Move out a tool call that is inside itself, because its duplicate is among its ancestors."""
        self._scope_below[tool].items.remove(tool)
        self._root(tool.record).items.append(tool)
        reached.update(outermost_first([tool.inside] if tool.inside else []))

    def _below(self, parent: Node) -> AgentScope:
        tool = parent
        while tool.duplicate_of is not None:
            tool = tool.duplicate_of
        if tool.kind != "tool":
            return self._scope_below[parent]
        if tool.inside is None:
            tool.inside = self._inner(self._scope_below[parent])
            tool.inside.is_tool = True
        return tool.inside

    def _inner(self, outer: AgentScope) -> AgentScope:
        return AgentScope(outer.attempt_id, outer.subrun_id, in_declared=outer.in_declared)

    def _scope_by_ids(self, record: Record, outer: AgentScope | None) -> AgentScope:
        if record.subrun_id is not None and (outer is None or outer.subrun_id != record.subrun_id):
            return self._subrun(record.subrun_id, record)
        if outer is None or (record.attempt_id is not None and outer.attempt_id != record.attempt_id):
            return self._root(record)
        return outer

    def _scope_of_run(self, node: Node, outer: AgentScope | None) -> AgentScope:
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
            self._first_records[subrun] = record
        return self._subruns[subrun_id]

    def _root(self, record: Record) -> AgentScope:
        declared = record.attempt_id is not None
        key = ("trace", record.trace_id) if record.attempt_id is None else ("attempt", record.attempt_id)
        if key not in self._roots:
            self._roots[key] = AgentScope(record.attempt_id, None, declared, declared)
        return self._roots[key]
