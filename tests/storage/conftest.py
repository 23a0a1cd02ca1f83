"""One suite for both engines: a test that takes `store` runs on SQLite and on the real ClickHouse engine."""

import pytest

from otel_trajectory.model.span import Batch
from otel_trajectory.pipeline import Pipeline
from otel_trajectory.settings import load_settings
from otel_trajectory.storage.database import DatabaseStore


@pytest.fixture(params=["sqlite", "clickhouse"])
def open_database(request, tmp_path, store_folder, monkeypatch):
    """Opens the test's store again each time, as another process would."""
    monkeypatch.setenv("OTEL_TRAJECTORY_KEY", "a key for the storage tests")
    if request.param == "clickhouse":
        monkeypatch.setenv("OTEL_TRAJECTORY_STORE", f"clickhouse+chdb://{store_folder}")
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
