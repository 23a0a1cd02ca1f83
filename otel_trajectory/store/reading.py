"""Reads runs from a database, several with one round of queries."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from otel_trajectory.indexing.arrival import read_chunks
from otel_trajectory.indexing.indexer import Indexer
from otel_trajectory.storage.database import Database

if TYPE_CHECKING:
    from otel_trajectory.model.trajectory import Trajectory

# In ClickHouse, asking whether anything was removed costs more than folding a run.
MAX_UNASKED_SECONDS = 0.05


def read_runs(database: Database, indexer: Indexer, run_ids: Iterable[str]) -> Iterator[Trajectory]:
    """Those of these runs that exist, each folded when reached.

    The caller may take minutes over each, so the rest are read again if anything is removed meanwhile.
    """
    left = deque(run_ids)
    while left:
        asked_at = time.monotonic()
        generation = latest = database.meta("generation") if len(left) > 1 else None
        indexer.settle_runs(list(left))
        stored, settings = database.chunks_of_runs(list(left)), indexer.fold_settings()
        while left and latest == generation:
            if chunks := stored[run_id := left.popleft()]:
                from otel_trajectory.folding.fold import fold_records  # it imports pydantic

                records, arrival = read_chunks(chunks, settings.abandoned_after)
                if run := fold_records(run_id, records, now=arrival.senders_now, settings=settings):
                    yield run
            if left and time.monotonic() >= asked_at + MAX_UNASKED_SECONDS:
                asked_at, latest = time.monotonic(), database.meta("generation")
