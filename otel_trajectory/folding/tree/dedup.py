"""One call seen twice, by two instrumentations or at two depths of one, is one step and one charge."""

from __future__ import annotations

from collections.abc import Callable

from msgspec.structs import replace

from otel_trajectory import semconv
from otel_trajectory.folding.tree.matching import arguments_agree, names_agree
from otel_trajectory.folding.tree.nodes import Node, in_order
from otel_trajectory.model.record import Record, ToolCall

_WORK = frozenset({"model", "tool", "agent", "run"})
_MAX_OVERLAPPING = 64  # overlapping calls that are compared with each new one
_DESCRIPTION = ("model", "requested_model", "provider", "response_id", "conversation_id", "finish_reason")
_COSTS = ("cost_usd", "estimated_cost_usd")


def merge_duplicates(nodes: list[Node]) -> None:
    """Leave one node of its kind for each call. `nodes` has parents first."""
    wrapped: dict[Node, list[Node]] = {}  # a call's span, and those inside it for the same call
    echoed: dict[Node, list[Node]] = {}  # a group that repeats a reply, and the calls inside it
    above: dict[Node | None, Node | None] = {None: None}  # the nearest span, itself included, that means work
    for node in nodes:
        outer = above[node.parent]
        if outer is not None and node.kind in ("model", "tool"):
            if outer.kind == "group":
                echoed.setdefault(outer, []).append(node)
            elif outer.kind == node.kind and (node.kind == "model" or _is_same_tool(outer, node)):
                wrapped.setdefault(outer, []).append(node)
        counts = node.kind in _WORK or (node.kind == "group" and node.record.reply is not None)
        above[node] = node if counts else outer
    for node in reversed(nodes if wrapped else []):
        if node in wrapped:
            _unwrap(node, wrapped)
    for group, below in echoed.items():
        models = [node for node in below if node.record.kind == "model" and node.record.failure is None]
        if len(models) == 1:
            _take_echo(wrapped.get(models[0], models)[-1], group.record)
    _merge_overlapping([node for node in nodes if node.kind == "model"], _is_same_reply)
    _merge_overlapping([node for node in nodes if node.kind == "tool"], _is_same_execution)


def _unwrap(outer: Node, wrapped: dict[Node, list[Node]]) -> None:
    """The inner spans are the real calls: there are several where the outer one hides retries."""
    inners = [kept for inner in wrapped[outer] for kept in _survivors(inner, wrapped)]
    inners.sort(key=in_order)
    wrapped[outer] = inners
    last = inners[-1]
    if outer.kind == "tool":
        if len(inners) == 1:
            _merge_tools(outer, last)
        else:
            outer.kind = "skeleton"
    elif last.record.failure is not None and outer.record.failure is None and outer.record.reply is not None:
        outer.start = last.end  # something that was not instrumented went on to answer
        inners.append(outer)
    else:
        # The outer figure is the sum of the inner ones, so it is the last call's only if no other has one.
        _merge_models(last, outer, with_usage=all(inner.record.tokens is None for inner in inners[:-1]))


def _survivors(node: Node, wrapped: dict[Node, list[Node]]) -> list[Node]:
    return wrapped[node] if node in wrapped and node.kind != "tool" else [node]


def _merge_models(kept: Node, other: Node, *, with_usage: bool = True) -> None:
    mine, theirs = replace(kept.record), other.record
    for field in _DESCRIPTION + _COSTS if with_usage else _DESCRIPTION:
        if getattr(mine, field) is None:
            setattr(mine, field, getattr(theirs, field))
    if with_usage and theirs.tokens is not None:
        mine.tokens = mine.tokens.detailed_by(theirs.tokens) if mine.tokens else theirs.tokens
    if theirs.reply is not None and (mine.reply is None or not (mine.reply.text or mine.reply.calls)):
        mine.reply = theirs.reply
    elif mine.reply is not None and theirs.reply is not None and not mine.reply.reasoning:
        mine.reply = replace(mine.reply, reasoning=theirs.reply.reasoning)
    kept.record = mine
    kept.add_transcript(other.transcript)
    other.kind = "skeleton"


