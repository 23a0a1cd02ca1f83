import json
import re
import shutil
import subprocess
import sys
from contextlib import closing

import pytest

import otel_trajectory as trajectory
from otel_trajectory.ingest.pipeline import open_sink
from otel_trajectory.model.span import Batch
from otel_trajectory.rendering import text
from otel_trajectory.settings import load_settings
from support.recording import recording_to
from support.sample_spans import recorded_run


@pytest.fixture
def demo(demo_store, store_folder):
    shutil.copytree(demo_store, store_folder)


def first_words(result):
    return [line.split()[0].partition("-")[0] for line in result.stdout.splitlines() if line.strip()]


def test_list_gives_a_row_a_run_newest_first(cli, demo):
    result = cli("list", "--where", "tenant=globex")
    assert first_words(result) == ["RUN", "looping", "fallback", "delegated"]
    assert all(
        words in result.stdout.splitlines()[1] for words in ("budget_exhausted", "red kettle", "max_steps")
    )


def test_list_says_on_standard_error_when_there_are_more(cli, demo):
    assert "--limit" in cli("list", "-n", 39).stderr
    assert cli("list", "-n", 40).stderr == cli("list", "-n", 0).stderr == ""
    assert [len(cli("list", "--json", *limit).stdout.splitlines()) for limit in ([], ["-n", 2])] == [40, 2]


@pytest.mark.parametrize(("arguments", "also"), [(["list"], "rich.console"), (["list", "--json"], "rich")])
def test_list_imports_nothing_heavy(demo, arguments, also):
    heavy = {"pydantic", "jinja2", "genai_prices", "google.protobuf", "opentelemetry", also}
    program = (
        f"import sys; from otel_trajectory.cli.main import main; main({arguments}, standalone_mode=False); "
        f"print({heavy} & set(sys.modules))"
    )
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert "crashed-" in printed and printed.endswith("set()\n")


@pytest.mark.parametrize("command", ["list", "stats"])
def test_an_empty_store_explains_itself_and_is_not_created(cli, command, store_folder):
    result = cli(command)
    assert (result.stdout, store_folder.exists()) == ("", False)
    assert "no runs yet" in result.stderr
    assert "No run matches" in cli(command, "--agent", "nobody").stderr


def test_show_takes_a_prefix_and_links_each_attempts_trace(cli, demo, monkeypatch):
    monkeypatch.setenv("OTEL_TRAJECTORY_JAEGER_URL", "http://localhost:16686")
    told = cli("show", "cra").stdout
    assert "Attempt 2 began" in told and "✗ irreversible_justified" in told
    assert told.count("http://localhost:16686/trace/") == 2


def test_show_gives_the_same_json_as_the_library(cli, demo):
    with trajectory.open_store() as store:
        expected = store.get(store.resolve("delegated")).model_dump(mode="json")
    assert json.loads(cli("show", "delegated", "--json").stdout) == expected


def test_show_writes_a_report(cli, demo):
    report = cli("show", "failed", "--html").stdout
    assert report.startswith("<!doctype html>") and "The label service answered 503" in report


def test_a_wrong_call_of_show_exits_with_2(cli, demo):
    assert "failed-" in cli("show", "fa", exit_code=2).stderr
    assert "not both" in cli("show", "failed", "--json", "--html", exit_code=2).stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "Give RUN or --conversation"),
        (["failed", "--step", "99"], "has no step '99'"),
        (["failed", "--step", "1", "--html"], "a whole run"),
        (["--conversation", "nobody"], "No run is part of"),
        (["--conversation", ""], "No run is part of"),
    ],
)
def test_show_names_a_step_or_conversation_that_it_cannot_show(cli, demo, arguments, words):
    assert words in cli("show", *arguments, exit_code=2).stderr


def test_show_gives_one_step_with_its_subrun(cli, demo):
    assert json.loads(cli("show", "delegated", "--step", "4.2", "--json").stdout)["kind"] == "tool"
    told = cli("show", "delegated", "--step", 4).stdout
    assert "4.2  tool track_parcel" in told and "lookup_order" not in told


def test_show_gives_a_model_steps_input_whole(cli):
    with closing(open_sink(load_settings())) as sink:
        sink.ingest(Batch(recorded_run("4471", "Count them", results=["one", "two"])))
    sent = json.loads(cli("show", "4471", "--step", 5, "--json").stdout)["input"]
    assert list(sent) == ["system_prompt", "messages", "tools", "parameters"]
    assert [turn["content"] for turn in sent["messages"][::2]] == ["Count them", "one", "two"]


def test_show_gives_a_conversation_oldest_first_with_labels_and_totals(cli):
    with recording_to() as recording:
        for run_id, conversation in (("z", "chat"), ("other", "elsewhere"), ("a", "chat")):
            with trajectory.run(f"Ask {run_id}", run_id=run_id, conversation_id=conversation) as run:
                run.finish(f"Reply {run_id}")
        recording.get(run)
    cli("label", "a", "thumbs=down")
    shown = json.loads(cli("show", "--conversation", "chat", "--json").stdout)
    assert (shown["conversation_id"], [run["run_id"] for run in shown["runs"]]) == ("chat", ["z", "a"])
    told = " ".join(cli("show", "--conversation", "chat").stdout.split())
    assert re.search("Ask z Agent Reply z.*Ask a Agent Reply a.*✗ thumbs=down.*Turns 2.*Failed turn 2", told)


def test_stats_totals_every_run_and_counts_a_resumed_one_once(cli, demo):
    row = cli("stats", "--where", "tenant=acme", "--where", "tenant=globex").stdout.splitlines()[1].split()
    assert row[:5] == ["all", "runs", "9", "44%", "3"] and row[-4:] == ["✓6", "▲1", "✗1", "‖1"]


def test_stats_by_tool_counts_calls_and_failures(cli, demo):
    header, *rows = (line.split() for line in cli("stats", "--by", "tool").stdout.splitlines() if line)
    assert header[:6] == ["TOOL", "RUNS", "SUCCESS", "JUDGED", "CALLS", "FAILED"]
    assert ["track_parcel", "1", "100%", "0", "2", "1"] in [row[:6] for row in rows]


@pytest.mark.parametrize("columns", [60, 80])
@pytest.mark.parametrize("by", ["agent", "tool", "model"])
def test_stats_leaves_out_columns_to_fit_a_narrow_terminal(cli, demo, monkeypatch, by, columns):
    monkeypatch.setattr(text, "terminal_width", lambda: columns)
    lines = cli("stats", "--by", by).stdout.splitlines()
    assert max(map(text.width, lines)) <= columns
    assert {by.upper(), "SUCCESS", "JUDGED"} <= set(lines[0].split())


def test_each_failure_class_names_its_runs_and_filters_the_list(cli, demo):
    table = cli("stats", "--by", "failure").stdout
    for row in map(json.loads, cli("stats", "--by", "failure", "--json").stdout.splitlines()):
        assert row["group"] in table and row["examples"][0] in table
        assert row["examples"][0] in cli("list", "--failure", row["group"]).stdout
    assert table.count("costliest:") == 7
