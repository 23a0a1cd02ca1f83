import json
from datetime import UTC, datetime, timedelta

import pytest

import otel_trajectory as trajectory
from otel_trajectory import semconv
from otel_trajectory.exporters.worker import Exporters
from otel_trajectory.ingest.pipeline import Pipeline
from otel_trajectory.ingest.spool import Spool, SpoolEntry
from otel_trajectory.ingest.spooling import deliver_spools, encode
from otel_trajectory.model.query import RunFilter
from otel_trajectory.model.span import Batch, Log
from otel_trajectory.retention.policy import Policy
from otel_trajectory.retention.prune import prune
from otel_trajectory.settings import load_settings
from support.outcomes import attempt
from support.spans import new_id
from support.store_files import everything_in

OTHER_KEY = "the key of another fleet"


def stored(store):
    return {row.summary.run_id for row in store.rows()}


def test_nothing_of_a_forgotten_run_is_left_in_any_file(store, store_folder, ingest, cli):
    others = [attempt(f"other-{n}", says=f"marker {n}") for n in range(100)]
    ingest(*others[:50], attempt("ticket-zebra", says="whisper " * 2000, user="murmur"), *others[50:])
    store.label("ticket-zebra", {"note": "mutter"})
    store.run_checks()
    traces = ["ticket-zebra", "whisper", "murmur", "mutter"]
    assert [word for word in traces if word in everything_in(store_folder)] == traces

    cli("forget", "ticket-zebra", "--yes")

    left = everything_in(store_folder)
    assert [word for word in traces if word in left] == []
    assert "marker 99" in left
    assert len(stored(store)) == 100


def test_it_prints_the_trace_ids_of_every_attempt_even_of_a_sampled_out_run(store, ingest, cli):
    first, second = attempt("4471", age=200_000), attempt("4471")
    ingest(first, second)
    expected = {"run_id": "4471", "trace_ids": sorted([first[0].trace_id, second[0].trace_id])}
    assert json.loads(cli("forget", "4471", "--dry-run", "--json").stdout) == expected
    store.set_retention_policy(Policy(sample_successes=0, grace=0))
    assert prune(store)
    printed = cli("forget", "4471", "--yes").stdout
    assert all(trace_id in printed for trace_id in expected["trace_ids"])
    ingest(first)
    assert stored(store) == set()


def test_a_late_batch_does_not_bring_it_back_but_a_new_run_under_its_id_records(store, ingest, cli):
    spans = attempt("4471", says="whisper")
    ingest(spans[:2] + spans[-1:])
    cli("forget", "4471", "--yes")
    ingest(spans)
    assert stored(store) == set()
    ingest(attempt("4471", says="afresh"))
    assert [step.observation.content for step in store.get("4471").steps if step.kind == "tool"] == ["afresh"]


def test_it_asks_first_and_a_dry_run_changes_nothing(store, ingest, cli):
    ingest(attempt("4471"))
    assert "1 run would be erased" in cli("forget", "4471", "--dry-run").stderr
    cli("forget", "4471", input="n\n", exit_code=2)
    assert stored(store) == {"4471"}
    assert "4471" in cli("forget", "44", input="y\n").stdout
    assert stored(store) == set()


def test_without_the_question_only_a_whole_id_will_do(store, ingest, cli):
    ingest(attempt("run-1"), attempt("run-10"), attempt("4471"))
    assert "Did you mean 4471" in cli("forget", "44", "--yes", exit_code=2).stderr
    cli("forget", "run-1", "--yes")
    assert "already forgotten" in cli("forget", "run-1", "--yes").stderr
    cli("forget", "4471", "typo", "--yes", exit_code=2)
    assert stored(store) == {"run-10", "4471"}


def test_a_held_run_is_refused(store, ingest, cli):
    ingest(attempt("held", user="ana"), attempt("free", user="ana"))
    store.hold("held")
    assert "hold" in cli("forget", "held", "free", "--yes", exit_code=2).stderr
    assert stored(store) == {"held", "free"}
    assert "not erased: held" in cli("forget", "--where", "user=ana", "--yes", exit_code=1).stderr
    assert stored(store) == {"held"}


def test_runs_are_found_by_attributes_also_when_those_were_redacted(store, ingest, cli):
    ingest(
        attempt("hers", user="Ana@example.com", tenant=7),
        attempt("elsewhere", user="ana@example.com", tenant=8),
        attempt("his", user="bob@example.com", tenant=7),
        attempt("anonymous"),
    )
    cli("forget", "--where", "user=ana@example.com", "--where", "tenant=7", "--yes")
    assert stored(store) == {"elsewhere", "his", "anonymous"}


