"""What only one producer does, and no general rule can tell. Each quirk amends a record already read."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from otel_trajectory import semconv
from otel_trajectory.dialects import roles
from otel_trajectory.dialects.messages import read_messages, read_reply
from otel_trajectory.dialects.prompts import prompt_of
from otel_trajectory.dialects.stops import (
    AWAITING_APPROVAL,
    finish_reason,
    stop_for_error,
    stop_for_finish_reason,
    tells_of_a_limit,
)
from otel_trajectory.dialects.tokens import tokens_in_response
from otel_trajectory.dialects.tools import handoff_call, read_result, tool_call
from otel_trajectory.dialects.values import (
    content,
    count,
    from_repr,
    mapping,
    message_text,
    numbered,
    structure,
    text,
    time_of,
)
from otel_trajectory.model.record import Failure, Record, Stop, ToolCall
from otel_trajectory.model.span import Span

Quirk = Callable[[Span, Record], None]

_PAUSED_RESULT = re.compile(r"FunctionToolResult\(.*run_item=ToolApprovalItem\(", re.S)
_REACT_SCAFFOLDING = re.compile(r"\AThought: .*?\n(Final )?Answer: ", re.S)
_RESPONSE_ITEM = re.compile(r"Response\w+\(\w+=")


def _pydantic_ai(span: Span, record: Record) -> None:
    attributes = span.attributes
    if record.kind in ("skeleton", "model") and "agent_name" in attributes:  # before it named operations
        roles.as_agent(span, record, attributes["agent_name"])
    if record.kind == "agent":
        output = attributes.get("final_result")
        if mapping(output).keys() >= {"calls", "approvals"}:
            record.ending = AWAITING_APPROVAL
        else:
            record.answer = message_text(output)
        if record.failure is not None:  # a model call that fails is recorded without its prompt
            roles.read_input_and_output(record, attributes.get("pydantic_ai.all_messages"), None)


def _google_adk(span: Span, record: Record) -> None:
    if record.kind == "tool" and record.call is not None:
        if record.call.name.startswith("(merged"):  # a summary of parallel calls that have their own spans
            _discard(record)
        elif record.call.id == "<not specified>":  # it ended with no response, as when it is cancelled
            record.call.id = record.result = None
            record.status = "unfinished" if record.failure is None else None
        elif record.result == {} and span.attributes.get("gcp.vertex.agent.tool_call_args") == "{}":
            record.call.arguments = record.result = None  # what it writes while content capture is off
        elif isinstance(record.result, dict) and record.result.keys() == {"result"}:
            record.result = record.result["result"]
            record.returned_null = record.result is None
    elif span.name == "call_llm":
        refused = record.ending is not None and record.ending.reason == "budget_exhausted"
        if record.kind == "skeleton" and not refused:
            roles.as_model(span, record)
        if record.kind == "model":
            _read_adk_exchange(span, record)


def _read_adk_exchange(span: Span, record: Record) -> None:
    request = mapping(structure(span.attributes.get("gcp.vertex.agent.llm_request"), record))
    response = mapping(structure(span.attributes.get("gcp.vertex.agent.llm_response"), record))
    config = mapping(request.get("config"))
    messages = read_messages(request.get("contents"))
    record.prompt = (
        prompt_of(messages, config.get("system_instruction"), config.get("tools")) or record.prompt
    )
    record.reply = read_reply(response.get("content")) or record.reply
    record.finish_reason = record.finish_reason or finish_reason(response.get("finish_reason"))
    record.model = record.model or text(response.get("model_version"))
    if (counted := tokens_in_response(str(response.get("usage_metadata")))) is not None:
        record.tokens = record.tokens.detailed_by(counted) if record.tokens else counted
    if record.provider == "gcp.vertex.agent":  # the framework's name, whoever served the call
        record.provider = None


def _openai_agents(span: Span, record: Record) -> None:
    if record.kind == "tool" and "tool.name" not in span.attributes and span.name.startswith("handoff"):
        record.call, record.silent = handoff_call(span.name.removeprefix("handoff to ")), False
    elif record.reply is not None and "ResponseFunctionToolCall(" in (record.reply.text or ""):
        # The contrib instrumentation writes each item of a reply that is not text as its repr.
        lines = (record.reply.text or "").splitlines()
        record.reply = read_reply([from_repr(line) if _RESPONSE_ITEM.match(line) else line for line in lines])
    elif record.answer is not None and record.answer.startswith("ResponseFunctionToolCall("):
        record.answer = None


def _openlit_openai_agents(span: Span, record: Record) -> None:
    """The workflow, each turn and each handoff are all called agents."""
    if "gen_ai.agent.source" in span.attributes:
        roles.as_tool(span, record, handoff_call(record.name))
    elif record.kind == "agent" and semconv.AGENT_NAME not in span.attributes:
        record.kind = "group"
    elif isinstance(record.result, str) and _PAUSED_RESULT.match(record.result):
        record.result, record.ending = None, AWAITING_APPROVAL


def _logfire_openai_agents(span: Span, record: Record) -> None:
    get = span.attributes.get
    if record.failure is not None and (reported := text(mapping(get("error")).get("message"))):
        record.failure.message = record.failure.message or reported
        record.ending = stop_for_error(record.failure.type, record.failure.message)
    if span.name.startswith("Agent run"):
        roles.as_agent(span, record, get("name"))
    elif span.name.startswith("Function"):
        roles.as_tool(span, record, tool_call(get("name"), get("input"), None))
        read_result(record, None if get("output") == "null" else get("output"))
    elif span.name.startswith("Handoff"):
        roles.as_tool(span, record, handoff_call(get("to_agent")))
    elif span.name.startswith("Guardrail"):
        roles.as_guardrail(span, record, get("name"), get("triggered") is not True)


def _crewai(span: Span, record: Record) -> None:
    get = span.attributes.get
    if record.kind == "agent":
        record.task = text(mapping(get("output.value")).get("description")) or record.task
        record.max_turns = count(mapping(mapping(get("input.value")).get("agent")).get("max_iter"))
    elif tasks := numbered(structure(get("crew_tasks"), record)):
        record.task = text(mapping(tasks[0]).get("description"))


def _dspy(span: Span, record: Record) -> None:
    if record.kind == "model":
        given = mapping(span.attributes.get("input.value"))
        request = mapping(from_repr(given.get("prompt")))
        response = mapping(from_repr(content(span.attributes.get("output.value"))))
        record.prompt = record.prompt or prompt_of(
            read_messages(request.get("messages")), request.get("system")
        )
        record.reply = record.reply or read_reply(response.get("message"))
    for call in (record.call, *(record.reply.calls if record.reply else ())):
        if call is not None and call.name in ("finish", "submit"):
            call.purpose = "answer"


def _mastra(span: Span, record: Record) -> None:
    get = span.attributes.get
    if record.kind == "agent":
        output = get("mastra.agent_run.output")
        roles.read_input_and_output(record, get("mastra.agent_run.input"), output)
        if mapping(output).get("status") == "suspended":
            record.ending = AWAITING_APPROVAL
    elif record.kind == "group" and (step := mapping(get("mastra.model_step.output"))):
        record.reply = read_reply({**step, "role": "assistant"})


def _autogen_runtime(span: Span, record: Record) -> None:
    """AutoGen has no model spans, but a team's runtime passes on each message that a model wrote."""
    envelope = mapping(span.attributes.get("message"))
    message = mapping(envelope.get("message"))
    said, usage = message.get("content"), message.get("models_usage")
    if opening := numbered(envelope.get("messages")):
        record.kind, record.task = "group", message_text(mapping(opening[-1]).get("content"))
        return
    if usage:
        roles.as_model(span, record)
        record.tokens = tokens_in_response(str(usage))
        record.reply = read_reply({"tool_calls": said} if isinstance(said, list) else {"content": said})
    elif message.get("type") == "ToolCallExecutionEvent":
        results = [{**mapping(result), "type": "tool_result"} for result in numbered(said)]
        record.kind, record.prompt = "group", prompt_of(read_messages(results, "tool"))
    if record.kind != "skeleton" and (written := time_of(message.get("created_at"))):
        # It belongs with the agent that wrote it, and not where and when it was delivered.
        record.name, record.parent_id = text(message.get("source")), None
        record.start = record.end = written


