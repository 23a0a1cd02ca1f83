"""Recorded approvals, resumes and later turns are played back."""

import pytest

import otel_trajectory as trajectory
from support.replaying import case_from, find_order, labelled_wrong, pay_back, ran, record


@pytest.fixture
def path(tmp_path):
    return tmp_path / "cases.jsonl"


def handle(task, tool="pay_back"):
    with trajectory.run(task) as run:
        run.approval(tool, "requested")
        return run.pause("It needs a person.")


def resume(carrier):
    with trajectory.run(resume=carrier) as run:
        run.finish(pay_back("A-17"))


def production(task):
    carrier = handle(task)
    with trajectory.attach(carrier) as outside:
        outside.approval("pay_back", "granted", by="ops")
    resume(carrier)


def test_an_unchanged_handler_that_pauses_passes_and_one_that_pauses_for_another_thing_does_not(path):
    case = case_from(record(production, own_run=True), path)
    assert case.replay(handle).termination.cause == "awaiting_approval"
    with pytest.raises(AssertionError, match="ended in interrupted"):
        case.replay(lambda task: handle(task, "close_account"))


def test_with_resume_the_decision_is_played_back_and_the_run_goes_on(path):
    def resuming(carrier, approval):
        assert (approval.name, approval.decision, approval.by) == ("pay_back", "granted", "ops")
        resume(carrier)

    recorded = record(production, own_run=True)
    replayed = case_from(recorded, path).replay(handle, resume=resuming)
    assert (bool(trajectory.diff(recorded, replayed)), ran) == (False, [])


def test_a_pause_is_no_evidence_about_a_fault_after_it(path):
    case = case_from(labelled_wrong(record(production, own_run=True), step=3), path)
    with pytest.raises(AssertionError, match="To replay what followed"):
        case.replay(handle)
    with pytest.raises(AssertionError, match="It called pay_back"):
        case.replay(handle, resume=resume)


def test_a_handler_that_pauses_where_the_recording_did_not_fails(path):
    with pytest.raises(AssertionError, match="ended in interrupted"):
        case_from(record(lambda task: trajectory.current_run().finish("Done.")), path).replay(handle)


@pytest.mark.parametrize("own_run", [False, True])
def test_each_later_turn_is_given_to_the_agent_with_the_history(path, own_run):
    def chat(task):
        find_order("A-17")
        trajectory.current_run().user("Yes, go ahead.")
        trajectory.current_run().finish(pay_back("A-17"))

    heard = []

    def agent(message, history):
        heard.append([*(each["content"] for each in history), message])
        return pay_back("A-17") if history else f"Refund {find_order('A-17')['total']}?"

    case = case_from(record(chat), path, {"expect": {"calls": ["pay_back"]}})
    replayed = case.replay(trajectory.run(agent) if own_run else agent)
    assert heard[1] == ["Refund order A-17", "Refund 42?", "Yes, go ahead."]
    assert ([step.kind for step in replayed.steps], replayed.answer) == (
        ["tool", "user", "tool"],
        "Paid back A-17.",
    )
    assert [step.kind for step in case.replay(chat).steps] == ["tool", "user", "tool"]
