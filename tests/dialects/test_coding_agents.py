"""Coding agents' events make a run, alone or beside their spans."""

import json

import pytest

from otel_trajectory.dialects.reader import Reader
from otel_trajectory.folding.fold import fold_records
from otel_trajectory.folding.membership import by_run
from otel_trajectory.model.span import Batch, Log
from otel_trajectory.settings import Settings
from support.spans import nanoseconds

CLAUDE_SPANS = "com.anthropic.claude_code.tracing"


def log(t, scope, name, at, within=None, **attributes):
    named = {key.replace("__", "."): value for key, value in attributes.items()}
    ids = (within.trace_id, within.span_id) if within else (None, None)
    t.logs.append(Log(*ids, nanoseconds(at), "", None, {"event.name": name, **named}, scope=scope))


def claude(t, name, at, within=None, **attributes):
    log(
        t,
        "com.anthropic.claude_code.events",
        name,
        at,
        within,
        prompt__id="p1",
        session__id="s",
        **attributes,
    )


def claude_call(t, at, request_id, said=None, source="sdk", within=None):
    common = {"request_id": request_id, "query_source": source, "model": "claude-sonnet-4-5"}
    claude(t, "api_request", at, within, input_tokens=100, output_tokens=10, duration_ms=500, **common)
    if said:
        claude(t, "assistant_response", at, within, response=said, **common)


def codex(t, name, at, within=None, **attributes):
    log(
        t,
        "codex_otel.log_only",
        f"codex.{name}",
        at,
        within,
        conversation__id="c",
        model="gpt-5",
        **attributes,
    )


def codex_call(t, at):
    codex(t, "api_request", at, duration_ms="200", http__response__status_code=200)
    codex(t, "sse_event", at + 0.5, input_token_count="100", output_token_count="10")


def outline(run):
    def word(step):
        name = step.action.name if getattr(step, "action", None) else getattr(step, "decision", step.kind)
        inner = f"[{outline(step.run)}]" if step.kind == "delegation" else ""
        return name + ("" if step.status == "ok" else f":{step.status}") + inner

    return " ".join(map(word, run.steps))


def test_a_run_of_events_goes_on_until_it_answers_or_falls_silent(t):
    claude(t, "user_prompt", 0, prompt="Count the jars.")
    assert t.fold() is None
    claude_call(t, 1, "r1", "Looking.")
    claude(t, "tool_decision", 2, tool_name="Bash", tool_use_id="u1", decision="accept", source="config")
    assert (outline(t.fold(after=3)), t.fold(after=3).termination) == ("model Bash:unfinished", None)
    claude(t, "tool_result", 3, tool_name="Bash", tool_use_id="u1", success="true")
    assert t.fold(after=3600).termination.reason == "unknown"
    claude_call(t, 5, "r2", "Twelve.")
    assert (outline(t.fold()), t.fold().answer, t.fold().conversation_id) == (
        "model Bash model",
        "Twelve.",
        "s",
    )


@pytest.mark.parametrize(
    ("decision", "steps"),
    [("accept", "model granted Bash model"), ("reject", "model denied Bash:not_run model")],
)
def test_a_persons_decision_is_an_approval_before_its_call(t, decision, steps):
    claude_call(t, 1, "r1")
    claude(
        t, "tool_decision", 2, tool_name="Bash", tool_use_id="u1", decision=decision, source="user_temporary"
    )
    if decision == "accept":
        claude(t, "tool_result", 3, tool_name="Bash", tool_use_id="u1", success="true", duration_ms=900)
    claude_call(t, 5, "r2", "Done.")
    assert outline(t.fold()) == steps


def test_a_subagents_events_and_a_chores_are_not_the_main_agents(t):
    claude(t, "user_prompt", 0, prompt="<REDACTED>")
    claude_call(t, 1, "r1")
    claude_call(t, 3, "r2", source="agent:builtin:Explore")
    claude(t, "tool_result", 4, tool_name="Grep", tool_use_id="u2", success="false", request_id="r2")
    claude_call(t, 5, "r3", "None found.", source="agent:builtin:Explore")
    given = json.dumps({"subagent_type": "Explore"})
    claude(
        t,
        "tool_result",
        6,
        tool_name="Agent",
        tool_use_id="u1",
        duration_ms=4500,
        tool_input=given,
        success="true",
    )
    claude(t, "compaction", 7, pre_tokens=9000, post_tokens=800)
    claude_call(t, 8, "r4", "There are none.")
    claude_call(t, 9, "r5", "Jar search", source="generate_session_title")
    run = t.fold()
    assert outline(run) == "model Agent[model Grep:failed model] event model delegation[model]"
    assert (run.goal.task, run.answer, run.usage.input_tokens) == (None, "There are none.", 500)


def test_a_failed_request_ends_a_run_of_events(t):
    claude(t, "api_error", 1, error="Overloaded", status_code=529, model="claude-sonnet-4-5")
    assert (outline(t.fold()), t.fold().termination.reason) == ("model:failed", "error")


@pytest.mark.parametrize(
    ("child", "fields", "status"),
    [
        ("execution", {"success": False, "error": "Boom"}, "failed"),
        ("blocked_on_user", {"decision": "reject"}, "not_run"),
    ],
)
def test_a_tools_outcome_is_read_from_its_child_span_even_with_no_id(t, child, fields, status):
    turn = t.span(None, name="claude_code.interaction", scope=CLAUDE_SPANS)
    tool = t.span(turn, {"tool_name": "Bash"}, name="claude_code.tool", scope=CLAUDE_SPANS)
    t.span(tool, fields, name=f"claude_code.tool.{child}", scope=CLAUDE_SPANS)
    assert outline(t.fold()) == ("denied " if status == "not_run" else "") + f"Bash:{status}"


