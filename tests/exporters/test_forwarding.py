import gzip
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from email.utils import formatdate

import pytest
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from otel_trajectory import open_store
from otel_trajectory.errors import ConfigurationError, FormatError, StoreUnavailable
from otel_trajectory.exporters import forwarder as forwarder_module
from otel_trajectory.ingest.pipeline import open_sink
from otel_trajectory.model.query import RunFilter
from otel_trajectory.model.span import Batch, Log
from otel_trajectory.otlp.protobuf import decode_protobuf
from otel_trajectory.settings import load_settings
from support.forking import run_python
from support.imported_runs import records_in
from support.sample_spans import tool_run
from support.scripted_http import scripted_server
from support.server_calls import TOKENS, bearer, metrics
from support.serving import serving

KEY = "the key that the fleet shares"
MIB = 1024 * 1024
ACCEPTED = (200, {}, b"")
ONE_RUN = Batch(tool_run("one"))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("fleet") / "store", key=KEY, **TOKENS) as running:
        yield running


@pytest.fixture
def store(server):
    with open_store(server.url, token=TOKENS["read_token"]) as remote:
        yield remote


def forwarder(url, key=KEY, token=TOKENS["write_token"]):
    return closing(open_sink(load_settings(store=url, key=key, token=token)))


@contextmanager
def answering(*replies):
    """A forwarder whose receiver gives these replies in turn, and then the last for ever."""
    with (
        scripted_server(lambda _: replies[min(len(receiver.requests), len(replies)) - 1]) as receiver,
        forwarder(receiver.url) as sink,
    ):
        yield sink, receiver.requests


def spans_in(request):
    return decode_protobuf(gzip.decompress(request.body), "traces").spans


def status(message):
    return Status(message=message).SerializeToString()


def test_it_says_at_once_that_it_needs_the_shared_key(server):
    with pytest.raises(ConfigurationError, match="OTEL_TRAJECTORY_KEY"):
        forwarder(server.url, key=None)


def test_a_run_and_its_logs_arrive_and_are_found_by_a_redacted_value(server, store, caplog):
    spans = tool_run(
        "forwarded", calls=2, returned="Write to ann@example.com", attributes={"user": "bo@example.com"}
    )
    evaluation = {"gen_ai.evaluation.name": "tone", "gen_ai.evaluation.score.label": "pass"}
    log = Log(spans[1].trace_id, spans[1].span_id, spans[1].end, "gen_ai.evaluation.result", None, evaluation)
    with forwarder(server.url + "/v1/traces") as sink:
        sink.ingest(Batch(spans, [log]))

    (run,) = store.find(RunFilter(search="ann@example.com", where={"user": "bo@example.com"}))
    assert (run.run_id, len(run.steps), run.labels) == ("forwarded", 2, {"tone": "pass"})
    assert run.attributes.keys() == {"user"}
    assert caplog.text == ""


def test_nothing_leaves_unredacted():
    with answering(ACCEPTED) as (sink, requests):
        sink.ingest(Batch(tool_run("secret", returned="marker ann@example.com")))

    sent = gzip.decompress(requests[0].body)
    assert b"marker [email:" in sent
    assert b"ann@example.com" not in sent
    assert KEY.encode() not in sent


def test_an_imported_run_leaves_as_redacted_spans():
    with answering(ACCEPTED) as (sink, requests):
        sink.ingest(Batch(records=records_in([{"role": "user", "content": "I am ann@example.com"}])))

    start, _ = spans_in(requests[0])
    assert start.attributes["trajectory.task"].startswith("I am [email:")
    assert b"ann@example.com" not in gzip.decompress(requests[0].body)


def test_another_key_shows_at_both_ends_and_costs_no_run(server, store, caplog):
    with forwarder(server.url, key="the key of some other fleet") as sink:
        sink.ingest(Batch(tool_run("strange-1")))
        sink.ingest(Batch(tool_run("strange-2")))

    assert caplog.text.count("OTEL_TRAJECTORY_KEY differs") == len(server.events("key_mismatch")) == 1
    assert metrics(server, bearer(TOKENS["write_token"]))["key_mismatches_total"] == 2
    assert len(store.get("strange-2").steps) == 1


AGENT = """
trajectory.install()

@trajectory.tool
def look(page):
    return f"page {page}"

with trajectory.run("Read on", run_id="roaming") as run:
    look(sys.argv[1])
    run.pause("more to come") if sys.argv[1] == "1" else run.finish("Done.")
"""


def test_two_unsampled_processes_with_no_disk_give_one_resumed_run(server, store, tmp_path, monkeypatch):
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", "always_off")
    for name, value in {"STORE": server.url, "KEY": KEY, "TOKEN": TOKENS["write_token"]}.items():
        monkeypatch.setenv(f"OTEL_TRAJECTORY_{name}", value)
    for page in "12":
        run_python(AGENT, page, cwd=tmp_path)

    run = store.get("roaming")
    assert [(step.attempt, step.observation.content) for step in run.steps] == [(1, "page 1"), (2, "page 2")]
    assert run.termination.reason == "goal_achieved"
    assert list(tmp_path.iterdir()) == []


def test_a_server_that_restarts_in_between_gets_the_batch(store_folder, monkeypatch):
    monkeypatch.setattr(forwarder_module, "RETRYING_SECONDS", 60)
    with serving(store_folder, key=KEY) as first, forwarder(first.url) as sink, ThreadPoolExecutor(1) as pool:
        sink.ingest(Batch(tool_run("before")))
        first.kill()
        sending = pool.submit(sink.ingest, Batch(tool_run("after")))
        with serving(store_folder, key=KEY, port=first.port) as second, open_store(second.url) as store:
            sending.result()

            assert {summary.run_id for summary in store.page()} == {"before", "after"}


