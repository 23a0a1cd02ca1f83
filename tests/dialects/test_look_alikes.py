"""A name or a text that only looks like a framework's changes nothing, and the real thing is still known."""

import asyncio
import json
from contextlib import nullcontext, suppress

import pytest

import otel_trajectory as trajectory
from otel_trajectory import semconv
from otel_trajectory.dialects.frameworks import registry
from otel_trajectory.folding.fold import fold_records
from otel_trajectory.settings import Settings
from support.messages import asks, result, says
from support.outlines import ending, outline
from support.recording import recording  # noqa: F401
from support.spans import nanoseconds

# ruff: noqa: F811

PAUSED = ("interrupted", "awaiting_approval")
MAX_STEPS = ("budget_exhausted", "max_steps")
SHOP_ERRORS = [
    ("AccountSuspendedError", "no"),
    ("SubscriptionPausedError", "no"),
    ("OrderAlreadyCancelled", "no"),
    ("ApiCallLimitError", "no"),
    ("WaitingForStock", "no"),
    ("TripwireSensorFault", "no"),
    ("MaxTokenAgeError", "no"),
    ("ValueError", "The maximum number of steps in a recipe was exceeded"),
    ("Exception", "Max turns exceeded"),
    # The user's own classes, which have the very names of a framework's.
    ("ApprovalRequired", "A manager must sign"),
    ("GraphInterrupt", "no"),
    ("CancelledError", "The order was cancelled"),
    ("ParentCommand", "no"),
    ("UsageLimitExceeded", "The plan allows 5 seats"),
]
ERROR_LOOKING = [
    "ERROR: disk full",
    "Traceback (most recent call last): ...",
    "ValueError: seen 3 times today",
    {"error": "E_DISK", "count": 3},
    {"status": "error"},
    "The tool call was denied.",
]
AMOUNT = {"type": "object", "properties": {"amount": {"type": "number"}}}
STOCK_HANDOFF = "Handoff to the billing agent to handle the request. "


def error_class(name, module="shop.errors", base=Exception):
    return type(name, (base,), {"__module__": module})


def framework_span(recording, tool, **attributes):
    attributes |= {semconv.OPERATION: "execute_tool", semconv.TOOL_NAME: tool, semconv.TOOL_CALL_ID: "c1"}
    return recording.provider.get_tracer("pydantic-ai").start_as_current_span(tool, attributes=attributes)


def offering(*tools):
    definitions = [
        {"name": name, "description": description, "parameters": schema}
        for name, description, schema in tools
    ]
    return {semconv.TOOL_DEFINITIONS: json.dumps(definitions)}


@pytest.mark.parametrize(("name", "message"), SHOP_ERRORS)
def test_a_shops_exception_fails_our_tool_and_its_run(recording, name, message):
    @trajectory.tool(irreversible=True)
    def charge():
        raise error_class(name)(message)

    with suppress(Exception), trajectory.run("Charge") as run:
        charge()

    recorded = recording.get(run)
    assert (outline(recorded), recorded.steps[0].error.type) == ("charge:failed", name)
    assert ending(recorded) == ("error", name)


@pytest.mark.parametrize(("name", "message"), SHOP_ERRORS)
def test_a_shops_exception_on_another_producers_spans_is_a_failure(t, name, message):
    raised = (f"shop.errors.{name}", message)
    t.tool(t.agent(raises=raised), "charge", returned=None, raises=raised)
    run = t.fold()
    assert (outline(run), ending(run)) == ("charge:failed", ("error", name))


@pytest.mark.parametrize("name", ["StopIteration", "AccountSuspendedError"])
def test_an_exception_without_its_module_fails_a_tool(t, name):
    t.tool(t.agent(), "charge", returned=None, raises=(name, ""))
    assert outline(t.fold()) == "charge:failed"


@pytest.mark.parametrize("is_subclass", [False, True])
@pytest.mark.parametrize(
    ("qualified", "message", "steps", "stop"),
    [
        ("langgraph.errors.GraphInterrupt", "Approve?", "act:not_run", PAUSED),
        ("pydantic_ai.exceptions.ApprovalRequired", "", "act:not_run", PAUSED),
        ("strands.interrupt.InterruptException", "", "act:not_run", PAUSED),
        ("agents.exceptions.MaxTurnsExceeded", "Max turns (3) exceeded", "act:failed", MAX_STEPS),
        (
            "pydantic_ai.exceptions.UsageLimitExceeded",
            "Exceeded the total_tokens_limit of 9",
            "act:failed",
            ("budget_exhausted", "max_tokens"),
        ),
        ("agents.exceptions.InputGuardrailTripwireTriggered", "", "act:failed", ("interrupted", "guardrail")),
        ("asyncio.exceptions.CancelledError", "", "act:failed", ("interrupted", "cancelled")),
    ],
)
def test_a_frameworks_exception_is_known_through_our_api(
    recording, qualified, message, steps, stop, is_subclass
):
    module, _, name = qualified.rpartition(".")
    error = error_class(name, module)
    error = error_class("AskTheManager", base=error) if is_subclass else error

    @trajectory.tool
    def act():
        raise error(message)

    with pytest.raises(error), trajectory.run("Act") as run:
        act()

    recorded = recording.get(run)
    assert (outline(recorded), ending(recorded)) == (steps, stop)


