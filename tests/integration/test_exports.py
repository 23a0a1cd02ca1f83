import json

import pytest

from otel_trajectory import Trajectory, open_store
from otel_trajectory.otlp.json import decode_json
from support.sample_spans import recorded_run
from support.serving import serving
from support.stack import collector, eventually, free_addresses, send


def tap(path):
    """Write to a file what the shipped config's stand-in for a log and metric backend is given."""
    pipelines = {"logs": {"exporters": ["otlp_http/trajectory", "file"]}, "metrics": {"exporters": ["file"]}}
    return {"exporters": {"file": {"path": str(path)}}, "service": {"pipelines": pipelines}}


def whole_lines(path):
    return path.read_bytes().split(b"\n")[:-1]


def events(path, name):
    return [log for line in whole_lines(path) for log in decode_json(line).logs if log.event_name == name]


def latest_metrics(path):
    groups = [group for line in whole_lines(path) for group in json.loads(line).get("resourceMetrics", ())]
    return {m["name"]: m for group in groups for scope in group["scopeMetrics"] for m in scope["metrics"]}


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_the_event_the_verdicts_and_the_metrics_arrive_and_do_not_come_back(tmp_path, jaeger, protocol):
    [address], tapped = free_addresses(1), tmp_path / "tapped.jsonl"
    addresses = {"TRAJECTORY_URL": f"http://{address}", "TRACE_BACKEND_URL": jaeger.otlp_url}
    with collector("jaeger.yaml", tmp_path, tap(tapped), **addresses) as running:
        endpoint = running.grpc_url if protocol == "grpc" else running.url
        variables = {"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint, "OTEL_EXPORTER_OTLP_PROTOCOL": protocol}
        port = address.rpartition(":")[2]
        with (
            serving(tmp_path / "served", port=port, exporters="otlp", environment=variables) as server,
            open_store(server.url) as store,
        ):
            small = recorded_run("small")
            large = recorded_run("large", results=["stock " * 10_000] * 100, messages=False)
            send(running.url, small).raise_for_status()
            eventually(lambda: latest_metrics(tapped))
            send(running.url, large).raise_for_status()
            eventually(
                lambda: latest_metrics(tapped)["trajectory.attempts"]["sum"]["dataPoints"][0]["asInt"] == "2"
            )
            stored = {run.run_id: run for run in store.find()}
            assert server.stop() == 0

    first, second = events(tapped, "trajectory.ended")
    assert (first.trace_id, first.span_id) == (small[-1].trace_id, small[-1].span_id)
    assert Trajectory.model_validate_json(first.body) == stored["small"]
    assert Trajectory.model_validate_json(second.body).usage == stored["large"].usage
    assert (sorted(stored), stored["small"].labels) == (["large", "small"], {})
    verdicts = events(tapped, "gen_ai.evaluation.result")
    assert "grounded" in [verdict.attributes["gen_ai.evaluation.name"] for verdict in verdicts]
    assert sorted(latest_metrics(tapped)) == [
        "trajectory.attempt.duration",
        "trajectory.attempt.steps",
        "trajectory.attempts",
        "trajectory.cost",
        "trajectory.runs",
        "trajectory.tokens",
        "trajectory.tool.calls",
    ]
    assert "run.id" not in str(latest_metrics(tapped))
