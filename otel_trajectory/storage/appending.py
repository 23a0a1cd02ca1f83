"""Appends records to a store, except those that its tombstones turn away."""

from __future__ import annotations

from typing import NamedTuple

from otel_trajectory.model.record import Record
from otel_trajectory.storage.chunks import pack, unpack
from otel_trajectory.storage.database import Database, grouped, new_generation
from otel_trajectory.storage.tables import (
    Chunk,
    ChunkOwner,
    DirtyMark,
    Hold,
    Tombstone,
    TraceLink,
    Transaction,
)
from otel_trajectory.storage.tombstones import admit, digest_of, links_of, tombstones_for


class NewChunk(NamedTuple):
    """A `Chunk` before it is packed. Its records are redacted, and all of one trace."""

    home: str
    records: list[Record]
    received_at: int
    live: bool


def append(database: Database, chunks: list[NewChunk], *, synced: bool = True) -> None:
    transaction, changed = Transaction(synced=synced), Transaction(synced=synced)
    for chunk in chunks:  # before the lock, since tombstones seldom change any
        add_chunk(transaction, chunk)
    with database.write_lock():
        if (admitted := _admitted(database, changed, chunks)) is not chunks:
            transaction = changed
            for chunk in admitted:
                add_chunk(transaction, chunk)
        if added := transaction.changes.get(Chunk):
            database.require_room(sum(len(row[5]) for row in added.values() if row))
        database.commit(transaction)


def add_chunk(transaction: Transaction, new: NewChunk) -> None:
    """Add a chunk, its trace's links, and the mark that tells the indexer of it."""
    chunk = pack(*new)
    stated = "" if chunk.home == chunk.trace_id else chunk.home
    endings = [record for record in new.records if _may_end_run(record)]
    agents = [r for r in endings if r.kind not in ("run", "label") and (r.parent_id or r.links)]
    starts = (record.kind == "start" and not record.subrun_id for record in new.records)
    # The mark's id comes from the chunk, so that a repeated batch does not add to the indexer's work.
    mark = DirtyMark(
        "trace" if chunk.trace_id else "run" if new.records[0].run_id else "unnamed_run",
        chunk.trace_id or chunk.home,
        chunk.key + stated,
        len(new.records),
        bool(endings),
        chunk.received_at,
        stated,
        may_wait=new.live and all(record.kind != "label" for record in endings),
        has_top=len(endings) > len(agents) or any(starts),
        has_trouble=any(_is_trouble(r) for r in new.records if endings or r.kind == "model"),
        agents=" ".join(agent.span_id for agent in agents),
        agents_began=min((agent.start for agent in agents), default=0),
    )
    transaction.put(chunk, mark)
    for record in () if stated else new.records:
        if record.parent_id is None:
            transaction.put(*(TraceLink(chunk.trace_id, target, "", span) for target, span in record.links))


def erase_continuation(
    database: Database, transaction: Transaction, home: str, records: list[Record], forgotten_at: int
) -> list[Tombstone]:
    """Extend an erasure to a trace in which the forgotten run went on, and return the new tombstones.

    Children arrive before the span that shows this, so some of the trace may be stored already.
    """
    trace_id = records[0].trace_id
    stored = list(database.chunks_of_traces([trace_id]))
    shared = {trace_id} if any(chunk.home not in (home, trace_id) for chunk in stored) else set()
    tombstones = list(tombstones_for(home, records, shared, until=None, forgotten_at=forgotten_at))
    transaction.put(*tombstones, new_generation())
    owners = {owner[:2]: owner for owner in database.find(ChunkOwner, home=trace_id)}
    for chunk in stored:
        owner = owners.get(chunk[:2], ChunkOwner(chunk.home, chunk.key, chunk.home))
        is_erased = not admit(chunk.home, unpack([chunk]), chunk.live, tombstones).whole
        if is_erased and not database.find(Hold, run_id=owner.run_id):
            transaction.delete(chunk, owner)
            transaction.mark_dirty("run", owner.run_id)
    return tombstones


def _admitted(database: Database, transaction: Transaction, chunks: list[NewChunk]) -> list[NewChunk]:
    """What may be stored, which is the very same list if no tombstone bears on it."""
    traces = [
        {chunk.records[0].trace_id, *(link[0] for record in chunk.records for link in links_of(record))}
        for chunk in chunks
    ]
    runs = [digest_of(chunk.home) if chunk.home != chunk.records[0].trace_id else "" for chunk in chunks]
    by_trace = grouped(database.find(Tombstone, trace_id=set().union(*traces)), "trace_id")
    by_run = grouped(database.find(Tombstone, run=set(runs) - {""}), "run")
    if not (by_trace or by_run):
        return chunks
    kept: list[NewChunk] = []
    extended: list[Tombstone] = []
    forgotten_ids: set[str] = set()
    for chunk, trace_ids, run in zip(chunks, traces, runs, strict=True):
        tombstones = list({*by_run[run], *(each for trace_id in trace_ids for each in by_trace[trace_id])})
        whole, late, erased = admit(chunk.home, chunk.records, chunk.live, tombstones)
        forgotten = [tombstone for tombstone in tombstones if tombstone.until is None]
        if not _are_remarks(erased) and _is_unknown(erased, forgotten):
            at = max(tombstone.forgotten_at for tombstone in forgotten)
            extended += erase_continuation(database, transaction, chunk.home, erased, at)
        if any(tombstone.run == run for tombstone in forgotten):
            forgotten_ids.add(chunk.home)
        kept.append(chunk._replace(records=whole))
        if late:
            kept.append(chunk._replace(home=late[0].run_id or chunk.home, records=late))
            transaction.put(new_generation())  # so that no later prompt builds on one of these
    kept = [
        chunk._replace(records=admit(chunk.home, chunk.records, chunk.live, extended).whole) for chunk in kept
    ]
    # A label or a decision that names a forgotten id is about that run, until another run takes the id.
    forgotten_ids -= {chunk.home for chunk in kept if not _are_remarks(chunk.records)}
    unused = {home for home in forgotten_ids if not database.chunk_keys(home)}
    return [chunk for chunk in kept if chunk.records and not (chunk.live and chunk.home in unused)]


def _is_unknown(erased: list[Record], tombstones: list[Tombstone]) -> bool:
    """Whether these records are of a trace, or of an attempt, that has no tombstone yet."""
    own = [tombstone for tombstone in tombstones if tombstone.trace_id == erased[0].trace_id]
    attempts = {record.attempt_id for record in erased if record.attempt_id}
    return not own or bool(attempts.difference(*(tombstone.attempts for tombstone in own)))


def _are_remarks(records: list[Record]) -> bool:
    """Whether these only speak of a run from outside it, as a label or an approval does."""
    return all(record.kind in ("label", "event", "frozen") and not record.attempt_id for record in records)


def _is_trouble(record: Record) -> bool:
    """Whether an attempt that ends on this record may be anything but a success."""
    if record.event is not None:
        return record.event.kind in ("approval", "escalation") or record.event.allowed is False
    if record.ending is not None:
        return record.ending.reason != "goal_achieved"
    is_left_to_the_fold = record.kind == "run" and not record.subrun_id
    return is_left_to_the_fold or record.finish_reason not in (None, "stop", "tool_call")


def _may_end_run(record: Record) -> bool:
    if record.attempt_id or record.kind == "run":
        return record.kind == "run" and not record.subrun_id
    return record.kind in ("agent", "label") or record.parent_id is None
