"""The spans that our own API makes: redacted for every exporter, and whole for the store."""

from __future__ import annotations

import time
import traceback
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.trace import Link, NonRecordingSpan, SpanContext, SpanKind, Status, StatusCode, TraceFlags

from otel_trajectory import semconv
from otel_trajectory.dialects.frameworks.registry import stop_for_exception
from otel_trajectory.dialects.messages import read_messages
from otel_trajectory.dialects.parameters import parameter_attributes
from otel_trajectory.dialects.stops import AWAITING_APPROVAL
from otel_trajectory.dialects.values import amount
from otel_trajectory.dialects.writer import genai_message
from otel_trajectory.model.json_values import to_json
from otel_trajectory.model.record import Budget, Message, ToolCall
from otel_trajectory.model.span import Span, fresh_id
from otel_trajectory.otlp.sdk import span_from_sdk
from otel_trajectory.recording.runtime.recorder import Recorder
from otel_trajectory.recording.scope import Scope, SpanExtras
from otel_trajectory.recording.tool_spec import definition_of
from otel_trajectory.recording.values import error_message, plain, plain_text

MAX_STACK_FRAMES = 50


class RecordedSpan:
    """A span that reaches the store whatever the provider, its sampler and its limits do.

    Every attribute goes in `SpanExtras`, which the writer redacts and stores. Attributes also go on the
    SDK's span if the application has a processor to see them there, and content only after redaction.
    A marker is a span that is never made current. With no such processor it needs no span of the SDK's.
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
        *,
        is_marker: bool = False,
    ) -> None:
        attributes = {key: value for key, value in attributes.items() if value is not None}
        if scope is not None:
            attributes = scope.ids | attributes
        self.recorder, self._name, self._links = recorder, name, list(links)
        self._extras = SpanExtras(attributes, scope.extras.meter if scope else None, is_own=True)
        self._has_failed = False
        self._start = time.time_ns()
        self._parent = trace.get_current_span(context).get_span_context()
        self._is_shared = recorder.shares_spans
        shared = attributes.copy() if self._is_shared else None
        span: trace.Span = trace.INVALID_SPAN
        if self._is_shared or not is_marker:
            span = recorder.tracer.start_span(name, context, kind, shared, links, self._start)
        self.span = span
        self.ids = ids = span.get_span_context()
        self.shows_content = (
            self._is_shared and recorder.shares_content and ids.trace_flags.sampled and span.is_recording()
        )
        self._redactor = recorder.redactor
        if self.shows_content:
            self._redactor = self._redactor.in_run(scope.run_id if scope else None, f"{ids.trace_id:032x}")
        if not ids.is_valid or ids.span_id == self._parent.span_id:
            self._make_ids()

    def _make_ids(self) -> None:
        """For when no SDK gave the span ids. A provider wired by hand may still make spans below it."""
        parent = self._parent
        flags = parent.trace_flags if parent.is_valid else TraceFlags(TraceFlags.SAMPLED)
        self.ids = SpanContext(parent.trace_id or int(fresh_id(16), 16), int(fresh_id(), 16), False, flags)
        if self.recorder.collects:
            self.span = NonRecordingSpan(self.ids)

    def set(self, key: str, value: Any) -> None:
        """Set an attribute that holds nothing to redact. `None` is left out."""
        if value is not None:
            self._extras.attributes[key] = value
            if self._is_shared:
                self.span.set_attribute(key, value)

    def set_name(self, key: str, value: object) -> None:
        """Set a name or an id, which is kept even when content is not."""
        if value is not None:
            self.set(key, self.recorder.redact_name(plain_text(value)))

    def set_text(self, key: str, value: object) -> None:
        """Set content as text, or as JSON if it is not text."""
        if value is not None:
            text = plain_text(value)
            self.set_encoded(key, self._redactor.text(text) if self.shows_content else text)

    def set_json(self, key: str, value: Any, *, tool: str | None = None) -> None:
        """Set content that is already plain. `tool` names the tool whose `drop_tool_fields` apply."""
        self.set_encoded(key, to_json(self.shown(value, tool)))

    def shown(self, value: Any, tool: str | None = None) -> Any:
        """A plain value as this span may hold it."""
        if not self.shows_content or value is None:
            return value
        redactor = self._redactor
        return redactor.value(value) if tool is None else redactor.arguments(tool, value)

    def shown_message(self, message: Message) -> Message:
        """The message as this span may hold it."""
        if not self.shows_content:
            return message
        redact = self.recorder.redact_name
        calls = tuple(
            ToolCall(redact(call.name), self.shown(call.arguments, call.name), call.id and redact(call.id))
            for call in message.calls
        )
        return Message(
            message.role,
            self.shown(message.text),
            self.shown(message.reasoning),
            calls,
            message.call_id and redact(message.call_id),
            result=self.shown(message.result, message.name),
            failed=message.failed,
        )

    def set_encoded(self, key: str, text: str) -> None:
        """Set content as text, which the caller has redacted if `shows_content`."""
        if self.shows_content:
            self.span.set_attribute(key, text)
        self._extras.attributes[key] = text

    def set_user_attributes(self, attributes: Mapping[str, Any]) -> None:
        """Set the application's own names and plain values. Those that are not scalars go as JSON."""
        shown = self._redactor.value(attributes) if self.shows_content else None
        for name, value in (shown or attributes).items():
            key = semconv.ATTRIBUTE_PREFIX + name
            value = to_json(value) if isinstance(value, dict | list) else value
            if shown is not None:
                self.set(key, value)
            elif value is not None:
                self._extras.attributes[key] = value

    def set_prompt(
        self, system_prompt: object, messages: object, tools: Iterable[Any], encoder: MessageEncoder
    ) -> None:
        if system_prompt is not None:
            parts = [{"type": "text", "content": plain_text(system_prompt)}]
            self.set_json(semconv.SYSTEM_INSTRUCTIONS, parts)
        if messages is not None:
            self.set_encoded(semconv.INPUT_MESSAGES, encoder.encode(messages, self))
        if definitions := [definition_of(tool) for tool in tools]:
            self.set_json(semconv.TOOL_DEFINITIONS, definitions)

    def set_parameters(self, parameters: object) -> None:
        """Set a model call's parameters. Those that are numbers also go under GenAI's own names."""
        if isinstance(given := plain(parameters), dict) and given:
            for key, value in parameter_attributes(given).items():
                if isinstance(value, int | float):
                    self.set(key, value)
            self.set_json(semconv.REQUEST_PARAMETERS, given)

    def set_data_age(self, as_of: datetime | float | None, max_age: timedelta | float | None) -> None:
        """A number is seconds, since the epoch for `as_of`. A time with no zone is local."""
        if isinstance(as_of, int | float):
            as_of = datetime.fromtimestamp(as_of).astimezone()
        self.set_name(semconv.DATA_AS_OF, as_of.astimezone() if isinstance(as_of, datetime) else as_of)
        self.set(semconv.DATA_MAX_AGE, amount(plain(max_age)))

    def link(self, ids: SpanContext) -> None:
        self._links.append(Link(ids))
        self.span.add_link(ids)

    def record_exception(self, error: BaseException) -> None:
        """As the SDK records an exception, but redacted, and with no error status for a planned pause."""
        kind, message = type(error).__name__, error_message(error)
        self.set(semconv.ERROR_TYPE, kind)
        # With its module, so that the store can tell a user's class from a framework's of the same name.
        if (module := type(error).__module__) != "builtins":
            kind = self._extras.attributes[semconv.ERROR_TYPE] = f"{module}.{kind}"
        if self.shows_content:
            redact = self._redactor.text
            lines = traceback.format_exception(error, limit=-MAX_STACK_FRAMES)
            event = {
                "exception.type": kind,
                "exception.message": redact(message),
                "exception.stacktrace": redact(plain_text("".join(lines))),
            }
            self.span.add_event("exception", event)
        if stop_for_exception(error, message).cause != AWAITING_APPROVAL.cause:
            self.fail(message)

    def fail(self, message: str | None) -> None:
        shown = self._redactor.text(message) if message and self.shows_content else None
        self._extras.status_message = message or ""
        self._has_failed = True
        self.span.set_status(Status(StatusCode.ERROR, shown))

    def end(self, at: int | None = None) -> None:
        table, span_id, at = self.recorder.extras, self.ids.span_id, at or time.time_ns()
        table.put(span_id, self._extras)
        try:
            self.span.end(at)
        finally:
            if table.pop(span_id) is not None:  # no processor of ours saw it end
                self.recorder.queue.put(self._as_ended(at), self._extras)

    def _as_ended(self, at: int) -> Span:
        ended = span_from_sdk(
            ReadableSpan(
                self._name,
                self.ids,
                self._parent,
                getattr(self.recorder.tracer, "resource", None) or Resource.get_empty(),
                links=self._links,
                start_time=self._start,
                end_time=at,
            )
        )
        ended.scope, ended.status_message = semconv.SCOPE, self._extras.status_message
        ended.status = "error" if self._has_failed else "unset"
        return ended


