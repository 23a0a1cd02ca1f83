"""A sampled-out run keeps its shape in one record, and may yet be labelled or resumed."""

from __future__ import annotations

from otel_trajectory.folding.gaps import Gaps
from otel_trajectory.folding.times import working_seconds
from otel_trajectory.folding.usage import total
from otel_trajectory.model.record import Record
from otel_trajectory.model.trajectory import Trajectory


def thaw(record: Record, later: Trajectory | None) -> Trajectory:
    """The frozen trajectory, followed by whatever the run has done since."""
    stored = record.result
    run = (
        Trajectory.model_validate_json(stored)
        if isinstance(stored, str)
        else Trajectory.model_validate(stored)
    )
    if later is None:
        return run
    before = len(run.attempts)
    is_attempt = bool(later.attempts)
    for step in later.steps:
        step.attempt = step.attempt + before if is_attempt else before
    run.steps += later.steps
    run.usage = total([run.usage, later.usage])
    if is_attempt:
        _add_attempts(run, later)
    return run


def _add_attempts(run: Trajectory, later: Trajectory) -> None:
    before = len(run.attempts)
    for attempt in later.attempts:
        attempt.number += before
        attempt.overlaps = [number + before for number in attempt.overlaps]
    run.attempts += later.attempts
    run.goal, run.answer, run.termination, run.ended_at = (
        later.goal,
        later.answer,
        later.termination,
        later.ended_at,
    )
    run.working_seconds = working_seconds(run.attempts)
    run.attributes |= later.attributes
    gaps = Gaps()
    gaps.include(run.gaps + later.gaps)
    run.gaps = gaps.listed()
