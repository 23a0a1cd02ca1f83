"""Keeps `chunk_owners` true: the run of each chunk whose records state none.

Children arrive before their parents, so a write only marks its trace as dirty, and this catches up. The rule
itself is `folding.membership`.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from otel_trajectory.folding.membership import Ancestry, Membership, by_trace
from otel_trajectory.indexing.outlines import ChunkId, outlines_of
from otel_trajectory.indexing.responses import response_key
from otel_trajectory.model.record import Record
from otel_trajectory.storage.database import Database, grouped
from otel_trajectory.storage.tables import (
    Chunk,
    ChunkOwner,
    DirtyMark,
    DirtyScope,
    Hold,
    TraceLink,
    Transaction,
    batched,
)

SKELETON_SECONDS = 900
_TRACES_PER_TRANSACTION = 500
_CHUNKS_PER_QUERY = 64  # every home is tried with every key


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


class _Placed(NamedTuple):
    """A chunk that states no run, and the run that it is in."""

    chunk: Chunk
    records: int
    run_id: str
    is_local: bool  # all that has changed is that its own trace has new chunks


def _assign(database: Database, transaction: Transaction, marks: list[DirtyMark]) -> None:
    arrived = {trace_id: set(map(_chunk_of, some)) for trace_id, some in grouped(marks, "key").items()}
    linking = _linking_to(database, arrived)
    affected = linking.union(arrived)
    homes = database.homes_of_traces(affected)
    unstamped = {trace_id for trace_id in affected if trace_id in homes.get(trace_id, ())}
    # The usual trace, in which no span has a run id and nothing links, is its own run and is not read.
    mixed = {t for t in unstamped if len(homes[t]) > 1}
    mixed |= {link.trace_id for link in database.find(TraceLink, trace_id=unstamped - mixed)}
    mixed |= {owner.home for owner in database.find(ChunkOwner, home=unstamped - mixed)}
    placed, trace_ids = _place(database, mixed, {t: arrived[t] for t in mixed - linking})
    unnamed = trace_ids.union(t for t in unstamped if not homes[t][t])

    run_marks = []
    for mark in marks:
        found = placed.get(_chunk_of(mark))
        run_id = found.run_id if found else mark.source or mark.key
        if run_id != mark.key or run_id in unnamed:  # mere infrastructure is no run
            run_marks.append(mark._replace(key=run_id, source=mark.key))
    run_marks += _move(database, transaction, placed, set(map(_chunk_of, marks)))
    for run_id, of_run in grouped(run_marks, "key").items():
        for some in grouped(of_run, "source").values():
            _put_as_one(transaction, "unnamed_run" if run_id in unnamed else "run", some)


def _linking_to(database: Database, arrived: dict[str, set[ChunkId]]) -> set[str]:
    """The traces that may change their run with these chunks, since they link under them, directly or not."""
    targets = database.traces_linked_to(arrived)
    partly, span_ids = set(), set[str]()
    for target, outline in outlines_of(database, sorted(targets)).items():
        if (changed := outline.affected_by(arrived[target])) is not None:
            partly.add(target)
            span_ids.update([""], *(outline.chunks[id_].gives for id_ in changed))
    links = database.find(TraceLink, target=partly, span_id=span_ids)
    direct = {link.trace_id for link in links + database.find(TraceLink, target=targets - partly)}
    return direct | _follow_links(database, direct, "target", "trace_id")


def _chunk_of(mark: DirtyMark) -> ChunkId:
    """The chunk whose arrival a trace's mark tells of. For any other mark, there is no such chunk."""
    return mark.source or mark.key, mark.id.removesuffix(mark.source)


