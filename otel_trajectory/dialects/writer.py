"""Writes messages in the shapes that others read, and an importer's records as spans in our conventions."""

from __future__ import annotations

from datetime import timedelta
from typing import TYPE_CHECKING, Any

import msgspec

from otel_trajectory import semconv
from otel_trajectory.dialects import imported
from otel_trajectory.dialects.labels import label_attributes
from otel_trajectory.dialects.parameters import parameter_attributes
from otel_trajectory.model.json_values import text_or_empty, to_json
from otel_trajectory.model.query import EPOCH
from otel_trajectory.model.record import Budget, Message, Prompt, Record
from otel_trajectory.model.span import Batch, Log, Span

if TYPE_CHECKING:
    from otel_trajectory.model.trajectory import Turn

Values = dict[str, Any]


def openai_messages(history: list[Turn]) -> list[dict[str, Any]]:
    """As the messages of OpenAI's Chat Completions, which most frameworks take."""
    messages = []
    for turn in history:
        calls = [
            {
                "id": call.call_id,
                "type": "function",
                "function": {"name": call.name, "arguments": text_or_empty(call.arguments or {})},
            }
            for call in turn.tool_calls
        ]
        extra = {"tool_calls": calls, "tool_call_id": turn.call_id}
        message = {"role": turn.role, "content": text_or_empty(turn.content)}
        messages.append(message | {key: value for key, value in extra.items() if value})
    return messages


def genai_message(message: Message) -> dict[str, Any]:
    """One message as the role and parts of the GenAI conventions."""
    parts: list[dict[str, Any]] = []
    if message.reasoning:
        parts.append({"type": "reasoning", "content": message.reasoning})
    for each in message.hosted:
        for call in each.calls:
            outcome = {"output": each.result, "status": "failed" if each.failed else "completed"}
            served = {"type": call.name, "arguments": call.arguments, **outcome}
            parts.append(
                {"type": "server_tool_call", "id": call.id, "name": call.name, "server_tool_call": served}
            )
    if message.text:
        parts.append({"type": "text", "content": message.text})
    parts += (
        {"type": "tool_call", "id": call.id, "name": call.name, "arguments": call.arguments}
        for call in message.calls
    )
    if message.role == "tool":
        parts.append({"type": "tool_call_response", "id": message.call_id, "response": message.result})
        if message.failed:
            parts[-1]["is_error"] = True
    return {"role": message.role, "parts": parts}


def without_records(batch: Batch) -> Batch:
    """The batch with each record as the span, or for a label the log record, that is read as it."""
    spans = [_span(record) for record in batch.records if record.kind != "label"]
    logs = [_label_event(record) for record in batch.records if record.kind == "label"]
    return Batch(batch.spans + spans, batch.logs + logs, batch.rejected)


def content_attributes(record: Record) -> Values:
    """The attributes for what a record says, apart from its place and usage. One that it lacks is `None`.

    Imported steps take their ids from a digest of this. Change it, and a file that is ingested again doubles.
    """
    if record.kind == "start":
        return _goal(record)
    if record.kind == "run":
        return _ending(record)
    if record.kind == "model":
        parts = record.reply and genai_message(record.reply)["parts"]
        return {
            semconv.OPERATION: "chat",
            semconv.REQUEST_MODEL: record.requested_model,
            semconv.PROVIDER: record.provider,
            semconv.OUTPUT_MESSAGES: _json([{"role": "assistant", "parts": parts}] if parts else []),
            semconv.FINISH_REASONS: [record.finish_reason] if record.finish_reason else None,
        }
    if call := record.call:
        return {
            semconv.OPERATION: "execute_tool",
            semconv.TOOL_NAME: call.name,
            semconv.TOOL_CALL_ID: call.id,
            semconv.TOOL_ARGUMENTS: None if call.arguments is None else to_json(call.arguments),
            semconv.IRREVERSIBLE: call.irreversible or None,
            semconv.STEP_STATUS: record.status,
            **_observation(record),
        }
    if event := record.event:
        return {
            semconv.KIND: event.kind,
            semconv.EVENT_NAME: record.name,
            semconv.EVENT_MESSAGE: event.message,
            semconv.EVENT_ALLOWED: event.allowed,
            semconv.EVENT_DECISION: event.decision,
            semconv.EVENT_BY: event.by,
            semconv.TOOL_CALL_ID: event.call_id,
            **_user_attributes(record),
            **_observation(record),
        }
    kind, message = record.gaps[0]
    return {semconv.KIND: semconv.KIND_GAP, semconv.EVENT_NAME: kind, semconv.EVENT_MESSAGE: message}


