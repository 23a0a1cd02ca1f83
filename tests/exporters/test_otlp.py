import time

import pytest
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse

from otel_trajectory.errors import ConfigurationError
from otel_trajectory.exporters import outcomes
from otel_trajectory.exporters import worker as worker_module
from otel_trajectory.ingest.pipeline import Pipeline
from otel_trajectory.model.trajectory import Trajectory
from otel_trajectory.otlp.protobuf import decode_protobuf
from otel_trajectory.storage.tables import MetricCounts
from otel_trajectory.store.removal import Removal
from support.exporting import exporting
from support.otlp_endpoint import grpc_endpoint, http_endpoint
from support.sample_spans import recorded_run


@pytest.fixture(autouse=True)
def endpoint(monkeypatch):
    monkeypatch.setattr(worker_module, "TIMEOUT_SECONDS", 60)
    monkeypatch.setattr(worker_module, "RETRY_SECONDS", 0)
    with http_endpoint() as endpoint:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint.url)
        yield endpoint


def test_the_trajectory_is_a_log_event_on_its_span(endpoint):
    spans = recorded_run("a", results=["one", "two"])
    with exporting("otlp") as worker:
        worker.deliver(spans)
        stored = worker.store.get("a")
    [event] = endpoint.events("trajectory.ended")
    assert (event.trace_id, event.span_id) == (spans[-1].trace_id, spans[-1].span_id)
    assert event.time == pytest.approx(spans[-1].end, abs=1000)
    assert Trajectory.model_validate_json(event.body) == stored
    assert event.attributes == {
        "run.id": "a",
        "trajectory.revision": stored.revision,
        "gen_ai.agent.name": "clerk",
        "trajectory.termination.reason": "goal_achieved",
        "trajectory.termination.source": "declared",
        "trajectory.total.steps": 5,
        "trajectory.total.input_tokens": 3000,
        "trajectory.total.output_tokens": 300,
        "trajectory.total.cost_usd": pytest.approx(0.0105),
    }


def test_each_verdict_is_an_evaluation_event(endpoint):
    spans = recorded_run("a", goal={"trajectory.budget.steps": 1})
    with exporting("otlp") as worker:
        worker.deliver(spans)
        verdicts = worker.store.verdicts("a")
    events = endpoint.events("gen_ai.evaluation.result")
    names = ["gen_ai.evaluation.name", "gen_ai.evaluation.score.label", "gen_ai.evaluation.explanation"]
    sent = [[event.attributes[name] for name in names] for event in events]
    assert sent == [[verdict.check, verdict.verdict, verdict.reason] for verdict in verdicts]
    assert ["within_budget", "fail"] in [one[:2] for one in sent]
    assert {event.span_id for event in events} == {spans[-1].span_id}


def test_what_comes_back_changes_nothing(endpoint):
    with exporting("otlp") as worker:
        worker.deliver(recorded_run("a"))
        before, [sent] = worker.store.get("a"), endpoint.bodies["logs"]
        Pipeline(worker.store).ingest(decode_protobuf(sent, "logs"))
        worker.deliver()
        assert list(worker.store.find()) == [before]
    assert endpoint.bodies["logs"] == [sent]


def test_metrics_count_each_attempt_and_token_once_through_resumes_late_spans_and_restarts(endpoint):
    second = recorded_run("a", attempt=2, results=["one", "two"], start=time.time() - 60)
    late_model_call = second.pop(3)
    with exporting("otlp") as worker:
        worker.deliver(recorded_run("a", attempt=1, reason="interrupted"))
        worker.deliver(second)
    with exporting("otlp") as worker:
        worker.deliver([late_model_call])
        worker.store.label("a", {"outcome": "pass"})
        worker.deliver()
    paused, finished = ("clerk", "interrupted"), ("clerk", "goal_achieved")
    assert len(endpoint.events("trajectory.ended")) == 4
    assert endpoint.totals("trajectory.attempts") == {paused: 1, finished: 1}
    assert endpoint.totals("trajectory.attempt.duration") == {paused: 6, finished: 12}
    assert endpoint.totals("trajectory.attempt.steps") == {paused: 2, finished: 4}
    assert endpoint.totals("trajectory.tokens") == {("clerk", "input"): 4000, ("clerk", "output"): 400}
    assert endpoint.totals("trajectory.cost") == {("clerk",): pytest.approx(0.014)}


def test_an_earlier_attempt_that_arrives_last_is_the_one_counted(endpoint):
    with exporting("otlp") as worker:
        worker.deliver(recorded_run("a", attempt=2, start=time.time() - 60))
        worker.deliver(recorded_run("a", attempt=1, reason="error"))
    assert endpoint.totals("trajectory.attempts") == {
        ("clerk", "goal_achieved"): 1,
        ("clerk", "error"): 1,
    }


def test_an_abandoned_attempt_that_ends_after_all_is_not_counted_again(endpoint):
    spans = recorded_run("a", start=time.time() - 3600)
    with exporting("otlp") as worker:
        worker.deliver(spans[:-1])
        worker.deliver(spans[-1:])
    assert len(endpoint.events("trajectory.ended")) == 2
    assert endpoint.totals("trajectory.attempts") == {("clerk", "error"): 1}


