import gzip
import io
import json

import pytest
import zstandard
from opentelemetry.proto.metrics.v1.metrics_pb2 import MetricsData

from otel_trajectory.errors import FormatError
from otel_trajectory.importers import documents as framing
from otel_trajectory.importers import files, json_stream, large_json
from otel_trajectory.importers.files import read_file
from otel_trajectory.model.span import Batch, Log
from otel_trajectory.otlp.protobuf import encode_protobuf
from support.span_files import CHAT, START, TRACE, json_lines, numbers, otlp_request, otlp_span, read_all

REQUESTS = [otlp_request(otlp_span(number)) for number in (1, 2, 3)]
LINES = json_lines(*REQUESTS)
PROTOBUF = [encode_protobuf(read_all(request), "traces") for request in REQUESTS]
DOCUMENTS = {"otlp": REQUESTS, "chats": [{"id": name, "messages": CHAT} for name in "ab"]}

SAVED_AS = {
    "a BOM": lambda documents: json_lines(*documents).encode("utf-8-sig"),
    "UTF-16": lambda documents: json_lines(*documents).encode("utf-16"),
    "UTF-16 BE without a BOM": lambda documents: json_lines(*documents).encode("utf-16-be"),
    "CRLF": lambda documents: json_lines(*documents).replace("\n", "\r\n"),
    "blank lines": lambda documents: "\n" + json_lines(*documents).replace("\n", "\n \n\n"),
    "no last newline": lambda documents: json_lines(*documents).rstrip(),
    "no newlines": lambda documents: json_lines(*documents).replace("\n", ""),
    "pretty": lambda documents: "\n" + json_lines(*documents, indent=2),
    "sorted keys": lambda documents: json_lines(*documents, sort_keys=True),
    "an array": json.dumps,
    "a pretty array in UTF-16": lambda documents: json.dumps(documents, indent="\t").encode("utf-16"),
    "joined files with BOMs": lambda documents: b"".join(
        json_lines(d).encode("utf-8-sig") for d in documents
    ),
    "gzip": lambda documents: gzip.compress(json_lines(*documents).encode()),
    "joined gzip": lambda documents: b"".join(gzip.compress(json_lines(d).encode()) for d in documents),
    "joined zstd": lambda documents: b"".join(zstandard.compress(json_lines(d).encode()) for d in documents),
}


def prefixed(*records):
    return b"".join(len(record).to_bytes(4, "big") + record for record in records)


@pytest.fixture
def small_windows(monkeypatch):
    """The sizes at which text is read and cut, so small that short files cross them."""
    monkeypatch.setattr(json_stream, "_CHUNK", 7)
    monkeypatch.setattr(json_stream, "_STREAMED_CHUNK", 7)
    monkeypatch.setattr(json_stream, "SPLIT_ABOVE", 600)


@pytest.mark.parametrize("documents", DOCUMENTS.values(), ids=DOCUMENTS)
@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
def test_a_file_reads_the_same_however_it_was_saved(documents, save, request):
    clean = read_all(json_lines(*documents))
    assert clean.spans
    assert read_all(save(documents)) == clean
    request.getfixturevalue("small_windows")
    assert read_all(save(documents)) == clean


@pytest.mark.parametrize(
    "data",
    [
        prefixed(*PROTOBUF),
        prefixed(b"", *PROTOBUF),
        prefixed(*map(zstandard.compress, PROTOBUF)),
        prefixed(*(zstandard.compress(json.dumps(request).encode()) for request in REQUESTS)),
        zstandard.compress(prefixed(*PROTOBUF)),
        b"".join(PROTOBUF),
        gzip.compress(b"".join(PROTOBUF)),
    ],
    ids=[
        "proto",
        "empty first",
        "proto, zstd",
        "json, zstd",
        "zstd outside",
        "bare requests",
        "bare in gzip",
    ],
)
def test_each_binary_form_gives_the_same_spans(data):
    assert read_all(data) == read_all(LINES)


def test_a_binary_file_may_mix_signals():
    log = Log(TRACE, f"{1:016x}", START, "gen_ai.choice", {"index": 0}, {})
    metrics = MetricsData()
    metrics.resource_metrics.add().scope_metrics.add().metrics.add(name="calls").sum.data_points.add(as_int=1)
    batch = read_all(
        prefixed(metrics.SerializeToString(), encode_protobuf(Batch(logs=[log]), "logs"), PROTOBUF[0])
    )
    assert (numbers(batch), batch.logs, batch.rejected) == ([1], [log], [])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_last_line_cut_anywhere_costs_only_itself_and_is_named(encoding):
    data, two_lines = LINES.encode(encoding), json_lines(*REQUESTS[:2]).encode(encoding)
    for length in range(len(two_lines) + 2, len(data) - 2):
        batch = read_all(data[:length])
        assert (numbers(batch), batch.rejected) == ([1, 2], ["line 3: cut off"]), length


