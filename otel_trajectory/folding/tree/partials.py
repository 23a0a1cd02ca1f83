"""Joins partial records, such as a coding agent's events, to the call or the agent that they tell of.

A part joins the call with its id. One that has no id joins the nearest call of its agent that it does not
contradict. Parts that find no span make a call between them. A part that was joined becomes a skeleton.
"""

from __future__ import annotations

from bisect import bisect_right, insort
from collections.abc import Iterable
from functools import reduce
from operator import attrgetter

from msgspec.structs import replace

from otel_trajectory.folding.tree.matching import arguments_agree
from otel_trajectory.folding.tree.nodes import Node
from otel_trajectory.folding.tree.turns import tokens_beyond
from otel_trajectory.model.record import Message, Record, Tokens

_MAX_CANDIDATES = 64
_MAX_DEPTH = 64
_CLOCK_SLACK = 5_000_000  # events are timed to the millisecond
_STATUSES = (None, "unfinished", "ok", "failed", "not_run")  # of two, the later stands
_FILLED = (
    *("model", "requested_model", "provider", "conversation_id", "estimated_cost_usd", "parameters"),
    *("task", "failure", "ending", "result", "exit_code"),
)
_start = attrgetter("start")


def join_partials(nodes: Iterable[Node]) -> None:
    """Join the partial records among nodes that are in order of time and know their parents."""
    nodes = list(nodes)
    for node in nodes:
        is_part = node.kind == "agent" and node.record.partial
        if is_part and (agent := _agent_above(node)) and node.record.name == agent.record.name:
            _merge(agent, node)
    for kind in ("model", "tool"):
        calls = _Calls([node for node in nodes if node.kind == kind and not node.record.partial])
        parts = (node for node in nodes if node.kind == kind and node.record.partial)
        for part in sorted(parts, key=attrgetter("end", "rank")):
            calls.take(part)
    _drop_repeats(nodes)
    by_agent: dict[Node | None, list[Node]] = {}
    for node in nodes:
        if node.kind in ("model", "tool"):
            by_agent.setdefault(_agent_above(node), []).append(node)
    for agent, its_calls in by_agent.items():
        if agent is not None:
            _complete_from_agent(its_calls, agent.record)


class _Calls:
    """The model calls or the tool calls of a run, each with the sorts of part that it has."""

    def __init__(self, spans: list[Node]) -> None:
        self._by_id: dict[str | None, Node] = {}
        self._by_agent: dict[Node | None, list[Node]] = {}  # in order of time
        self._sorts: dict[Node, set[object]] = {}
        for span in spans:
            self._add(span)

    def take(self, part: Node) -> None:
        key, parent = _id_of(part.record), part.parent
        call = self._by_id.get(key) if key else None
        if call is None and parent is not None and parent.kind == part.kind == "tool":
            call = parent if _id_of(parent.record) is None else None
        if call is None and key is None:
            call = self._nearest(part)
        self._sorts.setdefault(call or part, set()).add(_sort_of(part.record))
        if call is None:
            self._add(part)
        else:
            _merge(call, part)

    def _add(self, call: Node) -> None:
        self._by_id[_id_of(call.record)] = call
        insort(self._by_agent.setdefault(_agent_above(call), []), call, key=_start)

    def _nearest(self, part: Node) -> Node | None:
        calls, sort = self._by_agent.get(_agent_above(part), []), _sort_of(part.record)
        begun = bisect_right(calls, part.end + _CLOCK_SLACK, key=_start)
        free = (
            call
            for call in calls[max(begun - _MAX_CANDIDATES, 0) : begun]
            if sort not in self._sorts.get(call, ())
        )
        fitting = [call for call in free if _may_be_part(part.record, call.record)]
        return min(reversed(fitting), key=lambda call: abs(call.end - part.end), default=None)


def _agent_above(node: Node) -> Node | None:
    """The nearest agent that has a span. The search is bounded, as parents may still form a cycle."""
    parent = node.parent
    for _ in range(_MAX_DEPTH):
        if parent is None or (parent.kind == "agent" and not parent.record.partial):
            return parent
        parent = parent.parent
    return None


def _id_of(record: Record) -> str | None:
    return record.call.id if record.call is not None else record.response_id


def _sort_of(record: Record) -> object:
    """A call has one part of each sort: a request and an outcome, from each source."""
    return record.source, record.kind == "tool" or record.tokens is not None or record.failure is not None


