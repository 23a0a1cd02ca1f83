"""Applies the store's redaction to the SDK's spans before other exporters send them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from msgspec.structs import replace
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import Link, SpanContext, Status, TraceState

from otel_trajectory.errors import ErrorBoundary
from otel_trajectory.model.span import Batch, Span
from otel_trajectory.otlp.sdk import span_from_sdk
from otel_trajectory.redaction.redactor import Redactor
from otel_trajectory.settings import load_settings
from otel_trajectory.storage.folder import pseudonym_key

_redacting = ErrorBoundary("redacting spans, which were therefore not exported")
_withholding = ErrorBoundary("redacting a span, which was therefore exported without its content")


class RedactingSpanExporter(SpanExporter):
    """Gives `inner` redacted copies of the spans, and leaves the originals as they are for other exporters.

    `settings` are those of `install`. With the same store or key, a value has the same pseudonym in both.

    It redacts names, attributes, events, links, status messages, the scope and the resource, and drops a
    sensitive `tracestate` entry. It does not cover log exporters.
    """

    def __init__(self, inner: SpanExporter, **settings: Any) -> None:
        loaded = load_settings(**settings)
        self._inner = inner
        self._redactor = Redactor(pseudonym_key(loaded), loaded)

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        copies = None
        with _redacting:
            copies = self._copies(spans)
        return SpanExportResult.FAILURE if copies is None else self._inner.export(copies)

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        return self._inner.force_flush(timeout_millis)

    def shutdown(self) -> None:
        self._inner.shutdown()

    def _copies(self, spans: Sequence[ReadableSpan]) -> list[ReadableSpan]:
        redacted = self._redactor.batch(Batch([span_from_sdk(span) for span in spans])).spans
        resources: dict[int, Resource] = {}
        scopes = {id(span.instrumentation_scope): span.instrumentation_scope for span in spans}
        scopes = {key: scope and self._scope(scope) for key, scope in scopes.items()}
        copies: list[ReadableSpan] = []
        for span, plain in zip(spans, redacted, strict=True):
            if id(span.resource) not in resources:
                resources[id(span.resource)] = Resource(plain.resource, span.resource.schema_url)
            copy = _SpanCopy(
                context=self._context(span.context),
                parent=span.parent and self._context(span.parent),
                resource=resources[id(span.resource)],
                kind=span.kind,
                start_time=span.start_time,
                end_time=span.end_time,
                instrumentation_scope=scopes[id(span.instrumentation_scope)],
                **_content(span, plain, self._context),
            )
            copy.dropped = span.dropped_attributes, span.dropped_events, span.dropped_links
            copies.append(copy)
        return copies

    def _scope(self, scope: InstrumentationScope) -> InstrumentationScope:
        fields = [scope.name, scope.version, scope.schema_url, dict(scope.attributes or {})]
        return InstrumentationScope(*self._redactor.without_slow_detectors.value(fields))

    def _context(self, context: SpanContext) -> SpanContext:
        if not context.trace_state:
            return context
        entries = dict(context.trace_state)
        kept = [
            entry
            for entry in self._redactor.without_slow_detectors.value(entries).items()
            if entry in entries.items()
        ]
        return SpanContext(
            context.trace_id, context.span_id, context.is_remote, context.trace_flags, TraceState(kept)
        )


def redacted_content(redactor: Redactor, span: ReadableSpan) -> ReadableSpan:
    """A span that has only this one's name, attributes, events, links and status, redacted or withheld."""
    with _withholding:
        [plain] = redactor.batch(Batch([replace(span_from_sdk(span), resource={})])).spans
        return ReadableSpan(resource=span.resource, **_content(span, plain, lambda context: context))
    return ReadableSpan("withheld", resource=span.resource, status=Status(span.status.status_code))


def _content(span: ReadableSpan, plain: Span, shown: Callable[[SpanContext], SpanContext]) -> dict[str, Any]:
    linked = [shown(link.context) for link in span.links if link.context.is_valid]
    return {
        "name": plain.name,
        "attributes": plain.attributes,
        "events": [Event(event.name, event.attributes, event.time) for event in plain.events],
        "links": [Link(to, link.attributes) for to, link in zip(linked, plain.links, strict=True)],
        "status": Status(span.status.status_code, plain.status_message or None),
    }


class _SpanCopy(ReadableSpan):
    """A span that reports the original's dropped counts, which the SDK's constructor does not take."""

    dropped = (0, 0, 0)

    @property
    def dropped_attributes(self) -> int:
        return self.dropped[0]

    @property
    def dropped_events(self) -> int:
        return self.dropped[1]

    @property
    def dropped_links(self) -> int:
        return self.dropped[2]
