"""Keeping track of which run each chunk without a run id belongs to.

Children arrive before their parents, so a write only notes that a trace has changed. This catches up.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

from otel_trajectory.folding.membership import Ancestry, Membership
from otel_trajectory.model.record import Record
from otel_trajectory.storage.chunks import Chunks, unpack
from otel_trajectory.storage.engine import Changes, Chunk, Engine, slices
from otel_trajectory.storage.state import (
    CLAIMED,
    FOLLOWERS,
    HOLD,
    JOINED,
    LEADS,
    META,
    MOVED,
    STALE,
    UNJOINED,
    UNPLACED,
    DirtyMark,
    State,
    clear_marks,
    encode,
    mark,
)

SKELETON_SECONDS = 900
_TRACES_AT_ONCE = 500
_SKELETONS_RECEIVED = (
    "SELECT DISTINCT trace_id FROM chunks_by_trace "
    "WHERE skeletal = 1 AND received_at >= ? AND received_at < ?"
)


class _Move(NamedTuple):
    chunk: Chunk
    source: str
    target: str


def note_arrival(changes: Changes, chunk: Chunk, records: list[Record]) -> None:
    """Add the entries that make a new chunk's trace, or else its run, get another look."""
    stated = chunk.home if chunk.home != chunk.trace_id else ""
    noted = encode(DirtyMark(len(records), any(map(_may_end_run, records)), chunk.received_at, stated))
    kind, key = (UNPLACED, chunk.trace_id) if chunk.trace_id else (STALE, chunk.home)
    changes.entries[kind, key, chunk.key + stated] = noted
    for record in () if stated else records:
        for linked, _ in record.links if record.parent_id is None else ():
            changes.entries[LEADS, chunk.trace_id, linked] = b"null"
            changes.entries[FOLLOWERS, linked, chunk.trace_id] = b"null"


def _may_end_run(record: Record) -> bool:
    if record.attempt_id or record.kind == "run":
        return record.kind == "run" and not record.subrun_id
    return record.kind in ("agent", "label") or record.parent_id is None


