"""A live pydantic-ai agent, recorded by its own instrumentation, is killed and then resumed."""

import json
import os

import pytest
from genai_prices import Usage, calc_price

from support.agents import stored
from support.recording import eventually, run_python, start_python
from support.scripted_openai import INPUT_TOKENS, OUTPUT_TOKENS, ScriptedOpenAI, calls, says

AGENT = """
    from pathlib import Path
    from pydantic_ai import Agent, RunContext
    from pydantic_ai.messages import ModelMessagesTypeAdapter

    trajectory.install()
    Agent.instrument_all()
    agent, checkpoint = Agent("openai-chat:gpt-4o", name="reader"), Path("checkpoint.json")
    is_resumed = checkpoint.exists()

    @agent.tool
    def read_page(context: RunContext, page: int) -> str:
        checkpoint.write_bytes(ModelMessagesTypeAdapter.dump_json(context.messages))
        if page == 6 and not is_resumed:
            print("at step 12", flush=True)
            sys.stdin.read()
        return f"Page {page} of the manual"

    with trajectory.run("Read the manual", run_id="4471"):
        if is_resumed:
            agent.run_sync(message_history=ModelMessagesTypeAdapter.validate_json(checkpoint.read_bytes()))
        else:
            agent.run_sync("Read the manual")
"""


def test_a_run_killed_at_step_12_and_resumed_is_one_run_with_each_step_once(cli, tmp_path):
    script = [*(calls(("read_page", {"page": page})) for page in range(1, 9)), says("It has eight pages.")]
    with ScriptedOpenAI(script) as api:
        options = {"cwd": tmp_path, "env": os.environ | api.environment}
        with start_python(AGENT, **options) as process:
            try:
                assert process.stdout.readline() == "at step 12\n", process.stderr.read()
                eventually(lambda: [step.status for step in stored("4471").steps].count("ok") == 11)
            finally:
                process.kill()
        run_python(AGENT, **options)

    assert len(cli("list", "--json").stdout.splitlines()) == 1
    run = json.loads(cli("show", "4471", "--json").stdout)
    assert [(a["termination"]["reason"], a["termination"]["cause"]) for a in run["attempts"]] == [
        ("error", "abandoned"),
        ("goal_achieved", None),
    ]
    done = [step for step in run["steps"] if step["status"] == "ok"]
    assert [step["kind"] for step in done] == ["model", "tool"] * 8 + ["model"]
    assert [step["action"]["arguments"]["page"] for step in done[1::2]] == list(range(1, 9))
    assert [step["attempt"] for step in done] == [1] * 11 + [2] * 6
    assert (run["goal"]["task"], run["answer"]) == ("Read the manual", "It has eight pages.")
    each = calc_price(Usage(input_tokens=INPUT_TOKENS, output_tokens=OUTPUT_TOKENS), "gpt-4o").total_price
    assert run["usage"]["cost_usd"] == pytest.approx(9 * float(each))
