"""When each attempt ran, which of them overlapped, and which were given up for a later one."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime, timedelta
from itertools import pairwise

from otel_trajectory.folding.tree.nodes import AgentScope
from otel_trajectory.model.query import EPOCH
from otel_trajectory.model.record import Stop
from otel_trajectory.model.span import UNTIMED_BEFORE
from otel_trajectory.model.trajectory import Attempt, Termination

_LATEST = 2**64

_MAX_OVERLAPS = 32


def date_of(nanoseconds: int | None) -> datetime | None:
    """`None` for the count that a source without clocks gives in place of a time."""
    if nanoseconds is None or not UNTIMED_BEFORE <= nanoseconds < _LATEST:
        return None
    return EPOCH + timedelta(0, 0, nanoseconds // 1000)


def working_seconds(attempts: Iterable[Attempt]) -> float | None:
    """The time in which at least one of these was open."""
    stretches = sorted((a.started_at, a.ended_at) for a in attempts if a.started_at and a.ended_at)
    worked, reached = timedelta(), EPOCH
    for start, end in stretches:
        worked += max(end - max(start, reached), timedelta())
        reached = max(reached, end)
    return worked.total_seconds() if stretches else None


def next_starts(attempts: list[AgentScope], last: int | None) -> list[int | None]:
    """When another attempt took the place of each; `last` for the last.

    One that follows by cause but not by clock is taken to begin as the one before it stops.
    """
    starts = [
        later.start if later.start >= earlier.start else earlier.end for earlier, later in pairwise(attempts)
    ]
    return [*starts, last]


def timeline(scopes: list[AgentScope], endings: list[Stop | None]) -> list[Attempt]:
    attempts = []
    working: list[tuple[int, int]] = []  # the number and the end of each that may still be going on
    for number, (scope, ending) in enumerate(zip(scopes, endings, strict=True), 1):
        head = next((head for head in scope.agent_spans if head.kind != "start"), None)
        skew = head.start - head.record.start if head is not None else 0
        # A sub-run may outlive the block that started it.
        end = head.end if head is not None and head.kind == "run" and not head.is_open else scope.end
        traces = {head.record.trace_id: None} | scope.traces if head is not None else scope.traces
        working = [pair for pair in working[-_MAX_OVERLAPS:] if pair[1] > scope.start]
        attempts.append(
            Attempt(
                number=number,
                started_at=date_of(scope.start - skew),
                ended_at=date_of(end - skew),
                trace_ids=list(traces),
                span_id=head.record.span_id if head is not None else None,
                termination=_termination(ending),
                overlaps=[earlier for earlier, _ in working],
            )
        )
        # An attempt that paused was over before its resumption began, whatever the two clocks say.
        if ending is None or ending.cause != "awaiting_approval":
            working.append((number, end))
    return attempts


def _termination(ending: Stop | None) -> Termination | None:
    if ending is None:
        return None
    return Termination(
        reason=ending.reason,
        source="declared" if ending.declared else "inferred",
        cause=ending.cause,
        message=ending.message,
    )
