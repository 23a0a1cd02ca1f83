"""The records of a store: adding them, and reading a run's."""

from __future__ import annotations

import os
import time

from otel_trajectory.model.record import Record
from otel_trajectory.storage.barring import Tombstones
from otel_trajectory.storage.chunks import Chunks, gather, pack, unpack
from otel_trajectory.storage.engine import Changes, Chunk, Engine
from otel_trajectory.storage.outbox import Outbox
from otel_trajectory.storage.placement import Placement, note_arrival
from otel_trajectory.storage.state import META, State, encode


class Archive:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.state = State(engine)
        self.chunks = Chunks(engine, self.state)
        self.placement = Placement(engine, self.state, self.chunks)
        self.outbox = Outbox(engine, self.state)

    def append(self, records: list[Record]) -> None:
        """Store records that have passed the redactor, but for those that are barred."""
        now = int(time.time())
        self._add([(home, group, now) for home, group in gather(records)])

    def adopt(self, chunks: list[Chunk]) -> None:
        """Store the chunks of another store."""
        self._add([(chunk.home, unpack([chunk]), chunk.received_at) for chunk in chunks])

    def records(self, run_id: str) -> list[Record]:
        return unpack(self.chunks.of_runs([run_id])[run_id])

    def is_empty(self) -> bool:
        return not self._engine.query("SELECT 1 FROM chunks LIMIT 1")

    def chunk_count(self) -> int:
        return sum(count for (count,) in self._engine.query("SELECT count(*) FROM chunks_by_trace"))

    def generation(self) -> str:
        """A value that changes whenever records that were stored may no longer be."""
        if (generation := self.state.get(META, "generation")) is None:
            generation = new_generation(changes := Changes())
            self._engine.write(changes)
        return str(generation)

    def _add(self, groups: list[tuple[str, list[Record], int]]) -> None:
        changes = Changes()
        with self._engine.writing():
            bars = Tombstones(self.state, {records[0].trace_id for _, records, _ in groups})
            for home, records, received_at in groups:
                if admitted := bars.admit(home, records):
                    add_chunk(changes, home, admitted, received_at)
            self._engine.write(changes)


def new_generation(changes: Changes) -> str:
    generation = os.urandom(8).hex()
    changes.entries[META, "generation", ""] = encode(generation)
    return generation


def add_chunk(changes: Changes, home: str, records: list[Record], received_at: int) -> None:
    chunk = pack(home, records, received_at)
    changes.chunks.append(chunk)
    note_arrival(changes, chunk, records)
