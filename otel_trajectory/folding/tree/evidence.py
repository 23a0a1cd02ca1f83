"""Settles what each tool call was and how it ended, so that evidence outranks the look of a name or a text.

A dialect sees one span at a time. These passes see the whole run, after duplicates have been merged.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property
from typing import Any, Literal

from msgspec.structs import replace

from otel_trajectory import semconv
from otel_trajectory.dialects.frameworks import registry
from otel_trajectory.folding.tree.matching import mentions, passes_name
from otel_trajectory.folding.tree.nodes import AgentScope, Node, in_order
from otel_trajectory.model.json_values import parsed
from otel_trajectory.model.record import Record, ToolCall, ToolDefinition

_MAX_PAUSE_DEPTH = 32  # spans around a paused call that may report its exception
_MAX_NEXT_AGENTS = 16  # agent spans, between a call and the next model call, that it may have handed off to


def settle_outcomes(unmerged: dict[Node, Record]) -> None:
    """Let what our own `@tool` observed stand, whatever another span of the same call made of it.

    `unmerged` has each tool span's node, with the record that it had before duplicates were merged.
    """
    for node, record in unmerged.items():
        kept = node
        while kept.duplicate_of is not None:
            kept = kept.duplicate_of
        if kept is not node and record.failure is not None and kept.record.status == "ok":
            kept.record = replace(kept.record, status=None)  # the outer span's OK hid a caught exception
        if record.source != semconv.SCOPE:
            continue
        kept.is_observed = True
        if record.ending is not None and record.ending.cause == "awaiting_approval":
            _spread_pause(node)
        elif record.failure is None and kept.record is not record and not node.is_open:
            kept.record = _as_returned(kept.record)


def _as_returned(record: Record) -> Record:
    """The record of a function that returned, without a failure, denial or pause read from its result."""
    failure = record.failure
    if failure is None:
        return record if record.ending is None else replace(record, ending=None)
    is_guess = failure.type is None and registry.reads_as_error(record.result)
    return replace(record, failure=None, ending=None) if is_guess else record


def _spread_pause(tool: Node) -> None:
    """The spans around a paused call may report the same exception under the name of a user's subclass."""
    pause, outer = tool.record.ending, tool.parent
    for _ in range(_MAX_PAUSE_DEPTH):
        if outer is None or pause is None or not pause.message:
            return
        if outer.record.failure is not None and outer.record.failure.message == pause.message:
            outer.record = replace(outer.record, failure=None, ending=pause)
        outer = outer.parent


def settle_purposes(nodes: list[Node]) -> None:
    """Mark the calls of frameworks' handoff and answer tools, and unmark those that only share a name."""
    callers = [node for node in nodes if node.kind in ("model", "tool")]
    doubtful = [(node, call) for node in callers for call in _calls(node) if _claimed_purpose(node, call)]
    if not doubtful:
        return
    evidence = _ToolEvidence(nodes)
    purposes: dict[str, Literal["answer", "handoff"] | None] = {}
    for node, call in doubtful:
        if purposes.get(call.name) is None:
            purpose = _claimed_purpose(node, call)
            purposes[call.name] = purpose if evidence.confirms(node, call, purpose == "handoff") else None

    def settled(call: ToolCall) -> ToolCall:
        return replace(call, purpose=purposes[call.name]) if call.name in purposes else call

    for node in callers:
        record = node.record
        if not any(call.name in purposes for call in _calls(node)):
            continue
        if record.reply is not None and node.kind == "model":
            node.record = replace(
                record, reply=replace(record.reply, calls=tuple(map(settled, node.requests)))
            )
        elif record.call is not None:
            node.record = replace(record, call=settled(record.call))


def _calls(node: Node) -> tuple[ToolCall, ...]:
    call = node.record.call
    return (call,) if call is not None and node.kind == "tool" else node.requests


def _claimed_purpose(node: Node, call: ToolCall) -> Literal["answer", "handoff"] | None:
    """The purpose that a call's name, its stored mark or its result suggests."""
    if call.purpose == "handoff" or _returned_a_handoff(node, call):
        return "handoff"
    return registry.purpose_by_name(call.name)


