"""The OpenAI Agents SDK: a run gets copies of its function tools, each with another `on_invoke_tool`."""

from __future__ import annotations

import copy
from types import ModuleType
from typing import Any

from wrapt import wrap_function_wrapper

from otel_trajectory.dialects.values import mapping
from otel_trajectory.recording.tool_spec import spec_of
from otel_trajectory.replaying.answers import ToolAnswer
from otel_trajectory.replaying.hooks.framework_call import FrameworkCall
from otel_trajectory.replaying.interceptor import ReplayInterceptor, current_replay

# These run in this process, and have no function that could be answered for.
_OTHER_LOCAL_TOOLS = ("ComputerTool", "LocalShellTool", "ShellTool", "ApplyPatchTool", "CustomTool")


def hook(module: ModuleType) -> None:
    if hasattr(module, "FunctionTool"):  # an application may have its own `agents` package
        wrap_function_wrapper(module, "AgentBase.get_all_tools", _all_tools)


async def _all_tools(get_all_tools: Any, agent: Any, args: Any, kwargs: Any) -> Any:
    tools, replay = await get_all_tools(*args, **kwargs), current_replay()
    return tools if replay is None else [_replayed(tool, replay) for tool in tools]


def _replayed(tool: Any, replay: ReplayInterceptor) -> Any:
    from agents import FunctionTool
    from agents.tool import maybe_invoke_function_tool_failure_error_function as tell_model

    if not isinstance(tool, FunctionTool):
        is_local = any(kind.__name__ in _OTHER_LOCAL_TOOLS for kind in type(tool).__mro__)
        if is_local and not replay.tools.policies.of(tool.name).may_be_unwrapped:
            raise replay.stop(f"A replay cannot intercept {tool.name}. Name it in `live` to let it run.")
        return tool
    function = getattr(tool, "__wrapped__", None)
    if spec_of(function) or tool._is_agent_tool:  # an agent as a tool has no body but the agent
        return tool

    async def invoke(context: Any, arguments: str) -> Any:
        call = FrameworkCall(tool.name, mapping(arguments), context.tool_call_id, function)
        outcome = await call.answer_async(
            lambda: tool.on_invoke_tool(context, arguments), lambda answer: answer
        )
        if not isinstance(outcome, ToolAnswer):
            return outcome
        if outcome.failed:
            _mark_span_failed(tool.name)
        if not isinstance(outcome.error, Exception):
            return outcome.result()
        told = await tell_model(function_tool=tool, context=context, error=outcome.error)
        return outcome.result() if told is None else outcome.content or told

    replayed = copy.copy(tool)
    replayed.on_invoke_tool = invoke
    return replayed


def _mark_span_failed(name: str) -> None:
    """As the SDK does for an error that it tells the model of."""
    from agents import get_current_span

    if (span := get_current_span()) is not None:
        span.set_error({"message": "Error running tool (non-fatal)", "data": {"tool_name": name}})
