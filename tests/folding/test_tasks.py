"""A run that holds several tasks never pairs one task's question with another's answer."""

import pytest

from otel_trajectory.analysis.failures import failure_class
from support.messages import says
from support.outlines import gap_kinds


def agents_in_one_trace(t, *exchanges):
    root = t.span()
    for name, task, answer in exchanges:
        t.model(t.agent(root, name), answer, [says("user", task)])
    return t.fold()


@pytest.mark.parametrize("second", ["helper", "other"])
def test_unrelated_agents_in_one_trace_are_attempts_with_their_own_tasks(t, second):
    run = agents_in_one_trace(t, ("helper", "Capital of France?", "Paris"), (second, "What is 2+2?", "4"))
    assert [attempt.task for attempt in run.attempts] == ["Capital of France?", "What is 2+2?"]
    assert (run.goal.task, run.answer, gap_kinds(run)) == ("What is 2+2?", "4", ["several_tasks"])


@pytest.mark.parametrize("passed_on", ["Write up: Oslo has a new opera house.", "Answer this: What is new?"])
def test_agents_that_pass_their_work_on_are_one_task(t, passed_on):
    run = agents_in_one_trace(
        t, ("researcher", "What is new?", "Oslo has a new opera house."), ("writer", passed_on, "An article")
    )
    assert (run.goal.task, run.answer, len(run.attempts)) == ("What is new?", "An article", 1)


def attempts(t, *tasks):
    for number, (task, reason) in enumerate(tasks):
        t.end(
            t.run(
                task,
                attempt=str(number),
                end={"reason": reason, "cause": "Boom" * (reason == "error") or None},
            )
        )
    return t.fold()


def test_a_resumption_may_reword_its_task(t):
    run = attempts(t, ("Refund A-17", "error"), ("Finish the refund", "goal_achieved"))
    assert (run.goal.task, run.attempts[1].task) == ("Refund A-17", "Finish the refund")
    assert (gap_kinds(run), failure_class(run, [])) == ([], None)


def test_a_reused_id_is_no_success_if_one_of_its_tasks_failed(t):
    run = attempts(t, ("One", "goal_achieved"), ("Two", "error"), ("Three", "goal_achieved"))
    assert (run.goal.task, failure_class(run, [])) == ("Three", "earlier task: Boom")
