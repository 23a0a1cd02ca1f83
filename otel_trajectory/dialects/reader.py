"""Turns spans and log records into records, by choosing each span's dialect."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from msgspec.structs import replace

from otel_trajectory import semconv
from otel_trajectory.dialects import (
    agentcore,
    events,
    genai,
    hosted,
    imported,
    native,
    openinference,
    openllmetry,
    platforms,
    vercel,
)
from otel_trajectory.dialects.frameworks import registry
from otel_trajectory.dialects.partial_records import PromptTraces
from otel_trajectory.dialects.prompts import Conversations
from otel_trajectory.dialects.stops import AWAITING_APPROVAL
from otel_trajectory.dialects.unread import UnreadScopes
from otel_trajectory.dialects.values import MAX_NAME_LENGTH, add_gap, text
from otel_trajectory.dialects.values import bounded_run_id as bounded_run_id
from otel_trajectory.errors import ConfigurationError, ErrorBoundary
from otel_trajectory.model.record import Failure, Record, Stop
from otel_trajectory.model.span import Batch, Log, Span
from otel_trajectory.settings import Settings, is_irreversible

Dialect = Callable[[Span], Mapping[str, Any] | None]
"""A user's dialect: the attributes, in our conventions, to add to a span that it knows. Otherwise `None`."""

_SERVER = 2
# A span with none of these, and no platform's marker, is infrastructure.
_AGENT_ATTRIBUTES = frozenset(
    {semconv.KIND, semconv.OPERATION, semconv.REQUEST_MODEL, semconv.RESPONSE_MODEL, semconv.TOOL_NAME}
    | {openinference.KIND, openinference.FIRST_MESSAGE, openllmetry.KIND, openllmetry.REQUEST_TYPE}
    | {vercel.OPERATION, "mcp.method.name"}
)
_MARKERS = _AGENT_ATTRIBUTES.union(platforms.BY_MARKER)
_UNREADABLE = ("unreadable", "A span could not be read, so only its place in the trace was kept.")
_DROPPED = ("dropped_attributes", "A span passed the SDK's limit on attributes or events, and lost some.")

_END_OF_STREAM = ("StopIteration", "StopAsyncIteration")


