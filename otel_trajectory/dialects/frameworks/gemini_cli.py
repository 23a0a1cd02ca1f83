"""Gemini CLI. Each model call and each batch of tools may be a trace, so the prompt's id is the run's.

Version 0.72 was run. Spans alone lack cached and reasoning tokens. Without detailed spans, a sub-agent is a
run of its own.
"""

from __future__ import annotations

import re
from typing import Any

from msgspec.structs import replace

from otel_trajectory import semconv
from otel_trajectory.dialects import roles
from otel_trajectory.dialects.exchange import read_request, read_response, read_usage
from otel_trajectory.dialects.frameworks.framework import Framework
from otel_trajectory.dialects.messages import read_reply
from otel_trajectory.dialects.partial_records import PartialRecords, captured
from otel_trajectory.dialects.stops import DENIED, finish_reason
from otel_trajectory.dialects.tools import read_result, tool_call
from otel_trajectory.dialects.values import (
    bounded_run_id,
    first,
    flag,
    mapping,
    message_text,
    numbered,
    structure,
    text,
)
from otel_trajectory.model.record import Failure, Record, Stop
from otel_trajectory.model.span import Attributes, Log, Span

_AGENT, _SUBAGENT = "gemini-cli", "subagent"
_SUBAGENT_TURN = re.compile(r"(?P<agent>.*[^#])#\d+")


def _amend(span: Span, record: Record) -> list[Record] | None:
    get = span.attributes.get
    request = mapping(get(semconv.INPUT_MESSAGES)) if record.kind == "tool" else {}
    prompt_id = text(get("gen_ai.prompt.name") or request.get("prompt_id"))
    if get(semconv.OPERATION) == "agent_call":
        roles.as_agent(span, record, _SUBAGENT)
        return None
    if prompt_id is None or record.kind not in ("model", "tool"):
        roles.as_infrastructure(record)  # only its event says which run it is in
        return None
    if record.kind == "tool":
        record.call = tool_call(request.get("name"), request.get("args"), request.get("callId"))
        _read_outcome(mapping(get(semconv.OUTPUT_MESSAGES)), record)
    _mend_calls(record)
    if _SUBAGENT_TURN.fullmatch(prompt_id):
        return None  # it is in the trace of the call that started it
    log = Log(None, None, span.start, "", None, {}, span.resource, span.scope)
    agent = _records_of(log, prompt_id, get(semconv.CONVERSATION_ID)).agent
    if record.prompt and (last := record.prompt.messages[-1:]) and last[0].role == "user":
        agent.task = (last[0].text or "").rpartition("</session_context>")[2].strip() or None
    record.run_id = record.run_id or agent.run_id
    record.links = ((agent.trace_id, agent.span_id),)
    return [agent]


def _records_of(log: Log, prompt_id: str, session_id: object) -> PartialRecords:
    if turn := _SUBAGENT_TURN.fullmatch(prompt_id):
        return PartialRecords(log, _SUBAGENT, turn["agent"], session_id)
    if prompt_id == session_id and (process := log.resource.get("process.pid")):
        prompt_id += f"-{process}"  # with `-p`, a resumed session gives its next prompt the same id
    found = PartialRecords(replace(log, trace_id=None), _AGENT, prompt_id, session_id)
    found.agent.run_id = bounded_run_id(prompt_id)
    return found


def _read_outcome(outcome: dict[str, Any], tool: Record) -> None:
    parts = numbered(mapping(outcome.get("response")).get("responseParts"))
    response = mapping(mapping(mapping(parts[0]).get("functionResponse")).get("response")) if parts else {}
    read_result(tool, first(response, "output", "error"))
    tool.silent = False
    if outcome.get("status") == "success":
        tool.status, tool.failure = "ok", None
    elif outcome.get("status") == "error":
        tool.status, tool.failure = "failed", Failure(None, message_text(response.get("error")))
    elif outcome.get("status") == "cancelled":
        was_refused = outcome.get("outcome") == "cancel"
        tool.status, tool.ending = ("not_run", DENIED) if was_refused else ("unfinished", None)
        tool.failure = None


def _read_event(log: Log) -> list[Record] | None:
    attributes = log.attributes
    get = attributes.get
    name = str(get("event.name"))
    if not name.startswith("gemini_cli."):
        return None
    if not (prompt_id := text(get("prompt_id"))):
        return []
    found = _records_of(log, prompt_id, get("session.id"))
    match name.removeprefix("gemini_cli."):
        case "user_prompt":
            found.agent.task = captured(get("prompt"))
        case "api_request" | "api_response" | "api_error":
            if (role := text(get("role")) or "main") not in ("main", _SUBAGENT):
                found.enter_subagent(role)
            _read_call(attributes, found.add("model", requested_model=text(get("model"))))
        case "tool_call":
            call = tool_call(get("function_name"), get("function_args"), None)
            if get("decision") == "reject" or get("error_type") == "policy_violation":
                found.add_decision(call, False, None, is_automatic=False)
            elif flag(get("success")) is False:
                failure = Failure(text(get("error_type")), message_text(get("error")))
                found.add("tool", call=call, status="failed", failure=failure)
            else:
                _mend_calls(found.add("tool", call=call, status="ok"))
        case "chat_compression":
            found.add_compaction(get("tokens_before"), get("tokens_after"))
    return found.with_agents()


def _read_call(attributes: Attributes, model: Record) -> None:
    get = attributes.get
    read_request(model, structure(get("request_text"), model))
    read_usage(model, {key: value for key, value in attributes.items() if key.endswith("_token_count")})
    chunks = structure(get("response_text"), model)
    if isinstance(chunks, list):  # of a stream
        candidates = [
            mapping(each) for chunk in chunks for each in numbered(mapping(chunk).get("candidates"))[:1]
        ]
        model.finish_reason = finish_reason([each.get("finishReason") for each in candidates])
        parts = [part for each in candidates for part in numbered(mapping(each.get("content")).get("parts"))]
        model.reply = read_reply({"role": "model", "parts": _rejoined(parts)})
    elif chunks:
        read_response(model, chunks)
    model.response_id = None
    if model.finish_reason in (None, "stop"):
        model.finish_reason = finish_reason(get("finish_reasons")) or model.finish_reason
    if error := message_text(first(attributes, "error", "error.message")):
        model.failure = Failure(text(first(attributes, "error_type", "error.type")), error)
        model.ending = Stop("error", model.failure.type, error)
    _mend_calls(model)


def _rejoined(parts: list[Any]) -> list[Any]:
    """The parts of a stream, with its fragments of text as one part."""
    is_text = [isinstance(mapping(part).get("text"), str) and not part.get("thought") for part in parts]
    said = "".join(part["text"] for part, chosen in zip(parts, is_text, strict=True) if chosen)
    return [{"text": said}, *(part for part, chosen in zip(parts, is_text, strict=True) if not chosen)]


def _mend_calls(record: Record) -> None:
    """Spans and replies put the tool's name before a call's id, and the next prompt does not."""
    for call in (record.call, *(record.reply.calls if record.reply else ())):
        if call is not None:
            call.id = call.id and call.id.removeprefix(f"{call.name}__")
            call.purpose = "answer" if call.name == "complete_task" else None


FRAMEWORK = Framework(scopes={"gemini-cli": _amend}, log_scopes={"gemini-cli": _read_event})
