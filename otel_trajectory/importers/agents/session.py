"""Turns what happened in an agent's session into records, as it is read: a run for each prompt.

Ids come from the file's own, so reading a file again, or after it has grown, repeats no step. A sub-agent
has a trace of its own, whose root its caller writes. So their files may be read in any order.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from otel_trajectory import semconv
from otel_trajectory.dialects import hosted
from otel_trajectory.dialects.frameworks import registry
from otel_trajectory.dialects.messages import merge_reply
from otel_trajectory.dialects.stops import finish_reason
from otel_trajectory.dialects.tools import read_result
from otel_trajectory.dialects.values import amount, bounded_run_id, message_text, plain, text
from otel_trajectory.importers.agents.context import LEFT_OUT, Context
from otel_trajectory.importers.values import derived_id
from otel_trajectory.model.json_values import Json, to_text
from otel_trajectory.model.record import Event, Failure, Feedback, Message, Record, RecordKind, Stop, Tokens
from otel_trajectory.model.span import Batch, Link, Span
from otel_trajectory.otlp.ids import SPAN_ID_DIGITS, TRACE_ID_DIGITS, nanoseconds_in

UNCOUNTED_SUMMARY = ("no_usage", "The call that wrote a summary is not in the file, so usage is incomplete.")
_CALLER_ID = "c" * SPAN_ID_DIGITS
_UUID_DIGITS = 32


class Session:
    """One agent's part of a conversation. Its records go to `out` once nothing can change them."""

    def __init__(self, out: Batch, agent: str, conversation_id: str | None, sub_agent_id: str | None = None):
        self.agent, self.conversation_id = agent, conversation_id
        self.model: str | None = None
        self.provider: str | None = None
        self.parameters: Json | None = None
        self.attributes: Json = {}
        self.context = Context()
        self.run: Record | None = None
        self.last_reply: Record | None = None
        self._out, self._sub_agent_id = out, sub_agent_id
        self._now = self._waiting_since = self._events = 0
        self._start: Record | None = None
        self._reply_key: object = None
        self._calls: dict[str | None, list[Record]] = {}
        self._after_reply: list[Message] = []
        self._between_runs: list[Record] = []

    @property
    def is_sub_agent(self) -> bool:
        return self._sub_agent_id is not None

    @property
    def has_answered(self) -> bool:
        """Whether the run's last model call asked for no tool, so that nothing more is expected."""
        last = self.last_reply
        return (
            last is not None and last.finish_reason != "tool_call" and not (last.reply and last.reply.calls)
        )

    def at(self, time: object) -> None:
        """Move the clock to the time of the entry that is being read, but never back."""
        self._now = max(nanoseconds_in(time) or 0, self._now + 1)

    def prompt(self, key: str, task: str | None) -> None:
        """Begin a run. `key` is the file's own id for it. A sub-agent has one run for all its prompts."""
        if self._sub_agent_id and self.run:
            self.say(task)
            return
        self.end_run()
        is_unique = len(key) >= _UUID_DIGITS or not self.conversation_id
        run_id = bounded_run_id(key if is_unique else f"{self.conversation_id}-{key}")
        trace_id = _trace_id(self._sub_agent_id or run_id)
        run = self.run = Record(
            "run", trace_id, trace_id[SPAN_ID_DIGITS:], start=self._tick(), name=self.agent
        )
        if self._sub_agent_id:
            run.parent_id = _CALLER_ID
        else:
            run.run_id, run.attempt_id = run_id, trace_id[:SPAN_ID_DIGITS]
        self._events = 0
        start = self._start = self._record("start", "", name=self.agent, conversation_id=self.conversation_id)
        self._waiting_since = start.end
        start.task, start.attributes = message_text(task), plain(self.attributes) or None
        self._out.records.append(start)
        self.context.begin_run()
        if not self.context.is_whole:
            self._out.records.append(self._record("gap", "history", gaps=(LEFT_OUT,)))
        for waiting in self._between_runs:
            self._add_event(waiting)
        self._between_runs = []
        self.show(Message("user", start.task))

    def say(self, words: str | None) -> None:
        """Add what the user said while the agent was working. In a run that has no task, it is the task."""
        if self.run and self._start and self._start.task is None:
            self._start = replace(self._start, task=message_text(words))
            self._out.records.append(self._start)
        else:
            self._add_event(Record("event", "", "", event=Event("user", message_text(words))))
        self.show(Message("user", message_text(words)))

    def show(self, message: Message) -> None:
        """Add a message that the model is sent and that is no step, such as the agent's own reminder."""
        if message.role == "tool" or message.text:
            if self._reply_key is None:
                self.context.add(message)
            else:
                self._after_reply.append(message)

    def restate_input(self, kept: int, messages: Iterable[Message]) -> None:
        """Say what the next call is sent, where a file has that: the last call's first `kept`, then these."""
        self._close_reply()
        self.context.replace(messages, kept)

    def reply(self, key: object, piece: Message | None = None, finish: object = None) -> Record:
        """Add a model call, or a further piece of the last if it has the same `key`."""
        if self.run is None:
            self.prompt(to_text(key), None)
        if key != self._reply_key or self.last_reply is None:
            if self.run and piece:  # it has gone on after all
                self.run.ending = self.run.answer = None
            self._close_reply()
            self._reply_key, self.last_reply = key, self._record("model", key, source=semconv.SCOPE)
            self.last_reply.start = min(self._waiting_since + 1, self.last_reply.start)
            self.last_reply.prompt = self.context.prompt(self.last_reply.span_id)
            self.last_reply.requested_model, self.last_reply.provider = self.model, self.provider
            self.last_reply.parameters = plain(self.parameters) or None
            self._calls = {call_id: calls for call_id, calls in self._calls.items() if calls and call_id}
        record = self.last_reply
        record.end = self._waiting_since = self._tick()
        record.finish_reason = finish_reason(finish) or record.finish_reason
        if piece:
            asked = len(record.reply.calls) if record.reply else 0
            record.reply = merge_reply(filter(None, [record.reply, piece]))
            for number, call in enumerate(piece.calls, asked):
                self._tick()  # a decision on the call goes here
                tool = self._record("tool", [key, number], call=call, source=semconv.SCOPE)
                self._calls.setdefault(call.id, []).append(tool)
        return record

    def spend(self, tokens: Tokens | None, cost: object = None) -> None:
        """Give the last model call its usage, and the cost that the agent worked out."""
        if self.last_reply:
            self.last_reply.tokens, self.last_reply.estimated_cost_usd = tokens, amount(cost) or None

    def fail(self, key: object, message: str | None, kind: object = None) -> None:
        """Add a model call that failed."""
        record = self.reply(key)
        record.failure = Failure(text(kind), message_text(message))
        record.ending = registry.stop_for_runtime_error(record.failure.type, record.failure.message)

    def result(
        self, call_id: object, value: Any, failed: bool | None = None, *, denied: bool = False
    ) -> Record | None:
        """Add a call's result. If the file does not say whether it `failed`, the result's look decides."""
        waiting = self._calls.get(text(call_id))
        if not waiting or not (call := (record := waiting.pop(0)).call):
            return None
        read_result(record, value)
        record.end = self._waiting_since = self._tick()
        record.silent, record.ending, denied = False, None, denied or record.ending is not None
        if denied or failed is not None:
            record.status = "not_run" if denied else "failed" if failed else "ok"
            said = record.result if isinstance(record.result, str) else None
            record.failure = Failure(None, said or None) if record.status == "failed" else None
        self._out.records.append(record)
        self.show(Message("tool", call_id=call.id, result=record.result))
        return record

    def decide(self, call_id: object, granted: bool, by: object = None) -> None:
        """Add the decision on a call that needed permission. It must come before the call's result."""
        for tool in self._calls.get(text(call_id), ())[:1]:
            event = Event("approval", None, None, "granted" if granted else "denied", text(by), text(call_id))
            record = self._record(
                "event", ["decision", tool.span_id], event=event, name=tool.call and tool.call.name
            )
            record.start = record.end = tool.start - 1
            self._out.records.append(record)

    def delegate(self, call_id: object, sub_agent_id: str) -> None:
        """Put a sub-agent's run under the call that started it. It must come before the call's result."""
        for tool in self._calls.get(text(call_id), ())[:1]:
            ids = {semconv.RUN_ID: tool.run_id} if tool.run_id else {}
            root = Span(_trace_id(sub_agent_id), _CALLER_ID, None, "sub-agent", tool.start, tool.start, ids)
            root.links = (Link(tool.trace_id, tool.span_id),)
            self._out.spans.append(root)

    def compact(self, context: Iterable[Message], *, is_counted: bool) -> None:
        """Replace the context with a summary. `is_counted` is whether the file has the cost of writing it."""
        self._close_reply()
        self.context.replace(context)
        event = Event("event", "The conversation so far was replaced by a summary.")
        self._add_event(Record("event", "", "", name="compaction", event=event))
        if not is_counted:
            self._add_event(Record("gap", "", "", gaps=(UNCOUNTED_SUMMARY,)))

    def stop(self, ending: Stop, answer: str | None = None) -> None:
        """Say how the run ended."""
        if self.run:
            self.run.ending = Stop(ending.reason, ending.cause, message_text(ending.message), declared=True)
            self.run.answer, self._waiting_since = message_text(answer), self._tick()

    def label(self, name: str, value: Any, feedback: Feedback | None = None) -> None:
        if run := self.run:
            label = Record(
                "label", run.trace_id, run.span_id, None, self._tick(), self._now, run_id=run.run_id
            )
            label.name, label.result, label.feedback = name, plain(value), feedback
            self._out.records.append(label)

    def end_run(self, *, if_over: bool = False) -> None:
        """Write what is left of the run. With `if_over`, one that stops in mid-turn is left running."""
        self._close_reply()
        if (run := self.run) and (run.ending or self.has_answered or self.is_sub_agent or not if_over):
            run.end = self._waiting_since + 1
            self._out.records.append(run)
        self.run, self.last_reply, self._calls = None, None, {}

    def close(self) -> None:
        """Call this at the end of the file, which may yet grow."""
        self.end_run(if_over=True)

    def _close_reply(self) -> None:
        if self._reply_key is not None and (record := self.last_reply):
            if record.reply and record.tokens:
                hosted.count_searches(record.reply, record.tokens)
            self._out.records.append(record)
            for message in filter(None, [record.reply, *self._after_reply]):
                self.context.add(message)
        self._reply_key, self._after_reply = None, []

    def _add_event(self, event: Record) -> None:
        if self.run is None:
            self._between_runs.append(event)
            return
        self._events += 1
        record = self._record(event.kind, self._events, name=event.name, event=event.event, gaps=event.gaps)
        self._waiting_since = record.end
        self._out.records.append(record)

    def _record(self, kind: RecordKind, key: object, **fields: Any) -> Record:
        run = self.run
        assert run is not None
        span_id, now = derived_id(SPAN_ID_DIGITS, run.trace_id, kind, key), self._tick()
        record = Record(kind, run.trace_id, span_id, run.span_id, now, now, **fields)
        record.run_id, record.attempt_id = run.run_id, run.attempt_id
        return record

    def _tick(self) -> int:
        self._now += 1
        return self._now


def _trace_id(key: str) -> str:
    return derived_id(TRACE_ID_DIGITS, "session", key)
