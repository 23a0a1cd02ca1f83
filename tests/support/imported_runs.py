"""The runs in chat logs, ATIF documents and exports."""

import io
import json

from otel_trajectory.dialects.writer import without_records
from otel_trajectory.importers.files import read_stream
from otel_trajectory.ingest.pipeline import fold_batch
from otel_trajectory.model.span import Batch
from otel_trajectory.settings import Settings

SETTINGS = Settings(key="the same key on every way in")


def records_in(document):
    """The records in some bytes, text or JSON value."""
    if not isinstance(document, bytes):
        document = (document if isinstance(document, str) else json.dumps(document)).encode()
    return [
        record for parsed in read_stream(io.BytesIO(document).read, None) for record in parsed.batch.records
    ]


def run_of(*documents):
    """The one run in the documents, which must be the same when its records are sent as OTLP."""
    batch = Batch(records=[record for document in documents for record in records_in(document)])
    (sent,), (run,) = fold_batch(without_records(batch), SETTINGS), fold_batch(batch, SETTINGS)
    assert sent.model_dump() == run.model_dump()
    return run
