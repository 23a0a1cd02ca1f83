"""The `Store` interface: what every store can do."""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Self

from otel_trajectory.errors import RunNotFound, TrajectoryError
from otel_trajectory.model.query import RunFilter, RunSummary, StatsRow

if TYPE_CHECKING:
    from otel_trajectory.model.comparison import GroupComparison
    from otel_trajectory.model.query import Verdict
    from otel_trajectory.model.tables import TablePage, TableQuery
    from otel_trajectory.model.trajectory import FailureClass, Judgement, Trajectory
    from otel_trajectory.storage.tables import Hold

EVERY_RUN = RunFilter()
PAGE_SIZE = 500
_STEPS_PER_READ = 1000
_STEPS_PER_RUN = 10  # what any run costs, as a number of steps


class Store(ABC):
    """Runs in a folder, in ClickHouse or behind a server. Safe to share between threads."""

    @abstractmethod
    def get(self, run_id: str) -> Trajectory:
        """The run with exactly this id. Raises `RunNotFound`."""

    @abstractmethod
    def resolve(self, prefix: str) -> str:
        """The id that equals `prefix`, or else the only one that starts with it. Raises `RunNotFound`."""

    @abstractmethod
    def summary(self, run_id: str) -> RunSummary:
        """The run's row in a list. Raises `RunNotFound`."""

    @abstractmethod
    def page(
        self, runs: RunFilter = EVERY_RUN, *, limit: int = 50, after: str | None = None
    ) -> list[RunSummary]:
        """Up to `limit` matching runs, newest first, following the summary whose `cursor` is `after`."""

    @abstractmethod
    def stats(self, by: str | Sequence[str] | None = None, runs: RunFilter = EVERY_RUN) -> list[StatsRow]:
        """Totals in one row, or by one or several of `GROUPINGS`, `label.NAME` and the names of attributes.

        Runs that have not had the checks get them first, since a run that fails one is no success.
        """

    @abstractmethod
    def compare(self, a: str, b: str, runs: RunFilter = EVERY_RUN) -> GroupComparison:
        """What differs, by more than chance, between two groups of the matching runs.

        A group is `NAME=VALUE` for a filter or an attribute, or several: `release=v2,since=7d`.
        """

    @abstractmethod
    def table_page(self, query: TableQuery, runs: RunFilter = EVERY_RUN) -> TablePage:
        """Some rows of `runs`, `steps`, `verdicts` or `labels`. `otel_trajectory.table` gives them all."""

    @abstractmethod
    def verdicts(self, run: str | Trajectory) -> list[Verdict]:
        """What each check says about a run, given by its id or as read. Raises `RunNotFound`."""

    @abstractmethod
    def label(
        self,
        run_id: str,
        labels: Mapping[str, Any],
        *,
        good: bool | None = None,
        by: str | None = None,
        comment: str | None = None,
        step: str | int | None = None,
    ) -> None:
        """Give feedback on a run. An author's later value replaces their earlier one; `None` takes it back.

        `good` says whether a value is praise or a complaint, and `step` is a step's number or id.
        """

    @abstractmethod
    def annotate(self, run_id: str, annotation: Judgement | FailureClass) -> None:
        """Keep a judge's verdict, or a failure class, with a run. Raises `RunNotFound`."""

    @abstractmethod
    def hold(self, run_id: str, reason: str = "") -> None:
        """Exempt the run from sampling, expiry and erasure until it is released.

        An earlier hold keeps its reason and date. Another reason is added beside it.
        """

    @abstractmethod
    def holds_on(self, run_id: str) -> list[Hold]:
        """The run's holds, oldest first, each with its `reason` and its time `at`. Raises `RunNotFound`."""

    @abstractmethod
    def release(self, run_id: str) -> None:
        """End all of the run's holds."""

    @abstractmethod
    def close(self) -> None: ...

    def summaries(self, runs: RunFilter = EVERY_RUN, *, limit: int | None = None) -> Iterator[RunSummary]:
        """The summaries of matching runs, newest first, read a page at a time."""
        after, left = None, sys.maxsize if limit is None else limit
        while left > 0 and (page := self.page(runs, limit=min(PAGE_SIZE, left), after=after)):
            yield from page
            after, left = page[-1].cursor, left - len(page)

    def find(
        self, runs: RunFilter | None = None, /, *, limit: int | None = None, **filters: Any
    ) -> Iterator[Trajectory]:
        """Matching runs, newest first, each folded when reached: `find(termination="error", since="1d")`."""
        if runs is not None and filters:
            raise TrajectoryError("Give either a RunFilter or filters by name")
        summaries = self.summaries(RunFilter.parse(filters) if runs is None else runs, limit=limit)
        return (run for run_ids in in_groups(summaries, _STEPS_PER_READ) for run in self.listed_runs(run_ids))

    def listed_runs(self, run_ids: Iterable[str]) -> Iterator[Trajectory]:
        """The runs with these ids, as summaries give them, except any that have been deleted since."""
        for run_id in run_ids:
            with suppress(RunNotFound):
                yield self.get(run_id)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def in_groups(summaries: Iterable[RunSummary], most_steps: int) -> Iterator[list[str]]:
    """The ids of these runs, in groups of about so many steps."""
    group, steps = [], 0
    for summary in summaries:
        group.append(summary.run_id)
        if (steps := steps + summary.steps + _STEPS_PER_RUN) >= most_steps:
            yield group
            group, steps = [], 0
    if group:
        yield group
