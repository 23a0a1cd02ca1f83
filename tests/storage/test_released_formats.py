"""A store that any release wrote opens for ever after.

Each archive in `released/` is a SQLite folder or a dump of ClickHouse's tables, with the store's key, the
spans that it had removed and what it must give.
"""

import json
import tarfile
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import clickhouse_connect
import pytest

from otel_trajectory.ingest.pipeline import open_sink
from otel_trajectory.model.query import RunFilter
from otel_trajectory.otlp.protobuf import decode_protobuf
from otel_trajectory.retention.deletions import deletions, was_forgotten
from otel_trajectory.retention.policy import Policy, load_policy
from otel_trajectory.retention.prune import prune
from otel_trajectory.settings import load_settings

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


@pytest.fixture(params=sorted(RELEASED.glob("*.tar.xz")), ids=lambda path: path.name.partition(".")[0])
def sink(request, store_folder, monkeypatch):
    store_folder.mkdir()
    with tarfile.open(request.param) as archive:
        for member in archive:
            (store_folder / member.name).write_bytes(archive.extractfile(member).read())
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
    assert [(entry.action, entry.runs) for entry in deletions(store)] == [("forgotten", 1)]
    assert was_forgotten(store, "forgotten")
    assert store.outbox.due("file", 1)
    prune(store, now=datetime(2100, 1, 1, tzinfo=UTC))
    assert [row.run_id for row in store.page()] == ["held"]