def test_a_subclass_of_a_pause_is_a_pause_on_the_frameworks_spans_around_our_tool(recording):
    error = error_class("AskTheManager", base=error_class("GraphInterrupt", "langgraph.errors"))

    @trajectory.tool
    def refund():
        raise error("Approve?")

    agent = recording.tracer.start_as_current_span("agent", attributes={semconv.OPERATION: "invoke_agent"})
    with trajectory.run("Refund") as run, suppress(error), agent, framework_span(recording, "refund"):
        refund()

    recorded = recording.get(run)
    assert (outline(recorded), ending(recorded)) == ("refund:not_run", PAUSED)


def test_a_real_cancellation_is_known_by_its_class():
    assert registry.stop_for_exception(asyncio.CancelledError(), "").cause == "cancelled"
    assert registry.stop_for_exception(error_class("CancelledError")(), "").reason == "error"


@pytest.mark.parametrize("is_wrapped", [False, True])
@pytest.mark.parametrize("value", ERROR_LOOKING, ids=str)
def test_our_tool_that_returned_succeeded_whatever_it_returned(recording, value, is_wrapped):
    @trajectory.tool
    def tail_log():
        return value

    text = value if isinstance(value, str) else json.dumps(value)
    request = {"id": "c1", "name": "tail_log", "arguments": {}}
    task = {"role": "user", "content": "Read the log"}
    with trajectory.run("Read the log") as run:
        with trajectory.model_call("gpt-4o", messages=[task]) as call:
            call.record(tool_calls=[request])
        with (
            framework_span(recording, "tail_log", **{semconv.TOOL_RESULT: text})
            if is_wrapped
            else nullcontext()
        ):
            tail_log()
        history = [task, {"role": "assistant", "tool_calls": [request]}]
        repeated = {"role": "tool", "tool_call_id": "c1", "content": text}
        with trajectory.model_call("gpt-4o", messages=[*history, repeated]) as call:
            call.record("The disk is full.")

    recorded = recording.get(run)
    step = recorded.steps[1]
    assert (outline(recorded), step.error, step.observation.content) == ("model tail_log model", None, value)


@pytest.mark.parametrize("raises", [False, True])
def test_our_tool_decides_for_a_span_of_the_same_call_inside_it(recording, raises):
    @trajectory.tool
    def tail_log():
        with framework_span(recording, "tail_log", **{semconv.TOOL_RESULT: "ERROR: disk full"}):
            pass
        if raises:
            raise OSError("full")
        return "ERROR: disk full"

    with trajectory.run("Read the log") as run, suppress(OSError):
        tail_log()

    assert outline(recording.get(run)) == ("tail_log:failed" if raises else "tail_log")


def test_a_stated_failure_still_counts_after_our_tool_returned(t):
    run = t.run()
    t.tool(run, "mcp", returned={"isError": True, "content": []}, scope=semconv.SCOPE)
    t.tool(t.tool(run, "late", raises=("TimeoutError", "slow")), "late", scope=semconv.SCOPE)
    assert outline(t.fold()) == "mcp:failed late:failed"


def test_a_producers_own_ok_outranks_the_look_of_its_result(t):
    agent, request = t.agent(), asks(("c1", "tail_log", {}))
    t.model(agent, request)
    t.tool(agent, "tail_log", returned="ERROR: disk full", call_id="c1", status="ok")
    t.model(agent, "Full.", [request, result("c1", "ERROR: disk full")])
    assert outline(t.fold()) == "model tail_log model"


def test_a_producers_ok_does_not_hide_the_exception_that_our_tool_saw(t):
    outer = t.tool(t.agent(), "charge", returned="Error: declined", status="ok")
    t.tool(outer, "charge", returned=None, raises=("CardError", "declined"), scope=semconv.SCOPE)
    assert outline(t.fold()) == "charge:failed"


