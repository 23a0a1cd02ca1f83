"""Each problem is brought about for real, and where `doctor` names a setting, that setting mends it."""

import json
import queue
import shlex
import threading

import pytest
from opentelemetry.sdk.trace import SpanLimits, TracerProvider

import otel_trajectory as trajectory
from support.messages import says
from support.recording import recording_to
from support.span_files import CHAT, otlp_request, otlp_span

MESSAGES = {
    "gen_ai.input.messages": json.dumps([says("user", "Hi " * 100)]),
    "gen_ai.output.messages": json.dumps([says("assistant", "Hello.")]),
}
USAGE = {"gen_ai.usage.input_tokens": 9, "gen_ai.usage.output_tokens": 2}


@pytest.fixture
def findings(cli):
    def find(*arguments):
        cli("retention", "set", "forever")
        found = map(json.loads, cli("doctor", "--json", *arguments).stdout.splitlines())
        return {finding["problem"]: finding for finding in found}

    return find


def chat(recording, attributes=MESSAGES | USAGE, model="gpt-4o", scope="lib"):
    named = {"gen_ai.operation.name": "chat", "gen_ai.request.model": model}
    recording.provider.get_tracer(scope).start_span("chat", attributes=named | attributes).end()


def record(*arguments, provider=None, settings=None, **keywords):
    with recording_to(provider, **settings or {}) as recording:
        with trajectory.run("Say hello") as run:
            chat(recording, *arguments, **keywords)
            run.finish("Hello.")
        recording.get(run)
    return run.run_id


def test_whole_runs_need_only_a_retention_policy(cli):
    record()
    assert "otel-trajectory retention set --keep-failures" in cli("doctor", "--strict", exit_code=1).stdout
    cli("retention", "set", "forever")
    assert cli("doctor", "--strict").stdout == "Looked at 1 run: nothing is missing.\n"


def test_an_empty_store_is_told_how_to_fill(cli):
    assert "trajectory.install()" in cli("doctor").stdout


def test_content_capture_is_explained_for_the_instrumentation_in_use(findings):
    run_id = record(USAGE, scope="pydantic-ai")
    record()
    (finding,) = findings().values()
    assert (finding["problem"], finding["runs"], finding["examples"]) == ("no_content", 1, [run_id])
    assert ["include_content=True" in fix for fix in finding["fixes"]] == [True]


def test_an_unknown_instrumentation_is_shown_every_switch(findings):
    record(USAGE)
    assert "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT" in " ".join(findings()["no_content"]["fixes"])


def test_content_that_was_not_kept_is_not_blamed_on_the_instrumentation(findings):
    record(settings={"keep_content": False})
    assert list(findings()) == ["content_not_kept"]


@pytest.mark.parametrize(
    ("limits", "problem", "setting"),
    [
        ({"max_span_attributes": 30}, "dropped_attributes", "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT"),
        ({"max_span_attribute_length": 200}, "cut_content", "OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT"),
    ],
)
def test_the_sdks_limits_are_named(findings, limits, problem, setting):
    padding = {f"extra.{number}": number for number in range(40)}
    record(MESSAGES | USAGE | padding, provider=TracerProvider(span_limits=SpanLimits(**limits)))
    assert setting in findings()[problem]["fixes"][0]


def test_the_line_for_an_unpriced_model_mends_it_when_pasted(findings, monkeypatch):
    record(model="it's-our-own")
    (finding,) = findings().values()
    assert "it's-our-own" in finding["message"]
    (assignment,) = shlex.split(finding["fixes"][-1])
    monkeypatch.setenv(*assignment.split("=", 1))
    assert findings() == {}


def test_calls_without_token_counts_are_told_from_logs_that_never_had_any(cli, findings):
    record(MESSAGES)
    cli("ingest", input=json.dumps(CHAT))
    assert {problem: finding["runs"] for problem, finding in findings().items()} == {
        "no_usage": 1,
        "imported_without_usage": 1,
    }


def test_runs_without_an_id_are_told_both_ways_to_get_one(findings):
    with recording_to() as recording:
        chat(recording)
        recording.runs()
    (finding,) = findings().values()
    assert "trajectory.run(" in finding["fixes"][0]
    assert "OTEL_TRAJECTORY_RUN_ID_ATTRIBUTE" in finding["fixes"][1]


def test_tools_called_by_the_worker_of_a_queue_are_reported_as_orphans(findings):
    @trajectory.tool
    def lookup():
        return "found"

    jobs = queue.Queue()
    (worker := threading.Thread(target=lambda: jobs.get()())).start()
    with recording_to() as recording:
        with trajectory.run("Look") as run:
            jobs.put(lookup), worker.join()
            run.finish("Done.")
        recording.runs()
    assert "trajectory.carry" in findings()["orphaned_calls"]["fixes"][0]


def test_spans_whose_parent_never_came_are_reported(cli, findings):
    cli(
        "ingest",
        input=json.dumps(
            otlp_request(
                otlp_span(
                    1,
                    parentSpanId="f" * 16,
                    status={"code": 2},
                    startTimeUnixNano=2 * 10**15,
                    endTimeUnixNano=2 * 10**15,
                )
            )
        ),
    )
    assert "always_on" in findings()["missing_parent"]["fixes"][0]


def test_only_the_chosen_runs_are_looked_at(cli, findings):
    lacking, whole = record(USAGE), record()
    assert (list(findings(lacking)), findings(whole), findings("--limit", 1)) == (["no_content"], {}, {})


def test_stored_text_cannot_drive_the_terminal(cli):
    record(model="evil\x1b]0;title\x07")
    printed = cli("doctor").stdout
    assert "evil" in printed
    assert "\x1b" not in printed


def test_a_reused_run_id_is_named_with_its_tasks_and_their_failures(findings):
    with recording_to():
        for number in range(4):
            with trajectory.run(f"Task {number}", run_id="None") as run:
                run.finish() if number % 2 else run.fail("No such order")
    assert (
        "'None' holds 4 tasks, and 2 of those before the last failed"
        in findings()["several_tasks"]["message"]
    )


def test_a_scope_that_yields_no_run_is_named_until_it_is_read(cli, findings, tmp_path, caplog):
    def ingest(span):
        (path := tmp_path / "spans.json").write_text(json.dumps(otlp_request(span)))
        cli("ingest", str(path))

    ingest(otlp_span(1, attributes=[{"key": "acme.llm.prompt", "value": {"stringValue": "Hi"}}]))
    assert "scope lib " in caplog.text
    assert "scope lib " in findings()["unread_scope"]["message"]
    ingest(otlp_span(2))
    assert "unread_scope" not in findings()


def test_a_scope_that_yields_no_run_in_a_recording_process_is_named_too(findings):
    with recording_to() as recording:
        recording.tracer.start_span("ask", attributes={"acme.llm.prompt": "Hi"}).end()
    assert "scope another-library " in findings()["unread_scope"]["message"]
