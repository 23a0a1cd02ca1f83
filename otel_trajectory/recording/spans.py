"""The spans that our own API makes: redacted for every exporter, and whole for the store."""

from __future__ import annotations

import time
import traceback
from collections.abc import Mapping, Sequence
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import Link, NonRecordingSpan, SpanContext, SpanKind, Status, StatusCode, TraceFlags

from otel_trajectory import semconv
from otel_trajectory.dialects.frameworks.registry import stop_for_exception
from otel_trajectory.dialects.stops import AWAITING_APPROVAL
from otel_trajectory.model.json_values import to_json
from otel_trajectory.model.record import Message, ToolCall
from otel_trajectory.model.span import fresh_id
from otel_trajectory.recording.runtime.recorder import Recorder
from otel_trajectory.recording.scope import Scope, SpanExtras
from otel_trajectory.recording.values import error_message, plain_text

_OUR_SCOPE = InstrumentationScope(semconv.SCOPE)
_UNSET = Status()
FRAMES_IN_A_STACK_TRACE = 50


class RecordedSpan:
    """A span that reaches the store whatever the provider, its sampler and its limits do.

    Every attribute goes in `SpanExtras`, which the writer redacts and stores. Attributes also go on the
    SDK's span if the application has a processor to see them there, and content only after redaction.
    """

    def __init__(
        self,
        recorder: Recorder,
        name: str,
        attributes: dict[str, Any],
        scope: Scope | None,
        context: Context,
        links: Sequence[Link] = (),
        kind: SpanKind = SpanKind.INTERNAL,
    ) -> None:
        attributes = {key: value for key, value in attributes.items() if value is not None}
        if scope is not None:
            attributes = scope.ids | attributes
        self.recorder, self._name, self._links = recorder, name, list(links)
        self._note = SpanExtras(attributes, scope.note.meter if scope else None)
        self._status = _UNSET
        self._start = time.time_ns()
        self._parent = trace.get_current_span(context).get_span_context()
        self._is_shared = recorder.shares_spans()
        shared = attributes.copy() if self._is_shared else None
        self.span = span = recorder.tracer.start_span(name, context, kind, shared, links, self._start)
        self.ids = ids = span.get_span_context()
        self.shows_content = (
            self._is_shared and recorder.shows_content and ids.trace_flags.sampled and span.is_recording()
        )
        if not ids.is_valid or ids.span_id == self._parent.span_id:
            self._stand_in()

    def _stand_in(self) -> None:
        """There is no SDK to give the span ids. A provider wired by hand may still make spans below it."""
        parent = self._parent
        flags = parent.trace_flags if parent.is_valid else TraceFlags(TraceFlags.SAMPLED)
        self.ids = SpanContext(parent.trace_id or int(fresh_id(16), 16), int(fresh_id(), 16), False, flags)
        if self.recorder.stores:
            self.span = NonRecordingSpan(self.ids)

    def set(self, key: str, value: Any) -> None:
        """An attribute that holds nothing to redact. `None` is left out."""
        if value is not None:
            self._note.attributes[key] = value
            if self._is_shared:
                self.span.set_attribute(key, value)

    def set_label(self, key: str, value: object) -> None:
        """A name or an id, which is kept even when content is not."""
        if value is not None:
            self.set(key, self.recorder.label(plain_text(value)))

    def set_text(self, key: str, value: object) -> None:
        if value is not None:
            text = plain_text(value)
            self.set_encoded(key, self.recorder.redactor.text(text) if self.shows_content else text)

    def set_json(self, key: str, value: Any, *, tool: str | None = None) -> None:
        """A value that is already plain. `tool` names the tool whose `drop_tool_fields` apply."""
        self.set_encoded(key, to_json(self.shown(value, tool)))

    def shown(self, value: Any, tool: str | None = None) -> Any:
        """A plain value as this span may hold it."""
        if not self.shows_content or value is None:
            return value
        redactor = self.recorder.redactor
        return redactor.value(value) if tool is None else redactor.arguments(tool, value)

    def shown_message(self, message: Message) -> Message:
        """The message as this span may hold it."""
        if not self.shows_content:
            return message
        label = self.recorder.label
        calls = tuple(
            ToolCall(label(call.name), self.shown(call.arguments, call.name), call.id and label(call.id))
            for call in message.calls
        )
        return Message(
            message.role,
            self.shown(message.text),
            self.shown(message.reasoning),
            calls,
            message.call_id and label(message.call_id),
            result=self.shown(message.result, message.name),
            failed=message.failed,
        )

    def set_encoded(self, key: str, text: str) -> None:
        """Content as text, which the caller has redacted if `shows_content`."""
        if self.shows_content:
            self.span.set_attribute(key, text)
        self._note.attributes[key] = text

    def set_user_attributes(self, attributes: Mapping[str, Any]) -> None:
        """The application's own names and plain values. Those that are not scalars go as JSON."""
        shown = self.recorder.redactor.value(attributes) if self.shows_content else None
        for name, value in (shown or attributes).items():
            key = semconv.ATTRIBUTE_PREFIX + name
            value = to_json(value) if isinstance(value, dict | list) else value
            if shown is not None:
                self.set(key, value)
            elif value is not None:
                self._note.attributes[key] = value

    def link(self, ids: SpanContext) -> None:
        self._links.append(Link(ids))
        self.span.add_link(ids)

    def note_exception(self, error: BaseException) -> None:
        """As the SDK records an exception, but redacted, and with no error status for a planned pause."""
        kind, message = type(error).__name__, error_message(error)
        self.set(semconv.ERROR_TYPE, kind)
        if self.shows_content:
            redact = self.recorder.redactor.text
            lines = traceback.format_exception(error, limit=-FRAMES_IN_A_STACK_TRACE)
            event = {
                "exception.type": kind,
                "exception.message": redact(message),
                "exception.stacktrace": redact(plain_text("".join(lines))),
            }
            self.span.add_event("exception", event)
        if stop_for_exception(error, message).cause != AWAITING_APPROVAL.cause:
            self.fail(message)

    def fail(self, message: str | None) -> None:
        shown = self.recorder.redactor.text(message) if message and self.shows_content else None
        self._note.status_message = message or ""
        self._status = Status(StatusCode.ERROR, shown)
        self.span.set_status(self._status)

    def end(self, at: int | None = None) -> None:
        notes, span_id, at = self.recorder.notes, self.ids.span_id, at or time.time_ns()
        notes.keep(span_id, self._note)
        try:
            self.span.end(at)
        finally:
            if notes.take(span_id) is not None:  # no processor of ours saw it end
                self.recorder.queue.put(self._as_ended(at), self._note)

    def _as_ended(self, at: int) -> ReadableSpan:
        return ReadableSpan(
            self._name,
            self.ids,
            self._parent,
            Resource.get_empty(),
            links=self._links,
            status=self._status,
            start_time=self._start,
            end_time=at,
            instrumentation_scope=_OUR_SCOPE,
        )
