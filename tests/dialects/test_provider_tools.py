"""What the provider does on its side, and operations outside the conventions, are steps too."""

import json

import pytest

from otel_trajectory.dialects.messages import read_reply
from otel_trajectory.dialects.writer import genai_message
from support.messages import says

TEXT = {"type": "text", "text": "Refunded."}
CALL = {"id": "m1", "name": "refund"}
ORDER = {"order": "A-17"}
FAILED_REFUNDS = {
    "genai": [
        {"type": "server_tool_call", **CALL, "server_tool_call": {"arguments": ORDER, "error": "Declined"}}
    ],
    "responses": [{"type": "mcp_call", **CALL, "arguments": '{"order": "A-17"}', "status": "failed"}],
    "anthropic": [
        {"type": "mcp_tool_use", **CALL, "input": ORDER},
        {"type": "mcp_tool_result", "tool_use_id": "m1", "is_error": True, "content": "Declined"},
    ],
    "vercel": [
        {
            "type": "tool-call",
            "toolCallId": "m1",
            "toolName": "refund",
            "input": ORDER,
            "providerExecuted": True,
        },
        {"type": "tool-result", "toolCallId": "m1", "output": {"type": "error-text", "value": "Declined"}},
    ],
    "pydantic-ai": [
        {"type": "tool_call", **CALL, "arguments": ORDER, "builtin": True},
        {"type": "tool_call_response", **CALL, "result": {"error": "Declined"}, "builtin": True},
    ],
}


@pytest.mark.parametrize("shape", FAILED_REFUNDS)
def test_a_hosted_call_that_failed_is_a_failed_step_before_the_reply(t, shape):
    t.model(t.agent(), {"role": "assistant", "parts": [*FAILED_REFUNDS[shape], TEXT]})
    run = t.fold()
    call, _ = run.steps
    assert (call.action.name, call.action.arguments, call.status) == ("refund", ORDER, "failed")
    assert (run.answer, run.termination.reason) == ("Refunded.", "goal_achieved")


def test_a_hosted_call_is_read_back_as_it_was_written():
    reply = read_reply({"role": "assistant", "parts": [*FAILED_REFUNDS["anthropic"], TEXT]})
    assert read_reply(genai_message(reply)) == reply


@pytest.mark.parametrize(
    ("item", "cost", "is_partial"), [("web_search", 0.01, False), ("code_interpreter", 0, True)]
)
def test_a_search_is_charged_and_a_tool_with_no_listed_fee_makes_the_cost_partial(t, item, cost, is_partial):
    t.model(
        None,
        {"role": "assistant", "parts": [{"type": f"{item}_call", "id": "h1"}, TEXT]},
        model="gpt-5",
        tokens=(800, 0),
    )
    usage = t.fold().usage
    assert (usage.cost_usd, usage.cost_partial) == (pytest.approx(0.001 + cost), is_partial)


def test_a_background_response_is_one_call_however_often_it_is_fetched(t):
    agent, same = t.agent(), {"gen_ai.response.id": "resp_1"}
    t.model(agent, None, [says("user", "Hi")], tokens=(), more=same)
    for reply in (None, "Hello.", "Hello."):
        t.model(agent, reply, tokens=(), more={**same, "gen_ai.operation.name": "fetch_response"})
    run = t.fold()
    assert (len(run.steps), run.answer, run.usage.cost_partial) == (1, "Hello.", True)


def test_memory_operations_are_steps_and_one_after_the_answer_does_not_hide_it(t):
    agent = t.agent()
    t.span(agent, {"gen_ai.operation.name": "search_memory", "gen_ai.memory.records": '[{"content": "Tea"}]'})
    t.model(agent, "Tea.")
    t.span(agent, {"gen_ai.operation.name": "update_memory", "error.type": "timeout"})
    run = t.fold()
    assert (run.steps[0].observation.content, run.steps[2].status) == ([{"content": "Tea"}], "failed")
    assert run.answer == "Tea."


def test_an_unknown_operation_is_read_by_the_model_or_the_tool_that_it_names(t):
    agent = t.agent()
    t.tool(agent, "track", more={"gen_ai.operation.name": "run_function"})
    t.model(agent, "In Leeds.", more={"gen_ai.operation.name": "think"})
    t.model(agent, model="tts-1", tokens=(), more={"gen_ai.operation.name": "tts"})
    run = t.fold()
    assert ([step.kind for step in run.steps], run.answer) == (["tool", "model", "cost"], "In Leeds.")


def test_code_that_gemini_ran_is_a_step_with_its_outcome(t):
    parts = [
        {"executableCode": {"language": "PYTHON", "code": "1 / 0"}},
        {"codeExecutionResult": {"outcome": "OUTCOME_FAILED", "output": "division by zero"}},
        {"executable_code": {"language": "PYTHON", "code": "print(2)"}, "text": None},
        {"code_execution_result": {"outcome": "OUTCOME_OK", "output": "two"}},
    ]
    t.model(t.agent(), {"role": "model", "parts": [*parts, {"text": "Two."}]})
    run = t.fold()
    seen = [(step.action.arguments["code"], step.status, step.observation.content) for step in run.steps[:-1]]
    assert (seen, run.answer) == (
        [("1 / 0", "failed", "division by zero"), ("print(2)", "ok", "two")],
        "Two.",
    )


def test_a_call_that_vercel_says_the_provider_ran_leaves_nothing_undone(t):
    call = {"toolCallId": "w1", "toolName": "web_search", "input": "{}", "providerExecuted": True}
    said = {"ai.response.toolCalls": json.dumps([call]), "ai.response.text": "Teal."}
    t.span(t.agent(), {"ai.operationId": "ai.generateText.doGenerate", **said}, scope="ai")
    run = t.fold()
    assert (run.steps[0].action.name, run.steps[0].status, run.answer) == ("web_search", "ok", "Teal.")


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"output": '{"role": "assistant", "refusal": "I cannot."}'}, "error"),
        ({"level": "ERROR", "status_message": "GraphRecursionError('Too deep')"}, "budget_exhausted"),
    ],
)
def test_a_refusal_or_a_limit_that_a_platform_only_prints_is_read(t, fields, reason):
    named = {f"langfuse.observation.{key}": value for key, value in {"type": "generation", **fields}.items()}
    t.span(t.agent(), named, scope="langfuse-sdk")
    assert t.fold().termination.reason == reason


@pytest.mark.parametrize("result", [{"exit_code": 1.0}, "Exit code: 1.0\nNo.", "No.\nExit code: 1.0"])
def test_an_exit_code_may_be_written_with_a_point(t, result):
    t.tool(t.agent(), "shell", returned=result)
    assert t.fold().steps[0].exit_code == 1
