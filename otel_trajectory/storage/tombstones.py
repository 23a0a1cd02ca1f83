"""Tombstones keep a late or repeated batch from bringing back a run that was forgotten or sampled out."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator

from otel_trajectory.model.record import Record
from otel_trajectory.storage.tables import Tombstone


def tombstones_for(
    run_id: str, records: list[Record], shared_traces: set[str], until: int | None
) -> Iterator[Tombstone]:
    """A tombstone for each trace of a run. `shared_traces` are those that other runs also have spans in."""
    attempts = frozenset(record.attempt_id for record in records if record.attempt_id)
    is_unnamed = not any(record.run_id for record in records)
    traces: dict[str, list[Record]] = {}
    for record in records:
        traces.setdefault(record.trace_id, []).append(record)
    traces.pop("", None)
    for trace_id, members in traces.items():
        spans = frozenset(record.span_id for record in members)
        parents = frozenset(record.parent_id for record in members if record.parent_id and is_unnamed)
        yield Tombstone(
            trace_id,
            _digest(f"{run_id} {sorted(attempts)} {until}"),
            _digest(run_id),
            attempts,
            spans if trace_id in shared_traces else None,
            parents - spans,
            until,
        )


def admitted(home: str, records: list[Record], tombstones: list[Tombstone]) -> list[Record]:
    """Those records of one chunk that the tombstones of its trace let in."""
    allowed = [record for record in records if not any(_blocks(t, record, home) for t in tombstones)]
    if home == records[0].trace_id and len(allowed) < len(records):
        # Without a run id, the rest of the chunk hangs from the same span and goes with it.
        return [record for record in allowed if any(_exempts(t, record) for t in tombstones)]
    return allowed


def is_of_sampled_out(tombstone: Tombstone, run_id: str) -> bool:
    """Whether the tombstone was left by sampling out this run."""
    return tombstone.until is not None and tombstone.run == _digest(run_id)


def _exempts(tombstone: Tombstone, record: Record) -> bool:
    """A sampled-out run still takes labels, and attempts that began after it."""
    if tombstone.until is None:
        return False
    is_later = record.start > tombstone.until and record.attempt_id not in tombstone.attempts
    return record.kind == "label" or is_later


def _blocks(tombstone: Tombstone, record: Record, home: str) -> bool:
    if _exempts(tombstone, record):
        return False
    if record.span_id in tombstone.awaited:
        return True
    if home != record.trace_id:
        # A new attempt is a new use of the id, even in the same trace.
        is_removed_attempt = not record.attempt_id or record.attempt_id in tombstone.attempts
        return _digest(home) == tombstone.run and is_removed_attempt
    spans = tombstone.spans
    return spans is None or record.span_id in spans or record.parent_id in spans


def _digest(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()
