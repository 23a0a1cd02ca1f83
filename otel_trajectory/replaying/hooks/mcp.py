"""The MCP client: `call_tool` of its session, so that no call reaches the server."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from wrapt import wrap_function_wrapper

from otel_trajectory.replaying.answers import ToolAnswer
from otel_trajectory.replaying.hooks.framework_call import FrameworkCall, shown_text
from otel_trajectory.replaying.tool_guard import mcp_tools


def hook(module: ModuleType) -> None:
    def result(answer: ToolAnswer) -> Any:
        # A server puts a result that is no object under `result`. These names suit every version.
        value = answer.content if isinstance(answer.content, dict) else {"result": answer.content}
        content = [{"type": "text", "text": shown_text(answer)}]
        fields = {
            "content": content,
            "isError": answer.failed,
            "structuredContent": None if answer.failed else value,
        }
        return module.types.CallToolResult.model_validate(fields)

    def call_tool(original: Any, session: Any, args: Any, kwargs: Any) -> Any:
        given = dict(zip(("name", "arguments"), args, strict=False)) | kwargs
        call = FrameworkCall(given["name"], given.get("arguments"), None)
        return call.answer_async(lambda: original(*args, **kwargs), result)

    wrap_function_wrapper(module, "ClientSession.call_tool", call_tool)
    wrap_function_wrapper(module, "ClientSession.list_tools", _list_tools)


async def _list_tools(list_tools: Any, session: Any, args: Any, kwargs: Any) -> Any:
    listed = await list_tools(*args, **kwargs)
    mcp_tools.update(tool.name for tool in listed.tools)
    return listed
