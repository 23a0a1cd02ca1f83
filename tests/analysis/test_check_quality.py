"""The checks on runs that were not written to suit them. benchmarks/check_quality.py prints the rates."""

import random

import pytest

from otel_trajectory.analysis.checks.runner import check
from otel_trajectory.analysis.diff import diff
from otel_trajectory.settings import load_settings
from support.corpus import corpus
from support.shopping_runs import shopping_run
from support.tampering import sound_runs, verdicts_after_tampering
from support.tau_bench import labelled_runs, tau_bench_runs


def share(words, word):
    return words.count(word) / len(words)


@pytest.mark.parametrize("irreversible", [[], ["book_*", "cancel_*", "update_*", "send_*"]])
def test_few_runs_that_passed_tau_bench_fail_any_check(public_data, irreversible):
    settings = load_settings(irreversible_tools=irreversible)
    passing = [check(run, settings=settings) for run, reward in tau_bench_runs(public_data) if reward]
    words = [{verdict.verdict for verdict in verdicts} for verdicts in passing]
    assert len(words) == 84
    assert sum("fail" in each for each in words) <= 0.03 * 84
    assert sum(verdicts[0].verdict == "pass" for verdicts in passing) >= 0.9 * 84


def test_a_value_changed_in_a_tau_bench_run_is_caught(public_data):
    runs = sound_runs(run for run, _ in tau_bench_runs(public_data))
    for kind, least in (("identifier", 0.95), ("date", 0.8), ("amount", 0.88)):
        words = verdicts_after_tampering(runs, kind, random.Random(0))
        assert len(words) > 90, kind
        assert share(words, "fail") >= least, kind


def test_two_trials_of_a_tau_bench_task_differ_and_a_run_does_not_from_itself(public_data):
    trials = [run for run, _ in tau_bench_runs(public_data) if run.attributes["task_id"] == 0]
    assert diff(trials[0], trials[1]).first_divergence is not None
    assert not diff(trials[0], trials[0].model_copy(deep=True))


def test_right_sums_pass_and_wrong_ones_fail_in_a_shop():
    chance = random.Random(0)
    runs = [shopping_run(chance) for _ in range(100)]
    assert share([check(run, "grounded")[0].verdict for run in runs], "pass") >= 0.97
    assert share(verdicts_after_tampering(sound_runs(runs), "amount", chance), "fail") >= 0.85


def test_the_corpus_runs_that_were_approved_and_resumed_raise_no_alarm(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("OTEL_TRAJECTORY_IRREVERSIBLE_TOOLS", "place_order")
    resumed = [case for case in corpus().values() if "interrupt_resume" in case.name]
    assert len(resumed) >= 10
    for case in resumed:
        (tmp_path / "case.jsonl").write_text(case.telemetry, "utf-8")
        store = ("--store", tmp_path / case.name)
        cli("ingest", tmp_path / "case.jsonl", *store)
        assert '"irreversible_justified"' in cli("check", "--strict", "--json", *store).stdout, case.name


@pytest.mark.parametrize("name", ["korean", "react"])
def test_few_runs_that_passed_other_benchmarks_fail_any_check(public_data, name):
    passing = [run for run, passed in labelled_runs(public_data / "agent-runs" / name) if passed]
    failed = [run.run_id for run in passing if any(verdict.verdict == "fail" for verdict in check(run))]
    assert len(passing) > 30
    assert len(failed) <= 0.03 * len(passing), failed
