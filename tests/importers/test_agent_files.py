"""The files that coding agents and evaluation harnesses keep are read as the runs that happened."""

import io
import json
import zipfile

import pytest
import zstandard

import otel_trajectory as trajectory
from otel_trajectory.importers.agents import context, lines
from otel_trajectory.importers.files import read_file
from support.agent_files import (
    ANSWER,
    CLAUDE_CODE,
    CODEX,
    COMMAND,
    GEMINI_CLI,
    INSPECT,
    INSPECT_SAMPLE,
    MINI_SWE_AGENT,
    OPENHANDS,
    RISKY,
    SESSIONS,
    SWE_AGENT,
    TASK,
    claude_call,
    claude_reply,
    claude_result,
    claude_user,
    codex_event,
    codex_item,
    codex_message,
    codex_usage,
    timed,
)
from support.imported_runs import records_in, run_of, runs_of
from support.span_files import json_lines, read_all

each_agent = pytest.mark.parametrize("agent", SESSIONS)


def kinds(run):
    return [step.kind for step in run.steps]


def sent_to(run, step):
    return [turn.content for turn in run.input_of(step).messages]


def stored():
    with trajectory.open_store() as store:
        return list(store.find())


@each_agent
def test_a_prompt_is_a_run_with_its_exit_codes_decisions_and_cost(agent):
    run = run_of(json_lines(*SESSIONS[agent]))
    assert (run.agent, run.run_id, run.conversation_id) == (agent, "s1-p1", "s1")
    assert (run.goal.task, run.answer, run.termination.reason, run.gaps) == (
        TASK,
        ANSWER,
        "goal_achieved",
        [],
    )
    assert kinds(run) == ["model", "tool", "approval", "tool", "model"]
    _, ran, decision, refused, last = run.steps
    assert (ran.action.arguments, ran.exit_code) == (COMMAND, 1)
    assert ran.status == ("failed" if agent == "claude-code" else "ok")  # only it marks such a call an error
    assert (decision.decision, refused.action.arguments, refused.status) == ("denied", RISKY, "not_run")
    assert (run.usage.input_tokens, run.usage.cached_input_tokens, run.usage.output_tokens) == (2100, 400, 41)
    assert run.usage.cost_usd > 0
    assert [turn.role for turn in run.input_of(last).messages][-4:] == ["user", "assistant", "tool", "tool"]


@each_agent
def test_a_file_that_is_read_as_it_grows_ends_as_one_that_is_read_whole(agent):
    entries = SESSIONS[agent]
    stages = [json_lines(*entries[:length]) for length in range(2, len(entries) + 1)]
    assert run_of(*stages).model_dump() == run_of(stages[-1]).model_dump()


def test_a_run_that_stops_in_mid_turn_has_not_ended_well():
    assert run_of(json_lines(*CLAUDE_CODE[:4])).termination.cause == "abandoned"


def claude_turns(count, start=100):
    turns = [
        (claude_user(f"q{n}", f"Question {n}"), claude_reply(f"a{n}", f"Answer {n}")) for n in range(count)
    ]
    return timed([entry for turn in turns for entry in turn], start)


def test_ingesting_a_grown_file_stores_only_its_new_runs(cli, tmp_path, monkeypatch):
    def chunks():
        with trajectory.open_store() as store:
            return {run_id: len(some) for run_id, some in store.chunks(run.run_id for run in store.find())}

    file = tmp_path / "s1.jsonl"
    for turns, items in ((4, 5), (6, 7)):
        monkeypatch.setattr("otel_trajectory.ingest.files.COMMIT_ITEMS", items)
        file.write_text(json_lines(*claude_turns(turns)))
        cli("ingest", file)
    assert chunks() == {f"s1-q{n}": 1 for n in range(6)}


