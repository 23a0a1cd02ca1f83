import json

import pytest

from otel_trajectory.folding.fold import MAX_NESTING
from otel_trajectory.model.trajectory import Trajectory
from support.messages import asks, result, says
from support.outlines import ending, gap_kinds, outline

ASK = asks(("c1", "ask_shipping", {"request": "Where is parcel 7?"}))


def test_a_sub_run_sits_under_the_call_that_started_it_with_its_failure_and_cost(t):
    run = t.run()
    t.model(run, ASK)
    subrun = t.run(
        "Track it", parent=t.tool(run, "ask_shipping"), subrun="s", raises=("TimeoutError", "slow")
    )
    t.model(subrun, "Looking.")
    t.model(run, "I could not find it.")
    folded = t.fold()
    delegation = folded.steps[1]
    assert outline(folded) == "model ask_shipping:failed[model] model"
    assert (delegation.error.type, delegation.run.goal.task) == ("TimeoutError", "Track it")
    assert (delegation.run.run_id, delegation.run.subrun_id) == ("run", "s")
    assert (folded.usage.input_tokens, delegation.run.usage.input_tokens) == (300, 100)


def test_a_queued_sub_run_in_its_own_trace_may_finish_after_its_parent(t):
    run = t.run(at=0, lasts=5)
    enqueue = t.tool(run, "enqueue", at=1)
    t.model(run, "Queued.", at=3)
    caller = {"trajectory.parent.trace_id": enqueue.trace_id, "trajectory.parent.span_id": enqueue.span_id}
    subrun = t.run("Ship it", subrun="s", goal=caller, at=60, lasts=5)
    t.model(subrun, "Shipped.", at=61)
    assert outline(t.fold(without=[subrun])) == "enqueue:unfinished[model] model"
    folded = t.fold()
    assert (outline(folded), folded.answer, folded.working_seconds) == ("enqueue[model] model", "Queued.", 5)


def test_a_sub_run_keeps_its_parent_when_every_span_between_them_is_lost(t):
    run = t.run()
    outer = t.run("Outer", parent=run, subrun="s1")
    tool = t.tool(outer, "ask")
    inner = t.run("Inner", parent=tool, subrun="s2", goal={"trajectory.parent.subrun.id": "s1"})
    t.model(inner, "Hm.")
    folded = t.fold(without=[run, outer, tool, inner], after=901)
    assert outline(folded) == "delegation:unfinished[delegation:unfinished[model]]"
    assert ending(folded.steps[0].run) == ("error", "abandoned")


def test_a_root_that_links_to_a_call_is_its_sub_run(t):
    agent = t.agent()
    enqueue = t.tool(agent, "enqueue")
    t.model(agent, "Queued.")
    t.model(t.agent(t.span(links=[enqueue]), "worker"), "Shipped.")
    run = t.fold()
    assert (outline(run), run.steps[0].run.agent, len(run.attempts)) == ("enqueue[model] model", "worker", 1)


def test_sub_runs_that_one_call_fans_out_to_are_all_under_it(t):
    tool = t.tool(t.run(), "research")
    for name in "ab":
        t.model(t.run(name, parent=tool, subrun=name), "Found.")
    assert outline(t.fold()) == "research[delegation[model] delegation[model]]"


def test_a_parent_does_not_take_its_sub_runs_success_for_its_own(t):
    t.run("Part", parent=t.run(), subrun="s", end={"reason": "goal_achieved"})
    assert ending(t.fold()) == ("unknown", None)


def test_wrappers_around_one_agent_are_that_agent(t):
    t.model(t.agent(t.agent(t.agent(t.run(), "workflow")), "support"), "Done.")
    run = t.fold()
    assert (outline(run), run.agent) == ("model", "support")


def test_a_workflow_holds_its_agents_and_ends_as_the_last_one(t):
    workflow = t.agent(None, "pipeline")
    t.model(t.agent(workflow, "researcher"), "Notes.", [says("user", "Write it")])
    t.model(t.agent(workflow, "writer"), "Essay.", [says("user", "Notes.")])
    run = t.fold()
    assert (outline(run), run.goal.task, run.answer) == (
        "delegation[model] delegation[model]",
        "Write it",
        "Essay.",
    )


def test_graph_nodes_that_are_called_agents_are_not(t):
    graph = t.agent(None, "graph")
    t.model(t.agent(graph, "think"), asks(("c1", "look", {})))
    t.agent(graph, "route")
    t.tool(t.agent(graph, "tools"), "look")
    t.model(t.agent(graph, "think"), "Done.")
    run = t.fold()
    assert (outline(run), run.agent, run.answer) == ("model look model", "graph", "Done.")


def test_a_remote_agent_is_a_delegation_with_no_steps(t):
    agent = t.agent()
    t.model(agent, "Asking.")
    t.agent(agent, "carrier", {"gen_ai.output.messages": json.dumps([says("assistant", "In Leeds.")])})
    t.model(agent, "It is in Leeds.")
    run = t.fold()
    assert (outline(run), run.steps[1].observation.content) == ("model delegation[] model", "In Leeds.")


