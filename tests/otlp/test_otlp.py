import base64
import json
import math

import pytest
from google.protobuf.json_format import MessageToJson
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import SpanLimits, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import Link as SdkLink
from opentelemetry.trace import SpanKind, StatusCode

from otel_trajectory.errors import FormatError
from otel_trajectory.host.sdk_patches import logs_sdk
from otel_trajectory.model.span import Batch, Link, Log, Span, SpanEvent
from otel_trajectory.otlp.json import decode_json
from otel_trajectory.otlp.protobuf import MAX_VALUE_DEPTH, decode_protobuf, encode_protobuf
from otel_trajectory.otlp.sdk import log_from_sdk, span_from_sdk
from support.span_files import START, TRACE, numbers, otlp_request, otlp_span

SPAN = "00f067aa0ba902b7"

values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**63 - 1)
    | st.floats(allow_nan=False)
    | st.text()
    | st.binary(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=6,
)


def decoded(*spans):
    return decode_json(json.dumps(otlp_request(*spans)).encode())


def with_value(value):
    return otlp_span(1, attributes=[{"key": "k", "value": value}])


def plain_span(**attributes):
    return Span(TRACE, SPAN, None, "work", START, START + 1, attributes)


@pytest.fixture
def sdk_spans():
    exporter = InMemorySpanExporter()
    provider = TracerProvider(
        resource=Resource({"service.name": "shop"}), span_limits=SpanLimits(max_span_attributes=6)
    )
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    tracer = provider.get_tracer("lib")
    with tracer.start_as_current_span("outer", attributes=dict.fromkeys("abcdefgh", 1)) as outer:
        attributes = {"empty": "", "zero": 0, "no": False, "half": 0.5}
        link = SdkLink(outer.get_span_context(), {"why": "because"})
        with tracer.start_as_current_span(
            "inner", kind=SpanKind.CLIENT, attributes=attributes, links=[link]
        ) as inner:
            inner.add_event("retry", {"number": 2})
            inner.set_status(StatusCode.ERROR, "refused")
    provider.shutdown()
    return exporter.get_finished_spans()


def test_an_sdk_span_keeps_all_that_it_says(sdk_spans):
    inner, outer = map(span_from_sdk, sdk_spans)
    assert (inner.parent_id, outer.parent_id, inner.trace_id) == (outer.span_id, None, outer.trace_id)
    assert inner.attributes == {"empty": "", "zero": 0, "no": False, "half": 0.5}
    assert (inner.status, inner.status_message, inner.kind, inner.scope) == ("error", "refused", 3, "lib")
    assert [(event.name, event.attributes) for event in inner.events] == [("retry", {"number": 2})]
    assert inner.links == (Link(outer.trace_id, outer.span_id, {"why": "because"}),)
    assert (outer.dropped_attributes, outer.resource) == (2, {"service.name": "shop"})


def test_the_sdk_its_protobuf_and_stock_protobuf_json_give_the_same_spans(sdk_spans):
    request = encode_spans(sdk_spans)
    direct = Batch([span_from_sdk(span) for span in sdk_spans])
    assert decode_protobuf(request.SerializeToString(), "traces") == direct
    assert decode_json(MessageToJson(request).encode()) == direct


def test_an_sdk_log_record_keeps_its_span_name_and_body():
    seen = []

    class Keeper(logs_sdk.LogRecordProcessor):
        def on_emit(self, log_record):
            seen.append(log_from_sdk(log_record))

        def shutdown(self, *arguments, **keywords): ...

        def force_flush(self, *arguments, **keywords): ...

    provider = logs_sdk.LoggerProvider(shutdown_on_exit=False)
    provider.add_log_record_processor(Keeper())
    with TracerProvider(shutdown_on_exit=False).get_tracer("lib").start_as_current_span("chat") as span:
        provider.get_logger("lib").emit(event_name="gen_ai.choice", body={"index": 0}, attributes={"a": 1})
    (log,) = seen
    assert (log.span_id, log.event_name) == (f"{span.get_span_context().span_id:016x}", "gen_ai.choice")
    assert (log.body, log.attributes, log.scope, log.time > 0) == ({"index": 0}, {"a": 1}, "lib", True)


@given(st.dictionaries(st.text(), values, max_size=4), values)
def test_what_is_encoded_decodes_to_the_same(attributes, body):
    span = Span(TRACE, SPAN, "1" * 16, "work", 1, 2, attributes, "ok", resource={"host": "a"}, scope="lib")
    span.events, span.links = (SpanEvent("seen", 3, attributes),), (Link(TRACE, SPAN, attributes),)
    log = Log(None, None, 4, "said", body, attributes)
    data = encode_protobuf(Batch([span], [log]), "traces")
    assert decode_protobuf(data, "traces") == Batch([span])
    assert decode_json(MessageToJson(TracesData.FromString(data)).encode()) == Batch([span])
    assert decode_protobuf(encode_protobuf(Batch([span], [log]), "logs"), "logs") == Batch(logs=[log])


def test_values_that_protobuf_has_no_type_for_are_still_sent():
    deep = "bottom"
    for _ in range(200):
        deep = {"in": deep}
    span = plain_span(half="a\ud83d", huge=2**70)
    span.name, span.events = "b\udc00", (SpanEvent("deep", 1, {"in": deep}),)
    (back,) = decode_protobuf(encode_protobuf(Batch([span]), "traces"), "traces").spans
    assert (back.name, back.attributes) == ("b\ufffd", {"half": "a\ufffd", "huge": str(2**70)})
    assert json.dumps(back.events[0].attributes).count('"in"') == MAX_VALUE_DEPTH + 1


