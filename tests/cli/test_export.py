import csv
import io
import json
from pathlib import Path

import atif
import jsonschema
import pytest

import otel_trajectory as trajectory
from otel_trajectory.exporters.files import MAX_CELL_LENGTH
from support.recording import recording_to
from support.span_files import CHAT, said

# A step that had no span of its own gets one, and so an id and a moment, when it is read back.
NOT_KEPT = {"sources", "revision", "span_id", "trace_id", "started_at", "ended_at", "working_seconds"}


@trajectory.tool
def lookup(order_id):
    return {"A-17": {"total": 42, "to": "ada@example.com"}, "B-2": '{"only": "text"}', "C-3": None}[order_id]


@trajectory.tool(irreversible=True)
def refund(order_id):
    return ""


def ask(*calls, **reply):
    with trajectory.model_call("gpt-4o", provider="openai") as call:
        requested = [{"id": "same", "name": name, "arguments": arguments} for name, arguments in calls]
        call.record(
            tool_calls=requested, input_tokens=900, cached_input_tokens=600, output_tokens=40, **reply
        )


def record_a_run_with_everything():
    goal = {
        "run_id": "4471",
        "agent": "support",
        "system_prompt": "Be brief.",
        "history": CHAT[1:],
        "tools": [lookup, refund],
        "budget": trajectory.Budget(steps=40),
        "attributes": {"tenant": "acme"},
        "conversation_id": "chat-9",
    }
    with trajectory.run("Refund A-17", **goal) as run:
        run.guardrail("pii", allowed=True)
        ask(
            *[("lookup", {"order_id": order}) for order in ("A-17", "B-2", "C-3", "D-4")],
            reasoning="Look first.",
        )
        for order in ("A-17", "B-2", "C-3"):
            lookup(order)
        with pytest.raises(KeyError):
            lookup("D-4")
        with trajectory.run("Check the carrier", agent="shipping") as sub_run:
            ask(message="It is lost.")
            with trajectory.run("Ring the depot", agent="depot") as inner:
                inner.fail("No answer")
            sub_run.finish("Lost.")
        ask(("refund", {"order_id": "A-17"}))
        run.approval("refund", decision="requested")
        run.pause("Waiting for ops")
    with trajectory.run("Refund A-17", **goal) as run:
        run.user("Yes, go ahead")
        refund("A-17")
        run.cache_hit("orders", {"A-17": 1})
        run.cost("search-api", usd=0.005)
        ask(("lookup", "not JSON"), message="One more thing.")
        run.finish("Refunded.")


@pytest.fixture
def recorded():
    with recording_to() as recording:
        record_a_run_with_everything()
        recording.get("4471")
    with trajectory.open_store() as store:
        store.label("4471", {"correct": False, "score": 0.5, "note": "rude"})
        return store.get("4471")


def meaning(value):
    if isinstance(value, dict):
        return {key: meaning(item) for key, item in value.items() if key not in NOT_KEPT}
    return [meaning(item) for item in value] if isinstance(value, list) else value


def csv_rows(cli, *arguments):
    text = cli("export", "--format", "csv", *arguments).stdout_bytes.decode("utf-8-sig")
    return list(csv.DictReader(io.StringIO(text, newline="")))


def test_jsonl_is_the_trajectorys_own_json(cli, recorded):
    assert [json.loads(line) for line in cli("export").stdout.splitlines()] == [
        recorded.model_dump(mode="json")
    ]


def test_the_published_schema_is_current_and_jsonl_meets_it(cli, recorded):
    schema = json.loads(cli("export", "--schema").stdout)
    published = Path(__file__).parents[2] / "docs" / "trajectory.schema.json"
    assert json.loads(published.read_bytes()) == schema, f"run: otel-trajectory export --schema > {published}"
    line = json.loads(cli("export").stdout)
    jsonschema.validate(line, schema)
    del line["steps"][1]["usage"]
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(line, schema)


def test_runs_are_chosen_by_prefix_or_by_filter(cli):
    cli(
        "ingest",
        input=json.dumps([{"id": name, "tenant": name, "messages": CHAT} for name in ("acme", "globex")]),
    )

    def exported(*arguments):
        return [json.loads(line)["run_id"] for line in cli("export", *arguments).stdout.splitlines()]

    assert exported("glo", "ac") == ["globex", "acme"]
    assert exported("--where", "tenant=acme") == ["acme"]
    assert cli("export", "acme", "absent", exit_code=2).stdout == ""


