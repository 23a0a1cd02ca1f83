"""Reads tool calls, results and definitions out of the envelopes that frameworks put them in."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import Any

from otel_trajectory.dialects.exit_codes import exit_code_in
from otel_trajectory.dialects.stops import DENIED
from otel_trajectory.dialects.values import SEQUENCE, content, first, mapping, plain, text
from otel_trajectory.model.record import Failure, Message, Record, ToolCall, ToolDefinition

UNNAMED = "unknown"

# Only the opening counts, and only with the punctuation or verb of a report: "Error rates fell" is a result.
_ERROR_TEXT = re.compile(
    r"\s*(\[?(?i:(tool |fatal )?(error|exception|failed))\]?\s*[:!\]：]|([\w.]{1,60}(Error|Exception))[:(]"
    r"|(?i:error (executing|calling|running|invoking|while|in|code)\b|an? (unexpected )?error (has )?occurred"
    r"|tool (call|execution) (failed|error)|tool '[^']+' failed|failed to invoke tool"
    r"|unknown tool\b|tool (\S+ )?(not found|does not exist))|Traceback \(most recent"
    r"|<tool_use_error>|(错误|失败)[:：])"
)
_DENIAL_TEXT = re.compile(
    r"(error: )?(the |this )?((tool|function) (call |execution |invocation )+"
    r"(was |is )?(denied|rejected|not approved)( by (the )?user)?\s*([.:]|$)"
    r"|user (rejected|denied|declined) (permission\W*$|(the|this) tool call))",
    re.I,
)
_PRINTED_MCP_RESULT = ("meta=", "content=[", "CallToolResult(", "{'meta': ", "{'_meta': ", "{'content': [")
_ERROR_FLAG = re.compile(r"\bis(?:E|_e)rror(?:=|': )(True|False)\b")
_RESULT_ENVELOPES = frozenset({"content", "blocks", "kwargs", "data", "output", "response"})
_PYTHON_CALL_KEYS = frozenset({"args", "kwargs", "sanitize_inputs_outputs"})
_MCP_RESULT_KEYS = frozenset({"content", "isError", "is_error", "structuredContent", "_meta", "meta"})


def tool_call(name: object, arguments: Any, call_id: object, *, always_json: bool = False) -> ToolCall:
    name = text(name) or UNNAMED
    parsed = {} if arguments == "" else content(arguments, always_json=always_json)
    return ToolCall(name, parsed, text(call_id))


def tool_message(value: Any, call_id: object, name: object = None, *, failed: bool = False) -> Message:
    """The message that gives a model a call's result."""
    result, flagged = _unwrap(content(value))
    message = _error_message(result)
    denied = bool(_DENIAL_TEXT.match(message)) if message else _is_marked_denied(result)
    failed = not denied and (failed or flagged or _reports_failure(result))
    return Message("tool", None, None, (), text(call_id), text(name), result, failed, denied)


def read_result(record: Record, value: Any, *, verbatim: bool = False) -> None:
    """Read what a tool span's call returned, and a failure or denial that only the result shows.

    A `verbatim` value is the JSON of exactly what the function returned, and keeps any envelope for replay.
    """
    if value is None:
        called = record.call is not None and record.call.arguments is not None
        record.silent = called and not verbatim and record.ending is None
        return
    decoded = content(value, always_json=verbatim)
    result, flagged = _unwrap(decoded)
    record.result = decoded if verbatim else result
    record.returned_null, record.exit_code = record.result is None, exit_code_in(result)
    message = _error_message(result)
    if message and not verbatim and _DENIAL_TEXT.match(message):
        record.failure, record.ending = None, DENIED
    elif record.failure is None and (flagged or _reports_failure(result)):
        record.failure = Failure(None, message)


def reads_as_error(result: Any) -> bool:
    """Whether a result has the look of an error, with no flag that states one."""
    inner, flagged = _unwrap(result)
    return not flagged and _reports_failure(inner)


