"""Turns a run's outermost scopes into its attempts, in causal order."""

from __future__ import annotations

from bisect import bisect_right
from itertools import pairwise
from operator import attrgetter

from otel_trajectory.folding.tree.dedup import merge_duplicates
from otel_trajectory.folding.tree.evidence import settle_outcomes, settle_purposes
from otel_trajectory.folding.tree.nodes import AgentScope, Node, in_order
from otel_trajectory.folding.tree.scopes import assign_scopes, outermost_first, within
from otel_trajectory.folding.tree.side_calls import take_side_calls
from otel_trajectory.folding.tree.subagents import resolve_subagents
from otel_trajectory.folding.tree.tasks import split_by_task
from otel_trajectory.folding.tree.turns import mend_turns

_start = attrgetter("start")


def attempts_in(nodes: list[Node]) -> list[AgentScope]:
    """The attempts among arranged nodes, with each call once. The nodes are changed."""
    tools = {node: node.record for node in nodes if node.kind == "tool"}
    merge_duplicates(nodes)
    mend_turns(nodes)
    settle_outcomes(tools)
    settle_purposes(nodes)
    return attempts_of(assign_scopes(nodes))


def attempts_of(roots: list[AgentScope]) -> list[AgentScope]:
    """The attempts, or none if there is no agent. Events alone are held in one scope with no spans."""
    for scope in reversed(outermost_first([inner for root in roots for inner in within(root)])):
        resolve_subagents(scope)
    for root in roots:
        root.measure()
    roots = sorted((part for root in roots for part in split_by_task(root)), key=in_order)
    attempts, strays = _split_attempts(roots)
    outside = [stray for stray in strays if not _has_calls(stray)]
    attempts += _attempts_of_strays([stray for stray in strays if _has_calls(stray)], attempts)
    if not attempts and any(_is_declared_event(item) for stray in outside for item in stray.items):
        attempts = [AgentScope()]
    for attempt in attempts:
        attempt.items.sort(key=in_order)
        side_calls = take_side_calls(attempt)
        resolve_subagents(attempt)
        if side_calls:
            attempt.items += side_calls
            attempt.measure()
    attempts = _in_order_of_cause(attempts)
    for earlier, later in pairwise(attempts):
        _resume_handoffs(earlier, later)
    if attempts and outside:
        _add_outside_events(outside, attempts)
    return attempts


def _split_attempts(roots: list[AgentScope]) -> tuple[list[AgentScope], list[AgentScope]]:
    """The scopes that are attempts, and the strays: those that hold only one call or some events."""
    attempts = [root for root in roots if root.is_declared]
    by_trace: dict[str, list[AgentScope]] = {}
    for attempt in attempts:
        for trace_id in attempt.traces:
            by_trace.setdefault(trace_id, []).append(attempt)
    strays = []
    for root in roots:
        if root.is_declared:
            continue
        sharing = by_trace.get(next(iter(root.traces), ""))
        if sharing and _has_calls(root):
            _merge_into(_latest_begun(sharing, root.start), root)
        elif _is_structured(root):
            attempts.append(root)
        else:
            strays.append(root)
    return sorted(attempts, key=in_order), strays


def _has_calls(scope: AgentScope) -> bool:
    return any(item.kind != "event" and not _is_retrieval(item) for item in scope.items)


def _is_retrieval(item: Node | AgentScope) -> bool:
    return isinstance(item, Node) and item.record.call is not None and item.record.call.purpose == "retrieval"


def _is_declared_event(item: Node | AgentScope) -> bool:
    """Whether the application added this event to a run. An instrumentation's event has a source."""
    if not isinstance(item, Node) or item.kind != "event":
        return False
    return item.record.source is None and bool(item.record.run_id)


def _is_structured(root: AgentScope) -> bool:
    calls = sum(item.kind != "event" for item in root.items)
    return _has_calls(root) and (calls > 1 or bool(root.groups() or root.scopes()))


