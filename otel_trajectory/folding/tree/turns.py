"""Mends a model call from the calls beside it, where its own span leaves something out or adds to it."""

from __future__ import annotations

from itertools import pairwise

from msgspec.structs import replace

from otel_trajectory.dialects.frameworks import registry
from otel_trajectory.folding.tree.nodes import Node, in_order
from otel_trajectory.model.record import Message, Tokens


def mend_turns(nodes: list[Node]) -> None:
    siblings: dict[Node | None, list[Node]] = {}
    for node in nodes:
        if node.kind == "model" and registry.needs_mending(node.record.source or ""):
            siblings.setdefault(node.parent, []).append(node)
    for calls in siblings.values():
        calls.sort(key=in_order)
        for earlier, later in pairwise(calls):
            _recover_requests(earlier, later)
        _subtract_running_totals(calls)


def tokens_beyond(total: Tokens, part: Tokens) -> Tokens:
    """What is left of a sum without a part of it."""
    names = ("input", "output", "cached_input", "cache_write", "reasoning")
    return replace(total, **{n: max((getattr(total, n) or 0) - (getattr(part, n) or 0), 0) for n in names})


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