def test_codex_events_alone_make_a_run_of_each_prompt(t):
    codex(t, "user_prompt", 0, prompt="Count the jars.")
    codex(t, "api_request", 0.5, http__response__status_code=500, error__message="Try again")
    codex_call(t, 1)
    output = "Process exited with code 1\nOutput:\nError: no such file"
    codex(t, "tool_result", 3, tool_name="exec_command", call_id="c1", success="true", output=output)
    codex_call(t, 4)
    codex(t, "user_prompt", 10, prompt="And now?")
    codex_call(t, 11)
    reader = Reader(Settings())
    in_batches = [record for each in t.logs for record in reader.records(Batch(logs=[each]))]
    for records in in_batches, Reader(Settings()).records(Batch(logs=t.logs[::-1])):
        runs = [
            fold_records(run_id, members, now=nanoseconds(3600), settings=Settings())
            for run_id, members in by_run(records, {}).items()
        ]
        assert sorted(
            (r.goal.task, outline(r), r.usage.input_tokens, r.termination.reason) for r in runs
        ) == [
            ("And now?", "model", 100, "goal_achieved"),
            ("Count the jars.", "model:failed model exec_command model", 200, "goal_achieved"),
        ]


def test_a_codex_turn_gives_its_compaction_the_usage_that_is_left_over(t):
    usage = {"codex.turn.token_usage.input_tokens": 900, "codex.turn.token_usage.output_tokens": 90}
    turn = t.span(None, usage, name="session_task.turn", scope="codex_exec", at=0, lasts=9)
    t.span(turn, name="codex.compaction", scope="codex_exec", at=1, lasts=2)
    codex(t, "api_request", 2, turn)
    codex(t, "api_request", 4, turn)
    counted = {"gen_ai.usage.input_tokens": 100, "gen_ai.usage.output_tokens": 10}
    t.span(turn, counted, name="handle_responses", scope="codex_exec", at=5, lasts=0)
    run = t.fold()
    assert [step.usage.input_tokens for step in run.steps[1:]] == [800, 100]
    assert (run.steps[0].name, run.termination.reason) == ("compaction", "goal_achieved")


def test_a_gemini_call_that_the_user_rejects_is_not_run(t):
    asked = {"functionCall": {"name": "write_file", "args": {"path": "a"}, "id": "write_file__1"}}
    chunks = [
        {"candidates": [{"content": {"parts": [part]}}]}
        for part in ({"text": "I wi"}, {"text": "ll."}, asked)
    ]
    common = {"prompt_id": "s########0", "model": "gemini-2.5-flash"}
    log(
        t,
        "gemini-cli",
        "gemini_cli.api_response",
        1,
        response_text=json.dumps(chunks),
        input_token_count=9,
        **common,
    )
    rejected = {"function_name": "write_file", "function_args": '{"path": "a"}', "success": False}
    log(t, "gemini-cli", "gemini_cli.tool_call", 2, decision="reject", **rejected, **common)
    assert (outline(t.fold()), t.fold().steps[0].message) == ("model denied write_file:not_run", "I will.")


def test_an_openhands_action_that_was_rejected_is_not_run(t):
    result = {
        "role": "tool",
        "tool_call_id": "c1",
        "content": [{"type": "text", "text": "Action rejected: No."}],
    }
    attributes = {
        "lmnr.span.type": "TOOL",
        "lmnr.span.input": json.dumps({"tool_input": {"command": "ls", "kind": "TerminalAction"}}),
        "lmnr.span.output": json.dumps(result),
    }
    t.span(t.agent(), attributes, name="TerminalAction", scope="lmnr.tracer")
    refusal, step = t.fold().steps
    assert (refusal.decision, step.status, step.action.arguments) == ("denied", "not_run", {"command": "ls"})


@pytest.mark.parametrize(("refuses", "reason"), [(False, "goal_achieved"), (True, "error")])
def test_events_with_no_reply_end_as_their_last_call_did_once_they_fall_silent(t, refuses, reason):
    claude_call(t, 1, "r1")
    assert t.fold(after=1).termination is None
    if refuses:
        claude(t, "api_refusal", 1, request_id="r1")
    assert (outline(t.fold()), t.fold(after=3600).termination.reason) == ("model", reason)


@pytest.mark.parametrize(
    ("stated", "reason"),
    [("MAX_TOKENS", "budget_exhausted"), ("RECITATION", "error"), ("MALFORMED_FUNCTION_CALL", "error")],
)
def test_a_gemini_reply_that_was_stopped_is_no_success(t, stated, reason):
    chunks = [{"candidates": [{"content": {"parts": [{"text": "I wi"}]}, "finishReason": stated}]}]
    log(t, "gemini-cli", "gemini_cli.api_response", 1, response_text=json.dumps(chunks), prompt_id="p")
    assert t.fold().termination.reason == reason


def test_the_agent_sdk_states_its_limit_and_a_sub_agents_task_and_answer(t):
    kind, scope = "openinference.span.kind", "openinference.instrumentation.claude_agent_sdk"
    query = t.span(None, {kind: "AGENT", "input.value": "Count."}, scope=scope)
    query.status, query.status_message = "error", "Result error: error_max_turns"
    call = {"input.value": '{"prompt": "Look."}', "output.value": '{"agentId": "a", "content": "Nine."}'}
    tool = t.span(query, {kind: "TOOL", "tool.name": "Agent", **call}, scope=scope)
    t.span(t.span(tool, {kind: "AGENT"}, scope=scope), {kind: "TOOL", "tool.name": "Bash"}, scope=scope)
    run = t.fold()
    assert (run.steps[0].run.goal.task, run.steps[0].run.answer) == ("Look.", "Nine.")
    assert run.termination.cause == "max_steps"
