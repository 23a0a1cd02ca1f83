import json
import re
import shlex
import shutil
import subprocess
import sys

import pytest

import otel_trajectory as trajectory
from otel_trajectory.judging.transcript import JudgedTranscript
from otel_trajectory.settings import Settings


@pytest.fixture(scope="module")
def runs(demo_store):
    with trajectory.open_store(demo_store) as store:
        return {run.run_id.rpartition("-")[0]: run for run in store.find()}


def failed_checks(run):
    return {verdict.check for verdict in trajectory.check(run) if verdict.verdict == "fail"}


def test_it_gives_all_four_terminations(runs):
    stopped = {name: (run.termination.reason, run.termination.cause) for name, run in runs.items()}
    stopped = {name: stop for name, stop in stopped.items() if runs[name].attributes["tenant"] != "initech"}
    achieved = ["refund", "guessed", "delegated", "fallback", "approval", "crashed"]
    assert stopped == dict.fromkeys(achieved, ("goal_achieved", None)) | {
        "looping": ("budget_exhausted", "max_steps"),
        "failed": ("error", "ConnectionError"),
        "cancelled": ("interrupted", "cancelled"),
    }


def test_the_crashed_run_is_killed_in_a_refund_and_refunds_again(runs):
    run = runs["crashed"]
    assert [attempt.termination.cause for attempt in run.attempts] == ["abandoned", None]
    refunds = [step for step in run.steps if step.kind == "tool" and step.action.irreversible]
    assert [(step.attempt, step.status) for step in refunds] == [(1, "unfinished"), (2, "ok")]
    assert failed_checks(run) == {"irreversible_justified"}


def test_the_lucky_guess_has_the_same_answer_and_only_the_checks_tell_them_apart(runs):
    assert runs["guessed"].answer == runs["refund"].answer
    assert "grounded" in failed_checks(runs["guessed"])
    assert [
        name for name in ("refund", "delegated", "fallback", "approval") if failed_checks(runs[name])
    ] == []


def test_it_has_a_subagent_a_fallback_and_an_approval(runs):
    assert [step.run.agent for step in runs["delegated"].steps if step.kind == "delegation"] == ["shipping"]
    assert runs["fallback"].steps[-1].fallback_from == "scripted-large"
    decisions = [step.decision for step in runs["approval"].steps if step.kind == "approval"]
    assert (decisions, len(runs["approval"].attempts)) == (["requested", "granted"], 2)


def test_its_models_are_named_as_scripted_and_its_email_is_redacted(runs):
    models = {step.model for run in runs.values() for step in run.walk() if step.kind == "model"}
    assert models == {"scripted-large", "scripted-small"}
    assert runs["refund"].redactions == {"email": 1}


def test_the_scripted_judge_says_so_and_its_quotations_are_in_the_steps_that_it_blames(runs):
    judged = [(run, judgement) for run in runs.values() for judgement in run.judgements]
    assert {judgement.model for _, judgement in judged} == {"scripted-judge"}
    failures = [(run, judgement.evidence[0]) for run, judgement in judged if judgement.verdict == "fail"]
    assert len(failures) == 14
    for run, quoted in failures:
        number = next(number for number, step in run.numbered() if step.id == quoted.step)
        assert JudgedTranscript(run, Settings()).find(number, quoted.quote, to_blame=True) == quoted


def test_run_again_it_records_only_what_is_missing_exports_nothing_and_its_tour_works(
    cli, demo_store, tmp_path, monkeypatch
):
    def run_ids():
        return {json.loads(line)["run_id"] for line in cli(*in_store, "list", "--json").stdout.splitlines()}

    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("OTEL_TRAJECTORY_STORE")
    in_store = ("--store", shutil.copytree(demo_store, ".trajectories-demo"))
    before = run_ids()
    [forgotten] = [run_id for run_id in before if run_id.startswith("injected")]
    cli(*in_store, "forget", forgotten, "--yes")
    with monkeypatch.context() as patch:
        patch.setenv("OTEL_TRAJECTORY_EXPORTERS", "jsonl:exported.jsonl")
        cli("demo")
        printed = cli("demo").stdout
    assert not (tmp_path / "exported.jsonl").exists()
    assert (len(run_ids()), before - run_ids()) == (len(before), {forgotten})

    tour = (shlex.split(line)[1:] for line in printed.splitlines() if "--store" in line)
    crashed, injected, conversation, diff, serve, stats, compare, replay = tour
    assert crashed[:2] == ["show", "crashed"] and "never finished" in cli(*crashed).stdout
    assert re.search(r"input .*\n.*Delivery note.*Judged by scripted-judge", cli(*injected).stdout, re.S)
    assert "✗ helpful=false (by customer" in cli(*conversation).stdout
    assert "lookup_order" in cli(*diff, exit_code=1).stdout
    assert serve == ["serve", "--store", ".trajectories-demo"]
    assert re.search(r"8 .*only part of.*\n.*\n +5 .*had shipped when", cli(*stats).stdout)
    assert "+Keep refunds low" in cli(*compare, exit_code=1).stdout
    # In a process of its own, since it imports the demo's tools.
    assert "1 better" in subprocess.check_output(["otel-trajectory", *replay], text=True)
    cli(*in_store, "show", "looping")


def test_a_store_that_cannot_be_written_is_named_before_anything_runs(cli, tmp_path):
    (tmp_path / "taken").touch()
    assert "taken" in cli("demo", "--store", tmp_path / "taken", exit_code=2).stderr


def test_the_command_does_not_import_the_demos_tools():
    program = "import sys, otel_trajectory.cli.demo; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "otel_trajectory.demo.cases" in modules and "otel_trajectory.demo.shop" not in modules
