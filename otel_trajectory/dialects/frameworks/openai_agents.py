"""The OpenAI Agents SDK, under each of its instrumentations.

Version 0.30 was run under OpenInference, OpenLLMetry, OpenTelemetry contrib, Logfire and OpenLIT. A resume
from saved state emits no spans unless it is inside the SDK's own `with trace(...)`. A run that ends on a
tool's result reads as `unknown`, as does a cancelled one with no `run` around it. The SDK hides the text of a
tool's error, which `@trajectory.tool` under `@function_tool` records. Chat Completions gives no finish reason
and no cached or reasoning tokens. OpenLIT records no finish reason, no streamed model call, and only the last
call that a reply asks for.
"""

from __future__ import annotations

import re
from typing import Any

from otel_trajectory import semconv
from otel_trajectory.dialects import roles
from otel_trajectory.dialects.frameworks.framework import BuiltinTool, ErrorRule, Framework
from otel_trajectory.dialects.messages import read_reply
from otel_trajectory.dialects.stops import AWAITING_APPROVAL, GUARDRAIL, MAX_STEPS
from otel_trajectory.dialects.tools import handoff_call, read_result, tool_call
from otel_trajectory.dialects.values import from_repr, mapping, text
from otel_trajectory.model.record import Record, Stop
from otel_trajectory.model.span import Span

_PAUSED_RESULT = re.compile(r"FunctionToolResult\(.*run_item=ToolApprovalItem\(", re.S)
_RESPONSE_ITEM = re.compile(r"Response\w+\(\w+=")
# The SDK's own tracing reports an error as a message with no type. Some emitters print the whole object.
_TRACED_ERRORS = (
    ErrorRule(None, MAX_STEPS, r"(\{'message': ')?Max turns exceeded($|[:'])"),
    ErrorRule(None, GUARDRAIL, r"(\{'message': ')?Guardrail tripwire triggered($|[:'])"),
)


def _amend(span: Span, record: Record) -> None:
    if record.kind == "tool" and "tool.name" not in span.attributes and span.name.startswith("handoff"):
        record.call, record.silent = handoff_call(span.name.removeprefix("handoff to ")), False
    elif record.reply is not None and "ResponseFunctionToolCall(" in (record.reply.text or ""):
        # The contrib instrumentation writes each item of a reply that is not text as its repr.
        lines = (record.reply.text or "").splitlines()
        record.reply = read_reply([from_repr(line) if _RESPONSE_ITEM.match(line) else line for line in lines])
    elif record.answer is not None and record.answer.startswith("ResponseFunctionToolCall("):
        record.answer = None


def _amend_openlit(span: Span, record: Record) -> None:
    """Tell agents from the workflow, turns and handoffs, which OpenLIT all calls agents."""
    if "gen_ai.agent.source" in span.attributes:
        roles.as_tool(span, record, handoff_call(record.name))
    elif record.kind == "agent" and semconv.AGENT_NAME not in span.attributes:
        record.kind = "group"
    elif isinstance(record.result, str) and _PAUSED_RESULT.match(record.result):
        record.result, record.ending = None, AWAITING_APPROVAL


def _amend_logfire(span: Span, record: Record) -> None:
    get = span.attributes.get
    reported = text(mapping(get("error")).get("message"))
    if record.failure is not None and not record.failure.message and reported:
        record.failure.message = reported
        stops = (rule.stop_for(record.failure.type, record.failure.message) for rule in _TRACED_ERRORS)
        record.ending = next(filter(None, stops), Stop("error", record.failure.type, record.failure.message))
    if span.name.startswith("Agent run"):
        roles.as_agent(span, record, get("name"))
    elif span.name.startswith("Function"):
        roles.as_tool(span, record, tool_call(get("name"), get("input"), None))
        read_result(record, None if get("output") == "null" else get("output"))
    elif span.name.startswith("Handoff"):
        roles.as_tool(span, record, handoff_call(get("to_agent")))
    elif span.name.startswith("Guardrail"):
        roles.as_guardrail(span, record, get("name"), get("triggered") is not True)


def _is_handoff_result(tool: str, result: dict[str, Any]) -> bool:
    """Any tool might return this, so it counts only under the name that the SDK gives a handoff."""
    return tool.startswith("transfer_to_") and result.keys() == {"assistant"}


FRAMEWORK = Framework(
    scopes={
        "logfire.openai_agents": _amend_logfire,
        "openlit.instrumentation.openai_agents": _amend_openlit,
        "openai_agents": _amend,
    },
    packages=("agents",),
    errors=(
        ErrorRule("MaxTurnsExceeded", MAX_STEPS),
        ErrorRule("MaxTurnsExceededError", MAX_STEPS),  # in JavaScript
        ErrorRule("InputGuardrailTripwireTriggered", GUARDRAIL),
        ErrorRule("OutputGuardrailTripwireTriggered", GUARDRAIL),
        ErrorRule("ToolInputGuardrailTripwireTriggered", GUARDRAIL),
        ErrorRule("ToolOutputGuardrailTripwireTriggered", GUARDRAIL),
        *_TRACED_ERRORS,
    ),
    tools=(
        BuiltinTool(
            "handoff", "transfer_to_(?P<agent>.+)", r"Handoff to the .+ agent to handle the request\."
        ),
    ),
    is_handoff_result=_is_handoff_result,
    item_id_prefixes=("fc_",),
)
