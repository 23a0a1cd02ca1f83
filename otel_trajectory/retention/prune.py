"""Applies the retention policy: samples out successes, and deletes what has been kept long enough."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Literal

from otel_trajectory.model.query import EPOCH, RunSummary
from otel_trajectory.retention.erase import every_run
from otel_trajectory.retention.policy import Policy, load_policy, stub_of
from otel_trajectory.storage.tables import Deletion, batched
from otel_trajectory.store.database import DatabaseStore
from otel_trajectory.store.removal import Removal

PruneAction = Literal["sampled out", "expired"]
_RUNS_PER_STEP = 64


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


def _expire_strays(store: DatabaseStore, policy: Policy, now: datetime) -> None:
    """Logs and labels whose run never came are in no list. They are kept as long as a failure would be."""
    if policy.keep_failures is not None:
        before = now.timestamp() - max(policy.keep_failures, store.settings.abandoned_after)
        if expired := [Removal(run_id) for run_id, arrived in store.strays().items() if arrived < before]:
            store.remove(*expired)


def _apply(store: DatabaseStore, removals: Iterator[Removal]) -> dict[str, PruneAction]:
    done: dict[str, PruneAction] = {}
    for some in batched(removals, _RUNS_PER_STEP):
        removed = store.remove(*some)
        actions = {removal.run_id: _action(removal) for removal in some if removal.run_id in removed}
        for action, runs in Counter(actions.values()).items():
            _log(store, action, runs)
        done |= actions
    if done:
        store.refresh()  # a run's summary keeps the opening of its task until it is folded again
        store.scrub(rewrite=False)
    return done


def _log(store: DatabaseStore, action: PruneAction, runs: int) -> None:
    """A server prunes all day, so each day has one entry that grows. Call it with the lease held."""
    now = datetime.now(UTC)
    entry_id = f"{now:%F} {action}"
    earlier = sum(entry.runs for entry in store.deletions() if entry.id == entry_id)
    store.log_deletion(Deletion(entry_id, now.timestamp(), action, earlier + runs, "policy"))


def _action(removal: Removal) -> PruneAction:
    return "sampled out" if removal.stub else "expired"


def _removals(store: DatabaseStore, policy: Policy, now: datetime | None) -> Iterator[Removal]:
    """The runs that are due. Only those that are sampled out, or not yet checked, are folded."""
    if (youngest := policy.youngest_affected()) is None:
        return
    now = now or datetime.now(UTC)
    until = now - timedelta(seconds=min(youngest, (now - EPOCH).total_seconds()))
    candidates = (
        (summary, actions)
        for summary in every_run(store, until)
        if any(actions := _actions(policy, summary, (now - summary.last_seen_at).total_seconds()))
    )
    for some in batched(candidates, _RUNS_PER_STEP):
        rows = store.indexer.rows([summary.run_id for summary, _ in some])
        plain = {run_id for run_id, row in rows.items() if row.is_plain_success}
        undecided = {s.run_id: actions for s, actions in some if s.run_id in plain and len(set(actions)) > 1}
        to_sample = [run_id for run_id, actions in undecided.items() if "sampled out" in actions]
        folded = {run.run_id: run for run in store.indexer.runs(to_sample, checked=True)}
        rows |= store.indexer.rows(list(undecided), checked=True)
        for summary, (as_failure, as_success) in some:
            run_id, row = summary.run_id, rows.get(summary.run_id)
            if row is None or row.is_open or row.summary.revision != summary.revision:
                continue
            has_failed = row.summary.failed_checks or row.earlier_failures
            action = as_success if row.is_plain_success and not has_failed else as_failure
            if action == "expired":
                yield Removal(run_id, summary.revision)
            elif action and (run := folded.get(run_id)):
                yield Removal(run_id, summary.revision, stub_of(run.trajectory))


def _actions(
    policy: Policy, summary: RunSummary, age: float
) -> tuple[PruneAction | None, PruneAction | None]:
    """What is due for a run of this age if it counts as a failure, and if it counts as a plain success."""

    def is_past(limit: float | None) -> bool:
        return limit is not None and age >= limit

    is_waiting = summary.cause == "awaiting_approval" and not is_past(policy.max_wait)
    if summary.held or summary.termination == "running" or is_waiting:
        return None, None
    as_failure: PruneAction | None = "expired" if is_past(policy.keep_failures) else None
    # A failed check counts even if it is one that another process has and this one lacks.
    if summary.failed_checks:
        return as_failure, as_failure
    if is_past(policy.keep_successes):
        return as_failure, "expired"
    is_sampled_out = is_past(policy.grace) and not (summary.sampled_out or policy.in_sample(summary.run_id))
    return as_failure, "sampled out" if is_sampled_out else None
