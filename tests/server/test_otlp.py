import gzip
import json
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import grpc
import pytest
from google.rpc.status_pb2 import Status
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter as GrpcExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter as HttpExporter
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import (
    ExportLogsServiceRequest,
    ExportLogsServiceResponse,
)
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from otel_trajectory.ingest.pipeline import open_sink
from otel_trajectory.model.span import Batch, Log, Span
from otel_trajectory.otlp.protobuf import encode_protobuf
from otel_trajectory.settings import load_settings
from support.sample_spans import recorded_run, tool_run
from support.server_calls import JSON, PROTOBUF, TOKENS, bearer, call, encoded, grpc_call, metrics, read, send

LOGS_EXPORT = "/opentelemetry.proto.collector.logs.v1.LogsService/Export"
LIMIT = 64 * 1024 * 1024


def post(server, body, headers=PROTOBUF, path="/v1/traces"):
    return call(server, "POST", path, body, headers)


def tools_of(server, run_id):
    return [step["action"]["name"] for step in read(server, f"/api/runs/{run_id}")["steps"]]


def json_span(run_id, **changes):
    attributes = {"run.id": run_id, "gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "look"}
    return {
        "traceId": run_id.encode().hex().upper().ljust(32, "A")[:32],
        "spanId": "00000000000000AB",
        "name": "execute_tool look",
        "kind": 1,
        "startTimeUnixNano": "1700000000000000000",
        "endTimeUnixNano": 1700000001000000000,
        "attributes": [{"key": key, "value": {"stringValue": value}} for key, value in attributes.items()],
        "aFieldOfTomorrow": {"x": 1},
    } | changes


def json_request(*spans):
    return json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}).encode()


def padded_to(size):
    """A valid request of exactly this size, filled by a field that OTLP does not know."""
    length = size - 5
    return (
        b"\x7a"
        + bytes(length >> shift & 127 | 128 * (shift < 21) for shift in (0, 7, 14, 21))
        + bytes(length)
    )


@pytest.mark.parametrize("compression", ["none", "gzip", "deflate"])
@pytest.mark.parametrize("transport", ["http", "grpc"])
def test_the_sdks_own_exporters_deliver_a_run(server, transport, compression, monkeypatch):
    if compression != "none":
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_COMPRESSION", compression)
    options = {"compression": grpc.Compression.Deflate} if compression == "deflate" else {}
    exporter = (
        HttpExporter(f"{server.url}/v1/traces")
        if transport == "http"
        else GrpcExporter(server.grpc_address, insecure=True, **options)
    )
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(BatchSpanProcessor(exporter))
    tracer, run_id = provider.get_tracer("test"), f"sdk-{transport}-{compression}"
    with tracer.start_as_current_span(
        "invoke_agent", attributes={"run.id": run_id, "gen_ai.operation.name": "invoke_agent"}
    ):
        for name in ("look", "pay"):
            tool = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name}
            tracer.start_span(name, attributes=tool).end()
    provider.shutdown()

    assert tools_of(server, run_id) == ["look", "pay"]


def test_success_is_an_empty_response_in_the_requests_type(server):
    binary = post(server, encoded(tool_run("binary")))
    text = post(server, json_request(json_span("text")), {"content-type": "Application/JSON; charset=utf-8"})

    assert (binary.status, binary.headers["content-type"], binary.data) == (200, *PROTOBUF.values(), b"")
    assert (text.status, text.headers["content-type"], text.data) == (200, *JSON.values(), b"{}")
    assert tools_of(server, "binary") == tools_of(server, "text") == ["look"]


@pytest.mark.parametrize("path", ["/v1/traces", "/v1/logs"])
@pytest.mark.parametrize(
    ("body", "headers"),
    [
        (b"", PROTOBUF),
        (gzip.compress(b""), PROTOBUF | {"content-encoding": "gzip"}),
        (b"", JSON),
        (b"{}", JSON),
        (b'{"resourceSpans": [], "resourceLogs": null}', JSON),
        (b'{"aFieldOfTomorrow": 1}', JSON),
    ],
)
def test_an_empty_request_succeeds(server, path, body, headers):
    assert post(server, body, headers, path).status == 200


def test_a_body_may_come_in_chunks_and_in_several_gzip_members(server):
    body = encoded(tool_run("members", calls=2))
    members = iter([gzip.compress(body[:100]), gzip.compress(body[100:])])

    assert post(server, members, PROTOBUF | {"content-encoding": "gzip"}).status == 200
    assert tools_of(server, "members") == ["look", "look"]


def test_a_client_that_offers_http_2_is_served_over_http_1(server):
    offer = {"connection": "Upgrade, HTTP2-Settings", "upgrade": "h2c", "http2-settings": "AAEAAEAA"}
    send(server, tool_run("from java"), offer)

    assert tools_of(server, "from%20java") == ["look"]