def _returned_a_handoff(node: Node, call: ToolCall) -> bool:
    return node.kind == "tool" and registry.is_handoff_result(call.name, node.record.result)


class _ToolEvidence:
    """What a run shows of its tools: how they were offered, who ran them, and what followed."""

    def __init__(self, nodes: list[Node]) -> None:
        self._nodes = nodes
        self._definitions: dict[str, ToolDefinition] = {}
        self._sources: dict[str, set[str]] = {}
        self._returning: set[str] = set()  # the tools that a span shows to have returned a value
        offered = None
        for node in nodes:
            if node.transcript is not None and node.transcript.tools is not offered:
                offered = node.transcript.tools
                self._definitions |= {tool.name: tool for tool in offered if tool.description}
            if node.kind == "tool" and node.record.call is not None:
                source = semconv.SCOPE if node.is_observed else node.record.source or ""
                self._sources.setdefault(node.record.call.name, set()).add(source)
                if node.record.result is not None:
                    self._returning.add(node.record.call.name)

    def confirms(self, node: Node, call: ToolCall, is_handoff: bool) -> bool:
        sources = self._sources.get(call.name, ())
        if registry.is_builtin_call(call, self._definitions.get(call.name), sources):
            return True
        if not is_handoff:
            return False
        if _returned_a_handoff(node, call):
            return True
        if semconv.SCOPE in sources:
            return False
        # A span that marks a handoff is read as a call with this purpose and nothing but a name.
        is_marker = node.kind == "tool" and call == ToolCall(call.name, purpose="handoff")
        if is_marker or registry.is_handoff_result(call.name, self._results_in_prompts.get(call.id)):
            return True
        # A function that takes input and returns a value did work of its own, whichever agent comes next.
        names = passes_name if call.arguments and call.name in self._returning else mentions
        return any(names(call, agent.record.name) for agent in self._agents_after(node))

    @cached_property
    def _results_in_prompts(self) -> dict[str | None, Any]:
        """What later prompts give as the result of each call, by its id."""
        messages = (message for node in self._nodes if node.transcript for message in node.transcript.added)
        return {each.call_id: each.result for each in messages if each.call_id}

    @cached_property
    def _timeline(self) -> list[Node]:
        return sorted((node for node in self._nodes if node.kind in ("model", "agent")), key=in_order)

    def _agents_after(self, node: Node) -> Iterator[Node]:
        """The agents that start after a call and before the next model call."""
        position = bisect_right(self._timeline, in_order(node), key=in_order)
        for later in self._timeline[position : position + _MAX_NEXT_AGENTS]:
            if later.kind == "model":
                return
            yield later


def mark_structured_answer(scope: AgentScope) -> None:
    """Mark a last call whose arguments the agent returns as its output as the answer, whatever its name."""
    last = next((item for item in reversed(scope.items) if item.kind == "model"), None)
    if not isinstance(last, Node) or (reply := last.record.reply) is None or not reply.calls:
        return
    spans = (*scope.agent_spans, *scope.other_spans)
    outputs = (parsed(span.record.answer) for span in spans if span.end >= last.end)
    answer = next((output for output in outputs if output and isinstance(output, dict)), None)
    if answer is None:
        return
    tools = scope.nodes("tool")
    if any(tool.record.result == answer for tool in tools):
        return
    # A user's tool is a step, even if the agent's output repeats its arguments.
    later = (tool.record for tool in tools if tool.start >= last.start)
    ran = {tool.call.name for tool in later if tool.call and not registry.is_answer_result(tool.result)}
    calls = tuple(
        replace(call, purpose="answer")
        if call.name not in ran and _is_part_of(call.arguments, answer)
        else call
        for call in reply.calls
    )
    last.record = replace(last.record, reply=replace(reply, calls=calls))


def _is_part_of(arguments: Any, answer: dict[str, Any]) -> bool:
    """Validation may add defaults to the arguments that the model gave."""
    return isinstance(arguments, dict) and bool(arguments) and arguments.items() <= answer.items()
