"""Mastra. Its step limit reads as `unknown`, and a paused call is not listed."""

from __future__ import annotations

from otel_trajectory.dialects import roles
from otel_trajectory.dialects.frameworks.framework import Framework
from otel_trajectory.dialects.messages import read_reply
from otel_trajectory.dialects.stops import AWAITING_APPROVAL
from otel_trajectory.dialects.values import mapping
from otel_trajectory.model.record import Record
from otel_trajectory.model.span import Span


def _amend(span: Span, record: Record) -> None:
    get = span.attributes.get
    if record.kind == "agent":
        output = get("mastra.agent_run.output")
        roles.read_input_and_output(record, get("mastra.agent_run.input"), output)
        if mapping(output).get("status") == "suspended":
            record.ending = AWAITING_APPROVAL
    elif record.kind == "group" and (step := mapping(get("mastra.model_step.output"))):
        record.reply = read_reply({**step, "role": "assistant"})


FRAMEWORK = Framework(scopes={"mastra": _amend})
