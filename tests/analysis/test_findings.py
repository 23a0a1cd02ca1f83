"""What is shown of a run's verdicts: no tick for nothing, one sentence for one fault, and where to look."""

import pytest

from otel_trajectory.analysis.checks.runner import BUILT_IN, check
from otel_trajectory.analysis.findings import findings, look_first, unexamined
from otel_trajectory.model.query import Verdict
from otel_trajectory.model.record import Budget
from otel_trajectory.model.trajectory import Label
from support.scripted_runs import Script

A17 = {"order_id": "A-17"}


def alarms(run):
    return [finding for finding in findings(check(run)) if finding.verdict in ("fail", "warn")]


def test_a_crashed_run_gives_no_check_anything_to_examine():
    verdicts = check(Script().call("label", error="printer down").stop("error", "OSError"))
    assert (unexamined(verdicts), findings(verdicts)) == (list(BUILT_IN), [])
    assert {verdict.verdict for verdict in verdicts} == {"pass"}


def test_a_check_that_had_something_to_examine_is_a_finding():
    script = Script("Refund A-17.", budget=Budget(steps=9)).call("lookup", A17, {"paid": 49.5})
    verdicts = check(script.act("refund", A17).answer("I refunded $49.50."))
    assert unexamined(verdicts) == ["error_as_evidence", "silent_subagent_failure", "stale_data"]
    assert [finding.verdict for finding in findings(verdicts)] == ["pass"] * 5


def test_checks_that_lack_the_same_evidence_share_a_sentence():
    (finding,) = findings(check(Script().call("lookup").stop(None)))
    assert (finding.reason, finding.checks) == ("The run is still going.", tuple(BUILT_IN))


def looping():
    script = Script(budget=Budget(steps=7))
    for _ in range(4):
        script.call("search", {}, [])
    return script.stop("budget_exhausted", "steps")


def guessed():
    return Script("Refund A-17.").act("refund", A17 | {"amount": 49.5}).answer("I refunded $49.50.")


def hidden():
    return Script().delegate(Script().call("search", error="503").answer("It is safe.")).answer("It is safe.")


def killed():
    return Script("Refund A-17.").act("refund", A17, status="unfinished").resume().act("refund", A17)


@pytest.mark.parametrize(
    ("run", "checks"),
    [
        (guessed(), ("grounded", "irreversible_justified")),
        (
            Script().call("balance", error="Down; it was 1240.00").answer("Your balance is $1,240."),
            ("error_as_evidence", "grounded", "stopped_well"),
        ),
        (hidden(), ("silent_subagent_failure", "stopped_well")),
        (looping(), ("stopped_well", "within_budget")),
        (killed().answer("Done."), ("irreversible_justified",)),
    ],
)
def test_one_fault_gets_one_sentence_and_fails_every_check_that_sees_it(run, checks):
    (finding,) = alarms(run)
    assert (finding.checks, finding.reason.count(". ")) == (checks, 0)
    failed = {verdict.check: verdict.same_as for verdict in check(run) if verdict.verdict == "fail"}
    assert failed == {name: None if name == checks[0] else checks[0] for name in checks}


def test_a_check_with_a_fault_of_its_own_reports_only_that_and_alone_reports_both():
    payment = A17 | {"amount": 49.5}
    run = Script("Refund A-17.").act("refund", payment).act("refund", payment).answer("Done.")
    assert [("49.5" in each.reason, "twice" in each.reason) for each in alarms(run)] == [
        (True, False),
        (False, True),
    ]
    (alone,) = check(run, "irreversible_justified")
    assert "49.5" in alone.reason
    assert "twice" in alone.reason


@pytest.mark.parametrize(
    ("run", "number"),
    [
        (guessed(), "2"),
        (hidden(), "1.2"),
        (killed().answer("Done."), "2"),
        (Script().call("lookup").act("refund", error="502").answer("It is refunded."), "4"),
        (Script().call("label", error="printer down").say().stop("error", "OSError", "printer down"), "2"),
        (Script().call("label", error="printer down").call("lookup").stop("error", "KeyError", "sku"), None),
        (looping(), None),
        (Script().call("lookup").answer("It was $49.50."), None),
        (Script().call("lookup", error="503").call("lookup").answer("Done."), None),
    ],
)
def test_look_first_names_a_step_only_where_the_evidence_places_the_cause(run, number):
    cause = look_first(run, check(run))
    assert (cause and cause.step) == (number and run.step(number).id)


def test_a_judge_places_the_cause_and_a_person_outranks_it():
    run = Script().call("lookup").answer("Done.")
    first, _, last = (step.id for step in run.steps)
    judged = [Verdict("run", "task_done", "fail", "Wrong order.", (last, first))]
    assert look_first(run, judged) == (last, "Wrong order.")
    run.feedback = [Label(name="outcome", value="fail", good=False, step=first, comment="Misread.")]
    assert look_first(run, judged) == (first, "Misread.")
    run.feedback = [Label(name="outcome", value="pass", good=True)]
    assert look_first(run, judged) is None