def test_a_repeated_batch_changes_nothing(server):
    spans = tool_run("repeated", calls=3)
    send(server, spans)
    first = read(server, "/api/runs/repeated")

    send(server, spans)
    send(server, spans[1:3])
    grpc_call(server, encoded(spans[::-1]))

    assert read(server, "/api/runs/repeated") == first


def test_log_records_reach_their_span_by_both_transports(server):
    spans = tool_run("logged")
    send(server, spans)

    def evaluation(name):
        attributes = {"gen_ai.evaluation.name": name, "gen_ai.evaluation.score.label": "pass"}
        log = Log(
            spans[1].trace_id, spans[1].span_id, spans[1].end, "gen_ai.evaluation.result", None, attributes
        )
        return encode_protobuf(Batch(logs=[log]), "logs")

    assert post(server, evaluation("by_http"), path="/v1/logs").data == b""
    assert grpc_call(server, evaluation("by_grpc"), LOGS_EXPORT) == b""
    assert read(server, "/api/runs/logged")["labels"] == {"by_http": "pass", "by_grpc": "pass"}


@pytest.mark.parametrize("transport", ["http", "grpc"])
def test_unusable_spans_are_a_partial_success_and_the_rest_is_stored(server, transport):
    request = ExportTraceServiceRequest.FromString(encoded(tool_run(f"partial-{transport}")))
    for _ in range(2):
        request.resource_spans[0].scope_spans[0].spans.add(name="no ids")
    body = request.SerializeToString()

    reply = post(server, body).data if transport == "http" else grpc_call(server, body)

    partial = ExportTraceServiceResponse.FromString(reply).partial_success
    assert (partial.rejected_spans, partial.error_message) == (2, "A span was left out: it has no trace id.")
    assert tools_of(server, f"partial-{transport}") == ["look"]


def test_a_partial_success_in_json_has_otlps_spelling(server):
    reply = post(server, json_request(json_span("half"), json_span("half", spanId="")), JSON)

    assert reply.json()["partialSuccess"].keys() == {"rejectedSpans", "errorMessage"}
    assert reply.json()["partialSuccess"]["rejectedSpans"] == "1"


def test_a_partial_success_of_logs_counts_log_records(server):
    request = ExportLogsServiceRequest()
    request.resource_logs.add().scope_logs.add().log_records.add(trace_id=b"short")

    reply = post(server, request.SerializeToString(), path="/v1/logs")

    assert ExportLogsServiceResponse.FromString(reply.data).partial_success.rejected_log_records == 1


WHOLE = encoded(tool_run("never stored"))


@pytest.mark.parametrize(
    ("status", "body", "headers", "said"),
    [
        (400, WHOLE[:-3], PROTOBUF, "cut short"),
        (400, WHOLE, PROTOBUF | {"content-encoding": "gzip"}, "not gzip"),
        (400, gzip.compress(WHOLE)[:-9], PROTOBUF | {"content-encoding": "gzip"}, "cut short"),
        (400, zlib.compress(WHOLE)[:-2], PROTOBUF | {"content-encoding": "deflate"}, "cut short"),
        (415, WHOLE, {"content-type": "text/plain"}, "Content-Type"),
        (415, WHOLE, {}, "Content-Type"),
        (415, WHOLE, PROTOBUF | {"content-encoding": "br"}, "Content-Encoding"),
    ],
    ids=lambda value: value if isinstance(value, int | str) else "",
)
def test_a_failure_is_a_protobuf_status(server, status, body, headers, said):
    reply = post(server, body, headers)

    assert (reply.status, reply.headers["content-type"]) == (status, *PROTOBUF.values())
    assert said in Status.FromString(reply.data).message
    assert call(server, "GET", "/api/runs/never%20stored").status == 404


@pytest.mark.parametrize(
    "body",
    [b"{", b"[]", b"null", b"\xff\xfe", b'{"resourceSpans": 3}', b"[" * 100_000, WHOLE],
    ids=lambda body: repr(body[:12]),
)
def test_bad_json_gets_400_and_a_status_in_json(server, body):
    reply = post(server, body, JSON)

    assert (reply.status, reply.headers["content-type"]) == (400, *JSON.values())
    assert reply.json()["message"]


def test_other_signals_and_methods_are_refused_with_a_status(server):
    profiles_reply, get_reply = post(server, b"", path="/v1/profiles"), call(server, "GET", "/v1/traces")

    assert profiles_reply.status == 404
    assert "/v1/traces" in Status.FromString(profiles_reply.data).message
    assert (get_reply.status, get_reply.headers["allow"]) == (405, "POST")
    assert Status.FromString(get_reply.data).message


@pytest.mark.parametrize("form", ["plain", "chunked", "gzip", "deflate"])
def test_the_limit_is_64_mib_after_decompression(server, form):
    def status(size):
        body = padded_to(size)
        if form in ("gzip", "deflate"):
            body = zlib.compress(body, 1, 31 if form == "gzip" else 15)
            return post(server, body, PROTOBUF | {"content-encoding": form}).status
        return post(server, iter([body]) if form == "chunked" else body).status

    assert (status(LIMIT), status(LIMIT + 1)) == (200, 413)


