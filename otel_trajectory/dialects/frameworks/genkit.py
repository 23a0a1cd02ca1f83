"""Genkit. Version 1.42 was run. Its OpenAI plugin gives no cached tokens."""

from __future__ import annotations

from otel_trajectory.dialects.frameworks.framework import ErrorRule, Framework
from otel_trajectory.dialects.stops import AWAITING_APPROVAL, FILTERED, MAX_STEPS
from otel_trajectory.model.record import Failure, Record, Stop
from otel_trajectory.model.span import Span

_TURN_LIMIT = "ABORTED: Exceeded maximum tool call iterations"


def _amend(span: Span, record: Record) -> None:
    if record.failure is not None and (record.failure.message or "").startswith(_TURN_LIMIT):
        record.ending = Stop(MAX_STEPS.reason, MAX_STEPS.cause, record.failure.message)
    elif "genkit:metadata:interrupt" in span.attributes:
        record.failure, record.ending = None, AWAITING_APPROVAL
    elif record.failure is None and record.ending is None and span.attributes.get("genkit:state") == "error":
        record.failure, record.ending = Failure(), Stop("error")


FRAMEWORK = Framework(
    scopes={"genkit": _amend},
    errors=(ErrorRule("ToolInterruptError", AWAITING_APPROVAL),),
    finish_reasons={"blocked": FILTERED},
)
