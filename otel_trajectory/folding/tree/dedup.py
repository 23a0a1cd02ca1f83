"""Merges the spans that report one call, from two instrumentations or from two depths of one.

The span that stands for the call takes what the other knows, and the other's node becomes a skeleton. The
fold merges a whole tree with `merge_duplicates`; the meter applies the same rules to each span as it ends.
"""

from __future__ import annotations

from collections.abc import Iterable

from msgspec.structs import replace

from otel_trajectory import semconv
from otel_trajectory.folding.tree.matching import arguments_agree, names_agree
from otel_trajectory.folding.tree.nodes import Node, in_order
from otel_trajectory.model.record import Record, RecordKind, ToolCall

MAX_OVERLAPPING = 64
"""The most calls that are compared with each new one."""

Reported = tuple[Node, set[str | None]]
"""A call, and the instrumentations that have reported it."""

_WORK = frozenset({"model", "tool", "agent", "run"})
_DESCRIPTION = ("model", "requested_model", "provider", "response_id", "conversation_id", "finish_reason")
_COSTS = ("cost_usd", "estimated_cost_usd")


def merge_duplicates(nodes: list[Node]) -> None:
    """Leave one model or tool node for each call. `nodes` has parents first."""
    nested: dict[Node, list[Node]] = {}
    owners: dict[Node | None, Node | None] = {None: None}  # the nearest span that owns calls, itself included
    for node in nodes:
        outer = owners[node.parent]
        if outer is not None and node.kind in ("model", "tool") and outer.kind in (node.kind, "group"):
            nested.setdefault(outer, []).append(node)
        owners[node] = node if owns_calls(node.kind, node.record) else outer
    standing: dict[Node, list[Node]] = {}
    for node in reversed(nodes if nested else []):
        if node in nested:
            calls = [call for inner in nested[node] for call in standing.get(inner, [inner])]
            standing[node] = merge_nested(node, calls)
    for kind in ("model", "tool"):
        _merge_all_overlapping([node for node in nodes if node.kind == kind])


def owns_calls(kind: RecordKind, record: Record) -> bool:
    """Whether a span hides the calls below it from the spans above it, which then cannot repeat them."""
    return kind in _WORK or (kind == "group" and record.reply is not None)


def merge_nested(outer: Node, calls: list[Node]) -> list[Node]:
    """Merge a span with the calls that it owns and repeats. Returns the calls that stand in its place."""
    if not calls:
        return [outer] if outer.kind in ("model", "tool") else []
    if outer.kind == "model":
        return _unwrap_model(outer, sorted((call for call in calls if call.kind == "model"), key=in_order))
    if outer.kind == "tool":
        return _unwrap_tool(outer, [call for call in calls if _is_same_tool(outer.record, call.record)])
    if outer.kind == "group":
        models = [call for call in calls if call.kind == "model" and call.record.failure is None]
        if len(models) == 1:
            _take_echo(models[0], outer.record)
    return []


def merge_overlapping(node: Node, overlapping: Iterable[Reported]) -> Node | None:
    """Merge a call into the first of these that it repeats, and return that one.

    Instrumentations that do not share a context record one call side by side, or in different traces.
    """
    is_model, source = node.kind == "model", node.record.source
    is_same, merge = (_is_same_reply, _merge_models) if is_model else (_is_same_execution, _merge_tools)
    for other, sources in overlapping:
        if source not in sources and other.kind == node.kind and is_same(other.record, node.record):
            sources.add(source)
            merge(other, node)
            return other
    return None


def _merge_all_overlapping(calls: list[Node]) -> None:
    if len({node.record.source for node in calls}) < 2:
        return
    running: list[Reported] = []
    for node in sorted(calls, key=in_order):
        running = [other for other in running[-MAX_OVERLAPPING:] if other[0].end > node.start]
        if merge_overlapping(node, running) is None:
            running.append((node, {node.record.source}))


def _unwrap_model(outer: Node, inners: list[Node]) -> list[Node]:
    """The inner spans are the real calls: there are several where the outer one hides retries."""
    if not inners:
        return [outer]
    last = inners[-1]
    if last.record.failure is not None and outer.record.failure is None and outer.record.reply is not None:
        outer.start = last.end  # something that was not instrumented went on to answer
        return [*inners, outer]
    if outer.record.failure is not None and last.record.failure is None and _carries_on(outer, last):
        # LiteLLM writes each call over its caller's span, and one that fails leaves no other trace.
        outer.record, outer.start = (
            replace(outer.record, reply=None, tokens=None, estimated_cost_usd=None, finish_reason=None),
            outer.end,
        )
        return [*inners, outer]
    # The outer figure is the sum of the inner ones, so it is the last call's only if no other has one.
    _merge_models(last, outer, with_usage=all(inner.record.tokens is None for inner in inners[:-1]))
    return inners


def _carries_on(later: Node, earlier: Node) -> bool:
    """Whether a prompt ends with the results of the calls that an earlier reply asked for."""
    last = next(later.transcript.backwards(), None) if later.transcript is not None else None
    return last is not None and any(call.id and call.id == last.call_id for call in earlier.requests)


def _unwrap_tool(outer: Node, inners: list[Node]) -> list[Node]:
    """Several inner spans are the tries that the outer one hides, and each is a call."""
    if len(inners) > 1:
        outer.kind = "skeleton"
        for inner in inners:
            inner.add_sources(outer)
        return inners
    if inners:
        _merge_tools(outer, inners[0])
    return [outer]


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
    if mine.reply is not None and theirs.reply is not None and theirs.reply.hosted and not mine.reply.hosted:
        mine.reply = theirs.reply  # without the provider's tools, it may list them as requests
    if theirs.parameters:
        mine.parameters = theirs.parameters | (mine.parameters or {})
    kept.record = mine
    kept.add_transcript(other.transcript)
    kept.add_sources(other)
    other.kind = "skeleton"


def _take_echo(model: Node, echo: Record) -> None:
    """Complete a model call from a group around it that repeats its reply."""
    record = model.record
    tokens = echo.tokens or record.tokens
    if record.tokens is not None and tokens is not None:
        if record.tokens.input not in (None, tokens.input):
            return  # it repeats some other call
        tokens = tokens.detailed_by(record.tokens)
    model.record = replace(
        record,
        tokens=tokens,
        reply=echo.reply if record.reply is None or record.gaps else record.reply,
        model=record.model or echo.model,
        cost_usd=echo.cost_usd if record.cost_usd is None else record.cost_usd,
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
    # What `@tool` saw its function return or raise stands, whatever became of the request that it made.
    if exact or outer.source != semconv.SCOPE:
        if (inner.result is not None or inner.returned_null) and (exact or outer.result is None):
            record.result, record.returned_null = inner.result, inner.returned_null
        if inner.failure is not None or inner.ending is not None:
            record.failure, record.ending = inner.failure, inner.ending
    record.silent = outer.silent and inner.silent
    record.exit_code = inner.exit_code if outer.exit_code is None else outer.exit_code
    record.as_of = outer.as_of or inner.as_of
    record.max_age = inner.max_age if outer.max_age is None else outer.max_age
    kept.record = record
    kept.add_sources(other)
    other.kind, other.duplicate_of = "skeleton", kept


def _is_same_tool(outer: Record, inner: Record) -> bool:
    """Whether a tool span directly inside another is the same call, and not one that the tool makes."""
    first, second = outer.call, inner.call
    if first is None or second is None or "retrieval" in (first.purpose, second.purpose):
        return False
    if first.id and second.id:
        return first.id == second.id or (outer.source != inner.source and first.name == second.name)
    if outer.source == inner.source:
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
