"""Apply the retention policy: sample out successes, and delete what has been kept long enough."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, NamedTuple

from otel_trajectory.errors import RunNotFound
from otel_trajectory.model.query import EPOCH, RunSummary
from otel_trajectory.retention.deletions import Action, log_pruned
from otel_trajectory.retention.erase import every_run
from otel_trajectory.retention.policy import Policy, load_policy
from otel_trajectory.retention.sampling import in_sample, is_going_on, must_keep, plainly_must_keep, stub_of
from otel_trajectory.storage.engine import slices
from otel_trajectory.storage.removal import Removal

if TYPE_CHECKING:
    from otel_trajectory.model.trajectory import Trajectory
    from otel_trajectory.store.database import DatabaseStore

_RUNS_LOGGED_AT_ONCE = 64


class Fate(NamedTuple):
    """What the policy does to a run, which was judged at `revision`."""

    run_id: str
    action: Action
    revision: int
    remains: Trajectory | None = None


def prune(
    store: DatabaseStore, *, now: datetime | None = None, dry_run: bool = False
) -> dict[str, Action] | None:
    """What was done, or would be, to each run that the policy touches. `None` if another worker is pruning.

    A run that changes or is put on hold while it is being judged is left for the next time.
    """
    if (policy := load_policy(store)) is None:
        return {}
    if dry_run:
        return preview(store, policy, now=now)
    with store.lease("prune") as won:
        if not won:
            return None
        _expire_strays(store, policy, now or datetime.now(UTC))
        return _apply(store, _fates(store, policy, now))


def preview(store: DatabaseStore, policy: Policy, *, now: datetime | None = None) -> dict[str, Action]:
    """What `policy` would do now, whether or not it is the one in force."""
    return {fate.run_id: fate.action for fate in _fates(store, policy, now)}


def _expire_strays(store: DatabaseStore, policy: Policy, now: datetime) -> None:
    """Logs and labels whose run never came are in no list. They are kept as long as a failure would be."""
    if policy.keep_failures is not None:
        before = now.timestamp() - max(policy.keep_failures, store.settings.abandoned_after)
        if expired := [Removal(run_id) for run_id, arrived in store.strays().items() if arrived < before]:
            store.remove(*expired)


def _apply(store: DatabaseStore, fates: Iterator[Fate]) -> dict[str, Action]:
    done: dict[str, Action] = {}
    for some in slices(fates, _RUNS_LOGGED_AT_ONCE):
        removed = store.remove(
            *(Removal(f.run_id, f.revision, f.remains and stub_of(f.remains)) for f in some)
        )
        carried_out = {fate.run_id: fate.action for fate in some if fate.run_id in removed}
        for action, runs in Counter(carried_out.values()).items():
            log_pruned(store, action, runs)
        done |= carried_out
    if done:
        store.refresh()  # a run's row keeps the opening of its task until it is folded again
        store.scrub(rewrite=False)
    return done


def _fates(store: DatabaseStore, policy: Policy, now: datetime | None) -> Iterator[Fate]:
    if (youngest := policy.youngest_affected()) is None:
        return
    now = now or datetime.now(UTC)
    until = now - timedelta(seconds=min(youngest, (now - EPOCH).total_seconds()))
    for summary in every_run(store, until):
        with suppress(RunNotFound):  # deleted since its page was read
            if fate := _fate(store, policy, summary, (now - summary.last_seen_at).total_seconds()):
                yield fate


def _fate(store: DatabaseStore, policy: Policy, summary: RunSummary, age: float) -> Fate | None:
    def is_past(limit: float | None) -> bool:
        return limit is not None and age >= limit

    if summary.held or summary.termination == "running":
        return None
    if summary.cause == "awaiting_approval" and not is_past(policy.max_wait):
        return None
    as_failure: Action | None = "expired" if is_past(policy.keep_failures) else None
    as_success: Action | None = "expired" if is_past(policy.keep_successes) else None
    if not (as_success or summary.sampled_out or in_sample(summary.run_id, policy.sample_successes)):
        as_success = "sampled out" if is_past(policy.grace) else None
    if plainly_must_keep(summary):
        as_success = as_failure
    # Folding is most of the cost, so it is left to the runs that may really go.
    if not (as_failure or as_success):
        return None
    trajectory = store.get(summary.run_id)
    if trajectory.revision != summary.revision or is_going_on(trajectory):
        return None
    is_failure = as_failure != as_success and must_keep(trajectory, store.settings)
    if (action := as_failure if is_failure else as_success) is None:
        return None
    return Fate(summary.run_id, action, summary.revision, trajectory if action == "sampled out" else None)
