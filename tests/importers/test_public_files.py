"""Files that others wrote give the values that were read off them independently."""

import json
from collections import Counter

import pytest

import otel_trajectory as trajectory
from otel_trajectory.redaction.redactor import Redactor
from otel_trajectory.settings import Settings
from support.tau_bench import KEY, tau_bench_file, tau_bench_runs


@pytest.mark.parametrize(
    ("name", "model_calls", "tokens", "tools"),
    [
        ("helm.json", 2, (3776, 130), ["helm_list_releases"]),
        ("helm_2.json", 1, (1822, 43), []),
        ("helm_3.json", 2, (4047, 803), ["helm_list_releases"]),
        ("k8s.json", 1, (2203, 139), []),
        ("tempo_export_with_batches.json", 2, (4648, 129), ["helm_list_releases"]),
    ],
)
def test_each_agentevals_file_is_one_run(cli, public_data, name, model_calls, tokens, tools):
    cli("ingest", public_data / "agentevals" / name)
    with trajectory.open_store() as store:
        (run,) = store.find()
    assert sum(step.kind == "model" for step in run.walk()) == model_calls
    assert (run.usage.input_tokens, run.usage.output_tokens) == tokens
    assert [step.action.name for step in run.walk() if step.kind == "tool"] == tools


def test_tau_bench_gives_every_call_and_reward(public_data):
    runs = tau_bench_runs(public_data)
    steps = Counter((step.kind, step.status) for run, _ in runs for step in run.walk() if step.kind != "user")
    assert steps == {("model", "ok"): 2454, ("tool", "ok"): 1164 - 73, ("tool", "failed"): 73}
    assert (len({run.run_id for run, _ in runs}), sum(reward for _, reward in runs)) == (200, 84)


def test_each_tau_bench_call_has_its_own_result(public_data):
    logs = json.loads(tau_bench_file(public_data).read_bytes())
    runs = tau_bench_runs(public_data)
    redactor = Redactor(KEY.encode(), Settings())
    for log, (run, _) in zip(logs, runs, strict=True):
        results = [message for message in log["traj"] if message["role"] == "tool"]
        expected = [
            (m["name"], json.loads(m["content"]) if m["content"].startswith(("{", "[")) else m["content"])
            for m in results
        ]
        found = [[step.action.name, step.observation.content] for step in run.steps if step.kind == "tool"]
        assert found == redactor.value([list(pair) for pair in expected])


def test_terminus_was_sent_a_summary_in_place_of_its_first_steps(cli, public_data):
    cli("ingest", *(public_data / "atif-golden").glob("terminus*"))
    with trajectory.open_store() as store:
        (run,) = store.find()
    sent = [turn.content for turn in run.input_of(8).messages]
    assert len(sent) == 4
    assert sent[1].startswith("You are picking up work")
