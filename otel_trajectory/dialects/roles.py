"""Gives a record its kind, and reads the attributes that all dialects share for that kind."""

from __future__ import annotations

from typing import Any

from otel_trajectory import semconv
from otel_trajectory.dialects.messages import read_messages
from otel_trajectory.dialects.native import user_attributes
from otel_trajectory.dialects.parameters import parameters_in
from otel_trajectory.dialects.stops import finish_reason
from otel_trajectory.dialects.tokens import read_tokens
from otel_trajectory.dialects.values import (
    amount,
    content,
    first,
    flag,
    mapping,
    message_text,
    numbered,
    parse,
    text,
)
from otel_trajectory.model.record import Event, Record, ToolCall
from otel_trajectory.model.span import Attributes, Span

_TASK_KEYS = ("task", "input", "query", "question", "prompt", "request", "user_msg", "message")
_ANSWER_KEYS = ("final_output", "output", "answer", "raw", "result", "response", "content", "text")
_FINISH_KEYS = ("gen_ai.response.finish_reason", "anthropic.message.stop_reason")
_TOTAL_COST_KEYS = ("gen_ai.usage.cost", "llm.cost.total", "gen_ai.cost.total_cost", "litellm.cost.total")
_PARTIAL_COST_KEYS = ("gen_ai.usage.input_cost", "gen_ai.usage.output_cost")
_CACHE_HIT = "litellm.cache_hit"
_COST_KEYS = (semconv.COST_USD, _CACHE_HIT, *_TOTAL_COST_KEYS, *_PARTIAL_COST_KEYS)
_BLOCKED = ("block", "blocked", "deny", "denied", "fail", "failed", "escalate")
_ALLOWED = ("allow", "allowed", "pass", "passed", "modify", "warn")


def as_model(span: Span, record: Record) -> None:
    """Make the record a model call, and read its GenAI attributes other than content."""
    attributes = span.attributes
    get = attributes.get
    record.kind, record.source = "model", span.scope
    record.requested_model = text(get(semconv.REQUEST_MODEL))
    record.model = text(get(semconv.RESPONSE_MODEL))
    record.provider = text(get(semconv.PROVIDER) or get("gen_ai.system"))
    record.response_id = text(get(semconv.RESPONSE_ID))
    record.conversation_id = text(get(semconv.CONVERSATION_ID))
    record.finish_reason = finish_reason(get(semconv.FINISH_REASONS) or first(attributes, *_FINISH_KEYS))
    record.tokens, record.parameters = read_tokens(attributes), parameters_in(attributes)
    if not attributes.keys().isdisjoint(_COST_KEYS):
        _read_cost(attributes, record)


def _read_cost(attributes: Attributes, record: Record) -> None:
    """A producer's figure of nothing means that it knows no price, unless the reply came from its cache."""
    get = attributes.get
    record.cost_usd = 0.0 if flag(get(_CACHE_HIT)) else amount(get(semconv.COST_USD))
    parts = (amount(get(key)) or 0 for key in _PARTIAL_COST_KEYS)
    record.estimated_cost_usd = amount(first(attributes, *_TOTAL_COST_KEYS)) or sum(parts) or None


def as_embedding(span: Span, record: Record, name: str = "embeddings") -> None:
    """Make the record a cost event, since an embedding, or a call such as speech, decides nothing."""
    as_model(span, record)
    record.kind, record.name, record.event = "event", name, Event("cost")


def as_agent(span: Span, record: Record, name: object) -> None:
    attributes = span.attributes
    record.kind, record.name = "agent", text(name)
    record.conversation_id = text(first(attributes, semconv.CONVERSATION_ID, "session.id"))
    record.requested_model = text(attributes.get(semconv.REQUEST_MODEL))
    record.provider = text(attributes.get(semconv.PROVIDER))
    record.tokens = read_tokens(attributes)
    record.attributes = user_attributes(attributes)
    if user := text(attributes.get("user.id")):
        record.attributes = {"user.id": user, **(record.attributes or {})}


def as_tool(span: Span, record: Record, call: ToolCall) -> None:
    record.kind, record.source, record.call = "tool", span.scope, call


def as_retrieval(span: Span, record: Record, source: object, query: Any, documents: Any) -> None:
    arguments = None if query is None else {"query": content(query)}
    as_tool(span, record, ToolCall(text(source) or span.name or "retrieval", arguments, purpose="retrieval"))
    record.result = content(documents)


def as_guardrail(span: Span, record: Record, name: object, verdict: object, reason: object = None) -> None:
    """Make the record a guardrail event. `verdict` is whether it allowed the content, or a word for that."""
    word = verdict.lower() if isinstance(verdict, str) else None
    allowed = verdict if isinstance(verdict, bool) else None
    if word in _ALLOWED or word in _BLOCKED:
        allowed = word in _ALLOWED
    if record.ending is not None and record.ending.cause == "guardrail":
        allowed, record.failure = False, None
    record.kind, record.name = "event", text(name) or span.name
    record.event = Event("guardrail", message_text(reason), allowed)


def as_infrastructure(record: Record) -> None:
    """Keep only the place in the tree of a span that looked like a call and is none."""
    record.kind = "skeleton"
    record.call = record.result = record.prompt = record.reply = None


def read_input_and_output(record: Record, given: Any, returned: Any) -> None:
    """Read the task and the answer from an agent's or a chain's input and output, if they are text."""
    record.task = record.task or _find_task(_decoded(given))
    record.answer = record.answer or _find_answer(_decoded(returned))


def _decoded(value: Any) -> Any:
    return parse(value, value) if isinstance(value, str) and value.startswith(("{", "[", '"')) else value


def _find_task(value: Any) -> str | None:
    if isinstance(value, dict):
        value = _decoded(first(value, "inputs", "input_args")) or mapping(value.get("kwargs")) or value
    if isinstance(value, dict):
        value = first(value, "messages", *_TASK_KEYS) or next(iter(numbered(value.get("args"))), None)
    if isinstance(value, list):
        asked = [message.text for message in read_messages(value) if message.role == "user"]
        value = asked[-1] if asked else None
    return message_text(value) if isinstance(value, str) else None


def _find_answer(value: Any) -> str | None:
    if isinstance(value, dict):
        value = value.get("outputs", value)
    if isinstance(value, dict) and isinstance(value.get("messages"), list):
        last = read_messages(value["messages"][-1:])
        return last[-1].text if last and last[-1].role == "assistant" and not last[-1].calls else None
    if isinstance(value, dict):
        value = first(value, *_ANSWER_KEYS)
    return message_text(value) if isinstance(value, str) else None
