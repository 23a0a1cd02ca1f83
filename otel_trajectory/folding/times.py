"""Nanoseconds as the dates and durations of a trajectory."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime, timedelta

from otel_trajectory.model.query import EPOCH
from otel_trajectory.model.span import UNTIMED_BEFORE
from otel_trajectory.model.trajectory import Attempt

_LATEST = 2**64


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
