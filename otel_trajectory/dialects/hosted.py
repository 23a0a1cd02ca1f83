"""Tools that the provider runs while it writes a reply, such as a web search or a hosted MCP server."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from otel_trajectory.dialects.tools import tool_call, tool_message
from otel_trajectory.dialects.values import first, mapping, text
from otel_trajectory.model.record import Message, Tokens

# The items of OpenAI's Responses API, each of which holds a call and its outcome.
ITEMS = frozenset(
    {"web_search_call", "file_search_call", "code_interpreter_call", "image_generation_call", "mcp_call"}
)
CALLS = ITEMS | {"server_tool_call", "server_tool_use", "mcp_tool_use", "builtin-tool-call"}
RESULTS = frozenset(
    {"server_tool_call_response", "builtin-tool-return", "mcp_tool_result", "web_search_tool_result"}
    | {"web_fetch_tool_result", "code_execution_tool_result", "bash_code_execution_tool_result"}
    | {"text_editor_code_execution_tool_result", "tool_search_tool_result"}
)
GEMINI_CODE = frozenset({"executableCode", "executable_code"})
GEMINI_PARTS = GEMINI_CODE | {"codeExecutionResult", "code_execution_result"}
PARTS = CALLS | RESULTS | GEMINI_PARTS
_OUTPUT_KEYS = ("output", "outputs", "results", "result", "error")
_NOT_ARGUMENTS = frozenset({"type", "id", "name", "status", "server_label", *_OUTPUT_KEYS})


def read_part(kind: str, part: dict[str, Any]) -> Message:
    """A part of one of the types in `PARTS`, as a result that has its call if the part does."""
    call_id = first(part, "tool_use_id", "tool_call_id", "id")
    if kind in GEMINI_CODE:
        arguments: Any = {name: part[name] for name in ("language", "code") if name in part}
        return Message(
            "tool", calls=(tool_call("code_execution", arguments, call_id),), call_id=text(call_id)
        )
    if kind in GEMINI_PARTS:
        failed = str(part.get("outcome")).upper().endswith(("_FAILED", "_EXCEEDED"))
        return replace(tool_message(part.get("output"), call_id), failed=failed)
    if kind in RESULTS:
        value = first(part, "server_tool_call_response", "content")
        return tool_message(value, call_id, failed=part.get("is_error") is True)
    fields = mapping(part.get("server_tool_call")) or part
    name = text(part.get("name")) or kind.removesuffix("_call")
    arguments = first(fields, "arguments", "input", "args", "action")
    if arguments is None:
        arguments = {key: value for key, value in fields.items() if key not in _NOT_ARGUMENTS}
    failed = fields.get("status") == "failed" or bool(fields.get("error"))
    result = tool_message(first(fields, *_OUTPUT_KEYS), call_id, name, failed=failed)
    return replace(result, calls=(tool_call(name, arguments, call_id),))


def paired(parts: Iterable[Message]) -> tuple[Message, ...]:
    """The parts, with each result that has no call joined to the call of its id."""
    joined: list[Message] = []
    places: dict[str | None, int] = {}
    for part in parts:
        if part.calls or part.call_id not in places:
            places[part.call_id] = len(joined)
            joined.append(part)
        else:
            asked = joined[places[part.call_id]]
            failed = asked.failed or part.failed or _reports_failure(part.result)
            joined[places[part.call_id]] = replace(asked, result=part.result, failed=failed)
    return tuple(joined)


def count_searches(reply: Message, tokens: Tokens) -> None:
    """Note the searches of a reply, which are charged by the call, unless its usage states them."""
    names = [call.name for each in reply.hosted if not each.failed for call in each.calls]
    tokens.web_searches = tokens.web_searches or names.count("web_search")
    tokens.file_searches = tokens.file_searches or names.count("file_search")


def _reports_failure(result: Any) -> bool:
    fields = result if isinstance(result, dict) else {}
    is_error = str(fields.get("type")).endswith("_error") or bool(fields.get("error"))
    return is_error or fields.get("status") == "failed"