def test_a_run_has_the_turns_before_it_up_to_a_limit_past_which_it_has_a_gap():
    runs = runs_of(json_lines(*claude_turns(context.EARLIER_RUNS + 2)))
    assert [turn.content for turn in runs[1].goal.history] == ["Question 0", "Answer 0"]
    assert [len(run.goal.history) for run in runs[-2:]] == [2 * context.EARLIER_RUNS] * 2
    assert [[gap.kind for gap in run.gaps] for run in runs[-2:]] == [[], ["missing_history"]]


def test_one_long_run_comes_in_pieces_and_grows_no_faster_than_its_file(monkeypatch):
    def transcript(rounds):
        calls = [
            (claude_reply(f"m{n}", claude_call(f"c{n}", COMMAND)), claude_result(f"c{n}", "12"))
            for n in range(rounds)
        ]
        return json_lines(*timed([claude_user("p1", TASK), *(entry for call in calls for entry in call)]))

    assert len(repr(records_in(transcript(200)))) < 10.5 * len(repr(records_in(transcript(20))))
    monkeypatch.setattr(lines, "PIECE_BYTES", 5000)
    assert max(len(batch.records) for batch in read_file(io.BytesIO(transcript(200).encode()))) < 30


@pytest.mark.parametrize(
    ("last", "stop"),
    [
        (
            {"type": "attachment", "attachment": {"type": "max_turns_reached"}},
            ("budget_exhausted", "max_steps"),
        ),
        (
            claude_user("u", [{"type": "text", "text": "[Request interrupted by user]"}]),
            ("interrupted", "cancelled"),
        ),
        (claude_reply("e", "API Error: 400", isApiErrorMessage=True), ("error", None)),
    ],
)
def test_claude_code_says_why_it_stopped(last, stop):
    run = run_of(json_lines(*timed([*CLAUDE_CODE[:4], last])))
    assert (run.termination.reason, run.termination.cause, run.answer) == (*stop, None)


def test_a_command_is_a_run_only_if_the_model_answers_it():
    def command(key, name):
        return claude_user(key, f"<command-name>{name}</command-name>\n<command-args>jars</command-args>")

    local = [command("k1", "/cost"), claude_user("k2", "<local-command-stdout>$1</local-command-stdout>")]
    entries = [
        *local,
        command("k3", "/review"),
        claude_user("k4", "Review well.", isMeta=True),
        claude_reply("m", "Fine."),
    ]
    run = run_of(json_lines(*timed(entries)))
    assert (run.goal.task, run.answer) == ("/review jars", "Fine.")
    assert "Review well." in sent_to(run, 1)


def test_after_a_compaction_the_model_was_sent_the_summary():
    compaction = [
        {"type": "system", "subtype": "compact_boundary", "compactMetadata": {"trigger": "auto"}},
        claude_user("u", "Summary", isCompactSummary=True),
    ]
    run = run_of(json_lines(*timed([*CLAUDE_CODE[:4], *compaction]), CLAUDE_CODE[-1]))
    assert (run.goal.task, run.steps[-2].name, sent_to(run, run.steps[-1])) == (
        TASK,
        "compaction",
        ["Summary"],
    )
    assert [gap.kind for gap in run.gaps] == ["no_usage"]


CALLER = timed(
    [
        claude_user("p1", TASK),
        claude_reply("m1", claude_call("c1", {"prompt": "Look."}, "Agent")),
        claude_result("c1", "12", toolUseResult={"agentId": "a1"}) | {"timestamp": "2026-01-02T09:00:09Z"},
        claude_reply("m2", ANSWER),
    ]
)
SUB_AGENT = timed(
    [
        e | {"isSidechain": True, "agentId": "a1"}
        for e in (claude_user("s", "Look."), claude_reply("m3", "12"))
    ],
    2,
)


@pytest.mark.parametrize("order", [1, -1])
def test_a_sub_agents_file_joins_its_callers_run_whichever_is_ingested_first(cli, order):
    for entries in [CALLER, SUB_AGENT][::order]:
        cli("ingest", input=json_lines(*entries))
        stored()
    (run,) = stored()
    assert kinds(run) == ["model", "delegation", "model"]
    assert (run.steps[1].run.goal.task, run.steps[1].run.answer, run.usage.input_tokens) == (
        "Look.",
        "12",
        3000,
    )
    assert run.gaps == []


