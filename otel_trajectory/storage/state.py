"""Small JSON values kept beside the records: holds, the retention policy, work still to do."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import msgspec

from otel_trajectory.storage.engine import Changes, Engine, slices

# The store's own kinds of entry, as key -> item -> value. First, what people decided.
HOLD = "hold"  # run id
PRICE = "price"  # model
BARRED = "barred"  # trace id -> digest -> what a removed run had in that trace
COUNTED = "counted"  # run id: what exported metrics have counted of it

# Work still to do.
UNPLACED = "unplaced"  # trace id -> mark id -> Mark
STALE = "stale"  # run id -> mark id -> Mark
UNMATCHED = "unmatched"  # handshake key -> mark id -> Mark
UNJOINED = "unjoined"  # id of a stale run with no `run.id`, which a fold may show to be part of another
UNCHECKED = "unchecked"  # id of an ended run that has not had the checks
RUNNING = "running"  # id of a run with an open attempt: when it was last seen
STRAY = "stray"  # id under which logs or labels wait for a run that has not come: when the last arrived
DUE = "due"  # exporter -> an id in order of time -> run id, and whether it was forgotten

# A chunk belongs to the run that is its home, unless the first two of these say otherwise.
MOVED = "moved"  # trace id -> chunk key -> run id
CLAIMED = "claimed"  # run id -> chunk key -> trace id
LEADS = "leads"  # trace id -> id of a trace that its root links to
JOINED = "joined"  # trace id -> id of the trace whose pause it resumes
FOLLOWERS = "followers"  # trace id -> id of a trace that links to it or resumes it
HANDSHAKES = "handshakes"  # handshake key -> trace id -> handshakes
HANDSHAKE_KEYS = "handshake_keys"  # trace id -> handshake key
JOINS = "joins"  # handshake key -> resumed trace id -> paused trace id
CONTESTED = "contested"  # trace id -> handshake key under which it also fitted a run since removed

META = "meta"
POLICY = "retention"
KEY = "key"  # id of a pseudonym key: when it was first used
LEASE = "lease"
SUBSCRIBER = "subscriber"  # exporter: when it was last seen

# What is not copied to another store, which works it out again or has its own.
PARTICULAR_KINDS = (
    *(UNPLACED, STALE, UNMATCHED, UNJOINED, UNCHECKED, RUNNING, STRAY, DUE),
    *(MOVED, CLAIMED, LEADS, JOINED, FOLLOWERS, HANDSHAKES, HANDSHAKE_KEYS, JOINS),
    *(META, POLICY, KEY, LEASE, SUBSCRIBER),
)

_KEYS_PER_QUERY = 1000

encode = msgspec.json.encode


class DirtyMark(NamedTuple):
    """A note that something changed. Each has its own id, so clearing one never clears a newer one."""

    records: int
    ending: bool
    at: int
    home: str = ""  # of the chunk that arrived, if its records state their run


def mark(changes: Changes, kind: str, key: str, noted: DirtyMark | None = None) -> None:
    changes.entries[kind, key, os.urandom(8).hex()] = encode(noted or DirtyMark(0, True, int(time.time())))


def clear_marks(engine: Engine, kind: str, marks: dict[str, dict[str, Any]]) -> Changes:
    """Begin the changes that answer these marks. Call it after reading them, and before reading on."""
    dropped = [(kind, key, item) for key, items in marks.items() for item in items]
    return Changes(dropped_entries=dropped, as_of=engine.clock())


class State:
    """A value is found by its kind and key. The store's own kinds keep several items under one key."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def get(self, kind: str, key: str) -> Any:
        """The value, or `None`."""
        return self.under(kind, [key]).get(key, {}).get("")

    def put(self, kind: str, key: str, value: Any) -> None:
        self._engine.write(Changes(entries={(kind, key, ""): encode(value)}))

    def delete(self, kind: str, key: str) -> None:
        self._engine.write(Changes(dropped_entries=[(kind, key, "")]))

    def items(self, kind: str) -> list[tuple[str, Any]]:
        """Every key of a kind with its value, in the order of the keys."""
        rows = self._engine.query("SELECT key, value FROM state WHERE kind = ? ORDER BY key", kind)
        return [(key, msgspec.json.decode(value)) for key, value in rows]

    def under(self, kind: str, keys: Iterable[str]) -> dict[str, dict[str, Any]]:
        """The items and values under each of these keys that has any."""
        found: dict[str, dict[str, Any]] = {}
        for some in slices(keys, _KEYS_PER_QUERY):
            rows = self._engine.query(
                "SELECT key, item, value FROM state WHERE kind = ? AND key IN ?", kind, some
            )
            for key, item, value in rows:
                found.setdefault(key, {})[item] = msgspec.json.decode(value)
        return found

    def key_pages(self, kind: str, size: int) -> Iterator[list[str]]:
        """The keys of a kind, a page at a time. Keys may be added and removed meanwhile."""
        last = ""
        sql = "SELECT DISTINCT key FROM state WHERE kind = ? AND key > ? ORDER BY key LIMIT ?"
        while keys := [key for (key,) in self._engine.query(sql, kind, last, size)]:
            yield keys
            if len(keys) < size:
                return
            last = keys[-1]
