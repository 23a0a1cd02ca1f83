"""Budgets, and the totals and termination on a run's span, are those of the stored trajectory."""

import json

import pytest
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider

import otel_trajectory as trajectory
from otel_trajectory import semconv
from otel_trajectory.analysis.calls import counts_as_step
from otel_trajectory.folding.prices import load_prices
from support.agents import (
    CALL_COST,
    CHAT,
    ask,
    foreign_call,
    foreign_tool,
    lookup_order,
    refund,
    run_span,
    stop,
)
from support.recording import recording_to, run_python

UNLISTED = CHAT | {semconv.REQUEST_MODEL: "in-house-7"}
UNCOUNTED = {semconv.OPERATION: "chat", semconv.REQUEST_MODEL: "gpt-4o"}


def agreed(recording, run):
    """The stored trajectory, after checking that the span of its last attempt says the same."""
    recorded, told = recording.get(run), run_span(recording).attributes
    assert (told[semconv.TERMINATION_REASON], told.get(semconv.TERMINATION_CAUSE)) == stop(recorded)
    assert told[semconv.TOTAL_STEPS] == sum(map(counts_as_step, recorded.walk()))
    assert told.get(semconv.TOTAL_INPUT_TOKENS) == recorded.usage.input_tokens
    assert told.get(semconv.TOTAL_COST_USD) == pytest.approx(recorded.usage.cost_usd)
    return recorded


def agent(recording, name, **attributes):
    attributes |= {semconv.OPERATION: "invoke_agent", semconv.AGENT_NAME: name}
    return recording.tracer.start_as_current_span(f"invoke_agent {name}", attributes=attributes)


def reply(finish_reason):
    with trajectory.model_call("gpt-4o", provider="openai") as call:
        call.record("As far as", input_tokens=1_000, output_tokens=100, finish_reason=finish_reason)


@pytest.fixture(autouse=True)
def prices():
    load_prices()  # or else a run's span has a cost only under a budget of cost


@pytest.mark.parametrize(
    ("attributes", "each"),
    [
        pytest.param(CHAT | {semconv.RESPONSE_MODEL: "prod-eu-1"}, CALL_COST, id="deployment"),
        pytest.param(UNLISTED | {"gen_ai.usage.cost": 2.5}, 2.5, id="estimate"),
        pytest.param(UNCOUNTED | {"gen_ai.usage.cost": 2.5}, 2.5, id="estimate-without-tokens"),
        pytest.param(CHAT | {"gen_ai.usage.cost": 2.5}, 2.5, id="stated-over-list-price"),
        pytest.param(CHAT | {semconv.COST_USD: 0.4}, 0.4, id="stated"),
        pytest.param(UNCOUNTED | {semconv.COST_USD: 0.4}, 0.4, id="stated-without-tokens"),
    ],
)
def test_a_budget_of_cost_prices_a_call_as_the_store_does(recording, caplog, attributes, each):
    budget = trajectory.Budget(cost_usd=each * 2.5)
    with pytest.raises(trajectory.BudgetExhausted), trajectory.run("Task", budget=budget) as run:
        for _ in range(10):
            run.check_budget()
            recording.tracer.start_span("chat", attributes=attributes).end()

    recorded = agreed(recording, run)
    assert (recorded.usage.cost_usd, stop(recorded)) == (
        pytest.approx(each * 3),
        ("budget_exhausted", "max_cost"),
    )
    assert caplog.messages == []


def test_a_deployment_is_priced_by_the_span_around_its_call(recording, caplog):
    with trajectory.run("Task", budget=trajectory.Budget(cost_usd=1)) as run:
        with trajectory.model_call("gpt-4o", provider="openai"):
            inner = {key: value for key, value in CHAT.items() if key != semconv.REQUEST_MODEL}
            recording.tracer.start_span("chat", attributes=inner | {semconv.RESPONSE_MODEL: "eu-1"}).end()
        run.check_budget()

    assert (agreed(recording, run).usage.cost_usd, caplog.messages) == (CALL_COST, [])


def test_a_budget_counts_an_agent_that_reports_only_its_own_total(recording):
    with pytest.raises(trajectory.BudgetExhausted), trajectory.run("Task", budget={"tokens": 1_000}) as run:
        with agent(recording, "remote", **CHAT):
            pass
        run.check_budget()

    assert agreed(recording, run).usage.input_tokens == 1_000


