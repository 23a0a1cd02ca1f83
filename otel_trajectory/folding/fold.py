"""The fold: a pure function from a set of records, and the time, to a trajectory."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from otel_trajectory.folding import gaps
from otel_trajectory.folding.annotations import annotate
from otel_trajectory.folding.builder import RunBuilder
from otel_trajectory.folding.late import add_late_spans
from otel_trajectory.folding.timeline import working_seconds
from otel_trajectory.folding.tree.attempts import attempts_in
from otel_trajectory.folding.tree.collect import Collected, collect
from otel_trajectory.folding.tree.copies import separate_copies
from otel_trajectory.folding.tree.parents import arrange
from otel_trajectory.folding.usage import total
from otel_trajectory.model.record import PSEUDONYM, Record
from otel_trajectory.model.trajectory import DelegationStep, Step, Trajectory
from otel_trajectory.settings import Settings

MAX_NESTING = 32
TOO_DEEP = (
    "nesting",
    f"Sub-runs more than {MAX_NESTING} deep are listed after their callers, not inside them.",
)


class Fold:
    """A folded run. What its models were sent is worked out only when asked for, since no list needs it."""

    def __init__(self, without_inputs: Trajectory, input_setters: Sequence[Callable[[], None]] = ()) -> None:
        self.without_inputs, self._input_setters = without_inputs, input_setters

    @property
    def trajectory(self) -> Trajectory:
        """The same object as `without_inputs`, made whole. Threads that do this at once set equal values."""
        for set_inputs in self._input_setters:
            set_inputs()
        self._input_setters = ()
        return self.without_inputs


def fold_records(
    run_id: str, records: Iterable[Record], *, now: int, settings: Settings
) -> Trajectory | None:
    """The trajectory of one run's records, or `None` if there is no agent in them.

    The records may come in any order, with repeats and with some missing, and are not changed. `now`, in
    nanoseconds since the epoch, tells a run that is going on from one that was abandoned.
    """
    return _whole(fold_lazily(run_id, records, now=now, settings=settings))


def fold_lazily(run_id: str, records: Iterable[Record], *, now: int, settings: Settings) -> Fold | None:
    """As `fold_records`, for a caller that may not need the models' inputs."""

    def fold_late(some: list[Record]) -> Trajectory | None:
        return _whole(_fold_spans(run_id, collect(some), now, settings))

    collected = collect(separate_copies(records))
    fold = _fold_spans(run_id, collected, now, settings)
    if collected.frozen is not None:
        stub = _read_stub(collected.frozen)
        add_late_spans(stub, collected.late, fold_late)
        fold = Fold(_restore_stub(stub, _whole(fold)))
    if fold is not None:
        run = fold.without_inputs
        run.revision += collected.count
        if collected.labels:
            annotate(run, collected.labels)
        if collected.pseudonyms:
            found = filter(None, map(PSEUDONYM.match, collected.pseudonyms))
            kinds = Counter(each["kind"] for each in found) | Counter(run.redactions)
            run.redactions = dict(sorted(kinds.items()))
    return fold


def _whole(fold: Fold | None) -> Trajectory | None:
    return fold.trajectory if fold else None


def _fold_spans(run_id: str, collected: Collected, now: int, settings: Settings) -> Fold | None:
    # A fetch of a response only adds to a call in another trace, and a prompt may be a command to the agent.
    sorts = {(node.kind, node.record.partial) for node in collected.nodes.values() if node.kind != "skeleton"}
    if sorts <= {("model", True)} or sorts == {("agent", True)}:
        return None
    nodes = arrange(collected.nodes)
    attempts = attempts_in(nodes)
    if not attempts:
        return None
    builder = RunBuilder(run_id, settings, now)
    run, *subruns = builder.build(attempts)
    missing = gaps.Gaps()
    for each in (run, *subruns):
        missing.include(each.gaps)
    # A recorder that cannot read the store says so on every attempt, but nothing is spent before the first.
    first = set(attempts[0].other_spans)
    for node in nodes:
        for gap in node.record.gaps if node.record.kind in ("gap", "skeleton") else ():
            if gap[0] != "budget_unknown" or node not in first:
                missing.add(gap)
    if run.goal.task is None:
        missing.add(gaps.NO_GOAL)
    if lifted := _limit_nesting(run):
        missing.add(TOO_DEEP, *lifted)
    run.gaps = missing.listed()
    run.usage.cost_partial |= any(gap.kind in gaps.LOST_STEPS for gap in run.gaps)
    if not (attempts[0].agent_spans or attempts[0].end):  # only events have arrived, from outside any attempt
        run.attempts, run.termination = [], None
    return Fold(run, builder.input_setters)


def _limit_nesting(run: Trajectory) -> list[str]:
    """Flatten the sub-runs that lie too deep, and return the ids of the delegations that were moved."""
    level = [run]
    for _ in range(MAX_NESTING - 1):
        level = [step.run for outer in level for step in outer.steps if isinstance(step, DelegationStep)]
    return [step_id for outer in level for step_id in _flatten(outer)]


def _flatten(outer: Trajectory) -> list[str]:
    """List each nested delegation right after its caller, and return the ids of those that were moved."""
    lifted = []
    steps: list[Step] = []
    pending = outer.steps[::-1]
    while pending:
        step = pending.pop()
        steps.append(step)
        if isinstance(step, DelegationStep):
            inner = [each for each in step.run.steps if isinstance(each, DelegationStep)]
            step.run.steps = [each for each in step.run.steps if not isinstance(each, DelegationStep)]
            for each in inner:
                each.attempt = step.attempt
                lifted.append(each.id)
            pending += reversed(inner)
    outer.steps = steps
    return lifted


def _read_stub(record: Record) -> Trajectory:
    read = Trajectory.model_validate_json if isinstance(record.result, str) else Trajectory.model_validate
    return read(record.result)


def _restore_stub(run: Trajectory, later: Trajectory | None) -> Trajectory:
    """The stored trajectory of a sampled-out run, followed by whatever the run has done since."""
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
    run.goal, run.answer = later.goal, later.answer
    run.termination, run.ended_at = later.termination, later.ended_at
    run.working_seconds = working_seconds(run.attempts)
    run.attributes |= later.attributes
    missing = gaps.Gaps()
    missing.include(run.gaps + later.gaps)
    run.gaps = missing.listed()