@pytest.mark.parametrize(
    ("said", "given", "near_miss"),
    [
        ("write to Ana@Example.com", "ana@example.com", "write to diana@example.com"),
        ("call (415) 555-0123", "4155550123", "call (415) 555-0124"),
        ('{"phone": "4155550123"}', "+1 415 555 0123", '{"phone": "4155550124"}'),
        ("password=hunter22", "hunter22", "password=hunter23"),
        ("Dear\nAnn Lee.", "ann lee", "Dear Joann Leeds"),
        ("客户张三丰来电", "张三丰", "客户张三来电"),
        ("a tool", "a tool", "another"),
        (json.dumps("José Müller, 王小明"), "José Müller", json.dumps("José Möller")),
        ("sent " + json.dumps(json.dumps("王小明")), "王小明", "sent " + json.dumps("王小红")),
        ("GET /?q=find+Margaret%2520Okafor", "Margaret Okafor", "GET /?q=Margaret%20Okafora"),
        ("<b>Sean O&#39;Brien &amp; Co</b>", "O’Brien & Co", "<b>Sean Brien &amp; Co</b>"),
        ("Dear Jose\u0301\u00a0Nu\u0301n\u0303ez", "José Núñez", "Dear Josée Núñez"),
        ("ＣＵＳ８８１２", "cus8812", "cus88120"),
        ("s3://exports/all_cus_8812-v2.json", "cus_8812", "see cus_8812-v2"),
        ("saved margaret_okafor.pdf", "Margaret Okafor", "Margaret Smith met John Okafor"),
        ("phone: 07700 900123", "+44 7700 900123", "phone: 07700 900124"),
        ("ring +33 6 12 34 56 78", "06 12 34 56 78", "ring +33 6 12 34 56 79"),
        ("ref 090-1234-5678", "+81 90-1234-5678", "ref 1090-1234-56789"),
        ("tel=07700%20900123&region=uk", "+44 7700 900123", "tel=07700%20900124"),
        ("?a=1&regina=100%Abbey", "regina=100%Abbey", "?a=1&ina=100%Abbey"),
        (json.dumps({"home": "C:\\Users\\nokafor"}), "C:\\Users\\nokafor", "C:\\Users\\okafor"),
        ("OKAFOR, Margaret", "Margaret Okafor", "Okafor met Margaret"),
        ("first=Margaret&last=Okafor", "Margaret Okafor", "first=Margaret&last=Smith&boss=Okafor"),
        (
            '{"last_name": "Okafor", "tier": "gold", "first_name": "Margaret"}',
            "Margaret Okafor",
            '[{"first_name": "Margaret", "last_name": "Smith"}, {"first_name": "Jo", "last_name": "Okafor"}]',
        ),
    ],
)
def test_runs_are_found_by_a_value_in_any_spelling(store, ingest, cli, said, given, near_miss):
    ingest(attempt("hers", says=said), attempt("his", says=near_miss))
    assert "hers" in [found.run_id for found in store.page(RunFilter(search=given))]
    cli("forget", "--value", given, "--yes")
    assert stored(store) == {"his"}


def test_a_run_whose_id_or_frozen_attribute_is_the_value_is_found(store, ingest, cli):
    ingest(attempt("frozen", user="ana@example.com"))
    store.set_retention_policy(Policy(sample_successes=0, grace=0))
    prune(store)
    ingest(attempt("ana@example.com"), attempt("other"))
    cli("forget", "--value", "ana@example.com", "--yes")
    assert stored(store) == {"other"}


@pytest.mark.parametrize("way", [("--value", "ana@example.com"), ("--where", "user=ana@example.com")])
def test_runs_under_another_key_are_reported_and_found_with_that_key(store, ingest, cli, monkeypatch, way):
    ingest(attempt("ours", user="ana@example.com"))
    with trajectory.open_store(key=OTHER_KEY) as other:
        Pipeline(other).ingest(Batch(attempt("theirs", user="ana@example.com")))
    assert "another key could not be searched: theirs" in cli("forget", *way, "--yes", exit_code=1).stderr
    assert stored(store) == {"theirs"}
    monkeypatch.setenv("OTEL_TRAJECTORY_KEY", OTHER_KEY)
    cli("forget", *way, "--yes")
    assert stored(store) == set()


