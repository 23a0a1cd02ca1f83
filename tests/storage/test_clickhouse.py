"""What is particular to ClickHouse: its URL, its HTTP path, outages, a fleet, a cluster and `copy`."""

import json
import ssl
import subprocess
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from random import Random

import chdb
import httpx
import pytest

from otel_trajectory import open_store
from otel_trajectory.errors import ConfigurationError, StoreUnavailable, TrajectoryError
from otel_trajectory.indexing.membership import assign_chunks
from otel_trajectory.ingest.pipeline import fold, open_sink
from otel_trajectory.model.span import Batch
from otel_trajectory.otlp.protobuf import encode_protobuf
from otel_trajectory.settings import load_settings
from otel_trajectory.storage.clickhouse import engine, schema
from otel_trajectory.storage.tables import batched
from otel_trajectory.store import copy
from otel_trajectory.store.removal import Removal
from support.clickhouse_front import PASSWORD, ClickHouseFront
from support.corpus import corpus
from support.sample_spans import framework_run, recorded_run
from support.serving import serving
from support.spans import new_trace

KEY = "the key that a fleet shares"


@pytest.fixture
def front(tmp_path):
    with ClickHouseFront(tmp_path / "clickhouse") as started:
        yield started


def post(server, spans):
    body = encode_protobuf(Batch(spans), "traces")
    return httpx.post(
        f"{server.url}/v1/traces",
        content=body,
        headers={"Content-Type": "application/x-protobuf"},
        timeout=60,
    )


def test_a_missing_or_different_key_is_refused_at_start_and_no_key_is_stored(front):
    with pytest.raises(ConfigurationError, match="needs OTEL_TRAJECTORY_KEY"):
        open_store(front.url)
    with open_store(front.url, key=KEY) as store:
        for table in schema.ALL_TABLES:
            assert KEY not in str(store.database._engine.query(f"SELECT * FROM {table.name}"))
    with pytest.raises(ConfigurationError, match="must use the same key"):
        open_store(front.url, key=KEY + "!")


def test_credentials_show_in_no_error_or_log(front, caplog):
    wrong = front.url.replace(PASSWORD, PASSWORD + "x")
    for url in (wrong, wrong.replace("x@", "/x@"), front.url + "?password=" + PASSWORD, front.url + "`"):
        with pytest.raises(ConfigurationError) as refusal:
            open_store(url, key=KEY)
        assert PASSWORD not in "".join(traceback.format_exception(refusal.value))
    front.down = True
    with pytest.raises(StoreUnavailable, match=r"127\.0\.0\.1") as outage:
        open_store(front.url, key=KEY)
    assert PASSWORD not in str(outage.value) + caplog.text


def test_tls_is_verified(tmp_path):
    certificate = tmp_path / "server.pem"
    request = [
        "openssl",
        "req",
        "-x509",
        "-newkey",
        "ec",
        "-pkeyopt",
        "ec_paramgen_curve:prime256v1",
        "-nodes",
    ]
    names = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(
        [*request, *names, "-keyout", tmp_path / "key", "-out", certificate], check=True, capture_output=True
    )
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, tmp_path / "key")
    with ClickHouseFront(tmp_path / "clickhouse", tls) as front:
        with pytest.raises(StoreUnavailable, match="CERTIFICATE_VERIFY_FAILED"):
            open_store(front.url, key=KEY)
        with open_store(f"{front.url}?ca_cert={certificate}", key=KEY) as store:
            assert store.page() == []


def test_a_store_from_a_newer_release_is_refused(front):
    with open_store(front.url, key=KEY) as store:
        store.database._engine._insert(schema.STATE, [("meta", "format", "", "99", 0)])
    with pytest.raises(ConfigurationError, match="newer otel-trajectory"):
        open_store(front.url, key=KEY)


def test_the_receiver_answers_503_during_an_outage_and_recovers_by_itself(front):
    spans = recorded_run("4471")
    with serving(front.url, key=KEY, environment={"OTEL_TRAJECTORY_STRICT": "0"}) as server:
        front.down = True
        refused = post(server, spans)
        assert (refused.status_code, "Retry-After" in refused.headers) == (503, True)
        front.down = False
        assert post(server, spans).status_code == 200
        assert httpx.get(f"{server.url}/api/runs", timeout=60).json()["runs"][0]["steps"] == 3
        assert PASSWORD not in server.log() + refused.text


