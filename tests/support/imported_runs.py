"""The runs in chat logs, ATIF documents and exports."""

import io
import json

from otel_trajectory.dialects.writer import without_records
from otel_trajectory.importers.files import read_stream
from otel_trajectory.ingest.pipeline import fold_batch
from otel_trajectory.model.span import Batch
from otel_trajectory.settings import Settings

SETTINGS = Settings(key="the same key on every way in")


def _batches(document):
    if not isinstance(document, bytes):
        document = (document if isinstance(document, str) else json.dumps(document)).encode()
    return [parsed.batch for parsed in read_stream(io.BytesIO(document).read, None)]


def records_in(document):
    """The records in some bytes, text or JSON value."""
    return [record for batch in _batches(document) for record in batch.records]


def runs_of(*documents):
    """The runs in the documents, which must be the same when their records are sent as OTLP."""
    batch = Batch()
    for part in (part for document in documents for part in _batches(document)):
        batch = Batch(batch.spans + part.spans, batch.logs + part.logs, [], batch.records + part.records)
    sent, runs = fold_batch(without_records(batch), SETTINGS), fold_batch(batch, SETTINGS)
    assert [run.model_dump() for run in sent] == [run.model_dump() for run in runs]
    return runs


def run_of(*documents):
    (run,) = runs_of(*documents)
    return run
