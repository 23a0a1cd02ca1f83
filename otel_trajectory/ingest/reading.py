"""Reads spans into records ahead of a pipeline, which is the part of ingest that workers can share.

What depends on earlier batches stays in the pipeline, in one process and in order: placing log records,
storing history once, the redactor's memory of a run's values, and the commit.
"""

from __future__ import annotations

from functools import partial
from importlib import import_module

from msgspec.structs import replace

from otel_trajectory.dialects.reader import Reader
from otel_trajectory.model.span import Batch
from otel_trajectory.parallel import Job, collect_rarely
from otel_trajectory.settings import Settings

Scopes = dict[str, bool]
"""Whether each instrumentation scope has yielded an agent's work, as in `UnreadScopes.is_read`."""


def warm_up() -> None:
    """Import what folding needs, which a server's start leaves out."""
    import_module("otel_trajectory.indexing.runs")
    import_module("otel_trajectory.folding.prices").load_prices()
    collect_rarely()


def reading_job(settings: Settings) -> Job[Reader]:
    needed = replace(settings, exporters=(), checks=(), detectors=(), slow_detectors=())
    return Job(Reader(settings), partial(Reader, needed))


def read_spans(reader: Reader, batch: Batch, known: Scopes) -> Batch:
    """The batch with records in place of its spans. `known` is what the pipeline has from all readers."""
    merge_scopes(reader.scopes.is_read, known)
    return replace(batch, spans=[], records=reader.records(Batch(batch.spans, records=batch.records)))


def merge_scopes(into: Scopes, other: Scopes) -> None:
    into |= {scope: is_read or into.get(scope, False) for scope, is_read in other.items()}