def _place(
    database: Database, trace_ids: set[str], new: dict[str, set[ChunkId]]
) -> tuple[dict[ChunkId, _Placed], set[str]]:
    """The runs of these traces' chunks, and which of those runs are other traces.

    Of a trace that has changed only by its `new` chunks, only those and what lies under them are looked at.
    """
    targets = _follow_links(database, trace_ids, "trace_id", "target")
    outlines = outlines_of(database, sorted(trace_ids | targets))
    grown = {t for t in new if t in outlines and new[t] <= outlines[t].chunks.keys()}
    scopes = {t: outlines[t].affected_by(new[t]) if t in grown else None for t in trace_ids if t in outlines}
    linked: dict[str, list[str]] = defaultdict(list)
    for target, span_id in set().union(*(outline.root_links for outline in outlines.values())):
        linked[target].append(span_id)
    ancestries = {t: each.ancestry(scopes.get(t, set()), linked[t]) for t, each in outlines.items()}
    links = sorted(database.find(TraceLink, trace_id=outlines), reverse=True)
    membership = Membership(ancestries, {link.trace_id: link.target for link in links if link.resume_key})
    placed = {}
    for trace_id, scope in scopes.items():
        chunks = outlines[trace_id].chunks
        for id_ in chunks if scope is None else scope:
            head, spans, *_ = chunks[id_]
            if head.home == trace_id:
                placed[id_] = _Placed(head, len(spans), membership.run_of(spans[0]), trace_id in grown)
    return placed, targets.intersection(each.run_id for each in placed.values())


def _move(
    database: Database, transaction: Transaction, placed: dict[ChunkId, _Placed], new: set[ChunkId]
) -> list[DirtyMark]:
    """Give the chunks to their runs, and return marks for the runs that lose any or gain an older one."""
    owners: dict[ChunkId, list[str]] = {}  # more than one only after two servers raced
    for owner in _owners_of(database, placed):
        owners.setdefault(owner[:2], []).append(owner.run_id)
    moves = [
        (each, source)
        for id_, each in placed.items()
        for source in owners.get(id_, [each.chunk.home])
        if source != each.run_id
    ]
    sources = list({source for _, source in moves})
    holds = grouped(database.find(Hold, run_id={*sources, *(each.run_id for each, _ in moves)}), "run_id")
    # A new chunk cannot have been folded into a run that has neither marks nor a row.
    in_use = {*database.run_marks(sources), *database.summaries.rows(sources)}
    marks = []
    for (chunk, records, target, is_local), source in moves:
        transaction.delete(ChunkOwner(chunk.home, chunk.key, source))
        if target != chunk.home:
            transaction.put(ChunkOwner(chunk.home, chunk.key, target))
        # What was put on hold stays on hold, whichever run it proves to be part of.
        for hold in () if chunk.skeletal else holds[source]:
            if chunk.received_at <= hold.at and all(own.id != hold.id for own in holds[target]):
                transaction.put(hold._replace(run_id=target))
        changed = (source, target) if chunk[:2] not in new else (source,) if source in in_use else ()
        mark = DirtyMark("run", "", "", records, True, chunk.received_at, chunk.home, is_local and chunk.live)
        marks += [mark._replace(key=run_id) for run_id in changed]
    return marks


def _owners_of(database: Database, chunks: Iterable[ChunkId]) -> Iterator[ChunkOwner]:
    for some in batched(sorted(chunks), _CHUNKS_PER_QUERY):
        yield from database.find(ChunkOwner, home={home for home, _ in some}, key=[key for _, key in some])


def _put_as_one(transaction: Transaction, scope: DirtyScope, marks: list[DirtyMark]) -> None:
    """Add one mark that says all that these, which are of one run and trace, do."""
    with_agents = [mark for mark in marks if mark.agents]
    transaction.mark_dirty(
        scope,
        marks[0].key,
        records=sum(mark.records for mark in marks),
        may_end=any(mark.may_end for mark in marks),
        at=max(mark.at for mark in marks),
        source=marks[0].source,
        may_wait=all(mark.may_wait for mark in marks),
        has_top=any(mark.has_top for mark in marks),
        has_trouble=any(mark.has_trouble for mark in marks),
        agents=" ".join(mark.agents for mark in with_agents),
        agents_began=min((mark.agents_began for mark in with_agents), default=0),
    )


def _follow_links(database: Database, trace_ids: set[str], start: str, end: str) -> set[str]:
    """The traces that one link or more lead to from these, going from the column `start` to `end`."""
    reached, frontier = set[str](), trace_ids
    while frontier:
        links = database.find(TraceLink, limit=None, **{start: frontier})
        frontier = {getattr(link, end) for link in links} - reached
        reached |= frontier
    return reached
