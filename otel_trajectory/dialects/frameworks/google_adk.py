"""Google's Agent Development Kit.

Version 2.17 was run, in both of its schemas and under OpenInference. Its messages do not mark Gemini's
thoughts, so with `include_thoughts` they are part of the answer. A cancelled run reads as `unknown`, as does
a pause for confirmation when content goes to log records. Through LiteLLM it counts reasoning tokens twice,
so a reasoning model's output tokens and cost are too high.
"""

from __future__ import annotations

from otel_trajectory.dialects import roles
from otel_trajectory.dialects.frameworks.framework import BuiltinTool, ErrorRule, Framework
from otel_trajectory.dialects.messages import read_messages, read_reply
from otel_trajectory.dialects.parameters import read_parameters
from otel_trajectory.dialects.prompts import prompt_of
from otel_trajectory.dialects.stops import AWAITING_APPROVAL, MAX_STEPS, finish_reason
from otel_trajectory.dialects.tokens import tokens_in_response
from otel_trajectory.dialects.values import mapping, structure, text
from otel_trajectory.model.record import Record
from otel_trajectory.model.span import Span

_ASKS_TO_CONFIRM = "This tool call requires confirmation, please approve or reject."


def _amend(span: Span, record: Record) -> None:
    if record.kind == "tool" and record.call is not None:
        if record.call.name.startswith("(merged"):  # a summary of parallel calls that have their own spans
            roles.as_infrastructure(record)
        elif record.call.id == "<not specified>":  # it ended with no response, as when it is cancelled
            record.call.id = record.result = None
            record.status = "unfinished" if record.failure is None else None
        elif record.result == {} and span.attributes.get("gcp.vertex.agent.tool_call_args") == "{}":
            record.call.arguments = record.result = None  # what it writes while content capture is off
        elif record.result == {"error": _ASKS_TO_CONFIRM}:
            record.failure, record.ending = None, AWAITING_APPROVAL
        elif isinstance(record.result, dict) and record.result.keys() == {"result"}:
            record.result = record.result["result"]
            record.returned_null = record.result is None
    elif span.name == "call_llm":
        refused = record.ending is not None and record.ending.reason == "budget_exhausted"
        if record.kind == "skeleton" and not refused:
            roles.as_model(span, record)
        if record.kind == "model":
            _read_exchange(span, record)


def _read_exchange(span: Span, record: Record) -> None:
    request = mapping(structure(span.attributes.get("gcp.vertex.agent.llm_request"), record))
    response = mapping(structure(span.attributes.get("gcp.vertex.agent.llm_response"), record))
    config = mapping(request.get("config"))
    messages = read_messages(request.get("contents"))
    record.prompt = (
        prompt_of(messages, config.get("system_instruction"), config.get("tools")) or record.prompt
    )
    record.parameters = read_parameters(config) or record.parameters
    record.reply = read_reply(response.get("content")) or record.reply
    record.finish_reason = record.finish_reason or finish_reason(response.get("finish_reason"))
    record.model = record.model or text(response.get("model_version"))
    if (counted := tokens_in_response(str(response.get("usage_metadata")))) is not None:
        record.tokens = record.tokens.detailed_by(counted) if record.tokens else counted
    if record.provider == "gcp.vertex.agent":  # the framework's name, whoever served the call
        record.provider = None


FRAMEWORK = Framework(
    scopes={"gcp.vertex.agent": _amend, "google_adk": _amend},
    packages=("google",),
    errors=(
        ErrorRule("LlmCallsLimitExceededError", MAX_STEPS),
        ErrorRule("NodeInterruptedError", AWAITING_APPROVAL),
    ),
    tools=(
        BuiltinTool(
            "handoff",
            "transfer_to_agent",
            r"Transfer the (query|question) to another agent\.\s+"
            r"(Use this tool to|This tool) hands? off control",
            parameters=("agent_name", "transfer_reason"),
            fixed_name="transfer_to_agent",
            agent_parameter="agent_name",
        ),
        BuiltinTool(
            "answer",
            "set_model_response",
            r"Set your final response using the required output schema\.",
            fixed_name="set_model_response",
        ),
    ),
)
