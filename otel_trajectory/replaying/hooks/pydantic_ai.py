"""pydantic-ai: its toolsets, below their approval and retry logic, and its output functions."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from pydantic_ai import ApprovalRequired, FunctionToolset, ModelRetry, ToolFailed
from wrapt import wrap_function_wrapper

from otel_trajectory.replaying.answers import ToolAnswer
from otel_trajectory.replaying.hooks.framework_call import FrameworkCall, shown_text
from otel_trajectory.replaying.interceptor import current_replay


def hook(module: ModuleType) -> None:
    wrap_function_wrapper(module, "FunctionToolset.call_tool", _call_function)
    wrap_function_wrapper(module, "CombinedToolset.call_tool", _call_other_toolset)
    wrap_function_wrapper("pydantic_ai._output", "execute_output_function", _call_output_function)


def _call_function(call_tool: Any, toolset: Any, args: Any, kwargs: Any) -> Any:
    name, arguments, context, tool = _parameters(*args, **kwargs)
    if tool.tool_def.tool_kind:  # the framework's own, such as its search for tools
        return call_tool(*args, **kwargs)
    function = getattr(getattr(tool.call_func, "__self__", None), "function", None)
    call = _call(context.tool_name or name, arguments, context, function)
    return call.answer_async(lambda: call_tool(*args, **kwargs), _result)


def _call_other_toolset(call_tool: Any, toolset: Any, args: Any, kwargs: Any) -> Any:
    """Every call passes here. Those of functions and of MCP servers are answered further down."""
    name, arguments, context, tool = _parameters(*args, **kwargs)
    leaves: list[Any] = []
    if current_replay() is not None and not tool.tool_def.tool_kind:
        tool.source_toolset.apply(leaves.append)
    if all(
        isinstance(each, FunctionToolset) or type(each).__module__ == "pydantic_ai.mcp" for each in leaves
    ):
        return call_tool(*args, **kwargs)
    if hasattr(tool.source_tool, "source_toolset"):  # a combined toolset inside this one
        return call_tool(*args, **kwargs)
    call = _call(context.tool_name or name, arguments, context, None)
    return call.answer_async(lambda: call_tool(*args, **kwargs), _result)


def _call_output_function(execute: Any, _: None, args: Any, kwargs: Any) -> Any:
    function, context = args[0].function, kwargs["run_context"]
    call = _call(context.tool_name or args[0].name, kwargs["args"], context, function)
    return call.answer_async(lambda: execute(*args, **kwargs), _result)


def _parameters(name: str, tool_args: dict[str, Any], ctx: Any, tool: Any) -> tuple[Any, ...]:
    return name, tool_args, ctx, tool


def _call(name: str, arguments: dict[str, Any], context: Any, function: Any) -> FrameworkCall:
    return FrameworkCall(
        name, arguments, context.tool_call_id, function, can_pause=not context.tool_call_approved
    )


def _result(answer: ToolAnswer) -> Any:
    if answer.pauses:
        raise ApprovalRequired
    # Its spans record the errors that it makes of these two.
    if kind := {"ToolRetryError": ModelRetry, "ToolFailedError": ToolFailed}.get(type(answer.error).__name__):
        raise kind(shown_text(answer))
    return answer.result()
