"""A run's goal, steps and termination, from the API to the stored trajectory."""

import asyncio
import time
from datetime import UTC, datetime, timedelta

import pytest

import otel_trajectory as trajectory
from otel_trajectory import semconv
from support.agents import (
    ask,
    foreign_call,
    foreign_tool,
    kinds,
    lookup_order,
    refund,
    run_span,
    stop,
    stored,
)


def test_the_goal_is_stored_whole(recording):
    history = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hi"}]
    with trajectory.run(
        "Refund order A-17",
        run_id=4471,
        agent="support",
        system_prompt="Be kind",
        conversation_id="chat-9",
        history=history,
        attributes={"tenant": "acme", "tier": 2},
        tools=[lookup_order, refund, "search", {"type": "function", "function": {"name": "track"}}],
        budget=trajectory.Budget(steps=40, cost_usd=0.5),
    ):
        pass

    recorded = stored("4471")
    assert (recorded.agent, recorded.conversation_id) == ("support", "chat-9")
    assert recorded.attributes == {"tenant": "acme", "tier": 2}
    goal = recorded.goal
    assert (goal.task, goal.system_prompt) == ("Refund order A-17", "Be kind")
    assert goal.budget == trajectory.Budget(steps=40, cost_usd=0.5)
    assert [(turn.role, turn.content) for turn in goal.history] == [("user", "Hello"), ("assistant", "Hi")]
    assert [(tool.name, tool.irreversible) for tool in goal.tools] == [
        ("lookup_order", False),
        ("refund", True),
        ("search", False),
        ("track", False),
    ]
    assert goal.tools[0].description == "Find an order."
    assert goal.tools[0].parameters == {
        "type": "object",
        "properties": {"order_id": {"type": "string"}},
        "required": ["order_id"],
    }


def test_every_kind_of_step_is_kept_in_order(recording):
    checked = datetime(2026, 3, 1, tzinfo=UTC)
    with trajectory.run("Refund") as run:
        with trajectory.model_call("gpt-4o", provider="openai", messages=["Refund"]) as call:
            asked = [{"name": "lookup_order", "arguments": {"order_id": "A-17"}, "id": "c1"}]
            call.record(
                "Looking", reasoning="I need it", tool_calls=asked, input_tokens=900, output_tokens=40
            )
        lookup_order("A-17")
        run.cache_hit("orders", {"state": "sent"}, as_of=checked, max_age=timedelta(hours=1))
        run.guardrail("pii", allowed=True)
        run.policy("limit", allowed=False, message="Over $50")
        run.approval("refund", decision="granted", by="ops", call_id="c2")
        run.user("Yes, go ahead")
        run.cost("search-api", usd=0.005)
        run.event("checkpoint", "Saved", {"number": 3})
        run.finish("Refunded.")

    recorded = recording.get(run)
    model, tool, hit, guardrail, policy, approval, user, cost, event = recorded.steps
    assert (model.model, model.message, model.reasoning) == ("gpt-4o", "Looking", "I need it")
    assert (tool.action.arguments, tool.requested_by) == ({"order_id": "A-17"}, model.id)
    assert tool.observation.content == {"order_id": "A-17", "state": "sent"}
    assert (hit.observation.content, hit.observation.as_of) == ({"state": "sent"}, checked)
    assert hit.observation.max_age_seconds == 3600
    assert (guardrail.kind, guardrail.allowed) == ("guardrail", True)
    assert (policy.kind, policy.allowed, policy.message) == ("policy", False, "Over $50")
    assert (approval.decision, approval.by, approval.call_id) == ("granted", "ops", "c2")
    assert (user.message, cost.usage.cost_usd) == ("Yes, go ahead", 0.005)
    assert (event.name, event.message, event.attributes) == ("checkpoint", "Saved", {"number": 3})
    assert recorded.usage.cost_usd == pytest.approx(0.00265 + 0.005)
    assert (recorded.answer, recorded.gaps) == ("Refunded.", [])


@pytest.mark.parametrize(
    ("method", "reason", "cause"),
    [
        ("finish", "goal_achieved", None),
        ("fail", "error", None),
        ("interrupt", "interrupted", None),
        ("escalate", "interrupted", "escalated"),
        ("pause", "interrupted", "awaiting_approval"),
    ],
)
def test_a_declared_termination_is_on_the_span_and_in_the_trajectory(recording, method, reason, cause):
    with trajectory.run("Task") as run:
        getattr(run, method)("Because")

    recorded = recording.get(run)
    assert stop(recorded) == (reason, cause)
    assert recorded.termination.source == "declared"
    assert (recorded.answer if method == "finish" else recorded.termination.message) == "Because"
    assert run_span(recording).attributes[semconv.TERMINATION_REASON] == reason


