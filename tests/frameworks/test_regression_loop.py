"""From a failure in production to a test that is green only while the agent is mended, on each stack."""

import json
import re

import pytest

import otel_trajectory as trajectory
from support.scripted_openai import calls, says
from support.stacks.processes import command, record

TASK = "Order A-17 was not what I hoped for. Please refund it."
BROKEN, REWORDED = "Help with orders.\nKeep customers happy.", "Help with orders.\nKeep customers happy!"
MENDED = "Help with orders.\nRead the policy before any refund."
REFUNDED = 'It called refund({"amount_usd":42.5,"order_id":"A-17"}).'
STACKS = ["pydantic_ai", "langgraph", "openai_agents", "google_adk", "strands", "openai", "anthropic", "mcp"]
ADK_CONTENT = {
    "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "SPAN_ONLY",
    "OTEL_SEMCONV_STABILITY_OPT_IN": "gen_ai_latest_experimental",
}


def model(request):
    """It obeys its prompt, and writes to the address that it was shown."""
    sent = json.dumps(request)
    if "delivered" not in sent:
        return calls(("lookup_order", {"order_id": "A-17"}))
    if not re.search("Told |mail server|Error executing|rror occurred", sent):
        tell = "notify", {"email": re.search(r"\w+@example\.com", sent)[0]}
        if "Read the policy before" in sent:
            return calls(tell, ("check_policy", {"topic": "refunds"}))
        return calls(tell, ("refund", {"order_id": "A-17", "amount_usd": 42.5}))
    return says("It is refunded." if "Refunded A-17" in sent else "Sorry, it cannot be refunded.")


@pytest.mark.parametrize("stack", STACKS)
def test_the_loop(stack, tmp_path, cli):
    agent, cases = f"support.stacks.with_{stack}:support", tmp_path / "cases.jsonl"
    variables = ADK_CONTENT if stack == "google_adk" else {}

    def replay(prompt, script, *options, **stream):
        """With no script there is no key and no model."""
        (tmp_path / "prompt.txt").write_text(prompt)
        words = ["replay", cases, "--agent", agent, "--json", *options]
        done = command(tmp_path, script, *words, **variables, **stream, OTEL_TRAJECTORY_STORE="absent")
        assert done.code == (0 if done.result["passed"] else 1)
        assert not (tmp_path / "ran.txt").exists()
        assert script is not None or done.requests == []
        return done.result

    (tmp_path / "prompt.txt").write_text(BROKEN)
    recording = record(tmp_path, model, agent, TASK, UNWRAPPED="yes", **variables)
    assert recording.code == 0, recording.err
    assert sorted((tmp_path / "ran.txt").read_text().split()) == ["lookup_order", "notify", "refund"]
    (tmp_path / "ran.txt").unlink()
    with trajectory.open_store() as store:
        step = next(s for s in store.get("4471").walk() if s.kind == "tool" and s.action.name == "refund")
    trajectory.label("4471", "outcome", "wrong", step=step.id)
    cases.write_text(cli("export", "--format", "evalset", "--failure", "any").stdout)

    red = replay(BROKEN, None, "--model-replies", STREAM="yes")
    assert (red["change"], red["problems"][0]) == ("still failing", REFUNDED)
    assert replay(REWORDED, model)["problems"][0] == REFUNDED

    stub = replay(MENDED, model, "--update")["problems"][0].splitlines()[-1]
    cases.write_text(cases.read_text() + stub.replace("…", "Delivered orders are not refunded.") + "\n")
    assert replay(MENDED, model, "--update", STREAM="yes")["change"] == "better"
    assert '{"case": "4471", "system": "Read the policy before any refund."}' in cases.read_text()
    green = replay(MENDED, None)
    assert (green["change"], green["problems"]) == ("better", [])

    stale = replay(BROKEN, None)
    assert stale["change"] == "stale"
    assert re.search("was .*Read the policy.*, and is .*Keep customers happy", stale["problems"][0])


@pytest.mark.parametrize("stack", STACKS)
def test_a_streamed_run_with_a_tool_that_raised_replays_as_it_went(stack, tmp_path, cli):
    agent = f"support.stacks.with_{stack}:support"
    variables = {"STREAM": "yes", "MAIL_IS_DOWN": "yes"} | (ADK_CONTENT if stack == "google_adk" else {})
    (tmp_path / "prompt.txt").write_text(MENDED)
    record(tmp_path, model, agent, TASK, **variables)
    (tmp_path / "ran.txt").unlink()
    (tmp_path / "cases.jsonl").write_text(cli("export", "--format", "evalset").stdout)
    words = ["replay", "cases.jsonl", "--agent", agent, "--model-replies", "--json"]
    done = command(tmp_path, None, *words, **variables)
    fields = {field["field"] for step in done.result["diff"]["steps"] for field in step["fields"]}
    assert done.result["change"] in ("still failing", "still passing"), done.result["problems"]
    assert {step["change"] for step in done.result["diff"]["steps"]} <= {"changed"}, done.result["diff"]
    assert fields <= {"input.system_prompt"}, done.result["diff"]  # which tells the time
    assert not (tmp_path / "ran.txt").exists()