def test_a_prompt_whose_span_never_came_is_found_by_value_and_expires(store, cli):
    logs = [
        Log(new_id(32), new_id(), 1, "gen_ai.user.message", {"content": f"I am {name}"}, {})
        for name in ("Zebulon", "Quintus")
    ]
    Pipeline(store).ingest(Batch(logs=logs))
    assert (stored(store), store.chunk_count()) == (set(), 2)
    cli("forget", "--value", "Zebulon", "--yes")
    store.set_retention_policy(Policy(keep_failures=0))
    prune(store)
    assert store.chunk_count() == 1
    prune(store, now=datetime.now(UTC) + timedelta(hours=1))
    assert store.chunk_count() == 0


def test_a_runs_replays_go_with_it(store, ingest, cli):
    replay = attempt("replay")
    replay[0].attributes[semconv.REPLAY_OF] = "4471"
    ingest(attempt("4471"), replay, attempt("other"))
    cli("forget", "4471", "--yes")
    assert stored(store) == {"other"}


def test_the_exporters_are_told(store_folder, ingest, cli, tmp_path, monkeypatch):
    exported = tmp_path / "runs.jsonl"
    monkeypatch.setenv("OTEL_TRAJECTORY_EXPORTERS", f"jsonl:{exported}")
    with trajectory.open_store() as exporting:
        delivery = Exporters(exporting)
        ingest(attempt("ticket-zebra"), attempt("other"))
        exporting.refresh()
        delivery.deliver()
        delivery.close()
    assert "ticket-zebra" in exported.read_text()
    cli("forget", "ticket-zebra", "--yes")
    assert [json.loads(line)["run_id"] for line in exported.read_text().splitlines()] == ["other"]
    assert "ticket-zebra" not in everything_in(store_folder)


def test_the_log_says_when_how_and_how_many_and_nothing_else(ingest, cli):
    ingest(attempt("ticket-zebra", user="murmur"), attempt("ticket-yak", user="murmur"))
    cli("forget", "--where", "user=murmur", "--yes")
    shown = cli("retention", "show", "--json").stdout
    [entry] = json.loads(shown)["deletions"]
    assert (entry["action"], entry["runs"], entry["chosen_by"]) == ("forgotten", 2, "attribute")
    assert not any(word in shown for word in ("ticket", "murmur"))
    assert "forgotten" in cli("retention", "show").stdout


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["4471", "--value", "kettles"],
        ["--value", " a "],
        ["--where", "user"],
        ["--store", "nowhere", "--value", "ana"],
    ],
)
def test_a_mistaken_request_erases_nothing(store, ingest, cli, arguments, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ingest(attempt("4471"))
    cli("forget", *arguments, "--yes", exit_code=2)
    assert stored(store) == {"4471"}
    assert not (tmp_path / "nowhere").exists()


@pytest.mark.parametrize("way", [["4471"], ["--value", "Dara Okafor"], ["--where", "user=u3"]])
def test_a_run_that_waits_in_a_spool_for_the_stores_server_is_erased_too(store, ingest, cli, way):
    ingest(attempt("other"))
    spool = Spool(load_settings(store="http://127.0.0.1:1"))
    spans = attempt("4471", says="Dara Okafor", user="u3") + attempt("4472")
    for span in spans:
        span.resource = {semconv.KEY_ID: store.redactor.key_id}
    spool.add(SpoolEntry(encode(Batch(spans[:1])), encode(Batch(spans))))
    assert "Erased 1 run" in cli("forget", *way, "--yes").stderr
    deliver_spools(store, port=1)
    assert stored(store) == {"other", "4472"}


@pytest.mark.parametrize(
    ("value", "written"),
    [
        ("ana.b@example.com", "export_ana.b@example.com.csv"),
        ("ana_b@example.com", "Invoice-Ana_B@example.com_2024.pdf"),
        ("José O'Neill", "cv/jose-oneill.pdf"),
    ],
)
def test_a_value_is_found_inside_a_file_name(store, ingest, cli, value, written):
    ingest(attempt("theirs", says=written), attempt("other", says="export_bo@example.com.csv, jose.pdf"))
    cli("forget", "--value", value, "--yes")
    assert stored(store) == {"other"}


def test_usage_events_that_joined_no_run_expire(store):
    counts = {"event.name": "codex.sse_event", "conversation.id": "c-1", "input_token_count": 900}
    Pipeline(store).ingest(Batch(logs=[Log("", "", 1, "", None, counts, scope="codex_otel")]))
    assert (stored(store), store.chunk_count()) == (set(), 1)
    store.set_retention_policy(Policy(keep_failures=0))
    prune(store, now=datetime.now(UTC) + timedelta(hours=1))
    assert store.chunk_count() == 0
