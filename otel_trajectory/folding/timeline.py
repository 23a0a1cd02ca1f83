"""When each attempt ran, which of them overlapped, and which were given up for a later one."""

from __future__ import annotations

from itertools import pairwise

from otel_trajectory.folding.nodes import Frame
from otel_trajectory.folding.times import date_of
from otel_trajectory.model.record import Ending
from otel_trajectory.model.trajectory import Attempt, Termination

_MOST_OVERLAPS = 32


def next_starts(attempts: list[Frame], last: int | None) -> list[int | None]:
    """When another attempt took the place of each; `last` for the last.

    One that follows by cause but not by clock is taken to begin as the one before it stops.
    """
    starts = [
        later.start if later.start >= earlier.start else earlier.end for earlier, later in pairwise(attempts)
    ]
    return [*starts, last]


def timeline(frames: list[Frame], endings: list[Ending | None]) -> list[Attempt]:
    attempts = []
    working: list[tuple[int, int]] = []  # the number and the end of each that may still be going on
    for number, (frame, ending) in enumerate(zip(frames, endings, strict=True), 1):
        head = next((head for head in frame.heads if head.kind != "start"), None)
        skew = head.start - head.record.start if head is not None else 0
        # A sub-run may outlive the block that started it.
        end = head.end if head is not None and head.kind == "run" and not head.is_open else frame.end
        traces = {head.record.trace_id: None} | frame.traces if head is not None else frame.traces
        working = [pair for pair in working[-_MOST_OVERLAPS:] if pair[1] > frame.start]
        attempts.append(
            Attempt(
                number=number,
                started_at=date_of(frame.start - skew),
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


def _termination(ending: Ending | None) -> Termination | None:
    if ending is None:
        return None
    return Termination(
        reason=ending.reason,
        source="declared" if ending.declared else "inferred",
        cause=ending.cause,
        message=ending.message,
    )
