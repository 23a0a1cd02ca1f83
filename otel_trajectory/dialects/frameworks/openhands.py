"""OpenHands, which traces through Laminar.

Version 1.58 was run. Each conversation is a run, and its limit on iterations reads as `unknown`.
"""

from __future__ import annotations

from otel_trajectory.dialects.frameworks.framework import Framework
from otel_trajectory.dialects.stops import DENIED
from otel_trajectory.dialects.tools import read_result
from otel_trajectory.dialects.values import first, mapping, message_text
from otel_trajectory.model.record import Failure, Record, ToolCall
from otel_trajectory.model.span import Span


def _amend(span: Span, record: Record) -> None:
    if record.call is not None:
        _amend_action(record, record.call)
    for asked in record.reply.calls if record.reply else ():
        if asked.name == "finish" and "message" in mapping(asked.arguments):
            asked.arguments, asked.purpose = asked.arguments["message"], "answer"


def _amend_action(record: Record, call: ToolCall) -> None:
    action, observation = (
        mapping(first(mapping(call.arguments), "action", "tool_input")),
        mapping(record.result),
    )
    if "kind" not in action:
        return
    call.arguments = {name: value for name, value in action.items() if name != "kind"}
    call.purpose = "answer" if action["kind"] == "FinishAction" else None
    if "is_error" in observation:
        code = record.exit_code
        read_result(record, observation.get("content"))
        failure = Failure(None, message_text(record.result)) if observation["is_error"] is True else None
        record.status, record.failure, record.exit_code = "failed" if failure else "ok", failure, code
    elif isinstance(record.result, str) and record.result.startswith("Action rejected: "):
        record.status, record.ending = "not_run", DENIED


FRAMEWORK = Framework(scopes={"lmnr": _amend})
