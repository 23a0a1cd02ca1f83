"""Joining a framework's resume to the run it paused, across traces that carry no run id.

Folding such a run notes its handshakes. They are matched in a step of their own, so that two servers that
each fold one half at the same moment still find the pair.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import msgspec

from otel_trajectory.storage.engine import Changes, Engine
from otel_trajectory.storage.state import (
    CONTESTED,
    FOLLOWERS,
    HANDSHAKE_KEYS,
    HANDSHAKES,
    JOINED,
    JOINS,
    UNMATCHED,
    UNPLACED,
    State,
    clear_marks,
    encode,
    mark,
)

if TYPE_CHECKING:
    from otel_trajectory.folding.resume import ResumeKey

_KEYS_AT_ONCE = 200


def note_handshakes(state: State, changes: Changes, found: dict[str, list[ResumeKey]]) -> None:
    """Record the handshakes that each of these traces now has, in place of those it had."""
    before = state.under(HANDSHAKE_KEYS, found)
    for trace_id, handshakes in found.items():
        keys = {handshake.key for handshake in handshakes}
        for key in keys:
            changes.entries[HANDSHAKES, key, trace_id] = encode([h for h in handshakes if h.key == key])
            changes.entries[HANDSHAKE_KEYS, trace_id, key] = b"null"
        gone = before.get(trace_id, {}).keys() - keys
        for key in gone:
            changes.dropped_entries += [(HANDSHAKES, key, trace_id), (HANDSHAKE_KEYS, trace_id, key)]
        for key in keys | gone:
            mark(changes, UNMATCHED, key)


def drop_handshakes(state: State, changes: Changes, trace_ids: set[str]) -> None:
    """For traces that are being removed. A match that they put in doubt stays in doubt without them."""
    from otel_trajectory.folding.resume import joins

    keys = {key for some in state.under(HANDSHAKE_KEYS, trace_ids).values() for key in some}
    for key, by_trace in state.under(HANDSHAKES, keys).items():
        sides = _sides(by_trace)
        leaving = [side for side in sides if side.trace_id in trace_ids]
        for side in (side for side in sides if side.trace_id not in trace_ids):
            if any(other.role != side.role and joins([side, other]) for other in leaving):
                changes.entries[CONTESTED, side.trace_id, key] = b"null"
    for trace_id, contested in state.under(CONTESTED, trace_ids).items():
        changes.dropped_entries += [(CONTESTED, trace_id, key) for key in contested]
    note_handshakes(state, changes, {trace_id: [] for trace_id in trace_ids})


def match_handshakes(engine: Engine, state: State) -> bool:
    """Make or undo the joins that follow from new handshakes, and say whether there were any.

    A join is undone when a second candidate turns up, so the result does not depend on order of arrival.
    """
    changed = False
    for keys in state.key_pages(UNMATCHED, _KEYS_AT_ONCE):
        with engine.deriving():
            changes = clear_marks(engine, UNMATCHED, state.under(UNMATCHED, keys))
            handshakes, joined = state.under(HANDSHAKES, keys), state.under(JOINS, keys)
            for key in keys:
                new = _joins(state, key, handshakes.get(key, {}))
                changed |= _change_joins(changes, key, joined.get(key, {}), new)
            engine.write(changes)
    return changed


def _joins(state: State, key: str, by_trace: dict[str, Any]) -> dict[str, str]:
    from otel_trajectory.folding.resume import joins

    found = joins(_sides(by_trace))
    doubts = state.under(CONTESTED, [*found, *found.values()])
    contested = {trace_id for trace_id, keys in doubts.items() if key in keys}
    return {resumed: paused for resumed, paused in found.items() if contested.isdisjoint((resumed, paused))}


def _sides(by_trace: dict[str, Any]) -> list[ResumeKey]:
    from otel_trajectory.folding.resume import ResumeKey

    return msgspec.convert([one for some in by_trace.values() for one in some], list[ResumeKey])


def _change_joins(changes: Changes, key: str, old: dict[str, str], new: dict[str, str]) -> bool:
    for resumed, paused in old.items() - new.items():
        changes.dropped_entries += [(JOINED, resumed, paused), (FOLLOWERS, paused, resumed)]
        if resumed not in new:
            changes.dropped_entries.append((JOINS, key, resumed))
    for resumed, paused in new.items() - old.items():
        changes.entries[JOINED, resumed, paused] = changes.entries[FOLLOWERS, paused, resumed] = b"null"
        changes.entries[JOINS, key, resumed] = encode(paused)
    for resumed, _ in old.items() ^ new.items():
        mark(changes, UNPLACED, resumed)
    return old != new
