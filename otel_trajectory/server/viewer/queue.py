"""The review queue: which runs of a filter to show a reviewer, and in what order."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from heapq import nsmallest
from itertools import chain, count, takewhile

from cachetools import TTLCache
from msgspec.structs import replace
from starlette.datastructures import QueryParams

from otel_trajectory.judging.agreement import agreement_in
from otel_trajectory.model.json_values import digest
from otel_trajectory.model.labels import OUTCOME
from otel_trajectory.model.query import RunSummary
from otel_trajectory.server.access import SESSION_SECONDS
from otel_trajectory.server.api import run_filter
from otel_trajectory.storage.tables import batched
from otel_trajectory.store.database import DatabaseStore

MAX_RUNS = 2000  # the newest of a filter that have no review
RANDOM_EVERY = 5
CLAIM_SECONDS = 300
QUEUE_FIELDS = ("began", "disagree", "against")
_MAX_QUEUES = 64
_RUNS_PER_READ = 32


@dataclass(frozen=True)
class Queue:
    """The runs that awaited review when the queue was opened. Their order stays as they are labelled."""

    order: list[str]
    shuffled: list[str]
    """Reviewed runs are in this too, so that any start of it is a random sample of the filter."""
    is_second_look: bool = False
    """Its runs have labels already, as when a check disagrees with them."""
    is_cut: bool = False


class Queues:
    """The open queues of a server, each named by a query string. One that is not known is made anew."""

    def __init__(self, store: DatabaseStore) -> None:
        self._store, self._lock = store, threading.Lock()
        self._queues: TTLCache[str, Queue] = TTLCache(_MAX_QUEUES, SESSION_SECONDS)
        self._claims: TTLCache[str | None, str] = TTLCache(MAX_RUNS, CLAIM_SECONDS)  # by reviewer

    def get(self, name: str) -> Queue:
        with self._lock:
            queue = self._queues.get(name)
        if queue is None:
            queue = self._build(QueryParams(name))
            with self._lock:
                self._queues[name] = queue
        return queue

    def next_run(self, queue: Queue, after: str | None, reviewer: str | None) -> str | None:
        """The next run that nobody has reviewed meanwhile, and that no other reviewer has open."""
        start = queue.order.index(after) + 1 if after in queue.order else 0
        for run in self._summaries(queue.order[start:]):
            with self._lock:
                self._claims.pop(reviewer, None)
                if (queue.is_second_look or not run.reviewed) and run.run_id not in self._claims.values():
                    self._claims[reviewer] = run.run_id
                    return run.run_id
        with self._lock:
            self._claims.pop(reviewer, None)
        return None

    def unreviewed(self, queue: Queue) -> int:
        return sum(not run.reviewed for run in self._summaries(queue.order))

    def sample(self, queue: Queue) -> tuple[int, int]:
        """How many runs of the random sample were found wrong, and its size.

        It ends at the first run with no review. Those reviewed for being suspicious would bias the rest.
        """
        runs = list(takewhile(lambda run: run.reviewed, self._summaries(queue.shuffled)))
        return sum(OUTCOME in map(str.lower, run.bad_labels) for run in runs), len(runs)

    def _build(self, fields: QueryParams) -> Queue:
        store, among = self._store, run_filter(fields, ignore=QUEUE_FIELDS)
        if check := fields.get("disagree"):
            rows = agreement_in(store, fields.get("against", OUTCOME), among)
            run_ids = [id_ for row in rows if row.check == check for id_ in row.false_alarms + row.missed]
            return Queue(run_ids, [], is_second_look=True)
        if among.reviewed:
            return Queue(
                [run.run_id for run in store.summaries(among, limit=MAX_RUNS)], [], is_second_look=True
            )
        newest = list(store.summaries(replace(among, reviewed=False), limit=MAX_RUNS))
        if is_cut := len(newest) == MAX_RUNS:
            among = replace(among, since=newest[-1].started_at)
        waiting = sorted((run.run_id for run in newest if run.termination != "running"), key=digest)
        reviewed = (run.run_id for run in store.summaries(replace(among, reviewed=True)))
        shuffled = nsmallest(MAX_RUNS, chain(waiting, reviewed), key=digest)
        ranked = sorted(self._summaries(waiting, checked=True), key=suspicion, reverse=True)
        return Queue(mixed([run.run_id for run in ranked], waiting), shuffled, is_cut=is_cut)

    def _summaries(self, run_ids: list[str], *, checked: bool = False) -> Iterator[RunSummary]:
        for some in batched(run_ids, _RUNS_PER_READ):
            rows = self._store.indexer.rows(some, checked=checked)
            yield from (rows[run_id].summary for run_id in some if run_id in rows)


def suspicion(run: RunSummary) -> tuple[int, ...]:
    """A key that is greater for a run that is likelier to be wrong, or to have done harm if it is."""
    complaints = len(run.failed_checks or ()) + len(run.bad_labels)
    warnings = sum(verdict == "warn" for verdict in run.verdicts.values())
    return (
        complaints + bool(complaints and run.irreversible),
        warnings,
        not run.succeeded,
        run.irreversible,
        run.retries + run.fallbacks,
        run.steps,
    )


def mixed(ranked: Iterable[str], shuffled: Iterable[str]) -> list[str]:
    """Two orders of the same runs as one, in which every `RANDOM_EVERY`th is from the second."""
    order: dict[str, None] = {}
    sources = iter(ranked), iter(shuffled)
    for place in count(1):
        run_id = next((each for each in sources[place % RANDOM_EVERY == 0] if each not in order), None)
        if run_id is None:
            break
        order[run_id] = None
    return list(order)
