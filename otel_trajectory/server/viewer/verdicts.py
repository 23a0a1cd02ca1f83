"""Verdicts for pages. Checking a long run takes longer than a page should, so it need not be waited for."""

from __future__ import annotations

import threading

from otel_trajectory.model.trajectory import Trajectory
from otel_trajectory.model.verdict import Verdict
from otel_trajectory.storage.store import Store

_MOST_STEPS_CHECKED_AT_ONCE = 500
_LONG_RUNS_REMEMBERED = 16


class Verdicts:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._of_long_runs: dict[str, list[Verdict]] = {}
        self._checking = threading.Lock()

    def of(self, run: Trajectory, *, wait: bool) -> list[Verdict] | None:
        """`None` for a long run that has not been checked as it now stands, unless told to `wait`."""
        if sum(1 for _ in run.walk()) <= _MOST_STEPS_CHECKED_AT_ONCE:
            return self._store.verdicts(run)
        version = run.model_dump_json(include={"run_id", "revision", "termination", "sampled_out"})
        if (verdicts := self._of_long_runs.get(version)) is not None or not wait:
            return verdicts
        with self._checking:  # one at a time, so that readers of the same run share the work
            if version not in self._of_long_runs:
                if len(self._of_long_runs) == _LONG_RUNS_REMEMBERED:
                    del self._of_long_runs[next(iter(self._of_long_runs))]
                self._of_long_runs[version] = self._store.verdicts(run)
            return self._of_long_runs[version]
