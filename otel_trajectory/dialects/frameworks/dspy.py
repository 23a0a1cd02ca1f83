"""DSPy, which was run under OpenInference. Its limit reads as `goal_achieved`."""

from __future__ import annotations

from otel_trajectory.dialects.frameworks.framework import Framework
from otel_trajectory.dialects.messages import read_messages, read_reply
from otel_trajectory.dialects.prompts import prompt_of
from otel_trajectory.dialects.values import content, from_repr, mapping
from otel_trajectory.model.record import Record
from otel_trajectory.model.span import Span


def _amend(span: Span, record: Record) -> None:
    if record.kind == "model":
        given = mapping(span.attributes.get("input.value"))
        request = mapping(from_repr(given.get("prompt")))
        response = mapping(from_repr(content(span.attributes.get("output.value"))))
        record.prompt = record.prompt or prompt_of(
            read_messages(request.get("messages")), request.get("system")
        )
        record.reply = record.reply or read_reply(response.get("message"))
    for call in (record.call, *(record.reply.calls if record.reply else ())):
        if call is not None and call.name in ("finish", "submit"):
            call.purpose = "answer"


FRAMEWORK = Framework(scopes={"dspy": _amend})
