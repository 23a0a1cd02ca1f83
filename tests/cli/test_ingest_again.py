"""A run that the store has in one form is neither doubled nor changed by a file that has it in another."""

import json

import pytest

import otel_trajectory as trajectory
from otel_trajectory.importers.chat import read_chat
from otel_trajectory.importers.to_records import to_records
from support.agent_files import SWE_AGENT, claude_reply, claude_user, timed
from support.span_files import json_lines, otlp_request, otlp_span

SHELL = [
    {"role": "user", "content": "List the files."},
    {"role": "assistant", "content": "```bash\nls\n```"},
    {"role": "user", "content": "<returncode>0</returncode>"},
    {"role": "assistant", "content": "There are none."},
]
AGENTS = [
    {"role": "user", "content": "Plan a trip."},
    {"role": "assistant", "name": "planner", "content": "Rome."},
    {"role": "user", "name": "critic", "content": "Too hot."},
]


def stored(store=None):
    with trajectory.open_store(store) as opened:
        return list(opened.find())


@pytest.mark.parametrize("log", [{"id": "a", "messages": SHELL}, {"messages": AGENTS}, SWE_AGENT])
def test_a_log_that_was_stored_as_a_plain_chat_stays_so(cli, tmp_path, log):
    with trajectory.open_store() as store:
        store.append(store.redactor.records(to_records(read_chat(log, is_plain=True))))
    (before,) = stored()
    cli("ingest", input=json.dumps(log))
    assert [run.steps for run in stored()] == [before.steps]
    for _ in range(2):
        cli("ingest", "--store", tmp_path / "new", input=json.dumps(log))
    assert "user" in {step.kind for step in before.steps} - {
        s.kind for s in stored(tmp_path / "new")[0].steps
    }


def test_a_prompt_that_came_live_is_left_out_of_its_sessions_file(cli):
    began = 1_767_344_400 * 10**9  # as `timed` has it
    named = {"gen_ai.operation.name": "chat", "gen_ai.conversation.id": "s1"}
    attributes = [{"key": key, "value": {"stringValue": value}} for key, value in named.items()]
    live = otlp_span(1, attributes=attributes, startTimeUnixNano=began + 10**8, endTimeUnixNano=began + 10**9)
    cli("ingest", input=json_lines(otlp_request(live)))
    session = timed([claude_user("p1", "One?"), claude_reply("m1", "Yes.")])
    session += timed([claude_user("p2", "Two?"), claude_reply("m2", "No.")], start=3)
    for _ in range(2):
        assert "Skipped 1 prompt that the store has" in cli("ingest", input=json_lines(*session)).stdout
        assert [run.goal.task for run in stored()] == ["Two?", None]
