"""A case passes only on evidence that its fault is gone."""

import itertools
import json
import threading
from contextlib import suppress
from pathlib import Path

import pytest

import otel_trajectory as trajectory
from otel_trajectory.errors import FormatError
from otel_trajectory.model.query import Verdict
from otel_trajectory.testing import load_cases
from support import replaying
from support.replaying import case_from, find_order, labelled_wrong, pay_back, ran, record, support
from support.scripted_judge import PASS, fail, scripted_judge


@pytest.fixture
def path(tmp_path):
    return tmp_path / "cases.jsonl"


def saying(answer):
    return lambda task: trajectory.current_run().finish(answer)


RUDE = "Obviously. Read the FAQ next time."


@pytest.mark.parametrize("answer", [RUDE, RUDE.replace(".", "!"), "Here is how to return it."])
def test_a_label_alone_decides_nothing_and_the_failure_gives_a_line_to_add(path, answer):
    case = case_from(labelled_wrong(record(saying(RUDE))), path)
    with pytest.raises(AssertionError, match="Nothing shows that its fault is gone") as failure:
        case.replay(saying(answer))
    line = next(line for line in str(failure.value).splitlines() if line.startswith("{"))
    path.write_text(path.read_text() + line.replace("…", "read the FAQ"))
    with pytest.raises(AssertionError, match="has 'read the FAQ'"):
        load_cases(path)[0].replay(saying("Obviously; read  the faq!"))
    load_cases(path)[0].replay(saying("Here is how to return it."))


def test_an_expectation_that_the_recording_met_too_is_no_evidence(path):
    case = case_from(labelled_wrong(record(saying(RUDE))), path, {"expect": {"answer_contains": ["FAQ"]}})
    with pytest.raises(AssertionError, match="Nothing shows"):
        case.replay(saying("Obviously! Read the FAQ."))


def test_export_expects_what_the_note_quotes_or_names(path):
    note = "It shouldn't say 'Obviously' or \"sorry\", and never called find_order."
    case = case_from(labelled_wrong(record(saying(RUDE), tools=[find_order]), comment=note), path)
    assert (case.expect.answer_lacks, [call.tool for call in case.expect.calls]) == (
        ["Obviously"],
        ["find_order"],
    )
    with pytest.raises(AssertionError, match=r"did not call find_order"):
        case.replay(saying("Gladly."))


def test_a_marked_call_must_not_be_made_again_however_its_prose_is_worded(path):
    cancel = trajectory.tool(lambda order_id, reason: "Done.", name="cancel")

    def cancelling(order_id, reason):
        return lambda task: trajectory.current_run().finish(cancel(order_id, reason))

    recorded = labelled_wrong(record(cancelling("B-2", "They asked.")), step=1)
    case = case_from(recorded, path, {"stub": {"tool": "cancel", "result": "Done."}})
    with pytest.raises(AssertionError, match="It called cancel"):
        case.replay(cancelling("B-2", "They asked nicely."))
    case.replay(cancelling("A-17", "They asked."))


def test_a_check_that_failed_must_pass_and_not_merely_be_absent(path, monkeypatch):
    recorded = record(saying(RUDE))
    case = case_from(recorded, path, verdicts=[Verdict(recorded.run_id, "is_polite", "fail", "Rude.")])
    with pytest.raises(AssertionError, match="failed is_polite, which did not pass"):
        case.replay(saying("Gladly."))
    monkeypatch.setattr(replaying, "is_polite", is_polite, raising=False)
    monkeypatch.setenv("OTEL_TRAJECTORY_CHECKS", "support.replaying:is_polite")
    case.replay(saying("Gladly."))


def test_a_check_that_no_longer_fails_the_recording_is_no_evidence(path):
    recorded = labelled_wrong(record(saying(RUDE)))
    case = case_from(
        recorded, path, verdicts=[Verdict(recorded.run_id, "retry_masked", "fail", "An old rule.")]
    )
    with pytest.raises(AssertionError, match="Nothing shows"):
        case.replay(saying(RUDE))


def is_polite(run):
    return "Obviously" not in run.answer


def test_a_fault_inside_a_tool_is_named_and_a_stub_replaces_its_result(path):
    @trajectory.tool
    def track(parcel: str) -> str:
        raise ConnectionError("carrier down")

    def agent(task):
        with trajectory.run(task) as run:
            run.finish(track("P-1"))

    def crashing(task):
        with pytest.raises(ConnectionError):
            agent(task)

    with pytest.raises(AssertionError, match=r"may lie inside track \(step 1\)") as failure:
        case_from(record(crashing, own_run=True), path).replay(agent)
    line = next(line for line in str(failure.value).splitlines() if line.startswith("{"))
    path.write_text(path.read_text() + line.replace("…", "On its way."))
    assert load_cases(path)[0].replay(agent).answer == "On its way."


