"""What a frame's model calls tell about each other, where clocks or attributes fall short."""

from __future__ import annotations

from itertools import groupby, pairwise
from operator import attrgetter
from typing import Any

from msgspec.structs import replace

from otel_trajectory.dialects.frameworks import registry
from otel_trajectory.folding.tree.nodes import AgentScope, Node
from otel_trajectory.model.json_values import parsed

_start = attrgetter("start")


def repair(scope: AgentScope) -> None:
    models = scope.nodes("model")
    if models and models[-1].requests:
        _mark_structured_answer(scope, models[-1])
    for earlier, later in pairwise(models):
        if earlier.record.reply is None and earlier.record.failure is None:
            _recall_reply(earlier, later)
    if len(set(map(_start, scope.items))) < len(scope.items):
        scope.items = [item for _, tied in groupby(scope.items, _start) for item in _untied(list(tied))]


def _mark_structured_answer(scope: AgentScope, last: Node) -> None:
    """A last call whose arguments the agent returns as its output is an answer, whatever it is named."""
    outputs = (
        span.record.answer for span in (*scope.agent_spans, *scope.other_spans) if span.end >= last.end
    )
    answer = next((value for value in map(parsed, outputs) if value and isinstance(value, dict)), None)
    reply, tools = last.record.reply, scope.nodes("tool")
    if answer is None or reply is None or any(tool.record.result == answer for tool in tools):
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
    """Validation may add defaults to what the model gave."""
    return isinstance(arguments, dict) and bool(arguments) and arguments.items() <= answer.items()


def _recall_reply(earlier: Node, later: Node) -> None:
    """A reply that was not recorded is still in the prompt that carries the conversation on."""
    before, after = earlier.transcript, later.transcript
    if before is None or after is None or before.opening is None or not after.continues(before):
        return
    own, new_messages = after.new_messages()
    if own is not None and after.length == before.length + 1 + len(new_messages):
        earlier.record = replace(earlier.record, reply=own)


def _untied(tied: list[Node | AgentScope]) -> list[Node | AgentScope]:
    """JavaScript starts spans at whole milliseconds. In one of them, a call still follows its request."""
    models = [item for item in tied if isinstance(item, Node) and item.kind == "model"]
    if not models or len(tied) == 1:
        return tied
    models.sort(key=_progress)
    turn_of = {call.id: turn for turn, model in enumerate(models) for call in model.requests if call.id}
    places: dict[Node | AgentScope, float] = {model: turn for turn, model in enumerate(models)}
    for item in tied:
        if isinstance(item, Node) and item.record.call is not None:
            asked = turn_of.get(item.record.call.id or "")
            places[item] = -1 if asked is None else asked + 0.5
    by_cause = iter(sorted(places, key=places.__getitem__))
    return [next(by_cause) if item in places else item for item in tied]


def _progress(model: Node) -> tuple[int, bool, bool]:
    """A longer prompt comes later, a retry follows its failure, and a final reply comes last."""
    length = model.transcript.length if model.transcript is not None else 0
    return length, model.record.failure is None, not model.requests
