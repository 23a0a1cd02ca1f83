"""Each model step knows what it was sent, and the story points out what its steps do not explain."""

import json
from random import Random

import pytest

from otel_trajectory.analysis.inputs import input_notes
from otel_trajectory.dialects.prompts import History
from otel_trajectory.dialects.reader import Reader
from otel_trajectory.errors import TrajectoryError
from otel_trajectory.folding.fold import fold_records
from otel_trajectory.folding.membership import by_run
from otel_trajectory.model.trajectory import Trajectory
from otel_trajectory.retention.policy import stub_of
from otel_trajectory.settings import Settings
from support.messages import asks, result, says
from support.recordings import recording, recording_names
from support.spans import Telemetry

SYSTEM, TASK = says("system", "You are support."), says("user", "Refund A-17")
LOOKUP = asks(("c1", "lookup", {}))
ORDER = {"id": "A-17", "items": ["kettle", "toaster", "blender"], "note": "Left with a neighbour"}


def as_stored(records):
    """The trajectory once the history that prompts repeat has been taken out, as a store does."""
    History(b"key").shorten(records)
    return fold_records("run", records, now=0, settings=Settings())


def shape(role, content, calls):
    return role, content, [(call.name, call.arguments) for call in calls]


def carried(record):
    return [shape(m.role, m.result if m.role == "tool" else m.text, m.calls) for m in record.prompt.messages]


@pytest.mark.parametrize("name", recording_names())
def test_each_input_in_a_recording_is_what_its_span_carried(name):
    for records in by_run(Reader(Settings()).records(recording(name, "run")), {}).values():
        prompts = {r.span_id: (r.prompt, carried(r)) for r in records if r.kind == "model" and r.prompt}
        run = as_stored(records)
        run = run and Trajectory.model_validate_json(run.model_dump_json())
        for step in run.walk() if run else ():
            if step.kind == "model" and step.span_id in prompts:
                (prompt, messages), sent = prompts[step.span_id], run.input_of(step)
                # What one span of a call lacks may come from another span or a log record.
                assert prompt.system in (None, sent.system_prompt)
                assert [tool.name for tool in prompt.tools] in ([], [tool.name for tool in sent.tools])
                shown = [shape(turn.role, turn.content, turn.tool_calls) for turn in sent.messages]
                assert shown == messages or not messages or len(step.sources) > 1


@pytest.mark.parametrize("seed", range(20))
def test_any_series_of_edits_reads_back_however_it_was_stored(seed):
    random, t = Random(seed), Telemetry(run_id="run")
    root, history, prompts = t.run(), [], []
    for number in range(25):
        start = random.randrange(len(history) + 1)
        history[start : start + random.choice([0, 0, 1, 3])] = random.choice([[], [f"summary {number}"]])
        history += [random.choice(["again", f"message {number}"])]
        prompts.append((random.choice(["Plan.", "Plan.", "Act.", None]), list(history)))
        system = [says("system", prompts[-1][0])] if prompts[-1][0] else []
        t.model(root, "ok", system + [says("user", text) for text in history])
    whole, stored = t.fold(), as_stored(t.records())
    assert stored.steps == whole.steps
    assert [
        (sent.system_prompt, [m.content for m in sent.messages]) for _, sent in stored.inputs()
    ] == prompts
    assert [stored.input_of(number) for number in range(1, 26)] == [sent for _, sent in stored.inputs()]


@pytest.mark.parametrize("window", [None, 20])
def test_each_message_is_in_the_json_once_even_under_a_sliding_window(t, window):
    root, history = t.run(), []
    for number in range(60):
        history.append(says("user", f"<message {number}>"))
        t.model(root, None, [TASK, *history[-(window or 60) :]])
    assert t.fold().model_dump_json().count("<message ") == 60


def test_a_step_is_found_by_itself_its_number_or_its_id_and_has_no_input_once_sampled_out(t):
    t.model(t.run(), "Done", [SYSTEM, TASK])
    run = t.fold()
    assert run.input_of(run.steps[0]) == run.input_of(1) == run.input_of(run.steps[0].id)
    assert run.input_of("1").system_prompt == "You are support."
    assert stub_of(run).input_of(1) is None
    with pytest.raises(TrajectoryError, match="no step '2'"):
        run.input_of(2)


