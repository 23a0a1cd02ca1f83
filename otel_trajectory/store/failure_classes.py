"""Puts failed runs in classes by their stated causes. A run keeps its class until a person renames it."""

from __future__ import annotations

from contextlib import suppress

from otel_trajectory.analysis.clustering import assign_classes
from otel_trajectory.errors import RunNotFound, TrajectoryError
from otel_trajectory.model.query import UNCLASSIFIED, RunFilter, RunSummary, StatsRow
from otel_trajectory.model.trajectory import FailureClass
from otel_trajectory.store.base import Store

_MAX_CLASSIFIED_AT_ONCE = 2000
_CAUSES_PER_CLASS = 50


def classify_failures(store: Store, classes: list[StatsRow]) -> int:
    """Class the newest runs that have a cause and no class, given the store's totals by failure.

    Returns how many were put in a class. One whose cause is like no other waits for another like it.
    """
    names = [row.group for row in classes if row.group]
    waiting = (
        _with_causes(store, UNCLASSIFIED, _MAX_CLASSIFIED_AT_ONCE)[::-1] if UNCLASSIFIED in names else []
    )
    if not waiting:
        return 0
    known = {name: _with_causes(store, name, _CAUSES_PER_CLASS) for name in names if name != UNCLASSIFIED}
    causes = {name: [run.failure_cause or "" for run in runs] for name, runs in known.items()}
    assigned = assign_classes([run.failure_cause or "" for run in waiting], causes)
    return sum(_put(store, run, name) for run, name in zip(waiting, assigned, strict=True) if name)


def rename_failure_class(store: Store, old: str, new: str) -> int:
    """Rename a class, or merge it into the class that has that name. Returns how many runs moved."""
    if not (new := " ".join(new.split())) or {old, new} & {UNCLASSIFIED, "any"}:
        raise TrajectoryError(f"A class needs a name, and neither {UNCLASSIFIED!r} nor 'any' will do.")
    store.stats("failure")  # which classes the runs that are waiting
    if not (runs := _with_causes(store, old, None)):
        raise TrajectoryError(f"No class of judged or reviewed failures is named {old!r}.")
    return sum(_put(store, run, new) for run in runs)


def _with_causes(store: Store, name: str, limit: int | None) -> list[RunSummary]:
    return [run for run in store.summaries(RunFilter(failure=name), limit=limit) if run.failure_cause]


def _put(store: Store, run: RunSummary, name: str) -> bool:
    with suppress(RunNotFound):  # it was removed meanwhile
        store.annotate(run.run_id, FailureClass(name=name, cause=run.failure_cause or ""))
        return True
    return False
