"""A store with exporters, as one process sees it."""

from contextlib import closing, contextmanager

from otel_trajectory.exporters.worker import Exporters
from otel_trajectory.ingest.pipeline import Pipeline
from otel_trajectory.model.span import Batch
from otel_trajectory.settings import load_settings
from otel_trajectory.store.database import DatabaseStore


class Worker:
    def __init__(self, store, delivery):
        self.store, self._delivery, self._pipeline = store, delivery, Pipeline(store)

    def ingest(self, *spans):
        self._pipeline.ingest(Batch([span for some in spans for span in some]))

    def deliver(self, *spans):
        self.ingest(*spans)
        self.store.refresh()
        self._delivery.deliver()


@contextmanager
def exporting(*exporters, **settings):
    store = DatabaseStore(load_settings(exporters=exporters, **settings))
    with store, closing(Exporters(store)) as delivery:
        yield Worker(store, delivery)
