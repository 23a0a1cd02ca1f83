"""Joins the frameworks' declarations, and answers questions that name no framework.

The recorder asks about live exceptions, the dialects about spans, and the fold about stored records.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from functools import cache, lru_cache
from typing import Any, Literal

from otel_trajectory import semconv
from otel_trajectory.dialects.frameworks import (
    agno,
    any_agent,
    bedrock,
    claude_code,
    codex,
    copilot,
    crewai,
    dspy,
    gemini,
    gemini_cli,
    genkit,
    google_adk,
    haystack,
    langchain,
    litellm,
    llama_index,
    mastra,
    microsoft,
    openai_agents,
    openhands,
    pipecat,
    pydantic_ai,
    runtimes,
    smolagents,
    spring_ai,
    strands,
)
from otel_trajectory.dialects.frameworks.framework import BuiltinTool, Framework, LogReader, Quirk
from otel_trajectory.dialects.stops import COMMON_FINISH_REASONS
from otel_trajectory.dialects.tools import reads_as_error as reads_as_error
from otel_trajectory.dialects.values import message_text
from otel_trajectory.model.record import Record, Stop, ToolCall, ToolDefinition

FRAMEWORKS: tuple[Framework, ...] = (
    runtimes.FRAMEWORK,
    pydantic_ai.FRAMEWORK,
    google_adk.FRAMEWORK,
    openai_agents.FRAMEWORK,
    mastra.FRAMEWORK,
    microsoft.FRAMEWORK,
    crewai.FRAMEWORK,
    strands.FRAMEWORK,
    haystack.FRAMEWORK,
    dspy.FRAMEWORK,
    llama_index.FRAMEWORK,
    smolagents.FRAMEWORK,
    agno.FRAMEWORK,
    langchain.FRAMEWORK,
    bedrock.FRAMEWORK,
    gemini.FRAMEWORK,
    any_agent.FRAMEWORK,
    claude_code.FRAMEWORK,
    codex.FRAMEWORK,
    copilot.FRAMEWORK,
    gemini_cli.FRAMEWORK,
    genkit.FRAMEWORK,
    litellm.FRAMEWORK,
    openhands.FRAMEWORK,
    pipecat.FRAMEWORK,
    spring_ai.FRAMEWORK,
)

SPAN_EVENT_READERS = {name: read for each in FRAMEWORKS for name, read in each.span_events.items()}
PROMPT_EVENTS = frozenset(each.prompt_event for each in FRAMEWORKS if each.prompt_event)
_FINISH_REASONS = COMMON_FINISH_REASONS | {
    reason: stop for each in FRAMEWORKS for reason, stop in each.finish_reasons.items()
}
_LIMIT_ANSWERS = tuple(sentence for each in FRAMEWORKS for sentence in each.limit_answers)
_LIMIT_PROMPT = "|".join(each.limit_prompt for each in FRAMEWORKS if each.limit_prompt)
_ANSWER_KEYS = frozenset(key for each in FRAMEWORKS for key in each.answer_keys)
_ANSWER_RESULT = "|".join(each.answer_result for each in FRAMEWORKS if each.answer_result)
_ANSWER_SCAFFOLDING = "|".join(each.answer_scaffolding for each in FRAMEWORKS if each.answer_scaffolding)
_PRINTED_RESULT = "|".join(each.printed_result for each in FRAMEWORKS if each.printed_result)
_ITEM_ID_PREFIXES = tuple(prefix for each in FRAMEWORKS for prefix in each.item_id_prefixes)
_LEADING_TYPE = r"([A-Za-z_][\w.]*(?:Error|Exception|Exceeded|Interrupt))(?:: |\(|$)"
_HANDOFF_RESULTS = tuple(each.is_handoff_result for each in FRAMEWORKS if each.is_handoff_result)


@lru_cache(maxsize=256)
def knows(scope: str) -> bool:
    """Whether an instrumentation scope is a known framework's."""
    return any(framework.emits(scope) for framework in FRAMEWORKS)


