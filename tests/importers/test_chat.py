import base64
import json
from itertools import permutations

import pytest

from otel_trajectory.errors import FormatError
from support.imported_runs import records_in, run_of
from support.span_files import CHAT, asks, json_lines, read_all, result, said

TASK = said("user", "Go.")


def calls_of(run):
    steps = [step for step in run.steps if step.kind == "tool"]
    return [(s.action.name, s.status, s.observation and s.observation.content) for s in steps]


def test_a_list_of_messages_is_a_run_without_times_or_usage():
    run = run_of(CHAT)
    assert (run.goal.system_prompt, run.goal.task, run.answer) == (
        "Be brief.",
        "Where is A-17?",
        "It has shipped.",
    )
    assert [step.kind for step in run.steps] == ["model", "tool", "model"]
    assert calls_of(run) == [("lookup_order", "ok", {"state": "shipped"})]
    assert (run.steps[1].action.arguments, run.steps[1].requested_by) == (
        {"order_id": "A-17"},
        run.steps[0].id,
    )
    assert (run.termination.reason, run.termination.source) == ("goal_achieved", "inferred")
    assert (run.started_at, run.steps[0].started_at, run.usage.input_tokens, run.usage.cost_usd) == (
        None,
    ) * 4


def test_one_message_a_line_is_the_same_run():
    assert read_all(json_lines(*CHAT)) == read_all(CHAT)


def test_an_object_gives_the_id_the_model_the_tools_and_attributes():
    tool = {"type": "function", "function": {"name": "lookup_order", "parameters": {"type": "object"}}}
    run = run_of(
        {"id": 7, "history": CHAT, "tools": [tool], "model": "gpt-4o", "reward": 1.0, "info": {"a": 1}}
    )
    assert (run.run_id, run.attributes) == ("7", {"model": "gpt-4o", "reward": 1.0})
    assert (run.steps[0].model, run.goal.tools[0].name) == ("gpt-4o", "lookup_order")


def test_later_turns_are_steps_and_a_greeting_is_history():
    run = run_of(
        [said("assistant", "Hello!"), TASK, said("assistant", "Sure?"), said("user", "Yes"), CHAT[-1]]
    )
    assert [(turn.role, turn.content) for turn in run.goal.history] == [("assistant", "Hello!")]
    assert [(s.kind, s.message) for s in run.steps] == [
        ("model", "Sure?"),
        ("user", "Yes"),
        ("model", "It has shipped."),
    ]


def test_results_pair_by_id_and_position():
    log = [
        TASK,
        asks(("a", "first", {}), ("b", "second", {})),
        result("b", "2"),
        result("a", "1"),
        asks(("a", "third", {}), ("a", "fourth", {})),
        result("a", "3"),
        result("a", "Error: no such order"),
    ]
    assert calls_of(run_of(log)) == [
        ("first", "ok", "1"),
        ("second", "ok", "2"),
        ("third", "ok", "3"),
        ("fourth", "failed", "Error: no such order"),
    ]


def test_a_call_without_a_result_does_not_take_that_of_a_later_call_with_its_id():
    run = run_of([TASK, asks(("a", "first", {})), asks(("a", "second", {})), result("a", "2"), CHAT[-1]])
    assert calls_of(run) == [("first", "unfinished", None), ("second", "ok", "2")]


def test_a_log_that_ends_on_a_call_is_not_a_success():
    run = run_of(CHAT[:3])
    assert (run.termination.reason, run.answer, run.steps[-1].status) == ("interrupted", None, "not_run")


