"""LangChain and LangGraph, with LangGraph's supervisor and swarm packages.

LangGraph 1.3 was run under OpenInference, OpenLLMetry, LangSmith and OpenLIT. A thread id is a conversation
and not a run, so give a pause and its resume the same `run_id`. The telemetry does not say who approved a
call. A run that ends on a tool's result (`return_direct`) reads as `unknown`, and so under LangSmith does a
limit set by middleware.
"""

from __future__ import annotations

from typing import Any

from otel_trajectory.dialects.frameworks.framework import BuiltinTool, ErrorRule, Framework
from otel_trajectory.dialects.messages import read_reply, serialised_body
from otel_trajectory.dialects.stops import AWAITING_APPROVAL, CANCELLED, MAX_STEPS, finish_reason
from otel_trajectory.dialects.tokens import tokens_in_response
from otel_trajectory.dialects.values import first, mapping, message_text, numbered, parse, text
from otel_trajectory.model.record import Record
from otel_trajectory.model.span import Span


def is_agent(span: Span) -> bool:
    """Whether an OpenInference chain is an agent, which its own metadata names, and not a node of one."""
    if span.parent_id is None or span.name in ("model", "tools"):  # an agent's own nodes
        return False
    return f'"lc_agent_name": "{span.name}"' in str(span.attributes.get("metadata"))


def read_echoed_reply(record: Record, output: Any) -> None:
    """Read the model's reply that a graph node's output repeats, with more detail than the model's span."""
    if not isinstance(output, str) or '"usage_metadata"' not in output:
        return
    state = parse(output)
    state = state.get("outputs", state) if isinstance(state, dict) else state
    state = mapping(state[-1] if isinstance(state, list) and state else state)
    state = mapping(state.get("update")) or state
    messages = [serialised_body(mapping(message)) for message in numbered(state.get("messages"))[-2:]]
    last = messages[-1] if messages else {}
    if (structured := state.get("structured_response")) is not None:
        record.answer = message_text(structured)
        last = messages[0] if last.get("type") == "tool" else last  # that only acknowledges the answer
    if usage := last.get("usage_metadata"):
        details = mapping(last.get("response_metadata"))
        record.reply, record.tokens = read_reply(last), tokens_in_response(str(usage))
        record.cost_usd = 0.0 if mapping(usage).get("total_cost") == 0 else None  # from its own cache
        record.model = text(first(details, "model_name", "model"))
        record.finish_reason = finish_reason(first(details, "finish_reason", "stop_reason"))


def _is_command_to_parent(tool: str, result: dict[str, Any]) -> bool:
    """A handoff tool is the user's own function, which returns a `Command` for the graph above."""
    return result.get("graph") == "__parent__" and bool(result.get("goto"))


FRAMEWORK = Framework(
    scopes=dict.fromkeys(("langchain", "langgraph", "langsmith")),
    packages=("langgraph", "langchain"),
    errors=(
        ErrorRule("GraphInterrupt", AWAITING_APPROVAL),
        ErrorRule("NodeInterrupt", AWAITING_APPROVAL),
        ErrorRule("NodeCancelledError", CANCELLED),
        ErrorRule("GraphRecursionError", MAX_STEPS),
        ErrorRule(None, MAX_STEPS, r"Recursion limit of \d+ reached without hitting a stop condition"),
        ErrorRule("ModelCallLimitExceededError", MAX_STEPS),
        ErrorRule("ToolCallLimitExceededError", MAX_STEPS),
    ),
    control_flow=("ParentCommand", "GraphBubbleUp"),
    tools=(
        BuiltinTool(
            "handoff",
            "transfer_(back_)?to_(?P<agent>.+)",
            r"Ask agent '.+' for help$",
            parameters=("state", "tool_call_id"),  # injected, and listed by some instrumentations
        ),
    ),
    is_handoff_result=_is_command_to_parent,
    limit_answers=(
        "Agent stopped due to iteration limit or time limit.",
        "Agent stopped due to max iterations.",
        "Sorry, need more steps to process this request.",
        "Model call limits exceeded: ",
    ),
    printed_result=r"content=.* tool_call_id=",
)