def test_a_budget_of_steps_counts_tools_that_have_no_span(recording):
    with pytest.raises(trajectory.BudgetExhausted), trajectory.run("Task", budget={"steps": 6}) as run:
        for _ in range(10):
            run.check_budget()
            ask("lookup_order")

    assert [step.kind for step in recording.get(run).steps] == ["model", "tool"] * 3


@pytest.mark.parametrize(
    ("finish_reason", "expected"),
    [
        ("stop", ("goal_achieved", None)),
        ("length", ("budget_exhausted", "max_tokens")),
        ("content_filter", ("error", "content_filter")),
    ],
)
def test_the_last_finish_reason_is_the_spans_termination(recording, finish_reason, expected):
    with trajectory.run("Task") as run:
        reply("length")
        ask("lookup_order"), lookup_order("A-17")
        reply(finish_reason)

    assert stop(agreed(recording, run)) == expected


def test_a_call_that_was_asked_for_and_not_run(recording):
    with trajectory.run("Task") as run:
        ask("lookup_order")

    assert stop(agreed(recording, run)) == ("interrupted", "call_not_run")


def test_text_that_a_decorated_function_returns_is_a_goal_achieved(recording):
    @trajectory.run(run_id="4471")
    def support(task):
        lookup_order("A-17")
        return "It was sent."

    support("Task")

    assert stop(agreed(recording, "4471")) == ("goal_achieved", None)


def test_a_sub_runs_steps_can_use_up_a_budget_that_is_never_checked(recording):
    @trajectory.tool
    def research(order_id):
        with trajectory.run("Look into it"):
            ask("lookup_order"), lookup_order("A-17"), ask()

    with trajectory.run("Task", budget=trajectory.Budget(steps=5)) as run:
        ask("research"), research("A-17")

    assert stop(agreed(recording, run)) == ("budget_exhausted", "max_steps")


def test_a_sub_runs_termination_is_its_own(recording):
    @trajectory.tool
    def research(order_id):
        with trajectory.run("Look into it"):
            reply("length")

    with trajectory.run("Task") as run:
        ask("research"), research("A-17")

    recorded = agreed(recording, run)
    [inner, _] = [span for span in recording.spans if span.attributes.get(semconv.KIND) == semconv.KIND_RUN]
    assert (stop(recorded), stop(recorded.steps[1].run)) == (
        ("unknown", None),
        ("budget_exhausted", "max_tokens"),
    )
    assert inner.attributes[semconv.TERMINATION_CAUSE] == "max_tokens"


@pytest.mark.parametrize("is_declared", [True, False])
def test_a_sub_run_that_pauses_stops_its_caller(recording, is_declared):
    @trajectory.tool
    def research(order_id):
        with trajectory.run("Look into it") as inner:
            ask("refund")
            inner.pause() if is_declared else inner.approval("refund", "requested")

    with trajectory.run("Task") as run:
        ask("research"), research("A-17")

    assert stop(agreed(recording, run)) == ("interrupted", "awaiting_approval")


def test_after_a_handoff_the_termination_is_the_last_agents(recording):
    handed_over = '{"assistant": "billing"}'
    with trajectory.run("Task") as run:
        with agent(recording, "triage"):
            ask("transfer_to_billing")
            with foreign_tool(recording.tracer, "transfer_to_billing", {"order_id": "A-17"}, handed_over):
                pass
        with agent(recording, "billing"):
            reply("length")

    recorded = agreed(recording, run)
    assert (recorded.steps[1].handoff, stop(recorded)) == (True, ("budget_exhausted", "max_tokens"))


def test_a_frameworks_limit_of_turns(recording):
    tracer = recording.provider.get_tracer("openinference.instrumentation.smolagents")
    limited = {"openinference.span.kind": "AGENT", "smolagents.max_steps": 12}
    with trajectory.run("Task") as run, tracer.start_as_current_span("Agent.run", attributes=limited):
        for _ in range(12):
            ask("lookup_order"), lookup_order("A-17")
        ask()  # the framework has the model sum up

    assert stop(agreed(recording, run)) == ("budget_exhausted", "max_steps")


@pytest.mark.parametrize(
    ("answers", "expected"), [(False, ("interrupted", "guardrail")), (True, ("goal_achieved", None))]
)
def test_a_guardrail_stops_a_run_that_does_not_go_on(recording, answers, expected):
    with trajectory.run("Task") as run:
        run.guardrail("pii", False)
        if answers:
            foreign_call(recording.tracer)

    assert stop(agreed(recording, run)) == expected


