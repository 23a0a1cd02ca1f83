"""A store that any release wrote opens for ever after.

Each archive in `released/` is a SQLite folder or a dump of ClickHouse's tables, with the store's key, the
spans that it had removed and what it must give.
"""

import json
import sqlite3
import tarfile
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import clickhouse_connect
import pytest

from otel_trajectory import open_store
from otel_trajectory.errors import StoreUnavailable
from otel_trajectory.ingest.pipeline import open_sink
from otel_trajectory.model.query import RunFilter
from otel_trajectory.otlp.protobuf import decode_protobuf
from otel_trajectory.retention.erase import was_forgotten
from otel_trajectory.retention.policy import Policy, load_policy
from otel_trajectory.retention.prune import prune
from otel_trajectory.settings import load_settings
from otel_trajectory.storage.sqlite import engine as sqlite
from otel_trajectory.storage.tables import MetricCounts, StoredResumeKey
from support.store_files import contents_of

RELEASED = Path(__file__).with_name("released")


def facts(run):
    """What was recorded. A better fold may add to a trajectory, but must not change these."""
    steps = [
        {name: step[name] for name in ("kind", "status", "message", "model") if step.get(name)}
        | {name: step["action"].get(name) for name in ("name", "arguments") if step.get("action")}
        | {"observed": (step.get("observation") or {}).get("content")}
        for step in (step.model_dump(mode="json") for step in run.walk())
    ]
    return {
        "task": run.goal.task,
        "attempts": [attempt.termination.reason for attempt in run.attempts],
        "steps": steps,
        "answer": run.answer,
        "tokens": [run.usage.input_tokens, run.usage.output_tokens],
        "attributes": run.attributes,
        "labels": run.labels,
        "sampled_out": run.sampled_out,
    }


def restore_tables(folder, url):
    """Make ClickHouse's tables as the release had them, with every version of every row."""
    with closing(clickhouse_connect.get_client(interface="chdb", path=url.partition("://")[2])) as client:
        client.command("CREATE DATABASE otel_trajectory")
        for statement in (folder / "tables.sql").read_text().split(";\n")[:-1]:
            client.command(statement)
        for path in folder.glob("*.native"):
            client.raw_insert(f"otel_trajectory.{path.stem}", insert_block=path.read_bytes(), fmt="Native")


def unpack(path, folder):
    folder.mkdir()
    with tarfile.open(path) as archive:
        for member in archive:
            (folder / member.name).write_bytes(archive.extractfile(member).read())


@pytest.fixture(params=sorted(RELEASED.glob("*.tar.xz")), ids=lambda path: path.name.partition(".")[0])
def sink(request, store_folder, monkeypatch):
    unpack(request.param, store_folder)
    if (store_folder / "tables.sql").exists():
        restore_tables(store_folder, url := f"clickhouse+chdb://{store_folder / 'clickhouse'}")
        monkeypatch.setenv("OTEL_TRAJECTORY_STORE", url)
        monkeypatch.setenv("OTEL_TRAJECTORY_KEY", (store_folder / "pseudonym.key").read_text())
    with closing(open_sink(load_settings())) as opened:
        yield opened


def test_its_runs_read_as_they_did_and_its_removed_ones_stay_away(sink, store_folder):
    sink.ingest(decode_protobuf((store_folder / "removed.pb").read_bytes(), "traces"))
    expected = json.loads((store_folder / "expected.json").read_bytes())
    assert {run.run_id: facts(run) for run in sink.store.find()} == expected
    assert sum(row.runs for row in sink.store.stats("tenant")) == len(expected)


def test_its_pseudonyms_prices_holds_policy_and_log_still_hold(sink):
    store = sink.store
    assert [row.run_id for row in store.page(RunFilter(where={"user": "pat@example.com"}))] == ["held"]
    assert store.get("held").usage.cost_usd == pytest.approx(0.004)
    assert load_policy(store) == Policy(keep_failures=86_400, keep_successes=3600)
    assert [(entry.action, entry.runs) for entry in store.deletions()] == [("forgotten", 1)]
    assert was_forgotten(store, "forgotten")
    assert store.outbox("file").due(1)
    prune(store, now=datetime(2100, 1, 1, tzinfo=UTC))
    assert [row.run_id for row in store.page()] == ["held"]


def test_migrating_exports_nothing_again_and_leaves_no_copy_to_outlive_an_erasure(sink, store_folder):
    store, outbox = sink.store, sink.store.outbox("file")
    outbox.acknowledge(*outbox.due(1000))
    store.refresh()
    assert [due.run_id for due in outbox.due(1000)] == ["not folded yet"]
    assert [(hold.run_id, hold.reason) for hold in store.holds()] == [("held", "Chargeback")]
    store.release("held")
    store.scrub()
    for path in store_folder.glob("*.native"):
        path.unlink()
    assert not any(b"Chargeback" in content for content in contents_of(store_folder))
    with open_store() as reopened:
        assert reopened.holds() == []


@pytest.fixture
def format_1(store_folder):
    """A connection to the format 1 folder, before this release has opened it."""
    unpack(RELEASED / "format-1-sqlite.tar.xz", store_folder)
    with closing(sqlite3.connect(store_folder / sqlite.DATABASE_FILE, isolation_level=None)) as connection:
        yield connection


def test_counted_metrics_strays_and_contested_joins_are_migrated(format_1):
    [(key, resumed)] = format_1.execute("SELECT key, item FROM state WHERE kind = 'joins'")
    counted = b'{"attempts":["a1"],"input_tokens":7,"output_tokens":2,"cost_usd":0.5}'
    entries = [
        ("counted", "held", "", counted),
        ("stray", "lost", "", b"5"),
        ("contested", resumed, key, b"null"),
    ]
    format_1.executemany("INSERT INTO state VALUES (?, ?, ?, ?)", entries)
    with open_store() as store:
        assert store.outbox("otlp").counted("held") == MetricCounts("held", ("a1",), 7, 2, 0.5)
        assert store.strays() == {"lost": 5}
        assert store.summary(resumed).attempts == 1


def test_reading_one_run_makes_the_resume_keys_of_all_again(format_1):
    """Or a look-alike whose key was made again first would no longer put a join in doubt."""
    respelled = "json_set(CAST(value AS TEXT), '$[0].key', 'old')"
    format_1.execute(f"UPDATE state SET key = 'old', value = {respelled} WHERE kind = 'handshakes'")
    with open_store() as store:
        assert {row.key for row in store.database.find(StoredResumeKey)} == {"old"}
        store.summary("held")
        assert {row.key == "old" for row in store.database.find(StoredResumeKey)} == {False}


def test_a_migration_is_applied_whole_or_not_at_all(format_1):
    format_1.execute("CREATE TABLE dirty (in_the_way)")  # the last table that it makes
    before = list(format_1.iterdump())
    with pytest.raises(StoreUnavailable):
        open_store()
    assert (list(format_1.iterdump()), *format_1.execute("PRAGMA user_version")) == (before, (1,))
    format_1.execute("DROP TABLE dirty")
    with open_store() as store:
        assert store.summary("held").held