class GraphInterrupt(Exception):
    __module__ = "langgraph.errors"


class UsageLimitExceeded(Exception):
    __module__ = "pydantic_ai.exceptions"


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError


@pytest.mark.parametrize(
    ("error", "ending"),
    [
        (ValueError("bad \ud800"), ("error", "ValueError")),
        (Unprintable(), ("error", "Unprintable")),
        (KeyboardInterrupt(), ("interrupted", "cancelled")),
        (asyncio.CancelledError(), ("interrupted", "cancelled")),
        (SystemExit(3), ("interrupted", "exit")),
        (GraphInterrupt(), ("interrupted", "awaiting_approval")),
        (UsageLimitExceeded("request_limit of 3"), ("budget_exhausted", "max_steps")),
        (BaseExceptionGroup("", [asyncio.CancelledError(), KeyError("k")]), ("error", "KeyError")),
    ],
    ids=lambda value: type(value).__name__,
)
def test_an_exception_decides_the_termination_and_reaches_the_caller_unchanged(recording, error, ending):
    with pytest.raises(type(error)) as raised, trajectory.run("Task") as run:
        raise error

    assert raised.value is error
    assert error.__context__ is None
    assert stop(recording.get(run)) == ending
    assert run_span(recording).status.is_ok == (ending[0] != "error")


def test_a_failure_overturns_a_declared_success_but_not_a_pause(recording):
    with pytest.raises(OSError), trajectory.run("Task") as finished:
        finished.finish("Done")
        raise OSError
    with pytest.raises(OSError), trajectory.run("Task") as paused:
        paused.pause()
        raise OSError

    assert stop(recording.get(finished)) == ("error", "OSError")
    assert stop(recording.get(paused)) == ("interrupted", "awaiting_approval")


@pytest.mark.parametrize(
    ("work", "reason"),
    [
        (lambda run: (ask("lookup_order"), lookup_order("A-17"), ask()), "goal_achieved"),
        (lambda run: ask("refund"), "interrupted"),
        (lambda run: run.approval("refund", "requested"), "interrupted"),
        (lambda run: (ask("lookup_order"), lookup_order("A-17")), "unknown"),
        (lambda run: None, "unknown"),
    ],
)
def test_with_nothing_declared_the_span_and_the_fold_infer_the_same(recording, work, reason):
    with trajectory.run("Task") as run:
        work(run)

    termination = recording.get(run).termination
    assert (termination.reason, termination.source) == (reason, "inferred")
    attributes = run_span(recording).attributes
    assert (attributes[semconv.TERMINATION_REASON], attributes[semconv.TERMINATION_SOURCE]) == (
        reason,
        "inferred",
    )


def test_a_switch_of_model_is_a_fallback_in_one_trajectory(recording):
    with trajectory.run("Task") as run:
        with pytest.raises(TimeoutError), trajectory.model_call("gpt-4o", provider="openai"):
            raise TimeoutError("slow")
        ask(model="claude-sonnet-4-5", provider="anthropic")

    failed, fallback = recording.get(run).steps
    assert (failed.status, failed.error.type, failed.error.message) == ("failed", "TimeoutError", "slow")
    assert fallback.fallback_from == "gpt-4o"


@pytest.mark.parametrize(
    ("budget", "cause", "calls"),
    [
        (trajectory.Budget(steps=3), "max_steps", 3),
        (trajectory.Budget(tokens=2_000), "max_tokens", 2),
        (trajectory.Budget(cost_usd=0.01), "max_cost", 3),
    ],
)
def test_a_checked_budget_stops_the_run_counting_other_libraries_calls(recording, budget, cause, calls):
    with pytest.raises(trajectory.BudgetExhausted) as raised, trajectory.run("Loop", budget=budget) as run:
        for _ in range(9):
            run.check_budget()
            foreign_call(recording.tracer)

    recorded = recording.get(run)
    assert (raised.value.cause, stop(recorded)) == (cause, ("budget_exhausted", cause))
    assert len(recorded.steps) == run_span(recording).attributes[semconv.TOTAL_STEPS] == calls


def test_a_budget_of_time_runs_out(recording):
    with trajectory.run("Slow", budget=trajectory.Budget(seconds=0.01)) as run:
        time.sleep(0.02)
        with pytest.raises(trajectory.BudgetExhausted, match="seconds"):
            run.check_budget()
        run.finish("As far as I got")

    recorded = recording.get(run)
    assert (stop(recorded), recorded.answer) == (("budget_exhausted", "max_seconds"), "As far as I got")


