"""Mends a model call or a sub-agent from the calls beside it, where its own span is not enough."""

from __future__ import annotations

from itertools import pairwise

from msgspec.structs import replace

from otel_trajectory.dialects.frameworks import registry
from otel_trajectory.dialects.messages import read_text
from otel_trajectory.dialects.values import mapping, text
from otel_trajectory.folding.tree.nodes import Node, in_order
from otel_trajectory.model.record import Message, Record, Tokens


def mend_turns(nodes: list[Node]) -> None:
    siblings: dict[Node | None, list[Node]] = {}
    for node in nodes:
        if node.kind == "model" and registry.needs_mending(node.record.source or ""):
            siblings.setdefault(node.parent, []).append(node)
        elif node.kind == "agent" and node.parent is not None and node.parent.record.call is not None:
            _complete_from_tool(node, node.parent.record)
    for calls in siblings.values():
        calls.sort(key=in_order)
        for earlier, later in pairwise(calls):
            _recover_requests(earlier, later)
        _subtract_running_totals(calls)


def tokens_beyond(total: Tokens, part: Tokens) -> Tokens:
    """What is left of a sum without a part of it."""
    names = ("input", "output", "cached_input", "cache_write", "reasoning")
    return replace(total, **{n: max((getattr(total, n) or 0) - (getattr(part, n) or 0), 0) for n in names})


def _complete_from_tool(agent: Node, tool: Record) -> None:
    """Take the task and answer that a sub-agent's span lacks from a call such as Claude Code's `Agent`."""
    record, task = agent.record, text(mapping(tool.call and tool.call.arguments).get("prompt"))
    if task and record.task is None and record.prompt is None:
        answer = record.answer or read_text(mapping(tool.result).get("content"))
        agent.record = replace(record, task=task, answer=answer)


def _recover_requests(model: Node, following: Node) -> None:
    """Take the calls that a reply asked for from the next prompt, if they are not in the reply."""
    before, after, record = model.transcript, following.transcript, model.record
    if before is None or after is None or model.requests or record.failure or not after.continues(before):
        return
    added = after.messages(before.length) if after.length > before.length else []
    if calls := tuple(call for message in added for call in message.calls):
        model.record = replace(record, reply=replace(record.reply or Message("assistant"), calls=calls))


def _subtract_running_totals(calls: list[Node]) -> None:
    """Give each call of a tool loop its own usage, where the figures can only be running totals."""
    total = own = None
    for node in calls:
        stated = node.record.tokens
        if stated is not None and total is not None and own is not None:
            alone = tokens_beyond(stated, total)
            # A prompt holds the one before it, so it is never the shorter.
            if alone.output and (alone.input or 0) >= (own.input or 0):
                node.record = replace(node.record, tokens=alone)
        total = stated if node.record.finish_reason == "tool_call" else None
        own = node.record.tokens