@lru_cache(maxsize=256)
def quirk_of(scope: str) -> Quirk | None:
    """The quirk of the producer with this instrumentation scope."""
    return next((quirk for each in FRAMEWORKS for name, quirk in each.scopes.items() if name in scope), None)


@lru_cache(maxsize=256)
def log_reader_of(scope: str) -> LogReader | None:
    """The reader of the events of the producer with this instrumentation scope."""
    return next(
        (read for each in FRAMEWORKS for name, read in each.log_scopes.items() if name in scope), None
    )


@lru_cache(maxsize=256)
def needs_mending(scope: str) -> bool:
    """Whether a model call of the producer with this scope can only be read with the calls beside it."""
    return any(each.needs_mending and each.emits(scope) for each in FRAMEWORKS)


def stop_for_exception(error: BaseException, message: str) -> Stop:
    """How a run stops when this live exception leaves it. A subclass counts as its nearest known base."""
    for base in type(error).__mro__:
        # A class made by calling `type` may have no module, which would pass for any framework's.
        if stop := _planned_stop(FRAMEWORKS, str(base.__module__) or "?", base.__name__, message):
            return stop
    return Stop("error", type(error).__name__, message)


def stop_for_error(error_type: str | None, message: str | None) -> Stop:
    """The stop for a span's exception. A type that comes with its module must be from the right package."""
    return _stop_for_type(FRAMEWORKS, error_type, message)


def stop_for_runtime_error(error_type: str | None, message: str | None) -> Stop:
    """As `stop_for_error`, for an exception in the user's code, whose class may share a framework's name."""
    return _stop_for_type((runtimes.FRAMEWORK,), error_type, message)


def _stop_for_type(frameworks: Iterable[Framework], error_type: str | None, message: str | None) -> Stop:
    module, _, name = (error_type or "").rpartition(".")
    return _planned_stop(frameworks, module, name or None, message) or Stop("error", name or None, message)


def _planned_stop(
    frameworks: Iterable[Framework], module: str, name: str | None, message: str | None
) -> Stop | None:
    rules = (rule for each in frameworks if each.defines(module) for rule in each.errors if rule.name == name)
    return next(filter(None, (rule.stop_for(name, message) for rule in rules)), None)


def printed_error_type(message: str | None) -> str | None:
    """The type with which an exception's printed form begins."""
    found = _compiled(_LEADING_TYPE).match(message or "", 0, 200)
    return found[1] if found else None


def is_control_flow(error_type: str | None) -> bool:
    """Whether a framework raises this exception only to pass control on."""
    module, _, name = (error_type or "").rpartition(".")
    return any(name in each.control_flow and each.defines(module) for each in FRAMEWORKS)


def stop_for_finish_reason(reason: str | None) -> Stop | None:
    """The stop that a finish reason reports, or `None` for an ordinary one."""
    return _FINISH_REASONS.get(reason) if reason else None


def stop_for_reply(model: Record) -> Stop | None:
    """The stop that a model call's finish reason reports, or `None` for an ordinary reply."""
    return stop_for_finish_reason(model.finish_reason)


def stop_for_answer(answer: str) -> Stop | None:
    """The stop that an agent's output reports, if it is a framework's stock sentence for its step limit."""
    return Stop("budget_exhausted", "max_steps", answer) if answer.startswith(_LIMIT_ANSWERS) else None


def announces_step_limit(message: str | None) -> bool:
    """Whether a prompt's last message is a framework's request to sum up at its step limit."""
    return message is not None and _compiled(_LIMIT_PROMPT).match(message) is not None


def answer_in_reply(reply: str) -> str:
    """A final reply without the scaffolding that a framework's prompt made the model write."""
    scaffolding = _compiled(_ANSWER_SCAFFOLDING).match(reply)
    return reply[scaffolding.end() :] if scaffolding else reply


