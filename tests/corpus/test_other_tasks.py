"""Real frameworks and providers' SDKs on other tasks, against a stand-in for each provider's API.

The stand-in billed its nth reply 1,000 + n input tokens, 200 of them cached, and 50 + n output tokens, except
in `handoff_approve`, which ran against support/scripted_openai.py. Stack traces, file paths and resources
were removed. Recordings that do not hold what happened are left out.
"""

import json

import pytest

from otel_trajectory.ingest.pipeline import fold_batch
from otel_trajectory.otlp.protobuf import decode_protobuf
from otel_trajectory.settings import Settings
from support.corpus import archived
from support.outlines import ending, outline

DONE = "All set: flight CA981."
VISA, HOTEL = "[model weather model]", "[model count_seats model]"
ANSWERED = {
    "chinese": ("model find_flights model weather model", "航班是 CA981。\n\n- 天气：晴"),
    "repeat": ("model weather weather model weather model weather weather model", DONE),
    "stream": ("model weather count_seats model find_flights model", DONE),
    "agents_at_once": (f"model visa_expert{VISA} hotel_expert{HOTEL} model", DONE),
    "agent_fails": ("model visa_expert:failed[model weather model:failed] model", DONE),
    "one_fails": (
        "model weather charge:failed count_seats model charge:failed model",
        "The card was declined.",
    ),
    "no_such_tool": ("model teleport:failed model weather model", DONE),
    "retry": ("model weather model:failed model", DONE),
    "deny": ("model weather model book:not_run model", "Not booked."),
    "approve": ("model weather book model", DONE),
    "handoff": (f"model weather model transfer_to_visa_expert{VISA}", "No visa is needed."),
    "swarm": (f"model handoff_to_agent model delegation{VISA}", "No visa is needed."),
    "sequence": (f"delegation{VISA} delegation{HOTEL}", "Hotel Bristol."),
    "rag": ("model search_docs model", DONE),
    "rag_first": ("Docs model", DONE),
}
STOPPED = {
    "first_error": ("model:failed", "error"),
    "fatal": ("model weather model charge:failed", "error"),
    "guard_out": ("model weather model guardrail", "interrupted"),
    "sub_pause": ("model visa_expert:unfinished[model book:not_run]", "interrupted"),
}
FILES = archived("other_tasks")
# LangChain lets a sub-agent's exception through, so these did not go on to answer.
RAISED = [f"langchain-{by}/agent_fails" for by in ("openinference", "openllmetry", "openllmetry-legacy")]


def recordings(*scenarios):
    names = {path.partition(".")[0] for path in FILES}
    return sorted(name for name in names if name.partition("/")[2] in scenarios)


def only_run(name):
    batch = decode_protobuf(FILES[f"{name}.traces.pb"], "traces")
    batch.logs.extend(decode_protobuf(FILES.get(f"{name}.logs.pb", b""), "logs").logs)
    for span in batch.spans:
        if not span.name.startswith("create_agent"):
            span.attributes["run.id"] = "run"
    [run] = fold_batch(batch, Settings())
    return run


def turns(words):
    """The calls of one turn may start in any order."""
    words = words.replace("approval ", "").replace("transfer_to_agent", "transfer_to_visa_expert")
    return [sorted(turn.split()) for turn in words.split("model")]


@pytest.mark.parametrize("name", sorted({*recordings(*ANSWERED)} - {*RAISED}))
def test_a_run_that_answered_has_the_steps_and_the_answer_of_its_script(name):
    steps, answer = ANSWERED[name.partition("/")[2]]
    run = only_run(name)
    assert (turns(outline(run)), ending(run)) == (turns(steps), ("goal_achieved", None))
    assert run.answer.removeprefix("THOUGHT\n") == answer  # ADK does not mark Gemini's thoughts as such
    assert run.goal.task == "Plan my trip to Oslo." or "奥斯陆" in run.goal.task
    assert len(run.attempts) == 1 + name.endswith(("deny", "approve"))


@pytest.mark.parametrize("name", recordings(*STOPPED))
def test_a_run_that_stopped_short_says_so_and_has_no_answer(name):
    run = only_run(name)
    assert (outline(run), run.termination.reason) == STOPPED[name.partition("/")[2]]
    assert (run.goal.task, run.answer) == ("Plan my trip to Oslo.", None)


@pytest.mark.parametrize("name", RAISED)
def test_a_sub_agents_exception_that_nothing_catches_ends_its_caller(name):
    run = only_run(name)
    assert outline(run) == "model visa_expert:failed[model weather model:failed]"
    assert run.termination.reason == "error"


@pytest.mark.parametrize("name", recordings("cancel"))
def test_a_run_cancelled_during_a_call_is_not_a_pause(name):
    run = only_run(name)
    assert ending(run) == ("interrupted", "cancelled")
    assert run.steps[-1].status in ("failed", "unfinished")


@pytest.mark.parametrize("name", recordings("structured"))
def test_a_structured_answer_is_the_answer_and_no_step(name):
    run = only_run(name)
    assert (outline(run), ending(run)) == ("model weather model", ("goal_achieved", None))
    assert json.loads(run.answer) == {"flight": "CA981", "seats": 2}


@pytest.mark.parametrize(
    "name", [n for n in recordings("chinese") if any(p in n for p in ("anthropic", "gemini", "bedrock"))]
)
def test_cached_and_thinking_tokens_are_counted_once_for_every_provider(name):
    run = only_run(name)
    usage = run.usage
    assert (usage.input_tokens, usage.cached_input_tokens, usage.output_tokens) == (3006, 600, 156)
    assert usage.cache_write_tokens == (0 if "gemini" in name else 300)
    assert run.steps[0].reasoning == (None if name.startswith("bedrock-contrib") else "THOUGHT")


@pytest.mark.parametrize(("scenario", "decision"), [("approve", "granted"), ("deny", "denied")])
def test_pydantic_ais_decision_is_an_approval_step_before_its_call(scenario, decision):
    approval, call = only_run(f"pydantic-ai/{scenario}").steps[-3:-1]
    assert (approval.decision, approval.name, approval.call_id) == (decision, "book", call.action.call_id)


@pytest.mark.parametrize(
    "name", ["openai-agents-openllmetry/deny", "pydantic-ai-anthropic/deny", "google-adk-gemini/deny"]
)
def test_a_refusal_joins_the_paused_run_without_a_run_id(name):
    [run] = fold_batch(decode_protobuf(FILES[f"{name}.traces.pb"], "traces"), Settings())
    assert [attempt.termination.reason for attempt in run.attempts] == ["interrupted", "goal_achieved"]


def test_a_reply_that_names_only_one_of_two_calls_leaves_each_with_its_own_result():
    calls = only_run("openai-agents-openlit/repeat").steps[-3:-1]
    assert sorted((call.action.arguments["city"], call.observation.content) for call in calls) == [
        ("Oslo", "Oslo: sunny"),
        ("Rome", "Rome: sunny"),
    ]


def test_a_call_that_paused_after_a_handoff_is_resumed_in_the_agent_that_took_over():
    run = only_run("openai-agents-openinference/handoff_approve")
    assert (outline(run), run.answer) == ("model transfer_to_billing[model refund model]", "Refunded.")
    assert [ending(attempt)[0] for attempt in run.attempts] == ["interrupted", "goal_achieved"]


def test_a_pause_that_no_span_announces_shows_when_the_next_attempt_repeats_the_call():
    run = only_run("google-adk-logs/approve")
    assert outline(run) == "model weather book model"
    assert ending(run.attempts[0]) == ("interrupted", "awaiting_approval")