class Placement:
    def __init__(self, engine: Engine, state: State, chunks: Chunks) -> None:
        self._engine = engine
        self._state = state
        self._chunks = chunks

    def catch_up(self) -> None:
        """Place the chunks of every changed trace, and mark the runs that gain or lose any as stale."""
        for trace_ids in self._state.key_pages(UNPLACED, _TRACES_AT_ONCE):
            with self._engine.deriving():
                self._engine.write(self._changes_for(self._state.under(UNPLACED, trace_ids)))

    def expire_skeletons(self, now: float) -> None:
        """Drop the infrastructure traces that no run has claimed in time."""
        since, until = self._state.get(META, "skeletons_checked") or 0, int(now) - SKELETON_SECONDS
        if aged := [trace_id for (trace_id,) in self._engine.query(_SKELETONS_RECEIVED, since, until)]:
            for trace_ids in slices(aged, _TRACES_AT_ONCE):
                with self._engine.deriving():
                    self._engine.write(self.without_unclaimed(trace_ids, received_before=until))
            self._state.put(META, "skeletons_checked", until)

    def without_unclaimed(self, trace_ids: list[str], received_before: float) -> Changes:
        """The changes that drop those of these traces that hold only unclaimed skeletons."""
        claimed = self._state.under(MOVED, trace_ids)
        homes = self._chunks.homes_of_traces(trace_ids)
        idle = {t for t in trace_ids if t not in claimed and all(homes.get(t, {}).values())}
        changes = Changes()
        for chunk in self._chunks.of_traces(list(idle)):
            if chunk.received_at < received_before:
                changes.dropped_chunks.append(chunk)
            else:
                idle.discard(chunk.trace_id)
        for trace_id, leads in self._state.under(LEADS, idle).items():
            for lead in leads:
                changes.dropped_entries += [(LEADS, trace_id, lead), (FOLLOWERS, lead, trace_id)]
        return changes

    def _changes_for(self, marks: dict[str, dict[str, Any]]) -> Changes:
        changes = clear_marks(self._engine, UNPLACED, marks)
        affected = self._closure(marks, FOLLOWERS)
        homes = self._chunks.homes_of_traces(affected)
        unstamped = [trace_id for trace_id in affected if trace_id in homes.get(trace_id, ())]
        moved = self._state.under(MOVED, unstamped)
        following = self._state.under(LEADS, unstamped).keys() | self._state.under(JOINED, unstamped).keys()
        # The usual trace, in which no span has a run id and nothing links, is its own run and is not read.
        mixed = {t for t in unstamped if len(homes[t]) > 1 or t in following or t in moved}
        _mark_runs(changes, marks, nameless={t for t in unstamped if not homes[t][t]})
        moves = [
            _Move(chunk, source, target)
            for chunk, target in self._owners(mixed)
            if (source := moved.get(chunk.home, {}).get(chunk.key, chunk.home)) != target
        ]
        for move in moves:
            _move(changes, *move)
        self._carry_holds(changes, moves)
        return changes

    def _carry_holds(self, changes: Changes, moves: list[_Move]) -> None:
        """What was put on hold stays on hold, whichever run it proves to be part of."""
        held = self._state.under(HOLD, {run_id for move in moves for run_id in (move.source, move.target)})
        for chunk, source, target in moves:
            hold = held.get(source, {}).get("")
            if hold and target not in held and not chunk.skeletal and chunk.received_at <= hold["at"]:
                changes.entries[HOLD, target, ""] = encode(hold)

    def _owners(self, trace_ids: set[str]) -> list[tuple[Chunk, str]]:
        """The run of each chunk in these traces that states none."""
        needed = self._closure(trace_ids, LEADS, JOINED)
        outlines: dict[str, list[Record]] = {}
        unstamped = []
        for chunk in self._chunks.of_traces(sorted(needed)):
            outline = [
                Record(r.kind, r.trace_id, r.span_id, r.parent_id, links=r.links, run_id=r.run_id)
                for r in unpack([chunk])
            ]
            outlines.setdefault(chunk.trace_id, []).extend(outline)
            if chunk.home == chunk.trace_id and chunk.trace_id in trace_ids:
                unstamped.append((chunk._replace(body=b""), outline[0]))
        joins = {trace_id: min(paused) for trace_id, paused in self._state.under(JOINED, needed).items()}
        membership = Membership(
            {trace_id: Ancestry(outline) for trace_id, outline in outlines.items()}, joins
        )
        return [(chunk, membership.run_of(record)) for chunk, record in unstamped]

    def _closure(self, trace_ids: Iterable[str], *kinds: str) -> set[str]:
        reached = frontier = set(trace_ids)
        while frontier:
            edges = [items for kind in kinds for items in self._state.under(kind, frontier).values()]
            frontier = {other for items in edges for other in items} - reached
            reached |= frontier
        return reached


def _mark_runs(changes: Changes, marks: dict[str, dict[str, Any]], nameless: set[str]) -> None:
    """Pass traces' marks on to their runs, one each. The `nameless` traces may be runs themselves."""
    by_run: dict[str, list[DirtyMark]] = {}
    for trace_id, items in marks.items():
        for noted in map(DirtyMark._make, items.values()):
            if noted.home or trace_id in nameless:
                by_run.setdefault(noted.home or trace_id, []).append(noted)
    for run_id, some in by_run.items():
        records, endings, times, _ = zip(*some, strict=True)
        mark(changes, STALE, run_id, DirtyMark(sum(records), any(endings), max(times)))
        if run_id in nameless:
            changes.entries[UNJOINED, run_id, ""] = b"null"


def _move(changes: Changes, chunk: Chunk, source: str, target: str) -> None:
    if source != chunk.home:
        changes.dropped_entries.append((CLAIMED, source, chunk.key))
    if target == chunk.home:
        changes.dropped_entries.append((MOVED, chunk.home, chunk.key))
    else:
        changes.entries[MOVED, chunk.home, chunk.key] = encode(target)
        changes.entries[CLAIMED, target, chunk.key] = encode(chunk.home)
    mark(changes, STALE, source)
    mark(changes, STALE, target)
