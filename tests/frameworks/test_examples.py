"""The framework examples, each run as a user would run it, against the scripted stand-in for OpenAI."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import otel_trajectory as trajectory
from support.scripted_openai import INPUT_TOKENS, OUTPUT_TOKENS, ScriptedOpenAI, calls, fails, says

EXAMPLES = Path(__file__).parents[2] / "examples"
TASK = "Order A-17 arrived broken. Please refund it."
LOOK_UP = calls(("lookup_order", {"order_id": "A-17"}))
REFUND = calls(("refund", {"order_id": "A-17", "amount_usd": 42.0}))


@pytest.fixture
def example(tmp_path):
    def run(api, name, *arguments, exit_code=0):
        command = [sys.executable, EXAMPLES / name, *arguments]
        done = subprocess.run(
            command,
            cwd=tmp_path,
            env=os.environ | api.environment,
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert done.returncode == exit_code, done.stderr
        return done.stdout.strip()

    return run


def the_run():
    with trajectory.open_store() as store:
        (run,) = store.find()
    return run


def path_of(run):
    """Each step in order: a call by its name and status, and any other by its kind."""
    return [
        (step.action.name, step.status) if getattr(step, "action", None) else step.kind for step in run.walk()
    ]


def assert_whole(run, answer, model_calls):
    assert (run.goal.task, run.answer, run.termination.reason, run.gaps) == (
        TASK,
        answer,
        "goal_achieved",
        [],
    )
    assert run.usage.input_tokens == model_calls * INPUT_TOKENS
    assert run.usage.output_tokens == model_calls * OUTPUT_TOKENS
    assert run.usage.cost_usd == pytest.approx(
        model_calls * (INPUT_TOKENS * 0.15 + OUTPUT_TOKENS * 0.6) / 1e6
    )


def test_pydantic_ai_gives_each_step_once(example):
    with ScriptedOpenAI([LOOK_UP, REFUND, says("Refunded.")]) as api:
        assert example(api, "pydantic_ai_agent.py") == "Refunded."
    run = the_run()
    assert_whole(run, "Refunded.", model_calls=3)
    assert path_of(run) == ["model", ("lookup_order", "ok"), "model", ("refund", "ok"), "model"]
    assert (run.agent, run.attributes) == ("support", {"tenant": "acme"})
    assert run.goal.system_prompt == "Look an order up before you refund it."
    assert run.steps[1].observation.content["state"] == "damaged in transit"
    assert [step.action.irreversible for step in run.steps[1::2]] == [False, True]


def test_a_failed_pydantic_ai_run_replays_as_a_test_that_passes_once_the_model_behaves(
    example, cli, tmp_path
):
    with ScriptedOpenAI([LOOK_UP, REFUND, fails(400), LOOK_UP, REFUND, says("Refunded.")]) as api:
        example(api, "pydantic_ai_agent.py", exit_code=1)
        (cases := tmp_path / "cases.jsonl").write_bytes(cli("export", "--format", "evalset").stdout_bytes)
        command = ["otel-trajectory", "replay", cases, "--agent", "pydantic_ai_agent:support"]
        done = subprocess.run(command, cwd=EXAMPLES, env=os.environ | api.environment, capture_output=True)
    assert done.returncode == 0, done
    assert b"1 better" in done.stdout + done.stderr


def test_a_model_error_in_pydantic_ai_ends_the_run_in_error(example):
    with ScriptedOpenAI([LOOK_UP, fails(400)]) as api:
        example(api, "pydantic_ai_agent.py", exit_code=1)
    run = the_run()
    assert (run.termination.reason, run.answer) == ("error", None)
    assert "The script says that this request fails" in run.termination.message
    assert [step.status for step in run.steps] == ["ok", "ok", "failed"]


def test_langgraph_pauses_and_a_new_process_finishes_the_same_run(example):
    with ScriptedOpenAI([LOOK_UP, REFUND, says("Refunded.")]) as api:
        assert example(api, "langgraph_agent.py", "start", "ticket-4471") == "Refund $42.00 for A-17?"
        paused = the_run()
        assert example(api, "langgraph_agent.py", "approve", "ticket-4471") == "Refunded."
    assert (paused.termination.reason, paused.termination.cause) == ("interrupted", "awaiting_approval")
    assert path_of(paused) == ["model", ("lookup_order", "ok"), "model", ("refund", "not_run")]
    run = the_run()
    assert_whole(run, "Refunded.", model_calls=3)
    assert (run.run_id, run.agent) == ("ticket-4471", "support")
    assert [attempt.termination.reason for attempt in run.attempts] == ["interrupted", "goal_achieved"]
    assert path_of(run) == ["model", ("lookup_order", "ok"), "model", "approval", ("refund", "ok"), "model"]
    assert run.steps[4].observation.content == "Refunded $42.00 for A-17."


def test_openai_agents_hands_off_and_the_second_agent_answers(example):
    script = [LOOK_UP, calls(("transfer_to_billing", {})), REFUND, says("Refunded.")]
    with ScriptedOpenAI(script) as api:
        assert example(api, "openai_agents_agent.py") == "Refunded."
    run = the_run()
    assert_whole(run, "Refunded.", model_calls=4)
    before_handoff = ["model", ("lookup_order", "ok"), "model", ("transfer_to_billing", "ok")]
    assert path_of(run) == [*before_handoff, "model", ("refund", "ok"), "model"]
    handoff = run.steps[-1]
    assert (run.agent, handoff.handoff, handoff.run.agent) == ("support", True, "billing")
    assert handoff.run.steps[1].action.irreversible
