"""Running the trials of an eval set side by side, and what each case's results come to."""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from math import comb
from typing import Literal

from otel_trajectory.replaying.evaluation import CaseResult, Trial

Change = Literal["better", "worse", "still failing", "still passing", "stale", "unclear"]

_SIGNIFICANCE = 0.05


@dataclass(frozen=True)
class Tally:
    """The results of one case."""

    results: list[CaseResult]

    @property
    def passes(self) -> int:
        return sum(not result.problems for result in self.results)

    @property
    def shown(self) -> CaseResult:
        """The first that failed, if any did. The case passes only if this one does."""
        return next((result for result in self.results if result.problems), self.results[0])

    @property
    def change(self) -> Change:
        """Of several results, more must differ from the recording than a fair coin plausibly would."""
        total, failed_before = len(self.results), self.shown.failed_before
        if self.shown.is_stale:
            return "stale"
        changed = self.passes if failed_before else total - self.passes
        if not changed:
            return "still failing" if failed_before else "still passing"
        by_chance = sum(comb(total, each) for each in range(changed, total + 1)) / 2**total
        if total > 1 and by_chance >= _SIGNIFICANCE:
            return "unclear"
        return "better" if failed_before else "worse"


def run_trials(trials: list[Trial], repeat: int, jobs: int) -> Iterator[Tally]:
    """A tally for each `repeat` trials in turn. With no live model to wait for, all run on this thread."""
    has_waits = sum(trial.needs_live_model for trial in trials) > 1
    pool = ThreadPoolExecutor(jobs, thread_name_prefix="otel-trajectory replay")
    try:
        results = pool.map(Trial.run, trials) if jobs > 1 and has_waits else map(Trial.run, trials)
        while batch := list(islice(results, repeat)):
            yield Tally(batch)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
