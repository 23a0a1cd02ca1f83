"""Tombstones keep a late or repeated batch from bringing back a run that was forgotten or sampled out."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from otel_trajectory.model.record import Event, Failure, Record, ToolCall
from otel_trajectory.model.span import UNTIMED_BEFORE
from otel_trajectory.storage.tables import Tombstone

_LATE_KINDS = frozenset({"run", "agent", "group", "model", "tool", "event"})
# What is stored of a late span. A new field is left out until it is listed here.
_LATE_FIELDS = (
    "kind trace_id span_id parent_id start end source subrun_id name model requested_model provider "
    "finish_reason tokens cost_usd estimated_cost_usd status exit_code"
)


class Admission(NamedTuple):
    """What becomes of the records of one chunk."""

    whole: list[Record]
    late: list[Record]  # new spans of a sampled-out run, without their content
    erased: list[Record]  # those of a forgotten run


def tombstones_for(
    run_id: str, records: list[Record], shared_traces: set[str], *, until: int | None, forgotten_at: int = 0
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
            digest_of(f"{run_id} {sorted(attempts)} {until} {forgotten_at}"),
            digest_of(run_id),
            attempts,
            spans,
            trace_id in shared_traces,
            parents - spans,
            until,
            "" if until is None else run_id,
            forgotten_at,
        )


def admit(home: str, records: list[Record], live: bool, tombstones: list[Tombstone]) -> Admission:
    """Sort the records of one chunk by the tombstones of its trace, its run and the traces it links to."""
    admission = Admission(records, [], [])
    for tombstone in sorted(tombstones, key=lambda tombstone: tombstone.until is not None):
        # The rest of an attempt goes with any record of it, as does the rest of a chunk with no run id.
        attempts = {r.attempt_id for r in admission.whole if is_of_removed_run(tombstone, r, home, live)}
        whole = []
        for record in admission.whole:
            if record.attempt_id not in attempts or _is_exempt(tombstone, record):
                whole.append(record)
            elif tombstone.until is None:
                admission.erased.append(record)
            elif _is_new_span(tombstone, record) and not any(record.span_id in t.spans for t in tombstones):
                admission.late.append(_without_content(record, tombstone.stub_of or home))
        admission = admission._replace(whole=whole)
    return admission


def is_of_removed_run(tombstone: Tombstone, record: Record, home: str, live: bool) -> bool:
    if _is_exempt(tombstone, record):
        return False
    is_in_trace, is_forgotten = record.trace_id == tombstone.trace_id, tombstone.until is None
    if is_in_trace and (record.span_id in tombstone.spans or record.span_id in tombstone.awaited):
        return True
    continued = [
        trace_id == tombstone.trace_id and (not (tombstone.shared and span_id) or span_id in tombstone.spans)
        for trace_id, span_id in links_of(record)
    ]
    if home == record.trace_id:
        if is_in_trace:
            return not tombstone.shared or record.parent_id in tombstone.spans
        # A batch consumer links to many runs and is part of none.
        return is_forgotten and record.parent_id is None and set(continued) == {True}
    if digest_of(home) != tombstone.run:
        return False
    if record.attempt_id in tombstone.attempts or (is_in_trace and not record.attempt_id):
        return True
    # An export gives its attempts new ids, and a spool or a queue may hold one that the store never saw.
    # Any other attempt is a new use of the id.
    may_be_delayed = is_in_trace or (record.start >= UNTIMED_BEFORE and (live or not record.attempt_id))
    return is_forgotten and (any(continued) or (may_be_delayed and record.start < tombstone.forgotten_at))


def links_of(record: Record) -> tuple[tuple[str, str], ...]:
    """The spans, as trace and span ids, whose work a record may continue."""
    return (*record.links, record.called_from) if record.called_from else record.links


def digest_of(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()


def _is_exempt(tombstone: Tombstone, record: Record) -> bool:
    """A sampled-out run still takes labels, and attempts that began after it."""
    if tombstone.until is None:
        return False
    is_later = record.start > tombstone.until and record.attempt_id not in tombstone.attempts
    return record.kind == "label" or is_later


def _is_new_span(tombstone: Tombstone, record: Record) -> bool:
    """A tombstone from format 1 does not list its spans, so only an awaited one is known to be new."""
    is_exported = bool(record.attempt_id) and record.attempt_id not in tombstone.attempts
    is_new = (tombstone.stub_of and not is_exported) or record.span_id in tombstone.awaited
    return bool(is_new) and record.kind in _LATE_KINDS


def _without_content(record: Record, run_id: str) -> Record:
    call, event = record.call, record.event
    return Record(
        **{name: getattr(record, name) for name in _LATE_FIELDS.split()},
        late=True,
        run_id=run_id,
        failure=record.failure and Failure(record.failure.type),
        ending=record.ending and replace(record.ending, message=None),
        call=call and ToolCall(call.name, None, call.id, call.irreversible),
        event=event and Event(event.kind, None, event.allowed, event.decision, None, event.call_id),
    )
