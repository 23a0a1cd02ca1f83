"""Keeping a late or repeated batch from bringing back a run that was forgotten or sampled out."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator

import msgspec

from otel_trajectory.folding.membership import by_trace
from otel_trajectory.model.record import Record
from otel_trajectory.storage.engine import Changes, EntryKey
from otel_trajectory.storage.state import BARRED, State, encode


class Tombstone(msgspec.Struct, omit_defaults=True):
    """What a removed run had in one trace. It holds only ids and a time, so it says nothing of the run."""

    run: str  # a digest, since people put meaning in run ids
    attempts: set[str] = set()
    spans: set[str] | None = None  # given only if other runs share the trace
    awaited: set[str] = set()  # parents that had not arrived, and may yet give a run without an id its id
    until: int | None = None  # a sampled-out run's end: it still takes labels, and work that began later

    def spares(self, record: Record) -> bool:
        if self.until is None:
            return False
        return record.kind == "label" or (
            record.start > self.until and record.attempt_id not in self.attempts
        )

    def stops(self, record: Record, home: str) -> bool:
        if self.spares(record):
            return False
        if record.span_id in self.awaited:
            return True
        if home != record.trace_id:
            # A new attempt is a new use of the id, even in the same trace.
            return _digest(home) == self.run and (not record.attempt_id or record.attempt_id in self.attempts)
        return self.spans is None or record.span_id in self.spans or record.parent_id in self.spans


def bar(changes: Changes, run_id: str, records: list[Record], shared: set[str], until: int | None) -> None:
    """Bar the run's traces. `shared` are those of them that other runs also have spans in."""
    attempts = {record.attempt_id for record in records if record.attempt_id}
    is_nameless = not any(record.run_id for record in records)
    for trace_id, members in by_trace(records).items():
        if trace_id:
            spans = {record.span_id for record in members}
            parents = {record.parent_id for record in members if record.parent_id and is_nameless}
            barrier = Tombstone(
                _digest(run_id), attempts, spans if trace_id in shared else None, parents - spans, until
            )
            changes.entries[BARRED, trace_id, _digest(f"{run_id} {sorted(attempts)} {until}")] = encode(
                barrier
            )


class Tombstones:
    """The bars on some traces."""

    def __init__(self, state: State, trace_ids: Iterable[str]) -> None:
        self._bars = msgspec.convert(state.under(BARRED, trace_ids), dict[str, dict[str, Tombstone]])

    def __bool__(self) -> bool:
        return bool(self._bars)

    def __contains__(self, trace_id: str) -> bool:
        return trace_id in self._bars

    def admit(self, home: str, group: list[Record]) -> list[Record]:
        """Those records of a group that may be stored."""
        trace_id = group[0].trace_id
        if trace_id not in self._bars:
            return group
        bars = self._bars[trace_id].values()
        admitted = [record for record in group if not any(barrier.stops(record, home) for barrier in bars)]
        if home == trace_id and len(admitted) < len(group):
            # Without a run id, the rest of the group hangs from the same span and goes with it.
            return [record for record in admitted if any(barrier.spares(record) for barrier in bars)]
        return admitted

    def of_sampled_out(self, run_id: str) -> Iterator[tuple[EntryKey, Tombstone]]:
        for trace_id, bars in self._bars.items():
            for item, barrier in bars.items():
                if barrier.until is not None and barrier.run == _digest(run_id):
                    yield (BARRED, trace_id, item), barrier


def _digest(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()