def _unwrap(result: Any) -> tuple[Any, bool]:
    """The result inside a serialised tool message or an MCP result, and whether it is flagged an error."""
    if isinstance(result, list):
        return _from_blocks(result), False
    if not isinstance(result, dict):
        return result, isinstance(result, str) and _is_printed_mcp_error(result)
    if _RESULT_ENVELOPES.isdisjoint(result):
        return result, result.get("isError") is True
    if result.keys() >= {"id", "name", "response"} and len(result) <= 6:  # Gemini's function response
        return result["response"], False
    inner = first(result, "output", "kwargs", "data")
    if isinstance(inner, dict) and "tool_call_id" in inner:
        result = inner
    flagged = result.get("isError") is True or result.get("is_error") is True
    if "tool_call_id" in result and "content" in result:
        return _from_blocks(content(result["content"])), flagged or result.get("status") == "error"
    if "blocks" in result and "raw_output" in result:
        return _from_blocks(result["blocks"]), flagged
    if isinstance(result.get("content"), list) and _MCP_RESULT_KEYS.issuperset(result):
        blocks = _from_blocks(result["content"])
        return (result if blocks is result["content"] else blocks), flagged
    return result, flagged


def _is_printed_mcp_error(result: str) -> bool:
    """Whether a text is an MCP result as Python prints it, with its error flag set. The flag comes last."""
    return result.startswith(_PRINTED_MCP_RESULT) and _ERROR_FLAG.findall(result[-200:])[-1:] == ["True"]


def _from_blocks(blocks: Any) -> Any:
    """The text of a list of text blocks. Any other value is the tool's own, and is left alone."""
    if not isinstance(blocks, list) or not blocks:
        return blocks
    if len(blocks) == 1 and isinstance(blocks[0], dict) and blocks[0].keys() == {"json"}:
        return blocks[0]["json"]
    for block in blocks:
        if not isinstance(block, dict) or not isinstance(block.get("text"), str):
            return blocks
        if len(block) > 1 and first(block, "type", "block_type") not in ("text", "input_text"):
            return blocks
    return content("\n".join(block["text"] for block in blocks))


def _error_message(result: Any) -> str | None:
    """The text in which a result would report an error."""
    if isinstance(result, dict):
        result = first(result, "error", "error_message", "message")
        result = result.get("message") if isinstance(result, dict) else result
    return result if isinstance(result, str) else None


def _is_marked_denied(result: Any) -> bool:
    return isinstance(result, dict) and result.get("denied") is True and result.keys() <= {"denied", "reason"}


def _reports_failure(result: Any) -> bool:
    if isinstance(result, str):
        return _ERROR_TEXT.match(result, 0, 200) is not None
    if not isinstance(result, dict):
        return False
    # A larger object with such a field is more likely a report on something else, such as a failed build.
    error = result.get("error")
    if len(result) <= 3 and error and (error is True or isinstance(error, str | dict)):
        return result.get("status", "error") not in ("failed", "ok", "success")
    return result.get("isError") is True or (len(result) <= 3 and result.get("status") == "error")


def tool_definitions(value: Any) -> tuple[ToolDefinition, ...]:
    """The tools in a list of any provider's definitions."""
    return tuple(_definitions(value)) if isinstance(value, SEQUENCE) else ()


def _definitions(items: Iterable[Any]) -> Iterator[ToolDefinition]:
    for item in items:
        if isinstance(item, str) and not item.startswith("{"):
            yield ToolDefinition(item)
            continue
        outer = mapping(item)
        if declared := first(outer, "function_declarations", "functionDeclarations"):
            yield from tool_definitions(declared)
            continue
        tool = mapping(first(outer, "function", "toolSpec")) or outer
        if name := text(first(tool, "name", "type")):
            schema = first(tool, "parameters", "input_schema", "inputSchema", "parameters_json_schema")
            irreversible = outer.get("irreversible") is True or is_destructive(
                mapping(tool.get("annotations"))
            )
            yield ToolDefinition(
                name, text(tool.get("description")), plain(mapping(schema)) or None, irreversible
            )


def is_destructive(hints: dict[str, Any]) -> bool:
    """Whether MCP hints mark a tool destructive. One that is not read-only is so by default."""
    if hints.get("readOnlyHint") is True:
        return False
    destructive = hints.get("destructiveHint")
    return destructive is True or (destructive is None and hints.get("readOnlyHint") is False)


def handoff_call(successor: object) -> ToolCall:
    """The call for a span that marks a handoff and does not name the tool that made it."""
    return ToolCall(f"transfer_to_{text(successor) or UNNAMED}", purpose="handoff")


def unwrap_arguments(value: Any) -> Any:
    """The named arguments, where a decorator recorded a Python call as its `args` and `kwargs`."""
    call = mapping(value)
    if isinstance(call.get("kwargs"), dict) and _PYTHON_CALL_KEYS.issuperset(call):
        return call["kwargs"] if not call.get("args") else {"args": call["args"], **call["kwargs"]}
    return call or value
