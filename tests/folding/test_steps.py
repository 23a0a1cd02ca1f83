import pytest

from support.messages import asks, result, says
from support.outlines import ending, gap_kinds, outline

TASK = says("user", "Refund A-17")


def test_every_event_is_a_step_with_its_own_fields(t):
    run = t.run()
    fresh = {"gen_ai.tool.call.result": '{"n": 1}', "trajectory.data.as_of": "2027-01-01T00:00:00Z"}
    t.event(run, "cache_hit", "orders", more={**fresh, "trajectory.data.max_age": 60})
    t.event(run, "guardrail", "pii", allowed=True)
    t.event(run, "policy", "limit", allowed=False, message="Too much")
    t.event(run, "approval", "refund", decision="granted", by="ops", more={"gen_ai.tool.call.id": "c1"})
    t.event(run, "user", message="Go ahead")
    t.event(run, "cost", "search", more={"trajectory.cost_usd": 0.005})
    t.event(run, "invented", "note", more={"trajectory.attribute.page": 2})
    t.event(run, "gap", "lost", message="Three spans were lost.")
    t.event(run, "escalation", message="Needs a person")
    folded = t.fold()
    cached, guardrail, policy, approval, user, _, event, _ = folded.steps
    assert outline(folded) == "cache_hit guardrail policy approval user cost event escalation"
    assert (cached.observation.content, cached.observation.as_of.year) == ({"n": 1}, 2027)
    assert (guardrail.allowed, policy.allowed, policy.message) == (True, False, "Too much")
    assert (approval.by, approval.call_id, user.message, event.attributes) == (
        "ops",
        "c1",
        "Go ahead",
        {"page": 2},
    )
    assert (folded.usage.cost_usd, folded.usage.input_tokens) == (0.005, None)
    assert (ending(folded), gap_kinds(folded)) == (("interrupted", "escalated"), ["lost"])


def test_results_pair_by_id_and_position_when_an_id_is_reused(t):
    first, second = asks(("c", "look", {"n": 1}), ("c", "look", {"n": 2})), asks(("c", "look", {"n": 3}))
    history = [TASK, first, result("c", "one"), result("c", "Error: two"), second, result("c", "three")]
    request = t.span()
    for reply, length in [(first, 1), (second, 4), ("Done.", 6)]:
        t.model(request, reply, history[:length])
    calls = [step for step in t.fold().steps if step.kind == "tool"]
    assert [(call.action.arguments["n"], call.observation.content, call.status) for call in calls] == [
        (1, "one", "ok"),
        (2, "Error: two", "failed"),
        (3, "three", "ok"),
    ]
    assert calls[0].requested_by == calls[1].requested_by != calls[2].requested_by


def test_parallel_spans_without_ids_pair_by_their_arguments(t):
    agent = t.agent()
    t.model(agent, asks(("c1", "look", {"sku": "A"}), ("c2", "look", {"sku": "B"})))
    t.tool(agent, "look", {"sku": "B", "context": "<db>"}, "b")
    t.tool(agent, "look", "A", "a")
    calls = [
        (step.action.call_id, step.action.arguments, step.observation.content) for step in t.fold().steps[1:]
    ]
    assert calls == [("c2", {"sku": "B"}, "b"), ("c1", {"sku": "A"}, "a")]


def test_a_thousand_parallel_calls_pair_in_any_order(t):
    agent = t.agent()
    t.model(agent, asks(*[(f"c{n}", "look", {"n": n}) for n in range(1000)]))
    for n in reversed(range(1000)):
        t.tool(agent, "look", {"n": n}, [n])
    assert [[step.action.arguments["n"]] == step.observation.content for step in t.fold().steps[1:]] == [
        True
    ] * 1000


def test_calls_of_parallel_branches_pair_across_turns(t):
    graph = t.agent()
    t.model(graph, asks(("c1", "left", {})))
    t.model(graph, asks(("c2", "right", {})))
    t.tool(graph, "left")
    t.tool(graph, "right")
    run = t.fold()
    assert outline(run) == "model model left right"
    assert [step.requested_by for step in run.steps[2:]] == [step.id for step in run.steps[:2]]


def test_a_denied_call_never_ran_whatever_the_model_is_told(t):
    run, request = t.run(), asks(("c1", "refund", {}))
    t.model(run, request, [TASK])
    t.event(run, "approval", "refund", decision="denied")
    t.model(run, "I could not.", [TASK, request, result("c1", "ops said no")])
    assert outline(t.fold()) == "model approval refund:not_run model"


def test_a_request_is_unfinished_where_nothing_would_show_that_it_ran(t):
    t.model(t.span(), asks(("c1", "refund", {})), [TASK])
    run = t.fold()
    assert (outline(run), ending(run)) == ("model refund:unfinished", ("unknown", None))


