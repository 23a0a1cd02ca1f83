"""Small sessions in the shapes that coding agents write. All their text is made up for these tests.

In each, the agent is asked to count jars, runs a command that exits with 1, has a second call refused,
and answers. Its two model calls take 2,100 tokens in, 400 of them from the cache, and give 41 out.
"""

from datetime import UTC, datetime, timedelta

TASK, ANSWER = "Count the jars.", "There are 12."
COMMAND, RISKY = {"command": "cat jars"}, {"command": "rm jars"}


def timed(entries, start=0):
    first = datetime(2026, 1, 2, 9, tzinfo=UTC) + timedelta(seconds=start)
    return [{"timestamp": (first + timedelta(seconds=n)).isoformat(), **e} for n, e in enumerate(entries)]


def claude_user(key, content, **members):
    message = {"role": "user", "content": content}
    return {"type": "user", "uuid": key, "sessionId": "s1", "message": message, **members}


def claude_reply(key, block, usage=(1000, 0, 20), **members):
    counts = dict(zip(("input_tokens", "cache_read_input_tokens", "output_tokens"), usage, strict=True))
    block = {"type": "text", "text": block} if isinstance(block, str) else block
    message = {
        "id": key,
        "role": "assistant",
        "model": "claude-sonnet-4-5",
        "content": [block],
        "usage": counts,
    }
    return {"type": "assistant", "uuid": f"{key}-line", "sessionId": "s1", "message": message, **members}


def claude_call(call_id, arguments, name="Bash"):
    return {"type": "tool_use", "id": call_id, "name": name, "input": arguments}


def claude_result(call_id, content, is_error=False, **members):
    block = {"type": "tool_result", "tool_use_id": call_id, "content": content, "is_error": is_error}
    return claude_user(f"{call_id}-line", [block], **members)


CLAUDE_CODE = timed(
    [
        {"type": "file-history-snapshot"},
        claude_user("p1", TASK),
        claude_reply("m1", claude_call("c1", COMMAND)),
        claude_result("c1", "Exit code 1\nNo such file", is_error=True),
        claude_reply("m1", claude_call("c2", RISKY)),
        claude_result("c2", "Not now.", is_error=True, toolDenialKind="user-rejected"),
        claude_reply("m2", ANSWER, (700, 400, 21)),
    ]
)


def codex_item(kind, **members):
    return {"type": "response_item", "payload": {"type": kind, **members}}


def codex_message(role, words):
    return codex_item("message", role=role, content=[{"type": "input_text", "text": words}])


def codex_event(kind, **members):
    return {"type": "event_msg", "payload": {"type": kind, **members}}


def codex_usage(total, given, cached, produced):
    last = {"input_tokens": given, "cached_input_tokens": cached, "output_tokens": produced}
    return codex_event(
        "token_count", info={"total_token_usage": {"total_tokens": total}, "last_token_usage": last}
    )


CODEX = timed(
    [
        {"type": "session_meta", "payload": {"id": "s1", "model_provider": "openai"}},
        codex_event("task_started", turn_id="p1"),
        codex_message("user", "<environment_context>/srv</environment_context>"),
        {"type": "turn_context", "payload": {"model": "gpt-5.1"}},
        codex_message("user", TASK),
        codex_item("function_call", name="exec_command", call_id="c1", arguments='{"command": "cat jars"}'),
        codex_item("function_call", name="exec_command", call_id="c2", arguments='{"command": "rm jars"}'),
        codex_item("function_call_output", call_id="c1", output="Process exited with code 1\nOutput:\n"),
        codex_item("function_call_output", call_id="c2", output="exec command rejected by user"),
        codex_usage(1020, 1000, 0, 20),
        codex_usage(1020, 1000, 0, 20),
        codex_message("assistant", ANSWER),
        codex_usage(2141, 1100, 400, 21),
        codex_event("task_complete", turn_id="p1"),
    ]
)