class MessageEncoder:
    """Encodes prompts. Each repeats the messages of the last, so only new ones are converted and redacted."""

    def __init__(self) -> None:
        # One value, as threads may share it: whether it was redacted, each message's copy, and its JSON.
        self._last: tuple[bool, list[Any], list[str]] = (False, [], [])

    def encode(self, messages: Any, span: RecordedSpan) -> str:
        """JSON text, redacted if the span shows content."""
        items = list(messages) if isinstance(messages, list | tuple | deque) else [messages]
        was_redacted, old_copies, old_texts = self._last
        if was_redacted != span.shows_content:
            old_copies, old_texts = [], []
        kept = len(old_copies) if _starts_with(items, old_copies) else 0
        copies, texts = old_copies[:kept], old_texts[:kept]
        for position, item in enumerate(items[kept:], kept):
            copies.append(copy := plain(item))
            is_known = position < len(old_copies) and old_copies[position] == copy
            texts.append(old_texts[position] if is_known else _encoded(copy, span))
        self._last = span.shows_content, copies, texts
        return f"[{','.join(filter(None, texts))}]"


def _encoded(message: Any, span: RecordedSpan) -> str:
    """Items of a JSON list. Our own dialect reads any shape, so only what others will see is converted."""
    if not span.shows_content and not span.recorder.is_remote:
        return to_json(message)
    return to_json([genai_message(span.shown_message(turn)) for turn in read_messages([message])])[1:-1]


