"""Google's ADK: each tool's `run_async`, after its plugins, callbacks and confirmation."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from wrapt import FunctionWrapper, wrap_function_wrapper

from otel_trajectory.replaying.hooks.framework_call import FrameworkCall
from otel_trajectory.replaying.interceptor import current_replay

# These only steer the run, or have no body but another agent.
_OWN_MODULES = tuple(
    f"google.adk.tools.{name}_tool"
    for name in ("agent", "transfer_to_agent", "set_model_response", "exit_loop")
)


def hook(module: ModuleType) -> None:
    wrap_function_wrapper(module, "PluginManager.run_before_tool_callback", _before_tool)


def _before_tool(run_callbacks: Any, manager: Any, args: Any, kwargs: Any) -> Any:
    """Every tool passes here first. To answer here would skip the agent's own callbacks."""
    tool = kwargs["tool"]
    is_own = getattr(tool, "func", type(tool)).__module__ in _OWN_MODULES
    if current_replay() is not None and not is_own and not isinstance(tool.run_async, FunctionWrapper):
        tool.run_async = FunctionWrapper(tool.run_async, _run)
    return run_callbacks(*args, **kwargs)


def _run(run_async: Any, tool: Any, args: Any, kwargs: Any) -> Any:
    call_id = kwargs["tool_context"].function_call_id
    call = FrameworkCall(tool.name, kwargs["args"], call_id, getattr(tool, "func", None))
    return call.answer_async(lambda: run_async(*args, **kwargs))
