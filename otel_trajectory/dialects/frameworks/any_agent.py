"""Mozilla's any-agent.

Version 1.18 was run. It gives its own cost, but no prompt after the first, no finish reason, and no step for
a model call that failed.
"""

from __future__ import annotations

from otel_trajectory.dialects.frameworks.framework import Framework
from otel_trajectory.dialects.tools import tool_call
from otel_trajectory.dialects.values import mapping, message_text, numbered, structure
from otel_trajectory.model.record import Message, Record
from otel_trajectory.model.span import Span


def _amend(span: Span, record: Record) -> None:
    output = span.attributes.get("gen_ai.output")
    if record.kind == "model" and output is not None:
        listed = structure(output, record)
        asked = [mapping(item) for item in numbered(listed if isinstance(listed, list) else None)]
        calls = tuple(tool_call(a["tool.name"], a.get("tool.args"), None) for a in asked if "tool.name" in a)
        record.reply = Message("assistant", None if calls else message_text(output), calls=calls)
    for call in (record.call, *(record.reply.calls if record.reply else ())):
        if call is not None and call.name == "final_output":
            call.purpose = "answer"


FRAMEWORK = Framework(scopes={"any_agent": _amend})
