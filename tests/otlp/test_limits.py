"""The limits on counts, set so low here that small inputs cross them."""

import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from otel_trajectory.errors import FormatError
from otel_trajectory.importers.files import read_file
from otel_trajectory.model.span import Batch, Log
from otel_trajectory.otlp import limits, wire
from otel_trajectory.otlp.json import decode_json
from otel_trajectory.otlp.limits import TooMany, require_few_json_values
from otel_trajectory.otlp.protobuf import decode_protobuf, encode_protobuf
from support.span_files import (
    START,
    TRACE,
    asks,
    json_lines,
    numbers,
    otlp_request,
    otlp_span,
    read_all,
    said,
)


def spans(count):
    return otlp_request(*map(otlp_span, range(1, count + 1)))


def protobuf(request):
    return encode_protobuf(read_all(request), "traces")


def jaeger(count):
    return {"traceID": TRACE, "spans": [{"traceID": TRACE, "spanID": f"{n + 1:x}"} for n in range(count)]}


WITH_SO_MANY = {
    "OTLP JSON": spans,
    "Jaeger": jaeger,
    "messages": lambda count: [said("user", "Hello")] * count,
    "calls": lambda count: [asks(*[("c", "look", {})] * (count - 1))],
    "ATIF": lambda count: {"schema_version": "ATIF-v1.8", "steps": [{"source": "agent"}] * count},
}


@pytest.mark.parametrize("document", WITH_SO_MANY.values(), ids=WITH_SO_MANY)
def test_a_piece_with_too_many_spans_or_steps_is_refused(document, monkeypatch):
    monkeypatch.setattr(limits, "MAX_SPANS", 5)
    assert read_all(document(5)).spans
    with pytest.raises(FormatError, match="more than the limit of 5 "):
        read_all(document(6))


def test_protobuf_with_too_many_spans_or_log_records_is_refused(monkeypatch):
    five, six = protobuf(spans(5)), protobuf(spans(6))
    logs = encode_protobuf(Batch(logs=[Log(None, None, START, "event", None, {})] * 6), "logs")
    monkeypatch.setattr(limits, "MAX_SPANS", 5)
    assert len(decode_protobuf(five, "traces").spans) == 5
    for data, signal in ((six, "traces"), (five + five, "traces"), (logs, "logs")):
        with pytest.raises(TooMany):
            decode_protobuf(data, signal)


def test_values_are_counted_and_text_that_looks_like_them_is_not(monkeypatch):
    def request(value):
        return otlp_request(otlp_span(1, attributes=[{"key": "rows", "value": value}]))

    many = request({"arrayValue": {"values": [{}] * 200}})
    long = request({"stringValue": '\\"[{},\n\x12\x00' * 2000})
    encoded = [(json.dumps(one).encode(), protobuf(one)) for one in (many, long)]
    monkeypatch.setattr(limits, "MAX_VALUES", 100)
    assert decode_json(encoded[1][0]) == decode_protobuf(encoded[1][1], "traces")
    with pytest.raises(TooMany):
        decode_json(encoded[0][0])
    with pytest.raises(TooMany):
        decode_protobuf(encoded[0][1], "traces")


@given(st.lists(st.text('\\",[{é', max_size=6), min_size=10, max_size=12))
def test_json_is_counted_exactly_whatever_its_strings_hold(texts):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(limits, "_BLOCK", 5)
        patch.setattr(limits, "MAX_VALUES", len(texts) - 1)
        require_few_json_values(json.dumps(texts))
        with pytest.raises(TooMany):
            require_few_json_values(json.dumps([*texts, ""]))


def test_a_document_with_too_many_values_costs_only_itself(monkeypatch):
    monkeypatch.setattr(limits, "MAX_VALUES", 1000)
    for indent in (None, 1):
        batch = read_all(json_lines({"rows": [[]] * 5000}, spans(2), indent=indent))
        assert numbers(batch) == [1, 2]
        assert ["limit of 1,000 values" in reason for reason in batch.rejected] == [True]


def test_a_large_protobuf_file_is_read_in_parts_that_keep_their_resource_and_scope(monkeypatch):
    data = protobuf(spans(40))
    whole = read_all(data)
    monkeypatch.setattr(wire, "PART_BYTES", 500)
    monkeypatch.setattr(limits, "MAX_SPANS", 5)
    assert len(list(read_file(io.BytesIO(data)))) > 8
    assert read_all(data) == whole


SOUND = protobuf(spans(3))


@given(st.integers(0, len(SOUND) - 1), st.integers(0, 255))
def test_counting_and_cutting_protobuf_agree_with_its_parser_on_damaged_input(position, byte):
    def outcome(parts):
        try:
            return [span for part in parts for span in decode_protobuf(part, "traces").spans]
        except FormatError:
            return None

    data = SOUND[:position] + bytes([byte]) + SOUND[position + 1 :]
    expected = outcome([data])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(limits, "MAX_VALUES", 50)
        patch.setattr(wire, "PART_BYTES", 200)
        assert repr(outcome([data])) == repr(expected)
        parts = list(wire.in_parts(data))
        assert expected is None or repr(outcome(parts)) == repr(expected)
