import shlex
import subprocess
import sys

import pytest

import otel_trajectory as trajectory


@pytest.fixture(scope="module")
def runs(demo_store):
    with trajectory.open_store(demo_store) as store:
        return {run.run_id.partition("-")[0]: run for run in store.find()}


def failed_checks(run):
    return {verdict.check for verdict in trajectory.check(run) if verdict.verdict == "fail"}


def test_it_gives_all_four_terminations(runs):
    stopped = {name: (run.termination.reason, run.termination.cause) for name, run in runs.items()}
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


def test_run_twice_in_its_own_store_it_exports_nothing_and_its_suggestions_work(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("OTEL_TRAJECTORY_STORE")
    monkeypatch.setenv("OTEL_TRAJECTORY_EXPORTERS", "jsonl:exported.jsonl")
    cli("demo")
    printed = cli("demo").stdout
    assert [path.name for path in tmp_path.iterdir()] == [".trajectories-demo"]
    assert len(cli("list", "--json", "--store", ".trajectories-demo").stdout.splitlines()) == 18

    show, diff, stats, serve = (shlex.split(line)[1:] for line in printed.splitlines() if "--store" in line)
    assert "never finished" in cli(*show).stdout
    assert "lookup_order" in cli(*diff, exit_code=1).stdout
    assert "print_return_label" in cli(*stats).stdout
    assert serve == ["serve", "--store", ".trajectories-demo"]


def test_a_store_that_cannot_be_written_is_named_before_anything_runs(cli, tmp_path):
    (tmp_path / "taken").touch()
    assert "taken" in cli("demo", "--store", tmp_path / "taken", exit_code=2).stderr


def test_the_command_does_not_import_the_demos_tools():
    program = "import sys, otel_trajectory.cli.demo; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert [name for name in modules if name.startswith("otel_trajectory.demo.")] == [
        "otel_trajectory.demo.processes"
    ]