def _may_be_part(part: Record, whole: Record) -> bool:
    overlaps = part.start <= whole.end + _CLOCK_SLACK
    if part.call is not None and whole.call is not None:
        mine, theirs = part.call.arguments, whole.call.arguments
        agree = mine is None or theirs is None or arguments_agree(mine, theirs)
        return part.call.name == whole.call.name and agree and not whole.partial
    if part.requested_model and whole.requested_model not in (None, part.requested_model):
        return False
    if part.tokens is not None:
        return whole.failure is None and (whole.tokens is None or whole.tokens.input == part.tokens.input)
    if part.failure is not None:
        return whole.tokens is None and (overlaps or whole.failure is None)
    return overlaps and (whole.failure is None or not whole.partial)


def _merge(whole: Node, part: Node) -> None:
    mine, theirs = replace(whole.record), part.record
    for field in _FILLED:
        if getattr(mine, field) is None:
            setattr(mine, field, getattr(theirs, field))
    mine.gaps += tuple(gap for gap in theirs.gaps if gap not in mine.gaps)
    mine.finish_reason = theirs.finish_reason or mine.finish_reason
    mine.tokens, mine.reply = _fuller(mine.tokens, theirs.tokens), _with_reply(mine.reply, theirs.reply)
    if mine.call is not None:
        _merge_execution(mine, theirs)
    elif mine.partial:
        mine.start = min(mine.start, theirs.start)
    if mine.partial:
        mine.end = max(mine.end, theirs.end)
    if _is_logged_subagent(part.parent) and part.parent and part.parent.parent is whole.parent:
        whole.parent = part.parent  # only the event says whose call it was
    whole.record, whole.start, whole.end = mine, mine.start, mine.end
    whole.add_transcript(part.transcript)
    _retire(part)
    part.parent, part.duplicate_of = whole, whole if whole.kind == "tool" else None


def _merge_execution(mine: Record, theirs: Record) -> None:
    assert mine.call is not None and theirs.call is not None
    known, told = mine.call.arguments, theirs.call.arguments
    if known is None or (isinstance(known, dict) and isinstance(told, dict) and len(told) > len(known)):
        mine.call = replace(mine.call, arguments=told)  # a span may have only the main argument
    if mine.partial or theirs.status != "unfinished":
        mine.status = max(mine.status, theirs.status, key=_STATUSES.index)
    mine.silent = False
    if theirs.start < min(theirs.end, mine.end):  # the wait for permission is not the call
        mine.start = max(mine.start, theirs.start)


def _is_logged_subagent(node: Node | None) -> bool:
    if node is None or node.parent is None:
        return False
    return node.kind == "agent" and node.record.partial and node.parent.record.partial


def _retire(node: Node) -> None:
    node.kind, node.record = "skeleton", replace(node.record, failure=None, ending=None, gaps=())


def _fuller(mine: Tokens | None, theirs: Tokens | None) -> Tokens | None:
    """One count of a call may leave its reasoning out."""
    if mine is None or theirs is None:
        return mine or theirs
    return theirs.detailed_by(mine) if (theirs.output or 0) > (mine.output or 0) else mine.detailed_by(theirs)


def _with_reply(mine: Message | None, theirs: Message | None) -> Message | None:
    """The first reply that has content, and any further text. A reply may be logged block by block."""
    if mine is None or not (mine.text or mine.calls or mine.hosted):
        return theirs or mine
    if theirs is None or not theirs.text or mine.calls or theirs.text in (mine.text or ""):
        return mine
    return replace(mine, text="\n".join(filter(None, (mine.text, theirs.text))))


def _drop_repeats(nodes: list[Node]) -> None:
    """Drop the sub-agents whose calls all had spans."""
    parents = {node.parent for node in nodes if node.kind != "skeleton"}
    for node in nodes:
        if _is_logged_subagent(node) and node not in parents:
            _retire(node)


def _complete_from_agent(calls: list[Node], agent: Record) -> None:
    """Take from an agent's span what its logged calls lack: that the last one finished, and one's usage."""
    last = max(calls, key=_start)
    if last.record.partial and last.record.tokens and not (last.record.reply or agent.ending):
        last.record = replace(last.record, finish_reason=last.record.finish_reason or "stop")
    models = [call for call in calls if call.kind == "model" and call.record.failure is None]
    uncounted = [call for call in models if call.record.tokens is None]
    if agent.tokens is not None and len(uncounted) == 1 and uncounted[0].record.partial:
        rest = reduce(tokens_beyond, filter(None, (call.record.tokens for call in models)), agent.tokens)
        uncounted[0].record = replace(uncounted[0].record, tokens=rest if rest.input else None)