@pytest.mark.parametrize(
    "spell",
    [str.upper, lambda text: text.lstrip("0"), lambda text: base64.b64encode(bytes.fromhex(text)).decode()],
    ids=["upper case", "zeros trimmed", "base64"],
)
def test_ids_join_however_they_are_spelled(spell):
    link = {"traceId": spell(TRACE), "spanId": spell(SPAN)}
    (span,) = decoded(otlp_span(1, parentSpanId=spell(SPAN), links=[link], **link)).spans
    assert (span.trace_id, span.span_id, span.parent_id, span.links) == (
        TRACE,
        SPAN,
        SPAN,
        (Link(TRACE, SPAN, {}),),
    )


@pytest.mark.parametrize("parent", ["", None, "0" * 16])
def test_an_empty_or_zero_parent_is_none(parent):
    assert decoded(otlp_span(1, parentSpanId=parent)).spans[0].parent_id is None


@pytest.mark.parametrize(
    ("given_value", "expected"),
    [
        ({"intValue": "9007199254740993"}, 9007199254740993),
        ({"intValue": 7}, 7),
        ({"intValue": str(2**70)}, 2**70),
        ({"doubleValue": "Infinity"}, math.inf),
        ({"doubleValue": math.inf}, math.inf),
        ({"bytesValue": "AAE="}, b"\0\1"),
        ({"stringValue": "cut \ud83d"}, "cut \ufffd"),
        ({"arrayValue": {}}, []),
        ({}, None),
        (None, None),
    ],
)
def test_json_values_are_read_as_exporters_write_them(given_value, expected):
    assert decoded(with_value(given_value)).spans[0].attributes == {"k": expected}


@pytest.mark.parametrize(
    "fault",
    [
        {"traceId": "0" * 32},
        {"spanId": None},
        {"spanId": "sk-live-secret!!"},
        {"parentSpanId": "f" * 17},
        {"startTimeUnixNano": "sk-live-secret"},
        {"endTimeUnixNano": str(2**63)},
        {"startTimeUnixNano": -1},
        {"droppedAttributesCount": -1},
        {"attributes": {"sk-live-secret": 1}},
    ],
    ids=str,
)
def test_a_bad_json_span_costs_only_itself_and_is_not_quoted(fault):
    batch = decoded(otlp_span(1), otlp_span(2, **fault), otlp_span(3))
    assert (numbers(batch), len(batch.rejected)) == ([1, 3], 1)
    assert "secret" not in batch.rejected[0]


@pytest.mark.parametrize(
    "fault", [{"trace_id": bytes(16)}, {"span_id": b"short"}, {"end_time_unix_nano": 2**64 - 1}], ids=str
)
def test_a_bad_protobuf_span_costs_only_itself(fault):
    request = TracesData.FromString(encode_protobuf(Batch([plain_span(), plain_span()]), "traces"))
    for name, value in fault.items():
        setattr(request.resource_spans[0].scope_spans[0].spans[0], name, value)
    batch = decode_protobuf(request.SerializeToString(), "traces")
    assert (batch.spans, len(batch.rejected)) == ([plain_span()], 1)


@pytest.mark.parametrize(
    "data", [b"", b"[]", b'{"resourceSpans": 3}', b'{"resourceSpans": [', b"\xff", b"[" * 10**5]
)
def test_what_is_not_a_json_request_is_refused(data):
    with pytest.raises(FormatError, match="Not OTLP/JSON"):
        decode_json(data)


def test_a_cut_protobuf_request_is_refused():
    with pytest.raises(FormatError, match="cut short"):
        decode_protobuf(encode_protobuf(Batch([plain_span()]), "traces")[:-3], "traces")


def test_empty_requests_are_sound():
    assert decode_json(b"{}") == decode_protobuf(b"", "traces") == decode_protobuf(b"", "logs") == Batch()


def test_json_with_the_field_names_of_the_proto_files_is_read_too(sdk_spans):
    request = encode_spans(sdk_spans)
    snake_case = MessageToJson(request, preserving_proto_field_name=True).encode()
    assert decode_json(snake_case) == decode_protobuf(request.SerializeToString(), "traces")


def test_the_reference_examples_are_read(public_data):
    folder = public_data / "opentelemetry-proto"
    (span,) = decode_json((folder / "trace.json").read_bytes()).spans
    assert (span.trace_id, span.parent_id, span.kind) == (
        "5b8efff798038103d269b633813fc60c",
        "eee19b7ec3c1b173",
        2,
    )
    (event,) = decode_json((folder / "events.json").read_bytes()).logs
    assert (event.event_name, event.body["type"]) == ("browser.page_view", 0)


@pytest.mark.parametrize("encoded", ["_-8", "_-8=", "/+8", "/+8="])
def test_json_takes_bytes_in_either_alphabet_with_or_without_padding(encoded):
    span = otlp_span(1, attributes=[{"key": "a", "value": {"bytesValue": encoded}}])
    assert decode_json(json.dumps(otlp_request(span)).encode()).spans[0].attributes == {"a": b"\xff\xef"}


def test_json_takes_null_for_any_default():
    span = otlp_span(
        1, status={"code": None}, attributes=[{"key": None, "value": None}], kind=None, name=None
    )
    (read,) = decode_json(json.dumps(otlp_request(span)).encode()).spans
    assert (read.status, read.attributes) == ("unset", {"": None})


@pytest.mark.parametrize("name", ["result", "trace", "batches", "other"])
@pytest.mark.parametrize("value", ["ok", True, {}, [1], {"resourceSpans": []}])
def test_json_ignores_an_unknown_field_of_any_name(name, value):
    assert len(decode_json(json.dumps(otlp_request(otlp_span(1)) | {name: value}).encode()).spans) == 1