def test_a_call_in_a_chat_log_was_sent_the_conversation_so_far(cli, tmp_path):
    call = {"id": "c1", "type": "function", "function": {"name": "lookup", "arguments": "{}"}}
    log = [
        {"role": "system", "content": "You are support."},
        {"role": "user", "content": "Refund A-17"},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": "shipped"},
        {"role": "assistant", "content": "Are you sure?"},
        {"role": "user", "content": "Yes"},
        {"role": "assistant", "content": "Done"},
    ]
    (tmp_path / "chat.json").write_text(json.dumps({"id": "chat", "messages": log}))
    cli("ingest", tmp_path / "chat.json")
    run = Trajectory.model_validate_json(cli("show", "chat", "--json").stdout)
    sent = run.input_of(run.steps[-1])
    assert (run.imported, sent.system_prompt) == (True, "You are support.")
    assert [(turn.role, turn.content) for turn in sent.messages] == [
        (m["role"], m["content"]) for m in log[1:-1]
    ]
    assert [call.call_id for call in sent.messages[1].tool_calls] == ["c1"]
    assert input_notes(run) == {}


def notes_after_a_lookup(t, *given, **options):
    root = t.run()
    tools = {"gen_ai.tool.definitions": json.dumps([{"name": "lookup"}, {"name": "refund"}])}
    t.model(root, LOOKUP, [SYSTEM, TASK], more=tools)
    t.tool(root, "lookup", returned=ORDER, call_id="c1")
    t.model(root, "Done", list(given), **{"more": tools} | options)
    return [(note.kind, note.summary) for notes in input_notes(t.fold()).values() for note in notes]


@pytest.mark.parametrize("written", [ORDER, json.dumps(ORDER, indent=2), repr(ORDER), {"output": ORDER}])
def test_a_result_in_another_notation_is_nothing_to_note(t, written):
    assert notes_after_a_lookup(t, SYSTEM, TASK, LOOKUP, result("c1", written)) == []


def test_calls_that_are_repeated_as_text_are_nothing_to_note(t):
    echo = says("assistant", "Calling tools: [{'id': 'c1', 'type': 'function', 'name': 'lookup'}]")
    assert notes_after_a_lookup(t, SYSTEM, TASK, echo, result("c1", ORDER)) == []


def test_a_prompt_that_has_only_its_new_messages_is_nothing_to_note(t):
    assert notes_after_a_lookup(t, result("c1", ORDER), more={}) == []


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (
            [SYSTEM, TASK, LOOKUP, result("c1", "id: A-17, items: kett…")],
            [("result", "A result was trimmed from 83 to 22 characters")],
        ),
        (
            [SYSTEM, TASK, LOOKUP, result("c1", ORDER), says("user", "Policy 4410: the fee is $17.45.")],
            [("added", "Text that no step gave, in a user message")],
        ),
        (
            [SYSTEM, says("user", "So far: the customer wants their money back.")],
            [
                ("added", "Text that no step gave, in a user message"),
                ("dropped", "1 earlier message no longer sent"),
            ],
        ),
        (
            [says("system", "You are sales."), TASK, LOOKUP, result("c1", ORDER)],
            [("system_prompt", "The system prompt changed")],
        ),
    ],
)
def test_what_the_steps_do_not_explain_is_noted(t, given, expected):
    assert notes_after_a_lookup(t, *given) == expected


def test_a_changed_list_of_tools_is_noted(t):
    fewer = {"gen_ai.tool.definitions": json.dumps([{"name": "lookup"}, {"name": "escalate"}])}
    assert notes_after_a_lookup(t, SYSTEM, TASK, LOOKUP, result("c1", ORDER), more=fewer) == [
        ("tools", "The tools changed: added escalate; removed refund")
    ]


def test_the_transcript_that_adk_gives_a_sub_agent_is_noted():
    run = as_stored(Reader(Settings()).records(recording("cases/google-adk/handoff", "run")))
    assert "SKU-1042" in " ".join(note.text for note in input_notes(run)[run.step("4.1").id])
