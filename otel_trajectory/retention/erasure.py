"""Erase runs for good."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from msgspec import Struct

from otel_trajectory.model.query import RunFilter
from otel_trajectory.retention.ledger import log_forgotten
from otel_trajectory.storage.removal import Removal, traces_of
from otel_trajectory.storage.state import HOLD

if TYPE_CHECKING:
    from otel_trajectory.storage.database import DatabaseStore


class Target(Struct):
    """A run to erase. Its trace ids are what other systems, such as Jaeger, know it by."""

    run_id: str
    trace_ids: list[str]
    held: bool


def targets(store: DatabaseStore, run_ids: Iterable[str]) -> list[Target]:
    """These runs and their replays, which hold copies of what their tools said."""
    replays: dict[str | None, list[str]] = {}
    for replay in store.summaries(RunFilter(replays=True)):
        replays.setdefault(replay.replay_of, []).append(replay.run_id)
    waiting, found = list(run_ids), {}
    for run_id in waiting:
        waiting += replays.pop(run_id, [])
        held = store.state.get(HOLD, run_id) is not None
        found[run_id] = Target(run_id, sorted(traces_of(store.records(run_id))), held)
    return list(found.values())


def erase(
    store: DatabaseStore, chosen: list[Target], chosen_by: str, tell_exporters: Callable[[], None]
) -> list[Target]:
    """Erase those that are not held, and return them. Nothing of theirs is then in any file of the store.

    The files are cleared out even if there is nothing to erase, so a second call finishes an interrupted one.
    """
    free = [target for target in chosen if not target.held]
    # Logged first: after a crash, the log is how the next call knows that the missing runs were not typos.
    entry = log_forgotten(store, [target.run_id for target in free], chosen_by)
    removed = set(store.remove(*(Removal(target.run_id, forget=True) for target in free)))
    erased = [target for target in free if target.run_id in removed]
    if erased != free:
        log_forgotten(store, [target.run_id for target in erased], chosen_by, entry)
    # Work that is still to be done, and news that exporters are still owed, name the runs.
    store.refresh()
    tell_exporters()
    store.scrub()
    return erased
