"""Reads a span's exception. Frameworks also raise to pause, to stop at a limit and to pass control."""

from __future__ import annotations

import re

from otel_trajectory import semconv
from otel_trajectory.dialects.frameworks import registry
from otel_trajectory.dialects.stops import AWAITING_APPROVAL
from otel_trajectory.dialects.values import text
from otel_trajectory.model.record import Failure, Record, Stop
from otel_trajectory.model.span import Span

_LEADING_TYPE = re.compile(r"([A-Za-z_][\w.]*(?:Error|Exception|Exceeded|Interrupt))(?:: |\(|$)")
_END_OF_STREAM = ("StopIteration", "StopAsyncIteration")


def read_failure(span: Span, record: Record) -> None:
    """Read the span's failure and its stop. An exception under an OK status counts only as a pause."""
    qualified, message = _exception(span)
    name = qualified and qualified.rpartition(".")[2]
    has_failed = span.status == "error" or semconv.ERROR_TYPE in span.attributes
    if not (has_failed or qualified):
        return
    if span.scope != semconv.SCOPE:
        stop = registry.stop_for_error(qualified, message)
    elif span.status != "error" and semconv.ERROR_TYPE in span.attributes:
        # Our recorder saw the live class, and leaves the status unset for a pause alone.
        stop = Stop("interrupted", "awaiting_approval", message)
    else:
        stop = registry.stop_for_runtime_error(qualified, message)
    if stop.cause == AWAITING_APPROVAL.cause:
        record.ending = stop
    elif has_failed and not (registry.is_control_flow(qualified) or _ends_a_stream(span, name)):
        record.failure, record.ending = Failure(name, message), stop


def _exception(span: Span) -> tuple[str | None, str | None]:
    """The exception's type, with its module if the span gives one, and its message."""
    raised = next((event.attributes for event in reversed(span.events) if event.name == "exception"), {})
    status = span.status_message.partition("Traceback (most recent call last)")[0].strip()
    kind = text(raised.get("exception.type")) or text(span.attributes.get(semconv.ERROR_TYPE))
    message = text(raised.get("exception.message")) or status or text(span.attributes.get("error.message"))
    # Some emitters know an exception only as its printed form, and raise a plain one with that text.
    is_vague = kind in (None, "Exception") and span.scope != semconv.SCOPE
    if is_vague and (leading := _LEADING_TYPE.match(message or "", 0, 200)):
        kind = leading[1]
    return kind, message


def _ends_a_stream(span: Span, name: str | None) -> bool:
    """An instrumentation may record the end of a stream as an exception. From a tool it is a failure."""
    is_tool = semconv.TOOL_NAME in span.attributes or "tool.name" in span.attributes
    return name in _END_OF_STREAM and not is_tool and span.scope != semconv.SCOPE
