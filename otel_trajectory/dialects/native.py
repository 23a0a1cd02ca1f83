"""Our own conventions: the run, its start and heartbeats, and the steps that GenAI has no name for."""

from __future__ import annotations

from typing import Any, get_args, get_type_hints

from otel_trajectory import semconv
from otel_trajectory.dialects.labels import read_label
from otel_trajectory.dialects.messages import read_messages
from otel_trajectory.dialects.prompts import prompt_of
from otel_trajectory.dialects.tokens import read_tokens
from otel_trajectory.dialects.tools import tool_call
from otel_trajectory.dialects.values import (
    add_gap,
    amount,
    content,
    count,
    flag,
    message_text,
    plain,
    structure,
    text,
    time_of,
)
from otel_trajectory.model.record import Budget, Event, Record, Stop
from otel_trajectory.model.span import Attributes, Span

_REASONS = get_args(get_type_hints(Stop)["reason"])
_EVENT_KINDS = get_args(get_type_hints(Event)["kind"])
_DECISIONS = ("requested", "granted", "denied")


def read(span: Span, record: Record) -> None:
    attributes = span.attributes
    match attributes[semconv.KIND]:
        case semconv.KIND_RUN:
            record.kind = "run"
            _read_goal(attributes, record)
            _read_stop(attributes, record)
            record.tokens, record.cost_usd = read_tokens(attributes), amount(attributes.get(semconv.COST_USD))
        case semconv.KIND_START:
            record.kind = "start"
            _read_goal(attributes, record)
        case semconv.KIND_HEARTBEAT:
            record.kind = "heartbeat"
            _read_stop(attributes, record)
        case semconv.KIND_TOOL_START:
            record.kind, record.source = "tool_start", span.scope
            read_call(span, record, attributes.get(semconv.TOOL_ARGUMENTS))
        case semconv.KIND_GAP:
            record.kind = "gap"
            kind = text(attributes.get(semconv.EVENT_NAME)) or "lost"
            add_gap(record, (kind, text(attributes.get(semconv.EVENT_MESSAGE)) or "Some records were lost."))
        case semconv.KIND_LABEL:
            if not read_label(attributes, record):
                record.kind = "skeleton"
        case kind:
            _read_event(span, record, kind if kind in _EVENT_KINDS else "event")


def read_call(span: Span, record: Record, arguments: Any) -> None:
    attributes = span.attributes
    name = attributes.get(semconv.TOOL_NAME) or span.name.removeprefix("execute_tool").strip()
    call_id = attributes.get(semconv.TOOL_CALL_ID)
    record.call = tool_call(name, arguments, call_id, always_json=span.scope == semconv.SCOPE)
    record.call.irreversible = (
        record.kind == "tool_start" or flag(attributes.get(semconv.IRREVERSIBLE)) is True
    )


def read_freshness(attributes: Attributes, record: Record) -> None:
    record.max_age = amount(attributes.get(semconv.DATA_MAX_AGE))
    record.as_of = time_of(attributes.get(semconv.DATA_AS_OF))
    if record.as_of is None and semconv.DATA_AS_OF in attributes:
        add_gap(record, ("unreadable", f"{semconv.DATA_AS_OF} is not an RFC 3339 time."))


def user_attributes(attributes: Attributes) -> dict[str, Any] | None:
    prefix = semconv.ATTRIBUTE_PREFIX
    return {
        key[len(prefix) :]: plain(value) for key, value in attributes.items() if key.startswith(prefix)
    } or None


def _read_goal(attributes: Attributes, record: Record) -> None:
    get = attributes.get
    record.name = text(get(semconv.AGENT_NAME))
    record.task = message_text(get(semconv.TASK))
    record.conversation_id = text(get(semconv.CONVERSATION_ID))
    record.attributes = user_attributes(attributes)
    record.replay_of, record.started_by_run = text(get(semconv.REPLAY_OF)), text(get(semconv.STARTED_BY_RUN))
    history = read_messages(structure(get(semconv.INPUT_MESSAGES), record))
    record.prompt = prompt_of(history, get(semconv.SYSTEM_INSTRUCTIONS), get(semconv.TOOL_DEFINITIONS))
    budget = Budget(
        steps=count(get(semconv.BUDGET_STEPS)),
        tokens=count(get(semconv.BUDGET_TOKENS)),
        cost_usd=amount(get(semconv.BUDGET_COST_USD)),
        seconds=amount(get(semconv.BUDGET_SECONDS)),
    )
    record.budget = budget if budget != Budget() else None
    record.parent_subrun_id = text(get(semconv.PARENT_SUBRUN_ID))
    record.handoff = flag(get(semconv.HANDOFF)) is True
    trace_id, span_id = text(get(semconv.PARENT_TRACE_ID)), text(get(semconv.PARENT_SPAN_ID))
    if trace_id and span_id:
        record.called_from = (trace_id.lower().zfill(32), span_id.lower().zfill(16))


def _read_stop(attributes: Attributes, record: Record) -> None:
    record.answer = message_text(attributes.get(semconv.ANSWER))
    reason: Any = attributes.get(semconv.TERMINATION_REASON)
    if flag(attributes.get(semconv.TERMINATION_PROVISIONAL)):
        record.failure = record.ending = None
    elif reason in _REASONS:
        record.ending = Stop(
            reason,
            text(attributes.get(semconv.TERMINATION_CAUSE)),
            message_text(attributes.get(semconv.TERMINATION_MESSAGE)),
            declared=attributes.get(semconv.TERMINATION_SOURCE) != "inferred",
        )


def _read_event(span: Span, record: Record, kind: Any) -> None:
    get = span.attributes.get
    decision = get(semconv.EVENT_DECISION)
    record.kind = "event"
    record.name = text(get(semconv.EVENT_NAME))
    record.event = Event(
        kind,
        message_text(get(semconv.EVENT_MESSAGE)),
        flag(get(semconv.EVENT_ALLOWED)),
        decision if decision in _DECISIONS else None,
        text(get(semconv.EVENT_BY)),
        text(get(semconv.TOOL_CALL_ID)),
    )
    record.cost_usd = amount(get(semconv.COST_USD))
    record.result = content(get(semconv.TOOL_RESULT), always_json=span.scope == semconv.SCOPE)
    record.attributes = user_attributes(span.attributes)
    read_freshness(span.attributes, record)