def test_two_receivers_given_shuffled_spans_give_what_one_would(front):
    spans = [
        span for n in range(4) for span in recorded_run(f"run-{n}", f"Mail pat{n}@example.com", results="abc")
    ]
    spans += framework_run(new_trace(), run_id="only-on-the-root", results="abc") + framework_run(
        new_trace(), results="ab"
    )
    expected = {run.run_id: run for run in fold(spans, key=KEY)}
    Random(1).shuffle(spans)

    def send_and_list(sink, share):
        for batch in batched(share, 10):
            sink.ingest(Batch(batch))
            sink.store.page()

    settings = load_settings(store=front.url, key=KEY)
    with (
        closing(open_sink(settings)) as one,
        closing(open_sink(settings)) as other,
        ThreadPoolExecutor() as pool,
    ):
        list(pool.map(send_and_list, (one, other), (spans[::2], spans[1::2])))
        assert {run.run_id: run for run in one.store.find()} == expected
        summaries = {row.run_id: (row.revision, row.cost_usd) for row in other.store.page()}
        assert summaries == {id_: (run.revision, run.usage.cost_usd) for id_, run in expected.items()}


def test_a_fold_that_looked_earlier_does_not_replace_one_that_looked_later(front, monkeypatch):
    spans, held_back = recorded_run("4471"), []
    with (
        closing(open_sink(load_settings(store=front.url, key=KEY))) as sink,
        open_store(front.url, key=KEY) as slow,
    ):
        sink.ingest(Batch(spans[:2]))
        assign_chunks(sink.store.database)
        with monkeypatch.context() as patch:
            patch.setattr(slow.database._engine, "write", held_back.append)
            slow.indexer.rows(["4471"])
        sink.ingest(Batch(spans[2:]))
        sink.store.refresh()
        [late] = held_back
        slow.database._engine.write(late)
        assert [(row.termination, row.steps) for row in slow.page()] == [("goal_achieved", 3)]


def test_the_statements_for_a_cluster_parse_and_fail_only_for_want_of_one(tmp_path):
    with closing(chdb.connect(str(tmp_path / "clickhouse"))) as engine:
        engine.query("CREATE DATABASE runs")
        old_parts = schema.old_parts("fleet").replace("?", "(1)")
        statements = schema.create_tables("runs", "fleet")
        for table in schema.ALL_TABLES:
            engine.query("EXPLAIN AST " + schema.purge_rows(table, "fleet", [(1, 2)]))
            engine.query("EXPLAIN AST " + schema.purge_markers(table, "fleet", 2))
            engine.query("EXPLAIN AST " + schema.merge_fully(table, "fleet"))
        for statement in [*statements, schema.clear_format_1_state("fleet"), old_parts]:
            engine.query("EXPLAIN AST " + statement)
        for statement in schema.create_tables("runs", None):
            engine.query(statement.replace(" (", "_local (", 1))
        for statement in statements:
            alone = statement.replace(" ON CLUSTER `fleet`", "").replace("_local (", "_new (")
            with pytest.raises(RuntimeError, match=r"NO_ZOOKEEPER|CLUSTER_DOESNT_EXIST"):
                engine.query(alone.replace("{shard}", "1").replace("{replica}", "a"))