def gemini_reply(key, words, given, cached, produced, calls=()):
    tokens = {"input": given, "cached": cached, "output": produced - 5, "thoughts": 5}
    return {
        "id": key,
        "type": "gemini",
        "content": words,
        "model": "gemini-2.5-flash",
        "tokens": tokens,
        "toolCalls": list(calls),
    }


def gemini_call(call_id, arguments, status, **response):
    result = [{"functionResponse": {"id": call_id, "response": response}}] if response else None
    return {"id": call_id, "name": "run_shell_command", "args": arguments, "status": status, "result": result}


_SETTLED = [
    gemini_call("c1", COMMAND, "success", output="Output: none\nExit Code: 1"),
    gemini_call("c2", RISKY, "cancelled", error="[Operation Cancelled] Reason: no"),
]
GEMINI_CLI = timed(
    [
        {"sessionId": "s1", "projectHash": "ab", "kind": "main"},
        {"id": "u0", "type": "user", "content": [{"text": "<session_context>/srv</session_context>"}]},
        {"id": "p1", "type": "user", "content": [{"text": TASK}]},
        gemini_reply("m1", "", 1000, 0, 20),
        {"$set": {"lastUpdated": "later"}},
        gemini_reply("m1", "", 1000, 0, 20, _SETTLED),
        {"id": "u2", "type": "user", "content": _SETTLED[0]["result"] + _SETTLED[1]["result"]},
        gemini_reply("m2", ANSWER, 1100, 400, 21),
    ]
)


def _copilot(number, kind, data):
    return {"type": kind, "id": f"p{number}", "data": data}


_REQUESTS = [
    {"toolCallId": f"c{n}", "name": "bash", "arguments": each} for n, each in enumerate((COMMAND, RISKY), 1)
]
_COPILOT_EVENTS = [
    ("session.start", {"sessionId": "s1", "selectedModel": "gpt-4o-mini"}),
    ("user.message", {"content": TASK}),
    ("session.usage_record", {"usage": {"apiCallId": "m1", "inputTokens": 1000, "outputTokens": 20}}),
    ("assistant.message", {"apiCallId": "m1", "content": "", "toolRequests": _REQUESTS}),
    (
        "tool.execution_complete",
        {
            "toolCallId": "c1",
            "success": True,
            "result": {"content": "none"},
            "shellExecution": {"exitCode": 1},
        },
    ),
    ("permission.completed", {"toolCallId": "c2", "result": {"kind": "denied-interactively-by-user"}}),
    (
        "tool.execution_complete",
        {"toolCallId": "c2", "success": False, "error": {"code": "denied", "message": "No."}},
    ),
    (
        "session.usage_record",
        {"usage": {"apiCallId": "m2", "inputTokens": 1100, "cacheReadTokens": 400, "outputTokens": 21}},
    ),
    ("assistant.message", {"apiCallId": "m2", "content": ANSWER}),
]
COPILOT_CLI = timed(_copilot(number, *event) for number, event in enumerate(_COPILOT_EVENTS))

