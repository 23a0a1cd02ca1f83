import json

from msgspec.structs import replace

from otel_trajectory.folding.fold import fold_records
from otel_trajectory.model.record import Budget, Record
from otel_trajectory.settings import Settings
from support.messages import asks, says
from support.outlines import ending, gap_kinds, outline
from support.spans import nanoseconds

PAUSED = {"reason": "interrupted", "cause": "awaiting_approval"}
REFUND = ("c1", "refund", {"order_id": "A-17"})


def test_the_goal_is_as_declared(t):
    goal = {
        "gen_ai.agent.name": "support",
        "gen_ai.conversation.id": "chat-9",
        "gen_ai.system_instructions": json.dumps([{"type": "text", "content": "Be brief."}]),
        "gen_ai.input.messages": json.dumps([says("user", "Hello"), says("assistant", "Hi")]),
        "gen_ai.tool.definitions": json.dumps([{"name": "refund", "irreversible": True}]),
        "trajectory.budget.steps": 40,
        "trajectory.attribute.tenant": "acme",
    }
    t.tool(t.run(goal=goal, end={"reason": "goal_achieved", "answer": "Refunded."}), "refund")
    run = t.fold()
    assert (run.agent, run.conversation_id, run.attributes) == ("support", "chat-9", {"tenant": "acme"})
    assert (run.goal.task, run.goal.system_prompt) == ("Refund A-17", "Be brief.")
    assert [turn.content for turn in run.goal.history] == ["Hello", "Hi"]
    assert run.goal.budget == Budget(steps=40)
    assert run.steps[0].action.irreversible
    assert (run.answer, run.termination.source, run.gaps) == ("Refunded.", "declared", [])


def test_the_earlier_turns_of_a_conversation_are_history(t):
    t.model(t.agent(), "Tomorrow.", [says("user", "Hello"), says("assistant", "Hi"), says("user", "When?")])
    goal = t.fold().goal
    assert (goal.task, [turn.content for turn in goal.history]) == ("When?", ["Hello", "Hi"])


def test_a_killed_attempt_runs_until_it_has_been_silent_too_long(t):
    killed = t.run()
    t.model(killed, "Done.")
    assert t.fold(without=[killed], after=899).termination is None
    abandoned = t.fold(without=[killed], after=901)
    assert (ending(abandoned), abandoned.goal.task, outline(abandoned)) == (
        ("error", "abandoned"),
        "Refund A-17",
        "model",
    )
    t.span(killed, {"trajectory.kind": "heartbeat"}, at=1000)
    assert t.fold(without=[killed]).termination is None
    t.span(killed, {"db.system": "postgresql"}, at=2000)
    assert t.fold(without=[killed]).termination is None


def test_a_later_attempt_shows_at_once_that_a_silent_one_was_abandoned(t):
    killed = t.run()
    t.model(killed, asks(REFUND))
    refunding = t.tool(killed, "refund", {"order_id": "A-17"}, call_id="c1")
    t.span(refunding, {**refunding.attributes, "trajectory.kind": "tool_start"})
    second = t.run(attempt="b")
    t.tool(second, "refund", {"order_id": "A-17"}, call_id="c1")
    t.model(second, "Refunded.")
    run = t.fold(without=[killed, refunding])
    assert outline(run) == "model refund:unfinished refund model"
    assert [ending(attempt) for attempt in run.attempts] == [("error", "abandoned"), ("goal_achieved", None)]
    assert (run.steps[2].retry_of, run.steps[1].action.irreversible) == (run.steps[1].id, True)
    assert [step.attempt for step in run.steps] == [1, 1, 2, 2]
    assert run.usage.input_tokens == 200


def test_a_redelivered_task_overlaps_its_first_attempt(t):
    first = t.run(at=0, lasts=30)
    t.model(t.run(attempt="b", at=10, lasts=30), "Done.", at=11)
    t.model(first, "Done.", at=20)
    run = t.fold(without=[first])
    assert [(attempt.overlaps, ending(attempt)) for attempt in run.attempts] == [
        ([], None),
        ([1], ("goal_achieved", None)),
    ]
    assert t.fold().working_seconds == 40


def test_a_call_that_paused_and_ran_days_later_is_one_step_after_its_approval(t):
    first = t.run(end=PAUSED, at=0, lasts=10)
    t.model(first, asks(REFUND), at=1)
    t.tool(first, "refund", {"order_id": "A-17"}, None, raises=("GraphInterrupt", ""), at=3)
    t.event(first, "approval", "refund", decision="requested", at=5)
    t.event(None, "approval", "refund", decision="granted", by="ops", at=86_400)
    second = t.run(attempt="b", at=172_800, lasts=5)
    t.tool(second, "refund", {"order_id": "A-17"}, at=172_801)
    t.model(second, "Refunded.", at=172_803)
    run = t.fold()
    assert outline(run) == "model approval approval refund model"
    assert [ending(attempt)[0] for attempt in run.attempts] == ["interrupted", "goal_achieved"]
    assert (run.working_seconds, (run.ended_at - run.started_at).days) == (15, 2)
    assert t.fold(without=t.spans[5:]).steps[1].id == run.steps[3].id


