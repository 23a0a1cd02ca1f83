"""Takes runs out of a store, when they expire, are sampled out or are forgotten."""

from __future__ import annotations

import math
import os
import time
from typing import TYPE_CHECKING, NamedTuple

from otel_trajectory.indexing.membership import assign_chunks, delete_unclaimed
from otel_trajectory.indexing.resumes import delete_resume_keys
from otel_trajectory.model.record import Record
from otel_trajectory.storage import outbox
from otel_trajectory.storage.appending import NewChunk, add_chunk
from otel_trajectory.storage.chunks import unpack
from otel_trajectory.storage.database import Database, grouped, new_generation
from otel_trajectory.storage.tables import (
    Chunk,
    ChunkOwner,
    CountedOutcome,
    Hold,
    MetricCounts,
    StoredAccount,
    StoredVerdict,
    Tombstone,
    Transaction,
)
from otel_trajectory.storage.tombstones import digest_of, tombstones_for

if TYPE_CHECKING:
    from otel_trajectory.model.trajectory import Trajectory


class Removal(NamedTuple):
    """A request to remove one run."""

    run_id: str
    revision: int | None = None  # the run is spared if it has changed since
    stub: Trajectory | None = None  # what is kept in place of its records, if it is sampled out
    forget: bool = False  # exporters are told, and its traces cannot bring it back
    forgotten_at: int | None = None  # nanoseconds, if that was earlier and in another store


def remove_runs(database: Database, removals: list[Removal]) -> list[str]:
    """Remove the runs that are neither held nor changed, and return their ids."""
    run_ids = [removal.run_id for removal in removals]
    with database.membership_lock(), database.write_lock():
        assign_chunks(database)  # or a batch that has only just arrived would outlive its run
        chunks, marks = database.chunks_of_runs(run_ids), database.run_marks(run_ids)
        held = {hold.run_id for hold in database.find(Hold, run_id=run_ids)}
        rows = database.summaries.rows([run_id for run_id in run_ids if not marks[run_id]])
        revisions = {run_id: row.summary.revision for run_id, row in rows.items()}
        going = {
            run_id: removal
            for run_id, removal in zip(run_ids, removals, strict=True)
            if chunks[run_id] and run_id not in held and removal.revision in (None, revisions.get(run_id))
        }
        if not going:
            return []
        leaving = [chunk for run_id in going for chunk in chunks[run_id]]
        trace_ids = {chunk.trace_id for chunk in leaving} - {""}
        shared = database.traces_shared_with_others(leaving)

        # Three writes, each leaving a sound store, because an engine without transactions may be stopped or
        # read between any two. The marks make sure that the summaries follow.
        before, removing = Transaction(), Transaction()
        wholly = [run_id for run_id, removal in going.items() if not removal.stub]
        removing.delete(*database.find(StoredVerdict, run_id=going))
        removing.delete(*database.find(CountedOutcome, run_id=wholly))
        tombstones = grouped(database.find(Tombstone, run=map(digest_of, wholly)), "run")
        for run_id, removal in going.items():
            before.delete(*marks[run_id])  # so that a fold in progress elsewhere is not committed
            before.mark_dirty("run", run_id)
            removing.delete(*chunks[run_id])
            removing.delete(*(ChunkOwner(c.home, c.key, run_id) for c in chunks[run_id] if c.home != run_id))
            removing.delete(StoredAccount(run_id))
            if removal.stub:
                _leave_stub(before, removing, removal.stub, chunks[run_id], shared)
            else:
                _update_tombstones(before, removal, tombstones[digest_of(run_id)], chunks[run_id], shared)
                removing.summaries[run_id] = None
                removing.delete(MetricCounts(run_id))
        removing.put(new_generation())
        outbox.enqueue(database, removing, [r.run_id for r in going.values() if r.forget], forgotten=True)
        erased = {c.trace_id for run_id in going if going[run_id].forget for c in chunks[run_id]} - shared
        delete_resume_keys(database, removing, trace_ids - (shared - set(going)), erased)
        database.commit(before)
        database.commit(removing)
        after = delete_unclaimed(database, sorted(trace_ids), received_before=math.inf)
        for run_id in going:
            after.mark_dirty("run", run_id)
        database.commit(after)
    return list(going)


def traces_of(records: list[Record]) -> set[str]:
    """The traces that these records are in, or that a stub among them stands for."""
    replaced = {trace_id for record in records if record.kind == "frozen" for trace_id, _ in record.links}
    return ({record.trace_id for record in records} | replaced) - {""}


def _update_tombstones(
    transaction: Transaction, removal: Removal, stored: list[Tombstone], chunks: list[Chunk], shared: set[str]
) -> None:
    """The tombstones of a sampled-out run expire with it, and block everything once it is forgotten."""
    own = [tombstone for tombstone in stored if tombstone.until is not None]
    if removal.forget:
        at = removal.forgotten_at or time.time_ns()
        transaction.put(*(tombstone._replace(until=None, stub_of="", forgotten_at=at) for tombstone in own))
        transaction.put(*tombstones_for(removal.run_id, unpack(chunks), shared, until=None, forgotten_at=at))
    else:
        transaction.delete(*own)


def _leave_stub(
    before: Transaction, removing: Transaction, stub: Trajectory, chunks: list[Chunk], shared: set[str]
) -> None:
    """The stub's record names the traces that it stands for, and ends when the last of their spans did."""
    records = unpack(chunks)
    end = max((max(record.start, record.end) for record in records if record.kind != "label"), default=0)
    before.put(*tombstones_for(stub.run_id, records, shared, until=end))
    record = Record(
        "frozen",
        "",
        os.urandom(8).hex(),
        end=end,
        links=tuple((trace_id, "") for trace_id in sorted(traces_of(records))),
        run_id=stub.run_id,
        result=stub.model_dump(mode="json"),
    )
    # The stub is as old as the run was: by its last arrival if it was live, or else by its own times.
    live_at = [chunk.received_at for chunk in chunks if chunk.live]
    received_at = max(live_at) if live_at else min(chunk.received_at for chunk in chunks)
    add_chunk(removing, NewChunk(stub.run_id, [record], received_at, bool(live_at)))
