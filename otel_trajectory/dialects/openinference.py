"""OpenInference (Arize Phoenix)."""

from __future__ import annotations

import re
from typing import Any

from msgspec.structs import replace

from otel_trajectory.dialects import roles
from otel_trajectory.dialects.frameworks import langchain
from otel_trajectory.dialects.messages import out_of_envelope, read_messages, read_reply
from otel_trajectory.dialects.parameters import read_parameters
from otel_trajectory.dialects.prompts import Conversations, prompt_of
from otel_trajectory.dialects.stops import finish_reason
from otel_trajectory.dialects.tokens import service_tier, tokens_in_response
from otel_trajectory.dialects.tools import read_result, tool_call, unwrap_arguments
from otel_trajectory.dialects.values import (
    first,
    flag,
    mapping,
    message_text,
    numbered,
    parse,
    text,
    unflatten,
)
from otel_trajectory.model.record import Record
from otel_trajectory.model.span import Attributes, Span

KIND = "openinference.span.kind"
FIRST_MESSAGE = "llm.input_messages.0.message.role"
_INPUT = "input.value"
_OUTPUT = "output.value"
_HIDDEN = "__REDACTED__"  # stands for what the instrumentation was told not to capture
_FROM_LOCAL_CACHE = re.compile(r'"total_cost": ?0(\.0)?[,}]')  # as LangChain marks such a reply
# The flattened messages leave out the tools that the provider ran, or their outcomes.
_HOSTED_MARKERS = (
    '_search_call"',
    '"mcp_',
    '"code_interpreter_call"',
    '_generation_call"',
    '"server_tool_use"',
)
_INCOMPLETE = re.compile(r'"incomplete_details": ?\{"reason": ?"(\w+)"')
_RESPONSE_ID = re.compile(r"""\bid\\?["']?(?:=|: ?)\\?["']((?:chatcmpl-|resp_|msg_)[\w-]{1,100})""")


def matches(span: Span) -> bool:
    """Whether a span is OpenInference's. A long prompt can crowd out its kind, which is set last."""
    return KIND in span.attributes or (span.dropped_attributes > 0 and FIRST_MESSAGE in span.attributes)


def read(span: Span, record: Record, conversations: Conversations) -> None:
    if _HIDDEN in span.attributes.values():
        span = replace(span, attributes={k: None if v == _HIDDEN else v for k, v in span.attributes.items()})
    attributes = span.attributes
    kind = str(attributes.get(KIND, "LLM")).upper()
    # A tool with "agent" in its name is given that kind.
    if kind == "TOOL" or (kind == "AGENT" and "tool.name" in attributes):
        _read_tool(span, record)
    elif kind == "LLM":
        _read_model(span, record, conversations)
    elif kind == "AGENT" or langchain.is_agent(span):
        name = first(attributes, "agent.name", "graph.node.id") or span.name.removesuffix(".run")
        roles.as_agent(span, record, name)
        roles.read_input_and_output(record, attributes.get(_INPUT), attributes.get(_OUTPUT))
    elif kind == "EMBEDDING":
        roles.as_embedding(span, record)
        record.model = text(first(attributes, "embedding.model_name", "llm.model_name"))
    elif kind == "RETRIEVER":
        documents = [mapping(item).get("document") for item in unflatten(attributes, "retrieval.documents.")]
        roles.as_retrieval(
            span, record, span.name, attributes.get(_INPUT), documents or attributes.get(_OUTPUT)
        )
    elif kind == "GUARDRAIL":
        triggered = flag(attributes.get("guardrail.triggered"))
        verdict = first(attributes, "guardrail.result", _OUTPUT) if triggered is None else not triggered
        roles.as_guardrail(span, record, attributes.get("guardrail.name"), verdict)
    else:
        _read_group(span, record)


def _read_group(span: Span, record: Record) -> None:
    attributes = span.attributes
    record.kind, record.name = "group", span.name
    record.conversation_id = text(attributes.get("session.id"))
    if span.parent_id is None:
        roles.read_input_and_output(record, attributes.get(_INPUT), attributes.get(_OUTPUT))
    else:
        langchain.read_echoed_reply(record, attributes.get(_OUTPUT))