def grpc_failure(server, body, **options):
    with pytest.raises(grpc.RpcError) as failure:
        grpc_call(server, body, **options)
    return failure.value.code()


def test_grpc_takes_more_than_its_usual_4_mib_and_refuses_for_good_over_64(server):
    assert grpc_call(server, padded_to(LIMIT)) == b""
    for compression in (grpc.Compression.NoCompression, grpc.Compression.Gzip):
        code = grpc_failure(server, padded_to(LIMIT + 1), compression=compression)
        assert code is grpc.StatusCode.RESOURCE_EXHAUSTED


def test_a_request_of_millions_of_empty_spans_is_refused_for_good_before_it_is_parsed(server):
    request = TracesData(resource_spans=[{"scope_spans": [{"spans": [{}] * 50_000}]}])
    body = request.SerializeToString() * 600
    reply = post(server, body)

    assert reply.status == 413
    assert "250,000 spans" in Status.FromString(reply.data).message
    assert grpc_failure(server, body) is grpc.StatusCode.RESOURCE_EXHAUSTED
    as_json = b'{"resourceSpans": [{"scopeSpans": [{"spans": [%s{}]}]}]}' % (b"{}," * 20_000_000)
    assert post(server, as_json, JSON).status == 413


def test_grpc_takes_an_empty_request_and_refuses_a_broken_one_for_good(server):
    assert grpc_call(server, b"") == b""
    assert grpc_failure(server, WHOLE[:-3]) is grpc.StatusCode.INVALID_ARGUMENT


def test_a_broken_request_costs_those_beside_it_nothing(server):
    bodies = [encoded(tool_run(f"beside-{n}"))[: -3 if n % 4 == 0 else None] for n in range(48)]
    with ThreadPoolExecutor(16) as pool:
        statuses = list(pool.map(lambda body: post(server, body).status, bodies))

    assert statuses == [400, 200, 200, 200] * 12
    assert all(tools_of(server, f"beside-{n}") == ["look"] for n in range(48) if n % 4)


def test_infrastructure_is_acknowledged_and_makes_no_run(server):
    send(server, [Span("1f" * 16, "2f" * 8, None, "GET /", 10**18, 10**18 + 5, {"http.route": "/"})])

    assert call(server, "GET", "/api/runs/" + "1f" * 16).status == 404


def test_the_metrics_count_what_was_taken_and_refused(server):
    before = metrics(server)
    send(server, tool_run("counted", calls=3))
    grpc_call(server, encoded(tool_run("counted too")))
    post(server, b"\xff")
    post(server, json_request(json_span("x", spanId="")), JSON)

    grown = {name: value - before.get(name, 0) for name, value in metrics(server).items()}

    assert grown['accepted_total{signal="traces"}'] == 8
    assert grown['rejected_total{signal="traces"}'] == 1
    assert grown['requests_total{action="write",protocol="http",status="200"}'] == 2
    assert grown['requests_total{action="write",protocol="http",status="400"}'] == 1
    assert grown['requests_total{action="write",protocol="grpc",status="200"}'] == 1
    assert grown["waiting_requests"] == grown["waiting_bytes"] == 0


def test_metrics_are_accepted_and_dropped_by_either_transport_but_only_from_a_writer(guarded):
    body = ExportMetricsServiceRequest(resource_metrics=[{"scope_metrics": [{"metrics": [{"name": "m"}]}]}])
    body, writer = body.SerializeToString(), bearer(TOKENS["write_token"])
    method = "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export"
    commits = metrics(guarded, writer)["commits_total"]

    replies = [
        call(guarded, "POST", "/v1/metrics", body, PROTOBUF | writer),
        call(guarded, "POST", "/v1/metrics", b'{"resourceMetrics": []}', JSON | writer),
    ]

    assert [(reply.status, reply.data) for reply in replies] == [(200, b""), (200, b"{}")]
    assert grpc_call(guarded, body, method, metadata=list(writer.items())) == b""
    assert metrics(guarded, writer)["commits_total"] == commits
    assert call(guarded, "POST", "/v1/metrics", body, PROTOBUF).status == 401
    with pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"):
        grpc_call(guarded, body, method)


def test_live_telemetry_is_aged_by_arrival_and_a_file_by_its_own_times(server):
    send(server, recorded_run("slow clock", reason=None))
    with closing(open_sink(load_settings(store=server.url, key="a key that is long enough"))) as files:
        files.ingest(Batch(recorded_run("old file", reason=None)))
    states = [
        read(server, f"/api/summaries/{name}")["termination"] for name in ("slow%20clock", "old%20file")
    ]
    assert states == ["running", "error"]
