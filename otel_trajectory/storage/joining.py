"""Joining a framework's resume to the run it paused, across traces that carry no run id."""

from __future__ import annotations

import msgspec

from otel_trajectory.folding.resuming import Handshake, joins
from otel_trajectory.storage.engine import Changes
from otel_trajectory.storage.placement import FOLLOWERS, JOINED, UNPLACED, mark
from otel_trajectory.storage.state import State, encode

HANDSHAKES = "handshakes"  # handshake key -> trace id -> that trace's handshakes with that key
HANDSHAKE_KEYS = "handshake_keys"  # trace id -> handshake key


def rejoin(state: State, changes: Changes, found: dict[str, list[Handshake]]) -> None:
    """Record the handshakes that each of these traces now has, and make or undo the joins that follow.

    A join is undone when a second candidate turns up, so the result does not depend on order of arrival.
    """
    before = state.under(HANDSHAKE_KEYS, found)
    keys = {key for some in before.values() for key in some} | {
        h.key for some in found.values() for h in some
    }
    stored = state.under(HANDSHAKES, keys)
    for key in keys:
        old = msgspec.convert(stored.get(key, {}), dict[str, list[Handshake]])
        new = {trace_id: some for trace_id, some in old.items() if trace_id not in found}
        for trace_id, some in found.items():
            if matching := [handshake for handshake in some if handshake.key == key]:
                new[trace_id] = matching
        for trace_id in old.keys() - new.keys():
            changes.dropped_entries += [(HANDSHAKES, key, trace_id), (HANDSHAKE_KEYS, trace_id, key)]
        for trace_id in new.keys() & found.keys():
            changes.entries[HANDSHAKES, key, trace_id] = encode(new[trace_id])
            changes.entries[HANDSHAKE_KEYS, trace_id, key] = b"null"
        _change_joins(changes, _joins(old), _joins(new))


def _joins(by_trace: dict[str, list[Handshake]]) -> set[tuple[str, str]]:
    return set(joins([handshake for some in by_trace.values() for handshake in some]).items())


def _change_joins(changes: Changes, old: set[tuple[str, str]], new: set[tuple[str, str]]) -> None:
    for resumed, paused in old - new:
        changes.dropped_entries += [(JOINED, resumed, paused), (FOLLOWERS, paused, resumed)]
    for resumed, paused in new - old:
        changes.entries[JOINED, resumed, paused] = changes.entries[FOLLOWERS, paused, resumed] = b"null"
    for resumed, _ in old ^ new:
        mark(changes, UNPLACED, resumed)
