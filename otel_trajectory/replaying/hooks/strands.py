"""Strands Agents: `BeforeToolCallEvent.selected_tool`, replaced after the agent's own hooks have run."""

from __future__ import annotations

import copy
from collections.abc import AsyncIterator
from types import ModuleType
from typing import Any

from strands.hooks import BeforeToolCallEvent
from wrapt import wrap_function_wrapper

from otel_trajectory.replaying.answers import ToolAnswer
from otel_trajectory.replaying.hooks.framework_call import FrameworkCall, shown_text
from otel_trajectory.replaying.interceptor import current_replay

# These only steer the run or give its answer, or have no body but another agent.
_OWN_MODULES = ("strands.agent.", "strands.multiagent.", "strands.tools.structured_output.")


def hook(module: ModuleType) -> None:
    wrap_function_wrapper("strands.hooks", "HookRegistry.invoke_callbacks_async", _after_callbacks)


async def _after_callbacks(invoke: Any, registry: Any, args: Any, kwargs: Any) -> Any:
    event, interrupts = await invoke(*args, **kwargs)
    if isinstance(event, BeforeToolCallEvent) and event.selected_tool and current_replay() is not None:
        function = getattr(event.selected_tool, "__wrapped__", None)
        if not (function or type(event.selected_tool)).__module__.startswith(_OWN_MODULES):
            event.selected_tool = _replayed(event.selected_tool, function)
    return event, interrupts


def _replayed(tool: Any, function: Any) -> Any:
    async def stream(use: dict[str, Any], *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        async def run() -> list[Any]:
            return [event async for event in tool.stream(use, *args, **kwargs)]

        def result(answer: ToolAnswer) -> list[Any]:
            status, content = "error" if answer.failed else "success", [{"text": shown_text(answer)}]
            return [{"toolUseId": use["toolUseId"], "status": status, "content": content}]

        call = FrameworkCall(use["name"], use["input"], use["toolUseId"], function)
        for event in await call.answer_async(run, result):
            yield event

    replayed = copy.copy(tool)
    replayed.stream = stream
    return replayed
