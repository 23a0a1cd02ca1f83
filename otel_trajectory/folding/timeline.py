"""The times of a run's attempts: when each ran, which overlapped, and when each was replaced."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime, timedelta
from itertools import pairwise

from otel_trajectory.folding.tree.nodes import AgentScope
from otel_trajectory.model.query import EPOCH
from otel_trajectory.model.record import Stop
from otel_trajectory.model.span import UNTIMED_BEFORE
from otel_trajectory.model.trajectory import Attempt, Termination

_MAX_TIME = 2**64

_MAX_OVERLAPS = 32


def date_of(nanoseconds: int | None) -> datetime | None:
    """A record's time as a date, or `None` if its source had no clock and only counted."""
    if nanoseconds is None or not UNTIMED_BEFORE <= nanoseconds < _MAX_TIME:
        return None
    return EPOCH + timedelta(0, 0, nanoseconds // 1000)


def working_seconds(attempts: Iterable[Attempt]) -> float | None:
    """The time during which at least one of the attempts was open."""
    stretches = sorted((a.started_at, a.ended_at) for a in attempts if a.started_at and a.ended_at)
    worked, reached = timedelta(), EPOCH
    for start, end in stretches:
        worked += max(end - max(start, reached), timedelta())
        reached = max(reached, end)
    return worked.total_seconds() if stretches else None


def next_starts(attempts: list[AgentScope], last: int | None) -> list[int | None]:
    """For each attempt, the time at which the next one began; `last` for the final attempt.

    An attempt that follows by cause but not by clock is taken to begin when the one before it ends.
    """
    starts = [
        later.start if later.start >= earlier.start else earlier.end for earlier, later in pairwise(attempts)
    ]
    return [*starts, last]


def timeline(scopes: list[AgentScope], stops: list[Stop | None]) -> list[Attempt]:
    """The public attempts for one agent's scopes and their stops."""
    attempts = []
    working: list[tuple[int, int]] = []  # the number and the end of each that may still be going on
    for number, (scope, stop) in enumerate(zip(scopes, stops, strict=True), 1):
        span = next((span for span in scope.agent_spans if span.kind != "start"), None)
        skew = span.start - span.record.start if span is not None else 0
        # A sub-run may outlive the block that started it.
        end = span.end if span is not None and span.kind == "run" and not span.is_open else scope.end
        traces = {span.record.trace_id: None} | scope.traces if span is not None else scope.traces
        working = [pair for pair in working[-_MAX_OVERLAPS:] if pair[1] > scope.start]
        attempts.append(
            Attempt(
                number=number,
                started_at=date_of(scope.start - skew),
                ended_at=date_of(end - skew),
                trace_ids=list(traces),
                span_id=span.record.span_id if span is not None else None,
                termination=_termination(stop),
                overlaps=[earlier for earlier, _ in working if date_of(scope.start)],
            )
        )
        # An attempt that paused was over before its resumption began, whatever the two clocks say.
        if attempts[-1].started_at and (stop is None or stop.cause != "awaiting_approval"):
            working.append((number, end))
    return attempts


def _termination(stop: Stop | None) -> Termination | None:
    if stop is None:
        return None
    return Termination(
        reason=stop.reason,
        source="declared" if stop.declared else "inferred",
        cause=stop.cause,
        message=stop.message,
    )
