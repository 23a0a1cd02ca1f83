import pytest
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import SpanLimits, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor, SpanExportResult
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import (
    Link,
    NonRecordingSpan,
    SpanContext,
    SpanKind,
    StatusCode,
    TraceFlags,
    TraceState,
)
from opentelemetry.trace import set_span_in_context as under

import otel_trajectory as trajectory
from support.secrets import one_of_each

EMAIL = "ana@example.com"


def exporters(provider, **settings):
    """What a wrapped exporter gets, and what one beside it gets."""
    wrapped, beside = InMemorySpanExporter(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(trajectory.RedactingSpanExporter(wrapped, **settings)))
    provider.add_span_processor(SimpleSpanProcessor(beside))
    return wrapped, beside


def on_the_wire(exporter):
    return encode_spans(exporter.get_finished_spans()).SerializeToString()


def test_no_secret_leaves_in_any_field_and_other_exporters_are_unaffected():
    secret, telltales = one_of_each()
    text = f"marker {secret}"
    provider = TracerProvider(resource=Resource({"owner": text}), shutdown_on_exit=False)
    wrapped, beside = exporters(provider)
    state = TraceState([("user", EMAIL), ("vendor", "kept")])
    caller = SpanContext(1, 2, True, TraceFlags(1), state)
    attributes = {"text": text, "list": [text], "bytes": text.encode(), text: 1}
    tracer = provider.get_tracer(text, attributes={"owner": text})
    links = [Link(caller, {"why": text})]
    with tracer.start_span(text, under(NonRecordingSpan(caller)), attributes=attributes, links=links) as span:
        span.add_event(text, {"detail": text})
        span.record_exception(ValueError(text))
        span.set_status(StatusCode.ERROR, text)

    sent, original = on_the_wire(wrapped), on_the_wire(beside)
    assert [telltale for telltale in [*telltales, EMAIL] if telltale.encode() in sent] == []
    assert all(telltale.encode() in original for telltale in telltales)
    assert sent.count(b"marker") == original.count(b"marker") > 10
    assert dict(wrapped.get_finished_spans()[0].context.trace_state) == {"vendor": "kept"}


def test_bytes_are_searched_in_a_span_that_is_otherwise_clean():
    provider = TracerProvider(shutdown_on_exit=False)
    wrapped, _ = exporters(provider)
    provider.get_tracer("library").start_span("send", attributes={"body": [EMAIL.encode()]}).end()
    assert EMAIL.encode() not in on_the_wire(wrapped)


def test_a_clean_span_goes_out_exactly_as_it_would_have():
    provider = TracerProvider(span_limits=SpanLimits(max_attributes=2, max_events=1), shutdown_on_exit=False)
    wrapped, beside = exporters(provider)
    tracer = provider.get_tracer("library", "1.2", "https://example.com/schema")
    with tracer.start_as_current_span("parent") as parent:
        attributes = {"a": 1.5, "b": ("x", "y"), "c": True}
        links = [Link(parent.get_span_context(), {"n": 1})]
        with tracer.start_span("child", kind=SpanKind.CLIENT, attributes=attributes, links=links) as child:
            child.add_event("first")
            child.add_event("second", {"n": 2})
    assert on_the_wire(wrapped) == on_the_wire(beside)
    assert wrapped.get_finished_spans()[0].dropped_attributes == 1


def test_a_value_has_the_pseudonym_that_it_has_in_the_store():
    provider = TracerProvider(shutdown_on_exit=False)
    wrapped, _ = exporters(provider)
    provider.get_tracer("library").start_span(EMAIL).end()
    with trajectory.open_store() as store:
        assert wrapped.get_finished_spans()[0].name == store.redactor.text(EMAIL) != EMAIL


def test_spans_that_cannot_be_redacted_are_not_sent(monkeypatch):
    monkeypatch.delenv("OTEL_TRAJECTORY_STRICT")
    inner = InMemorySpanExporter()
    assert trajectory.RedactingSpanExporter(inner).export([object()]) is SpanExportResult.FAILURE
    assert inner.get_finished_spans() == ()


def test_shutdown_reaches_the_inner_exporter():
    inner = InMemorySpanExporter()
    exporter = trajectory.RedactingSpanExporter(inner)
    assert exporter.force_flush()
    exporter.shutdown()
    assert inner.export([]) is SpanExportResult.FAILURE


def test_a_bad_setting_is_refused_at_once():
    with pytest.raises(trajectory.TrajectoryError, match="redact_patterns"):
        trajectory.RedactingSpanExporter(InMemorySpanExporter(), redact_patterns={"a": "("})
