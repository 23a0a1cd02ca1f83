"""Verdicts for pages. Checking a long run takes longer than a page should, so it need not be waited for."""

from __future__ import annotations

from typing import TYPE_CHECKING

from otel_trajectory.storage.store import Store

if TYPE_CHECKING:
    from otel_trajectory.model.trajectory import Trajectory
    from otel_trajectory.model.verdict import Verdict

_MOST_STEPS_CHECKED_AT_ONCE = 500
_LONG_RUNS_REMEMBERED = 16


class Verdicts:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._of_long_runs: dict[str, list[Verdict]] = {}

    def of(self, run: Trajectory, *, wait: bool) -> list[Verdict] | None:
        """`None` for a long run that has not been checked as it now stands, unless told to `wait`."""
        if sum(1 for _ in run.walk()) <= _MOST_STEPS_CHECKED_AT_ONCE:
            return self._store.verdicts(run)
        version = run.model_dump_json(include={"run_id", "revision", "termination", "sampled_out"})
        verdicts = self._of_long_runs.get(version)
        if verdicts is None and wait:
            verdicts = self._store.verdicts(run)
            # Replaced and never changed, as other threads are reading it.
            latest = [*self._of_long_runs.items(), (version, verdicts)]
            self._of_long_runs = dict(latest[-_LONG_RUNS_REMEMBERED:])
        return verdicts