def _take_echo(model: Node, echo: Record) -> None:
    record = model.record
    tokens = echo.tokens or record.tokens
    if record.tokens is not None and tokens is not None:
        if record.tokens.input not in (None, tokens.input):
            return  # it repeats some other call
        tokens = tokens.detailed_by(record.tokens)
    if record.failure is None:
        model.record = replace(
            record,
            tokens=tokens,
            reply=echo.reply if record.reply is None or record.gaps else record.reply,
            model=record.model or echo.model,
            finish_reason=record.finish_reason or echo.finish_reason,
        )


def _merge_tools(kept: Node, other: Node) -> None:
    """The outer span has the name and the id that the model knows; the inner has the truest outcome."""
    outer, inner = kept.record, other.record
    assert outer.call is not None and inner.call is not None
    call = replace(outer.call, id=outer.call.id or inner.call.id)
    call.irreversible |= inner.call.irreversible
    exact = inner.source == semconv.SCOPE
    if call.arguments is None or (exact and inner.call.arguments is not None):
        call.arguments = inner.call.arguments
    record = replace(outer, call=call, gaps=outer.gaps + inner.gaps)
    if (inner.result is not None or inner.returned_null) and (exact or outer.result is None):
        record.result, record.returned_null = inner.result, inner.returned_null
    if inner.failure is not None or inner.ending is not None:
        record.failure, record.ending = inner.failure, inner.ending
    record.silent = outer.silent and inner.silent
    record.as_of = outer.as_of or inner.as_of
    record.max_age = inner.max_age if outer.max_age is None else outer.max_age
    kept.record = record
    other.kind, other.duplicate_of = "skeleton", kept


def _is_same_tool(outer: Node, inner: Node) -> bool:
    """Whether a tool span directly inside another is the same call, and not one that the tool makes."""
    first, second = outer.record.call, inner.record.call
    if first is None or second is None or "retrieval" in (first.purpose, second.purpose):
        return False
    if first.id and second.id:
        return first.id == second.id or (
            outer.record.source != inner.record.source and first.name == second.name
        )
    if outer.record.source == inner.record.source:
        return first.name == second.name and first.arguments == second.arguments
    if first.name == second.name or (first.arguments and first.arguments == second.arguments):
        return True
    return names_agree(first.name, second.name) and _may_share_arguments(first, second)


def _is_same_execution(first: Record, second: Record) -> bool:
    one, other = first.call, second.call
    if one is None or other is None or one.name != other.name:
        return False
    if one.id and other.id:
        return one.id == other.id
    return _may_share_arguments(one, other)


def _may_share_arguments(one: ToolCall, other: ToolCall) -> bool:
    return one.arguments is None or other.arguments is None or arguments_agree(one.arguments, other.arguments)


def _is_same_reply(first: Record, second: Record) -> bool:
    # A framework may give a reply an id of its own making, which is not to be compared with the provider's.
    if first.response_id and second.response_id and first.response_id[:3] == second.response_id[:3]:
        return first.response_id == second.response_id
    if first.tokens and second.tokens:
        return (first.tokens.input, first.tokens.output) == (second.tokens.input, second.tokens.output)
    if first.failure is not None or second.failure is not None:
        return first.failure is not None and second.failure is not None
    return first.reply is not None and first.reply == second.reply


def _merge_overlapping(calls: list[Node], is_same: Callable[[Record, Record], bool]) -> None:
    """Instrumentations that do not share a context record one call side by side, or in different traces."""
    if len({node.record.source for node in calls}) < 2:
        return
    running: list[Node] = []
    seen_by: dict[Node, set[str | None]] = {}
    for node in sorted(calls, key=in_order):
        running = [other for other in running[-_MAX_OVERLAPPING:] if other.end > node.start]
        source = node.record.source
        outer = next(
            (o for o in running if source not in seen_by[o] and is_same(o.record, node.record)), None
        )
        if outer is None:
            running.append(node)
            seen_by[node] = {source}
            continue
        seen_by[outer].add(source)
        if node.kind == "model":
            _merge_models(outer, node)
        else:
            _merge_tools(outer, node)