def test_a_sub_agent_whose_file_was_not_ingested_is_a_gap():
    assert [gap.kind for gap in run_of(json_lines(*CALLER)).gaps] == ["missing_sub_run"]


def test_naming_a_transcript_takes_its_sub_agents_too(cli, tmp_path):
    (folder := tmp_path / "s1" / "subagents").mkdir(parents=True)
    (folder / "agent-a1.jsonl").write_text(json_lines(*SUB_AGENT))
    (folder / "agent-a1.meta.json").write_text('{"agentType": "Explore"}')
    (tmp_path / "s1.jsonl").write_text(json_lines(*CALLER))
    assert cli("ingest", tmp_path / "s1.jsonl").stdout.endswith("from 2 files (Claude Code).\n")
    assert [kinds(run) for run in stored()] == [["model", "delegation", "model"]]


def streamed(entry):
    return {("session_id" if name == "sessionId" else name): value for name, value in entry.items()}


def stream_result(given, in_session, cost, **members):
    totals = {"claude-sonnet-4-5": {"inputTokens": in_session, "outputTokens": in_session // 20}}
    usage = {"input_tokens": given, "output_tokens": given // 20}
    return {
        "type": "result",
        "subtype": "success",
        "sessionId": "s1",
        "result": ANSWER,
        "usage": usage,
        "modelUsage": totals,
        "total_cost_usd": cost,
        **members,
    }


def test_a_streams_totals_are_those_of_its_results_each_counted_once():
    inside = {"parent_tool_use_id": "c1"}
    entries = [
        CALLER[1],
        claude_user("s", "Look.", **inside),
        claude_reply("m3", "12", **inside),
        claude_result("c1", "12"),
        claude_reply("m2", ANSWER),
        stream_result(2000, 3000, 0.5),
        claude_reply("m4", claude_call("c2", COMMAND)),
        stream_result(1000, 4000, 0.75, subtype="error_max_turns", result=None),
    ]
    first, second = runs_of(json_lines(*timed(map(streamed, entries), 1)))
    assert (kinds(first), first.answer) == (["model", "delegation", "model"], ANSWER)
    assert [(r.usage.input_tokens, r.usage.output_tokens, r.usage.cost_usd) for r in (first, second)] == [
        (3000, 150, 0.5),
        (1000, 50, 0.25),
    ]
    assert second.termination.cause == "max_steps"


def test_a_resumed_stream_is_not_charged_for_what_came_before_it():
    run = run_of(json_lines(*map(streamed, [claude_reply("m", ANSWER), stream_result(1000, 9000, 5.0)])))
    assert (run.usage.input_tokens, run.usage.cost_usd) == (1000, pytest.approx(0.00375))


def test_older_rollouts_count_a_reply_before_they_write_it_and_mark_no_turns():
    turn = [
        codex_message("user", TASK),
        codex_usage(1, 10, 0, 1),
        *CODEX[5:6],
        CODEX[7],
        codex_usage(2, 20, 0, 2),
        CODEX[11],
    ]
    again = [codex_message("user", "Again."), codex_usage(3, 30, 0, 3), codex_message("assistant", "Same.")]
    runs = runs_of(
        json_lines(*[{"type": e["type"], "payload": e["payload"]} for e in (CODEX[0], *turn, *again)])
    )
    usages = [[step.usage.input_tokens for step in run.steps if step.kind == "model"] for run in runs]
    assert (usages, [run.answer for run in runs]) == ([[10, 20], [30]], [ANSWER, "Same."])


@pytest.mark.parametrize(
    ("last", "reason"),
    [
        (codex_event("task_complete", error={"message": "Refused."}), "error"),
        (codex_event("turn_aborted"), "interrupted"),
    ],
)
def test_codex_says_why_it_stopped(last, reason):
    assert run_of(json_lines(*CODEX[:10], last)).termination.reason == reason


def test_a_codex_sub_agent_is_not_charged_for_the_history_that_it_was_forked_with():
    spawn = [
        codex_item("function_call", name="spawn_agent", call_id="c1", arguments="{}"),
        codex_item("function_call_output", call_id="c1", output='{"agent_id": "t2"}'),
    ]
    meta = {
        "id": "t2",
        "source": {"subagent": {"thread_spawn": {"parent_thread_id": "s1"}}},
        "subagent_history_start_ordinal": 3,
    }
    own = [codex_message("user", "Look."), codex_message("assistant", "12"), codex_usage(9, 7, 0, 1)]
    child = [{"type": "session_meta", "payload": meta}, CODEX[11], CODEX[9], *own]
    numbered = timed(
        [{"type": e["type"], "payload": e["payload"], "ordinal": n} for n, e in enumerate(child)], 5
    )
    run = run_of(json_lines(*numbered), json_lines(*CODEX[:5], *spawn, *CODEX[9:]))
    assert (run.steps[1].run.goal.task, kinds(run.steps[1].run), run.usage.input_tokens) == (
        "Look.",
        ["model"],
        2107,
    )


def test_a_gemini_chat_that_is_one_document_gives_the_same_run():
    messages = list({entry["id"]: entry for entry in GEMINI_CLI if "id" in entry}.values())
    assert run_of(json.dumps(GEMINI_CLI[0] | {"messages": messages}, indent=2)) == run_of(
        json_lines(*GEMINI_CLI)
    )


@pytest.mark.parametrize("named", ["", "events", "base_state.json"])
def test_an_openhands_conversation_is_a_folder(cli, tmp_path, named):
    (events := tmp_path / "s1" / "events").mkdir(parents=True)
    (events.parent / "base_state.json").write_text(json.dumps(OPENHANDS[0]))
    for number, event in enumerate(OPENHANDS[1:]):
        (events / f"event-{number:05}-x.json").write_text(json.dumps(event))
    assert cli("ingest", events.parent / named).stdout.endswith("from 1 file (OpenHands).\n")
    assert [(run.answer, run.usage.input_tokens) for run in stored()] == [(ANSWER, 2100)]


def test_a_damaged_line_costs_only_itself():
    text = json_lines(*CLAUDE_CODE[:2]) + '{"type": "user", "mess\n' + json_lines(*CLAUDE_CODE[2:])
    assert (read_all(text).rejected, run_of(text).answer) == (["line 3: cut off"], ANSWER)


def test_mini_swe_agent_has_commands_in_its_replies_and_submits_its_answer():
    run = run_of(MINI_SWE_AGENT | {"resolved": False})
    calls = [
        (step.action.arguments, step.exit_code, step.status) for step in run.steps if step.kind == "tool"
    ]
    assert calls == [(COMMAND, 1, "ok"), ({"command": "echo done"}, None, "ok")]
    assert (run.answer, run.termination.reason, run.usage.cost_usd) == ("+12", "goal_achieved", 0.25)
    assert (run.labels, run.attributes) == ({"outcome": "fail"}, {"instance_id": "jars-1", "resolved": False})


@pytest.mark.parametrize(
    ("status", "reason"), [("LimitsExceeded", "budget_exhausted"), ("APIError", "error")]
)
def test_mini_swe_agent_says_why_it_stopped(status, reason):
    messages = [*MINI_SWE_AGENT["messages"][:4], {"role": "exit", "content": "Stopped."}]
    run = run_of(MINI_SWE_AGENT | {"info": {"exit_status": status}, "messages": messages})
    assert (run.termination.reason, run.answer, kinds(run)) == (reason, None, ["model", "tool"])


def test_swe_agent_has_a_task_after_its_demonstration_and_totals_of_its_own():
    run = run_of(SWE_AGENT)
    assert (run.goal.task, run.steps[1].action.arguments, run.steps[1].observation.content) == (
        TASK,
        COMMAND,
        "12",
    )
    assert (run.termination.cause, run.usage.input_tokens, run.usage.cost_usd) == ("max_cost", 900, 3.0)


def test_two_swe_agent_runs_that_begin_alike_are_not_interleaved():
    other = json.loads(json.dumps(MINI_SWE_AGENT).replace("echo done", "echo other"))
    run = run_of(MINI_SWE_AGENT, other)
    assert [sum(step.attempt == number for step in run.steps) for number in (1, 2)] == [4, 4]


def inspect_archive(method):
    file = io.BytesIO()
    with zipfile.ZipFile(
        file, "w", zipfile.ZIP_DEFLATED if method == "deflate" else zipfile.ZIP_STORED
    ) as archive:
        for name, value in (
            ("_journal/start.json", {"eval": INSPECT["eval"]}),
            ("samples/1_epoch_1.json", INSPECT_SAMPLE),
        ):
            data = json.dumps(value).encode()
            archive.writestr(name, zstandard.compress(data) if method == "zstd" else data)
            archive.getinfo(name).compress_type = 93 if method == "zstd" else zipfile.ZIP_DEFLATED
    return file.getvalue()


@pytest.mark.parametrize(
    "log", [INSPECT, inspect_archive("deflate"), inspect_archive("zstd")], ids=["json", "deflate", "zstd"]
)
def test_an_inspect_sample_is_a_run_with_its_scores_and_without_its_grader(log):
    run = run_of(log)
    assert (run.goal.task, run.goal.system_prompt, run.answer) == (TASK, "Count.", ANSWER)
    assert [(step.kind, step.status) for step in run.steps] == [
        ("model", "ok"),
        ("tool", "failed"),
        ("model", "ok"),
    ]
    assert (run.usage.input_tokens, run.labels) == (2000, {"match": "I", "outcome": "fail"})
    assert (sent_to(run, 3), run.input_of(3).parameters) == ([TASK, None, "No jars."], {"temperature": 0.2})


def test_an_inspect_sample_says_which_limit_it_met():
    log = INSPECT | {"samples": [INSPECT_SAMPLE | {"limit": {"type": "token"}}]}
    assert run_of(log).termination.cause == "max_tokens"


def test_the_files_of_different_agents_may_come_end_to_end():
    text = "".join(json_lines(*entries).replace('"s1"', f'"{name}"') for name, entries in SESSIONS.items())
    assert {run.agent: run.answer for run in runs_of(text)} == dict.fromkeys(SESSIONS, ANSWER)


def test_a_codex_turn_that_begins_with_a_compaction_still_has_its_prompt_as_its_task():
    compaction = [codex_usage(5, 5000, 0, 9), {"type": "compacted", "payload": {"message": "Summary"}}]
    run = run_of(json_lines(*CODEX[:2], *compaction, *CODEX[2:]))
    assert (run.goal.task, run.answer, run.usage.input_tokens) == (TASK, ANSWER, 7100)


def test_codexs_own_words_for_a_failed_tool_are_a_failure():
    output = codex_item("function_call_output", call_id="c1", output="apply_patch verification failed: no")
    assert run_of(json_lines(*CODEX[:6], output, *CODEX[9:])).steps[1].status == "failed"


@pytest.mark.parametrize(("before", "reason"), [(7, "error"), (8, "goal_achieved")])
def test_an_error_in_a_gemini_chat_ends_the_run_unless_it_has_answered(before, reason):
    error = {"id": "e", "type": "error", "content": "Quota exceeded."}
    assert run_of(json_lines(*GEMINI_CLI[:before], error)).termination.reason == reason


SEARCH = {"type": "server_tool_use", "id": "w", "name": "web_search", "input": {"query": "jars"}}
FOUND = {
    "type": "web_search_tool_result",
    "tool_use_id": "w",
    "content": {"type": "web_search_tool_result_error", "error_code": "unavailable"},
}
SAID = {"type": "text", "text": ANSWER}


@pytest.mark.parametrize(
    ("log", "status"),
    [
        (
            json_lines(
                *timed(
                    [claude_user("p1", TASK), *(claude_reply("m", block) for block in (SEARCH, FOUND, SAID))]
                )
            ),
            "failed",
        ),
        (
            json_lines(
                *CODEX[:5],
                codex_item("web_search_call", status="completed", action={"query": "jars"}),
                *CODEX[11:],
            ),
            "ok",
        ),
        (
            [{"role": "user", "content": TASK}, {"role": "assistant", "content": [SEARCH, FOUND, SAID]}],
            "failed",
        ),
    ],
    ids=["claude code", "codex", "chat log"],
)
def test_a_tool_that_the_provider_ran_is_a_step(log, status):
    run = run_of(log)
    calls = [
        (step.action.name, step.action.arguments, step.status) for step in run.steps if step.kind == "tool"
    ]
    assert (calls, run.answer) == ([("web_search", {"query": "jars"}, status)], ANSWER)


def test_each_turn_of_codex_exec_is_a_run_with_its_own_usage():
    def turn(*items, **usage):
        done = ({"type": "item.completed", "item": {"id": f"i{n}", **item}} for n, item in enumerate(items))
        end = {"type": "turn.completed", "usage": usage} if usage else {"type": "turn.failed"}
        return [{"type": "thread.started", "thread_id": "s1"}, {"type": "turn.started"}, *done, end]

    ran = {"type": "command_execution", "command": "ls", "exit_code": 1.0, "status": "failed"}
    declined = {"type": "file_change", "changes": [], "status": "declined"}
    said = {"type": "agent_message", "text": ANSWER}
    turns = turn(ran, declined, said, input_tokens=900, output_tokens=9)
    turns += turn(said, input_tokens=1000, output_tokens=10) + turn(ran)
    runs = {(run.usage.input_tokens, run.termination.reason): run for run in runs_of(json_lines(*turns))}
    assert runs.keys() == {(900, "goal_achieved"), (100, "goal_achieved"), (None, "error")}
    first = runs[900, "goal_achieved"]
    calls = [(step.action.name, step.status, step.exit_code) for step in first.steps if step.kind == "tool"]
    assert (calls, first.answer) == ([("exec_command", "ok", 1), ("apply_patch", "not_run", None)], ANSWER)


@pytest.mark.parametrize(
    ("last", "ending"),
    [
        ({"action": "finish", "args": {"final_thought": ANSWER}}, ("goal_achieved", ANSWER)),
        (
            {
                "observation": "agent_state_changed",
                "extras": {"agent_state": "error", "reason": "Agent reached maximum iteration."},
            },
            ("budget_exhausted", None),
        ),
    ],
)
def test_a_trajectory_of_openhands_from_before_its_sdk_is_read(last, ending):
    calls = [{"id": key, "function": {"name": "execute_bash", "arguments": "{}"}} for key in "ab"]
    response = {
        "id": "r1",
        "choices": [{"message": {"role": "assistant", "tool_calls": calls}}],
        "usage": {"prompt_tokens": 900, "completion_tokens": 9},
    }
    asked = [
        {"action": "run", "args": {}, "tool_call_metadata": {"tool_call_id": key, "model_response": response}}
        for key in "ab"
    ]
    events = [
        {"source": "user", "action": "message", "args": {"content": TASK}},
        asked[0],
        {"observation": "run", "cause": 1.0, "content": "No.", "extras": {"metadata": {"exit_code": 1}}},
        asked[1],
        {"observation": "user_rejected", "cause": "3", "content": "Rejected.", "extras": {}},
        last,
    ]
    run = run_of(json.dumps(timed({"id": n, "source": "agent", **each} for n, each in enumerate(events))))
    seen = [(step.action.name, step.status, step.exit_code) for step in run.steps if step.kind == "tool"]
    assert seen == [("execute_bash", "ok", 1), ("execute_bash", "not_run", None)]
    assert (run.goal.task, run.usage.input_tokens, (run.termination.reason, run.answer)) == (
        TASK,
        900,
        ending,
    )