def test_copy_goes_on_after_an_interruption_and_brings_holds_labels_and_erasures(
    cli, tmp_path, store_folder, monkeypatch
):
    forgotten, target = recorded_run("forgotten"), f"clickhouse+chdb://{tmp_path}/clickhouse"
    *children, root = framework_run(new_trace(), "Mail pat@example.com", run_id="claimed")
    with closing(open_sink(load_settings())) as sink:
        for spans in (children, [root], forgotten, *(recorded_run(f"run-{n}") for n in range(4))):
            sink.ingest(Batch(spans))
        sink.store.label("run-0", {"outcome": "fail"})
        sink.store.hold("run-1")
        sink.store.remove(Removal("forgotten", forget=True))
    key = (store_folder / "pseudonym.key").read_text()

    monkeypatch.setattr(copy, "CHUNKS_PER_TRANSACTION", 2)
    with open_store() as source, open_store(target, key=key) as destination:
        assert next(copy.copy_store(source, destination)) == 2
        assert sum(copy.copy_store(source, destination)) == source.chunk_count() - 2
    assert "holds 5 runs" in cli("copy", target).stderr

    originals = [cli(*command).stdout for command in (["export"], ["list", "--json"])]
    monkeypatch.setenv("OTEL_TRAJECTORY_KEY", key)
    monkeypatch.setenv("OTEL_TRAJECTORY_STORE", target)
    with closing(open_sink(load_settings())) as sink:
        sink.ingest(Batch(forgotten))
    assert [cli(*command).stdout for command in (["export"], ["list", "--json"])] == originals
    assert [json.loads(line)["run_id"] for line in cli("list", "--json", "--held").stdout.splitlines()] == [
        "run-1"
    ]


def test_the_corpus_folds_and_totals_the_same_on_both_engines(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("OTEL_TRAJECTORY_KEY", KEY)
    requests = [
        request
        for place, (name, case) in enumerate(corpus().items())
        for request in case.requests(name if place % 2 else None)
    ]
    (file := tmp_path / "corpus.jsonl").write_text("\n".join(map(json.dumps, requests)))
    commands = [
        ["list", "--json", "--limit", 1000],
        ["export"],
        *(["stats", "--json", "--by", by] for by in ("tool", "failure")),
    ]
    outputs = []
    for store in (tmp_path / "folder", f"clickhouse+chdb://{tmp_path}/clickhouse"):
        cli("ingest", file, "--store", store)
        outputs.append([cli(*command, "--store", store).stdout.splitlines() for command in commands])
    assert outputs[0] == outputs[1]
    assert len(outputs[0][0]) >= len(corpus())


def test_an_unknown_kind_of_store_lists_the_known_ones():
    with pytest.raises(TrajectoryError, match="a folder, a clickhouse:// URL"):
        open_store("postgres://host/runs")


def test_a_value_that_is_set_back_stands_where_tables_keep_a_deduplication_log(front, monkeypatch):
    monkeypatch.setattr(
        schema, "_DURABILITY", f"{schema._DURABILITY}, non_replicated_deduplication_window = 99"
    )
    with open_store(front.url, key=KEY) as store:
        for days in (180, 1, 180):
            store.set_retention_policy({"keep_failures": days})
        assert store.retention_policy() == {"keep_failures": 180}
        assert store.database._engine.query("SELECT getSetting('select_sequential_consistency')") == [(1,)]


def test_forget_erases_nothing_without_the_grants_to_finish(front, cli, monkeypatch):
    monkeypatch.setenv("OTEL_TRAJECTORY_KEY", KEY)
    with closing(open_sink(load_settings(store=front.url))) as sink:
        sink.ingest(Batch(recorded_run("4471")))
        front.lacking = b"SELECT ON system.parts"
        refusal = cli("forget", "4471", "--yes", "--store", front.url, exit_code=2).stderr
        assert "GRANT SELECT ON system.parts" in refusal
        assert (sink.store.get("4471").run_id, sink.store.deletions()) == ("4471", [])


def test_a_full_disk_refuses_new_runs_and_health_but_not_reading_or_removing(front, monkeypatch):
    with closing(open_sink(load_settings(store=front.url, key=KEY))) as sink:
        sink.ingest(Batch(recorded_run("4471")))
        with monkeypatch.context() as full:
            full.setattr(engine, "MARGIN_BYTES", 2**60)
            with pytest.raises(StoreUnavailable, match="space"):
                sink.ingest(Batch(recorded_run("4472")))
            assert [row.run_id for row in sink.store.page()] == ["4471"]
            assert sink.store.remove(Removal("4471"))
            with pytest.raises(StoreUnavailable, match="space"):
                sink.store.ping()
        sink.store.ping()
