"""What is made of a model's reply."""

import json

import pytest

from otel_trajectory.judging.requests import Completion, judgement_from
from otel_trajectory.judging.transcript import JudgedTranscript
from otel_trajectory.model.trajectory import Judgement
from otel_trajectory.settings import Settings
from support.scripted_judge import PASS, completion, fail
from support.scripted_runs import Script


def judged(reply):
    """Steps 1 and 2 look up an order, and 3 and 4 refund it."""
    script = Script("Refund only the kettle.").call("lookup", {"order": "A-17"}, {"kettle": 25})
    run = script.call("refund", {"amount": 99}, {"status": "paid"}).answer("Done.")
    blank = Judgement(judge="task_done", model="m", verdict="unknown")
    return judgement_from(Completion.read(reply), JudgedTranscript(run, Settings()), blank)


def test_a_failure_with_its_quotation_stands():
    assert judged(completion(fail("4", '"amount": 99'))).verdict == "fail"


@pytest.mark.parametrize(
    "unproved",
    [
        fail("4", "amount: 250"),
        fail("2", '"amount": 99'),
        fail("9", "refund"),
        fail("4", "a"),
        fail("4", "result"),
        fail("step goal", "Refund only the kettle"),
        fail("goal", "Refund only the kettle"),
        {"verdict": "fail", "reason": "Wrong."},
    ],
)
def test_a_failure_without_its_quotation_is_unproved(unproved):
    judgement = judged(completion(unproved))
    assert (judgement.verdict, judgement.unproved) == ("unknown", True)


@pytest.mark.parametrize(
    ("reply", "verdict", "reason"),
    [
        (completion(f"<think>{{hmm}}</think>Here:\n```json\n{json.dumps(PASS)}\n```"), "pass", "as asked"),
        (completion(f'It called {{"order": 1}}. {json.dumps(PASS | {"evidence": ""})}'), "pass", "as asked"),
        (completion("Looks fine to me."), "unknown", "not the JSON object"),
        (completion({"verdict": "maybe"}), "unknown", "not the JSON object"),
        (completion('{"reason": "It', finish="length"), "unknown", "cut off"),
        (completion(None, refusal="I cannot."), "unknown", "refused: I cannot."),
        ({"choices": "none"}, "unknown", "not a chat completion"),
    ],
)
def test_the_answer_is_found_among_other_words_or_its_lack_is_explained(reply, verdict, reason):
    judgement = judged(reply)
    assert judgement.verdict == verdict and reason in judgement.reason