def test_attempts_and_decisions_follow_their_causes_when_clocks_disagree(t):
    first = t.run(end=PAUSED, at=600, lasts=10)
    t.model(first, asks(REFUND), at=601)
    t.event(first, "approval", "refund", decision="requested", at=605)
    t.event(None, "approval", "refund", decision="granted", at=100)
    second = t.run(attempt="b", links=[first], at=300, lasts=5)
    t.tool(second, "refund", {"order_id": "A-17"}, call_id="c1", at=301)
    t.model(second, "Refunded.", at=303)
    run = t.fold()
    assert outline(run) == "model approval approval refund model"
    assert [step.decision for step in run.steps[1:3]] == ["requested", "granted"]
    assert (ending(run), run.attempts[1].overlaps) == (("goal_achieved", None), [])


def test_a_resume_that_links_to_its_pause_is_an_attempt_and_not_a_sub_run(t):
    paused = t.agent()
    t.model(paused, asks(REFUND))
    resumed = t.agent(links=[paused])
    t.tool(resumed, "refund", call_id="c1")
    t.model(resumed, "Refunded.")
    run = t.fold()
    assert (outline(run), len(run.attempts)) == ("model refund model", 2)


def test_a_call_paused_after_a_handoff_is_resumed_in_the_agent_that_took_over(t):
    workflow = t.span()
    t.model(t.agent(workflow, "triage"), asks(("c0", "transfer_to_billing", {})))
    t.model(t.agent(workflow, "billing"), asks(REFUND))
    resumed = t.agent(None, "billing")
    t.tool(resumed, "refund", call_id="c1")
    t.model(resumed, "Refunded.")
    run = t.fold()
    assert outline(run) == "model transfer_to_billing[model refund model]"
    assert [ending(attempt)[0] for attempt in run.attempts] == ["interrupted", "goal_achieved"]
    assert run.answer == "Refunded."


def test_only_a_later_attempt_can_have_lost_track_of_its_budget(t):
    t.event(t.run(), "gap", "budget_unknown")
    assert gap_kinds(t.fold()) == []
    t.event(t.run(attempt="b"), "gap", "budget_unknown")
    assert gap_kinds(t.fold()) == ["budget_unknown"]


def test_spans_whose_parent_never_came_are_reported(t):
    run = t.run()
    lost = t.span(run)
    t.model(lost, "Done.")
    assert gap_kinds(t.fold(without=[lost])) == ["missing_parent"]


def test_infrastructure_embeddings_and_lookups_alone_are_no_run(t):
    request = t.span(None, {"http.route": "/search"}, raises=("TimeoutError", ""))
    t.span(request, {"gen_ai.operation.name": "embeddings", "gen_ai.request.model": "text-embedding-3-small"})
    t.span(request, {"gen_ai.operation.name": "retrieval"})
    t.span(request, {"gen_ai.operation.name": "create_agent"})
    assert t.fold() is None


def test_times_are_null_where_the_source_had_no_clock(t):
    t.model(t.run(), "Done.")
    records = [replace(r, start=r.start // 10**9 - 10**9, end=r.end // 10**9 - 10**9) for r in t.records()]
    run = fold_records("run", records, now=nanoseconds(0), settings=Settings())
    assert (run.started_at, run.working_seconds, run.steps[0].started_at) == (None, None, None)
    assert (ending(run), run.usage.cost_usd) == (("goal_achieved", None), 0.00035)


def label(value, at):
    return Record("label", "", f"label-{at}", start=at, name="outcome", result=value)


def test_the_latest_label_wins_and_none_removes_it(t):
    t.model(t.run(), "Done.")
    for changes, wanted in [(["pass", "fail"], {"outcome": "fail"}), (["fail", None], {})]:
        labels = [label(value, at) for at, value in enumerate(changes)]
        assert fold_records("run", labels[::-1] + t.records(), now=0, settings=Settings()).labels == wanted


def test_a_frozen_run_takes_later_labels_and_shows_a_later_failure(t):
    t.model(t.run(), "Done.")
    before, earlier = t.fold(), list(t.spans)
    frozen = Record("frozen", "", "frozen", result=before.model_dump(mode="json"))
    labelled = fold_records("run", [frozen, label("fail", 1)], now=0, settings=Settings())
    assert (labelled.labels, labelled.steps, labelled.usage) == (
        {"outcome": "fail"},
        before.steps,
        before.usage,
    )
    assert labelled.revision > before.revision

    t.model(t.run(attempt="b", raises=("ValueError", "no")), "Trying.")
    resumed = fold_records("run", [frozen, *t.records(earlier)], now=0, settings=Settings())
    assert [(a.number, ending(a)[0]) for a in resumed.attempts] == [(1, "goal_achieved"), (2, "error")]
    assert ([step.attempt for step in resumed.steps], resumed.usage.input_tokens) == ([1, 2], 200)
