"""Makes a run of a coding agent's events, which may have no trace and each tell only part of a call.

Every event gives partial records, under a partial agent that stands for its prompt. Ids are digests, so an
event that is sent twice counts once. The fold joins the parts of a call to each other, and to its span.
"""

from __future__ import annotations

import hashlib
from bisect import bisect_right, insort
from collections.abc import Collection
from operator import itemgetter
from typing import Any, Literal

from msgspec.structs import replace

from otel_trajectory.dialects.values import MAX_NAME_LENGTH, amount, message_text, text
from otel_trajectory.model.record import Event, Record, RecordKind, ToolCall
from otel_trajectory.model.span import Log

_HIDDEN = ("<REDACTED>", "[REDACTED]")
_CONVERSATION = "conversation.id"
_CONVERSATIONS_KEPT, _PROMPTS_KEPT = 2048, 256


def derived_id(*parts: object, digits: int = 16) -> str:
    return hashlib.blake2b(ascii(parts).encode(), digest_size=digits // 2).hexdigest()


def captured(value: Any) -> str | None:
    """Text, unless it is the placeholder for content that the agent was not told to capture."""
    return None if value in _HIDDEN else message_text(value)


class PromptTraces:
    """Gives each event that has no trace the trace of its conversation's latest prompt.

    This is for an agent whose events name their conversation and not their prompt. It remembers prompts
    between batches, so an event whose prompt it has not seen is left as it is.
    """

    def __init__(self, prompt_events: Collection[str]) -> None:
        self._names = prompt_events
        self._prompts: dict[str, list[tuple[int, str, str]]] = {}  # times, trace ids and span ids, in order

    def placed(self, logs: list[Log]) -> list[Log]:
        for log in logs:
            if _CONVERSATION in log.attributes and text(log.attributes.get("event.name")) in self._names:
                self._note(log)
        return [log if log.trace_id else self._in_trace(log) for log in logs] if self._prompts else logs

    def _note(self, prompt: Log) -> None:
        key = _conversation_of(prompt)
        known = self._prompts[key] = self._prompts.pop(key, [])  # the least recent goes first
        trace_id = prompt.trace_id or derived_id(key, prompt.time, digits=32)
        insort(known, (prompt.time, trace_id, prompt.span_id or ""))
        del known[:-_PROMPTS_KEPT]
        if len(self._prompts) > _CONVERSATIONS_KEPT:
            del self._prompts[next(iter(self._prompts))]

    def _in_trace(self, log: Log) -> Log:
        known = self._prompts.get(_conversation_of(log), []) if _CONVERSATION in log.attributes else []
        if not (begun := bisect_right(known, log.time, key=itemgetter(0))):
            return log
        _, trace_id, span_id = known[begun - 1]
        return replace(log, trace_id=trace_id, span_id=span_id or None)


def _conversation_of(log: Log) -> str:
    return str(log.attributes[_CONVERSATION])[:MAX_NAME_LENGTH]


class PartialRecords:
    """Collects the records of one event.

    `prompt_id` is what the events of one run share. They keep the event's trace, if it has one.
    """

    def __init__(self, log: Log, agent: str, prompt_id: str, conversation_id: object) -> None:
        duration = amount(log.attributes.get("duration_ms")) or 0
        self._log = log
        self.records: list[Record] = []
        self.agent = Record(
            "agent",
            log.trace_id or derived_id(agent, prompt_id, digits=32),
            derived_id(agent, prompt_id),
            log.span_id if log.trace_id else None,
            start=max(log.time - int(duration * 1e6), 0),
            end=log.time,
            source=log.scope,
            partial=True,
            name=agent,
            conversation_id=text(conversation_id),
        )
        self._inner = self.agent

    def with_agents(self) -> list[Record]:
        """The records and the agents above them."""
        inner = [self._inner] if self._inner is not self.agent else []
        return [self.agent, *inner, *self.records] if self.records or self.agent.task else []

    def enter_subagent(self, name: str, *key: object) -> Record:
        """Put the following records under a sub-agent, of which there is one for each name and key."""
        span_id = derived_id(self.agent.span_id, name, *key)
        self._inner = replace(self.agent, span_id=span_id, parent_id=self.agent.span_id, name=name)
        return self._inner

    def add(self, kind: RecordKind, **fields: Any) -> Record:
        log = self._log
        own_id = derived_id(log.time, kind, log.attributes.get("event.sequence"), log.scope, fields)
        placed = {"span_id": own_id, "parent_id": self._inner.span_id, "name": None}
        self.records.append(replace(self.agent, kind=kind, **{**placed, "task": None, **fields}))
        return self.records[-1]

    def add_decision(self, call: ToolCall, allowed: bool, by: str | None, *, is_automatic: bool) -> Record:
        """Add the call that was decided on and, unless a setting allowed it, the decision as an approval."""
        if not (allowed and is_automatic):
            decision: Literal["granted", "denied"] = "granted" if allowed else "denied"
            event = Event("approval", decision=decision, by=by, call_id=call.id)
            self.add("event", name=call.name, event=event, start=max(self.agent.start - 1, 0))
        return self.add("tool", call=call, status="unfinished" if allowed else "not_run")

    def add_compaction(self, before: object = None, after: object = None) -> None:
        sizes = {"tokens_before": amount(before), "tokens_after": amount(after)}
        counted = {name: int(size) for name, size in sizes.items() if size is not None}
        self.add("event", name="compaction", event=Event("event"), attributes=counted or None)
