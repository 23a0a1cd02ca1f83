"""The FastAPI example, under uvicorn, with its worker in a process of its own."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import httpx

from support.agents import kinds, stop, stored
from support.recording import eventually
from support.scripted_openai import INPUT_TOKENS, ScriptedOpenAI, calls, says

EXAMPLES = Path(__file__).parents[2] / "examples"
ORDER = {"order_id": "A-17"}
SCRIPT = [
    calls(("lookup_order", ORDER)),
    says("It was damaged."),
    calls(("refund", ORDER)),
    says("It is refunded."),
]


def test_two_turns_are_two_runs_and_the_paused_one_is_finished_by_the_worker(tmp_path):
    with ScriptedOpenAI(SCRIPT) as api, socket.create_server(("127.0.0.1", 0)) as listener:
        options = {"cwd": tmp_path, "env": os.environ | api.environment | {"PYTHONPATH": str(EXAMPLES)}}
        serve = [sys.executable, "-m", "uvicorn", "support_agent:app", "--fd", str(listener.fileno())]
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        with (
            subprocess.Popen(serve, pass_fds=[listener.fileno()], **options) as server,
            httpx.Client(base_url=url, trust_env=False, timeout=120) as client,
        ):
            try:
                first = client.post("/chats/7", params={"message": "Where is A-17?"})
                second = client.post("/chats/7", params={"message": "Refund it."})
                run_id = second.headers["Run-Id"]
                eventually(lambda: stop(stored(run_id)) == ("interrupted", "awaiting_approval"))
                client.post(f"/approvals/{run_id}", params={"by": "ops"}).raise_for_status()
            finally:
                server.terminate()
        worker = subprocess.run(
            [sys.executable, "-m", "support_agent"], capture_output=True, text=True, **options
        )

    assert (first.text, worker.stdout, worker.stderr) == ("It was damaged.", "It is refunded.\n", "")
    asked = stored(first.headers["Run-Id"])
    assert (kinds(asked), asked.answer) == (["model", "tool", "model"], "It was damaged.")

    run = stored(run_id)
    assert (run.goal.task, run.conversation_id, run.agent) == ("Refund it.", "7", "support")
    assert run.goal.history[0].content == "Where is A-17?" and run.goal.system_prompt.startswith("Help")
    assert [stop(attempt) for attempt in run.attempts] == [
        ("interrupted", "awaiting_approval"),
        ("goal_achieved", None),
    ]
    assert kinds(run) == ["model", "approval", "approval", "tool", "model"]
    assert (run.steps[3].status, run.steps[3].action.irreversible) == ("ok", True)
    assert (run.answer, run.usage.input_tokens, run.gaps) == ("It is refunded.", 2 * INPUT_TOKENS, [])
