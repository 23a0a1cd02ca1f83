"""Reads runs from a database, several with one round of queries."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from otel_trajectory.indexing.arrival import read_chunks
from otel_trajectory.indexing.indexer import Indexer
from otel_trajectory.storage.database import Database

if TYPE_CHECKING:
    from otel_trajectory.model.trajectory import Trajectory


def read_runs(database: Database, indexer: Indexer, run_ids: Iterable[str]) -> Iterator[Trajectory]:
    """Those of these runs that exist, each folded when reached. One that is removed before then is not."""
    left = deque(run_ids)
    while left:
        # The caller may take minutes over each run, so the rest are read again if anything was removed.
        generation = database.meta("generation") if len(left) > 1 else None
        indexer.settle_runs(list(left))
        stored, settings = database.chunks_of_runs(list(left)), indexer.fold_settings()
        while left:
            if chunks := stored[run_id := left.popleft()]:
                from otel_trajectory.folding.fold import fold_records  # it imports pydantic

                records, arrival = read_chunks(chunks, settings.abandoned_after)
                if run := fold_records(run_id, records, now=arrival.senders_now, settings=settings):
                    yield run
            if left and database.meta("generation") != generation:
                break
