"""Every surface gives a run the same outcome, and metrics follow it when it changes."""

import json
import os
import re
import subprocess
import sys
from collections import Counter

import pytest
from prometheus_client.parser import text_string_to_metric_families

import otel_trajectory as trajectory
from otel_trajectory import open_store, semconv
from otel_trajectory.exporters import outcomes
from otel_trajectory.folding.annotations import content_digest
from otel_trajectory.ingest.pipeline import Pipeline
from otel_trajectory.model.span import Batch
from otel_trajectory.model.trajectory import Judgement
from support.broken_release import record_releases
from support.exporting import exporting
from support.otlp_endpoint import http_endpoint
from support.recording import recording_to
from support.sample_spans import recorded_run
from support.server_calls import TOKENS, bearer, call, send
from support.serving import serving

BROKEN = {f"v2-{number}" for number in range(7)}


def scraped(server, metric, *by, headers=None):
    """A counter less what was retracted, by the values of some labels."""
    totals = Counter()
    for family in text_string_to_metric_families(
        call(server, "GET", "/metrics", None, headers).data.decode()
    ):
        sign = {metric: 1, f"{metric}_retracted": -1}.get(family.name)
        for sample in family.samples if sign else ():
            totals[tuple(sample.labels[name] for name in by)] += sign * sample.value
    return {series: total for series, total in totals.items() if total}


def test_every_surface_ranks_the_broken_release_lower(cli, store_folder, monkeypatch):
    def rows(*arguments):
        return [json.loads(line) for line in cli(*arguments).stdout.splitlines()]

    expected = {("v1", "success"): 12, ("v2", "success"): 5, ("v2", "failed"): 7}
    with http_endpoint() as endpoint:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint.url)
        with exporting("otlp") as worker:
            with recording_to():
                record_releases()
            worker.deliver()
    exported = endpoint.totals(semconv.METRIC_RUNS).items()
    assert sum((Counter({(key[-1], key[-2]): n}) for key, n in exported), Counter()) == expected

    stats = rows("stats", "--by", "release", "--json")
    assert {row["group"]: row["successes"] for row in stats} == {"v1": 12, "v2": 5}
    assert {row["run_id"] for row in rows("list", "--failed", "--json")} == BROKEN
    cases = cli("export", "--format", "evalset", "--failure", "any").stdout
    assert set(re.findall(r'"(v[12]-\d+)"', cases)) == BROKEN

    with serving(store_folder, "--no-grpc") as server:
        assert scraped(server, "trajectory_runs", "trajectory_release", "trajectory_outcome") == expected
        unjustified = scraped(
            server, "trajectory_irreversible_failures", "trajectory_release", "gen_ai_tool_name"
        )
        assert unjustified == {("v2", "refund"): 3}
        for release, rate in (("v1", "100%"), ("v2", "42%")):
            overview = call(server, "GET", f"/overview?release={release}").data.decode()
            assert rate in re.search(r'(?s)class="[^"]*totals.*?</dl>', overview)[0]

    cli("retention", "set", "--sample-successes", "0", "--grace", "0s", "--yes")
    cli("prune", "--yes")
    kept = {row["run_id"] for row in rows("list", "--json") if not row["sampled_out"]}
    assert kept == BROKEN | {"v1-0", "v1-1", "v1-2"}  # the three of `v1` did something irreversible
    assert [row["successes"] for row in rows("stats", "--release", "v2", "--json")] == [5]


def test_scraped_outcomes_follow_labels_and_judges_across_a_restart(store_folder):
    def counts():
        runs = scraped(server, "trajectory_runs", "trajectory_outcome", "trajectory_failure_class")
        return runs, scraped(server, "trajectory_check_failures", "gen_ai_evaluation_name")

    with serving(store_folder, "--no-grpc") as server, open_store() as store:
        send(server, recorded_run("a"))
        assert counts() == counts() == ({("success", ""): 1}, {})
        content = content_digest(store.get("a"))
        store.annotate("a", Judgement(judge="task_done", model="m", verdict="fail", content=content))
        assert counts() == ({("failed", "judge task_done"): 1}, {("task_done",): 1})
        calls = scraped(server, "trajectory_tool_calls", "gen_ai_tool_name", "trajectory_step_status")
        assert calls == {("lookup", "ok"): 1}
        assert scraped(server, "trajectory_cost", "gen_ai_agent_name") == {("clerk",): pytest.approx(0.007)}
    with serving(store_folder, "--no-grpc") as server, open_store() as store:
        assert counts() == ({}, {})
        store.label("a", {"outcome": "pass"})
        assert counts() == ({("failed", "judge task_done"): -1, ("success", ""): 1}, {("task_done",): -1})


def test_exported_outcomes_follow_a_label(monkeypatch):
    with http_endpoint() as endpoint:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint.url)
        with exporting("otlp") as worker:
            worker.deliver(recorded_run("a"))
            worker.store.label("a", {"thumbs": "down"})
            worker.deliver()
    success, failure = ("clerk", "success"), ("clerk", "label thumbs", "failed")
    assert endpoint.totals(semconv.METRIC_RUNS) == {success: 1, failure: 1}
    assert endpoint.totals(semconv.METRIC_RUNS_RETRACTED) == {success: 1}


def test_the_write_token_is_shown_no_outcomes(guarded):
    seen = {
        role: scraped(guarded, "trajectory_runs", headers=bearer(token)) for role, token in TOKENS.items()
    }
    assert [role for role, runs in seen.items() if not runs] == ["write_token"]


def test_series_are_bounded_and_keep_what_alerts_need():
    limit, found = outcomes.SeriesLimit(), set()
    for number in range(20_000):
        names = {semconv.AGENT_NAME: f"a{number % 150}", semconv.RELEASE: f"r{number // 50}"}
        failure = {
            semconv.OUTCOME: "failed",
            semconv.FAILURE_CLASS: "abandoned" if number % 2 else f"c{number}",
        }
        found.add(tuple((last := limit.apply(semconv.METRIC_RUNS, names | failure)).values()))
    assert len(found) <= outcomes.MAX_SERIES + 2
    assert list(last.values()) == ["_OTHER", "_OTHER", "failed", "abandoned"]


def test_a_label_needs_only_the_write_token_and_is_redacted_all_the_same(store_folder):
    with trajectory.open_store() as store:
        Pipeline(store).ingest(Batch(recorded_run("r")))
        with serving(store_folder, write_token="w" * 20) as server:
            given = {"OTEL_TRAJECTORY_STORE": server.url, "OTEL_TRAJECTORY_TOKEN": "w" * 20}
            program = (
                "import otel_trajectory as t; t.label('r', 'score', 0.4, comment='Mail ana@example.com')"
            )
            subprocess.run([sys.executable, "-c", program], env=os.environ | given, check=True)
        (label,) = store.get("r").feedback
    assert label.value == 0.4 and label.comment.startswith("Mail [email:")
