"""The SDK's extension points for spans, for `install` and for those who wire OpenTelemetry by hand."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from opentelemetry import baggage
from opentelemetry.context import Context
from opentelemetry.sdk.trace import ReadableSpan, Span, SpanProcessor
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

from otel_trajectory import semconv
from otel_trajectory.errors import Boundary, StoreUnavailable
from otel_trajectory.model.span import Batch
from otel_trajectory.recording.contexts import running_loop
from otel_trajectory.recording.recorder import Recorder
from otel_trajectory.recording.scope import ID_KEYS, Note, current_scope
from otel_trajectory.recording.waiting import complete
from otel_trajectory.settings import load_settings

if TYPE_CHECKING:
    from otel_trajectory.recording.destination import Destination

# Another processor may copy baggage onto spans. What a stranger sent must not name a run that way either.
_DISTRUSTED = Note(dict.fromkeys(ID_KEYS), None)

_boundary = Boundary("recording a span")


class TrajectorySpanProcessor(SpanProcessor):
    """Stamps each span with the ids of its run, and stores it. It takes the keywords of `install`.

    The last one made is the one that `run`, `tool` and `model_call` record to.
    """

    def __init__(self, store: str | os.PathLike[str] | None = None, **settings: Any) -> None:
        Recorder.active = self.recorder = Recorder(load_settings(store=store, **settings))

    @classmethod
    def of(cls, recorder: Recorder) -> TrajectorySpanProcessor:
        processor = cls.__new__(cls)
        processor.recorder = recorder
        return processor

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        recorder = self.recorder
        if not recorder.stores:
            return
        with _boundary:
            scope = current_scope(parent_context, trust_baggage=recorder.settings.trust_baggage)
            if scope is not None:
                recorder.notes.keep(span.get_span_context().span_id, scope.note)
                if getattr(span.instrumentation_scope, "name", None) != semconv.SCOPE:
                    for key, value in scope.ids.items():
                        span.set_attribute(key, value)
            elif baggage.get_baggage(semconv.RUN_ID, parent_context) is not None:
                recorder.notes.keep(span.get_span_context().span_id, _DISTRUSTED)

    def on_end(self, span: ReadableSpan) -> None:
        recorder = self.recorder
        if not recorder.stores:
            return
        with _boundary:
            note = recorder.notes.take(span.context.span_id)
            recorder.intake.put(span, note)
            if note is None and _ends_an_agent(span):
                # With no `run` block to wait in, a worker that exits at once would take the run with it.
                if running_loop() is None:
                    complete(recorder.stored())
                else:
                    recorder.intake.store()

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        return self.recorder.flush(timeout_millis / 1000)

    def shutdown(self) -> None:
        self.recorder.close()


def _ends_an_agent(span: ReadableSpan) -> bool:
    if span.name.startswith(("invoke_agent", "invoke_workflow")):
        return True
    if span.parent is not None and not span.parent.is_remote:
        return False
    return "openinference" in getattr(span.instrumentation_scope, "name", "") and (
        (span.attributes or {}).get("openinference.span.kind") in ("AGENT", "CHAIN")
    )


class TrajectorySpanExporter(SpanExporter):
    """Stores the spans that it is given, before it returns. It takes the keywords of `install`.

    Unlike the processor, it sees only sampled spans and cannot stamp other libraries' spans with their run.
    """

    def __init__(self, store: str | os.PathLike[str] | None = None, **settings: Any) -> None:
        from otel_trajectory.recording.destination import Destination

        self._recorder = Recorder(load_settings(store=store, **settings))
        self._recorder.stores = False  # it lends `run` and `tool` its key, and their spans come by `export`
        Recorder.active = Recorder.active or self._recorder
        self._destination: Destination = Destination(self._recorder.settings)

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        from otel_trajectory.formats.sdk import span_from_sdk

        with _boundary:
            try:
                self._destination.write(Batch([span_from_sdk(span) for span in spans]))
                return SpanExportResult.SUCCESS
            except StoreUnavailable as error:
                self._recorder.say_once(f"otel-trajectory cannot write to the store: {error}")
        return SpanExportResult.FAILURE

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        return True

    def shutdown(self) -> None:
        self._recorder.retire()
        self._destination.close()
