"""The log of deletions. It holds counts and fingerprints, and nothing that was in a run."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Literal

import msgspec

from otel_trajectory.storage.folder import pseudonym_key

if TYPE_CHECKING:
    from otel_trajectory.store.database import DatabaseStore

_KIND = "deletion"

Action = Literal["sampled out", "expired", "forgotten"]


class Deletion(msgspec.Struct, omit_defaults=True):
    """`chosen_by` is `policy`, `id`, `attribute` or `value`."""

    at: datetime
    action: Action
    runs: int
    chosen_by: str
    fingerprints: tuple[str, ...] = ()


def deletions(store: DatabaseStore) -> list[Deletion]:
    """Oldest first."""
    logged = msgspec.convert([entry for _, entry in store.state.items(_KIND)], list[Deletion])
    return sorted(logged, key=lambda deletion: deletion.at)


def log_pruned(store: DatabaseStore, action: Action, runs: int) -> None:
    """A server prunes all day, so each day has one entry that grows. Call it with the lease held."""
    now = datetime.now(UTC)
    key = f"{now:%F} {action}"
    earlier = store.state.get(_KIND, key)
    store.state.put(_KIND, key, Deletion(now, action, runs + (earlier["runs"] if earlier else 0), "policy"))


def log_forgotten(store: DatabaseStore, run_ids: list[str], chosen_by: str, entry: str | None = None) -> str:
    """Returns the entry's key, by which a later call can correct it."""
    entry = entry or os.urandom(8).hex()
    if run_ids:
        marks = tuple(_fingerprints(store, run_ids))
        store.state.put(
            _KIND, entry, Deletion(datetime.now(UTC), "forgotten", len(run_ids), chosen_by, marks)
        )
    else:
        store.state.delete(_KIND, entry)
    return entry


def was_forgotten(store: DatabaseStore, run_id: str) -> bool:
    logged = {mark for deletion in deletions(store) for mark in deletion.fingerprints}
    return bool(logged) and not logged.isdisjoint(_fingerprints(store, [store.redactor.run_id(run_id)]))


def _fingerprints(store: DatabaseStore, run_ids: Iterable[str]) -> list[str]:
    """Keyed, because people put meaning in run ids."""
    key = hashlib.blake2b(pseudonym_key(store.settings), person=b"deletions").digest()
    return [hashlib.blake2b(run_id.encode(), key=key, digest_size=8).hexdigest() for run_id in run_ids]