def _llama_index(span: Span, record: Record) -> None:
    if record.kind == "model" and "._prepare" in span.name:  # it builds the request and sends nothing
        _discard(record)


def _smolagents(span: Span, record: Record) -> None:
    if record.kind == "agent":
        asked = mapping(span.attributes.get("input.value")).get("max_steps")
        record.max_turns = count(asked) or count(span.attributes.get("smolagents.max_steps"))


def _strands(span: Span, record: Record) -> None:
    if "strands.cancellation.type" in span.attributes:
        record.ending = Stop("interrupted", "cancelled")


def _haystack(span: Span, record: Record) -> None:
    get = span.attributes.get
    if span.name == "haystack.agent.run":
        roles.as_agent(span, record, None)
        record.max_turns = count(get("haystack.agent.max_steps"))
        # A model span has its prompt only as a repr, and only the agent's output has the system prompt.
        given, returned = (
            numbered(mapping(structure(get(f"haystack.agent.{side}"), record)).get("messages"))
            for side in ("input", "output")
        )
        system = [message for message in returned[:1] if mapping(message).get("role") == "system"]
        record.prompt = prompt_of(read_messages(given), system)
    elif span.name == "haystack.agent.step.llm":
        roles.as_model(span, record)
        replies = numbered(mapping(structure(get(f"{span.name}.output"), record)).get("replies"))[:1]
        details = mapping(mapping(replies[0]).get("meta")) if replies else {}
        record.reply, record.model = read_reply(replies), text(details.get("model"))
        record.tokens = tokens_in_response(str(details.get("usage")))
        record.finish_reason = finish_reason(details.get("finish_reason"))
    elif span.name == "haystack.agent.step.tool":
        call = tool_call(get("haystack.tool.name"), get(f"{span.name}.input"), None)
        roles.as_tool(span, record, call)
        read_result(record, get(f"{span.name}.output"))
        if get("haystack.tool.error"):
            record.failure = record.failure or Failure()


