"""Corrects the stub of a sampled-out run with the spans that arrived after it was made."""

from __future__ import annotations

from collections.abc import Callable

from msgspec.structs import replace

from otel_trajectory.folding.membership import Ancestry, by_trace
from otel_trajectory.folding.timeline import date_of
from otel_trajectory.folding.usage import total
from otel_trajectory.model.record import Record
from otel_trajectory.model.trajectory import DelegationStep, Step, Termination, Trajectory


def add_late_spans(
    stub: Trajectory, late: list[Record], fold: Callable[[list[Record]], Trajectory | None]
) -> None:
    """Add their steps and usage, and take the ending of one that was around the run and did not succeed."""
    counted = {step.span_id for step in stub.walk() if step.kind == "model"}
    # A second instrumentation's span of a call lies inside the first one's.
    late = [record for record in late if record.kind != "model" or record.parent_id not in counted]
    for top, *below in _trees(late):
        is_agent = top.kind in ("agent", "run", "group")
        if is_outer := is_agent and _is_around(top, stub):
            _take_ending(stub, top)
        # An agent's span may sum up the usage of calls that the stub has counted.
        if (part := fold([_plain(record) for record in (below if is_outer else [top, *below])])) is None:
            continue
        stub.usage = total([stub.usage, part.usage])
        for step in [_delegation(top, part)] if is_agent and not is_outer else part.steps:
            _insert(stub, step)


def _trees(records: list[Record]) -> list[list[Record]]:
    """The records under each one whose parent is not among them, with that one first."""
    trees: dict[tuple[str, str], list[Record]] = {}
    for trace_id, members in by_trace(sorted(records, key=lambda r: (r.start, r.span_id))).items():
        ids = {record.span_id for record in members}
        ancestry = Ancestry(
            Record(r.kind, trace_id, r.span_id, r.parent_id if r.parent_id in ids else None) for r in members
        )
        for record in members:
            top = ancestry.climb(record.span_id)[1]
            tree = trees.setdefault((trace_id, top), [])
            tree.insert(0 if record.span_id == top else len(tree), record)
    return list(trees.values())


def _is_around(record: Record, stub: Trajectory) -> bool:
    began = date_of(record.start)
    is_earlier = began is not None and stub.started_at is not None and began <= stub.started_at
    return not record.subrun_id and (record.kind == "run" or record.parent_id is None or is_earlier)


def _take_ending(stub: Trajectory, record: Record) -> None:
    if (stop := record.ending) and stop.reason != "goal_achieved":
        source = "declared" if stop.declared else "inferred"
        stub.termination = Termination.model_validate(
            {"reason": stop.reason, "cause": stop.cause, "source": source}
        )
        for attempt in stub.attempts[-1:]:
            attempt.termination = stub.termination


def _plain(record: Record) -> Record:
    """The record as a framework would give it, since the attempt and sub-run that it names are gone."""
    kind = "agent" if record.kind == "run" else record.kind
    return replace(record, kind=kind, late=False, attempt_id=None, subrun_id=None)


def _delegation(top: Record, run: Trajectory) -> DelegationStep:
    run.subrun_id, run.sampled_out = top.subrun_id or top.span_id, True
    return DelegationStep(
        id=top.span_id,
        started_at=run.started_at,
        ended_at=run.ended_at,
        trace_id=top.trace_id,
        span_id=top.span_id,
        status="failed" if run.termination and run.termination.reason == "error" else "ok",
        run=run,
    )


def _insert(stub: Trajectory, step: Step) -> None:
    """Put a step in its place in time, or in that of the call that was known only by its request."""
    step.attempt = max(len(stub.attempts), 1)
    call_id = step.action.call_id if step.kind == "tool" else None
    for position, other in enumerate(stub.steps):
        if call_id and other.kind == "tool" and other.action.call_id == call_id and not other.span_id:
            stub.steps[position] = step.model_copy(update={"requested_by": other.requested_by})
            return
    starts = (other.started_at for other in stub.steps)
    later = (n for n, start in enumerate(starts) if start and step.started_at and start > step.started_at)
    stub.steps.insert(next(later, len(stub.steps)), step)
