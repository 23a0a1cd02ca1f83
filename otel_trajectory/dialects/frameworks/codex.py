"""OpenAI's Codex CLI: events, and spans that repeat them without their content.

With tracing on, each turn is a trace and so a run. An event with no trace belongs to the prompt before it.

Version 0.177 was run. It gives tools with their exit codes, approvals and usage, but no replies and no
answer. With events alone a sub-agent is a run of its own, each machine must send to one server, and after
that server restarts the rest of a prompt is a run with no task.
"""

from __future__ import annotations

from otel_trajectory import semconv
from otel_trajectory.dialects import roles
from otel_trajectory.dialects.frameworks.framework import Framework
from otel_trajectory.dialects.partial_records import PartialRecords, captured
from otel_trajectory.dialects.tokens import read_tokens, tokens_in_usage
from otel_trajectory.dialects.tools import read_result, tool_call
from otel_trajectory.dialects.values import count, first, flag, message_text, text
from otel_trajectory.model.record import Event, Failure, Record, Stop, Tokens
from otel_trajectory.model.span import Attributes, Log, Span

_AGENT = "codex"
_TURN_USAGE = "codex.turn.token_usage."
_COUNTS = ("input", "output", "cached", "cache_write", "reasoning")


def _amend(span: Span, record: Record) -> list[Record]:
    attributes = span.attributes
    if span.name == "session_task.turn":
        roles.as_agent(span, record, _AGENT)
        usage = {
            key.removeprefix(_TURN_USAGE): n for key, n in attributes.items() if key.startswith(_TURN_USAGE)
        }
        record.tokens, record.requested_model = tokens_in_usage(usage), text(attributes.get("model"))
    elif span.name == "codex.compaction":
        record.kind, record.name, record.event = "event", "compaction", Event("event")
        record.source = span.scope
    elif semconv.INPUT_TOKENS in attributes and record.kind == "skeleton":
        record.kind, record.partial, record.source = "model", True, span.scope
        record.tokens = read_tokens(attributes)
    logs = (
        Log(span.trace_id, span.span_id, event.time, "", None, event.attributes, scope=span.scope)
        for event in span.events
    )
    return [found for log in logs for found in _read_event(log)]


def _read_event(log: Log) -> list[Record]:
    attributes = log.attributes
    get = attributes.get
    if not (conversation_id := text(get("conversation.id"))):
        return []
    found = PartialRecords(log, _AGENT, conversation_id + (log.trace_id or ""), conversation_id)
    match get("event.name"):
        case "codex.user_prompt":
            found.agent.task = captured(get("prompt"))
        case "codex.api_request" | "codex.websocket_request" if get("endpoint") != "/models":
            _add_model_call(found, attributes)
        case "codex.sse_event" if "input_token_count" in attributes or "error.message" in attributes:
            _add_model_call(found, attributes)
            if not log.trace_id:  # its turn may have a trace, so it must not make a run by itself
                return found.records
        case "codex.tool_decision":
            call, by = tool_call(get("tool_name"), None, get("call_id")), text(get("source"))
            allowed = str(get("decision")).startswith("approved")
            found.add_decision(call, allowed, by and by.lower(), is_automatic=by in ("Config", "config"))
        case "codex.tool_result":
            tool = found.add("tool", call=tool_call(get("tool_name"), get("arguments"), get("call_id")))
            read_result(tool, get("output"))
            tool.status, tool.failure, tool.ending, tool.silent = "ok", None, None, False
            if flag(get("success")) is False:
                said = message_text(first(attributes, "output", "error.message"))
                tool.status, tool.failure = "failed", Failure(None, said)
    return found.with_agents()


def _add_model_call(found: PartialRecords, attributes: Attributes) -> None:
    get = attributes.get
    model = found.add("model", requested_model=text(get("model")))
    given, produced, cached, written, reasoning = (count(get(f"{name}_token_count")) for name in _COUNTS)
    if given or produced:
        model.tokens = Tokens(given, produced, cached or 0, written or 0, reasoning or 0)
    status = count(get("http.response.status_code")) or 0
    if get("error.message") or status >= 400:
        model.failure = Failure(str(status) if status else None, message_text(get("error.message")))
        model.ending = Stop("error", model.failure.type, model.failure.message)


FRAMEWORK = Framework(
    scopes={"codex": _amend}, log_scopes={"codex_otel": _read_event}, prompt_event="codex.user_prompt"
)