@pytest.mark.parametrize(
    ("decision", "expected"),
    [(None, ("interrupted", "awaiting_approval")), ("denied", ("goal_achieved", None))],
)
def test_an_approval_is_awaited_until_it_is_decided(recording, decision, expected):
    with trajectory.run("Task") as run:
        ask("refund")
        run.approval("refund", "requested")
        if decision:
            run.approval("refund", decision)
            ask()

    assert stop(agreed(recording, run)) == expected


@pytest.mark.parametrize("by_carrier", [True, False])
def test_a_resumed_run_goes_on_from_its_earlier_totals(recording, by_carrier):
    with trajectory.run("Task", run_id="4471", budget=trajectory.Budget(cost_usd=1)) as run:
        recording.tracer.start_span("chat", attributes=UNLISTED | {"gen_ai.usage.cost": 0.6}).end()
        ask("lookup_order")
        carrier = json.loads(json.dumps(run.pause()))
    with trajectory.run(**({"resume": carrier} if by_carrier else {"run_id": "4471"})) as run:
        lookup_order("A-17")
        run.check_budget()
        recording.tracer.start_span("chat", attributes=UNLISTED | {"gen_ai.usage.cost": 0.6}).end()
        with pytest.raises(trajectory.BudgetExhausted):
            run.check_budget()

    assert agreed(recording, run).usage.cost_usd == pytest.approx(1.2 + CALL_COST)


def test_inferring_a_termination_loads_nothing_heavy():
    printed = run_python("""
    trajectory.install()
    with trajectory.run("Task"), trajectory.model_call("gpt-4o") as call:
        call.record("As far as", input_tokens=10, output_tokens=5, finish_reason="length")
    print([name for name in ("pydantic", "genai_prices") if name in sys.modules])
    """)

    assert printed == "[]"


def test_a_run_that_is_not_metered_pauses_and_a_budget_given_on_resuming_counts_its_steps():
    with recording_to(exports=False) as recording:
        with trajectory.run("Task") as run:
            ask("lookup_order"), lookup_order("A-17"), run.check_budget()
            carrier = run.pause()
        with trajectory.run(resume=carrier) as run:
            lookup_order("A-17")
            carrier = run.pause()
        with trajectory.run(resume=carrier, budget={"steps": 4}) as run:
            run.check_budget(), ask()
            with pytest.raises(trajectory.BudgetExhausted):
                run.check_budget()

        assert carrier["trajectory-account"] == "unmetered"
        assert (len(recording.get(run).attempts), recording.get(run).gaps) == (3, [])


def test_with_no_other_processor_a_budget_still_holds_wherever_it_was_declared():
    def exhaust(run):
        run.check_budget(), ask()
        with pytest.raises(trajectory.BudgetExhausted):
            run.check_budget()

    with recording_to(exports=False):
        with trajectory.run("Task"), trajectory.run("In a sub-run", budget={"steps": 1}) as inner:
            exhaust(inner)
        with trajectory.run("Task", budget={"steps": 1}), trajectory.run("In its caller") as inner:
            exhaust(inner)
        with trajectory.run("In an earlier attempt", run_id="4471", budget={"steps": 2}):
            ask()
        with trajectory.run(run_id="4471") as later:
            exhaust(later)


def test_a_run_is_stored_alike_whether_or_not_another_processor_sees_it():
    def story(exports):
        provider = TracerProvider(resource=Resource({"service.version": "7"}), shutdown_on_exit=False)
        with recording_to(provider, exports=exports) as recording:
            with trajectory.run("Task", agent="clerk", attributes={"tenant": "a"}) as run:
                ask("refund"), run.approval("refund", "granted"), refund("A-17"), run.cost("fee", 1)
                with trajectory.run("Sub-task"):
                    reply("length")
                ask()
            cut_short = trajectory.run(lambda task: reply("length") or "Half an ans")
            cut_short("Other task")
            return [
                (
                    r.goal,
                    r.release,
                    r.attributes,
                    stop(r),
                    r.answer,
                    r.usage,
                    r.gaps,
                    [s.kind for s in r.walk()],
                )
                for r in recording.runs()[-2:]
            ]

    assert story(exports=False) == story(exports=True)
