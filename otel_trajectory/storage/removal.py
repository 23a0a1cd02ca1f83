"""Taking runs out of a store: expiring them, sampling them out, or forgetting them."""

from __future__ import annotations

import math
import os
from typing import TYPE_CHECKING, NamedTuple

from otel_trajectory.model.record import Record
from otel_trajectory.storage.archive import Archive, add_chunk, new_generation
from otel_trajectory.storage.barring import bar
from otel_trajectory.storage.catalogue import Catalogue
from otel_trajectory.storage.chunks import unpack
from otel_trajectory.storage.engine import Changes, Chunk, Engine
from otel_trajectory.storage.joining import note_handshakes
from otel_trajectory.storage.state import CLAIMED, COUNTED, HOLD, MOVED, STALE, mark

if TYPE_CHECKING:
    from otel_trajectory.model.trajectory import Trajectory


class Removal(NamedTuple):
    run_id: str
    revision: int | None = None  # the run is spared if it has changed since
    remains: Trajectory | None = None  # what is kept in place of its records
    forget: bool = False  # exporters are told, and its traces cannot bring it back


def remove(engine: Engine, archive: Archive, catalogue: Catalogue, removals: list[Removal]) -> list[str]:
    """Remove the runs that are not held or spared, and give their ids."""
    run_ids = [removal.run_id for removal in removals]
    with engine.deriving(), engine.writing():
        chunks, held = archive.chunks.of_runs(run_ids), archive.state.under(HOLD, run_ids)
        going = {
            removal.run_id: removal
            for removal in removals
            if chunks[removal.run_id]
            and removal.run_id not in held
            and (removal.revision is None or removal.revision == catalogue.revision(removal.run_id))
        }
        if not going:
            return []
        trace_ids = sorted({chunk.trace_id for run_id in going for chunk in chunks[run_id]} - {""})
        homes = archive.chunks.homes_of_traces(trace_ids)
        shared = {trace_id for trace_id, found in homes.items() if found.keys() - going.keys() - {trace_id}}

        # Three writes, each leaving a sound store, because an engine without transactions may be stopped or
        # read between any two. The marks make sure that the summaries follow.
        before, changes = Changes(), Changes()
        for run_id, removal in going.items():
            mark(before, STALE, run_id)
            if removal.forget or removal.remains:
                bar(before, run_id, unpack(chunks[run_id]), shared, admits_labels=not removal.forget)
            _replace_records(changes, removal, chunks[run_id])
        new_generation(changes)
        archive.outbox.announce(changes, [r.run_id for r in going.values() if r.forget], forgotten=True)
        note_handshakes(archive.state, changes, {trace_id: [] for trace_id in trace_ids})
        engine.write(before)
        engine.write(changes)
        after = archive.placement.without_unclaimed(trace_ids, received_before=math.inf)
        for run_id in going:
            mark(after, STALE, run_id)
        engine.write(after)
    return list(going)


def _replace_records(changes: Changes, removal: Removal, chunks: list[Chunk]) -> None:
    run_id = removal.run_id
    changes.dropped_chunks += chunks
    for chunk in chunks:
        if chunk.home != run_id:
            changes.dropped_entries += [(MOVED, chunk.home, chunk.key), (CLAIMED, run_id, chunk.key)]
    if removal.remains:
        remains = removal.remains.model_dump(mode="json")
        frozen = Record("frozen", "", os.urandom(8).hex(), run_id=run_id, result=remains)
        add_chunk(changes, run_id, [frozen], min(chunk.received_at for chunk in chunks))
    else:
        changes.dropped_rows.append(run_id)
        changes.dropped_entries.append((COUNTED, run_id, ""))