def _span(record: Record) -> Span:
    values: Values = content_attributes(record) | _place(record) | {semconv.COST_USD: record.cost_usd}
    values |= parameter_attributes(record.parameters)
    values[semconv.RELEASE], values[semconv.EXIT_CODE] = record.release, record.exit_code
    values[semconv.IMPORTED_FIELDS] = imported.fields_of(record)
    if record.kind == "model":
        values |= _prompt(record.prompt or Prompt())
        values[semconv.RESPONSE_MODEL], values[semconv.RESPONSE_ID] = record.model, record.response_id
    if tokens := record.tokens:
        values[semconv.INPUT_TOKENS] = tokens.input
        values[semconv.OUTPUT_TOKENS] = tokens.output
        values[semconv.CACHED_INPUT_TOKENS] = tokens.cached_input or None
        values[semconv.CACHE_WRITE_TOKENS] = tokens.cache_write or None
        values[semconv.REASONING_TOKENS] = tokens.reasoning or None
    values[semconv.ERROR_TYPE] = record.failure and record.failure.type
    return Span(
        record.trace_id,
        record.span_id,
        record.parent_id,
        values.get(semconv.OPERATION) or values[semconv.KIND],
        record.start,
        record.end,
        {name: value for name, value in values.items() if value is not None},
        "error" if record.failure else "unset",
        (record.failure and record.failure.message) or "",
        scope=semconv.SCOPE,
    )


def _label_event(record: Record) -> Log:
    values = label_attributes(record)
    return Log(record.trace_id, record.span_id, record.start, semconv.EVALUATION_EVENT, None, values)


def _place(record: Record) -> Values:
    trace_id, span_id = record.called_from or (None, None)
    return {
        semconv.RUN_ID: record.run_id,
        semconv.ATTEMPT_ID: record.attempt_id,
        semconv.SUBRUN_ID: record.subrun_id,
        semconv.PARENT_SUBRUN_ID: record.parent_subrun_id,
        semconv.PARENT_TRACE_ID: trace_id,
        semconv.PARENT_SPAN_ID: span_id,
        semconv.HANDOFF: record.handoff or None,
    }


def _goal(record: Record) -> Values:
    budget = record.budget or Budget()
    return {
        semconv.KIND: semconv.KIND_START,
        semconv.TASK: record.task,
        semconv.AGENT_NAME: record.name,
        semconv.CONVERSATION_ID: record.conversation_id,
        **_prompt(record.prompt or Prompt()),
        semconv.BUDGET_STEPS: budget.steps,
        semconv.BUDGET_TOKENS: budget.tokens,
        semconv.BUDGET_COST_USD: budget.cost_usd,
        semconv.BUDGET_SECONDS: budget.seconds,
        semconv.REPLAY_OF: record.replay_of,
        semconv.STARTED_BY_RUN: record.started_by_run,
        **_user_attributes(record),
    }


def _prompt(prompt: Prompt) -> Values:
    tools = [{"type": "function", **msgspec.to_builtins(tool)} for tool in prompt.tools]
    return {
        semconv.SYSTEM_INSTRUCTIONS: _json(genai_message(Message("system", prompt.system))["parts"]),
        semconv.INPUT_MESSAGES: _json([genai_message(message) for message in prompt.messages]),
        semconv.TOOL_DEFINITIONS: _json(tools),
    }


def _ending(record: Record) -> Values:
    values: Values = {
        semconv.KIND: semconv.KIND_RUN,
        semconv.OPERATION: "invoke_agent",
        semconv.AGENT_NAME: record.name,
        semconv.ANSWER: record.answer,
    }
    if stop := record.ending:
        values[semconv.TERMINATION_REASON] = stop.reason
        values[semconv.TERMINATION_SOURCE] = "declared" if stop.declared else "inferred"
        values[semconv.TERMINATION_CAUSE] = stop.cause
        values[semconv.TERMINATION_MESSAGE] = stop.message
    return values


def _observation(record: Record) -> Values:
    if record.result is None and not record.returned_null:
        return {}
    as_of = EPOCH + timedelta(microseconds=record.as_of // 1000) if record.as_of else None
    return {
        semconv.TOOL_RESULT: to_json(record.result),
        semconv.DATA_AS_OF: as_of and as_of.isoformat(),
        semconv.DATA_MAX_AGE: record.max_age,
    }


def _user_attributes(record: Record) -> Values:
    return {semconv.ATTRIBUTE_PREFIX + name: value for name, value in (record.attributes or {}).items()}


def _json(items: list[Values]) -> str | None:
    return to_json(items) if items else None
