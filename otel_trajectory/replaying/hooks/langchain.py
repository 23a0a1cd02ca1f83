"""LangChain and LangGraph: the body of any `BaseTool`, inside its validation and error handling."""

from __future__ import annotations

import functools
from types import ModuleType
from typing import Any

from wrapt import wrap_function_wrapper

from otel_trajectory.dialects.frameworks.registry import is_builtin_tool
from otel_trajectory.replaying.answers import ToolAnswer
from otel_trajectory.replaying.hooks.framework_call import FrameworkCall
from otel_trajectory.replaying.interceptor import current_replay


def hook(module: ModuleType) -> None:
    wrap_function_wrapper(module, "BaseTool.run", _run)
    wrap_function_wrapper(module, "BaseTool.arun", _run)


def _run(run: Any, tool: Any, args: Any, kwargs: Any) -> Any:
    """Run a copy of the tool, in which the two methods that a tool implements ask the replay first."""
    if (replay := current_replay()) is None:
        return run(*args, **kwargs)
    # A handoff is a function too, whose `Command` moves the graph on.
    if tool.name in replay.tools.policies.handoffs or is_builtin_tool(tool.name, tool.description, None):
        return run(*args, **kwargs)
    function = getattr(tool, "func", None) or getattr(tool, "coroutine", None) or tool._run
    given = args[0] if args else kwargs["tool_input"]
    if isinstance(given, dict):  # without what the graph injects
        arguments = {
            name: value for name, value in given.items() if name in tool.args or not tool.args_schema
        }
    else:
        arguments = {next(iter(tool.args), "input"): given}
    call = FrameworkCall(tool.name, arguments, kwargs.get("tool_call_id"), function, can_pause=True)

    def result(answer: ToolAnswer) -> Any:
        if answer.pauses:
            from langgraph.types import interrupt  # LangChain does not need it

            interrupt({"name": tool.name, "args": arguments})
        if tool.response_format == "content_and_artifact":
            return answer.content if answer.error is None else answer.result(), None
        return answer.result()

    @functools.wraps(tool._run)
    def body(*given: Any, **named: Any) -> Any:
        return call.answer(lambda: tool._run(*given, **named), result)

    @functools.wraps(tool._arun)
    async def async_body(*given: Any, **named: Any) -> Any:
        return await call.answer_async(lambda: tool._arun(*given, **named), result)

    copy = tool.model_copy(update={"_run": body, "_arun": async_body})
    return run.__func__(copy, *args, **kwargs)
