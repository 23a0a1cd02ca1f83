"""Asks a store what it has, so that a file adds no run that is there already in another form."""

from __future__ import annotations

from collections.abc import Callable
from datetime import datetime, timedelta
from functools import lru_cache
from typing import TYPE_CHECKING, TypeVar

from otel_trajectory import semconv
from otel_trajectory.errors import ConfigurationError, RunNotFound
from otel_trajectory.model.query import EPOCH, RunFilter, encodable
from otel_trajectory.model.record import Record
from otel_trajectory.model.span import UNTIMED_BEFORE, Batch
from otel_trajectory.store.base import Store
from otel_trajectory.store.database import DatabaseStore

if TYPE_CHECKING:
    from otel_trajectory.model.trajectory import Trajectory

T = TypeVar("T")
_LIVE_DELAY = timedelta(seconds=5)  # an agent writes a prompt to its file before its telemetry tells of it
_MAX_PROMPTS = 1000


class StoredRuns:
    """Tells what the store has, for as long as it answers: a Collector or a write token cannot."""

    def __init__(self, store: Store) -> None:
        self._store: Store | None = store

    def has_run(self, run_id: str) -> bool:
        return self.ask(lambda store: store.summary(run_id)) is not None

    def among(self, run_ids: list[str]) -> set[str]:
        """Those of these ids for which `has_run` holds. A database is asked about all of them at once."""
        if not isinstance(store := self._store, DatabaseStore):
            return set(filter(self.has_run, run_ids))
        forms = {run_id: {encodable(run_id), *store.redactor.run_id_forms(run_id)} for run_id in run_ids}
        store.indexer.settle_runs(every_form := list(set().union(*forms.values())))
        found = store.indexer.rows(every_form).keys()
        return {run_id for run_id in run_ids if found & forms[run_id]}

    def has_trace(self, run_id: str, trace_id: str) -> bool:
        run = self.ask(lambda store: store.get(run_id))
        return run is not None and any(trace_id in each.trace_ids for each in run.attempts)

    def in_stored_reading(self, batch: Batch, plain: Trajectory) -> Batch:
        """A log's batch, or its `plain` reading if that is how the store has it. The two do not merge."""
        from otel_trajectory.importers.to_records import to_records  # loads pydantic

        if not self.has_run(plain.run_id) or not (run := self.ask(lambda store: store.get(plain.run_id))):
            return batch
        records = to_records(plain)
        only_plain = {each.span_id for each in records} - {each.span_id for each in batch.records}
        return Batch(records=records) if any(step.span_id in only_plain for step in run.steps) else batch

    def ask(self, question: Callable[[Store], T]) -> T | None:
        try:
            return None if self._store is None else question(self._store)
        except RunNotFound:
            return None
        except ConfigurationError:
            self._store = None
            return None


class LivePrompts:
    """Leaves out of agents' files the prompts that the store has from their telemetry.

    The two share no id but the conversation's, so a prompt is known by when it began.
    """

    def __init__(self, stored: StoredRuns) -> None:
        self.count = 0
        self._stored = stored
        self._left_out: set[str] = set()  # traces
        self._runs_of = lru_cache(16)(self._find_runs)
        self._is_live = lru_cache(16)(self._has_live_steps)

    def without_them(self, batch: Batch) -> Batch:
        for record in batch.records:
            if record.kind == "start" and record.trace_id not in self._left_out and self._came_live(record):
                self._left_out.add(record.trace_id)
                self.count += record.run_id is not None
        if not self._left_out:
            return batch
        # A span here is the place of a sub-agent, under the call to which it links.
        self._left_out.update(
            s.trace_id for s in batch.spans for to in s.links if to.trace_id in self._left_out
        )
        spans = [span for span in batch.spans if span.trace_id not in self._left_out]
        return Batch(spans, records=[r for r in batch.records if r.trace_id not in self._left_out])

    def _came_live(self, start: Record) -> bool:
        if start.conversation_id is None or start.start < UNTIMED_BEFORE:
            return False
        runs, began = (
            self._runs_of(start.conversation_id),
            EPOCH + timedelta(microseconds=start.start // 1000),
        )
        return start.run_id not in runs and any(
            since <= began <= until and self._is_live(run_id) for run_id, (since, until) in runs.items()
        )

    def _find_runs(self, conversation_id: str) -> dict[str, tuple[datetime, datetime]]:
        runs = RunFilter(conversation=conversation_id)
        found = self._stored.ask(lambda store: store.page(runs, limit=_MAX_PROMPTS)) or []
        return {run.run_id: (run.started_at - _LIVE_DELAY, run.last_seen_at) for run in found}

    def _has_live_steps(self, run_id: str) -> bool:
        run = self._stored.ask(lambda store: store.get(run_id))
        return run is not None and any(set(step.sources) - {semconv.SCOPE} for step in run.steps)
