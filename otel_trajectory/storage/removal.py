"""Taking runs out of a store: expiring them, sampling them out, or forgetting them."""

from __future__ import annotations

import math
import os
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from otel_trajectory.model.record import Record
from otel_trajectory.storage.archive import Archive, add_chunk, new_generation
from otel_trajectory.storage.barring import Tombstones, bar
from otel_trajectory.storage.catalogue import Catalogue
from otel_trajectory.storage.chunks import unpack
from otel_trajectory.storage.engine import Changes, Chunk, Engine
from otel_trajectory.storage.joining import drop_handshakes
from otel_trajectory.storage.state import CLAIMED, COUNTED, HOLD, MOVED, STALE, encode, mark

if TYPE_CHECKING:
    from otel_trajectory.model.trajectory import Trajectory

_CHUNKS_WITH_CONTENT = "SELECT trace_id, home, key FROM chunks_by_trace WHERE trace_id IN ? AND skeletal = 0"


class Removal(NamedTuple):
    run_id: str
    revision: int | None = None  # the run is spared if it has changed since
    remains: Trajectory | None = None  # what is kept in place of its records
    forget: bool = False  # exporters are told, and its traces cannot bring it back


def remove(engine: Engine, archive: Archive, catalogue: Catalogue, removals: list[Removal]) -> list[str]:
    """Remove the runs that are not held or spared, and give their ids."""
    run_ids = [removal.run_id for removal in removals]
    with engine.deriving(), engine.writing():
        archive.placement.catch_up()  # or a batch that has only just arrived would outlive its run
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
        leaving = {(chunk.trace_id, chunk.home, chunk.key) for run_id in going for chunk in chunks[run_id]}
        trace_ids = sorted({trace_id for trace_id, _, _ in leaving} - {""})
        shared = {
            row[0] for row in engine.query(_CHUNKS_WITH_CONTENT, trace_ids) if tuple(row) not in leaving
        }

        # Three writes, each leaving a sound store, because an engine without transactions may be stopped or
        # read between any two. The marks make sure that the summaries follow.
        before, changes = Changes(), Changes()
        for run_id, removal in going.items():
            mark(before, STALE, run_id)
            _drop_records(changes, run_id, chunks[run_id])
            if removal.remains:
                _freeze(before, changes, removal.remains, chunks[run_id], shared)
            else:
                _change_bars(before, archive, removal, chunks[run_id], shared)
                changes.dropped_rows.append(run_id)
                changes.dropped_entries.append((COUNTED, run_id, ""))
        new_generation(changes)
        archive.outbox.announce(changes, [r.run_id for r in going.values() if r.forget], forgotten=True)
        drop_handshakes(archive.state, changes, set(trace_ids) - (shared - set(going)))
        engine.write(before)
        engine.write(changes)
        after = archive.placement.without_unclaimed(trace_ids, received_before=math.inf)
        for run_id in going:
            mark(after, STALE, run_id)
        engine.write(after)
    return list(going)


def traces_of(records: list[Record]) -> set[str]:
    """The traces that these records are in or, being frozen, stand for."""
    frozen = {trace_id for record in records if record.kind == "frozen" for trace_id, _ in record.links}
    return ({record.trace_id for record in records} | frozen) - {""}


def _change_bars(
    changes: Changes, archive: Archive, removal: Removal, chunks: list[Chunk], shared: set[str]
) -> None:
    """The bars of a sampled-out run expire with it, and stop everything once it is forgotten."""
    frozen_traces = traces_of(unpack(chunk for chunk in chunks if not chunk.trace_id))
    for entry, barrier in Tombstones(archive.state, frozen_traces).of_sampled_out(removal.run_id):
        if removal.forget:
            changes.entries[entry] = encode(replace(barrier, until=None))
        else:
            changes.dropped_entries.append(entry)
    if removal.forget:
        bar(changes, removal.run_id, unpack(chunks), shared, until=None)


def _drop_records(changes: Changes, run_id: str, chunks: list[Chunk]) -> None:
    changes.dropped_chunks += chunks
    for chunk in chunks:
        if chunk.home != run_id:
            changes.dropped_entries += [(MOVED, chunk.home, chunk.key), (CLAIMED, run_id, chunk.key)]


def _freeze(
    before: Changes, changes: Changes, remains: Trajectory, chunks: list[Chunk], shared: set[str]
) -> None:
    """The frozen record names the traces that it stands for, and ends when the last of their spans did."""
    records = unpack(chunks)
    end = max((max(record.start, record.end) for record in records if record.kind != "label"), default=0)
    bar(before, remains.run_id, records, shared, until=end)
    frozen = Record(
        "frozen",
        "",
        os.urandom(8).hex(),
        end=end,
        links=tuple((trace_id, "") for trace_id in sorted(traces_of(records))),
        run_id=remains.run_id,
        result=remains.model_dump(mode="json"),
    )
    add_chunk(changes, remains.run_id, [frozen], min(chunk.received_at for chunk in chunks))