def _attempts_of_strays(strays: list[AgentScope], attempts: list[AgentScope]) -> list[AgentScope]:
    """Merge calls that each have a trace of their own into the attempt around them, or into a new one."""
    made: dict[AgentScope | None, AgentScope] = {}
    for stray in strays:
        before = (
            _latest_begun(attempts, stray.start) if attempts and attempts[0].start <= stray.start else None
        )
        if before is not None and (stray.start <= before.end or before.is_open):
            _merge_into(before, stray)
        else:
            _merge_into(made.setdefault(before, AgentScope()), stray)
    return list(made.values())


def _merge_into(attempt: AgentScope, other: AgentScope) -> None:
    attempt.absorb(other)
    attempt.items += other.items


def _latest_begun(attempts: list[AgentScope], moment: int) -> AgentScope:
    return attempts[max(bisect_right(attempts, moment, key=_start) - 1, 0)]


def _in_order_of_cause(attempts: list[AgentScope]) -> list[AgentScope]:
    """Sort attempts by their clocks, except that each follows the attempt that it links to."""
    attempts.sort(key=in_order)
    owners = {
        (span.record.trace_id, span.record.span_id): attempt
        for attempt in attempts
        for span in attempt.agent_spans
    }
    ordered: dict[AgentScope, None] = {}
    for attempt in attempts:
        line: dict[AgentScope, None] = {}
        cause: AgentScope | None = attempt
        while cause is not None and cause not in ordered and cause not in line:
            line[cause] = None
            links = (link for span in cause.agent_spans for link in span.record.links if link in owners)
            cause = owners.get(next(links, ("", "")))
        ordered |= dict.fromkeys(reversed(line))
    return list(ordered)


def _resume_handoffs(earlier: AgentScope, later: AgentScope) -> None:
    """Put an attempt that begins in the agent that had taken over back under the same handoffs."""
    line = [earlier]
    while (successor := line[-1].successor()) is not None:
        line.append(successor)
    agents = [span for span in later.agent_spans if span.kind == "agent"]
    if len(line) == 1 or not agents or agents[-1].record.name != line[-1].name or line[-1].is_declared:
        return
    agent_spans, other_spans = agents, later.other_spans
    for _ in line[1:]:
        inner = AgentScope(
            agent_spans=agent_spans,
            items=later.items,
            other_spans=other_spans,
            traces=later.traces,
            handoff=True,
            resumes=True,
        )
        inner.measure()
        later.items, agent_spans, other_spans = [inner], [], []


def _add_outside_events(strays: list[AgentScope], attempts: list[AgentScope]) -> None:
    """Add each event from outside to the attempt before it, and a decision after its request."""
    by_clock = sorted(attempts, key=in_order)
    requests: dict[str | None, list[tuple[Node, AgentScope]]] = {}
    for attempt in attempts:
        for node in attempt.nodes("event"):
            if node.record.event is not None and node.record.event.decision == "requested":
                for key in {node.record.event.call_id, node.record.name} - {None}:
                    requests.setdefault(key, []).append((node, attempt))
    changed = set()
    for stray in strays:
        scope = _latest_begun(by_clock, stray.start)
        for item in stray.items:
            if isinstance(item, Node):
                scope = _after_its_request(item, requests) or _latest_begun(by_clock, item.start)
                item.is_outside = True
                scope.items.append(item)
                changed.add(scope)
        scope.traces |= stray.traces
    for attempt in changed:
        attempt.items.sort(key=in_order)


def _after_its_request(
    node: Node, requests: dict[str | None, list[tuple[Node, AgentScope]]]
) -> AgentScope | None:
    event = node.record.event
    if event is None or event.decision not in ("granted", "denied"):
        return None
    matching = requests.get(event.call_id) or requests.get(node.record.name)
    if not matching:
        return None
    request, attempt = next((pair for pair in reversed(matching) if pair[0].start <= node.start), matching[0])
    node.start = max(node.start, request.start + 1)
    return attempt
