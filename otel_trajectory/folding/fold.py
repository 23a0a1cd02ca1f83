"""The fold: a pure function from a set of records, and the time, to a trajectory."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from otel_trajectory.folding import gaps
from otel_trajectory.folding.attempts import attempts_of
from otel_trajectory.folding.frames import frame
from otel_trajectory.folding.frozen import thaw
from otel_trajectory.folding.gathering import Gathered, apply_labels, gather
from otel_trajectory.folding.nesting import TOO_DEEP, limit_nesting
from otel_trajectory.folding.runs import RunBuilder
from otel_trajectory.folding.tree import arrange
from otel_trajectory.folding.twins import merge_twins
from otel_trajectory.model.pseudonym import PSEUDONYM
from otel_trajectory.model.record import Record
from otel_trajectory.model.trajectory import Trajectory
from otel_trajectory.settings import Settings


def fold_records(
    run_id: str, records: Iterable[Record], *, now: int, settings: Settings
) -> Trajectory | None:
    """The trajectory of one run's records, or `None` if there is no agent in them.

    The records may come in any order, with repeats and with some missing, and are not changed. `now`, in
    nanoseconds since the epoch, tells a run that is going on from one that was abandoned.
    """
    gathered = gather(records)
    run = _fold_spans(run_id, gathered, now, settings)
    if gathered.frozen is not None:
        run = thaw(gathered.frozen, run)
    if run is not None:
        run.revision += gathered.count
        run.labels = apply_labels(run.labels, gathered.labels)
        kinds = Counter(found["kind"] for token in gathered.pseudonyms if (found := PSEUDONYM.match(token)))
        run.redactions = dict(sorted((kinds | Counter(run.redactions)).items()))
    return run


def _fold_spans(run_id: str, gathered: Gathered, now: int, settings: Settings) -> Trajectory | None:
    if all(node.kind == "skeleton" for node in gathered.nodes.values()):
        return None
    nodes = arrange(gathered.nodes)
    merge_twins(nodes)
    attempts = attempts_of(frame(nodes))
    if not attempts:
        return None
    run, *subruns = RunBuilder(run_id, settings, now).build(attempts)
    missing = gaps.Gaps()
    for each in (run, *subruns):
        missing.include(each.gaps)
    # A recorder that cannot read the store says so on every attempt, but nothing is spent before the first.
    first = set(attempts[0].notes)
    for node in nodes:
        for gap in node.record.gaps if node.record.kind in ("gap", "skeleton") else ():
            if gap[0] != "budget_unknown" or node not in first:
                missing.add(gap)
    if run.goal.task is None:
        missing.add(gaps.NO_GOAL)
    if lifted := limit_nesting(run):
        missing.add(TOO_DEEP, *lifted)
    run.gaps = missing.listed()
    if not (attempts[0].heads or attempts[0].end):  # only events have arrived, from outside any attempt
        run.attempts, run.termination = [], None
    return run
