"""What only one producer does, and no general rule can tell. Each quirk amends a record already read."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache

from otel_trajectory.dialects import roles
from otel_trajectory.dialects.endings import AWAITING_APPROVAL, finish_reason
from otel_trajectory.dialects.messages import read_messages, read_reply
from otel_trajectory.dialects.prompts import prompt_of
from otel_trajectory.dialects.tokens import tokens_in_response
from otel_trajectory.dialects.values import as_text, count, mapping, structure, text
from otel_trajectory.model.record import Record, ToolCall
from otel_trajectory.model.span import Span

Quirk = Callable[[Span, Record], None]


def _pydantic_ai(span: Span, record: Record) -> None:
    attributes = span.attributes
    if record.kind in ("skeleton", "model") and "agent_name" in attributes:  # before it named operations
        roles.as_agent(span, record, attributes["agent_name"])
    if record.kind == "agent":
        output = attributes.get("final_result")
        if mapping(output).keys() >= {"calls", "approvals"}:
            record.ending = AWAITING_APPROVAL
        else:
            record.answer = as_text(output)


def _google_adk(span: Span, record: Record) -> None:
    if record.kind == "tool" and record.call is not None:
        if record.call.name.startswith("(merged"):  # a summary of parallel calls that have their own spans
            _discard(record)
        elif isinstance(record.result, dict) and record.result.keys() == {"result"}:
            record.result = record.result["result"]
            record.returned_null = record.result is None
    elif span.name == "call_llm":
        refused = record.ending is not None and record.ending.reason == "budget_exhausted"
        if record.kind == "skeleton" and not refused:
            roles.as_model(span, record)
        if record.kind == "model":
            _read_adk_exchange(span, record)


def _read_adk_exchange(span: Span, record: Record) -> None:
    request = mapping(structure(span.attributes.get("gcp.vertex.agent.llm_request"), record))
    response = mapping(structure(span.attributes.get("gcp.vertex.agent.llm_response"), record))
    config = mapping(request.get("config"))
    messages = read_messages(request.get("contents"))
    record.prompt = (
        prompt_of(messages, config.get("system_instruction"), config.get("tools")) or record.prompt
    )
    record.reply = read_reply(response.get("content")) or record.reply
    record.finish_reason = record.finish_reason or finish_reason(response.get("finish_reason"))
    record.model = record.model or text(response.get("model_version"))
    if (counted := tokens_in_response(str(response.get("usage_metadata")))) is not None:
        record.tokens = record.tokens.detailed_by(counted) if record.tokens else counted
    if record.provider == "gcp.vertex.agent":  # the framework's name, whoever served the call
        record.provider = None


def _openai_agents(span: Span, record: Record) -> None:
    if record.kind == "tool" and "tool.name" not in span.attributes and span.name.startswith("handoff"):
        record.call = ToolCall(span.name, purpose="handoff")
        record.silent = False


def _llama_index(span: Span, record: Record) -> None:
    if record.kind == "model" and "._prepare" in span.name:  # it builds the request and sends nothing
        _discard(record)


def _smolagents(span: Span, record: Record) -> None:
    if record.kind == "agent":
        asked = mapping(span.attributes.get("input.value")).get("max_steps")
        record.max_turns = count(asked) or count(span.attributes.get("smolagents.max_steps"))


def _discard(record: Record) -> None:
    record.kind = "skeleton"
    record.call = record.result = record.prompt = record.reply = None


_BY_SCOPE: dict[str, Quirk] = {
    "pydantic-ai": _pydantic_ai,
    "gcp.vertex.agent": _google_adk,
    "google_adk": _google_adk,
    "openai_agents": _openai_agents,
    "llama_index": _llama_index,
    "smolagents": _smolagents,
}


@lru_cache(maxsize=256)
def quirk_of(scope: str) -> Quirk | None:
    """The quirk of the producer with this instrumentation scope."""
    return next((quirk for name, quirk in _BY_SCOPE.items() if name in scope), None)