def test_a_retry_repeats_a_failed_call_and_parallel_failures_are_not_retries(t):
    agent = t.agent()
    for at in (2, 2.5):
        t.tool(agent, "quote", {"city": "Lisbon"}, raises=("TimeoutError", "slow"), at=at)
    t.tool(agent, "quote", {"city": "Porto"})
    t.tool(agent, "quote", {"city": "Lisbon"})
    steps = t.fold().steps
    assert [step.retry_of for step in steps] == [None, None, None, steps[1].id]
    assert (steps[0].error.type, steps[0].error.message) == ("TimeoutError", "slow")


def test_a_fallback_is_marked_once_and_priced_as_the_model_that_answered(t):
    run = t.run()
    t.model(run, raises=("RateLimitError", "429"))
    t.model(run, raises=("RateLimitError", "429"))
    t.model(run, "One.", model="gpt-4o-mini", tokens=(1_000_000, 0))
    t.model(run, "Two.", tokens=(400_000, 0), more={"gen_ai.response.model": "gpt-4o-2024-08-06"})
    folded = t.fold()
    marks = [(step.retry_of, step.fallback_from) for step in folded.steps]
    assert marks == [(None, None), (folded.steps[0].id, None), (None, "gpt-4o"), (None, None)]
    assert (folded.usage.cost_usd, folded.usage.cost_partial) == (1.15, False)


@pytest.mark.parametrize(("asked_for", "fallback_from"), [("gpt-4o", "gpt-4o"), ("my-deployment", None)])
def test_another_model_answering_a_retry_is_a_fallback_but_a_deployments_model_is_not(
    t, asked_for, fallback_from
):
    run = t.run()
    t.model(run, model=asked_for, raises=("APIError", "500"))
    t.model(
        run, "Done.", model=asked_for, tokens=(10**6, 0), more={"gen_ai.response.model": "claude-haiku-4-5"}
    )
    folded = t.fold()
    assert (folded.steps[1].fallback_from, folded.usage.cost_usd) == (fallback_from, 1)


def test_a_switch_of_provider_is_a_fallback(t):
    run = t.run()
    t.model(run, "One.", more={"gen_ai.provider.name": "openai"})
    t.model(run, "Two.", more={"gen_ai.provider.name": "azure.ai.openai"})
    assert t.fold().steps[1].fallback_from == "gpt-4o"


def test_a_wrapper_around_a_failed_call_and_its_fallback_leaves_both_and_charges_once(t):
    wrapper = t.model(t.agent(), "Done.", [TASK], scope="framework")
    t.model(wrapper, raises=("APIError", "500"), model="claude-sonnet-4-5")
    t.model(wrapper)
    run = t.fold()
    assert (outline(run), run.steps[1].fallback_from) == ("model:failed model", "claude-sonnet-4-5")
    assert (run.answer, run.usage.input_tokens) == ("Done.", 100)


def test_a_call_seen_side_by_side_by_two_instrumentations_is_one_step(t):
    run = t.run()
    t.model(run, asks(("c1", "refund", {"id": 7})), scope="framework", at=2, lasts=3)
    t.model(run, scope="client", at=3)
    t.tool(t.span(run, at=6, lasts=9), "refund", {"id": 7}, call_id="c1", scope="framework", at=7, lasts=6)
    ours = t.tool(
        run, "refund", {"id": 7}, scope="otel_trajectory", more={"trajectory.irreversible": True}, at=8
    )
    t.event(ours, "policy", "limit", allowed=True, at=8.5)
    folded = t.fold()
    assert (outline(folded), folded.usage.input_tokens) == ("model refund policy", 100)
    assert folded.steps[1].action.irreversible


def test_a_wrappers_figure_counts_once_where_the_calls_inside_it_have_none(t):
    wrapper = t.model(t.agent(), "Done.", scope="framework")
    for _ in range(2):
        t.model(wrapper, "Part.", tokens=())
    run = t.fold()
    assert (outline(run), run.usage.input_tokens) == ("model model", 100)


@pytest.mark.parametrize(("other_id", "steps"), [("chatcmpl-1", 1), ("lc_run-7", 1), ("chatcmpl-2", 2)])
def test_only_the_providers_own_ids_tell_two_overlapping_calls_apart(t, other_id, steps):
    run = t.run()
    t.model(run, "Done.", more={"gen_ai.response.id": other_id}, scope="framework", at=2, lasts=3)
    t.model(run, "Done.", more={"gen_ai.response.id": "chatcmpl-1"}, scope="client", at=3)
    assert len(t.fold().steps) == steps


