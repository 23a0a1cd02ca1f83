"""Recorded replies answer only their own input, over HTTP, and with them no model call goes live."""

import asyncio
import json
import urllib.request
from contextlib import nullcontext
from datetime import datetime
from functools import partial
from types import SimpleNamespace

import httpx
import pytest

import otel_trajectory as trajectory
from otel_trajectory.model.trajectory import ModelInput
from otel_trajectory.replaying.models import times
from otel_trajectory.replaying.models.exchanges import Exchange
from otel_trajectory.replaying.models.staleness import differences
from otel_trajectory.replaying.safety import ReplayRefused, ReplayStopped
from otel_trajectory.testing import capture, load_cases
from support import replaying
from support.replaying import TASK, case_from, find_order, ran, record
from support.scripted_openai import ScriptedOpenAI, calls, fails, says


def script(request):
    if request["messages"][-1]["role"] == "user":
        return calls(("find_order", {"order_id": "A-17"}))
    return says(f"{request['model']} says 42.")


@pytest.fixture
def api():
    with ScriptedOpenAI(script) as api:
        yield api


@pytest.fixture
def agent(api):
    """It records its calls with `model_call`, and knows nothing of `replayed`."""
    with httpx.Client(base_url=api.url, trust_env=False, verify=False) as client:

        def agent(task, prompt="Be brief.", model="gpt-4o", description="Find an order."):
            messages = [{"role": "system", "content": prompt}, {"role": "user", "content": task}]
            tools = [{"type": "function", "function": {"name": "find_order", "description": description}}]
            while True:
                with trajectory.model_call(model, messages=messages, tools=tools) as call:
                    body = {"model": model, "messages": messages, "tools": tools}
                    response = client.post("/chat/completions", json=body).raise_for_status()
                    call.record(message := response.json()["choices"][0]["message"])
                if not message.get("tool_calls"):
                    return message["content"]
                (asked,) = message["tool_calls"]
                result = json.dumps(find_order(**json.loads(asked["function"]["arguments"])))
                messages += [message, {"role": "tool", "tool_call_id": asked["id"], "content": result}]

        yield agent


@pytest.fixture
def recorded(agent, api):
    recorded = record(agent)
    api.requests.clear()
    return recorded


def test_an_unchanged_agent_gets_its_replies_and_sends_nothing(agent, api, recorded):
    with trajectory.replay(recorded, model_replies=True) as replayed:
        assert agent(TASK) == "gpt-4o says 42."
    assert (api.requests, ran, trajectory.diff(recorded, replayed.trajectory).steps) == ([], [], ())


@pytest.mark.parametrize(
    ("change", "override", "shown"),
    [
        ({"prompt": "Be brief!"}, {}, 'system prompt was "Be brief.", and is "Be brief!"'),
        ({"model": "gpt-4o-mini"}, {}, "model was gpt-4o, and is gpt-4o-mini"),
        ({"description": "Lose an order."}, {}, "description of find_order was"),
        ({"task": "Refund order B-2"}, {}, "user message was .*A-17.*, and is .*B-2"),
        ({}, {"find_order": {"order_id": "A-17", "total": 7}}, r"(?s)step 3 is stale.*tool message was .*42"),
    ],
)
def test_a_changed_input_is_stale_and_is_not_sent(agent, api, recorded, change, override, shown):
    with (
        pytest.raises(ReplayStopped, match=shown),
        trajectory.replay(recorded, model_replies=True, override=override),
    ):
        agent(**{"task": TASK} | change)
    assert api.requests == []