def test_after_handoffs_the_run_ends_as_the_last_agent_does(t):
    workflow = t.agent(None, "workflow")
    t.model(t.agent(workflow, "triage"), asks(("c1", "transfer_to_billing", {})))
    billing = t.agent(workflow, "billing")
    t.model(billing, asks(("c2", "send_back", {"to": "triage"})))
    t.tool(billing, "send_back", {"to": "triage"})
    t.model(t.agent(workflow, "triage", raises=("MaxTurnsExceeded", "")), asks(("c3", "look", {})))
    run = t.fold()
    assert outline(run) == "model transfer_to_billing[model send_back[model look:not_run]]"
    assert (ending(run), run.steps[1].handoff) == (("budget_exhausted", "max_steps"), True)


def test_a_tool_that_only_sounds_like_a_handoff_is_a_tool(t):
    agent, system = t.agent(), says("system", "You are a bank.")
    t.model(agent, asks(("c1", "transfer_to_savings", {"usd": 5})), [system])
    t.tool(agent, "transfer_to_savings", {"usd": 5})
    t.model(agent, "Moved.", [system])
    assert outline(t.fold()) == "model transfer_to_savings model"


def test_a_conversation_between_a_request_and_its_result_is_a_sub_agents(t):
    request, task = t.span(), says("user", "Help")
    t.model(request, ASK, [task])
    t.model(request, "Leeds.", [says("user", "Where is parcel 7?")])
    t.model(request, "It is in Leeds.", [task, ASK, result("c1", "Leeds.")])
    assert outline(t.fold()) == "model ask_shipping[model] model"


def test_a_sub_agent_that_paused_and_was_resumed_is_one_delegation_with_two_attempts(t):
    first = t.agent()
    t.model(first, ASK)
    paused = t.tool(first, "ask_shipping", returned=None, call_id="c1", raises=("GraphInterrupt", ""))
    t.model(t.agent(paused, "shipping"), asks(("c2", "reroute", {})))
    second = t.agent()
    resumed = t.agent(t.tool(second, "ask_shipping", call_id="c1"), "shipping")
    t.tool(resumed, "reroute", call_id="c2")
    t.model(resumed, "Rerouted.")
    t.model(second, "Done.")
    run = t.fold()
    assert outline(run) == "model ask_shipping[model reroute model] model"
    assert [ending(attempt)[0] for attempt in run.steps[1].run.attempts] == ["interrupted", "goal_achieved"]


@pytest.mark.parametrize("declared", [True, False])
def test_sub_runs_past_the_nesting_limit_are_kept_beside_each_other(t, declared):
    parent = t.run()
    for level in range(1000):
        t.model(parent, "Deeper.")
        parent = t.run(parent=parent, subrun=f"s{level}") if declared else t.agent(parent, f"agent {level}")
    t.model(parent, "Bottom.")
    run = t.fold()
    assert (run.usage.input_tokens, "nesting" in gap_kinds(run)) == (100_100, True)
    assert len({step.id for step in run.walk()}) == 2001
    assert max(number.count(".") for number, _ in run.numbered()) == MAX_NESTING
    assert Trajectory.model_validate_json(run.model_dump_json()).model_dump() == run.model_dump()


def test_cycles_of_parents_lose_no_step(t):
    agent = t.agent()
    tool = t.tool(agent, "ask")
    agent.parent_id = t.model(tool, "Done.").span_id
    for name, other in ("ab", "ba"):
        t.model(t.run(subrun=name, goal={"trajectory.parent.subrun.id": other}), "Done.")
    assert t.fold().usage.input_tokens == 300


def test_work_whose_parent_was_lost_stays_in_the_agent_that_was_running(t):
    agent = t.agent(lasts=20)
    t.model(agent, asks(("c1", "lookup", {})), at=2)
    turn = t.span(agent, at=4, lasts=5)
    t.tool(turn, "lookup", call_id="c1", at=5)
    t.model(turn, "Done.", at=7)
    run = t.fold(without=[turn])
    assert (outline(run), run.answer) == ("model lookup model", "Done.")
    assert "missing_parent" in gap_kinds(run)


def test_thousands_of_wrappers_around_one_agent_are_that_agent(t):
    parent = None
    for _ in range(3000):
        parent = t.agent(parent)
    t.model(parent, "Done.")
    assert outline(t.fold()) == "model"


def test_the_usage_of_a_hosted_agent_counts_for_each_call_and_once_for_each_wrapper(t):
    run, usage = t.run(), {"gen_ai.usage.input_tokens": 1000, "gen_ai.request.model": "gpt-4o"}
    for _ in range(4):
        t.agent(t.agent(run, "hosted", usage), "hosted", usage)
    assert t.fold().usage.input_tokens == 4000
