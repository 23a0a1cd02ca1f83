"""Which run a record belongs to.

A span with no `run.id` takes its nearest ancestor's, or that of the span its trace's root links to; failing
that its trace id is the run id. A log record belongs with its span. Time plays no part.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from otel_trajectory.model.record import Record

# These are not spans of their own: their `span_id` is that of the span they are about.
_ANNOTATIONS = frozenset({"content", "label", "frozen"})
# These stand in for their parent, which is never exported if its process is killed.
_START_MARKERS = frozenset({"start", "heartbeat", "tool_start"})


class SpanPlace(NamedTuple):
    """As much of a record as its run depends on."""

    kind: str
    trace_id: str
    span_id: str
    parent_id: str | None
    links: tuple[tuple[str, str], ...]
    run_id: str | None

    @classmethod
    def of(cls, record: Record) -> SpanPlace:
        return cls(
            record.kind, record.trace_id, record.span_id, record.parent_id, record.links, record.run_id
        )


class Ancestry:
    """The known part of one trace's tree."""

    def __init__(self, records: Iterable[Record | SpanPlace]) -> None:
        self._parents: dict[str, str | None] = {}
        self._reached: dict[str, tuple[str | None, str]] = {}
        self.root_links: set[tuple[str, str]] = set()
        self.has_agent = False
        marked = {}
        for record in records:
            self.has_agent |= record.kind != "skeleton"
            if record.kind in _ANNOTATIONS:
                continue
            self._parents[record.span_id] = record.parent_id
            if record.run_id:
                self._reached[record.span_id] = (record.run_id, "")
                if record.kind in _START_MARKERS and record.parent_id:
                    marked[record.parent_id] = (record.run_id, "")
            elif record.parent_id is None:
                self.root_links.update(record.links)
        self._reached = marked | self._reached
        self.span_ids = {*self._parents, *marked}
        """The spans that have arrived, or that a start marker stands in for."""

    def climb(self, span_id: str) -> tuple[str | None, str]:
        """The nearest run id at or above a span, or else the root or missing span where its line ends."""
        path: dict[str, None] = {}
        while span_id not in self._reached:
            parent_id = self._parents.get(span_id)
            if parent_id is None or span_id in path:
                self._reached[span_id] = (None, span_id)
            else:
                path[span_id] = None
                span_id = parent_id
        reached = self._reached[span_id]
        self._reached.update(dict.fromkeys(path, reached))
        return reached


class Membership:
    """Assigns the records of some traces to runs. `joins` maps a trace to the one that it resumes."""

    def __init__(self, traces: Mapping[str, Ancestry], joins: Mapping[str, str]) -> None:
        self._traces = traces
        self._joins = joins
        self._trace_runs: dict[str, str | None] = {}

    def run_of(self, record: Record | SpanPlace) -> str:
        return (
            record.run_id
            or self._traces[record.trace_id].climb(record.span_id)[0]
            or self._run_of_trace(record.trace_id)
            or record.trace_id
        )

    def _run_of_trace(self, trace_id: str) -> str | None:
        """The run of a trace's spans that have no ancestor with a run id; `None` if there is no such run."""
        stack, entered = [trace_id], set()
        while stack:
            current = stack[-1]
            if current in self._trace_runs:
                stack.pop()
            elif current not in entered:
                entered.add(current)
                stack.extend(other for other, run_id in self._continued_traces(current) if not run_id)
            else:
                continued = self._continued_traces(current)
                runs = {run_id or self._trace_runs.get(other) for other, run_id in continued} - {None}
                # A batch consumer links to many runs and is part of none. A link to mere infrastructure
                # counts for nothing either, or every task that one producer queued would merge into one run.
                own = current if self._traces[current].has_agent else None
                self._trace_runs[current] = runs.pop() if len(runs) == 1 else own
        return self._trace_runs[trace_id]

    def _continued_traces(self, trace_id: str) -> list[tuple[str, str | None]]:
        """The other traces that this one continues, each with the run id of the span it links to."""
        continued = [
            (other, self._traces[other].climb(span_id)[0])
            for other, span_id in sorted(self._traces[trace_id].root_links)
            if other != trace_id and other in self._traces and span_id in self._traces[other].span_ids
        ]
        if (paused := self._joins.get(trace_id)) and paused in self._traces:
            continued.append((paused, None))
        return continued


def by_trace(records: Iterable[Record]) -> dict[str, list[Record]]:
    traces: dict[str, list[Record]] = {}
    for record in records:
        traces.setdefault(record.trace_id, []).append(record)
    return traces


def by_run(records: Iterable[Record], joins: Mapping[str, str]) -> dict[str, list[Record]]:
    """Group records that are all in memory by their run."""
    traces = dict(sorted(by_trace(records).items()))
    membership = Membership({trace_id: Ancestry(members) for trace_id, members in traces.items()}, joins)
    runs: dict[str, list[Record]] = {}
    for members in traces.values():
        for record in members:
            runs.setdefault(membership.run_of(record), []).append(record)
    return runs