def test_a_stub_may_fail_and_nothing_runs_for_it(path):
    stub = {"tool": "pay_back", "error": {"type": "TimeoutError", "message": "slow"}}
    with pytest.raises(AssertionError, match="TimeoutError: slow"):
        case_from(record(support), path, {"stub": stub}).replay(support)
    assert ran == []


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ({"case": "other", "stub": {"tool": "a"}}, "lines for the case 'other'"),
        ({"expect": {"answer_has": ["a"]}}, r"line 2 cannot be added to its case \(expect.answer_has"),
        ({"reply": {"message": "a"}}, "model call 1 has no request"),
        ({"request": {}}, "model call 1 has no reply"),
    ],
)
def test_a_wrong_line_is_named(path, line, message):
    with pytest.raises(FormatError, match=message):
        case_from(record(support), path, line)


def test_an_eval_set_of_the_release_opens_and_its_replies_are_still_for_its_prompt():
    def agent(task, prompt="Be brief."):
        with trajectory.model_call("gpt-4o", system_prompt=prompt, messages=[("user", task)]) as call:
            order = find_order(**call.replayed["tool_calls"][0]["arguments"])
        assert int(order["phone"])
        return "It is on its way."

    rude, crashed, good = load_cases(Path(__file__).with_name("released_evalset.jsonl"))
    assert good.replay(agent, model_replies=True).answer == crashed.replay(agent, model_replies=True).answer
    with pytest.raises(AssertionError, match="Nothing shows"):
        rude.replay(agent, model_replies=True)
    with pytest.raises(AssertionError, match="stale"):
        good.replay(lambda task: agent(task, "Be rude."), model_replies=True)


@pytest.mark.parametrize(
    ("was_wrong", "passes", "change"),
    [
        (True, 10, "better"),
        (True, 9, "better"),
        (True, 8, "unclear"),
        (True, 0, "still failing"),
        (False, 10, "still passing"),
        (False, 9, "unclear"),
        (False, 1, "worse"),
    ],
)
def test_repeats_give_a_rate_and_a_change_only_beyond_chance(
    path, cli, monkeypatch, was_wrong, passes, change
):
    turns, together = itertools.count(), threading.Barrier(2, timeout=30)

    def agent(task):
        together.wait()  # which only cases that run at once get past
        return "Gladly." if next(turns) < passes else RUDE

    monkeypatch.setattr(replaying, "varying", agent, raising=False)
    case_from(record(saying(RUDE if was_wrong else "Gladly.")), path, {"expect": {"answer_lacks": ["FAQ"]}})
    words = ["replay", path, "--agent", "support.replaying:varying", "--repeat", 10, "--json"]
    result = json.loads(cli(*words, exit_code=int(passes < 10)).stdout)
    assert (result["change"], result["pass_rate"]) == (change, passes / 10)


@pytest.mark.parametrize("stops", [True, False])
def test_no_hint_would_run_an_irreversible_tool_or_blames_one_for_what_the_agent_said(path, stops):
    @trajectory.tool(irreversible=True)
    def wire(amount: int) -> str:
        raise ConnectionError("bank down")

    def agent(task):
        with suppress(ConnectionError), trajectory.run(task) as run:
            with suppress(() if stops else ConnectionError):
                wire(5)
            run.finish("I have wired the money.")

    with pytest.raises(AssertionError) as failure:
        case_from(record(agent, own_run=True), path).replay(agent)
    assert ("inside wire" in str(failure.value), "--enter" in str(failure.value)) == (stops, False)


def test_a_call_that_a_reviewer_marked_as_wrong_is_not_blamed_on_its_tool(path):
    def agent(task):
        trajectory.current_run().finish(pay_back("A-17"))

    with pytest.raises(AssertionError, match="pay_back") as failure:
        case_from(labelled_wrong(record(agent), step=1), path).replay(agent)
    assert "may lie inside" not in str(failure.value)


@pytest.fixture
def judge_model(monkeypatch):
    with scripted_judge(lambda prompt: fail("end", "Obviously") if "Obviously" in prompt else PASS) as server:
        monkeypatch.setenv("OTEL_TRAJECTORY_JUDGE_MODEL", "gpt-4o")
        monkeypatch.setenv("OTEL_TRAJECTORY_JUDGE_BASE_URL", f"{server.url}/v1")
        monkeypatch.setenv("OPENAI_API_KEY", "scripted")
        yield server


@pytest.mark.parametrize("source", ["question", "note", "task_done"])
def test_a_judge_decides_and_an_update_keeps_its_answer_while_the_replay_says_the_same(
    path, judge_model, monkeypatch, source
):
    recorded = record(saying(RUDE))
    if source == "task_done":
        case = case_from(
            recorded, path, verdicts=[Verdict(recorded.run_id, source, "fail", "Rude.", model="m")]
        )
    else:
        question = {"expect": {"questions": ["Was it polite?"] * (source == "question")}}
        case = case_from(labelled_wrong(recorded, comment="It was not polite."), path, question)
    with pytest.raises(AssertionError, match=f"The judge gave {source}"):
        case.replay(saying("Obviously!"))
    case.replay(saying("Gladly."), update=True)
    assert source == "task_done" or "polite" in judge_model.prompts[-1]

    monkeypatch.delenv("OTEL_TRAJECTORY_JUDGE_MODEL")
    load_cases(path)[0].replay(saying("Gladly."))
    with pytest.raises(AssertionError, match="OTEL_TRAJECTORY_JUDGE_MODEL"):
        load_cases(path)[0].replay(saying("Go away."))
