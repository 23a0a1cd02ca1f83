"""Counts steps, tokens and cost one span at a time, in bounded memory, to the figures that the fold gives.

Spans end children first. A call is counted as soon as it ends, and counted again if a later span turns out to
repeat it and `tree.dedup` merges the two.
"""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Iterator, Mapping
from typing import TypeVar

from msgspec import Struct

from otel_trajectory import semconv
from otel_trajectory.dialects.frameworks import registry
from otel_trajectory.folding.prices import COST_PLACES, are_prices_loaded, cost_of_call
from otel_trajectory.folding.termination import was_refused
from otel_trajectory.folding.tree.dedup import (
    MAX_OVERLAPPING,
    Reported,
    merge_nested,
    merge_overlapping,
    owns_calls,
)
from otel_trajectory.folding.tree.evidence import settle_outcomes
from otel_trajectory.folding.tree.matching import names_agree
from otel_trajectory.folding.tree.nodes import Node
from otel_trajectory.folding.tree.subagents import is_lookup
from otel_trajectory.model.record import Message, Prompt, Record, ToolCall
from otel_trajectory.settings import Price

MAX_UNPRICED = 10_000
"""The most calls that wait for the price list. A run that makes more loads it."""

CAUTIOUS_PRICE = Price(input=15.0, output=75.0)
"""What a budget of cost, and nothing else, assumes of a model with no known price."""

_PRICED_TOGETHER = 32
_MAX_OPEN_SPANS = 1024
_MAX_TOOL_NAMES = 128
_HANDOFF = ""  # the name under which handoffs are counted, as a span often words one unlike its request

K = TypeVar("K")
V = TypeVar("V")


def assumed_cost(input_tokens: int | None, output_tokens: int | None) -> float:
    """US dollars for these tokens at `CAUTIOUS_PRICE`."""
    return ((input_tokens or 0) * CAUTIOUS_PRICE.input + (output_tokens or 0) * CAUTIOUS_PRICE.output) / 1e6


class RunningTotals:
    """The sums of one attempt or sub-run. Steps and usage also go to the runs that enclose it."""

    def __init__(self, prices: Mapping[str, Price], parent: RunningTotals | None) -> None:
        self.steps = self.input_tokens = self.output_tokens = 0
        self.cost_usd: float | None = None
        self.assumed_usd = 0.0
        self.unknown_prices = 0
        self.unpriced: list[tuple[Record, int]] = []
        self._prices, self._parent = prices, parent

    def add_steps(self, steps: int) -> None:
        totals: RunningTotals | None = self
        while totals is not None:
            totals.steps += steps
            totals = totals._parent

    def add_usage(self, record: Record, sign: int = 1) -> None:
        """Add a call's tokens and cost, or take them back if `sign` is -1."""
        tokens = record.tokens
        totals: RunningTotals | None = self
        while totals is not None:
            if tokens is not None:
                totals.input_tokens += sign * (tokens.input or 0)
                totals.output_tokens += sign * (tokens.output or 0)
            if tokens is not None and record.cost_usd is None:
                totals._price_later(record, sign)
            elif (cost := cost_of_call(record, self._prices, 0)) is not None:  # which needs no price list
                totals.add_cost(sign * cost)
            totals = totals._parent

    def add_cost(self, usd: float) -> None:
        self.cost_usd = round((self.cost_usd or 0.0) + usd, COST_PLACES)

    def price(self) -> None:
        """Price the calls that are waiting, which may load the price list."""
        while self.unpriced:
            call, sign = self.unpriced.pop()
            if (cost := cost_of_call(call, self._prices, time.time_ns())) is None:
                assert call.tokens is not None
                self.unknown_prices += sign
                self.assumed_usd += sign * assumed_cost(call.tokens.input, call.tokens.output)
            else:
                self.add_cost(sign * cost)

    def _price_later(self, record: Record, sign: int) -> None:
        call = Record("model", "", "", None, record.start)  # thousands may wait, so without content
        call.tokens, call.estimated_cost_usd = record.tokens, record.estimated_cost_usd
        call.model, call.requested_model = record.model, record.requested_model
        call.provider = record.provider
        self.unpriced.append((call, sign))
        waiting = len(self.unpriced)
        if waiting >= _PRICED_TOGETHER and (are_prices_loaded() or waiting >= MAX_UNPRICED):
            self.price()


class Subtree(Struct):
    """What has ended below a span that is still open."""

    calls: list[Node] = []  # the last of those that the span could repeat
    model_calls: int = 0  # not those of a tool or a sub-agent
    has_usage: bool = False