@pytest.mark.parametrize(
    ("was", "now", "is_stale"),
    [
        ("Today is 2027-01-02.", "Today is 2027-03-14.", False),
        ("It is Monday, March 1, 2027, 9:05 AM.", "It is Friday, April 30, 2027, 11:15 PM.", False),
        ("At 1800000000.25 for req_8f3ab29c01.", "At 1800009999.5 for req_77aa00bc42.", False),
        ("Id 5fd3ec5e-3b88-4a68-9c1d-0123456789ab", "Id 12345678-0000-4a68-9c1d-ba9876543210", False),
        ("Trace 0a1b2c3d", "Trace 90817263", False),
        ("Write to [email:00aa:0123456789ab].", "Write to [email:11bb:ba9876543210].", False),
        ("Greet [person_name:00aa:0123456789ab].", "Greet Mia.", False),
        ("One.\n\nTwo.", "One.\nTwo.", False),
        ("Write to [email:00aa:0123456789ab].", "Write to [email:00aa:0123456789ab] rudely.", True),
        ("Refund up to 50.", "Refund up to 500.", True),
        ("Refund up to 10000000.", "Refund up to 20000000.", True),
        ("Order A-17", "Order A-18", True),
        ("Closed on Monday.", "Closed on Friday.", True),
        ("Be brief.", None, True),
        ("Today is Monday.", "Today is Friday.", False),
        ("Current time: 09:05", "Current time: 23:15 UTC", False),
        ("Be brief.\nDate: 01/02/2020", "Be brief.\nDate: 03/14/2020", False),
        ("<current_date>Jan 2, 2020</current_date>", "<current_date>14 March 2020</current_date>", False),
        (
            "The current date and time is 2020-01-02 09:05.",
            "The current date and time is 2020-03-14 10:00.",
            False,
        ),
        ("[2020-01-02 09:05:00] Hello", "[2020-03-14 10:00:59] Hello", False),
        ("Sat Jan  4 17:49:18 2020", "Tue Mar 17 09:00:00 2020", False),
        ("Heute ist der 02.01.2020.", "Heute ist der 17.06.2027.", False),
        ("Uhrzeit: 09:05", "Uhrzeit: 18:59", False),
        ("Today is 2020-01-02 (Thursday), 09:05.", "Today is 2020-03-14 (Saturday), 10:00.", False),
        ("The current time in Berlin is 09:05.", "The current time in Berlin is 23:15.", False),
        ("Uhrzeit: 09:05", "Uhrzeit: 18:29", True),
        ("Answer until 09:05", "Answer until 18:59", True),
        ("Refund orders placed before 2020-01-01.", "Refund orders placed before 2021-06-01.", True),
        ("Valid until 2020-12-31T23:59:59Z.", "Valid until 2021-06-30T23:59:59Z.", True),
        ("We are open 9:00 to 17:00.", "We are open 9:00 to 22:00.", True),
        ("Closing time: 17:00", "Closing time: 22:00", True),
        ("Today is Monday, and we close at 17:00.", "Today is Friday, and we close at 22:00.", True),
        ("The sale is on March 1, 2020.", "The sale is on April 1, 2020.", True),
        ("Today is 2020-01-02.", "Today is 0a1b2c3d4e.", True),
        ("Today is 2020-01-02.", "Today is irrelevant.", True),
        ("Use key 0a1b2c3d.", "Use key anything.", True),
        ("Use allow_0a1b2c3d.", "Use deny_0a1b2c3d.", True),
        ("Write to [email:00aa:0123456789ab].", "Write to nobody.", True),
    ],
)
def test_only_times_ids_pseudonyms_and_spacing_may_differ(was, now, is_stale, monkeypatch):
    monkeypatch.setattr(times, "datetime", SimpleNamespace(now=partial(datetime, 2027, 6, 17, 18, 59, 0, 0)))
    sent = (
        ModelInput(system_prompt=text, messages=[{"role": "user", "content": "Hi"}]) for text in (was, now)
    )
    assert any(differences(*(Exchange("m", each) for each in sent))) == is_stale


def test_a_call_that_cannot_be_answered_is_not_sent(api, recorded):
    for send in (
        lambda: urllib.request.urlopen(f"{api.url}/chat/completions", b"{}"),
        lambda: httpx.post(f"{api.url}/embeddings", json={"model": "m"}, trust_env=False, verify=False),
    ):
        with (
            pytest.raises(ReplayStopped, match="was not sent"),
            trajectory.replay(recorded, model_replies=True),
        ):
            send()
    assert api.requests == []


def test_a_model_inside_the_process_is_not_taken_for_a_recorded_one(recorded, recording):
    attributes = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "local"}
    with (
        pytest.raises(ReplayStopped, match="cannot stand in"),
        trajectory.replay(recorded, model_replies=True),
    ):
        recording.tracer.start_span("chat local", attributes=attributes).end()


@pytest.mark.parametrize(("step", "live_calls"), [(1, 2), (2, 1), (3, 1)])
def test_a_fork_goes_live_at_its_step_with_todays_prompt_and_another_model(
    agent, api, recorded, step, live_calls
):
    with trajectory.replay(recorded, from_step=step, model="other"):
        assert agent(TASK, prompt="Be kind.") == "other says 42."
    assert ([request["messages"][0]["content"] for request in api.requests], ran) == (
        ["Be kind."] * live_calls,
        [],
    )
    with pytest.raises(ReplayRefused, match="steps are 1 to 3"):
        trajectory.replay(recorded, from_step=9)