@pytest.mark.parametrize("failure", [None, *[(code, {}, b"") for code in (429, 502, 503, 504)]], ids=str)
def test_what_the_specification_calls_retryable_is_sent_again(failure, monkeypatch):
    monkeypatch.setattr(forwarder_module, "FIRST_PAUSE_SECONDS", 0.02)
    with answering(failure, failure, ACCEPTED) as (sink, requests):
        sink.ingest(ONE_RUN)

    assert [len(spans_in(request)) for request in requests] == [3, 3, 3]
    assert requests[2].at - requests[1].at >= forwarder_module.FIRST_PAUSE_SECONDS


def test_retry_after_is_honoured():
    with answering((503, {"retry-after": "1"}, b""), (503, {"retry-after": "soon"}, b""), ACCEPTED) as (
        sink,
        requests,
    ):
        sink.ingest(ONE_RUN)

    assert len(requests) == 3
    assert requests[1].at - requests[0].at >= 1


@pytest.mark.parametrize("as_date", [False, True])
def test_a_long_retry_after_keeps_later_calls_away_too(as_date):
    wait = formatdate(time.time() + 200, usegmt=True) if as_date else "200"
    with answering((429, {"retry-after": wait}, b"")) as (sink, requests):
        for _ in range(2):
            with pytest.raises(StoreUnavailable, match="busy"):
                sink.ingest(ONE_RUN)

    assert len(requests) == 1


def test_it_gives_up_in_the_end(monkeypatch):
    monkeypatch.setattr(forwarder_module, "RETRYING_SECONDS", 0.1)
    with answering((503, {}, b"")) as (sink, _), pytest.raises(StoreUnavailable, match="503"):
        sink.ingest(ONE_RUN)

    with answering(None) as (sink, _), pytest.raises(StoreUnavailable, match="Cannot reach"):
        sink.ingest(ONE_RUN)


@pytest.mark.parametrize(
    ("reply", "error", "said"),
    [
        ((400, {}, status("bad span of ann@example.com\x1b")), FormatError, r"bad span of \[email:.*\]$"),
        ((500, {}, status("permanent")), FormatError, "permanent"),
        ((500, {}, b"<html>a proxy's page"), StoreUnavailable, "answered 500"),
        ((401, {}, status("no")), StoreUnavailable, "check OTEL_TRAJECTORY_TOKEN"),
        ((404, {}, b"404 page not found"), StoreUnavailable, "check the store's URL"),
        ((400, {}, b"Client sent an HTTP request to an HTTPS server"), StoreUnavailable, "the store's URL"),
        ((307, {"location": "/elsewhere"}, b""), StoreUnavailable, "check the store's URL"),
        ((200, {"content-type": "text/html"}, b"<html>"), StoreUnavailable, "web page"),
    ],
)
def test_other_failures_are_not_retried_and_only_bad_data_is_given_up(reply, error, said):
    with answering(reply) as (sink, requests), pytest.raises(error, match=said):
        sink.ingest(ONE_RUN)

    assert len(requests) == 1


def test_a_partial_success_is_reported_and_not_retried(caplog):
    partial = ExportTraceServiceResponse(partial_success={"rejected_spans": 1, "error_message": "too old"})
    with answering((200, {}, partial.SerializeToString())) as (sink, requests):
        sink.ingest(ONE_RUN)

    assert len(requests) == 1
    assert "left out some traces: too old" in caplog.text


def test_a_collector_with_no_logs_pipeline_does_not_hold_up_the_spans(caplog):
    with answering(ACCEPTED, (404, {}, b"404 page not found")) as (sink, requests):
        sink.ingest(Batch(ONE_RUN.spans, [Log("1f" * 16, "2f" * 8, 1, "gen_ai.choice", "Hello", {})]))

    assert [request.path for request in requests] == ["/v1/traces", "/v1/logs"]
    assert "takes no log records" in caplog.text


def test_a_large_batch_goes_in_order_in_requests_that_fit_a_collectors_grpc_hop():
    spans = tool_run("large", calls=40, returned="word " * 40_000)
    with answering(ACCEPTED) as (sink, requests):
        sink.ingest(Batch(spans))

    assert max(len(gzip.decompress(request.body)) for request in requests) < 4 * MIB
    assert [span.span_id for request in requests for span in spans_in(request)] == [s.span_id for s in spans]


@pytest.mark.parametrize("refusal", [(413, {}, b"<html>"), (400, {}, status("http: request body too large"))])
def test_a_lower_limit_splits_the_batch_and_only_a_span_that_is_over_it_loses_content(refusal, caplog):
    def fits(request):
        return len(gzip.decompress(request.body)) <= 100_000

    spans = tool_run("many", calls=8, returned="word " * 6000) + tool_run("huge", returned="word " * 30_000)
    with scripted_server(lambda r: ACCEPTED if fits(r) else refusal) as proxy, forwarder(proxy.url) as sink:
        sink.ingest(Batch(spans))

    taken = [span for request in filter(fits, proxy.requests) for span in spans_in(request)]
    assert [span.span_id for span in taken] == [span.span_id for span in spans]
    (cut,) = [span for span, sent in zip(taken, spans, strict=True) if span.attributes != sent.attributes]
    assert (cut.attributes["run.id"], cut.attributes["gen_ai.tool.name"]) == ("huge", "look")
    assert cut.dropped_attributes == 1
    assert "without its largest values" in caplog.text
