"""Parameters, releases, exit codes and labels are read from any dialect, and written back whole."""

import json

import pytest

from otel_trajectory.dialects.exit_codes import exit_code_in
from otel_trajectory.dialects.parameters import read_parameters
from otel_trajectory.dialects.reader import Reader
from otel_trajectory.dialects.writer import without_records
from otel_trajectory.model.record import Feedback, Message, Prompt, Record, ToolCall
from otel_trajectory.model.span import Batch, Log
from otel_trajectory.settings import Settings
from support.messages import says

WANTED = {"temperature": 0, "max_tokens": 50, "stop": ["END"]}


@pytest.mark.parametrize(
    "attributes",
    [
        {
            "gen_ai.request.temperature": 0,
            "gen_ai.request.max_tokens": 50,
            "gen_ai.request.stop_sequences": ("END",),
        },
        {
            "gen_ai.request.temperature": "0.0",
            "gen_ai.request.max_tokens": "50",
            "gen_ai.request.stop_sequences": '["END"]',
        },
        {
            "openinference.span.kind": "LLM",
            "llm.invocation_parameters": json.dumps(
                {"temperature": 0, "max_completion_tokens": 50, "stop": "END", "api_key": "k", "seed": None}
            ),
        },
        {
            "ai.operationId": "ai.generateText.doGenerate",
            "ai.settings.temperature": 0,
            "ai.settings.maxOutputTokens": 50,
            "ai.settings.stopSequences": ["END"],
        },
    ],
)
def test_parameters_have_one_set_of_names(t, attributes):
    t.span(None, {"gen_ai.request.model": "gpt-4o", **attributes})
    assert t.records()[0].parameters == WANTED


def test_parameters_are_found_inside_a_requests_sections():
    request = {
        "generationConfig": {"topP": 0.5},
        "reasoning": {"effort": "low"},
        "text": {"format": {"a": 1}},
    }
    assert read_parameters(request) == {"top_p": 0.5, "reasoning_effort": "low", "response_format": {"a": 1}}


@pytest.mark.parametrize(("stated", "release"), [({}, "1.4"), ({"trajectory.release": "v2"}, "v2")])
def test_the_release_is_as_stated_or_else_the_services_version(t, stated, release):
    t.run(goal=stated)
    for span in t.spans:
        span.resource = {"service.version": "1.4"}
    assert t.fold().release == release


@pytest.mark.parametrize(
    ("result", "code"),
    [
        ("Chunk ID: 1f\nWall time: 0.1 seconds\nProcess exited with code 2\nOutput:\nExit code 7", 2),
        ("Exit code 1\nno such file", 1),
        ("<returncode>-9</returncode>\n<output></output>", -9),
        ("exitcode: 1 (execution failed)", 1),
        ({"output": "Output: no\nExit Code: 3\nProcess Group PGID: 40"}, 3),
        ("no\n<exited with exit code 4>", 4),
        ({"returncode": 0, "output": "ok"}, 0),
        ({"output": "", "metadata": {"exit_code": 5}}, 5),
        ("The build log says:\nExit Code: 1\nand then goes on.", None),
        ({"exit_code": True}, None),
    ],
)
def test_an_exit_code_is_read_from_a_tools_own_header_or_footer(result, code):
    assert exit_code_in(result) == code


def test_an_exit_code_alone_fails_nothing(t):
    agent = t.agent()
    t.tool(agent, "bash", returned="no match", more={"process.exit.code": 1})
    t.tool(agent, "bash", returned={"returncode": 2, "output": ""})
    assert [(step.status, step.exit_code) for step in t.fold().steps] == [("ok", 1), ("ok", 2)]


@pytest.mark.parametrize(
    ("printed", "status"),
    [
        ("meta=None content=[TextContent(type='text', text='No')] isError=True", "failed"),
        ("CallToolResult(content=[], structured_content=None, is_error=True, result_type='x')", "failed"),
        ("{'content': [{'type': 'text', 'text': 'No'}], 'isError': True}", "failed"),
        ("meta=None content=[TextContent(type='text', text='set isError=True')] isError=False", "ok"),
        ("To report a failure, return isError=True", "ok"),
    ],
)
def test_an_mcp_error_printed_by_python_is_an_error(t, printed, status):
    t.tool(t.agent(), "save", returned=printed)
    assert t.fold().steps[0].status == status


def test_system_messages_that_differ_from_the_instructions_are_kept(t):
    given = [says("system", "Be kind."), says("system", "Today is Monday."), says("user", "Hi")]
    t.model(None, "Hello", given, more={"gen_ai.system_instructions": "Be kind."})
    assert t.fold().goal.system_prompt == "Be kind.\nToday is Monday."


def test_an_evaluation_that_names_only_a_response_is_kept_with_its_comment():
    attributes = {
        "gen_ai.evaluation.name": "tone",
        "gen_ai.evaluation.score.value": 0.0,
        "gen_ai.evaluation.explanation": "Curt",
        "gen_ai.response.id": "resp_1",
    }
    log = Log(None, None, 5, "gen_ai.evaluation.result", None, attributes)
    [label] = Reader(Settings()).records(Batch(logs=[log]))
    assert (label.result, label.response_id, label.feedback) == (0, "resp_1", Feedback(comment="Curt"))


@pytest.mark.parametrize(
    ("kind", "fields"),
    [
        ("start", {"release": "v2"}),
        ("tool", {"call": ToolCall("bash", {}), "result": "no", "exit_code": 1}),
        ("label", {"name": "helpful", "result": False, "feedback": Feedback(False, "user-81", "Wrong", "4")}),
        (
            "model",
            {
                "parameters": {**WANTED, "n": 2, "tool_choice": {"name": "a"}, "parallel_tool_calls": False},
                "prompt": Prompt("Be kind", (), (Message("user", "Hi"),)),
                "response_id": "resp_1",
            },
        ),
    ],
)
def test_a_record_is_read_back_from_the_span_that_is_written_for_it(kind, fields):
    written = without_records(Batch(records=[Record(kind, "1" * 32, "2" * 16, run_id="r", **fields)]))
    [read] = Reader(Settings()).records(written)
    assert {name: getattr(read, name) for name in fields} == fields
