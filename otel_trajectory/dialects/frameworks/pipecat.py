"""Pipecat.

Version 1.15 was run. Each conversation is a run, and tool calls are rebuilt from the next prompt, so a call
after which the model was not asked again is missing. There is no finish reason and no price for speech.
"""

from __future__ import annotations

from otel_trajectory.dialects import roles
from otel_trajectory.dialects.exchange import read_request
from otel_trajectory.dialects.frameworks.framework import Framework
from otel_trajectory.dialects.values import first, message_text, structure, text
from otel_trajectory.model.record import Message, Record
from otel_trajectory.model.span import Span

_RAISED = "` failed and returned no result."


def _amend(span: Span, record: Record) -> None:
    get = span.attributes.get
    if record.kind == "skeleton" and span.name in ("conversation", "turn"):
        record.kind, record.name, record.conversation_id = "group", span.name, text(get("conversation.id"))
    elif span.name == "llm_setup":
        roles.as_infrastructure(record)
    elif record.kind == "model":
        read_request(record, {"messages": structure(get("input"), record), "tools": get("tools")})
        for message in record.prompt.messages if record.prompt else ():
            message.failed |= isinstance(message.result, str) and message.result.endswith(_RAISED)
        if said := message_text(first(span.attributes, "output", "text_output")):
            record.reply = Message("assistant", said)


FRAMEWORK = Framework(scopes={"pipecat": _amend}, needs_mending=True)
