import pytest

from otel_trajectory.ingest.pipeline import Pipeline
from otel_trajectory.model.span import Batch
from otel_trajectory.settings import load_settings
from otel_trajectory.store.database import DatabaseStore


@pytest.fixture
def store():
    with DatabaseStore(load_settings()) as opened:
        yield opened


@pytest.fixture
def ingest(store):
    """Store the spans of some runs."""
    pipeline = Pipeline(store)
    return lambda *runs: pipeline.ingest(Batch([span for spans in runs for span in spans]))
