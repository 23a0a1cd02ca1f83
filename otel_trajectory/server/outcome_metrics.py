"""The outcomes of runs in `/metrics`. They are counted when someone scrapes, so ingest never waits for it."""

from __future__ import annotations

import asyncio
import os
import time
from contextlib import suppress

from prometheus_client import CollectorRegistry, Counter

from otel_trajectory import semconv
from otel_trajectory.errors import ErrorBoundary, StoreUnavailable
from otel_trajectory.exporters.outcomes import COST, METRICS, OutcomeCounter, SeriesLimit
from otel_trajectory.store.database import DatabaseStore

COUNTING_SECONDS = 2  # for each scrape. What is left waits for the next
# A first scrape must not report a store's whole history as news.
MAX_AGE_SECONDS = 86_400
_RUNS_AT_ONCE = 64

_boundary = ErrorBoundary("counting outcomes")


class OutcomeMetrics:
    """Counters under the names that the OTLP metrics get in Prometheus, so that the same rules fit both."""

    def __init__(self, store: DatabaseStore) -> None:
        self.registry = CollectorRegistry()
        self._store, self._limit = store, SeriesLimit()
        self._counting: asyncio.Task[None] | None = None
        # With series of its own for each process, no rule has to guess whether a counter began anew.
        self._process = os.urandom(4).hex()
        metrics = METRICS | {semconv.METRIC_COST: COST}
        self._counters = {
            name: Counter(
                name.replace(".", "_"),
                metric.description,
                ["process", *(key.replace(".", "_") for key in metric.attributes)],
                registry=self.registry,
            )
            for name, metric in metrics.items()
        }
        self._outcomes = OutcomeCounter(store, "scrape", metrics, self._add)

    async def catch_up(self, *, wait: bool) -> None:
        """Count the runs that have changed. What is not waited for shows in the next scrape."""
        if self._counting is None or self._counting.done():
            self._counting = asyncio.create_task(asyncio.to_thread(self._count))
        if wait:
            await asyncio.wait([self._counting], timeout=2 * COUNTING_SECONDS)

    def _count(self) -> None:
        deadline = time.monotonic() + COUNTING_SECONDS
        with _boundary, suppress(StoreUnavailable), self._store.lease("count outcomes") as ours:
            if ours:  # or else another server of this store is counting
                self._store.indexer.refresh_ready(lambda: time.monotonic() < deadline)
                while self._count_some() and time.monotonic() < deadline:
                    pass

    def _count_some(self) -> bool:
        counts, since = self._store.indexer.counts, time.time() - MAX_AGE_SECONDS
        if waiting := counts.waiting(_RUNS_AT_ONCE):
            self._outcomes.count([run.run_id for run in waiting if run.last_seen_at > since])
            counts.acknowledge(waiting)
        return bool(waiting)

    def _add(self, name: str, amount: float, attributes: dict[str, str | None]) -> None:
        known = self._limit.apply(name, attributes)
        self._counters[name].labels(self._process, *(known.get(key, "") for key in attributes)).inc(amount)