def test_the_command_forks_a_stored_run_and_the_result_opens_in_diff(agent, api, recording, cli, monkeypatch):
    with trajectory.run(TASK, run_id="4471"):
        agent(TASK)
    monkeypatch.setattr(replaying, "agent", agent, raising=False)
    report = cli("replay", "4471", "--agent", "support.replaying:agent", "--from-step", 3, "--model", "other")
    assert "other says 42" in cli(*report.stdout.split("otel-trajectory ")[-1].split(), exit_code=1).stdout
    assert len(api.requests) == 3


def test_an_update_changes_only_the_lines_that_changed_and_only_for_a_case_that_passes(
    agent, api, recorded, tmp_path
):
    path = tmp_path / "cases.jsonl"
    case_from(recorded, path, {"expect": {"answer_contains": ["gpt-4o says"]}})

    def updated(**change):
        load_cases(path)[0].replay(lambda task: agent(task, **change), update=True)
        return path.read_text().splitlines()

    first, second = (
        updated(prompt="Be brief.\nAsk al@example.com."),
        updated(prompt="Be kind.\nAsk al@example.com."),
    )
    assert [json.loads(line)["system"] for line in set(second) - set(first)] == ["Be kind."]
    assert (len(first), "al@example" in path.read_text()) == (len(second), False)
    with pytest.raises(AssertionError, match="lacks"):
        updated(model="other")
    assert path.read_text().splitlines() == second
    api.requests.clear()
    load_cases(path)[0].replay(lambda task: agent(task, "Be kind.\nAsk al@example.com."))
    assert api.requests == []


def bare_request(url, offered="find_order"):
    """A call that no instrumentation sees."""
    body = {"model": "m", "messages": [{"role": "user", "content": TASK}], "tools": [{"name": offered}]}
    return httpx.post(f"{url}/chat/completions", json=body, trust_env=False, verify=False)


def test_a_reply_that_asks_for_a_new_unwrapped_tool_never_reaches_the_agent(recorded):
    with (
        ScriptedOpenAI([calls(("wire_money", {}))]) as api,
        pytest.raises(ReplayStopped, match="would run for real: wire_money"),
        trajectory.replay(recorded),
    ):
        ran.extend(bare_request(api.url, "wire_money").json().get("choices", ()))
    assert ran == []


def test_a_failed_request_fails_again_and_shows_with_no_instrumentation(tmp_path):
    def agent(task):
        return f"It answered {bare_request(api.url).status_code}."

    path = tmp_path / "cases.jsonl"
    recorded = record(lambda task: trajectory.current_run().finish("Yes."))
    expect = {"expect": {"termination": ["goal_achieved", "error"], "may_fail": ["grounded", "stopped_well"]}}
    with ScriptedOpenAI([fails(429, "Slow down.")]) as api:
        case_from(recorded, path, expect).replay(agent, update=True)
        (step,) = load_cases(path)[0].replay(lambda task: ran.append(agent(task))).steps
    assert (ran, len(api.requests), step.kind, step.status) == (["It answered 429."], 1, "model", "failed")


def test_async_cases_share_one_event_loop(tmp_path):
    loops = []

    async def agent(task):
        loops.append(asyncio.get_running_loop())
        return "Yes."

    case = case_from(record(lambda task: trajectory.current_run().finish("Yes.")), tmp_path / "cases.jsonl")
    case.replay(agent)
    case.replay(agent)
    assert loops[0] is loops[1] and loops[0].is_running()


@pytest.mark.parametrize("edited", [None, 0, 1, 5])
def test_an_edit_to_any_earlier_message_of_a_growing_history_is_stale(edited):
    def chat(edited=None):
        history = [{"role": "system", "content": "Be brief."}]
        for number in range(4):
            history.append({"role": "user", "content": f"Question {number}"})
            if number == 3 and edited is not None:
                history[edited]["content"] = "Something else"
            with trajectory.model_call("m", messages=history) as call:
                if not call.replayed:
                    call.record("Answer")
            history.append({"role": "assistant", "content": "Answer"})

    with capture() as captured, trajectory.run("Question 0"):
        chat()
    expected = (
        nullcontext() if edited is None else pytest.raises(trajectory.ReplayStopped, match="Something else")
    )
    with expected, trajectory.replay(captured.trajectory, model_replies=True):
        chat(edited)
