"""Reads a resumed run's earlier attempts from the store, for their spending, budget and last span."""

from __future__ import annotations

import time
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from opentelemetry.trace import SpanContext

from otel_trajectory.errors import ConfigurationError, RunNotFound
from otel_trajectory.folding.meter import Account, Spent
from otel_trajectory.ingest.pipeline import Pipeline
from otel_trajectory.model.record import Record
from otel_trajectory.recording.runtime.writer import Destination
from otel_trajectory.settings import Settings
from otel_trajectory.store.database import connect

if TYPE_CHECKING:
    from otel_trajectory.model.trajectory import Trajectory


@dataclass(slots=True)
class PriorAttempts:
    """A run's records from a store of our own, or its trajectory from a server. With neither, it is new."""

    run_id: str
    records: list[Record] = field(default_factory=list)
    trajectory: Trajectory | None = None

    @classmethod
    def look_up(cls, run_id: str, destination: Destination) -> PriorAttempts | None:
        """Read the run, on the writer's thread. `None` if this process cannot read the store."""
        if isinstance(sink := destination.sink(), Pipeline):
            return cls(run_id, sink.store.records(run_id))
        if not destination.may_be_readable:
            return None
        try:
            with connect(destination.settings) as store:
                store.summary(run_id)  # most runs are new, and this finds that out with no heavy import
                return cls(run_id, trajectory=store.get(run_id))
        except RunNotFound:
            return cls(run_id)
        except ConfigurationError:  # a Collector, or a token that may only write
            destination.may_be_readable = False
            return None

    def fold(self, settings: Settings, own_attempt_id: str) -> None:
        """Fold the records. The first fold in a process is slow, so it is kept off the writer's thread."""
        # A store that answered late may already hold some of the attempt that asked.
        if records := [record for record in self.records if record.attempt_id != own_attempt_id]:
            from otel_trajectory.folding.fold import fold_records  # imports pydantic

            self.trajectory = fold_records(self.run_id, records, now=time.time_ns(), settings=settings)
            self.records = []

    def last_span(self) -> SpanContext | None:
        """The span of the latest attempt, to which the next one links."""
        last = self.trajectory.attempts[-1] if self.trajectory and self.trajectory.attempts else None
        if last is None or not last.span_id or not last.trace_ids:
            return None
        return SpanContext(int(last.trace_ids[0], 16), int(last.span_id, 16), is_remote=True)

    def account(self) -> Account:
        """What the earlier attempts spent, and the budget that they last declared."""
        run = self.trajectory
        if run is None:
            return Account(Spent())
        from otel_trajectory.analysis.calls import counts_as_step  # imports pydantic

        steps, usage = sum(map(counts_as_step, run.walk())), run.usage
        tokens = usage.input_tokens or 0, usage.output_tokens or 0
        return Account(Spent(steps, *tokens, usage.cost_usd, run.working_seconds or 0.0), run.goal.budget)
