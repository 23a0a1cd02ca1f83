"""The span by which an importer says that part of a trace is missing."""

from __future__ import annotations

from otel_trajectory import semconv
from otel_trajectory.importers.values import derived_id
from otel_trajectory.model.span import Span
from otel_trajectory.otlp.ids import SPAN_ID_DIGITS


def gap_under(parent: Span, kind: str, message: str) -> Span:
    """A span that puts this gap on the run of `parent`."""
    attributes = {semconv.KIND: semconv.KIND_GAP, semconv.EVENT_NAME: kind, semconv.EVENT_MESSAGE: message}
    span_id = derived_id(SPAN_ID_DIGITS, parent.span_id, message)
    return Span(
        parent.trace_id,
        span_id,
        parent.span_id,
        "gap",
        parent.start,
        parent.start,
        attributes,
        scope=semconv.SCOPE,
    )
