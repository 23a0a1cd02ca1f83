"""The SDKs that give each span a type, an input and an output: Langfuse, MLflow, Laminar and Genkit.

Langfuse 5.4, MLflow 3.19 and Laminar 0.8 were run. Langfuse's OpenAI wrapper gives no finish reason, nor does
MLflow for LangChain outside a graph.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal

from msgspec import Struct

from otel_trajectory.dialects import roles
from otel_trajectory.dialects.exchange import read_request, read_response, read_usage
from otel_trajectory.dialects.frameworks import langchain, registry
from otel_trajectory.dialects.parameters import read_parameters
from otel_trajectory.dialects.prompts import prompt_of
from otel_trajectory.dialects.tools import read_result, tool_call, unwrap_arguments
from otel_trajectory.dialects.values import amount, content, first, mapping, message_text, structure, text
from otel_trajectory.model.record import Failure, Record
from otel_trajectory.model.span import Span

SpanRole = Literal["agent", "model", "tool", "embedding", "retrieval", "guardrail"]


class Platform(Struct, frozen=True, kw_only=True):
    """The names of one SDK's attributes. One that it lacks is empty."""

    type: str
    roles: Mapping[str, SpanRole]  # by type, in lower case. Any other type is a group
    input: str
    output: str
    model: str = ""
    provider: str = ""
    parameters: str = ""
    tools: str = ""
    usage: str = ""
    cost: str = ""
    call_id: str = ""
    level: str = ""
    error: str = ""
    release: str = ""
    conversation: str = "session.id"


LANGFUSE = Platform(
    type="langfuse.observation.type",
    roles={
        "agent": "agent",
        "generation": "model",
        "tool": "tool",
        "embedding": "embedding",
        "retriever": "retrieval",
        "guardrail": "guardrail",
    },
    input="langfuse.observation.input",
    output="langfuse.observation.output",
    model="langfuse.observation.model.name",
    provider="langfuse.observation.metadata.ls_provider",
    parameters="langfuse.observation.model.parameters",
    usage="langfuse.observation.usage_details",
    cost="langfuse.observation.cost_details",
    level="langfuse.observation.level",
    error="langfuse.observation.status_message",
    release="langfuse.release",
)
MLFLOW = Platform(
    type="mlflow.spanType",
    roles={
        "agent": "agent",
        "chat_model": "model",
        "llm": "model",
        "tool": "tool",
        "embedding": "embedding",
        "retriever": "retrieval",
        "memory": "retrieval",
        "guardrail": "guardrail",
    },
    input="mlflow.spanInputs",
    output="mlflow.spanOutputs",
    model="mlflow.llm.model",
    provider="mlflow.llm.provider",
    parameters="invocation_params",
    tools="mlflow.chat.tools",
    usage="mlflow.chat.tokenUsage",
    cost="mlflow.llm.cost",
)
LAMINAR = Platform(
    type="lmnr.span.type",
    roles={"llm": "model", "tool": "tool"},
    input="lmnr.span.input",
    output="lmnr.span.output",
    call_id="lmnr.association.properties.metadata.tool_call_id",
    conversation="lmnr.association.properties.session_id",
)
GENKIT = Platform(
    type="genkit:metadata:subtype",
    roles={
        "model": "model",
        "tool": "tool",
        "tool.v2": "tool",
        "embedder": "embedding",
        "retriever": "retrieval",
    },
    input="genkit:input",
    output="genkit:output",
    model="genkit:name",
    conversation="genkit:sessionId",
)
BY_MARKER = {
    **{platform.type: platform for platform in (LANGFUSE, MLFLOW, LAMINAR)},
    "genkit:type": GENKIT,
}
"""Each platform, by an attribute that all its spans have."""


def read(span: Span, record: Record, platform: Platform) -> None:
    get = span.attributes.get

    def word(key: str) -> str | None:
        return text(content(get(key)))  # which may be in JSON's quotes

    given, returned = get(platform.input), get(platform.output)
    if record.failure is None and word(platform.level) == "ERROR":
        message = message_text(get(platform.error))
        kind = registry.printed_error_type(message)
        record.failure, record.ending = Failure(kind, message), registry.stop_for_error(kind, message)
    match role := platform.roles.get((word(platform.type) or "").lower()):
        case "model" | "embedding":
            (roles.as_model if role == "model" else roles.as_embedding)(span, record)
            record.requested_model = record.requested_model or word(platform.model)
            record.provider = record.provider or word(platform.provider)
            _read_figures(span, record, platform)
            if role == "model":
                record.prompt = prompt_of((), tools=get(platform.tools))
                read_request(record, _unwrapped(_decoded(given, record)))
                read_response(record, _decoded(returned, record))
        case "tool":
            roles.as_tool(span, record, tool_call(span.name, unwrap_arguments(given), word(platform.call_id)))
            read_result(record, returned)
        case "retrieval":
            roles.as_retrieval(span, record, span.name, unwrap_arguments(given), returned)
        case "guardrail":
            roles.as_guardrail(span, record, span.name, content(returned, always_json=True))
        case "agent":
            roles.as_agent(span, record, span.name)
            roles.read_input_and_output(record, given, returned)
        case _:
            record.kind, record.name = "group", span.name
            if span.parent_id is None:
                roles.read_input_and_output(record, given, returned)
            else:
                langchain.read_echoed_reply(record, returned)
    record.conversation_id = word(platform.conversation) or record.conversation_id
    record.release = word(platform.release) or text(span.resource.get(platform.release))


def _read_figures(span: Span, record: Record, platform: Platform) -> None:
    get = span.attributes.get
    read_usage(record, mapping(get(platform.usage)))
    record.parameters = read_parameters(mapping(get(platform.parameters))) or record.parameters
    if costs := mapping(get(platform.cost)):
        total = amount(first(costs, "total", "total_cost"))
        record.estimated_cost_usd = total or sum(filter(None, map(amount, costs.values()))) or None


def _decoded(value: Any, record: Record) -> Any:
    return content(value) if type(value) is str and value.startswith('"') else structure(value, record)


def _unwrapped(request: Any) -> Any:
    """The request among the arguments of a decorated function: those by name, or else the first."""
    named = unwrap_arguments(request) if isinstance(request, dict) else request
    if isinstance(named, dict) and isinstance(named.get("args"), list) and named["args"]:
        return {"messages": named["args"][0], **named}
    return named