def _bedrock(span: Span, record: Record) -> None:
    """Bedrock counts cached tokens beside the input, and these emitters pass that on unmarked."""
    tokens, reply = record.tokens, record.reply
    if (
        tokens is not None
        and tokens.input
        and tokens.input == count(span.attributes.get(semconv.INPUT_TOKENS))
    ):
        tokens.input += tokens.cached_input + tokens.cache_write
    if reply is not None and reply.text and reply.text.startswith('{"reasoningContent"'):
        block, _, said = reply.text.partition("\n")
        thought = read_reply({"role": "assistant", "parts": [mapping(block)]})
        reply.text, reply.reasoning = said or None, thought.reasoning if thought else None


def _gemini(span: Span, record: Record) -> None:
    """Thinking is billed as output, and shows here only in the total."""
    tokens, total = record.tokens, count(span.attributes.get("gen_ai.usage.total_tokens"))
    if tokens and total and tokens.input and tokens.output is not None and not tokens.reasoning:
        tokens.reasoning = max(total - tokens.input - tokens.output, 0)
        tokens.output += tokens.reasoning


def _discard(record: Record) -> None:
    record.kind = "skeleton"
    record.call = record.result = record.prompt = record.reply = None


_BY_SCOPE: dict[str, Quirk] = {
    "pydantic-ai": _pydantic_ai,
    "gcp.vertex.agent": _google_adk,
    "google_adk": _google_adk,
    "logfire.openai_agents": _logfire_openai_agents,
    "openlit.instrumentation.openai_agents": _openlit_openai_agents,
    "mastra": _mastra,
    "AgentRuntime": _autogen_runtime,
    "crewai": _crewai,
    "strands": _strands,
    "haystack": _haystack,
    "dspy": _dspy,
    "openai_agents": _openai_agents,
    "llama_index": _llama_index,
    "smolagents": _smolagents,
    "opentelemetry.instrumentation.bedrock": _bedrock,
    "botocore.bedrock": _bedrock,
    "google_generativeai": _gemini,
}


@lru_cache(maxsize=256)
def quirk_of(scope: str) -> Quirk | None:
    """The quirk of the producer with this instrumentation scope."""
    return next((quirk for name, quirk in _BY_SCOPE.items() if name in scope), None)


def stop_for_exception(error: BaseException, message: str) -> Stop:
    """How a run stops when this live exception leaves it."""
    return stop_for_error(type(error).__name__, message)


def stop_for_reply(model: Record) -> Stop | None:
    """The stop that a model call's finish reason reports, or `None` for an ordinary reply."""
    return stop_for_finish_reason(model.finish_reason)


def announces_step_limit(message: str | None) -> bool:
    """Whether a prompt's last message is a framework's request to sum up at its step limit."""
    return tells_of_a_limit(message)


def answer_in_reply(reply: str) -> str:
    """A final reply without the scaffolding that a framework's prompt made the model write."""
    return _REACT_SCAFFOLDING.sub("", reply)


def answer_in_call(call: ToolCall) -> str | None:
    """The answer in a call of a framework's answer tool."""
    arguments = call.arguments
    if isinstance(arguments, dict) and arguments.keys() in ({"answer"}, {"response"}, {"result"}, {"args"}):
        (arguments,) = arguments.values()
        arguments = arguments[0] if isinstance(arguments, list) and len(arguments) == 1 else arguments
    return message_text(arguments)


def is_builtin_tool(name: str, description: str | None, parameters: Any) -> bool:
    """Whether an offered tool is a framework's own handoff or answer tool, and not the user's."""
    return name.startswith(("transfer_to_", "transfer_back_to_", "final_result"))
