"""Keeps `chunk_owners` true: the run of each chunk whose records state none.

Children arrive before their parents, so a write only marks its trace as dirty, and this catches up. The rule
itself is `folding.membership`.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from otel_trajectory.folding.membership import Ancestry, Membership, by_trace
from otel_trajectory.indexing.responses import response_key
from otel_trajectory.model.record import Record
from otel_trajectory.storage.chunks import unpack
from otel_trajectory.storage.database import Database, grouped
from otel_trajectory.storage.tables import Chunk, ChunkOwner, DirtyMark, Hold, TraceLink, Transaction, batched

SKELETON_SECONDS = 900
_TRACES_PER_TRANSACTION = 500


def group_by_home(records: Iterable[Record]) -> Iterator[tuple[str, list[Record]]]:
    """Split a batch into chunks, each with its home and with records that must be of one run.

    Records without a run id are grouped by the span at which their known ancestry ends, so that whichever
    run that span proves to be in can own the chunk whole.
    """
    untraced: dict[str, list[Record]] = {}
    for trace_id, members in by_trace(records).items():
        if not trace_id:  # labels, each of which names a run or else a model's response
            for record in members:
                if home := record.run_id or (record.response_id and response_key(record.response_id)):
                    untraced.setdefault(home, []).append(record)
            continue
        stated = {record.run_id for record in members}
        if len(stated) == 1 and (run_id := stated.pop()):
            yield run_id, members
            continue
        ancestry = Ancestry(members)
        groups: dict[tuple[str | None, str], list[Record]] = {}
        for record in members:
            reached = (record.run_id, "") if record.run_id else ancestry.climb(record.span_id)
            groups.setdefault(reached, []).append(record)
        for (run_id, _), group in groups.items():
            yield run_id or trace_id, group
    yield from untraced.items()


def assign_chunks(database: Database) -> None:
    """Find the owner of every dirty trace's chunks, and mark the runs that gain or lose any as dirty."""
    for trace_ids in database.pending_keys(DirtyMark, "trace", _TRACES_PER_TRANSACTION):
        with database.membership_lock():
            marks = database.find(DirtyMark, scope="trace", key=trace_ids)
            transaction = database.begin_derived()
            transaction.delete(*marks)
            _assign(database, transaction, marks)
            database.commit(transaction)


def expire_skeletons(database: Database, now: float) -> None:
    """Delete the traces of mere infrastructure that no run has claimed in time."""
    since, until = database.meta("skeletons_checked") or 0, int(now) - SKELETON_SECONDS
    if aged := database.skeletal_traces(since, until):
        for trace_ids in batched(aged, _TRACES_PER_TRANSACTION):
            with database.membership_lock():
                database.commit(delete_unclaimed(database, trace_ids, received_before=until))
        database.set_meta("skeletons_checked", until)


def delete_unclaimed(database: Database, trace_ids: list[str], received_before: float) -> Transaction:
    """A transaction that deletes those of these traces that hold only skeletons which no run owns."""
    claimed = {owner.home for owner in database.find(ChunkOwner, home=trace_ids)}
    homes = database.homes_of_traces(trace_ids)
    idle = {t for t in trace_ids if t not in claimed and all(homes.get(t, {}).values())}
    transaction = Transaction()
    for chunk in database.chunks_of_traces(list(idle)):
        if chunk.received_at < received_before:
            transaction.delete(chunk)
        else:
            idle.discard(chunk.trace_id)
    transaction.delete(*(link for link in database.find(TraceLink, trace_id=idle) if not link.resume_key))
    return transaction


def _assign(database: Database, transaction: Transaction, marks: list[DirtyMark]) -> None:
    affected = _follow_links(database, {mark.key for mark in marks}, "target", "trace_id")
    homes = database.homes_of_traces(affected)
    unstamped = {trace_id for trace_id in affected if trace_id in homes.get(trace_id, ())}
    _mark_runs_dirty(transaction, marks, unnamed={t for t in unstamped if not homes[t][t]})

    owners: dict[tuple[str, str], list[str]] = {}  # more than one only after two servers raced
    for owner in database.find(ChunkOwner, home=unstamped):
        owners.setdefault(owner[:2], []).append(owner.run_id)
    # The usual trace, in which no span has a run id and nothing links, is its own run and is not read.
    mixed = {t for t in unstamped if len(homes[t]) > 1} | {home for home, _ in owners}
    mixed |= {link.trace_id for link in database.find(TraceLink, trace_id=unstamped)}
    moves = [
        (chunk, source, target)
        for chunk, target in _runs_of_chunks(database, mixed)
        for source in owners.get(chunk[:2], [chunk.home])
        if source != target
    ]
    holds = grouped(database.find(Hold, run_id={run_id for move in moves for run_id in move[1:]}), "run_id")
    for chunk, source, target in moves:
        transaction.delete(ChunkOwner(chunk.home, chunk.key, source))
        if target != chunk.home:
            transaction.put(ChunkOwner(chunk.home, chunk.key, target))
        # What was put on hold stays on hold, whichever run it proves to be part of.
        for hold in () if chunk.skeletal else holds[source]:
            if chunk.received_at <= hold.at and all(own.id != hold.id for own in holds[target]):
                transaction.put(hold._replace(run_id=target))
    for run_id in {run_id for move in moves for run_id in move[1:]}:
        transaction.mark_dirty("run", run_id)


def _mark_runs_dirty(transaction: Transaction, marks: list[DirtyMark], unnamed: set[str]) -> None:
    """Pass the marks of traces on to their runs, one each. An `unnamed` trace may itself be a run."""
    of_runs = (
        mark._replace(key=mark.source or mark.key) for mark in marks if mark.source or mark.key in unnamed
    )
    for run_id, some in grouped(of_runs, "key").items():
        transaction.mark_dirty(
            "unnamed_run" if run_id in unnamed else "run",
            run_id,
            records=sum(mark.records for mark in some),
            may_end=any(mark.may_end for mark in some),
            at=max(mark.at for mark in some),
        )


def _runs_of_chunks(database: Database, trace_ids: set[str]) -> list[tuple[Chunk, str]]:
    """Each chunk of these traces that states no run, without its body, and the run that it is in."""
    needed = _follow_links(database, trace_ids, "trace_id", "target")
    outlines: dict[str, list[Record]] = {}
    unstamped = []
    for chunk in database.chunks_of_traces(sorted(needed)):
        outline = [
            Record(r.kind, r.trace_id, r.span_id, r.parent_id, links=r.links, run_id=r.run_id)
            for r in unpack([chunk])
        ]
        outlines.setdefault(chunk.trace_id, []).extend(outline)
        if chunk.home == chunk.trace_id and chunk.trace_id in trace_ids:
            unstamped.append((chunk._replace(body=b""), outline[0]))
    links = sorted(database.find(TraceLink, trace_id=needed), reverse=True)
    joins = {link.trace_id: link.target for link in links if link.resume_key}
    membership = Membership({trace_id: Ancestry(outline) for trace_id, outline in outlines.items()}, joins)
    return [(chunk, membership.run_of(record)) for chunk, record in unstamped]


def _follow_links(database: Database, trace_ids: set[str], start: str, end: str) -> set[str]:
    """These traces and all that links lead to from them, going from the column `start` to `end`."""
    reached, frontier = set(trace_ids), trace_ids
    while frontier:
        links = database.find(TraceLink, limit=None, **{start: frontier})
        frontier = {getattr(link, end) for link in links} - reached
        reached |= frontier
    return reached
