"""One suite for both engines: a test that takes `store` runs on SQLite and on the real ClickHouse engine."""

import re
from contextlib import closing

import pytest

from otel_trajectory.ingest.pipeline import Pipeline
from otel_trajectory.model.span import Batch
from otel_trajectory.settings import load_settings
from otel_trajectory.storage.clickhouse import schema
from otel_trajectory.storage.clickhouse.engine import ClickHouseEngine
from otel_trajectory.store.database import DatabaseStore


@pytest.fixture(scope="module", autouse=True)
def quick_clickhouse():
    """No test cuts the power, so none need wait for the disk, or long for old parts to go."""
    with pytest.MonkeyPatch.context() as patch:
        unsynced = re.sub(r"(fsync\w*) = 1", r"\1 = 0", schema._DURABILITY)
        patch.setattr(schema, "_DURABILITY", re.sub(r"(delay_period) = \d+", r"\1 = 1", unsynced))
        yield


@pytest.fixture(scope="module")
def clickhouse(tmp_path_factory):
    """The engine is slow to start and a process can have only one, so a module's tests share it."""
    folder = tmp_path_factory.mktemp("clickhouse")
    with closing(ClickHouseEngine(url := f"clickhouse+chdb://{folder}")) as engine:
        yield url, engine


@pytest.fixture(params=["sqlite", "clickhouse"])
def open_database(request, monkeypatch):
    """Opens the test's store again each time, as another process would."""
    monkeypatch.setenv("OTEL_TRAJECTORY_KEY", "a key for the storage tests")
    if request.param == "clickhouse":
        url, engine = request.getfixturevalue("clickhouse")
        used = "SELECT DISTINCT table FROM system.parts WHERE active AND database = currentDatabase()"
        for (table,) in engine.query(f"{used} AND table NOT IN ('state', 'pseudonym_keys')"):
            engine._client.command(f"TRUNCATE TABLE {table}")
        monkeypatch.setenv("OTEL_TRAJECTORY_STORE", url)
    opened = []

    def open_one(**settings):
        opened.append(DatabaseStore(load_settings(**settings)))
        return opened[-1]

    yield open_one
    for store in opened:
        store.close()


@pytest.fixture
def store(open_database):
    return open_database()


@pytest.fixture
def send(store):
    """Ingest each list of spans as a batch of its own."""
    pipeline = Pipeline(store)

    def send_batches(*batches):
        for spans in batches:
            pipeline.ingest(Batch(list(spans)))

    return send_batches
