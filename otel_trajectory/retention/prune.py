"""Applies the retention policy: samples out successes, and deletes what has been kept long enough.

A whole conversation is sampled by a hash of its id, and any other run by a hash of its own. So every process
decides alike, and raising the share only adds runs. A conversation's grace runs from its latest turn. A run
that is still going is never pruned. Logs and labels whose run never came are kept as long as failures are.

A run is not sampled while the parent of one of its spans has not arrived, and could still say that it failed.
Nothing is owed above this library's own spans, an agent's span that has a `run.id`, or a server span. So if a
Collector drops the spans above the agents, give them a `run.id`, or their runs stay whole.

A sampled-out run keeps its attempts, steps, statuses, times, ids, names, error types, termination, usage,
attributes and labels. It loses every message, argument, observation and tool description, and who gave an
approval. A later label or span is added, and corrects the totals, but brings no content back. A later attempt
is kept whole.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from functools import lru_cache, partial
from typing import Literal

import msgspec

from otel_trajectory.model.query import EPOCH
from otel_trajectory.progress import tracked
from otel_trajectory.retention.policy import (
    Policy,
    is_plain_success,
    load_policy,
    plain_conversation_arrived_at,
    stub_of,
)
from otel_trajectory.storage.tables import Deletion, SummaryRow, batched
from otel_trajectory.store.database import DatabaseStore
from otel_trajectory.store.removal import Removal

PruneAction = Literal["sampled out", "expired"]
_RUNS_PER_STEP = 64
_CONVERSATIONS_REMEMBERED = 10_000


def prune(
    store: DatabaseStore, *, now: datetime | None = None, dry_run: bool = False
) -> dict[str, PruneAction] | None:
    """What was done, or would be, to each run that the policy touches. `None` if another worker is pruning.

    A run that changes or is put on hold while it is being looked at is left for the next time.
    """
    if (policy := load_policy(store)) is None:
        return {}
    if dry_run:
        return preview(store, policy, now=now)
    with store.lease("prune") as won:
        if not won:
            return None
        _expire_strays(store, policy, now or datetime.now(UTC))
        return _apply(store, _removals(store, policy, now))


def preview(store: DatabaseStore, policy: Policy, *, now: datetime | None = None) -> dict[str, PruneAction]:
    """What `policy` would do now, whether or not it is the one in force."""
    return {removal.run_id: _action(removal) for removal in _removals(store, policy, now)}


def expired_on_arrival(store: DatabaseStore, since: float) -> list[str]:
    """The runs that arrived since this epoch time and that, by their own times, the next prune deletes."""
    policy = msgspec.structs.replace(load_policy(store) or Policy(), sample_successes=1.0)
    return [removal.run_id for removal in _removals(store, policy, None, arrived_since=int(since))]


def _expire_strays(store: DatabaseStore, policy: Policy, now: datetime) -> None:
    """Logs and labels whose run never came are in no list. They are kept as long as a failure would be."""
    if policy.keep_failures is not None:
        before = now.timestamp() - max(policy.keep_failures, store.settings.abandoned_after)
        if expired := [Removal(run_id) for run_id, arrived in store.strays().items() if arrived < before]:
            store.remove(*expired)


def _apply(store: DatabaseStore, removals: Iterator[Removal]) -> dict[str, PruneAction]:
    done: dict[str, PruneAction] = {}
    for some in batched(tracked(removals, "Pruning"), _RUNS_PER_STEP):
        removed = store.remove(*some)
        actions = {removal.run_id: _action(removal) for removal in some if removal.run_id in removed}
        for action, runs in Counter(actions.values()).items():
            _log(store, action, runs)
        done |= actions
    if done:
        store.refresh()  # a run's summary keeps the opening of its task until it is folded again
        store.scrub(thorough=False)
    return done


def _log(store: DatabaseStore, action: PruneAction, runs: int) -> None:
    """A server prunes all day, so each day has one entry that grows. Call it with the lease held."""
    now = datetime.now(UTC)
    entry_id = f"{now:%F} {action}"
    earlier = sum(entry.runs for entry in store.deletions() if entry.id == entry_id)
    store.log_deletion(Deletion(entry_id, now.timestamp(), action, earlier + runs, "policy"))


def _action(removal: Removal) -> PruneAction:
    return "sampled out" if removal.stub else "expired"


def _removals(
    store: DatabaseStore, policy: Policy, now: datetime | None, arrived_since: int = 0
) -> Iterator[Removal]:
    """The runs that are due. Only those that are sampled out, or not yet checked, are folded."""
    if (youngest := policy.youngest_affected()) is None:
        return
    now = now or datetime.now(UTC)
    until = now - timedelta(seconds=min(youngest, (now - EPOCH).total_seconds()))
    conversation_arrived_at = lru_cache(_CONVERSATIONS_REMEMBERED)(
        partial(plain_conversation_arrived_at, store)
    )

    def due(row: SummaryRow) -> PruneAction | None:
        as_failure, as_success = _actions(policy, row, now, row.arrived_at)
        if as_failure == as_success or not is_plain_success(row):
            return as_failure
        if row.summary.conversation_id is None or row.summary.replay_of:
            return as_success
        arrived_at = conversation_arrived_at(row.summary.conversation_id)
        return as_failure if arrived_at is None else _actions(policy, row, now, arrived_at)[1]

    candidates = (
        (row.summary.run_id, actions)
        for row in store.rows(started_before=until)
        if row.arrived_at >= arrived_since and any(actions := _actions(policy, row, now, row.arrived_at))
    )
    for some in map(dict, batched(candidates, _RUNS_PER_STEP)):
        rows = store.indexer.rows(list(some.keys() - store.held(some)))
        revisions = {run_id: row.summary.revision for run_id, row in rows.items()}
        undecided = [id_ for id_, row in rows.items() if row.is_plain_success and len(set(some[id_])) > 1]
        to_sample = [run_id for run_id in undecided if due(rows[run_id]) == "sampled out"]
        folded = {run.run_id: run for run in store.indexer.runs(to_sample, checked=True)}
        rows |= store.indexer.rows(undecided, checked=True)
        for run_id in some:
            if (row := rows.get(run_id)) is None or row.summary.revision != revisions[run_id]:
                continue
            if (action := due(row)) == "expired":
                yield Removal(run_id, revisions[run_id])
            elif action and (run := folded.get(run_id)):
                yield Removal(run_id, revisions[run_id], stub_of(run.trajectory))


def _actions(
    policy: Policy, row: SummaryRow, now: datetime, arrived_at: float
) -> tuple[PruneAction | None, PruneAction | None]:
    """What is due for a run if it counts as a failure, and if it counts as a plain success."""
    summary = row.summary

    def is_past(limit: float | None) -> bool:
        return limit is not None and (now - summary.last_seen_at).total_seconds() >= limit

    if row.is_open or (summary.cause == "awaiting_approval" and not is_past(policy.max_wait)):
        return None, None
    as_failure: PruneAction | None = "expired" if is_past(policy.keep_failures) else None
    # A check that failed earlier, and has not been run since, gets another chance.
    if summary.failed_checks or not row.is_plain_success:
        return as_failure, as_failure
    is_grace_over = now.timestamp() - arrived_at >= policy.grace
    if is_past(policy.keep_successes) and (is_grace_over or not row.is_root_owed):
        return as_failure, "expired"
    stays_whole = row.is_root_owed or policy.in_sample(summary.run_id, summary.conversation_id)
    return as_failure, "sampled out" if is_grace_over and not (summary.sampled_out or stays_whole) else None
