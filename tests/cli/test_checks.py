"""`check`, `label` and `diff`."""

import json
import sys
from xml.etree import ElementTree

import pytest

import otel_trajectory as trajectory
from support.recording import recording_to


@trajectory.tool
def price(item):
    return {"price": 12.5}


@pytest.fixture(autouse=True)
def runs():
    with recording_to() as recording:
        for run_id, tenant in (("looked-1", "acme"), ("guessed-1", "globex")):
            with trajectory.run(
                "Price of a mug?", run_id=run_id, tools=[price], attributes={"tenant": tenant}
            ) as run:
                if tenant == "acme":
                    price("mug")
                run.finish("A mug costs $12.50.")
        recording.get(run)


def lines(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_check_exits_one_on_a_failure_and_prints_a_verdict_a_line(cli):
    assert [line["verdict"] for line in lines(cli("check", "looked", "--json"))] == ["pass"] * 8
    assert lines(cli("check", "guess", "--json", exit_code=1))[0] == {
        "run_id": "guessed-1",
        "check": "grounded",
        "verdict": "fail",
        "reason": "A guess: it used none of its tools, "
        "and nothing that it was told gives $12.50 (in the answer).",
        "steps": [],
        "examined": True,
        "same_as": None,
        "model": None,
        "quotes": [],
        "cause": None,
    }


def test_a_list_shows_the_failures_that_check_found(cli):
    cli("check", exit_code=1)
    assert [row["run_id"] for row in lines(cli("list", "--json")) if row["failed_checks"]] == ["guessed-1"]


def test_with_no_run_named_only_what_needs_attention_is_shown(cli):
    result = cli("check", exit_code=1)
    assert result.stdout.startswith("guessed-1\n  ✗ fail    grounded\n")
    assert "looked-1" not in result.stdout
    assert result.stderr == "Checked 2 runs. Verdicts: 1 fail, 4 pass, 11 with nothing to examine.\n"


def test_a_check_with_nothing_to_examine_gets_no_tick(cli):
    ticked, idle = cli("check", "looked").stdout.split("Nothing to examine:")
    assert "within_budget" in idle and "within_budget" not in ticked


def test_filters_choose_the_runs(cli):
    assert {line["run_id"] for line in lines(cli("check", "--where", "tenant=acme", "--json"))} == {
        "looked-1"
    }
    assert cli("check", "--agent", "nobody").stderr == "No runs to check.\n"


def test_checks_can_be_chosen_and_skipped(cli):
    chosen = lines(cli("check", "guessed", "-c", "stale_data,within_budget", "--json"))
    assert [line["check"] for line in chosen] == ["stale_data", "within_budget"]
    assert len(lines(cli("check", "guessed", "--skip", "grounded", "--json"))) == 7


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["check", "nope"], "nope"),
        (["check", "-c", "nope"], "There is no check 'nope'"),
        (["check", "--skip", "nope"], "There is no check 'nope'"),
        (["check", "-c", "nope:nope"], "load 'nope:nope'"),
        (["check", "looked", "--agent", "a"], "not both"),
        (["check", "--junit", "/no/such/folder/report.xml"], "No such file"),
        (["label", "looked", "outcome"], "should be NAME=VALUE"),
        (["diff", "looked", "nope"], "nope"),
    ],
)
def test_a_mistake_exits_two(cli, arguments, message):
    assert message in cli(*arguments, exit_code=2).stderr


OWN_CHECKS = """
def chatty(run):
    print("looking at", run.run_id)
    return "warn", "Says \\x1b[2J<b> & \\ud800more."

def broken(run):
    raise KeyError("tone")
"""


def test_own_checks_are_found_in_the_working_folder_and_cannot_spoil_the_output(cli, tmp_path, monkeypatch):
    (tmp_path / "beside_us.py").write_text(OWN_CHECKS)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    command = ["check", "looked", "-c", "beside_us:chatty", "-c", "beside_us:broken"]
    as_json = cli(*command, "--json", "--strict", exit_code=1)
    assert [line["verdict"] for line in lines(as_json)] == ["warn", "unknown"]
    assert "\x1b" not in cli(*command, "--junit", "report.xml").stdout
    report = ElementTree.parse(tmp_path / "report.xml")
    assert "<b> &" in report.findtext(".//system-out")
    assert report.find(".//skipped").get("message") == "The check crashed: KeyError: 'tone'"


def test_junit_has_a_suite_a_run_and_a_case_a_check(cli):
    root = ElementTree.fromstring(cli("check", "--junit", "-", exit_code=1).stdout_bytes)
    assert (root.get("tests"), root.get("failures"), root.get("skipped")) == ("16", "1", "11")
    assert [(suite.get("name"), suite.get("failures")) for suite in root] == [
        ("guessed-1", "1"),
        ("looked-1", "0"),
    ]
    assert "$12.50" in root.find("testsuite/testcase[@name='grounded']/failure").get("message")


def test_a_label_is_set_replaced_and_removed_and_leaves_the_termination_alone(cli):
    assert set(cli("label", "looked", "outcome=pass", "score=0.8").stdout.split()) == {
        "outcome=pass",
        "score=0.8",
    }
    cli("label", "looked", "outcome=fail", "score=")
    assert lines(cli("label", "looked", "--json")) == [{"run_id": "looked-1", "labels": {"outcome": "fail"}}]
    (listed,) = lines(cli("list", "--failure", "label outcome", "--json"))
    assert (listed["run_id"], listed["termination"]) == ("looked-1", "goal_achieved")


def test_taking_back_a_label_says_that_another_authors_stays(cli):
    cli("label", "looked", "tone=curt", "--by", "ana")
    assert "Take it back with --by ana" in cli("label", "looked", "tone=").stderr
    assert not cli("label", "looked", "tone=", "--by", "ana").stderr


def test_diff_exits_one_on_a_difference(cli):
    cli("diff", "looked", "looked")
    assert "price" in cli("diff", "looked", "guessed", exit_code=1).stdout
    (result,) = lines(cli("diff", "looked", "guessed", "--json", exit_code=1))
    assert (result["first_divergence"]["change"], result["first_divergence"]["a"]["name"]) == (
        "dropped",
        "price",
    )
    assert result["changes"] == [{"field": "check.grounded", "a": "pass", "b": "fail"}]
