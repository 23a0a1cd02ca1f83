"""Arranges two groups' runs in blocks, within which only chance decides what falls in which group.

A conversation is one trial, since its turns depend on each other. Then, for each task:

- One that both groups did is a pair: the mean of its trials in one group, and in the other.
- One that is a large part of all trials is a block of its own. Such tasks are too few to be taken as a sample
  of tasks, so their trials are compared, and each only with trials of the same task.
- One that only one group did counts once, by its mean, in the block of all the rest.
"""

from __future__ import annotations

from array import array
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import filterfalse

from otel_trajectory.model.comparison import RunMetrics

Values = dict[str, float]
IsCount = Callable[[str], bool]
"""Whether a metric is zero for a run that lacks it. Otherwise it is unknown."""

MAX_TASKS_BY_TRIAL = 20
_TRIALS_PER_PACKING = 256
_MIN_TRIALS = 3  # on each side, to show how much a task's trials vary
# Runs may have lost their task because of how they ended, and those that kept it are then no fair sample.
_MIN_SHARE_WITH_TASK = 0.98


class Side:
    """The values of each metric in one group's part of a block. Counts of zero may be left out."""

    def __init__(self) -> None:
        self.size = 0
        self.newest: defaultdict[str, list[float]] = defaultdict(list)
        self._columns: defaultdict[str, array[float]] = defaultdict(lambda: array("d"))

    def add(self, values: Values) -> None:
        newest = self.newest
        for key, value in values.items():
            newest[key].append(value)
        self.count_one()

    def count_one(self) -> None:
        """Count a trial whose values were put in `newest`."""
        self.size += 1
        if not self.size % _TRIALS_PER_PACKING:
            self.columns()

    def columns(self) -> Mapping[str, array[float]]:
        """Values that lie together make each pass much faster, and they pack fastest while in the cache."""
        while self.newest:
            key, values = self.newest.popitem()
            self._columns[key].fromlist(values)
        return self._columns


@dataclass
class Block:
    """Two samples or, with a `pair_weight`, pairs whose values stand at the same positions."""

    a: Side = field(default_factory=Side)
    b: Side = field(default_factory=Side)
    pair_weight: float | None = None
    inflation: float = 1.0  # of the variance, where the smaller side's values are means of fewer trials


class Layout:
    """The blocks of a comparison, and what should be said about them."""

    def __init__(self, a: Sequence[RunMetrics], b: Sequence[RunMetrics], is_count: IsCount) -> None:
        self._is_count, self._rest = is_count, Block()
        self._pairs: dict[float, Block] = {}
        self.blocks = [self._rest]
        self.paired_tasks = self.tasks_by_trial = 0
        has_tasks = all(
            sum(run.task is not None for run in runs) >= _MIN_SHARE_WITH_TASK * len(runs) for runs in (a, b)
        )
        tasks_a, tasks_b = (self._trials_by_task(runs, has_tasks) for runs in (a, b))
        trials = sum(map(len, tasks_a.values())) + sum(map(len, tasks_b.values()))
        for task in [task for task in tasks_a if task in tasks_b]:
            self._add_shared(tasks_a.pop(task), tasks_b.pop(task), trials)
        self.unshared_tasks = len(tasks_a), len(tasks_b)
        for side, tasks in ((self._rest.a, tasks_a), (self._rest.b, tasks_b)):
            for some in tasks.values():
                side.add(self._mean(some))
        if tasks_a and tasks_b:
            (m, noise_a), (n, noise_b) = (
                (len(tasks), sum(1 / len(some) for some in tasks.values())) for tasks in (tasks_a, tasks_b)
            )
            self._rest.inflation = max((noise_a * n / m + noise_b * m / n) / (noise_a + noise_b), 1)

    def _trials_by_task(self, runs: Sequence[RunMetrics], has_tasks: bool) -> dict[Hashable, list[Values]]:
        def task_of(run: RunMetrics) -> str:
            return (has_tasks and run.task) or run.run_id

        tasks: dict[Hashable, list[Values]] = defaultdict(list)
        conversations: dict[str, list[RunMetrics]] = defaultdict(list)
        for run in runs:
            if run.conversation is None:
                tasks[task_of(run)].append(run.values)
            else:
                conversations[run.conversation].append(run)
        for turns in conversations.values():
            task = task_of(turns[0]) if len(turns) == 1 else frozenset(map(task_of, turns))
            tasks[task].append(self._mean([run.values for run in turns]))
        return tasks

    def _mean(self, trials: list[Values]) -> Values:
        if len(trials) == 1:
            return trials[0]
        columns = defaultdict(list)
        for values in trials:
            for key, value in values.items():
                columns[key].append(value)
        return {
            key: sum(column) / (len(trials) if self._is_count(key) else len(column))
            for key, column in columns.items()
        }

    def _add_shared(self, a: list[Values], b: list[Values], all_trials: int) -> None:
        self.paired_tasks += 1
        if min(len(a), len(b)) >= _MIN_TRIALS and (len(a) + len(b)) * MAX_TASKS_BY_TRIAL > all_trials:
            self.tasks_by_trial += 1
            self.blocks.append(block := Block())
            for side, trials in ((block.a, a), (block.b, b)):
                for values in trials:
                    side.add(values)
            return
        weight = len(a) * len(b) / (len(a) + len(b))
        if weight not in self._pairs:
            self._pairs[weight] = Block(pair_weight=weight)
            self.blocks.append(self._pairs[weight])
        self._add_pair(self._pairs[weight], self._mean(a), self._mean(b))

    def _add_pair(self, block: Block, a: Values, b: Values) -> None:
        """A value that is known of only one of the two, such as a judge's verdict, joins the rest."""
        columns_a, columns_b, is_count = block.a.newest, block.b.newest, self._is_count
        for key, value in a.items():
            if (other := b.get(key)) is not None or is_count(key):
                columns_a[key].append(value)
                columns_b[key].append(other or 0.0)
            else:
                self._rest.a.newest[key].append(value)
        for key in filterfalse(a.__contains__, b):
            if is_count(key):
                columns_a[key].append(0.0)
                columns_b[key].append(b[key])
            else:
                self._rest.b.newest[key].append(b[key])
        block.a.count_one()
        block.b.count_one()
