"""When a dirty run is worth folding. A fold takes time in proportion to the run, so a long one may wait.

The row of a run with `LONG_RUN` records or more may lag behind its live telemetry in steps, tokens, cost,
models and tools, and never in when it was last heard from. A list folds it again once it has grown by a
tenth, or once its last fold is `SECONDS_PER_RECORD` old for each record: 30 seconds at 10,000. It does not
wait for that after a label, a file, a sign that the run's state has changed, or `abandoned_after`.

One change of state may wait as well. When a run has succeeded and yet goes on, because it has
`MANY_ATTEMPTS` or because the span above its agents has not come, each further success is listed and exported
that much later. An error, a limit, a pause, or a `run` block that declares no ending never is.

Only lists lag. Reading one run, totals, checks, filters on what can grow, and removals are all exact.
"""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

from otel_trajectory.model.query import epoch_microseconds
from otel_trajectory.model.record import Record
from otel_trajectory.storage.tables import DirtyMark, LastAttempt, SummaryRow

if TYPE_CHECKING:
    from otel_trajectory.model.trajectory import Trajectory

LONG_RUN = 500
MANY_ATTEMPTS = 5
SECONDS_PER_RECORD = 0.003  # some 40 times what folding one takes
_GROWTH = 0.1
# A run that has only just begun is likely to end soon, and can be folded once then.
_YOUNG_SECONDS = 10


def last_attempt_of(run: Trajectory, records: list[Record]) -> LastAttempt | None:
    """What the row of a long run keeps, to tell by marks alone whether the run may have ended."""
    if run.revision < LONG_RUN or not run.attempts or (last := run.attempts[-1]).started_at is None:
        return None
    trace_ids = frozenset(last.trace_ids)
    spans = [r for r in records if r.trace_id in trace_ids and r.kind not in ("content", "label")]
    arrived = {None, *(span.span_id for span in spans)}
    children = Counter(span.parent_id for span in spans if span.parent_id not in arrived)
    awaited = max(children, key=lambda span_id: (children[span_id], span_id), default=None)
    return LastAttempt(trace_ids, 1000 * (epoch_microseconds(last.started_at) + 1), awaited)


def listable_until(marks: list[DirtyMark], row: SummaryRow | None) -> float:
    """The time until which a list may show this row in spite of these marks, or 0."""
    if row is None or not _can_wait(marks, row):
        return 0
    return row.arrived_at + SECONDS_PER_RECORD * row.summary.revision


def ready_at(marks: list[DirtyMark], row: SummaryRow | None, abandoned_after: float) -> float:
    """When to fold a run that nobody has asked for, if nothing more arrives.

    That is when it may have ended, has doubled or has fallen silent. Doubling keeps the cost linear.
    """
    first, last = min(mark.at for mark in marks), max(mark.at for mark in marks)
    may_end, arrived = any(mark.may_end for mark in marks), sum(mark.records for mark in marks)
    had_ended = row is not None and row.summary.termination != "running"
    times = [last + abandoned_after]
    if may_end or had_ended:
        if row is None or not (until := listable_until(marks, row)):
            times.append(0 if may_end else last + 1)
        else:  # a sub-agent's end proves to be the run's only by the silence that follows
            times.append(until if had_ended else until + last - row.arrived_at)
    if arrived >= (row.summary.revision if row else 0):
        times.append(first + _YOUNG_SECONDS if arrived < LONG_RUN else 0)
    return min(times)


def _can_wait(marks: list[DirtyMark], row: SummaryRow) -> bool:
    """Whether the run is long, has grown little, and seems to be in the state that its row gives."""
    if (attempt := row.last_attempt) is None or not all(mark.may_wait for mark in marks):
        return False
    if sum(mark.records for mark in marks) >= _GROWTH * row.summary.revision:
        return False
    has_many, state = row.summary.attempts >= MANY_ATTEMPTS, row.summary.termination
    bounds = [mark for mark in marks if _bounds_an_attempt(mark, attempt)]
    if state == "running" or (row.is_open and not bounds):
        # Work in a trace in which nothing has ended shows that the next attempt has already begun.
        goes_on = {mark.source for mark in marks} > {mark.source for mark in marks if mark.may_end}
        return not bounds or (has_many and goes_on and not any(mark.has_trouble for mark in marks))
    if state not in ("goal_achieved", "unknown") or any(mark.has_trouble for mark in marks):
        return False
    is_within = all(_is_within(mark, attempt) for mark in marks)
    return has_many or (attempt.awaited is not None and not bounds and is_within)


def _bounds_an_attempt(mark: DirtyMark, last: LastAttempt) -> bool:
    """Whether an attempt may have begun or ended, and not just a sub-agent."""
    if mark.has_top or not mark.agents:
        return mark.has_top
    is_outermost = mark.agents_began < last.began or last.awaited in mark.agents.split()
    return is_outermost or not _is_within(mark, last)


def _is_within(mark: DirtyMark, last: LastAttempt) -> bool:
    """A new trace is taken for a new attempt, unless this one gives its sub-agents traces of their own."""
    return mark.source in last.trace_ids or (len(last.trace_ids) >= MANY_ATTEMPTS and not mark.has_trouble)
