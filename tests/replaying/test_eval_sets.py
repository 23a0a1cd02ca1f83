"""From stored runs to cases, and from cases to the command's report and to pytest's tests."""

import asyncio
import json
import subprocess
import sys

import pytest

import otel_trajectory as trajectory
from otel_trajectory.testing import capture, load_cases
from support.replaying import TASK, find_order, ran, support

HERE = "support.replaying"


def crash(task):
    with trajectory.run(task):
        find_order("A-17")
        raise KeyError("total_usd")


@pytest.fixture
def cases(recording, cli, tmp_path):
    """Newest first: a run that crashed, and one that went well."""
    history = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "How can I help?"}]
    with trajectory.run(TASK, run_id="good", history=history):
        support(TASK)
    with pytest.raises(KeyError), trajectory.run(TASK, run_id="bad"):
        support(TASK)
        raise KeyError("total_usd")
    ran.clear()
    path = tmp_path / "cases.jsonl"
    path.write_text(cli("export", "--format", "evalset").stdout)
    return path


def test_a_case_holds_the_run_its_labels_and_its_verdicts(cases, cli):
    cli("label", "bad", "outcome=wrong")
    case = json.loads(cli("export", "--format", "evalset", "--termination", "error").stdout)
    assert (case["id"], case["run"]["labels"], case["expect"]["termination"]) == (
        "bad",
        {"outcome": "wrong"},
        ["goal_achieved"],
    )
    assert "KeyError" in case["failure"]
    assert case["verdicts"]["grounded"] in ("pass", "unknown")


def test_only_a_few_of_each_failure_class_are_exported_and_what_cannot_be_replayed_is_named(cases, cli):
    for _ in range(3):
        with pytest.raises(KeyError):
            crash(TASK)
    with trajectory.run(run_id="taskless"):
        pass
    result = cli("export", "--format", "evalset", "--per-class", 2)
    assert [json.loads(line)["failure"] is None for line in result.stdout.splitlines()] == [
        False,
        False,
        True,
    ]
    assert "Left out taskless" in result.stderr


def test_the_command_says_what_got_better(cases, cli):
    result = cli("replay", cases, "--agent", f"{HERE}:support")
    assert "1 better, 0 worse, 0 still failing, 1 still passing" in result.stdout
    assert ("good" in result.stdout, ran) == (True, [])


@pytest.mark.parametrize("error", ["KeyError", "SystemExit", "CancelledError"])
def test_the_command_says_what_got_worse_and_exits_1(cases, cli, tmp_path, monkeypatch, error):
    (tmp_path / f"raising_{error}.py").write_text(
        f"from asyncio import CancelledError\ndef agent(task):\n    print('thinking')\n    raise {error}(0)"
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    result = cli("replay", cases, "--agent", f"raising_{error}:agent", "--json", exit_code=1)
    assert [json.loads(line)["change"] for line in result.stdout.splitlines()] == ["still failing", "worse"]


@pytest.mark.parametrize(
    ("content", "agent", "message"),
    [
        ("", "support", "has no cases"),
        ('\n{"run_id": "a"}', "support", "line 2 is not a case"),
        (None, "absent", "Cannot load the agent"),
        (None, "TASK", "not a function"),
    ],
)
def test_a_mistake_is_named(cases, cli, content, agent, message):
    if content is not None:
        cases.write_text(content)
    assert message in cli("replay", cases, "--agent", f"{HERE}:{agent}", exit_code=2).stderr


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\r")]
)
def test_an_eval_set_may_be_saved_with_any_byte_order_mark_and_line_ending(cases, encoding, newline):
    cases.write_text(cases.read_text(), encoding, newline=newline)
    assert [case.id for case in load_cases(cases)] == ["bad", "good"]


def test_another_path_passes_unless_the_case_asks_for_the_same(cases):
    def shorter(task, history):
        assert [message["content"] for message in history] == ["Hello", "How can I help?"]
        trajectory.current_run().finish("There is nothing to do.")

    good = load_cases(cases)[1]
    assert good.replay(shorter).steps == []
    good.expect.same_path, good.expect.answer_contains = True, ["Paid back"]
    with pytest.raises(AssertionError, match=r"(?s)lacks 'Paid back'.*another path.*- A1 tool find_order"):
        good.replay(shorter)


def test_an_agent_that_only_returns_its_answer_has_reached_its_goal(cases):
    replayed = load_cases(cases)[1].replay(lambda task: f"It cost {find_order('A-17')['total']}.")
    assert (replayed.termination.reason, replayed.answer) == ("goal_achieved", "It cost 42.")


def test_the_report_of_a_recording_that_looped_is_short(recording, cli, tmp_path):
    with trajectory.run(TASK):
        for _ in range(50):
            find_order("A-17")
    (path := tmp_path / "cases.jsonl").write_text(cli("export", "--format", "evalset").stdout)
    report = cli("replay", path, "--agent", f"{HERE}:support", exit_code=1).stdout
    assert "more steps" in report
    assert report.count("tool find_order") <= 5


def test_export_takes_json_as_every_reading_command_does(cases, cli):
    assert cli("export", "--json").stdout == cli("export", "--format", "jsonl").stdout != ""
    assert "--json" in cli("export", "--json", "--format", "csv", exit_code=2).stderr


def test_a_run_that_was_labelled_wrong_does_not_pass_by_doing_the_same(cases):
    good = load_cases(cases)[1]
    good.recorded.labels["outcome"] = "wrong"
    with pytest.raises(AssertionError, match="labelled as wrong"):
        good.replay(support)


def test_an_async_agent_is_replayed_from_a_plain_test_or_an_async_one(cases):
    async def agent(task):
        return support(task)

    good = load_cases(cases)[1]
    assert good.replay(agent).answer == asyncio.run(good.replay_async(agent)).answer == "Paid back A-17."


def test_capture_sees_only_its_own_block_and_redacts():
    with trajectory.run("Before"):
        pass
    with capture() as captured, trajectory.run("Write to al@example.com"):
        assert captured.trajectory.termination is None
    with trajectory.run("After"):
        pass
    assert captured.trajectory.goal.task.startswith("Write to [email:")


def pytest_in(folder, test):
    (folder / "test_it.py").write_text(test)
    command = [sys.executable, "-m", "pytest", "-q", "--strict-markers", "-p", "no:hypothesispytest"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout


def test_the_plugin_makes_each_case_a_test_whose_failure_shows_the_diff(cases, tmp_path):
    test = """
import pytest, otel_trajectory as trajectory
find_order, pay_back = (trajectory.tool(lambda order_id: None, name=n) for n in ("find_order", "pay_back"))

@pytest.mark.evalset("cases.jsonl")
def test_agent(case):
    order_id = "A-17" if case.id == "good" else "B-2"
    case.replay(lambda task: find_order(order_id) and trajectory.current_run().finish())

def test_capturing(captured_runs):
    with trajectory.run("Task"):
        pass
    assert captured_runs.trajectory.goal.task == "Task"
"""
    output = pytest_in(tmp_path, test)
    assert "1 failed, 2 passed" in output
    assert "test_agent[bad]" in output
    assert "arguments.order_id: A-17 → B-2" in output


def test_the_plugin_imports_nothing_for_those_who_do_not_use_it(tmp_path):
    test = """
import sys
def test_it():
    ours = {name for name in sys.modules if name.startswith(("otel_trajectory.", "opentelemetry", "msgspec"))}
    assert ours <= {"otel_trajectory.pytest_plugin", "otel_trajectory.errors"} and ours
"""
    assert "1 passed" in pytest_in(tmp_path, test)