@pytest.mark.parametrize(
    "exchange",
    [
        [
            {
                "role": "assistant",
                "reasoning_content": "Look.",
                "function_call": {"name": "find", "arguments": '{"q": 1}'},
            },
            {"role": "function", "name": "find", "content": "found"},
        ],
        [
            {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Look."}]},
            {"type": "function_call", "id": "fc_1", "call_id": "c", "name": "find", "arguments": '{"q": 1}'},
            {"type": "function_call_output", "call_id": "c", "output": "found"},
        ],
        [
            said(
                "assistant",
                [
                    {"type": "thinking", "thinking": "Look."},
                    {"type": "tool_use", "id": "c", "name": "find", "input": {"q": 1}},
                ],
            ),
            said(
                "user",
                [{"type": "tool_result", "tool_use_id": "c", "content": [{"type": "text", "text": "found"}]}],
            ),
        ],
        [
            {
                "role": "assistant",
                "parts": [
                    {"type": "reasoning", "content": "Look."},
                    {"type": "tool_call", "id": "c", "name": "find", "arguments": {"q": 1}},
                ],
            },
            {"role": "tool", "parts": [{"type": "tool_call_response", "id": "c", "response": "found"}]},
        ],
        [
            {
                "role": "model",
                "parts": [
                    {"text": "Look.", "thought": True},
                    {"functionCall": {"name": "find", "args": {"q": 1}}},
                ],
            },
            {"role": "user", "parts": [{"functionResponse": {"name": "find", "response": "found"}}]},
        ],
    ],
    ids=["function_call", "Responses items", "Anthropic blocks", "GenAI parts", "Gemini parts"],
)
def test_other_spellings_of_a_call_give_the_same_steps(exchange):
    run = run_of([TASK, *exchange, said("assistant", [{"type": "output_text", "text": "Done."}])])
    assert [step.kind for step in run.steps] == ["model", "tool", "model"]
    assert (run.steps[0].reasoning, run.steps[1].action.arguments, run.answer) == ("Look.", {"q": 1}, "Done.")
    assert calls_of(run) == [("find", "ok", "found")]


@pytest.mark.parametrize(
    "layout", [json.dumps, lambda messages: json_lines(*messages)], ids=["list", "lines"]
)
def test_a_log_in_the_genai_shape_gives_its_text_and_media(layout):
    blob = {"type": "blob", "mime_type": "image/png", "content": base64.b64encode(bytes(300)).decode()}
    task = {"role": "user", "parts": [{"type": "text", "content": "What is this?"}, blob]}
    run = run_of(layout([task, {"role": "assistant", "parts": [{"text": "A cat."}]}]))
    assert run.goal.task.startswith("What is this?\n[image/png, 300 bytes, sha256:")
    assert run.answer == "A cat."


def test_results_without_ids_pair_by_name_and_then_by_order():
    request = asks((None, "first", {}), (None, "second", {}), (None, "first", {"again": True}))
    results = [{"role": "function", "name": name, "content": name} for name in ("second", "first")]
    assert calls_of(run_of([TASK, request, *results, CHAT[-1]])) == [
        ("first", "ok", "first"),
        ("second", "ok", "second"),
        ("first", "unfinished", None),
    ]


def test_ids_are_those_that_the_first_release_gave_so_ingesting_again_doubles_nothing():
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "AAAA" * 30}}
    log = [*CHAT, said("user", [image]), asks(("c2", "look", "")), result("c2", "Error: too dark")]
    records = records_in({"messages": log, "tools": [{"name": "look"}], "tenant": "acme"})
    assert {(record.run_id, record.trace_id) for record in records} == {
        ("95cadf2435cd8e2482e9229a2b35a4a4", "61d21a08ea494b1568c276f2877f18da")
    }
    assert (
        " ".join(record.span_id[:8] for record in records)
        == "4551ffa3 d42f3917 cd95aab9 54cb32e2 7478a42b 6ba75d5b b5445174 4bce6769"
    )


def test_media_becomes_its_type_size_and_digest():
    url = "data:image/png;base64," + base64.b64encode(bytes(300)).decode()
    parts = [{"type": "text", "text": "What is this?"}, {"type": "image_url", "image_url": {"url": url}}]
    task = run_of([said("user", parts), CHAT[-1]]).goal.task
    assert task.startswith("What is this?\n[image/png, 300 bytes, sha256:")


def test_nan_and_half_a_character_do_not_cost_the_log():
    run = run_of(json.dumps({"messages": [said("user", "Hi \ud83d"), CHAT[-1]], "score": float("nan")}))
    assert (run.goal.task, run.attributes) == ("Hi \ufffd", {"score": "NaN"})


def test_a_log_that_has_grown_adds_only_its_new_steps():
    stages = [{"id": "chat-9", "messages": CHAT[:length]} for length in range(3, len(CHAT) + 1)]
    assert run_of(*stages).model_dump(exclude={"revision"}) == run_of(stages[-1]).model_dump(
        exclude={"revision"}
    )