def test_a_line_cut_by_a_crash_does_not_cost_those_written_after_the_restart():
    first, second, third = LINES.splitlines()
    for length in range(1, len(second)):
        batch = read_all("\n".join([first, second[:length], third, third]))
        assert numbers(batch) == [1, 3, 3], length
        assert [reason[:15] for reason in batch.rejected] == ["line 2: cut off"], length


def test_lines_of_other_text_are_named_and_skipped():
    first, second, _ = LINES.splitlines()
    batch = read_all("\n".join(["starting", "ready", first, '{"level": "info"}', second]))
    assert numbers(batch) == [1, 2]
    assert batch.rejected == ["lines 1 to 2: not JSON", "line 4: not in a known form"]


def test_a_cut_array_keeps_its_whole_items():
    batch = read_all(json.dumps(REQUESTS, indent=1)[:-40])
    assert (numbers(batch), len(batch.rejected)) == ([1, 2], 1)


@pytest.mark.parametrize("data", [prefixed(*PROTOBUF), b"".join(PROTOBUF)], ids=["prefixed", "bare"])
def test_a_cut_last_record_costs_only_itself(data):
    batch = read_all(data[:-5])
    assert (numbers(batch), batch.rejected) == ([1, 2], ["record 3: cut off"])


@pytest.mark.parametrize("compress", [gzip.compress, zstandard.compress])
def test_cut_compression_keeps_what_came_before_and_says_so(compress):
    batch = read_all(
        compress(LINES.encode()) + compress(json_lines(otlp_request(otlp_span(4))).encode())[:-30]
    )
    assert numbers(batch) == [1, 2, 3]
    assert batch.rejected[-1] == "the rest: its compression is cut off or damaged"


def test_text_in_another_encoding_is_refused_by_name():
    with pytest.raises(FormatError, match="not UTF-8 text on line 1; save the file as UTF-8"):
        read_all('[{"role": "user", "content": "café"}]'.encode("cp1252"))


@pytest.mark.parametrize(
    "data", [b"name,age\nAda,36\n", b'{"name": "x"}', b"[1, 2]", b"\x89PNG\r\n\x1a\n\0\0"]
)
def test_an_unknown_form_is_told_the_known_ones(data):
    with pytest.raises(FormatError, match=r"not in a known form.*OTLP.*Jaeger.*Tempo.*ATIF.*chat logs"):
        read_all(data)


@pytest.mark.parametrize("data", [b"", b"\n\n", b"[]", b"{}\n", gzip.compress(b"")])
def test_an_empty_file_holds_nothing(data):
    assert read_all(data) == Batch()


@pytest.mark.parametrize(
    "wrap", [lambda r: r, lambda r: {"result": r}, lambda r: {"batches": r["resourceSpans"]}]
)
def test_one_huge_document_is_read_in_parts(wrap, request):
    text = json.dumps(wrap(otlp_request(*map(otlp_span, range(1, 21)))))
    whole = read_all(text)
    request.getfixturevalue("small_windows")
    assert [len(batch.spans) for batch in read_file(io.BytesIO(text.encode()))] == [1] * 20
    assert read_all(text) == whole


@pytest.mark.parametrize("indent", [None, 0, 2])
@pytest.mark.parametrize("in_array", [False, True])
def test_a_huge_document_does_not_cost_its_neighbours(indent, in_array, small_windows):
    requests = [REQUESTS[0], otlp_request(*map(otlp_span, range(4, 9))), REQUESTS[1]]
    text = json_lines(*[requests] if in_array else requests, REQUESTS[2], indent=indent)
    batch = read_all(text)
    assert (numbers(batch), batch.rejected) == ([1, 4, 5, 6, 7, 8, 2, 3], [])


@pytest.mark.parametrize("wrap", [lambda request: request, lambda request: {"result": request}])
def test_a_huge_document_that_is_cut_keeps_its_whole_spans(wrap, small_windows):
    batch = read_all(json.dumps(wrap(otlp_request(*map(otlp_span, range(1, 9)))))[:-40])
    assert (numbers(batch), len(batch.rejected)) == ([1, 2, 3, 4, 5, 6, 7], 1)


