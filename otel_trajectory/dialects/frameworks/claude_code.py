"""Claude Code and its Agent SDK: events, and spans where tracing is on.

Claude Code 2.1 and the SDK 0.2 were run. Each prompt is a run, with sub-agents, permission decisions,
compaction and its own cost. There are no prompts as the model saw them and no exit codes. Events have no tool
output, and spans no replies. The turn limit reads as `unknown`. Under OpenInference, the SDK gives the task,
tools, answer and total cost, and no model calls.
"""

from __future__ import annotations

from typing import Any

from otel_trajectory.dialects import roles
from otel_trajectory.dialects.exit_codes import exit_code_in
from otel_trajectory.dialects.frameworks.framework import Framework
from otel_trajectory.dialects.partial_records import PartialRecords, captured, derived_id
from otel_trajectory.dialects.stops import COMMON_FINISH_REASONS, DENIED, finish_reason
from otel_trajectory.dialects.tokens import service_tier
from otel_trajectory.dialects.tools import tool_call
from otel_trajectory.dialects.values import amount, content, count, first, flag, mapping, message_text, text
from otel_trajectory.model.record import Failure, Message, Record, Stop, Tokens
from otel_trajectory.model.span import Attributes, Log, Span

_AGENT = "claude-code"
_MAIN_SOURCES = ("sdk", "repl_main_thread", "main")
_ARGUMENTS = {
    "full_command": "command",
    "file_path": "file_path",
    "skill_name": "skill",
    "subagent_type": "subagent_type",
}


def _amend(span: Span, record: Record) -> list[Record] | None:
    """Read the agent's own attributes, which older versions have without GenAI's."""
    attributes = span.attributes
    get = attributes.get
    match str(get("span.type") or span.name).removeprefix("claude_code."):
        case "interaction":
            roles.as_agent(span, record, _AGENT)
            record.task = captured(get("user_prompt"))
        case "llm_request":
            roles.as_model(span, record)
            _read_request(attributes, record)
            if get("llm_request.context") != "tool" and (purpose := _side_purpose(attributes)):
                return [_set_aside(record, purpose)]
        case "tool":
            roles.as_tool(
                span, record, tool_call(get("tool_name"), _arguments(attributes), get("tool_use_id"))
            )
            outputs = (event.attributes for event in span.events if event.name == "tool.output")
            record.result = content(first(next(outputs, {}), "output", "content", "diff"))
            record.silent = False
        case "tool.execution" | "tool.blocked_on_user":
            roles.as_tool(span, record, tool_call(get("tool_name"), None, get("tool_use_id")))
            record.partial = True
            _read_outcome(attributes, record)
    return None


def _set_aside(model: Record, purpose: str) -> Record:
    """Put a call such as a compaction under an agent of its own, and return that agent."""
    agent_id = derived_id(model.span_id, purpose)
    agent = Record("agent", model.trace_id, agent_id, model.parent_id, model.start, model.end, name=purpose)
    model.parent_id = agent_id
    return agent


def _read_event(log: Log) -> list[Record]:
    attributes = log.attributes
    get = attributes.get
    if not (prompt_id := text(first(attributes, "prompt.id", "session.id"))):
        return []
    found = PartialRecords(log, _AGENT, prompt_id, get("session.id"))
    request_id = text(get("request_id"))
    match name := str(get("event.name")).removeprefix("claude_code."):
        case "user_prompt":
            found.agent.task = captured(get("prompt"))
        case "api_request" | "api_error" | "api_refusal" | "assistant_response":
            if purpose := _side_purpose(attributes):
                is_agent = str(get("query_source")).startswith("agent:")
                found.enter_subagent(purpose, None if is_agent else request_id)
            model = found.add("model", response_id=request_id, provider="anthropic")
            if name == "assistant_response":
                model.span_id = derived_id(model.span_id, name)
                if said := captured(get("response")):
                    model.reply = Message("assistant", said)
            elif name == "api_refusal":
                model.span_id, model.finish_reason = derived_id(model.span_id, name), "refusal"
            else:
                model.span_id = derived_id(request_id) if request_id else model.span_id
                _read_request(attributes, model)
        case "tool_decision" | "tool_result":
            arguments = get("tool_input") or _arguments(mapping(get("tool_parameters")))
            call = tool_call(get("tool_name"), arguments, get("tool_use_id"))
            if name == "tool_result":
                tool = found.add("tool", call=call)
                _read_outcome(attributes, tool)
            else:
                by = text(get("source"))
                tool = found.add_decision(call, get("decision") != "reject", by, is_automatic=by == "config")
            if request_id:  # it belongs to whichever agent asked for it
                tool.parent_id = derived_id(request_id)
        case "compaction" if flag(get("success")) is not False:
            found.add_compaction(get("pre_tokens"), get("post_tokens"))
    return found.with_agents()


def _side_purpose(attributes: Attributes) -> str | None:
    """The sub-agent or the chore that a model call is for, unless it is the main conversation's."""
    source = text(first(attributes, "query_source", "query_source_safe"))
    return source.rpartition(":")[2] if source and not source.startswith(_MAIN_SOURCES) else None


def _read_request(attributes: Attributes, model: Record) -> None:
    get = attributes.get
    model.requested_model = model.requested_model or text(get("model"))
    model.response_id = text(get("request_id")) or model.response_id  # the id that its events have
    model.finish_reason = model.finish_reason or finish_reason(get("stop_reason"))
    model.estimated_cost_usd = amount(get("cost_usd"))
    if get("error") is not None and model.failure is None:
        model.failure = Failure(text(get("status_code")), message_text(get("error")))
        model.ending = Stop("error", model.failure.type, model.failure.message)
    fresh, cached, written, output = (
        count(get(f"{name}_tokens")) or 0 for name in ("input", "cache_read", "cache_creation", "output")
    )
    if fresh or cached or written or output:
        model.tokens = Tokens(fresh + cached + written, output, cached, written)
        model.tokens.tier = service_tier(get("speed"))
        for_an_hour = written if get("cache_ttl") == "1h" else 0
        model.tokens.cache_write_1h = count(get("cache_creation_1h_tokens")) or for_an_hour


def _read_outcome(attributes: Attributes, tool: Record) -> None:
    get = attributes.get
    if "reject" in (get("decision_type"), get("decision")):
        tool.status, tool.ending = "not_run", DENIED
    elif (success := flag(get("success"))) is not None:
        tool.status = "ok" if success else "failed"
        if not success:
            kind = text(first(attributes, "error_class", "error_type"))
            tool.failure, tool.exit_code = (
                Failure(kind, message_text(get("error"))),
                exit_code_in(get("error")),
            )


def _arguments(attributes: Attributes) -> dict[str, Any] | None:
    """The few arguments that are given where the whole input is not."""
    return {name: attributes[key] for key, name in _ARGUMENTS.items() if key in attributes} or None


def _amend_openinference(span: Span, record: Record) -> None:
    """The SDK has no model spans, so the agent's span has the model and the cost."""
    get = span.attributes.get
    if record.kind == "agent":
        record.requested_model, record.provider = text(get("llm.model_name")), "anthropic"
        record.estimated_cost_usd = amount(get("llm.cost.total"))
        subtype = text(get("error.type")) or span.status_message.removeprefix("Result error: ")
        record.ending = COMMON_FINISH_REASONS.get(subtype) or record.ending


FRAMEWORK = Framework(
    scopes={"anthropic.claude_code": _amend, "claude_agent_sdk": _amend_openinference},
    log_scopes={"anthropic.claude_code": _read_event},
)