def test_a_log_that_was_first_taken_in_before_any_reply_ends_as_it_does_now():
    run = run_of({"id": "chat-9", "messages": CHAT}, {"id": "chat-9", "messages": CHAT[:2]})
    assert (len(run.steps), run.termination.reason, run.answer) == (3, "goal_achieved", "It has shipped.")


def test_other_conversations_under_one_id_are_kept_apart_as_attempts():
    run = run_of({"id": "1", "messages": CHAT}, {"id": "1", "messages": [TASK, said("assistant", "Gone.")]})
    assert sorted(sum(step.attempt == attempt.number for step in run.steps) for attempt in run.attempts) == [
        1,
        3,
    ]


def test_what_is_made_of_a_long_log_grows_no_faster_than_the_log():
    def size(rounds):
        return len(repr(records_in([TASK, *CHAT[2:4] * rounds])))

    assert size(400) < 10.5 * size(40)


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        ({"chosen": CHAT, "rejected": CHAT}, "several lists of messages"),
        ([TASK, "text"], "message 2 has no role"),
    ],
)
def test_an_ambiguous_log_is_refused_with_the_cause(log, cause):
    with pytest.raises(FormatError, match=cause):
        read_all(log)


def test_a_logged_request_and_its_reply_give_the_answer_the_run_id_and_the_metadata():
    choices = [{"message": said("assistant", "Done.")}, {"message": said("assistant", "Not chosen.")}]
    run = run_of({"run_id": "r1", "metadata": {"tenant": "acme"}, "messages": [TASK], "choices": choices})
    assert (run.run_id, run.attributes["tenant"], run.answer, len(run.steps)) == ("r1", "acme", "Done.", 1)


def spoken(run, attempt):
    return [step.message for step in run.steps if step.attempt == attempt and step.kind != "tool"]


@pytest.mark.parametrize("order", list(permutations(range(4)))[::5])
def test_chats_that_share_an_id_and_an_opening_are_not_interleaved(order):
    opening = [said("user", "hi"), said("assistant", "Hello")]
    ann = [*opening, said("user", "Ann: cancel"), said("assistant", "Cancelled")]
    bob = [*opening, said("user", "Bob: refund"), said("assistant", "Refunded")]
    logs = [opening, ann, bob[:3], bob]
    run = run_of(*({"id": "1", "messages": logs[number]} for number in order))
    assert sorted(spoken(run, attempt.number) for attempt in run.attempts) == [
        ["Hello", "Ann: cancel", "Cancelled"],
        ["Hello", "Bob: refund", "Refunded"],
    ]
    assert len({step.id for step in run.steps}) == 6


def test_chats_that_differ_only_in_a_result_are_kept_apart():
    run = run_of(*({"id": "1", "messages": [*CHAT[:3], result("c1", state), CHAT[4]]} for state in "ab"))
    seen = {step.attempt: step.observation.content for step in run.steps if step.kind == "tool"}
    assert (sorted(seen), sorted(seen.values()), len(run.steps)) == ([1, 2], ["a", "b"], 6)


def test_a_grown_log_ends_as_its_longest_copy_says():
    cut = {"id": "1", "messages": CHAT[:4], "info": {"exit_status": "KeyboardInterrupt"}}
    assert run_of(cut, {"id": "1", "messages": CHAT}).termination.reason == "goal_achieved"


@pytest.mark.parametrize(
    ("members", "value", "good"),
    [
        ({"reward": 1.0}, "pass", True),
        ({"reward": 0}, "fail", False),
        ({"reward": 0.4}, 0.4, None),
        ({"resolved": False}, "fail", False),
        ({"is_correct": "True"}, "pass", True),
        ({"reward_info": {"reward": 0.0}}, "fail", False),
        ({"metadata": {"success": True}, "outcome": "refund issued"}, "pass", True),
    ],
)
def test_a_reward_or_the_like_is_the_outcome(members, value, good):
    (label,) = run_of({"messages": CHAT} | members).feedback
    assert (label.name, label.value, label.good) == ("outcome", value, good)


