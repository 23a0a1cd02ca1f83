"""The records of a store: adding them, reading a run's, and removing a run's."""

from __future__ import annotations

import math
import os
import time

from otel_trajectory.model.record import Record
from otel_trajectory.storage.barring import admitted, bar
from otel_trajectory.storage.chunks import CLAIMED, MOVED, Chunks, gather, pack, unpack
from otel_trajectory.storage.engine import Changes, Chunk, Engine
from otel_trajectory.storage.outbox import COUNTED, Outbox
from otel_trajectory.storage.placement import STALE, Placement, note_arrival
from otel_trajectory.storage.state import State, encode


class Archive:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.state = State(engine)
        self.chunks = Chunks(engine, self.state)
        self.placement = Placement(engine, self.state, self.chunks)
        self.outbox = Outbox(engine, self.state)

    def append(self, records: list[Record]) -> bool:
        """Store records that have passed the redactor. False if some were barred."""
        groups = list(gather(records))
        with self._engine.writing():
            kept = admitted(self.state, groups)
            changes = Changes()
            for home, group in kept:
                _add(changes, home, group)
            self._engine.write(changes)
        return sum(len(group) for _, group in kept) == sum(len(group) for _, group in groups)

    def records(self, run_id: str) -> list[Record]:
        return unpack(self.chunks.of_runs([run_id])[run_id])

    def is_empty(self) -> bool:
        return not self._engine.query("SELECT 1 FROM chunks LIMIT 1")

    def generation(self) -> str:
        """A value that changes whenever records that were stored may no longer be."""
        generation: str | None = self.state.get("meta", "generation")
        if generation is None:
            self.state.put("meta", "generation", generation := os.urandom(8).hex())
        return generation

    def remove(self, run_id: str, chunks: list[Chunk], *, barred: bool, leaving: Record | None) -> None:
        """Drop a run's chunks and all that was derived from them, `leaving` one record in their place."""
        records = unpack(chunks)
        trace_ids = sorted({chunk.trace_id for chunk in chunks} - {""})
        changes = Changes(entries={("meta", "generation", ""): encode(os.urandom(8).hex())})
        for chunk in chunks:
            changes.dropped_chunks.append((chunk.home, chunk.key))
            if chunk.home != run_id:
                changes.dropped_entries += [(MOVED, chunk.home, chunk.key), (CLAIMED, run_id, chunk.key)]
        if barred:
            bar(changes, run_id, records, self._shared(run_id, trace_ids), admits_labels=leaving is not None)
        if leaving is not None:
            _add(changes, run_id, [leaving])
        else:
            changes.dropped_rows.append(run_id)
            changes.dropped_entries.append((COUNTED, run_id, ""))
            changes.dropped_entries += [
                (STALE, run_id, i) for i in self.state.under(STALE, [run_id]).get(run_id, ())
            ]
            self.outbox.announce(changes, [run_id] if barred else [], forgotten=True)
        if run_id in trace_ids:
            from otel_trajectory.storage.joining import rejoin

            rejoin(self.state, changes, {trace_id: [] for trace_id in trace_ids})
        self._engine.write(changes)
        self._engine.write(self.placement.without_unclaimed(trace_ids, received_before=math.inf))

    def _shared(self, run_id: str, trace_ids: list[str]) -> set[str]:
        """Those of a run's traces in which another run states its id."""
        homes = self.chunks.homes_of_traces(trace_ids)
        return {trace_id for trace_id in trace_ids if homes.get(trace_id, {}).keys() - {run_id, trace_id}}


def _add(changes: Changes, home: str, records: list[Record]) -> None:
    chunk = pack(home, records, int(time.time()))
    changes.chunks.append(chunk)
    note_arrival(changes, chunk, records)