@pytest.mark.parametrize(
    "returned",
    [
        "User denied permission to share their location",
        "The function call was rejected by the type checker",
        "This tool call requires approval from two signatories, who gave it",
    ],
)
def test_a_result_about_another_denial_or_approval_is_a_result(t, returned):
    t.tool(t.agent(), "look", returned=returned)
    assert outline(t.fold()) == "look"


def test_a_result_that_opens_like_a_printed_message_is_kept(t):
    agent, request = t.agent(), asks(("c1", "ping", {}))
    t.model(agent, request)
    t.tool(agent, "ping", returned="status=200 in 31 ms", call_id="c1")
    t.model(agent, "Up.", [request, result("c1", "status=200…")])
    assert t.fold().steps[1].observation.content == "status=200 in 31 ms"


@pytest.mark.parametrize("name", ["transfer_to_deposit", "transfer_to_agent", "handoff", "switch_agent"])
def test_our_tool_is_no_handoff_whatever_its_name(recording, name):
    transfer = trajectory.tool(name=name)(lambda: "ok")
    with trajectory.run("Move $5", agent="savings") as run:
        with trajectory.model_call("gpt-4o", system_prompt="Balance 10", messages=["Move $5"]) as call:
            call.record(tool_calls=[{"name": name, "arguments": {}}])
        transfer()
        with trajectory.model_call("gpt-4o", system_prompt="Balance 5", messages=["Move $5"]) as call:
            call.record("Done")

    assert outline(recording.get(run)) == f"model {name} model"


def transfer(t, name, arguments, *, returned="ok", offered=(), scope=None):
    """A call, and then a model call under other instructions. With a `scope`, the call has a span."""
    agent, request = t.agent(name="savings"), asks(("c1", name, arguments))
    t.model(agent, request, [says("system", "Balance 10")], more=offering(*offered))
    if scope is not None:
        t.tool(agent, name, arguments, returned, call_id="c1", scope=scope)
    t.model(agent, "Done.", [says("system", "Balance 5"), request, result("c1", returned)])


@pytest.mark.parametrize(
    "scope", [None, "bank", "gcp.vertex.agent", "openinference.instrumentation.openai_agents"]
)
@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("transfer_to_savings", {"amount": 5}),
        ("transfer_to_savings", {}),
        ("transfer_to_agent", {"queue": "fraud"}),
        ("handoff_parcel", {"agent": "DHL"}),
    ],
)
def test_a_banks_tool_is_no_handoff_in_any_producer(t, name, arguments, scope):
    transfer(t, name, arguments, scope=scope)
    assert outline(t.fold()) == f"model {name} model"


def test_a_call_centres_transfer_to_a_person_is_told_by_its_description(t):
    offered = [("transfer_to_agent", "Put the caller through to a colleague.", None)]
    transfer(t, "transfer_to_agent", {"agent_name": "Bob"}, offered=offered, scope="desk")
    assert outline(t.fold()) == "model transfer_to_agent model"


def test_a_handoff_that_an_earlier_release_guessed_is_withdrawn(t):
    transfer(t, "transfer_to_savings", {"amount": 5}, scope="bank")
    records = t.records()
    for call in (call for record in records for call in (record.call, *getattr(record.reply, "calls", ()))):
        if call is not None:
            call.purpose = "handoff"
    run = fold_records("run", records, now=nanoseconds(9), settings=Settings())
    assert outline(run) == "model transfer_to_savings model"


@pytest.mark.parametrize(
    ("name", "arguments", "evidence"),
    [
        ("transfer_to_billing", {}, {"offered": [("transfer_to_billing", STOCK_HANDOFF, None)]}),
        ("transfer_to_billing", {}, {"returned": {"assistant": "billing"}}),
        (
            "transfer_to_billing",
            {},
            {"returned": {"graph": "__parent__", "goto": "billing"}, "scope": "graph"},
        ),
        ("transfer_to_agent", {"agent_name": "billing"}, {}),
    ],
)
def test_a_real_handoff_is_known_without_an_agent_span(t, name, arguments, evidence):
    transfer(t, name, arguments, **evidence)
    run = t.fold()
    assert (outline(run), run.steps[1].run.agent) == (f"model {name}[model]", "billing")


@pytest.mark.parametrize("scope", [None, "desk", semconv.SCOPE])
def test_a_tool_that_returns_an_assistant_is_no_handoff(t, scope):
    transfer(t, "assign_ticket", {"ticket": 1}, returned={"assistant": "Bob"}, scope=scope)
    assert outline(t.fold()) == "model assign_ticket model"


