import pytest

from support.messages import asks, result, says
from support.outlines import ending, outline

LOOK = asks(("c1", "look", {}))


@pytest.mark.parametrize(
    ("raised", "wanted"),
    [
        (("langgraph.errors.GraphInterrupt", ""), ("interrupted", "awaiting_approval")),
        (("asyncio.CancelledError", ""), ("interrupted", "cancelled")),
        (("KeyboardInterrupt", ""), ("interrupted", "cancelled")),
        (("InputGuardrailTripwireTriggered", ""), ("interrupted", "guardrail")),
        (("UsageLimitExceeded", "Exceeded the total_tokens_limit"), ("budget_exhausted", "max_tokens")),
        (("MaxTurnsExceeded", "Max turns (3) exceeded"), ("budget_exhausted", "max_steps")),
        (("RuntimeError", "Maximum number of steps reached"), ("error", "RuntimeError")),
        (("RateLimitError", "Rate limit reached"), ("error", "RateLimitError")),
        (("RecursionError", "maximum recursion depth exceeded"), ("error", "RecursionError")),
        (("ConnectionError", "Max retries exceeded"), ("error", "ConnectionError")),
        (("ValueError", "max_steps must be positive"), ("error", "ValueError")),
    ],
)
def test_an_agents_exception_says_why_it_stopped(t, raised, wanted):
    t.model(t.agent(raises=raised), LOOK)
    assert ending(t.fold()) == wanted


def test_an_ok_status_alone_is_not_success(t):
    agent = t.agent(status="ok")
    t.model(agent, LOOK)
    t.tool(agent, "look")
    run = t.fold()
    assert (ending(run), run.answer) == (("unknown", None), None)


def test_a_clean_end_at_the_step_budget_is_exhaustion(t):
    run = t.run(goal={"trajectory.budget.steps": 2})
    t.model(run, LOOK)
    t.tool(run, "look")
    assert ending(t.fold()) == ("budget_exhausted", "max_steps")


@pytest.mark.parametrize(
    ("request_", "wanted"),
    [
        ("You have reached the maximum number of iterations (3). Sum up.", ("budget_exhausted", "max_steps")),
        ("Max iterations reached, says my solver. Why?", ("goal_achieved", None)),
    ],
    ids=["framework", "user"],
)
def test_a_summary_that_the_framework_asked_for_at_its_limit_is_an_answer_but_no_success(t, request_, wanted):
    t.model(
        t.agent(), "Not found.", [says("user", "Find it"), LOOK, result("c1", "no"), says("user", request_)]
    )
    run = t.fold()
    assert (ending(run), run.answer) == (wanted, "Not found.")


def test_a_reply_cut_off_at_its_length_is_no_success(t):
    t.model(t.agent(), "The answer is", more={"gen_ai.response.finish_reasons": ["MAX_TOKENS"]})
    assert ending(t.fold()) == ("budget_exhausted", "max_tokens")


def test_a_block_that_exits_normally_after_a_framework_paused_is_interrupted(t):
    run = t.run(end={"reason": "goal_achieved", "provisional": True})
    t.model(t.agent(run), LOOK)
    folded = t.fold()
    assert (outline(folded), ending(folded)) == ("model look:not_run", ("interrupted", "call_not_run"))
    assert folded.termination.source == "inferred"


def test_what_is_declared_wins_over_the_steps(t):
    t.model(t.run(end={"reason": "error", "message": "Wrong order"}), "Refunded.")
    run = t.fold()
    assert (ending(run), run.termination.message, run.answer) == (("error", None), "Wrong order", None)


def test_a_decision_from_outside_does_not_end_the_wait_for_a_resume(t):
    run = t.run()
    t.event(run, "approval", "refund", decision="requested")
    t.model(run, "I have asked a supervisor.")
    t.event(None, "approval", "refund", decision="granted")
    assert ending(t.fold()) == ("interrupted", "awaiting_approval")


def test_an_attempt_that_waited_for_a_decision_and_went_on_is_not_paused(t):
    run = t.run()
    t.event(run, "approval", "refund", decision="requested")
    t.event(None, "approval", "refund", decision="granted")
    t.model(run, "Refunded.")
    assert ending(t.fold()) == ("goal_achieved", None)


def test_a_final_reply_is_success_even_if_no_root_span_ever_comes(t):
    root = t.agent()
    t.model(root, LOOK)
    t.tool(root, "look")
    assert ending(t.fold(without=[root])) is None
    assert ending(t.fold(without=[root], after=901)) == ("error", "abandoned")
    t.model(root, "Found.")
    assert ending(t.fold(without=[root])) == ("goal_achieved", None)


def test_failures_that_the_agent_got_past_do_not_end_it(t):
    request = t.span(raises=("BrokenPipeError", "the client left"))
    agent = t.agent(request)
    t.span(agent, {"openinference.span.kind": "CHAIN"}, raises=("ValueError", "retried"))
    t.model(agent, "Done.")
    t.span(agent, {"db.system": "redis"}, raises=("TimeoutError", "cache"))
    assert ending(t.fold()) == ("goal_achieved", None)


def test_an_answer_given_as_a_call_is_the_answer_and_no_step(t):
    t.model(t.agent(), asks(("c1", "final_result", {"city": "Leeds", "days": 2})))
    run = t.fold()
    assert (outline(run), ending(run)[0], run.answer) == (
        "model",
        "goal_achieved",
        '{"city": "Leeds", "days": 2}',
    )


def test_the_answer_leaves_out_a_react_prompts_scaffolding(t):
    t.model(t.agent(), "Thought: I know it now.\nAnswer: Sunny.")
    assert t.fold().answer == "Sunny."
