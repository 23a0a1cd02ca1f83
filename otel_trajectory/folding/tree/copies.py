"""Tells a log that has grown from different logs that have one id and begin alike."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from otel_trajectory.model.record import Record


def separate_copies(records: Iterable[Record]) -> list[Record]:
    """The records, with an attempt of its own for each imported log that is not the start of another.

    Each copy of a log has a `run` record that lists its steps. All copies of one opening share a trace.
    """
    separated: list[Record] = []
    copies: dict[str, dict[frozenset[str], list[Record]]] = defaultdict(lambda: defaultdict(list))
    for record in records:
        (copies[record.trace_id][frozenset(record.step_ids)] if record.step_ids else separated).append(record)
    spans: dict[str, dict[str, list[Record]]] = {
        trace_id: defaultdict(list) for trace_id, some in copies.items() if len(some) > 1
    }
    for record in separated if spans else ():
        if record.trace_id in spans:
            spans[record.trace_id][record.span_id].append(record)
    moved: set[int] = set()
    for trace_id, some in copies.items():
        first, *others = _longest(some)
        separated += some[first]
        for number, step_ids in enumerate(others, 1):
            members = [record for span_id in step_ids for record in spans[trace_id][span_id]]
            moved.update(id(record) for record in members if record.span_id not in first)
            separated += (_in_attempt(number, record) for record in members + some[step_ids])
    return [record for record in separated if id(record) not in moved] if moved else separated


def _longest(copies: Iterable[frozenset[str]]) -> Iterator[frozenset[str]]:
    """The copies that no other contains, in an order that depends on their content alone."""
    holding: dict[str, list[frozenset[str]]] = defaultdict(list)
    for step_ids in sorted(copies, key=lambda ids: (-len(ids), sorted(ids))):
        if not any(step_ids < other for other in min((holding[each] for each in step_ids), key=len)):
            for each in step_ids:
                holding[each].append(step_ids)
            yield step_ids


def _in_attempt(number: int, record: Record) -> Record:
    def renamed(original: str | None) -> str | None:
        return original and f"{number:08x}{original[8:]}"

    trace_id = renamed(record.trace_id) or ""
    return replace(
        record,
        trace_id=trace_id,
        attempt_id=renamed(record.attempt_id),
        subrun_id=renamed(record.subrun_id),
        parent_subrun_id=renamed(record.parent_subrun_id),
        called_from=record.called_from and (trace_id, record.called_from[1]),
    )
