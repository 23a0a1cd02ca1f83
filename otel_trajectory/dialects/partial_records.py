"""Makes a run of a coding agent's events, which may have no trace and each tell only part of a call.

Every event gives partial records, under a partial agent that stands for its prompt. Ids are digests, so an
event that is sent twice counts once. The fold joins the parts of a call to each other, and to its span.
"""

from __future__ import annotations

import hashlib
from typing import Any, Literal

from msgspec.structs import replace

from otel_trajectory.dialects.values import amount, message_text, text
from otel_trajectory.model.record import Event, Record, RecordKind, ToolCall
from otel_trajectory.model.span import Log

_HIDDEN = ("<REDACTED>", "[REDACTED]")


def derived_id(*parts: object, digits: int = 16) -> str:
    return hashlib.blake2b(ascii(parts).encode(), digest_size=digits // 2).hexdigest()


def captured(value: Any) -> str | None:
    """Text, unless it is the placeholder for content that the agent was not told to capture."""
    return None if value in _HIDDEN else message_text(value)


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
