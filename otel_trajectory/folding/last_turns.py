"""Keeps the last turns of an open attempt, and runs the fold's passes on them to infer its termination."""

from __future__ import annotations

from collections import deque
from typing import Any

from msgspec.json import encode
from msgspec.structs import replace

from otel_trajectory.dialects.frameworks import registry
from otel_trajectory.folding.steps.pairing import Pairing
from otel_trajectory.folding.termination import Outcome, StopEvidence, outcome_of, track_approval
from otel_trajectory.folding.tree.attempts import attempts_in
from otel_trajectory.folding.tree.collect import collect
from otel_trajectory.folding.tree.evidence import mark_structured_answer
from otel_trajectory.folding.tree.nodes import AgentScope
from otel_trajectory.folding.tree.parents import arrange
from otel_trajectory.folding.tree.scopes import within
from otel_trajectory.folding.tree.subagents import find_unmarked_agents
from otel_trajectory.model.json_values import to_text
from otel_trajectory.model.record import Message, Prompt, Record, Stop, ToolCall, ToolDefinition

MAX_CONTENT_LENGTH = 2000

# Each sort of record has its own limit, so that a burst of one sort cannot push out the last of another.
_LIMITS = {
    "model": 4,
    "above_model": 24,
    "tool": 8,
    "event": 4,
    "content": 8,
    "agent": 8,
    "run": 4,
    "ending": 8,
    "other": 12,
}
_MAX_PENDING_APPROVALS = 8
_MAX_RESULTS = 8
_ATTEMPT = "attempt"
_ANSWERED = Message("assistant")
_CALLED_TOOLS = Message("assistant", calls=(ToolCall("tool"),))


class LastTurns:
    """A bounded number of an attempt's latest records."""

    def __init__(self) -> None:
        self._kept: dict[str, deque[Record]] = {}
        self._pending_approvals: dict[str | None, Record] = {}
        self._model_calls: dict[str, int] = {}
        self._run = Record("run", "", "", attempt_id=_ATTEMPT)

    def add(self, record: Record, model_calls: int = 0) -> None:
        """Keep a `shortened` record. `model_calls` is the number that were made directly below its span."""
        sort: str = record.kind
        if sort == "start":
            self._run.trace_id, self._run.span_id = record.trace_id, record.parent_id or ""
            return
        if sort != "model":
            if model_calls:
                sort = "above_model"
            elif record.ending is not None:
                sort = "ending"
            elif sort not in _LIMITS:
                sort = "other"
        if sort not in self._kept:
            self._kept[sort] = deque(maxlen=_LIMITS[sort])
        self._kept[sort].append(record)
        if record.max_turns:
            self._model_calls = {record.span_id: model_calls}
        pending = self._pending_approvals
        if pending or record.event is not None:
            track_approval(pending, record)
            if len(pending) > _MAX_PENDING_APPROVALS:
                del pending[next(iter(pending))]

    def termination(
        self, answer: str | None, *, sees_tools: bool, has_outstanding_requests: bool, is_out_of_steps: bool
    ) -> Stop:
        """What the fold infers if the attempt ends now, with this answer and with no reason declared."""
        records = self._records()
        end = max((record.end for record in records), default=0)
        run = replace(self._run, end=end, answer=answer)
        scopes = attempts_in(arrange(collect([run, *records]).nodes))
        for scope in scopes:
            mark_structured_answer(scope)
            find_unmarked_agents(scope)
            scopes += within(scope)
        # A request may lack its span only because the turn had more calls than are kept.
        has_all_calls = len(self._kept.get("tool", ())) < _LIMITS["tool"]
        may_be_unrun = sees_tools and (has_all_calls or has_outstanding_requests)
        outcomes: dict[AgentScope, Outcome] = {}
        for scope in reversed(scopes):
            [left] = Pairing([scope]).left
            known = StopEvidence(
                is_silent=False,
                is_paused=left == "paused",
                left_calls_unrun=may_be_unrun and left == "unrun",
                is_out_of_steps=is_out_of_steps and scope is scopes[0],
                outcomes=outcomes,
                model_calls=self._model_calls,
            )
            outcomes[scope] = outcome_of(scope, known)
        return outcomes[scopes[0]].ending or Stop("unknown")

    def _records(self) -> list[Record]:
        # Each collection is copied in one step, as another thread may be adding a span that ended late.
        kept = {sort: list(records) for sort, records in self._kept.copy().items()}
        models = kept.get("model", [])
        since = min(model.start for model in models) if len(models) == _LIMITS["model"] else 0
        recent = [record for records in kept.values() for record in records if record.end >= since]
        return recent + [record for record in self._pending_approvals.copy().values() if record not in recent]


