"""The records of a store: adding them, reading a run's, and removing a run's."""

from __future__ import annotations

import math
import os
import time

from otel_trajectory.model.record import Record
from otel_trajectory.storage.barring import Bars, bar
from otel_trajectory.storage.chunks import Chunks, gather, pack, unpack
from otel_trajectory.storage.engine import Changes, Chunk, Engine
from otel_trajectory.storage.joining import note_handshakes
from otel_trajectory.storage.outbox import Outbox
from otel_trajectory.storage.placement import Placement, note_arrival
from otel_trajectory.storage.state import CLAIMED, COUNTED, META, MOVED, STALE, State, encode, mark


class Archive:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.state = State(engine)
        self.chunks = Chunks(engine, self.state)
        self.placement = Placement(engine, self.state, self.chunks)
        self.outbox = Outbox(engine, self.state)

    def append(self, records: list[Record]) -> bool:
        """Store records that have passed the redactor. False if some were barred."""
        now = int(time.time())
        return self._add([(home, group, now) for home, group in gather(records)])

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
        generation: str | None = self.state.get(META, "generation")
        if generation is None:
            self.state.put(META, "generation", generation := os.urandom(8).hex())
        return generation

    def remove(self, run_id: str, chunks: list[Chunk], *, barred: bool, leaving: Record | None) -> None:
        """Drop a run's chunks and all that was derived from them, `leaving` one record in their place."""
        records = unpack(chunks)
        trace_ids = sorted({chunk.trace_id for chunk in chunks} - {""})
        changes = Changes(entries={(META, "generation", ""): encode(os.urandom(8).hex())})
        changes.dropped_chunks = chunks
        for chunk in chunks:
            if chunk.home != run_id:
                changes.dropped_entries += [(MOVED, chunk.home, chunk.key), (CLAIMED, run_id, chunk.key)]
        if barred:
            bar(changes, run_id, records, self._shared(run_id, trace_ids), admits_labels=leaving is not None)
        if leaving is not None:
            _put(changes, run_id, [leaving], min(chunk.received_at for chunk in chunks))
        else:
            changes.dropped_rows.append(run_id)
            changes.dropped_entries.append((COUNTED, run_id, ""))
            mark(changes, STALE, run_id)  # so that the rest of what was noted about it is cleared
            self.outbox.announce(changes, [run_id] if barred else [], forgotten=True)
        note_handshakes(self.state, changes, {trace_id: [] for trace_id in trace_ids})
        self._engine.write(changes)
        self._engine.write(self.placement.without_unclaimed(trace_ids, received_before=math.inf))

    def _add(self, groups: list[tuple[str, list[Record], int]]) -> bool:
        changes, whole = Changes(), True
        with self._engine.writing():
            bars = Bars(self.state, {records[0].trace_id for _, records, _ in groups})
            for home, records, received_at in groups:
                admitted = bars.admit(home, records)
                whole &= len(admitted) == len(records)
                if admitted:
                    _put(changes, home, admitted, received_at)
            self._engine.write(changes)
        return whole

    def _shared(self, run_id: str, trace_ids: list[str]) -> set[str]:
        """Those of a run's traces in which another run states its id."""
        homes = self.chunks.homes_of_traces(trace_ids)
        return {trace_id for trace_id in trace_ids if homes.get(trace_id, {}).keys() - {run_id, trace_id}}


def _put(changes: Changes, home: str, records: list[Record], received_at: int) -> None:
    chunk = pack(home, records, received_at)
    changes.chunks.append(chunk)
    note_arrival(changes, chunk, records)