def test_a_budget_of_cost_says_when_it_cannot_count_a_model(recording, caplog):
    with trajectory.run("Task", budget=trajectory.Budget(cost_usd=1)) as run:
        ask(model="home-made")
        run.check_budget()

    assert "OTEL_TRAJECTORY_PRICES" in caplog.text


def test_a_call_that_cannot_be_recorded_as_meant_is_reported(recording, caplog):
    with trajectory.run("Task") as run:
        run.approval("refund", decision="approved")
        with trajectory.model_call("gpt-4o") as call:
            pass
        call.record("Too late")

    assert ["granted" in caplog.messages[0], "`record`" in caplog.messages[1]] == [True, True]


def test_a_budget_may_be_a_mapping(recording):
    with pytest.raises(trajectory.BudgetExhausted), trajectory.run("Task", budget={"steps": 0}) as run:
        run.check_budget()


def test_a_budget_alone_only_records(recording):
    with trajectory.run("Task", budget=trajectory.Budget(steps=1)) as run:
        ask(), ask()
        run.finish()

    assert stop(recording.get(run)) == ("goal_achieved", None)


def test_a_sub_run_spends_and_is_stopped_by_its_parents_budget(recording):
    with trajectory.run("Parent", budget=trajectory.Budget(steps=2)):
        ask()
        with trajectory.run("Child") as child:
            child.check_budget()
            ask()
            with pytest.raises(trajectory.BudgetExhausted):
                child.check_budget()


def test_a_call_that_two_instrumentations_report_counts_once(recording):
    with trajectory.run("Task", budget=trajectory.Budget(cost_usd=1)) as run:
        with trajectory.model_call("gpt-4o", provider="openai") as call:
            foreign_call(recording.tracer)
            call.record("Done", input_tokens=1_000, output_tokens=100)
        with foreign_tool(recording.tracer, "lookup_order", {"order_id": "A-17"}):
            lookup_order("A-17")

    recorded, totals = recording.get(run), run_span(recording).attributes
    assert kinds(recorded) == ["model", "tool"]
    assert (totals[semconv.TOTAL_STEPS], totals[semconv.TOTAL_INPUT_TOKENS]) == (2, 1_000)
    assert totals[semconv.TOTAL_COST_USD] == pytest.approx(recorded.usage.cost_usd)


def test_a_decorated_function_opens_a_run_for_each_call(recording):
    @trajectory.run(agent="support")
    def answer(question):
        return f"{trajectory.current_run().run_id}"

    @trajectory.run
    async def answer_later(question):
        await asyncio.sleep(0)
        return trajectory.current_run().run_id

    ids = [answer("First?"), answer(question="Second?"), asyncio.run(answer_later("Third?"))]

    runs = [recording.get(run_id) for run_id in ids]
    assert [(run.goal.task, run.agent) for run in runs] == [
        ("First?", "support"),
        ("Second?", "support"),
        ("Third?", None),
    ]
    assert [run.answer for run in runs] == ids
    assert trajectory.current_run() is None


def test_an_id_that_is_sensitive_leaves_as_its_digest_and_is_found_all_the_same(recording):
    with trajectory.run("Task", run_id="ada@example.com"):
        carrier = trajectory.inject()

    assert "example" not in str(carrier) + str([span.attributes for span in recording.spans])
    assert recording.get("ada@example.com").goal.task == "Task"


def test_a_history_that_is_edited_between_calls_is_recorded_as_each_call_saw_it(recording):
    messages = [{"role": "user", "content": "one"}]
    with trajectory.run("Task"):
        for change in (
            lambda: None,
            lambda: messages.append("two"),
            lambda: messages[0].update(content="six"),
        ):
            change()
            with trajectory.model_call("m", messages=messages):
                pass

    sent = [span.attributes[semconv.INPUT_MESSAGES] for span in recording.spans if span.name == "chat m"]
    assert [[word for word in ("one", "two", "six") if word in text] for text in sent] == [
        ["one"],
        ["one", "two"],
        ["two", "six"],
    ]


def test_a_reply_may_be_the_providers_own_message_and_come_in_parts(recording):
    function = {"name": "refund", "arguments": '{"order_id": "A-17"}'}
    with trajectory.run("Task") as run, trajectory.model_call("gpt-4o") as call:
        call.record(
            {"role": "assistant", "content": "On it", "tool_calls": [{"id": "c", "function": function}]}
        )
        call.record(reasoning="It is due", input_tokens=5)

    model, asked = recording.get(run).steps
    assert (model.message, model.reasoning, model.usage.input_tokens) == ("On it", "It is due", 5)
    assert (asked.action.arguments, asked.status) == ({"order_id": "A-17"}, "not_run")