def test_equal_calls_of_one_instrumentation_are_different_steps(t):
    agent = t.agent()
    for at in (2, 2.1):
        t.model(agent, "Same.", more={"gen_ai.response.id": "mock"}, at=at)
        t.tool(agent, "ping", at=at + 2)
    assert outline(t.fold()) == "model model ping ping"


def test_a_tool_that_calls_another_is_two_steps(t):
    t.tool(
        t.tool(t.run(), "get_order", {"id": 1}, scope="framework"),
        "order",
        {"sql": "1"},
        scope="otel_trajectory",
    )
    assert outline(t.fold()) == "get_order order"


def test_an_agents_figure_counts_only_where_no_call_below_has_one(t):
    totals = {
        "gen_ai.usage.input_tokens": 700,
        "gen_ai.usage.output_tokens": 70,
        "gen_ai.request.model": "gpt-4o",
    }
    call = t.model(t.agent(attributes=totals), "Done.", [TASK])
    assert t.fold().usage.input_tokens == 100
    del call.attributes["gen_ai.usage.input_tokens"], call.attributes["gen_ai.usage.output_tokens"]
    run = t.fold()
    assert (run.usage.input_tokens, run.usage.cost_usd, run.usage.cost_partial) == (700, 0.00245, False)
    assert run.gaps == []


def test_an_unknown_price_is_never_zero(t):
    run = t.run()
    t.model(run, "One.", model="home-grown")
    alone = t.fold()
    assert (alone.usage.cost_usd, gap_kinds(alone)) == (None, ["unpriced_model"])
    t.model(run, "Two.")
    both = t.fold()
    assert (both.usage.cost_usd, both.usage.cost_partial, both.gaps[0].steps) == (
        0.00035,
        True,
        [both.steps[0].id],
    )


def test_what_the_user_said_between_replies_is_a_step_once(t):
    run, history = t.run(), [TASK, says("assistant", "Which card?"), says("user", "The blue one")]
    t.model(run, "Which card?", history[:1])
    told = t.event(run, "user", message="The blue one")
    t.model(run, "Done.", history)
    for folded in (t.fold(), t.fold(without=[told])):
        assert (outline(folded), folded.steps[1].message) == ("model user model", "The blue one")


@pytest.mark.parametrize("skew", [-300, 300])
def test_a_tool_served_by_a_host_with_another_clock_keeps_its_place(t, skew):
    agent = t.agent(at=0, lasts=10)
    t.model(agent, asks(("c1", "track", {})), at=1)
    served = t.span(t.span(agent, at=3), kind=2, at=3 + skew)
    t.tool(served, "track", at=3.1 + skew, lasts=0.5)
    t.model(agent, "Leeds", at=5)
    assert outline(t.fold()) == "model track model"


def test_a_tool_that_returned_null_differs_from_one_whose_result_was_not_captured(t):
    run = t.run()
    t.tool(run, "a", returned=None, more={"gen_ai.tool.call.result": "null"}, scope="otel_trajectory")
    t.tool(run, "b", returned=None, more={"gen_ai.tool.call.arguments": None})
    folded = t.fold()
    assert (folded.steps[0].observation.content, folded.steps[1].observation) == (None, None)
    assert [(gap.kind, gap.steps) for gap in folded.gaps] == [("no_content", [folded.steps[1].id])]


def test_a_step_inside_a_tool_call_names_that_call(t):
    agent = t.agent()
    outer = t.tool(agent, "outer")
    t.tool(outer, "count", {"n": 1})
    t.tool(agent, "count", {"n": 2})
    assert [step.within for step in t.fold().steps] == [None, outer.span_id, None]


def test_calls_that_ran_at_once_stand_in_the_order_asked_for(t):
    agent = t.agent(lasts=20)
    t.model(agent, asks(("c1", "first", {}), ("c2", "second", {})), at=2)
    t.tool(agent, "second", call_id="c2", at=4, lasts=5)
    t.tool(agent, "first", call_id="c1", at=5, lasts=5)
    assert outline(t.fold()) == "model first second"


def test_a_prompt_sent_again_does_not_answer_a_later_request(t):
    agent, lookup = t.agent(), asks(("c1", "lookup", {}))
    prompt = [says("user", "Refund A-17"), lookup, result("c1", "found")]
    t.model(agent, lookup, prompt[:1])
    t.model(agent, asks(("c2", "refund", {})), prompt)
    t.model(agent, "Done.", prompt)
    assert outline(t.fold()) == "model lookup model refund:unfinished model"


def test_a_call_without_content_that_runs_in_two_attempts_is_two_steps(t):
    for attempt in "ab":
        run = t.run(attempt=attempt, end={"reason": "interrupted"})
        t.tool(run, "refund", returned=None, more={"gen_ai.tool.call.arguments": None})
    assert outline(t.fold()) == "refund refund"
