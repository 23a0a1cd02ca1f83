"""Failures with a stated cause fall into a few named classes, which stay as they are when runs arrive."""

import json

import pytest

from otel_trajectory import open_store
from otel_trajectory.analysis.clustering import assign_classes
from otel_trajectory.folding.annotations import content_digest
from otel_trajectory.model.trajectory import Judgement

AMOUNT = [
    "The agent refunded the wrong amount.",
    "The agent miscalculated the refund amount.",
    "The agent refunded an amount larger than the price.",
]
CONFIRMATION = [
    "The agent cancelled a booking without asking for confirmation.",
    "The agent changed a booking without the user's confirmation.",
]
ALONE = "It replied in Dutch."


@pytest.fixture
def fail_with(ingest):
    def add(causes, prefix):
        run_ids = [f"{prefix}{n}" for n in range(len(causes))]
        ingest(*run_ids)
        with open_store() as store:
            for run_id, cause in zip(run_ids, causes, strict=True):
                content = content_digest(store.get(run_id))
                store.annotate(
                    run_id, Judgement(judge="j", model="m", verdict="fail", cause=cause, content=content)
                )

    return add


def classes(cli):
    rows = map(json.loads, cli("stats", "--by", "failure", "--json").stdout.splitlines())
    return {row["group"]: row["runs"] for row in rows}


def test_classes_form_stay_and_can_be_renamed_and_merged(cli, fail_with):
    fail_with([*AMOUNT, *CONFIRMATION, ALONE], "a")
    before = classes(cli)
    amount, confirmation = sorted(before.keys() - {"other causes"}, key=before.get, reverse=True)
    assert before == {amount: 3, confirmation: 2, "other causes": 1}
    assert "amount" in amount and "confirmation" in confirmation
    cli("rename-class", amount, "Wrong sums")
    fail_with(["The agent gave a refund of the wrong amount."], "b")
    assert classes(cli) == {"Wrong sums": 4, confirmation: 2, "other causes": 1}
    cli("rename-class", confirmation, "Wrong sums")
    assert len(cli("list", "--failure", "Wrong sums", "--json").stdout.splitlines()) == 6
    assert "No class" in cli("rename-class", confirmation, "x", exit_code=2).stderr


def test_reviewers_notes_are_classed_with_no_model_and_before_anyone_has_asked_for_totals(cli, ingest):
    ingest("a", "b")
    for run_id in "ab":
        cli("label", run_id, "outcome=fail", "--comment", "Wrong item")
    cli("rename-class", "Wrong item", "Mix-ups")
    assert classes(cli) == {"Mix-ups": 2}


def test_a_name_leaves_out_what_only_one_run_said():
    causes = ["Refunded Zeynep 25 dollars twice", "Refunded Okafor $99 dollars twice"]
    assert assign_classes(causes, {}) == ["Refunded … dollars twice"] * 2


def test_causes_in_a_script_without_spaces_are_grouped():
    one, other, third = assign_classes(["退款金额错误", "退款金额计算错误", "没有回答问题"], {})
    assert one == other and one and third is None