def test_atif_is_valid_and_means_the_same_to_other_readers(cli, recorded):
    document = atif.Trajectory.model_validate_json(cli("export", "--format", "atif").stdout)
    assert (document.schema_version, document.session_id, document.agent.name) == (
        "ATIF-v1.8",
        "4471",
        "support",
    )
    own_steps = [step for step in document.steps if not step.is_copied_context]
    assert [(step.source, step.message) for step in own_steps[:2]] == [
        ("system", "Be brief."),
        ("user", "Refund A-17"),
    ]
    lookups = next(step for step in own_steps if step.tool_calls)
    assert [call.arguments["order_id"] for call in lookups.tool_calls] == ["A-17", "B-2", "C-3", "D-4"]
    assert len({call.tool_call_id for call in lookups.tool_calls}) == 4
    assert json.loads(lookups.observation.results[0].content)["total"] == 42
    assert "D-4" in lookups.observation.results[-1].content
    assert (lookups.reasoning_content, lookups.metrics.cached_tokens) == ("Look first.", 600)
    assert document.final_metrics.total_prompt_tokens == 4 * 900
    assert document.subagent_trajectories[0].subagent_trajectories[0].agent.name == "depot"


@pytest.mark.parametrize("form", ["atif", "jsonl"])
def test_an_export_reads_back_to_the_same_run(cli, recorded, tmp_path, form):
    cli("ingest", "--store", tmp_path / "other", input=cli("export", "--format", form).stdout_bytes)
    with trajectory.open_store(tmp_path / "other") as store:
        (back,) = store.find()
    assert (len(recorded.attempts), len(recorded.steps)) == (2, 15)
    assert meaning(back.model_dump()) == meaning(recorded.model_dump())
    assert (back.started_at, back.ended_at) == (recorded.started_at, recorded.ended_at)


@pytest.mark.parametrize("form", ["atif", "jsonl"])
def test_an_export_is_not_laid_over_its_own_run(cli, recorded, form):
    result = cli("ingest", input=cli("export", "--format", form).stdout_bytes)
    assert "Skipped 1 exported run that the store already has" in result.stdout
    with trajectory.open_store() as store:
        assert store.get("4471") == recorded


@pytest.mark.parametrize("order", [1, -1], ids=["oldest first", "newest first"])
def test_of_several_exports_of_a_run_the_latest_is_taken(cli, tmp_path, order):
    lines = []
    for length in (3, 5):
        cli("ingest", input=json.dumps({"id": "a", "messages": CHAT[:length]}))
        lines.append(cli("export").stdout)
    cli("ingest", "--store", tmp_path / "other", input="".join(lines[::order]))
    back = json.loads(cli("export", "--store", tmp_path / "other").stdout)
    assert meaning(back) == meaning(json.loads(lines[-1]))


def test_a_run_with_no_goal_and_no_steps_is_valid_atif(cli):
    with recording_to() as recording, trajectory.run("") as run:
        recording.get(run)
        assert len(atif.Trajectory.model_validate_json(cli("export", "--format", "atif").stdout).steps) == 1


def test_csv_is_a_row_for_each_run(cli, recorded):
    (row,) = csv_rows(cli)
    expected = {
        "run_id": "4471",
        "termination": "goal_achieved",
        "attempts": "2",
        "model_calls": "4",
        "tool_calls": "5",
        "failed_tool_calls": "1",
        "input_tokens": "3600",
        "tools": "lookup, refund",
        "attributes": '{"tenant":"acme"}',
        "answer": "Refunded.",
    }
    assert {name: row[name] for name in expected} == expected
    assert float(row["cost_usd"]) == recorded.usage.cost_usd


@pytest.mark.parametrize(
    ("text", "cell"),
    [
        ("=1+1", "'=1+1"),
        ("  @SUM(A1)", "'  @SUM(A1)"),
        ("- a list", "'- a list"),
        ("＝1+1", "'＝1+1"),
        ("007", "'007"),
        ("1234567890123456789", "'1234567890123456789"),
        ('two "lines",\nnaïve; =1', 'two "lines",\nnaïve; =1'),
        ("\x1b[2J", "\\x1b[2J"),
        ("🙂" * MAX_CELL_LENGTH, "🙂" * (MAX_CELL_LENGTH // 2) + "… [cut]"),
    ],
    ids=lambda text: ascii(text[:8]),
)
def test_text_stays_text_in_a_spreadsheet(cli, text, cell):
    cli("ingest", input=json.dumps([said("user", text), said("assistant", "Fine.")]))
    assert [(row["task"], row["cost_usd"]) for row in csv_rows(cli)] == [(cell, "")]