_USAGES = [
    {"model": "gpt-4o-mini", "response_id": "m1", "prompt_tokens": 1000, "completion_tokens": 20},
    {
        "model": "gpt-4o-mini",
        "response_id": "m2",
        "prompt_tokens": 1100,
        "cache_read_tokens": 400,
        "completion_tokens": 21,
    },
]
_ACTION = {"kind": "ActionEvent", "source": "agent", "tool_name": "terminal", "llm_response_id": "m1"}
OPENHANDS = timed(
    [
        {
            "id": "s1",
            "agent": {},
            "execution_status": "finished",
            "stats": {"usage_to_metrics": {"default": {"token_usages": _USAGES}}},
        },
        {
            "id": "p1",
            "kind": "MessageEvent",
            "source": "user",
            "llm_message": {"role": "user", "content": TASK},
        },
        _ACTION | {"tool_call_id": "c1", "action": COMMAND},
        _ACTION | {"tool_call_id": "c2", "action": RISKY},
        {
            "kind": "ObservationEvent",
            "tool_call_id": "c1",
            "observation": {"content": [{"text": "none"}], "exit_code": 1},
        },
        {
            "kind": "UserRejectObservation",
            "tool_call_id": "c2",
            "rejection_reason": "No.",
            "rejection_source": "user",
        },
        {
            "kind": "MessageEvent",
            "source": "agent",
            "llm_response_id": "m2",
            "llm_message": {"role": "assistant", "content": ANSWER},
        },
    ]
)
SESSIONS = {
    "claude-code": CLAUDE_CODE,
    "codex": CODEX,
    "gemini-cli": GEMINI_CLI,
    "github-copilot": COPILOT_CLI,
    "openhands": OPENHANDS,
}

MINI_SWE_AGENT = {
    "trajectory_format": "mini-swe-agent-1",
    "instance_id": "jars-1",
    "info": {"exit_status": "Submitted", "submission": "+12", "model_stats": {"instance_cost": 0.25}},
    "messages": [
        {"role": "system", "content": "Use a shell."},
        {"role": "user", "content": TASK},
        {"role": "assistant", "content": "First:\n```bash\ncat jars\n```"},
        {"role": "user", "content": "<returncode>1</returncode>\n<output>\nError: none\n</output>"},
        {"role": "assistant", "content": "```bash\necho done\n```"},
        {"role": "user", "content": "+12"},
    ],
}
SWE_AGENT = {
    "environment": "jars-1",
    "trajectory": [{"action": "cat jars"}],
    "info": {
        "exit_status": "submitted (exit_cost)",
        "submission": "+12",
        "model_stats": {"instance_cost": 3.0, "tokens_sent": 900, "tokens_received": 9},
    },
    "history": [
        {"role": "system", "content": "Use a shell.", "agent": "main"},
        {"role": "user", "content": "An example.", "agent": "main", "is_demo": True},
        {"role": "user", "content": TASK, "agent": "main"},
        {"role": "assistant", "content": "Look.", "action": "cat jars\n", "agent": "main"},
        {"role": "user", "content": "12", "agent": "main"},
    ],
}


def _inspect_call(refs, message):
    usage = {"input_tokens": 600, "input_tokens_cache_read": 400, "output_tokens": 20}
    output = {"choices": [{"message": message, "stop_reason": "stop"}], "usage": usage}
    return {
        "event": "model",
        "model": "openai/gpt-4o",
        "input_refs": refs,
        "config": {"temperature": 0.2},
        "output": output,
    }


_ASKS = {
    "role": "assistant",
    "content": "",
    "tool_calls": [{"id": "c1", "function": "bash", "arguments": COMMAND}],
}
_FAILED = {"error": {"type": "unknown", "message": "No jars."}}
INSPECT_SAMPLE = {
    "id": 1,
    "epoch": 1,
    "input": TASK,
    "attachments": {"a1": ANSWER},
    "scores": {"match": {"value": "I"}},
    "events_data": {
        "messages": [
            {"role": "system", "content": "Count."},
            {"role": "user", "content": TASK},
            _ASKS,
            {"role": "tool", "tool_call_id": "c1", **_FAILED},
        ]
    },
    "events": timed(
        [
            _inspect_call([[0, 2]], _ASKS),
            {"event": "tool", "id": "c1", **_FAILED},
            _inspect_call([[0, 4]], {"role": "assistant", "content": "attachment://a1"}),
            {"event": "span_begin", "type": "scorers"},
            _inspect_call([[1, 2]], {"role": "assistant", "content": "GRADE: I"}),
        ]
    ),
}
INSPECT = {"eval": {"task": "jars", "eval_id": "e1"}, "samples": [INSPECT_SAMPLE]}
