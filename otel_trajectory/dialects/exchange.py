"""Reads a model call from the request and the response as any provider's API has them."""

from __future__ import annotations

from typing import Any

from otel_trajectory.dialects.messages import out_of_envelope, read_messages, read_reply, serialised_body
from otel_trajectory.dialects.parameters import read_parameters
from otel_trajectory.dialects.prompts import prompt_of
from otel_trajectory.dialects.stops import finish_reason
from otel_trajectory.dialects.tokens import service_tier, tokens_in_usage
from otel_trajectory.dialects.values import first, mapping, message_text, numbered, text
from otel_trajectory.model.record import Message, Record

_SYSTEM_KEYS = ("system", "instructions", "system_instruction", "systemInstruction")
_ENVELOPE_KEYS = frozenset({"role", "type", "choices", "candidates", "output", "usage", "error"})
_FINISH_KEYS = ("finish_reason", "finishReason", "stop_reason", "stopReason")


def read_request(record: Record, request: Any) -> None:
    """Read the prompt and the parameters from a whole request, or from its messages alone."""
    fields = request if isinstance(request, dict) and "role" not in request else {}
    config = mapping(fields.get("config"))
    given = first(fields, "messages", "contents", "input", "prompt") if fields else request
    items = out_of_envelope({"messages": given})
    tools = fields.get("tools") or config.get("tools") or mapping(fields.get("toolConfig")).get("tools")
    if isinstance(items, list) and (schemas := [item["content"] for item in items if _is_schema(item)]):
        items, tools = [item for item in items if not _is_schema(item)], schemas
    system = first(fields, *_SYSTEM_KEYS) or first(config, *_SYSTEM_KEYS)
    if prompt := prompt_of(read_messages(items), system, tools):
        record.prompt = prompt.completed_by(record.prompt)
    record.parameters = read_parameters(fields) or record.parameters
    record.requested_model = record.requested_model or text(first(fields, "model", "modelId"))


def read_response(record: Record, response: Any) -> None:
    """Read the reply and what else a whole response tells, or else a reply that is given alone."""
    fields = response if isinstance(response, dict) else {}
    choice = next(iter(numbered(first(fields, "choices", "candidates", "generations"))), None)
    choice = mapping(choice[0] if isinstance(choice, list) and choice else choice)
    said = first(choice, "message", "content", "text") or first(fields, "message", "output") or response
    if "parts" in mapping(fields.get("content")):  # Google ADK's response
        said = fields["content"]
    if isinstance(said, dict):
        said = serialised_body(said if "role" in said else mapping(said.get("message")) or said)
    message = said if isinstance(said, dict) else {}
    if (reply := read_reply(said)) and (reply.text or reply.calls or reply.reasoning or reply.hosted):
        record.reply = reply
    elif fields and said is fields and _ENVELOPE_KEYS.isdisjoint(fields):  # a structured answer
        record.reply = Message("assistant", message_text(fields))
        return
    holders = (choice, fields, mapping(message.get("response_metadata")))
    stated = next(filter(None, (first(holder, *_FINISH_KEYS) for holder in holders)), None)
    stated = stated or mapping(fields.get("incomplete_details")).get("reason")
    stated = "refusal" if message.get("refusal") else stated  # OpenAI calls that an ordinary stop
    record.finish_reason = finish_reason(stated) or record.finish_reason
    record.model = record.model or text(first(fields, "model", "modelVersion", "model_version"))
    record.response_id = record.response_id or text(first(fields, "id", "responseId"))
    usage = mapping(
        first(fields, "usage", "usageMetadata", "usage_metadata") or message.get("usage_metadata")
    )
    read_usage(record, usage)
    if record.tokens is not None:
        record.tokens.tier = record.tokens.tier or service_tier(fields.get("service_tier"))


def read_usage(record: Record, usage: dict[str, Any]) -> None:
    """Read a usage object. LangChain gives a reply from its own cache a `total_cost` of nothing."""
    if (counted := tokens_in_usage(usage)) is not None:
        record.tokens = record.tokens.detailed_by(counted) if record.tokens else counted
    if usage.get("total_cost") == 0:
        record.cost_usd = 0.0


def _is_schema(item: Any) -> bool:
    """Langfuse's LangChain handler lists each tool's definition as a message."""
    if not isinstance(item, dict) or item.get("role") != "tool" or "tool_call_id" in item:
        return False
    return isinstance(item.get("content"), dict) and not item["content"].keys().isdisjoint(
        ("function", "input_schema", "parameters")
    )
