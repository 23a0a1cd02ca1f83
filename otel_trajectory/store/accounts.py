"""What a run has spent so far, for the budget of its next attempt."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from cachetools import LRUCache

from otel_trajectory.folding.meter import Account, Spent
from otel_trajectory.folding.running_totals import assumed_cost
from otel_trajectory.settings import Settings
from otel_trajectory.storage.chunks import unpack
from otel_trajectory.storage.tables import Chunk

if TYPE_CHECKING:
    from otel_trajectory.model.trajectory import Trajectory
    from otel_trajectory.store.database import DatabaseStore

MANY_ATTEMPTS = 5
_MAX_KEYS_REMEMBERED = 200_000


class _Counted(NamedTuple):
    keys: set[str]  # of the chunks at the run's home
    account: Account


class Accounts:
    """Runs' accounts. Safe to share between threads.

    A run is folded whole until it has `MANY_ATTEMPTS`, and from then on only for what is new, so that an id
    which is reused by mistake does not make each task slower than the last.
    """

    def __init__(self, store: DatabaseStore) -> None:
        self._store = store
        self._counted: LRUCache[str, _Counted] = LRUCache(_MAX_KEYS_REMEMBERED, lambda known: len(known.keys))
        self._lock = threading.Lock()

    def of(self, run_id: str) -> Account:
        """The account of a run, by its stored id. That of an unknown run is empty."""
        return self.read(run_id)()

    def read(self, run_id: str) -> Callable[[], Account]:
        """Do the reading for `of`, and return the folding, whose first use in a process is slow."""
        store = self._store
        with self._lock:
            known = self._counted.pop(run_id, None)
        if known and known.keys <= (keys := store.database.chunk_keys(run_id)):
            chunks = store.database.find(Chunk, home=run_id, key=keys - known.keys)
        else:
            store.indexer.settle_membership()
            known, chunks = None, dict(store.chunks([run_id]))[run_id]
            keys = {chunk.key for chunk in chunks if chunk.home == run_id}
        settings = store.indexer.fold_settings() if chunks else store.settings

        def count() -> Account:
            account = known.account if known else Account(Spent())
            if (run := _fold(run_id, chunks, settings)) is not None:
                account = _with_run(account, run)
            if (known or (run and len(run.attempts) >= MANY_ATTEMPTS)) and len(keys) <= _MAX_KEYS_REMEMBERED:
                with self._lock:
                    self._counted[run_id] = _Counted(keys, account)
            return account

        return count


def _fold(run_id: str, chunks: list[Chunk], settings: Settings) -> Trajectory | None:
    if not chunks:
        return None
    from otel_trajectory.folding.fold import fold_records  # it imports pydantic

    return fold_records(run_id, unpack(chunks), now=time.time_ns(), settings=settings)


def _with_run(earlier: Account, run: Trajectory) -> Account:
    from otel_trajectory.analysis.calls import counts_as_step  # it imports pydantic

    before, usage, last = earlier.spent, run.usage, run.attempts[-1]
    unpriced = [s.usage for s in run.walk() if s.kind == "model" and s.usage.cost_usd is None]
    spent = Spent(
        before.steps + sum(map(counts_as_step, run.walk())),
        before.input_tokens + (usage.input_tokens or 0),
        before.output_tokens + (usage.output_tokens or 0),
        before.cost_usd if usage.cost_usd is None else (before.cost_usd or 0.0) + usage.cost_usd,
        before.seconds + (run.working_seconds or 0.0),
        before.assumed_usd + sum(assumed_cost(call.input_tokens, call.output_tokens) for call in unpriced),
    )
    last_span = (last.trace_ids[0], last.span_id) if last.trace_ids and last.span_id else earlier.last_span
    return Account(spent, run.goal.budget or earlier.budget, last_span)