@pytest.mark.parametrize(
    ("members", "stop"),
    [
        ({"termination": "error"}, ("error", None, "declared")),
        (
            {"termination": {"reason": "interrupted", "cause": "escalated"}},
            ("interrupted", "escalated", "declared"),
        ),
        ({"termination_reason": "max_steps"}, ("budget_exhausted", "max_steps", "declared")),
        ({"info": {"exit_status": "submitted (exit_cost)"}}, ("budget_exhausted", "max_cost", "declared")),
        ({"exit_status": "RateLimitError"}, ("error", "RateLimitError", "declared")),
        ({"termination": "March"}, ("goal_achieved", None, "inferred")),
    ],
)
def test_a_log_can_state_its_termination(members, stop):
    found = run_of({"messages": CHAT} | members).termination
    assert (found.reason, found.cause, found.source) == stop


@pytest.mark.parametrize(
    ("code", "output", "call"),
    [
        (
            "```bash\npytest\n```",
            "<returncode>1</returncode>\n<output>\nF\n</output>",
            ("bash", {"command": "pytest"}),
        ),
        (
            "Try:\n```python\n1/0\n```",
            "exitcode: 1 (execution failed)\nCode output: x",
            ("python", {"code": "1/0"}),
        ),
    ],
)
def test_shell_output_in_a_users_turn_is_the_result_of_the_code_before_it(code, output, call):
    run = run_of([TASK, said("assistant", code), said("user", output), said("assistant", "Done.")])
    step = run.steps[1]
    assert [each.kind for each in run.steps] == ["model", "tool", "model"]
    assert ((step.action.name, step.action.arguments), step.exit_code, step.status) == (call, 1, "ok")


def test_a_person_who_answers_a_block_of_code_is_still_the_user():
    run = run_of([TASK, said("assistant", "```sh\nls\n```"), said("user", "It gave exit code 1, why?")])
    assert [step.kind for step in run.steps] == ["model", "user"]


def named(role, name, content):
    return said(role, content) | {"name": name}


@pytest.mark.parametrize(
    "log",
    [
        [said("human", "Go."), said("Planner", "Plan."), said("Coder", "Code."), said("Planner", "Done.")],
        [
            TASK,
            named("assistant", "Planner", "Plan."),
            named("user", "Coder", "Code."),
            named("assistant", "Planner", "Done."),
        ],
        {
            "question": "Go.",
            "history": [
                named("user", *turn)
                for turn in (("Planner", "Plan."), ("Coder", "Code."), ("Planner", "Done."))
            ],
        },
    ],
)
def test_the_turns_of_several_agents_are_model_steps_with_their_names(log):
    run = run_of(log)
    assert (run.goal.task, run.answer) == ("Go.", "Done.")
    assert [(step.kind, step.agent) for step in run.steps] == [
        ("model", n) for n in ("Planner", "Coder", "Planner")
    ]


@pytest.mark.parametrize("reply", [said("assistant", "Yes."), named("assistant", "Helper", "Yes.")])
def test_named_people_who_talk_to_one_assistant_are_users(reply):
    run = run_of([named("user", "Ann", "Go."), reply, named("user", "Bob", "Now?"), reply])
    assert (run.goal.task, [step.kind for step in run.steps]) == ("Go.", ["model", "user", "model"])


def test_each_call_was_sent_the_conversation_so_far():
    run = run_of([*CHAT[:4], said("system", "Hurry."), CHAT[4]])
    assert [turn.role for turn in run.input_of(run.steps[-1]).messages] == [
        "user",
        "assistant",
        "tool",
        "system",
    ]


def test_genai_input_and_output_messages_are_one_log_that_ends_as_its_reply_says():
    def message(role, words):
        return {"role": role, "parts": [{"type": "text", "content": words}]}

    reply = message("assistant", "It is") | {"finish_reason": "length"}
    log = {"gen_ai.output.messages": [reply], "gen_ai.input.messages": [message("user", "Go.")]}
    run = run_of(log | {"gen_ai.system_instructions": message("system", "Be brief.")["parts"]})
    assert (run.goal.system_prompt, run.goal.task, run.answer) == ("Be brief.", "Go.", "It is")
    assert run.termination.cause == "max_tokens"
