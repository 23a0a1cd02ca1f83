"""The outbox: the runs that each exporter has yet to receive. An entry outlives restarts until it is sent."""

from __future__ import annotations

import os
import time
from typing import NamedTuple

from otel_trajectory.errors import logger
from otel_trajectory.storage.database import Database
from otel_trajectory.storage.tables import MetricCounts, OutboxEntry, Subscriber, Transaction

SUBSCRIPTION_SECONDS = 30 * 86_400
_RENEW_SECONDS = 86_400


class DueRun(NamedTuple):
    """A run to export, or an erasure to pass on, with all the entries that ask for it."""

    run_id: str
    forgotten: bool
    entries: list[OutboxEntry]


class Outbox:
    """One exporter's part of the outbox, and its counts of what it has sent."""

    def __init__(self, database: Database, exporter: str) -> None:
        self._database, self._exporter = database, exporter

    def subscribe(self) -> None:
        """Have every process queue changes for the exporter from now on. Repeat it, or it lapses."""
        known = self._database.find(Subscriber, exporter=self._exporter)
        if not known or time.time() - known[0].seen_at > _RENEW_SECONDS:
            self._database.put(Subscriber(self._exporter, time.time()))

    def due(self, limit: int) -> list[DueRun]:
        """The oldest entries. A run that changed several times is given once, at its latest place."""
        runs: dict[tuple[str, bool], list[OutboxEntry]] = {}
        for entry in self._database.find(OutboxEntry, exporter=self._exporter, limit=limit):
            key = entry.run_id, bool(entry.forgotten)
            runs[key] = [*runs.pop(key, ()), entry]
        return [DueRun(*key, entries) for key, entries in runs.items()]

    def acknowledge(self, *sent: DueRun) -> None:
        self._database.delete(*(entry for run in sent for entry in run.entries))

    def rejected(self) -> int:
        """How many events the exporter's receiver has said that it would not take."""
        return self._database.meta(f"rejected {self._exporter}") or 0

    def count_rejected(self, events: int) -> int:
        """Add to `rejected`, and return it. Call it with the exporter's lease held."""
        self._database.set_meta(f"rejected {self._exporter}", total := self.rejected() + events)
        return total

    def counted(self, run_id: str) -> MetricCounts:
        """What exported metrics have already counted of a run."""
        return next(iter(self._database.find(MetricCounts, run_id=run_id)), MetricCounts(run_id))

    def save_counted(self, counts: MetricCounts) -> None:
        self._database.put(counts)
        if not self._database.summaries.rows([counts.run_id]):  # it was removed while being exported
            self._database.delete(counts)


def enqueue(
    database: Database, transaction: Transaction, run_ids: list[str], *, forgotten: bool = False
) -> None:
    """Queue these runs for every exporter, in the same transaction as the change itself."""
    for subscriber in database.find(Subscriber) if run_ids else ():
        for run_id in run_ids:
            entry_id = f"{time.time_ns():020}{os.urandom(4).hex()}"
            transaction.put(OutboxEntry(subscriber.exporter, entry_id, run_id, forgotten))


def drop_lapsed_subscribers(database: Database, now: float) -> None:
    """Stop queueing for exporters that are no longer configured anywhere."""
    for subscriber in database.find(Subscriber):
        if now - subscriber.seen_at > SUBSCRIPTION_SECONDS:
            missed = database.find(OutboxEntry, exporter=subscriber.exporter)
            database.delete(subscriber, *missed)
            logger.warning(
                "The exporter %s was not seen for 30 days. It missed %d updates.",
                subscriber.exporter,
                len(missed),
            )
