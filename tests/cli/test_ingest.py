import gzip
import json

import pytest

import otel_trajectory as trajectory
from otel_trajectory.folding.annotations import content_digest
from otel_trajectory.model.trajectory import FailureClass, Judgement
from support.serving import serving
from support.span_files import CHAT, asks, json_lines, otlp_request, otlp_span
from support.span_files import result as answers

LINES = json_lines(*(otlp_request(otlp_span(number, traceId=f"{number:032x}")) for number in (1, 2, 3)))


def stored(store=None):
    with trajectory.open_store(store) as opened:
        return {run.run_id: run.model_dump() for run in opened.find()}


@pytest.fixture
def spans_file(tmp_path):
    (path := tmp_path / "spans.jsonl").write_text(LINES, "utf-8")
    return path


def test_it_says_what_it_took_and_repeating_it_changes_nothing(cli, tmp_path, spans_file):
    (chats := tmp_path / "chats.gz").write_bytes(
        gzip.compress(json_lines({"id": "a", "messages": CHAT}, CHAT).encode())
    )
    result = cli("ingest", spans_file, chats)
    assert (result.stdout, result.stderr) == ("Took 13 spans from 2 files (OTLP JSON, chat log).\n", "")
    before = stored()
    assert len(before) == 5
    cli("ingest", chats)
    cli("ingest", spans_file)
    assert stored() == before


def test_the_counts_are_given_as_json(cli):
    taken = json.loads(cli("ingest", "--json", input=LINES[:-30]).stdout)
    assert (taken["spans"], taken["forms"], taken["unreadable_parts"]) == (2, ["OTLP JSON"], 1)


@pytest.mark.parametrize("arguments", [["-"], []])
def test_standard_input_is_read(cli, arguments):
    cli("ingest", *arguments, input=gzip.compress(LINES.encode()))
    assert sorted(stored()) == ["run-1", "run-2", "run-3"]


def test_a_cut_last_line_is_named_by_file_and_line(cli, spans_file):
    spans_file.write_text(LINES[:-30], "utf-8")
    result = cli("ingest", spans_file)
    assert result.stderr == f"Skipped {spans_file}, line 3: cut off\n"
    assert result.stdout.endswith("Skipped 1 unreadable part.\n")
    assert sorted(stored()) == ["run-1", "run-2"]


def test_a_named_file_in_no_known_form_is_a_mistake_that_costs_no_other(cli, tmp_path, spans_file):
    (notes := tmp_path / "notes.txt").write_text("Dear diary")
    result = cli("ingest", notes, spans_file, exit_code=2)
    assert f"{notes}: not in a known form. The known ones are OTLP" in result.stderr
    assert len(stored()) == 3


def test_a_folder_is_searched_but_for_hidden_files_and_the_store(cli, tmp_path, spans_file):
    (tmp_path / "deeper").mkdir()
    (tmp_path / "deeper" / "chat").write_text(json.dumps({"id": "a", "messages": CHAT}))
    (tmp_path / ".hidden.json").write_text(json.dumps({"id": "hidden", "messages": CHAT}))
    (tmp_path / "README").write_text("Our traces")
    for _ in range(2):
        assert cli("ingest", tmp_path).stdout.endswith(
            "from 2 files (OTLP JSON, chat log). Skipped 1 unreadable file.\n"
        )
    assert sorted(stored()) == ["a", "run-1", "run-2", "run-3"]


def test_a_folder_with_nothing_readable_is_a_mistake(cli, tmp_path):
    assert "Took 0 spans from 0 files" in cli("ingest", tmp_path, exit_code=2).stdout


def test_an_empty_file_is_said_to_be_empty(cli, spans_file):
    spans_file.write_text("")
    assert cli("ingest", spans_file).stderr == f"Skipped {spans_file}: it is empty\n"


def test_a_flood_of_damage_is_counted_and_not_listed(cli, spans_file):
    spans_file.write_text(LINES + '{"level": "info"}\n' * 100, "utf-8")
    warnings = cli("ingest", spans_file).stderr.splitlines()
    assert (len(warnings), warnings[-1]) == (11, f"Skipped 90 more parts of {spans_file}")


def test_metrics_and_infrastructure_are_said_not_to_be_runs(cli):
    result = cli(
        "ingest", input=json_lines({"resourceMetrics": []}, otlp_request(otlp_span(1, attributes=[])))
    )
    assert result.stdout == "Took 1 span from 1 file (OTLP JSON). Skipped 1 request of metrics.\n"
    assert "No agent was found" in result.stderr


def test_a_files_name_cannot_drive_the_terminal(cli, tmp_path):
    (tmp_path / "a\x1b]0;title\x07").write_text("text")
    assert "a\\x1b]0;title\\x07" in cli("ingest", tmp_path, exit_code=2).stderr


def test_secrets_in_a_log_are_redacted_before_they_are_stored(cli):
    cli(
        "ingest",
        input=json.dumps(
            {"email": "ada@example.com", "messages": [{"role": "user", "content": "I am ada@example.com"}]}
        ),
    )
    assert [run["redactions"] for run in stored().values()] == [{"email": 1}]
    assert "ada@" not in repr(stored())


def test_files_go_to_a_server_too_and_an_exports_judgements_survive(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("OTEL_TRAJECTORY_KEY", key := "the key that the fleet shares")
    failing = [asks(("c2", "mail", {"to": "ada@example.com"})), answers("c2", "ValueError: no such user")]
    log = json.dumps({"id": "a", "messages": CHAT + failing})
    cli("ingest", input=log + json.dumps({"id": "b", "messages": CHAT}))
    with trajectory.open_store() as store:
        content = content_digest(store.get("b"))
        store.annotate(
            "b", Judgement(judge="tone", model="m", verdict="fail", reason="Curt.", content=content)
        )
        store.annotate("b", FailureClass(name="rude", cause="It was curt."))
    original, judged = stored(), cli("export", "b").stdout_bytes
    cli("ingest", "--store", tmp_path / "copy", input=judged)
    with serving(tmp_path / "served", "--no-grpc", key=key) as server:
        cli("ingest", "--store", server.url, input=log)
        exported = cli("export", "--store", server.url).stdout_bytes
        assert "already has" in cli("ingest", "--store", server.url, input=exported).stdout
        cli("ingest", "--store", server.url, input=judged)
    assert stored(tmp_path / "served")["a"] == original["a"]
    for copy in stored(tmp_path / "copy")["b"], stored(tmp_path / "served")["b"]:
        assert (copy["judgements"], copy["failure_class"]["name"]) == (
            [original["b"]["judgements"][0]],
            "rude",
        )


def test_what_is_taken_in_goes_to_the_exporters(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("OTEL_TRAJECTORY_EXPORTERS", f"jsonl:{tmp_path}/out.jsonl")
    cli("ingest", "-", input='[{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]')
    assert (tmp_path / "out.jsonl").read_text("utf-8") == cli("export").stdout != ""
