"""OpenLLMetry (Traceloop): its workflow, task and tool spans, and messages spread over numbered keys."""

from __future__ import annotations

from functools import partial
from typing import Any

from otel_trajectory import semconv
from otel_trajectory.dialects import roles
from otel_trajectory.dialects.frameworks import langchain
from otel_trajectory.dialects.messages import read_messages, read_reply
from otel_trajectory.dialects.prompts import Conversations, prompt_of
from otel_trajectory.dialects.stops import finish_reason
from otel_trajectory.dialects.tools import read_result, tool_call, unwrap_arguments
from otel_trajectory.dialects.values import first, mapping, structure, text, unflatten
from otel_trajectory.model.record import Record
from otel_trajectory.model.span import Attributes, Span

KIND = "traceloop.span.kind"
REQUEST_TYPE = "llm.request.type"
INPUT = "traceloop.entity.input"
OUTPUT = "traceloop.entity.output"
_NAME = "traceloop.entity.name"
_PROPERTY = "traceloop.association.properties."


def read(span: Span, record: Record, conversations: Conversations) -> None:
    """Read a span from before OpenLLMetry named GenAI operations."""
    attributes = span.attributes
    kind, request = attributes.get(KIND), attributes.get(REQUEST_TYPE)
    if request == "embedding":
        roles.as_embedding(span, record)
    elif request in ("chat", "completion"):
        roles.as_model(span, record)
        read_numbered_messages(attributes, record, conversations)
    elif kind == "tool":
        read_tool(span, record)
    elif kind == "agent":
        roles.as_agent(span, record, first(attributes, semconv.AGENT_NAME, _NAME))
        roles.read_input_and_output(record, attributes.get(INPUT), attributes.get(OUTPUT))
    elif kind is not None:
        read_group(span, record)


def read_group(span: Span, record: Record) -> None:
    attributes = span.attributes
    record.kind, record.name = "group", text(attributes.get(_NAME))
    record.conversation_id = text(first(attributes, _PROPERTY + "thread_id", _PROPERTY + "session_id"))
    if attributes.get(KIND) == "workflow":
        roles.read_input_and_output(record, attributes.get(INPUT), attributes.get(OUTPUT))
    else:
        langchain.read_echoed_reply(record, attributes.get(OUTPUT))


def read_tool(span: Span, record: Record) -> None:
    attributes = span.attributes
    given = first(attributes, semconv.TOOL_ARGUMENTS, INPUT)
    returned = first(attributes, semconv.TOOL_RESULT, OUTPUT)
    envelope = mapping(given)
    call_id = attributes.get(semconv.TOOL_CALL_ID) or mapping(envelope.get("kwargs")).get("tool_call_id")
    arguments = first(envelope, "inputs", "input_str") if "input_str" in envelope else unwrap_arguments(given)
    name = first(attributes, semconv.TOOL_NAME, _NAME) or span.name
    roles.as_tool(span, record, tool_call(name, arguments, call_id))
    wrapped = mapping(returned)
    read_result(record, wrapped["output"] if wrapped.keys() == {"output", "kwargs"} else returned)


def read_retrieval(span: Span, record: Record) -> None:
    given, returned = mapping(span.attributes.get(INPUT)), mapping(span.attributes.get(OUTPUT))
    roles.as_retrieval(
        span, record, span.attributes.get(_NAME), given.get("query"), returned.get("documents")
    )


def read_numbered_messages(attributes: Attributes, record: Record, conversations: Conversations) -> None:
    """Fill in what is still missing from `gen_ai.prompt.N` and `gen_ai.completion.N`."""
    if record.prompt is None or not record.prompt.messages:
        shape = partial(_message, record=record)
        messages = conversations.flattened_messages(attributes, "gen_ai.prompt.", record, shape)
        prompt = prompt_of(messages, tools=unflatten(attributes, "llm.request.functions."))
        record.prompt = prompt.completed_by(record.prompt) if prompt else record.prompt
    if record.reply is not None and record.finish_reason == "tool_call" and not record.reply.calls:
        # LiteLLM numbers the calls of one reply as if they were choices.
        choices = unflatten(attributes, "gen_ai.completion.")
        asked = [mapping(choice).get("function_call") for choice in choices]
        record.reply.calls = tuple(call for m in read_messages({"tool_calls": asked}) for call in m.calls)
    if record.reply is None and (choices := unflatten(attributes, "gen_ai.completion.")):
        record.reply = read_reply([_message(choice, record) for choice in choices])
        record.finish_reason = record.finish_reason or finish_reason(
            mapping(choices[-1]).get("finish_reason")
        )


def _message(item: Any, record: Record) -> dict[str, Any]:
    message = {"role": "unknown", **mapping(item)}
    said = message.get("content")
    if message["role"] == "thinking":
        return {"role": "assistant", "reasoning": said}
    if isinstance(said, str) and said.startswith(('[{"type"', '[{"text"')):
        message["content"] = structure(said, record)
    return message
