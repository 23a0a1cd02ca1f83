"""The SDK's extension points for spans and logs, for `install` and for those who wire the SDK by hand."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from opentelemetry import baggage
from opentelemetry.context import Context, get_current
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor
from opentelemetry.sdk.trace import Span as SdkSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult
from opentelemetry.trace import SpanContext, TracerProvider

from otel_trajectory import semconv
from otel_trajectory.errors import ErrorBoundary, StoreUnavailable
from otel_trajectory.exporters.redacting import redacted_content
from otel_trajectory.host.generator_context import generator_blocks, running_loop
from otel_trajectory.host.process import is_pool_worker
from otel_trajectory.host.sdk_patches import (
    DeferredSpan,
    has_one_log_processor,
    logs_sdk,
    only_span_processor,
)
from otel_trajectory.model.span import Batch, Span
from otel_trajectory.otlp.sdk import log_from_sdk, span_from_sdk
from otel_trajectory.recording.runtime.recorder import Recorder, recorders
from otel_trajectory.recording.runtime.waiting import complete
from otel_trajectory.recording.scope import ID_KEYS, SCOPE_KEY, SpanExtras, current_scope, has_genai_keys
from otel_trajectory.settings import load_settings
from otel_trajectory.storage.folder import pseudonym_key

# Another processor may copy baggage onto spans. What a stranger sent must not name a run that way either.
_DISTRUSTED = SpanExtras(dict.fromkeys(ID_KEYS), None)

_AGENT_NAMES = ("invoke_agent", "invoke_workflow")
_BURST_NANOSECONDS = 50_000_000

(_BAGGAGE_KEY,) = baggage.clear(Context())

_boundary = ErrorBoundary("recording a span")

if TYPE_CHECKING:
    from opentelemetry.sdk.logs import LogRecordProcessor
else:
    LogRecordProcessor = logs_sdk.LogRecordProcessor

_log_boundary = ErrorBoundary("recording a log record")


class TrajectorySpanProcessor(SpanProcessor):
    """Stamps each span with the ids of its run, and stores it. It takes the keywords of `install`.

    The last one made is the one that `run`, `tool` and `model_call` record to. They make their spans on
    `provider`, or else on the global one.

    Unlike `install`, it leaves the sampler, the id generator, `logging` and other exporters' content alone.
    """

    _last_call_end = 0

    def __init__(
        self,
        store: str | os.PathLike[str] | None = None,
        *,
        provider: TracerProvider | None = None,
        **settings: Any,
    ) -> None:
        recorders.active = self.recorder = Recorder(load_settings(store=store, **settings))
        if provider is not None:
            self.recorder.tracer = provider.get_tracer(semconv.SCOPE)

    # These two run for every span of the process, where even a property or a `with` can be measured.

    def on_start(self, span: SdkSpan, parent_context: Context | None = None) -> None:
        recorder = self.recorder
        if not (recorder.has_store or recorder.observers):
            return
        try:
            context = get_current() if parent_context is None else parent_context
            scope: Any = context.get(SCOPE_KEY)
            has_baggage = scope is None and context.get(_BAGGAGE_KEY)
            if scope is None and (has_baggage or parent_context is not None or generator_blocks):
                scope = current_scope(context, trust_baggage=recorder.settings.trust_baggage)
            if scope is not None:
                recorder.extras.put(span.context.span_id, scope.extras)
                # The store has the ids from the extras, and our own spans start with them.
                is_shared = only_span_processor(span) is not self
                if is_shared and getattr(span.instrumentation_scope, "name", None) != semconv.SCOPE:
                    span.set_attributes(scope.ids)
            elif has_baggage and baggage.get_baggage(semconv.RUN_ID, context) is not None:
                recorder.extras.put(span.context.span_id, _DISTRUSTED)
        except Exception:
            with _boundary:
                raise

    def on_end(self, span: ReadableSpan) -> None:
        recorder = self.recorder
        if not (recorder.has_store or recorder.observers):
            return
        try:
            if type(span) is DeferredSpan:
                span = span.original
            # Copied now, while it is in the CPU's cache, which also frees the SDK's many objects at once.
            ended, extras = span_from_sdk(span), recorder.extras.pop(span.context.span_id)
            if extras is not None and extras.is_own:
                ended.status_message = extras.status_message or ended.status_message
                ended.dropped_attributes = 0
            recorder.queue.put(ended, extras)
            is_last = extras is None and self._may_end_a_run(ended, span.parent)
        except Exception:
            with _boundary:
                raise
            return
        # With no `run` block to wait in, a worker that exits at once would take the run with it.
        if is_last:
            complete(recorder.until_stored())

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        return self.recorder.flush(timeout_millis / 1000)

    def shutdown(self) -> None:
        self.recorder.close()

    def _may_end_a_run(self, span: Span, parent: SpanContext | None) -> bool:
        """Whether this may be the last span of a framework's run. That decides only whether to wait."""
        if parent is not None and not parent.is_remote:
            return span.name.startswith(_AGENT_NAMES)
        if span.name.startswith(_AGENT_NAMES) or (is_pool_worker() and running_loop() is None):
            return True
        if not has_genai_keys(attributes := span.attributes):
            return False
        kind = attributes.get("openinference.span.kind") or attributes.get(semconv.OPERATION)
        return kind in ("AGENT", "CHAIN", *_AGENT_NAMES) or not self._follows_closely(span)

    def _follows_closely(self, call: Span) -> bool:
        """Real calls take their time. A loop that only makes spans must not wait for the disk after each."""
        last, self._last_call_end = self._last_call_end, call.end
        return abs(self._last_call_end - last) < _BURST_NANOSECONDS


