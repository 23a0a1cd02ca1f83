"""Keeping a late or repeated batch from bringing back a run that was forgotten or sampled out."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable

import msgspec

from otel_trajectory.folding.membership import by_trace
from otel_trajectory.model.record import Record
from otel_trajectory.storage.engine import Changes
from otel_trajectory.storage.state import State, encode

BARRED = "barred"  # trace id -> digest of a run id, and of its attempts -> Bar


class Bar(msgspec.Struct, omit_defaults=True):
    """What a removed run had in one trace. It holds only ids, so it says nothing of the run."""

    run: str  # a digest, since people put meaning in run ids
    attempts: set[str] = set()
    spans: set[str] | None = None  # given only if other runs share the trace
    admits_labels: bool = False

    def stops(self, record: Record, home: str) -> bool:
        if self.admits_labels and record.kind in ("label", "frozen"):
            return False
        if home != record.trace_id:
            # A new attempt is a new use of the id, even in the same trace.
            return _digest(home) == self.run and (not record.attempt_id or record.attempt_id in self.attempts)
        return self.spans is None or record.span_id in self.spans or record.parent_id in self.spans


def bar(
    changes: Changes, run_id: str, records: list[Record], shared: set[str], *, admits_labels: bool
) -> None:
    """Bar the run's traces. `shared` are those of them that other runs also have spans in."""
    attempts = {record.attempt_id for record in records if record.attempt_id}
    for trace_id, members in by_trace(records).items():
        if trace_id:
            spans = {record.span_id for record in members} if trace_id in shared else None
            barrier = Bar(_digest(run_id), attempts, spans, admits_labels)
            item = _digest(f"{run_id} {sorted(attempts)} {admits_labels}")
            changes.entries[BARRED, trace_id, item] = encode(barrier)


def admitted(state: State, groups: Iterable[tuple[str, list[Record]]]) -> list[tuple[str, list[Record]]]:
    """The groups of records, each with its home, without what is barred."""
    groups = list(groups)
    found = state.under(BARRED, {records[0].trace_id for _, records in groups})
    if not found:
        return groups
    bars = {trace_id: msgspec.convert(list(items.values()), list[Bar]) for trace_id, items in found.items()}
    kept = []
    for home, records in groups:
        barriers = bars.get(records[0].trace_id, [])
        stopped = [any(barrier.stops(record, home) for barrier in barriers) for record in records]
        if home == records[0].trace_id and any(stopped):
            # Without a run id, the rest of the group hangs from the same span and goes with it.
            stopped = [stop or record.kind != "label" for record, stop in zip(records, stopped, strict=True)]
        if rest := [record for record, stop in zip(records, stopped, strict=True) if not stop]:
            kept.append((home, rest))
    return kept


def _digest(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()