def test_a_banks_transfer_is_no_handoff_though_an_agent_of_that_name_comes_next(t):
    team = t.agent(None, "team")
    teller = t.agent(team, "teller")
    t.model(teller, asks(("c1", "transfer_to_savings", {"amount": 5})))
    t.tool(teller, "transfer_to_savings", {"amount": 5}, "Moved.", call_id="c1")
    t.model(t.agent(team, "savings"), "Done.")
    assert outline(t.fold()) == "delegation[model transfer_to_savings] delegation[model]"


def test_a_tool_whose_name_holds_the_next_agents_is_no_handoff(t):
    team = t.agent(None, "team")
    teller = t.agent(team, "teller")
    t.model(teller, asks(("c1", "check_savings", {})))
    t.tool(teller, "check_savings", call_id="c1")
    t.model(t.agent(team, "savings"), "Done.")
    assert outline(t.fold()) == "delegation[model check_savings] delegation[model]"


@pytest.mark.parametrize("scope", [semconv.SCOPE, "school", "strands.telemetry.tracer"])
@pytest.mark.parametrize(
    "name", ["final_result", "final_result_publish", "final_answer", "submit_final_answer"]
)
def test_a_schools_tool_gives_no_answer_and_stays_a_step(t, name, scope):
    agent, arguments = t.agent(), {"student": "Ann"}
    t.model(agent, asks(("c1", name, arguments)))
    t.tool(agent, name, arguments, "B+", call_id="c1", scope=scope)
    run = t.fold()
    assert (outline(run), ending(run), run.answer) == (f"model {name}", ("unknown", None), None)


def test_a_tool_whose_arguments_the_agent_returns_stays_a_step(t):
    output = json.dumps([says("assistant", '{"order": 7, "saved": true}')])
    agent = t.agent(attributes={semconv.OUTPUT_MESSAGES: output})
    t.model(agent, asks(("c1", "save", {"order": 7})))
    t.tool(agent, "save", {"order": 7}, call_id="c1")
    assert outline(t.fold()) == "model save"


def test_a_tool_named_after_approval_requests_is_no_pause(t):
    request = asks(("c1", "file_approval_request", {}))
    ended = {semconv.OUTPUT_MESSAGES: json.dumps([request]), semconv.FINISH_REASONS: ["tool_calls"]}
    agent = t.agent(attributes=ended)
    t.model(agent, request)
    t.tool(agent, "file_approval_request", call_id="c1")
    assert ending(t.fold()) == ("unknown", None)


@pytest.mark.parametrize(
    ("output", "stop"),
    [
        ("Agent stopped due to a power cut at 3 pm.", ("goal_achieved", None)),
        ("Reached max steps for today: 10,000!", ("goal_achieved", None)),
        ("Agent stopped due to iteration limit or time limit.", MAX_STEPS),
    ],
)
def test_only_a_frameworks_own_sentence_reports_its_limit(t, output, stop):
    t.span(None, {"openinference.span.kind": "AGENT", "output.value": output})
    assert ending(t.fold()) == stop


@pytest.mark.parametrize(
    ("said", "stop"),
    [
        ("My watch says I reached my max steps. Is that so?", ("goal_achieved", None)),
        ("You have reached the maximum number of iterations (3).\nBased on the information", MAX_STEPS),
    ],
)
def test_only_a_frameworks_own_prompt_announces_its_limit(t, said, stop):
    t.model(t.agent(), "Yes.", [asks(("c1", "look", {})), result("c1", "9,000"), says("user", said)])
    assert ending(t.fold()) == stop


@pytest.mark.parametrize(
    ("name", "description", "parameters", "is_builtin"),
    [
        ("transfer_to_billing", STOCK_HANDOFF, {"type": "object", "properties": {}}, True),
        ("transfer_to_billing", "Ask agent 'billing' for help", None, True),
        ("transfer_to_billing", "Handoff to billing.", {"properties": {}}, True),
        ("final_result", "The final response which ends this conversation", AMOUNT, True),
        ("final_result_Trip", "Trip: The final response which ends this conversation", AMOUNT, True),
        (
            "final_answer",
            "Provides a final answer to the given problem.",
            {"properties": {"answer": {}}},
            True,
        ),
        ("transfer_to_savings", None, None, False),
        ("transfer_to_savings", "Move money to the savings account.", AMOUNT, False),
        ("transfer_to_savings", "Handoff to savings.", AMOUNT, False),
        ("wire_to_savings", STOCK_HANDOFF, None, False),
        ("transfer_to_agent", "Put the caller through.", {"properties": {"agent_name": {}}}, False),
        ("final_result", "Publish a student's final result.", None, False),
    ],
)
def test_a_builtin_tool_is_told_by_its_stock_definition(name, description, parameters, is_builtin):
    assert registry.is_builtin_tool(name, description, parameters) is is_builtin