def test_agents_named_after_their_runs_make_only_so_many_series(endpoint, monkeypatch):
    monkeypatch.setattr(outcomes, "MAX_VALUES", 2)
    with exporting("otlp") as worker:
        worker.deliver(*(recorded_run(str(n), agent=f"agent-{n}") for n in range(5)))
    totals = endpoint.totals("trajectory.attempts")
    assert (len(totals), totals["_OTHER", "goal_achieved"]) == (3, 3)


def test_nothing_is_lost_or_counted_while_the_collector_refuses(endpoint, caplog):
    endpoint.status = 404
    with exporting("otlp") as worker:
        worker.deliver(recorded_run("a"))
    assert "It needs a logs pipeline" in caplog.text
    endpoint.status = 200
    with exporting("otlp") as worker:
        worker.deliver()
    assert len(endpoint.events("trajectory.ended")) == 1
    assert endpoint.totals("trajectory.attempts") == {("clerk", "goal_achieved"): 1}


def test_an_erasure_is_an_event_and_leaves_no_count_behind(endpoint):
    with exporting("otlp") as worker:
        worker.deliver(recorded_run("a"))
        worker.store.remove(Removal("a", forget=True))
        worker.deliver()
        assert worker.store.database.find(MetricCounts) == []
    assert [event.attributes for event in endpoint.events("trajectory.forgotten")] == [{"run.id": "a"}]


def test_a_run_that_is_deleted_while_it_is_being_sent_leaves_no_count_behind(endpoint):
    with exporting("otlp") as worker:
        endpoint.before_answering = lambda: worker.store.remove(Removal("a"))
        worker.deliver(recorded_run("a"))
        assert worker.store.database.find(MetricCounts) == []
    assert endpoint.totals("trajectory.attempts") == {("clerk", "goal_achieved"): 1}


def test_large_runs_fit_through_grpc(monkeypatch):
    with grpc_endpoint() as endpoint:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint.url)
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
        with exporting("otlp") as worker:
            fitting = [
                recorded_run(f"fits-{n}", results=["水" * 30_000] * 4, messages=False) for n in range(7)
            ]
            worker.deliver(recorded_run("huge", results=["水" * 30_000] * 50, messages=False), *fitting)
    runs = [Trajectory.model_validate_json(event.body) for event in endpoint.events("trajectory.ended")]
    assert len(runs) == 8
    assert [
        (run.run_id, len(run.steps)) for run in runs if "shortened" in [gap.kind for gap in run.gaps]
    ] == [("huge", 101)]
    assert endpoint.totals("trajectory.attempts") == {("clerk", "goal_achieved"): 8}


def test_the_standard_variables_are_followed_and_the_resource_is_redacted(endpoint, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-team=agents")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip")
    monkeypatch.setenv("OTEL_SERVICE_NAME", "shop")
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", "owner=ada@example.com")
    with http_endpoint() as for_metrics:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_METRICS_ENDPOINT", f"{for_metrics.url}/v1/metrics")
        with exporting("otlp") as worker:
            worker.deliver(recorded_run("a"))
    [event], [headers] = endpoint.events("trajectory.ended"), endpoint.headers
    assert (headers["x-team"], headers["Content-Encoding"]) == ("agents", "gzip")
    assert event.resource["service.name"] == "shop"
    assert "ada@" not in event.resource["owner"]
    assert for_metrics.totals("trajectory.attempts")


@pytest.mark.parametrize(("off", "on"), [("logs", "metrics"), ("metrics", "logs")])
def test_either_signal_can_be_switched_off(endpoint, monkeypatch, off, on):
    monkeypatch.setenv(f"OTEL_{off.upper()}_EXPORTER", "none")
    with exporting("otlp") as worker:
        worker.deliver(recorded_run("a"))
    assert endpoint.bodies[on]
    assert not endpoint.bodies[off]


def test_an_unknown_protocol_is_refused_at_the_start(monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "thrift")
    with pytest.raises(ConfigurationError, match="thrift"), exporting("otlp"):
        pass


def test_an_endpoint_alone_switches_nothing_on(endpoint):
    with exporting() as worker:
        worker.deliver(recorded_run("a"))
    assert endpoint.bodies == {"logs": [], "metrics": []}


@pytest.mark.parametrize(
    ("protocol", "receiver"), [("http/protobuf", http_endpoint), ("grpc", grpc_endpoint)]
)
def test_what_a_receiver_rejects_is_reported_and_counted_and_not_sent_again(
    protocol, receiver, monkeypatch, caplog
):
    with receiver() as rejecting:
        partial = {"rejected_log_records": 3, "error_message": "line too long"}
        rejecting.replies["logs"] = ExportLogsServiceResponse(partial_success=partial).SerializeToString()
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", rejecting.url)
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
        with exporting("otlp") as worker:
            worker.deliver(recorded_run("a"))
            worker.deliver(recorded_run("b"))
            assert (worker.store.outbox("otlp").rejected(), len(rejecting.bodies["logs"])) == (6, 2)
    assert "rejected 3 log events (6 so far), which are not sent again: 'line too long'" in caplog.text
