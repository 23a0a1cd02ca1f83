"""After `install`, the application's own exporters get other libraries' GenAI content redacted."""

import json
import threading

import pytest
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import SpanLimits, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import Link, StatusCode

import otel_trajectory as trajectory
from otel_trajectory.recording.processors import LogRecordProcessor
from support.agents import CHAT, foreign_call
from support.messages import says
from support.recording import recording_to

EMAIL = "ana@example.com"


def on_the_wire(spans):
    return encode_spans(spans).SerializeToString().decode(errors="replace")


class KeptLogs(LogRecordProcessor):
    def __init__(self):
        self.seen = []

    def on_emit(self, record):
        self.seen.append((record.log_record.body, dict(record.log_record.attributes)))

    def shutdown(self, **ignored): ...

    def force_flush(self, timeout_millis=0): ...


@pytest.mark.parametrize(
    "key", ["gen_ai.input.messages", "input.value", "ai.prompt", "traceloop.entity.input"]
)
def test_no_field_of_a_genai_span_leaks_and_the_rest_of_it_stands(key):
    provider = TracerProvider(span_limits=SpanLimits(max_events=1), shutdown_on_exit=False)
    with recording_to(provider) as recording, recording.tracer.start_as_current_span("request") as parent:
        links = [Link(parent.get_span_context(), {"to": EMAIL})]
        span = recording.tracer.start_span(f"ask {EMAIL}", attributes={key: EMAIL, "count": 3}, links=links)
        span.add_event("dropped"), span.record_exception(ValueError(EMAIL))
        span.set_status(StatusCode.ERROR, EMAIL), span.end()
        [shown] = recording.spans

    assert EMAIL not in on_the_wire([shown]) + shown.to_json()
    assert (shown.context, shown.parent, shown.end_time) == (span.context, parent.context, span.end_time)
    assert (shown.attributes["count"], shown.dropped_events, shown.status.is_ok) == (3, 1, False)


def test_an_exporter_added_later_gets_the_stores_pseudonym_on_its_own_thread():
    threads, exporter = set(), InMemorySpanExporter()
    provider = TracerProvider(shutdown_on_exit=False)
    detectors = [lambda text: threads.add(threading.get_ident()) or []]
    with recording_to(provider, slow_detectors=detectors, exports=False) as recording:
        provider.add_span_processor(batches := BatchSpanProcessor(exporter))
        foreign_call(provider.get_tracer("library"), EMAIL)
        assert trajectory.flush() and threading.get_ident() not in threads
        batches.shutdown()
        [run] = recording.runs()
        assert run.steps[0].message in on_the_wire(exporter.get_finished_spans())
        assert run.steps[0].message.startswith("[email:")


@pytest.mark.parametrize(
    ("settings", "attributes"), [({}, {"http.route": "/"}), ({"redact_other_exporters": False}, CHAT)]
)
def test_other_spans_are_left_alone_and_so_are_all_if_a_setting_says_so(settings, attributes):
    with recording_to(**settings) as recording, trajectory.run(f"Mail {EMAIL}"):
        recording.tracer.start_span("work", attributes=attributes | {"user": EMAIL}).end()

    assert [EMAIL in on_the_wire([span]) for span in recording.spans] == [False, True, False]


def test_genai_log_records_are_redacted_and_others_are_not(recording):
    recording.logger_provider.add_log_record_processor(kept := KeptLogs())
    logger = recording.logger_provider.get_logger("library")
    with trajectory.run("Task") as run, recording.tracer.start_as_current_span("chat", attributes=CHAT):
        logger.emit(event_name="gen_ai.choice", body={"message": {"content": EMAIL}})
        logger.emit(attributes={"gen_ai.input.messages": json.dumps([says("user", EMAIL)])})
        logger.emit(body=EMAIL)

    assert [EMAIL in str(record) for record in kept.seen] == [False, False, True]
    assert kept.seen[0] == (
        {"message": {"content": recording.get(run).steps[0].message}},
        {"run.id": run.run_id},
    )
