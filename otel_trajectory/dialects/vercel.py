"""The Vercel AI SDK's own attributes. From version 7 it follows the GenAI conventions instead.

Versions 6 and 7.1 were run. A stop at the limit on steps reads as `unknown`, and arguments have their
schema's defaults added. Version 7 has no reasoning token counts, and no span for a request that it retried.
"""

from __future__ import annotations

from otel_trajectory.dialects import roles
from otel_trajectory.dialects.messages import read_messages, read_reply
from otel_trajectory.dialects.prompts import Conversations, prompt_of
from otel_trajectory.dialects.stops import finish_reason
from otel_trajectory.dialects.tools import read_result, tool_call
from otel_trajectory.dialects.values import first, mapping, numbered, structure, text
from otel_trajectory.model.record import Record
from otel_trajectory.model.span import Span

OPERATION = "ai.operationId"


def read(span: Span, record: Record, conversations: Conversations) -> None:
    attributes = span.attributes
    operation = str(attributes[OPERATION])
    if operation == "ai.toolCall":
        arguments = first(attributes, "ai.toolCall.args", "ai.toolCall.input")
        call = tool_call(attributes.get("ai.toolCall.name"), arguments, attributes.get("ai.toolCall.id"))
        roles.as_tool(span, record, call)
        read_result(record, first(attributes, "ai.toolCall.result", "ai.toolCall.output"))
    elif operation.endswith((".doGenerate", ".doStream")):
        roles.as_model(span, record)
        _read_model_names(span, record)
        _read_content(span, record, conversations)
    elif operation.endswith(".doEmbed"):
        roles.as_embedding(span, record)
        _read_model_names(span, record)
    elif operation.startswith(("ai.generate", "ai.stream")):
        roles.as_agent(span, record, attributes.get("ai.telemetry.functionId"))
        request = mapping(structure(attributes.get("ai.prompt"), record))
        messages = read_messages(first(request, "messages", "prompt"))
        record.prompt = prompt_of(messages, first(request, "system", "instructions"))
        record.conversation_id = record.conversation_id or text(
            attributes.get("ai.telemetry.metadata.sessionId")
        )


def _read_model_names(span: Span, record: Record) -> None:
    get = span.attributes.get
    record.requested_model = record.requested_model or text(get("ai.model.id"))
    record.model = record.model or text(get("ai.response.model"))
    record.response_id = record.response_id or text(get("ai.response.id"))
    if provider := text(get("ai.model.provider")):
        record.provider = provider.partition(".")[0]  # the rest names the API, as in `openai.chat`


def _read_content(span: Span, record: Record, conversations: Conversations) -> None:
    attributes = span.attributes
    messages = conversations.messages(attributes.get("ai.prompt.messages"), record)
    record.prompt = prompt_of(messages, tools=attributes.get("ai.prompt.tools"))
    record.finish_reason = finish_reason(attributes.get("ai.response.finishReason")) or record.finish_reason
    said = first(attributes, "ai.response.text", "ai.response.object", "ai.result.text")
    reasoning = attributes.get("ai.response.reasoning")
    calls = numbered(structure(first(attributes, "ai.response.toolCalls", "ai.result.toolCalls"), record))
    if said or reasoning or calls:
        parts = [said, *({**call, "type": "tool-call"} for call in calls if isinstance(call, dict))]
        record.reply = read_reply({"role": "assistant", "content": parts, "reasoning": reasoning})