def _read_tool(span: Span, record: Record) -> None:
    attributes = span.attributes
    call_id = first(attributes, "tool.id", "tool_call.id", "gen_ai.tool.call.id")
    call_id = call_id or mapping(attributes.get("metadata")).get("lc_tool_call_id")
    name = first(attributes, "tool.name", "tool_call.function.name") or span.name.removesuffix(".__call__")
    arguments = first(attributes, "tool_call.function.arguments", _INPUT)
    roles.as_tool(span, record, tool_call(name, unwrap_arguments(arguments), call_id))
    read_result(record, attributes.get(_OUTPUT))


def _read_model(span: Span, record: Record, conversations: Conversations) -> None:
    attributes = span.attributes
    roles.as_model(span, record)
    request = mapping(attributes.get("llm.invocation_parameters"))
    record.parameters = read_parameters(request) or record.parameters
    record.model = text(attributes.get("llm.model_name")) or record.model
    record.requested_model = record.requested_model or text(first(request, "model", "model_name"))
    record.provider = text(first(attributes, "llm.provider", "llm.system")) or record.provider
    record.conversation_id = record.conversation_id or text(attributes.get("session.id"))
    record.finish_reason = finish_reason(attributes.get("llm.finish_reason")) or record.finish_reason
    given = conversations.flattened_messages(attributes, "llm.input_messages.", record, _message)
    tools = _tool_schemas(attributes) or request.get("tools")
    record.prompt = prompt_of(
        given or read_messages(attributes.get("llm.prompts")), request.get("system"), tools
    )
    record.reply = read_reply([_message(item) for item in unflatten(attributes, "llm.output_messages.")])
    if isinstance(raw := attributes.get(_OUTPUT), str):
        _read_raw_response(raw, record)
    if record.tokens is not None and "service_tier" in request and "service_tier" not in str(raw):
        record.tokens.tier = service_tier(request["service_tier"])


def _tool_schemas(attributes: Attributes) -> str | None:
    """The tools' schemas as one JSON text, which is parsed once however many calls repeat it."""
    schemas = (message_text(value) for key, value in attributes.items() if key.startswith("llm.tools."))
    whole = [schema for schema in schemas if schema and schema.endswith("}")]
    return f"[{','.join(whole)}]" if whole else None


def _read_raw_response(raw: str, record: Record) -> None:
    """Read from the provider's whole response what the attributes leave out."""
    if record.response_id is None and (found := _RESPONSE_ID.search(raw)):
        record.response_id = found[1]
    if (counted := tokens_in_response(raw)) is not None:
        record.tokens = record.tokens.detailed_by(counted) if record.tokens else counted
    if _FROM_LOCAL_CACHE.search(raw, max(len(raw) - 1500, 0)):
        record.cost_usd = 0.0
    if record.finish_reason is None and (found := _INCOMPLETE.search(raw)):
        record.finish_reason = found[1]
    if record.reply is None or any(marker in raw for marker in _HOSTED_MARKERS):
        response = parse(raw)
        listed = isinstance(response, list) and len(response) == 1
        reply = read_reply(out_of_envelope(mapping(response[0] if listed else response)))
        record.reply = reply if record.reply is None or (reply and reply.hosted) else record.reply


def _message(item: Any) -> dict[str, Any]:
    """A flattened message, in the shape of OpenAI's."""
    message = dict(mapping(mapping(item).get("message")))
    if listed := numbered(message.get("contents")):
        parts = [mapping(part).get("message_content") for part in listed]
        said = message.get("content")
        has_text = any(mapping(part).get("type", "text") == "text" for part in parts)
        message["content"] = [*map(_part, parts), *([] if has_text else [said])]
    if "tool_calls" in message:
        message["tool_calls"] = [_call(call) for call in numbered(message["tool_calls"])]
    if name := message.get("function_call_name"):
        message["function_call"] = {"name": name, "arguments": message.get("function_call_arguments_json")}
    return message


def _call(item: Any) -> dict[str, Any]:
    """A flattened call. Missing arguments are empty, since hidden ones would be marked as hidden."""
    call = mapping(mapping(item).get("tool_call"))
    return {"arguments": {}, **mapping(call.get("function")), "id": call.get("id")}


def _part(part: Any) -> Any:
    fields = mapping(part)
    if fields.get("type") == "tool_use":
        return None  # the message's own list of calls has it in full
    image = mapping(mapping(fields.get("image")).get("image"))
    return {"type": "image", **image} if image else part