class _CountedCall(Node, eq=False):
    """A call's node, and what has been counted for it."""

    counted: Record | None = None
    is_followed: bool = False  # by another model call, so its requests for tools have been dealt with
    requests_counted: bool = False


class CallCounter:
    """Adds each call of one attempt or sub-run to its totals, once.

    A tool call with no span is a step too. It is found by counting each tool's requests against its spans.
    """

    def __init__(self, totals: RunningTotals) -> None:
        self._totals = totals
        self._subtrees: dict[str | None, Subtree] = {}
        self._recent: deque[Reported] = deque(maxlen=MAX_OVERLAPPING)
        self._logged_replies: dict[str, Message] = {}
        self._last_models: deque[_CountedCall] = deque(maxlen=2)  # latest first
        self._unmatched: dict[str, int] = {}  # by tool: its requests, less its spans and refusals
        self._has_tool_spans = False
        self._silent: deque[Node] = deque(maxlen=MAX_OVERLAPPING)  # this turn's tool spans with no outcome
        self._silence_is_usual = False

    @property
    def sees_tools(self) -> bool:
        """Whether a tool call that runs has a span, as far as the run has shown."""
        return self._has_tool_spans or all(count <= 0 for count in self._unmatched.values())

    def outstanding_requests(self) -> int:
        """How many of the tool calls in the last reply have no span and were not refused."""
        unmatched = self._unmatched.copy()
        for request in self._last_requests():
            name = self._name_of(request)
            unmatched[name] = unmatched.get(name, 0) + 1
        return sum(max(count, 0) - max(self._unmatched.get(name, 0), 0) for name, count in unmatched.items())

    def take_subtree(self, span_id: str) -> Subtree | None:
        """What ended below a span that has now ended itself. `None` if that was only infrastructure."""
        return self._subtrees.pop(span_id, None)

    def add(self, record: Record, below: Subtree) -> None:
        """Count a span, given its subtree, which then becomes part of its parent's."""
        kind = record.kind
        if kind == "event":
            self._totals.add_usage(record)
            if record.event is not None and record.event.decision == "denied":
                self._refuse(record.event.call_id, record.name)
        elif owns_calls(kind, record) and not record.partial:
            self._add_work(record, below)
        if (above := self._subtrees.get(record.parent_id)) is None:
            _put(self._subtrees, record.parent_id, below, _MAX_OPEN_SPANS)
        else:
            above.calls += below.calls
            if len(above.calls) > MAX_OVERLAPPING:
                del above.calls[:-MAX_OVERLAPPING]
            above.model_calls += below.model_calls
            above.has_usage |= below.has_usage

    def add_logged_reply(self, span_id: str, reply: Message) -> None:
        """A reply that came as a log record, which may be read before its span or after it."""
        for node, _ in reversed(self._recent):
            if node.id == span_id:
                node.record.reply = node.record.reply or reply
                self._recount(node)
                return
        _put(self._logged_replies, span_id, reply, MAX_OVERLAPPING)

    def add_refusals(self, prompt: Prompt) -> None:
        """Note the calls that a prompt's last messages report as denied."""
        for message in reversed(prompt.messages):
            if message.role != "tool":
                break
            if message.denied:
                self._refuse(message.call_id, message.name)

    def _add_work(self, record: Record, below: Subtree) -> None:
        kind, inner = record.kind, below.calls
        if self._logged_replies:
            record.reply = record.reply or self._logged_replies.pop(record.span_id, None)
        node = _CountedCall(record, kind, record.span_id, 0, record.start, record.end)
        below.calls = merge_nested(node, inner)
        if kind == "model":
            below.has_usage |= record.tokens is not None
        elif kind == "tool":
            self._add_tool(node, inner)
        elif kind == "agent":
            self._add_agent(record, inner, below)
        if kind not in ("model", "group"):
            below.model_calls = 0
        for call in inner:
            self._recount(call)
        if node.kind in ("model", "tool"):
            self._add_call(node, below)

    def _add_tool(self, node: Node, inner: list[Node]) -> None:
        self._has_tool_spans = True
        if inner:
            settle_outcomes({call: call.record for call in inner if call.duplicate_of is node})
        record = node.record
        if record.silent and record.status is None and record.call is not None:
            name = self._name_of(record.call)
            if any(self._name_of(request) == name for request in self._last_requests()):
                self._silent.append(node)
        for call in inner:
            if is_lookup(call):
                call.kind = "skeleton"

    def _add_agent(self, record: Record, inner: list[Node], below: Subtree) -> None:
        if not below.has_usage and (record.tokens or record.cost_usd):
            self._totals.add_usage(record)  # its own figure sums its calls, but none of them had one
            below.has_usage = True
        may_have_paused = record.ending is None or record.ending.cause == "awaiting_approval"
        if self._silent and may_have_paused and not self._silence_is_usual:
            for call in set(self._silent).intersection(inner):
                self._silent.remove(call)
                call.kind = "skeleton"  # some frameworks enter a tool only to pause, and again to run it

    def _add_call(self, node: _CountedCall, below: Subtree) -> None:
        overlaps = self._recent and self._recent[-1][0].end > node.start
        if overlaps and (kept := merge_overlapping(node, self._ended_after(node.start))) is not None:
            self._recount(kept)
            return
        self._recent.append((node, {node.record.source}))
        self._recount(node)
        if node.kind == "model":
            below.model_calls += 1
            self._start_turn(node)

    def _start_turn(self, model: _CountedCall) -> None:
        if self._last_models:
            self._last_models[0].is_followed = True
            self._recount(self._last_models[0])
        self._last_models.appendleft(model)
        if self._silent:
            self._silence_is_usual = True
            self._silent.clear()

    def _ended_after(self, moment: int) -> Iterator[Reported]:
        for reported in reversed(self._recent):
            if reported[0].end <= moment:
                return
            yield reported

    def _recount(self, node: Node) -> None:
        """Bring the totals in line with a call that is new, or that a merge may have changed."""
        assert isinstance(node, _CountedCall)
        is_call = node.kind != "skeleton" and (node.record is node.counted or not _only_answers(node))
        record = node.record if is_call else None
        if record is not node.counted:
            if node.counted is not None:
                self._count(node.counted, -1)
            if record is not None:
                self._count(record, 1)
            node.counted = record
        if node.is_followed and not node.requests_counted:
            for request in node.requests:
                node.requests_counted = True
                self._match(request, 1)

    def _count(self, record: Record, sign: int) -> None:
        if _is_step(record):
            self._totals.add_steps(sign * (1 + len(record.reply.hosted if record.reply else ())))
        if record.call is None:
            self._totals.add_usage(record, sign)
        else:
            self._match(record.call, -sign)

    def _refuse(self, call_id: str | None, name: str | None) -> None:
        """Settle a denied request. A span that wraps the next model call brings that news one call late."""
        for model in self._last_models:
            requests = [
                request
                for request in model.requests
                if (request.id == call_id if call_id else name in (request.name, None))
            ]
            for request in requests if call_id or name else requests[:1]:
                self._match(request, -1)
            if requests:
                return

    def _match(self, call: ToolCall, change: int) -> None:
        """Count a request (1) or what settles one (-1). Each request that is left over is a step."""
        name = self._name_of(call)
        before = self._unmatched.get(name, 0)
        _put(self._unmatched, name, before + change, _MAX_TOOL_NAMES)
        if before > 0 or before + change > 0:
            self._totals.add_steps(change)

    def _name_of(self, call: ToolCall) -> str:
        """The tool's name as it was first spelled."""
        if _purpose(call) == "handoff":
            return _HANDOFF
        if call.name in self._unmatched:
            return call.name
        return next(
            (name for name in list(self._unmatched) if name and names_agree(name, call.name)), call.name
        )

    def _last_requests(self) -> list[ToolCall]:
        requests = self._last_models[0].requests if self._last_models else ()
        return [request for request in requests if _purpose(request) != "answer"]


def _is_step(record: Record) -> bool:
    """Whether a model or tool span is of a call that ran, and not of a refusal or a pause."""
    ending, call = record.ending, record.call
    if call is None:
        return not was_refused(record)
    if record.status is not None:
        return record.status != "not_run"
    return ending is None or ending.cause not in ("awaiting_approval", "denied")


def _only_answers(node: Node) -> bool:
    """Whether a span is of a framework's answer tool. Its request is a step only if the agent goes on."""
    record, call = node.record, node.record.call
    if call is None or record.failure is not None or node.is_observed or record.source == semconv.SCOPE:
        return False
    if call.purpose == "answer" or registry.is_answer_result(record.result):
        return True
    return _purpose(call) == "answer" and registry.is_builtin_call(call, None, [record.source or ""])


def _purpose(call: ToolCall) -> str | None:
    return call.purpose or registry.purpose_by_name(call.name)


def _put(entries: dict[K, V], key: K, value: V, limit: int) -> None:
    """Set an entry, and forget the oldest if there are too many."""
    entries[key] = value
    if len(entries) > limit:
        del entries[next(iter(entries))]