def shown_to_others(recorder: Recorder, span: ReadableSpan) -> ReadableSpan:
    """The span as the application's processors get it. Our own were redacted as they were made."""
    with _boundary:
        is_ours = getattr(span.instrumentation_scope, "name", None) == semconv.SCOPE
        if recorder.redacts_for_others and not is_ours and _has_genai_content(span):
            return DeferredSpan(span, partial(redacted_content, recorder.redactor))
    return span


def _has_genai_content(span: ReadableSpan) -> bool:
    return has_genai_keys(span.attributes) or any(event.name.startswith("gen_ai.") for event in span.events)


class TrajectorySpanExporter(SpanExporter):
    """Stores or spools the spans that it is given, before it returns. It takes the keywords of `install`.

    Unlike the processor, it sees only sampled spans and cannot stamp other libraries' spans with their run.

    Nor can it count them in budgets, or get the content that a slow detector keeps off spans.
    """

    def __init__(self, store: str | os.PathLike[str] | None = None, **settings: Any) -> None:
        # `install` does not load the store.
        from otel_trajectory.recording.runtime.destination import Destination

        loaded = load_settings(store=store, **settings)
        with suppress(StoreUnavailable):
            pseudonym_key(loaded)
        # It only lends `run` and `tool` the store's key: their spans come by `export`, like any other.
        self._recorder = Recorder(loaded, with_store=False)
        recorders.active = recorders.active or self._recorder
        self._destination = Destination(self._recorder.settings)

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        with _boundary:
            originals = (span.original if type(span) is DeferredSpan else span for span in spans)
            try:
                self._destination.write(Batch(list(map(span_from_sdk, originals))), self._recorder.warn_once)
                return SpanExportResult.SUCCESS
            except StoreUnavailable as error:
                self._recorder.warn_once(f"otel-trajectory lost spans: {error}")
        return SpanExportResult.FAILURE

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        return True

    def shutdown(self) -> None:
        self._recorder.retire()
        self._destination.close()


class TrajectoryLogProcessor(LogRecordProcessor):
    """Adds `run.id` to log records, and gives GenAI events to the store that the span processor writes to.

    Add it before any exporting processor, or that one's records will lack the id.
    """

    joined_provider: Any = None
    """The provider that `install` put it first on, for whose other processors it redacts."""

    def on_emit(self, log_record: Any) -> None:
        recorder, log = recorders.active, log_record.log_record
        with _log_boundary:
            scope = current_scope(log.context, trust_baggage=recorders.trust_baggage)
            if scope is not None:
                log.attributes[semconv.RUN_ID] = scope.run_id
            if recorder is None or not recorder.collects:
                return
            is_event = str(log.event_name or log.attributes.get("event.name")).startswith("gen_ai.")
            if is_event:
                recorder.queue.put(log_from_sdk(log_record), scope.extras if scope else None)
            if self._is_shared(recorder) and (is_event or has_genai_keys(log.attributes)):
                original = Batch(logs=[log_from_sdk(log_record)])
                log.body, log.attributes = None, {}  # and so they stay, if redaction fails
                [redacted] = recorder.redactor.batch(original).logs
                log.body, log.attributes = redacted.body, dict(redacted.attributes)

    def _is_shared(self, recorder: Recorder) -> bool:
        provider = self.joined_provider
        return provider is not None and recorder.redacts_for_others and not has_one_log_processor(provider)

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        return recorders.active is None or recorders.active.flush(timeout_millis / 1000)

    def shutdown(self, timeout_millis: float = 30_000, **ignored: Any) -> None:
        """The span processor's shutdown, or the process's exit, stores what is left."""


def logging_fields() -> dict[str, str]:
    """The fields that a `logging` record gets inside a run."""
    scope = current_scope(trust_baggage=recorders.trust_baggage)
    return {} if scope is None else dict.fromkeys((semconv.RUN_ID, "run_id"), scope.run_id)