def test_a_huge_log_is_not_taken_for_telemetry_by_the_names_of_its_members(request):
    log = {"result": "passed", "info": {"data": [1]}, "messages": CHAT * 3}
    whole = read_all(log)
    request.getfixturevalue("small_windows")
    assert read_all(log) == whole


@pytest.mark.parametrize("name", ["a\ud83d", "\udc00", "\ud83d\u2026", "\\ud83d \U0001f642"], ids=ascii)
def test_half_a_character_in_a_huge_document_reads_as_in_a_small_one(name, request):
    document = otlp_request(otlp_span(1, name=name), otlp_span(2), otlp_span(3))
    whole = read_all(document)
    request.getfixturevalue("small_windows")
    assert read_all(document) == whole


def test_an_array_may_mix_telemetry_and_conversations_one_a_line():
    batch = read_all(f"[{json.dumps(REQUESTS[0])},\n{json.dumps(CHAT)}]")
    assert batch == read_all(json_lines(REQUESTS[0], CHAT))


def test_a_huge_line_cut_anywhere_costs_only_itself(small_windows):
    huge = json.dumps(otlp_request(*map(otlp_span, range(4, 8))))
    for length in range(1, len(huge)):
        batch = read_all(f"{huge[:length]}\n{LINES}")
        assert numbers(batch)[-3:] == [1, 2, 3], length
        assert [reason[:15] for reason in batch.rejected] == ["line 1: cut off"], length


def test_a_conversation_cut_anywhere_on_its_line_costs_only_itself():
    line, whole = json.dumps(CHAT), read_all(CHAT).spans
    for length in range(2, len(line)):
        batch = read_all("\n".join([line[:length], line, line]))
        assert (batch.spans, [reason[:7] for reason in batch.rejected]) == (whole * 2, ["line 1:"]), length


def test_a_trace_in_a_huge_jaeger_reply_keeps_the_processes_that_follow_its_spans(small_windows):
    trace = {
        "spans": [{"traceID": TRACE, "spanID": "1", "processID": "p"}],
        "processes": {"p": {"serviceName": "shop"}},
    }
    spans = read_all({"data": [trace] * 20, "total": 0}).spans
    assert [span.resource["service.name"] for span in spans] == ["shop"] * 20


def test_a_huge_span_is_refused_and_the_next_line_is_read(small_windows, monkeypatch):
    monkeypatch.setattr(large_json, "MAX_DOCUMENT_BYTES", 2000)
    monkeypatch.setattr(large_json, "_FEED_BYTES", 100)
    batch = read_all(json_lines(otlp_request(otlp_span(9, name="x" * 10_000))) + LINES)
    assert numbers(batch) == [1, 2, 3]
    assert ["larger than the limit" in reason for reason in batch.rejected] == [True]


def test_reading_goes_no_further_ahead_than_it_must():
    stream = io.BytesIO(LINES.encode() * 5000)
    assert numbers(next(read_file(stream))) == [1]
    assert stream.tell() < 1_000_000 < len(stream.getvalue())


def test_a_piece_past_the_limit_is_refused_and_the_next_is_read(small_windows, monkeypatch):
    monkeypatch.setattr(json_stream, "MAX_DOCUMENT_BYTES", 2000)
    monkeypatch.setattr(framing, "MAX_DOCUMENT_BYTES", 2000)
    huge = json_lines({"messages": [{"role": "user", "content": "x" * 10_000}]})
    for data in (huge + LINES, prefixed(zstandard.compress(huge.encode()), *PROTOBUF)):
        batch = read_all(data)
        assert numbers(batch) == [1, 2, 3]
        assert ["larger than the limit" in reason for reason in batch.rejected] == [True]


@pytest.mark.parametrize(
    "layout", [json.dumps, lambda messages: json_lines(*messages)], ids=["list", "lines"]
)
def test_a_conversation_past_the_limit_is_refused(layout, monkeypatch):
    for module in (json_stream, files):
        monkeypatch.setattr(module, "MAX_DOCUMENT_BYTES", 2000)
    with pytest.raises(FormatError, match="larger than the limit"):
        read_all(layout(CHAT * 10))


def test_a_large_binary_file_of_another_kind_is_refused_at_once():
    stream = io.BytesIO(b"PK\3\4\0\0" + b"\xfe" * 5_000_000)
    with pytest.raises(FormatError, match="not in a known form"):
        next(read_file(stream))
    assert stream.tell() < 1_000_000


def test_deep_nesting_costs_only_its_line():
    batch = read_all('{"a":' * 50_000 + "1" + "}" * 50_000 + "\n" + LINES)
    assert numbers(batch) == [1, 2, 3]
    assert ["nested too deeply" in reason for reason in batch.rejected] == [True]