class Reader:
    """Reads every dialect. It keeps a small cache, so it is not thread-safe."""

    def __init__(self, settings: Settings) -> None:
        if not all(map(callable, settings.dialects)):
            raise ConfigurationError(
                "Each of the dialects must be a function, or name one as module:function."
            )
        self._dialects: tuple[Dialect, ...] = settings.dialects
        self._run_id_keys = (semconv.RUN_ID, *filter(None, [settings.run_id_attribute]))
        self._irreversible = settings.irreversible_tools
        self._conversations = Conversations()
        self._prompt_traces = PromptTraces(registry.PROMPT_EVENTS)
        self.scopes = UnreadScopes()
        self._boundary = ErrorBoundary("reading a span")

    def records(self, batch: Batch) -> list[Record]:
        """The batch's own records, one for every span, and one for each relevant event or log record."""
        records, is_read, plain = list(batch.records), self.scopes.is_read, self.scopes.plain_names
        for record in records:
            self._mark_irreversible(record)
        for span in batch.spans:
            if span.scope != semconv.EXPORT_SCOPE:
                before = len(records)
                record = self._read_span(span, records)
                records.append(record)
                if not is_read.get(span.scope) and (
                    record.kind != "skeleton" or (span.scope, span.name) not in plain
                ):
                    self.scopes.note(span, records[before:])
                if span.parent_id is None or (record.kind == "run" and record.subrun_id is None):
                    self._conversations.forget(span.trace_id)
                if span.events:
                    records += events.records_in(span, record)
        for position, log in enumerate(self._prompt_traces.placed(batch.logs)):
            if log.scope != semconv.EXPORT_SCOPE:
                records += (logged := self._read_log(log, position))
                if not is_read.get(log.scope):
                    self.scopes.note(log, logged)
        return records

    def _read_span(self, span: Span, further: list[Record]) -> Record:
        """The span's own record. Any others that it gives are added to `further`."""
        with self._boundary:
            if len(span.scope) > MAX_NAME_LENGTH:
                span = replace(span, scope=span.scope[:MAX_NAME_LENGTH])
            if self._dialects:
                span = self._apply_user_dialects(span)
            record = self._skeleton(span)
            if span.status == "error" or span.events or semconv.ERROR_TYPE in span.attributes:
                read_failure(span, record)
            if not _MARKERS.isdisjoint(span.attributes):
                self._read_dialect(span, record)
            if (quirk := registry.quirk_of(span.scope)) and (others := quirk(span, record)):
                further += self._completed(others, span)
            if record.kind != "skeleton":
                self._finish(span, record)
            if semconv.IMPORTED_FIELDS in span.attributes:
                imported.read(span.attributes, record)
            return record
        return replace(self._skeleton(span), gaps=(_UNREADABLE,))

    def _skeleton(self, span: Span) -> Record:
        record = Record("skeleton", span.trace_id, span.span_id, span.parent_id, span.start, span.end)
        record.served = span.kind == _SERVER
        if span.links:
            record.links = tuple((link.trace_id, link.span_id) for link in span.links)
        self._read_ids(span, record)
        return record

    def _read_ids(self, item: Span | Log, record: Record) -> None:
        for key in self._run_id_keys:
            stated = item.attributes[key] if key in item.attributes else item.resource.get(key)
            if stated is not None and (run_id := text(stated)):
                record.run_id = bounded_run_id(run_id)
                break
        if semconv.ATTEMPT_ID in item.attributes or semconv.SUBRUN_ID in item.attributes:
            record.attempt_id = text(item.attributes.get(semconv.ATTEMPT_ID))
            record.subrun_id = text(item.attributes.get(semconv.SUBRUN_ID))

    def _apply_user_dialects(self, span: Span) -> Span:
        for dialect in self._dialects:
            if added := dialect(span):
                return replace(span, attributes={**span.attributes, **added})
        return span

    def _read_dialect(self, span: Span, record: Record) -> None:
        attributes = span.attributes
        if semconv.KIND in attributes:
            native.read(span, record)
        elif vercel.OPERATION in attributes:
            vercel.read(span, record, self._conversations)
        elif openinference.matches(span) and not _has_genai_content(span):
            openinference.read(span, record, self._conversations)
        elif semconv.OPERATION not in attributes and (
            openllmetry.KIND in attributes or openllmetry.REQUEST_TYPE in attributes
        ):
            openllmetry.read(span, record, self._conversations)
        elif semconv.OPERATION not in attributes and (platform := _platform_of(span)):
            platforms.read(span, record, platform)
        else:
            genai.read(span, record, self._conversations)

    def _completed(self, records: list[Record], item: Span | Log) -> list[Record]:
        """Records that a producer's module made of a span or an event, with what all records take from it."""
        for record in records:
            self._read_ids(item, record)
            _read_release(item, record)
            self._mark_irreversible(record)
        return records

    def _finish(self, span: Span, record: Record) -> None:
        _read_release(span, record)
        if record.kind == "model":
            _complete_model(record)
        if span.dropped_attributes or span.dropped_events:
            add_gap(record, _DROPPED)
        if (
            record.answer
            and span.scope != semconv.SCOPE
            and (stop := registry.stop_for_answer(record.answer))
        ):
            record.answer, record.ending = None, record.ending or stop
        self._mark_irreversible(record)

    def _mark_irreversible(self, record: Record) -> None:
        if self._irreversible:
            for call in (record.call, *(record.reply.calls if record.reply else ())):
                if call is not None and is_irreversible(call.name, self._irreversible):
                    call.irreversible = True

    def _read_log(self, log: Log, position: int) -> list[Record]:
        with self._boundary:
            if len(log.scope) > MAX_NAME_LENGTH:
                log = replace(log, scope=log.scope[:MAX_NAME_LENGTH])
            if (read := registry.log_reader_of(log.scope)) and (records := read(log)) is not None:
                return self._completed(records, log)
            record = Record("content", log.trace_id or "", log.span_id or "", start=log.time, end=log.time)
            self._read_ids(log, record)
            if log.span_id and agentcore.matches(log):
                is_read = agentcore.read_log(log, record)
            else:
                is_read = genai.read_log(log, position, record, self._conversations)
            if is_read and (record.trace_id or record.run_id or record.response_id):
                return [record]
        return []


def _platform_of(span: Span) -> platforms.Platform | None:
    """The platform whose span this is, unless the span holds a model call in GenAI's attributes."""
    attributes = span.attributes
    platform = next((each for marker, each in platforms.BY_MARKER.items() if marker in attributes), None)
    if platform is None or _AGENT_ATTRIBUTES.isdisjoint(attributes):
        return platform
    return platform if platform.input in attributes and semconv.INPUT_MESSAGES not in attributes else None


def _read_release(item: Span | Log, record: Record) -> None:
    release = item.attributes.get(semconv.RELEASE)
    if release is None and record.kind != "run":  # whose start span may state another
        release = item.resource.get(semconv.RELEASE) or item.resource.get(semconv.SERVICE_VERSION)
    if release is not None and record.release is None:
        record.release = str(release)[:MAX_NAME_LENGTH] or None


def _complete_model(record: Record) -> None:
    """Work out what follows from a call's usage: its searches, and a cut-off that no finish reason tells."""
    if (tokens := record.tokens) is None:
        return
    if record.reply is not None and record.reply.hosted:
        hosted.count_searches(record.reply, tokens)
    if record.finish_reason is None and record.parameters and tokens.output:
        record.finish_reason = "length" if tokens.output == record.parameters.get("max_tokens") else None


def _has_genai_content(span: Span) -> bool:
    """Whether to prefer a span's GenAI attributes to the OpenInference ones that a processor added."""
    attributes = span.attributes
    return semconv.OPERATION in attributes and (
        semconv.OUTPUT_MESSAGES in attributes
        or semconv.TOOL_ARGUMENTS in attributes
        or "input.value" not in attributes
    )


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
    return (is_vague and registry.printed_error_type(message)) or kind, message


def _ends_a_stream(span: Span, name: str | None) -> bool:
    """An instrumentation may record the end of a stream as an exception. From a tool it is a failure."""
    is_tool = semconv.TOOL_NAME in span.attributes or "tool.name" in span.attributes
    return name in _END_OF_STREAM and not is_tool and span.scope != semconv.SCOPE
