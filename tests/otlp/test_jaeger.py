import json

from otel_trajectory.model.span import Link, Span, SpanEvent
from otel_trajectory.otlp.jaeger import decode_jaeger
from support.span_files import TRACE, numbers, read_all

OTHER = "f" * 32


def tag(key, value, kind="string"):
    return {"key": key, "type": kind, "value": value}


def jaeger_span(number, **fields):
    times = {"startTime": 1_800_000_000_000_000, "duration": 5}
    return {"traceID": TRACE.lstrip("0"), "spanID": f"{number:x}", "processID": "p1", **times, **fields}


def jaeger_trace(*spans):
    return {"traceID": TRACE, "spans": spans, "processes": {"p1": {"serviceName": "shop", "tags": None}}}


def test_what_jaeger_keeps_as_tags_goes_back_to_its_fields():
    span = jaeger_span(
        2,
        operationName="chat",
        references=[
            {"refType": "FOLLOWS_FROM", "traceID": OTHER, "spanID": "9"},
            {"refType": "CHILD_OF", "traceID": TRACE, "spanID": "1"},
        ],
        tags=[
            tag("error", True, "bool"),
            tag("otel.status_code", "ERROR"),
            tag("otel.status_description", "refused"),
            tag("otel.scope.name", "lib"),
            tag("span.kind", "client"),
            tag("otel.dropped_attributes_count", 3, "int64"),
            tag("big", "9007199254740993", "int64"),
            tag("raw", "AAE=", "binary"),
        ],
        logs=[{"timestamp": 7, "fields": [tag("event", "exception"), tag("exception.type", "Refusal")]}],
    )
    assert decode_jaeger(json.dumps({"data": [jaeger_trace(span)]})).spans == [
        Span(
            TRACE,
            f"{2:016x}",
            f"{1:016x}",
            "chat",
            1_800_000_000_000_000_000,
            1_800_000_000_000_005_000,
            {"big": 9007199254740993, "raw": b"\0\1"},
            "error",
            "refused",
            (SpanEvent("exception", 7000, {"exception.type": "Refusal"}),),
            (Link(OTHER, f"{9:016x}"),),
            dropped_attributes=3,
            resource={"service.name": "shop"},
            scope="lib",
            kind=3,
        )
    ]


def test_a_bad_span_costs_only_itself():
    batch = read_all(
        {"data": [jaeger_trace(jaeger_span(1), jaeger_span(2, duration="long"), jaeger_span(3))]}
    )
    assert (numbers(batch), len(batch.rejected)) == ([1, 3], 1)


def test_a_trace_outside_a_reply_and_a_reply_without_traces_are_read():
    assert numbers(read_all([jaeger_trace(jaeger_span(1)), jaeger_trace(jaeger_span(2))])) == [1, 2]
    assert numbers(read_all({"data": [], "total": 0, "errors": None})) == []


def test_jaegers_own_conversion_reads_back_to_the_otlp_that_it_was_made_from(public_data):
    otlp, jaeger = (
        read_all((public_data / f"jaeger/otlp2jaeger-{end}.json").read_bytes()) for end in ("in", "out")
    )
    assert len(otlp.spans) == 2
    assert jaeger == otlp


def test_a_v3_reply_is_read(public_data):
    (span,) = read_all((public_data / "jaeger/GetTrace.json").read_bytes()).spans
    assert (span.name, span.status, span.trace_id) == ("foobar", "error", f"{1:032x}")


def test_a_time_written_with_a_decimal_point_keeps_its_microseconds():
    span = b'{"traceID": "1", "spanID": "2", "startTime": 1800000000000001.0, "duration": 2.0}'
    (read,) = decode_jaeger(b'{"spans": [%s]}' % span).spans
    assert (read.start, read.end) == (1_800_000_000_000_001_000, 1_800_000_000_000_003_000)