def answer_in_call(call: ToolCall) -> str | None:
    """The answer in a call of a framework's answer tool."""
    arguments = call.arguments
    if isinstance(arguments, dict) and len(arguments) == 1 and _ANSWER_KEYS.issuperset(arguments):
        (arguments,) = arguments.values()
        arguments = arguments[0] if isinstance(arguments, list) and len(arguments) == 1 else arguments
    return message_text(arguments)


def is_builtin_tool(name: str, description: str | None, parameters: Any) -> bool:
    """Whether an offered tool has the name and stock definition of a framework's handoff or answer tool."""
    return any(tool.is_defined_by(description, parameters) for _, tool in _tools_named(name))


def described_answer_tools(offered: Collection[str]) -> set[str]:
    """Those of an agent's tools that have the names of answer tools whose definitions are all the user's.

    One such tool has the fixed name, and several each have a suffix.
    """
    named = {name: tool for name in offered for _, tool in _tools_named(name) if tool.may_be_described}
    suffixed = {name for name, tool in named.items() if name != tool.fixed_name}
    return suffixed if len(suffixed) > 1 else named.keys() - suffixed


def purpose_by_name(name: str) -> Literal["answer", "handoff"] | None:
    """What a framework's tool with this name would be for. A user's tool may have the same name."""
    named = _tools_named(name)
    return named[0][1].purpose if named else None


def is_builtin_call(call: ToolCall, definition: ToolDefinition | None, sources: Collection[str]) -> bool:
    """Whether a call is of a framework's handoff or answer tool.

    `definition` is how the tool was offered, and `sources` are the instrumentations that saw it run.
    """
    definition = definition or ToolDefinition(call.name)
    is_wrapped = semconv.SCOPE in sources
    if not is_wrapped and is_builtin_tool(call.name, definition.description, definition.parameters):
        return True
    arguments = call.arguments if isinstance(call.arguments, dict) else {}
    for framework, tool in _tools_named(call.name):
        if call.name != tool.fixed_name:
            continue
        is_its_own = not is_wrapped and any(map(framework.emits, sources))
        if tool.purpose == "answer":
            # Hand-written loops borrow these names. One that runs must take the stock parameters too.
            return is_its_own or not sources or tuple(arguments) == tool.parameters
        is_unopposed = not is_wrapped and definition.description is None
        return (is_its_own or is_unopposed) and tool.accepts(arguments)
    return False


def is_handoff_result(tool: str, result: Any) -> bool:
    """Whether a tool's result is what a framework takes, or gives, as the sign of a handoff."""
    return isinstance(result, dict) and any(is_handoff(tool, result) for is_handoff in _HANDOFF_RESULTS)


def is_answer_result(result: Any) -> bool:
    """Whether a tool's result is a framework's acknowledgement of a structured answer."""
    return type(result) is str and _compiled(_ANSWER_RESULT).match(result, 0, 200) is not None


def handoff_target(call: ToolCall) -> str | None:
    """The agent to which a handoff call passes control, if the call names it in a framework's way."""
    arguments = call.arguments if isinstance(call.arguments, dict) else {}
    named = [tool for _, tool in _tools_named(call.name)]
    for tool in named:
        if isinstance(agent := arguments.get(tool.agent_parameter), str):
            return agent
    matches = (re.fullmatch(tool.name, call.name) for tool in named)
    return next((match["agent"] for match in matches if match and "agent" in match.groupdict()), None)


def is_printed_result(result: Any) -> bool:
    """Whether a span has a framework's result object in its printed form, in place of the result itself."""
    return type(result) is str and _compiled(_PRINTED_RESULT).match(result) is not None


def is_item_id(call_id: str) -> bool:
    """Whether a call is repeated under the id of the response item that held it, and not under its own."""
    return call_id.startswith(_ITEM_ID_PREFIXES)


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    """On first use, which keeps it out of start-up. `re.match` would look the pattern up for every step."""
    return re.compile(pattern, re.S)


@lru_cache(maxsize=4096)
def _tools_named(name: str) -> tuple[tuple[Framework, BuiltinTool], ...]:
    return tuple((each, tool) for each in FRAMEWORKS for tool in each.tools if re.fullmatch(tool.name, name))