def shortened(record: Record) -> Record:
    """A copy of a record with no large content, stamped as part of the one attempt that `LastTurns` folds."""
    copy = replace(record)
    copy.attempt_id, copy.subrun_id, copy.attributes, copy.task = _ATTEMPT, None, None, None
    if record.prompt is not None:
        copy.prompt = (
            _results_in(record.prompt) if record.kind == "group" else _outline_of(record.prompt, record.reply)
        )
    if record.reply is not None:
        copy.reply = _short_message(record.reply)
    if record.call is not None:
        copy.call = _short_call(record.call)
    if record.result is not None:
        copy.result = _short_value(record.result)
    if record.answer is not None:
        copy.answer = record.answer[:MAX_CONTENT_LENGTH]
    if record.failure or record.ending or record.event:
        copy.failure, copy.ending, copy.event = map(_brief, (record.failure, record.ending, record.event))
    return copy


def _brief(part: Any) -> Any:
    """A long message is dropped whole: it may go on the run's span, and half a secret escapes redaction."""
    is_long = part is not None and len(part.message or "") > MAX_CONTENT_LENGTH
    return replace(part, message=None) if is_long else part


def _outline_of(prompt: Prompt, reply: Message | None) -> Prompt:
    """The opening, which tells conversations apart; whether the model last called tools; the last message."""
    messages = prompt.messages
    outline: tuple[Message, ...] = (_short_message(messages[0]),) if messages else ()
    for position in range(len(messages) - 1, 0, -1):
        if messages[position].role == "assistant":
            outline += (_CALLED_TOOLS if messages[position].calls else _ANSWERED,)
            break
    if len(messages) > 1 and messages[-1].role != "assistant":
        outline += (_short_message(messages[-1]),)
    tools = prompt.tools and _builtin_tools(prompt.tools, reply)
    return Prompt(prompt.system and prompt.system[:MAX_CONTENT_LENGTH], tools, outline)


def _builtin_tools(tools: tuple[ToolDefinition, ...], reply: Message | None) -> tuple[ToolDefinition, ...]:
    """The definitions that tell a framework's handoff or answer tool from a user's tool of the same name."""
    if reply is not None and not any(registry.purpose_by_name(call.name) for call in reply.calls):
        return ()
    return tuple(
        ToolDefinition(tool.name, _short_value(tool.description), _short_value(tool.parameters))
        for tool in tools
        if registry.purpose_by_name(tool.name)
    )


def _results_in(prompt: Prompt) -> Prompt:
    """Where tools have no spans, a group may report their results."""
    results = [message for message in prompt.messages[-_MAX_RESULTS:] if message.role == "tool"]
    return Prompt(messages=tuple(map(_short_message, results)))


def _short_message(message: Message) -> Message:
    text = message.text and message.text[:MAX_CONTENT_LENGTH]
    calls = message.calls and tuple(map(_short_call, message.calls))
    hosted = message.hosted and tuple(map(_short_message, message.hosted))
    return Message(message.role, text, None, calls, message.call_id, denied=message.denied, hosted=hosted)


def _short_call(call: ToolCall) -> ToolCall:
    return ToolCall(call.name, _short_value(call.arguments), call.id, purpose=call.purpose)


def _short_value(value: Any) -> Any:
    """A small value unchanged, and the beginning of a large one's text, so that equal values stay equal."""
    if type(value) is not str and len(encode(value, enc_hook=str)) <= MAX_CONTENT_LENGTH:
        return value
    return to_text(value, indent=0)[:MAX_CONTENT_LENGTH]