def _starts_with(items: list[Any], copies: list[Any]) -> bool:
    try:
        return items[: len(copies)] == copies
    except Exception:  # comparing runs the code of whatever is inside
        return False


@dataclass(frozen=True, slots=True)
class DeclaredGoal:
    """The goal as the application gave it to `run`, not yet copied or redacted."""

    task: object = None
    agent: str | None = None
    system_prompt: object = None
    conversation_id: object = None
    history: object = None
    attributes: Mapping[str, Any] | None = None
    tools: tuple[Any, ...] = ()
    budget: Budget | None = None
    release: object = None

    def write_to(self, span: RecordedSpan) -> None:
        span.set_text(semconv.TASK, self.task)
        span.set_name(semconv.CONVERSATION_ID, self.conversation_id)
        if self.budget is not None:
            span.set(semconv.BUDGET_STEPS, plain(self.budget.steps))
            span.set(semconv.BUDGET_TOKENS, plain(self.budget.tokens))
            span.set(semconv.BUDGET_COST_USD, plain(self.budget.cost_usd))
            span.set(semconv.BUDGET_SECONDS, plain(self.budget.seconds))
        span.set_prompt(self.system_prompt, self.history, self.tools, MessageEncoder())
        span.set_user_attributes(plain(self.attributes or {}))
