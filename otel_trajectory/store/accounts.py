"""What a run has spent so far, for the budget of its next attempt."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import astuple, replace

from otel_trajectory.errors import StoreUnavailable
from otel_trajectory.folding.meter import Account, Spent
from otel_trajectory.folding.running_totals import assumed_cost
from otel_trajectory.indexing.lag import MANY_ATTEMPTS
from otel_trajectory.indexing.membership import assign_chunks
from otel_trajectory.model.json_values import digest, to_json
from otel_trajectory.settings import Settings
from otel_trajectory.storage.chunks import unpack
from otel_trajectory.storage.tables import Chunk, StoredAccount

if TYPE_CHECKING:
    from otel_trajectory.model.trajectory import Attempt, Trajectory
    from otel_trajectory.store.database import DatabaseStore


class Accounts:
    """Runs' accounts. Safe to share between threads.

    The store keeps what a run's ended attempts spent once it has `MANY_ATTEMPTS`, and from then on only what
    is new is folded. So an attempt, in whichever process, is no slower to enter than the one before.
    """

    def __init__(self, store: DatabaseStore) -> None:
        self._store, self._database = store, store.database
        self._unsaved: deque[StoredAccount] = deque()

    def of(self, run_id: str) -> Account:
        """The account of a run, by its stored id. That of an unknown run is empty."""
        account = self.read(run_id)()
        self.save()
        return account

    def read(self, run_id: str) -> Callable[[], Account]:
        """Do the reading for `of`, and return the folding, whose first use in a process is slow."""
        database = self._database
        self.save()
        if not database.chunk_keys(run_id):  # a new run, as most are
            return lambda: Account(Spent())
        assign_chunks(database)
        homes = database.chunk_homes_of_run(run_id)
        settings = self._store.indexer.fold_settings()
        prices = digest(to_json(sorted(settings.prices.items())))
        known = StoredAccount(run_id, prices, account=to_json(Account(Spent())))
        for stored in database.find(StoredAccount, run_id=run_id):
            if stored.prices == prices and stored.chunks <= homes.keys():
                known = stored
        new = homes.keys() - known.chunks
        chunks = database.find(Chunk, home={homes[key] for key in new}, key=new)
        return lambda: self._count(known, chunks, settings)

    def save(self) -> None:
        """Store what has been counted. Counting does not, since it runs on an agent's thread."""
        database = self._database
        with suppress(IndexError, StoreUnavailable):
            while counted := self._unsaved.popleft():
                with database.write_lock():
                    transaction = database.begin_derived()
                    if counted.chunks <= database.chunk_homes_of_run(counted.run_id).keys():  # not removed
                        transaction.put(counted)
                    database.commit(transaction)

    def _count(self, known: StoredAccount, chunks: list[Chunk], settings: Settings) -> Account:
        earlier = msgspec.json.decode(known.account, type=Account)
        if (run := _fold(known.run_id, chunks, settings)) is None or not run.attempts:
            return earlier
        whole = _with_run(earlier, run)
        if known.chunks or len(run.attempts) >= MANY_ATTEMPTS:
            # An attempt that was counted in two parts would have a call, and its time, in both.
            unsettled = [each for each in run.attempts if _may_go_on(each, settings)]
            if _awaits_a_result(run):  # the attempt before it shows that such calls do run
                unsettled += run.attempts[-2:]
            trace_ids = {trace_id for each in unsettled for trace_id in each.trace_ids}
            if settled := {chunk.key for chunk in chunks if chunk.trace_id not in trace_ids}:
                rest = _fold(known.run_id, [chunk for chunk in chunks if chunk.key not in settled], settings)
                account = to_json(_without(whole, rest) if rest and rest.attempts else whole)
                self._unsaved.append(known._replace(chunks=known.chunks | settled, account=account))
        return whole


def _awaits_a_result(run: Trajectory) -> bool:
    """Whether the last attempt asked for a call that only the next one's prompt can show to have run."""
    calls = (step for step in run.steps if step.kind == "tool" and step.attempt == len(run.attempts))
    return any(call.span_id is None and call.observation is None for call in calls)


def _without(account: Account, part: Trajectory) -> Account:
    pairs = zip(astuple(account.spent), astuple(_with_run(Account(Spent()), part).spent), strict=True)
    return replace(account, spent=Spent(*(own and own - (other or 0) for own, other in pairs)))


def _may_go_on(attempt: Attempt, settings: Settings) -> bool:
    """One that is taken for abandoned as soon as the next begins may only have overlapped it."""
    if attempt.termination is None or attempt.ended_at is None:
        return True
    silence = time.time() - attempt.ended_at.timestamp()
    return attempt.termination.cause == "abandoned" and silence < settings.abandoned_after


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
