"""Which runs each exporter has yet to hear of. An entry outlives restarts until it is settled."""

from __future__ import annotations

import os
import time
from typing import NamedTuple

import msgspec

from otel_trajectory.errors import logger
from otel_trajectory.storage.engine import Changes, Engine
from otel_trajectory.storage.state import DUE, SUBSCRIBER, State, encode

DEPARTED_SECONDS = 30 * 86_400
_RENEW_SECONDS = 86_400


class OutboxEntry(NamedTuple):
    run_id: str
    forgotten: bool
    entries: tuple[str, ...]


class Outbox:
    def __init__(self, engine: Engine, state: State) -> None:
        self._engine = engine
        self._state = state

    def subscribe(self, exporter: str) -> None:
        """Keep what happens from now on, in any process, for this exporter. Repeat it while that lives."""
        if time.time() - (self._state.get(SUBSCRIBER, exporter) or 0) > _RENEW_SECONDS:
            self._state.put(SUBSCRIBER, exporter, time.time())

    def drop_departed(self, now: float) -> None:
        """Stop keeping news for exporters that are no longer configured anywhere."""
        for exporter, seen in self._state.items(SUBSCRIBER):
            if now - seen > DEPARTED_SECONDS:
                owed = self._state.under(DUE, [exporter]).get(exporter, {})
                entries = [(SUBSCRIBER, exporter, ""), *((DUE, exporter, item) for item in owed)]
                self._engine.write(Changes(dropped_entries=entries))
                logger.warning(
                    "The exporter %s was not seen for 30 days. It missed %d updates.", exporter, len(owed)
                )

    def due(self, exporter: str, limit: int) -> list[OutboxEntry]:
        """The oldest news, with a run that changed several times given once."""
        sql = "SELECT item, value FROM state WHERE kind = ? AND key = ? ORDER BY item LIMIT ?"
        entries: dict[tuple[str, bool], list[str]] = {}
        for item, value in self._engine.query(sql, DUE, exporter, limit):
            news = msgspec.json.decode(value, type=tuple[str, bool])
            entries[news] = [*entries.pop(news, ()), item]
        return [
            OutboxEntry(run_id, forgotten, tuple(items)) for (run_id, forgotten), items in entries.items()
        ]

    def settle(self, exporter: str, *settled: OutboxEntry) -> None:
        dropped = [(DUE, exporter, item) for due in settled for item in due.entries]
        self._engine.write(Changes(dropped_entries=dropped))

    def announce(self, changes: Changes, run_ids: list[str], *, forgotten: bool = False) -> None:
        """Make these runs due in the same write as the change itself."""
        for exporter, _ in self._state.items(SUBSCRIBER) if run_ids else ():
            for run_id in run_ids:
                item = f"{time.time_ns():020}{os.urandom(4).hex()}"
                changes.entries[DUE, exporter, item] = encode((run_id, forgotten))
