"""What metrics have counted of each run's outcome, and which runs `/metrics` has yet to look at."""

from __future__ import annotations

import msgspec

from otel_trajectory.model.json_values import to_json
from otel_trajectory.storage.database import Database
from otel_trajectory.storage.tables import CountedOutcome, Transaction, WaitingRun

Series = tuple[str, tuple[str, ...]]
"""A metric's name and the values of its attributes. One that is not known is empty."""


class OutcomeCounts:
    def __init__(self, database: Database) -> None:
        self._database = database

    def replace(self, consumer: str, current: dict[str, dict[Series, float]]) -> list[tuple[Series, float]]:
        """Note what these runs now add to each series, and return how that differs from before."""
        database, transaction = self._database, Transaction()
        changes: list[tuple[Series, float]] = []
        with database.write_lock():
            stored = database.find(CountedOutcome, consumer=consumer, run_id=current)
            counted = {row.run_id: row.series for row in stored}
            for run_id in database.summaries.rows(list(current)):  # some may have been removed meanwhile
                now = current[run_id]
                before = dict(msgspec.json.decode(counted.get(run_id, "[]"), type=list[tuple[Series, float]]))
                if now != before:
                    transaction.put(CountedOutcome(run_id, consumer, to_json(list(now.items()))))
                    changes += [(each, now.get(each, 0) - before.get(each, 0)) for each in before | now]
            database.commit(transaction)
        return changes

    def waiting(self, limit: int) -> list[WaitingRun]:
        return self._database.find(WaitingRun, state="uncounted", limit=limit)

    def acknowledge(self, counted: list[WaitingRun]) -> None:
        """A run that changed again meanwhile has another time, and stays."""
        with self._database.write_lock():
            again = self._database.find(WaitingRun, state="uncounted", run_id=[run.run_id for run in counted])
            self._database.delete(*set(counted).intersection(again))
