"""Finds a person's runs by attribute or by value, and erases them.

A value is found as its pseudonym or as whole words of plain text, in any case and Unicode form, with curly
quotes or no-break spaces, and under JSON, URL and HTML escapes up to three deep. `cus_8812` finds
`exports/all_cus_8812-v2.json`, but not `cus_88120`, nor `cus_8812-v2` outside a file's name. A phone number
is found with or without its country code. `Margaret Okafor` finds `margaret_okafor.pdf`, `Okafor, Margaret`,
and the two names as fields of one object, but not a run with only a Margaret Smith and a John Okafor. Nothing
is found inside base64, and `Jose` is not `José`.

An erased run leaves its trace and span ids, and a digest of its run id and of any call that it was paused on.
They turn away a late batch or sub-agent, an earlier export, a resume, and live telemetry under that id which
began before the erasure. A new run under the same id is recorded as usual. The store keeps the run's id until
the exporters have been told.
"""

from __future__ import annotations

import hashlib
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

import msgspec

from otel_trajectory.errors import TrajectoryError
from otel_trajectory.model.json_values import to_text
from otel_trajectory.model.query import RunFilter
from otel_trajectory.model.record import Record
from otel_trajectory.progress import tracked
from otel_trajectory.storage.chunks import json_of, unpack
from otel_trajectory.storage.folder import pseudonym_key
from otel_trajectory.storage.ids import key_ids_in
from otel_trajectory.storage.tables import Chunk, Deletion, Tombstone, batched
from otel_trajectory.storage.tombstones import admit, digest_of
from otel_trajectory.store.database import DatabaseStore
from otel_trajectory.store.removal import Removal, traces_of
from otel_trajectory.store.search import Prefilter, ValueSearch

MIN_VALUE_LENGTH = 3
_RUNS_PER_STEP = 64


class Matches(NamedTuple):
    run_ids: list[str]
    unsearched: list[str]
    """Runs that may match too, but whose pseudonyms were made with another key."""
    test: Callable[[list[Record]], bool] | None = None
    """The same question for the records of a run that is not in the store, but in a spool."""


def with_attributes(store: DatabaseStore, attributes: Mapping[str, str]) -> Matches:
    """The runs that have each of these attributes, in any attempt."""
    wanted = {
        name: ValueSearch(store.redactor, value, whole_words=True) for name, value in attributes.items()
    }

    def test(records: list[Record]) -> bool:
        given = [pair for record in records for pair in (record.attributes or {}).items()]
        return {
            name for name, value in given if name in wanted and wanted[name].equals(to_text(value))
        } == set(wanted)

    found = Matches([], [], test)
    likely = store.finder.may_hold(list(wanted.values())[:1])
    for row in store.rows() if likely is None else store.indexer.rows(sorted(likely)).values():
        shown = {name: [to_text(value)] for name, value in row.summary.attributes.items() if name in wanted}
        stored = {name: shown.get(name, []) + row.other_attributes.get(name, []) for name in wanted}
        unequal = [texts for name, texts in stored.items() if not any(map(wanted[name].equals, texts))]
        if not unequal:
            found.run_ids.append(row.summary.run_id)
        elif all(key_ids_in(" ".join(texts).encode()) - {store.redactor.key_id} for texts in unequal):
            found.unsearched.append(row.summary.run_id)
    return found


def holding_values(store: DatabaseStore, values: Sequence[str]) -> Matches:
    """The runs that hold any of these, as a pseudonym or as plain text."""
    if any(len(value.strip()) < MIN_VALUE_LENGTH for value in values):
        raise TrajectoryError(
            f"A value needs at least {MIN_VALUE_LENGTH} characters, or it would match too much"
        )
    wanted = [ValueSearch(store.redactor, value.strip(), whole_words=True) for value in values]
    as_run_ids = {form for value in values for form in store.redactor.run_id_forms(value)}
    search = _AnyValue(Prefilter(wanted), as_run_ids, store.redactor.key_id)
    likely = store.finder.may_hold(wanted)
    found = store.finder.read_each(search, None if likely is None else likely | as_run_ids)
    return Matches(
        [run_id for run_id, holds_one in found.items() if holds_one],
        [run_id for run_id, holds_one in found.items() if not holds_one],
        lambda records: search.values.finds_any(msgspec.json.encode(records)),
    )


class _AnyValue(NamedTuple):
    values: Prefilter
    run_ids: set[str]
    key_id: str

    def find(self, run_id: str, chunks: list[Chunk]) -> bool | None:
        """`True` if the run holds a value, and `False` if another key's pseudonyms may hide one."""
        texts = list(map(json_of, chunks))
        if run_id in self.run_ids or any(map(self.values.finds_any, texts)):
            return True
        return False if any(key_ids_in(text) - {self.key_id} for text in texts) else None


def forgotten_elsewhere(store: DatabaseStore, other: DatabaseStore) -> dict[str, int]:
    """The runs of `store` that were erased from `other`, each with when, in nanoseconds."""
    tombstones: dict[str, list[Tombstone]] = {}
    for tombstone in other.erasures():
        # A run with no id may have been given one since it was copied.
        for digest in {tombstone.run, digest_of(tombstone.trace_id)}:
            tombstones.setdefault(digest, []).append(tombstone)
    candidates = (run_id for run_id in _every_id(store) if digest_of(run_id) in tombstones)
    return {
        run_id: tombstone.forgotten_at
        for run_id, chunks in store.chunks(candidates if tombstones else ())
        for tombstone in tombstones[digest_of(run_id)]
        if any(admit(chunk.home, unpack([chunk]), chunk.live, [tombstone]).erased for chunk in chunks)
    }


def _every_id(store: DatabaseStore) -> Iterator[str]:
    return chain((row.summary.run_id for row in store.rows()), store.strays())


class Target(NamedTuple):
    """A run to erase. Its trace ids are what other systems, such as Jaeger, know it by."""

    run_id: str
    trace_ids: list[str]
    held: bool
    forgotten_at: int | None = None  # if it was erased from another store first


def targets(store: DatabaseStore, run_ids: Iterable[str]) -> list[Target]:
    """These runs and their replays, which hold copies of what their tools said."""
    replays: dict[str | None, list[str]] = {}
    for replay in store.summaries(RunFilter(replays=True)):
        replays.setdefault(replay.replay_of, []).append(replay.run_id)
    waiting = list(run_ids)
    for run_id in waiting:
        waiting += replays.pop(run_id, [])
    store.indexer.settle_membership()
    held = store.held(waiting)
    return [
        Target(run_id, sorted(traces_of(unpack(chunks))), run_id in held)
        for run_id, chunks in store.chunks(dict.fromkeys(waiting))
    ]


def erase(
    store: DatabaseStore, chosen: list[Target], chosen_by: str, tell_exporters: Callable[[], None]
) -> list[Target]:
    """Erase those that are not held, and return them. Nothing of theirs is then in any file of the store.

    The files are cleared out even if there is nothing to erase, so a second call finishes an interrupted one.
    """
    store.require_erasable()
    free = [target for target in chosen if not target.held]
    # Logged first: after a crash, the log is how the next call knows that the missing runs were not typos.
    entry_id = os.urandom(8).hex()
    _log(store, entry_id, free, chosen_by)
    removals = (Removal(each.run_id, forget=True, forgotten_at=each.forgotten_at) for each in free)
    steps = batched(tracked(removals, "Erasing", len(free)), _RUNS_PER_STEP)
    removed = {run_id for some in steps for run_id in store.remove(*some)}
    erased = [target for target in free if target.run_id in removed]
    if erased != free:
        _log(store, entry_id, erased, chosen_by)
    # Work that is still to be done, and the outbox, name the runs.
    store.refresh()
    tell_exporters()
    store.scrub()
    return erased


def was_forgotten(store: DatabaseStore, run_id: str) -> bool:
    """Whether the log of deletions shows that a run with this id was erased."""
    logged = {fingerprint for entry in store.deletions() for fingerprint in entry.fingerprints}
    return bool(logged) and not logged.isdisjoint(_fingerprints(store, store.redactor.run_id_forms(run_id)))


def _log(store: DatabaseStore, entry_id: str, erased: list[Target], chosen_by: str) -> None:
    fingerprints = _fingerprints(store, [target.run_id for target in erased])
    store.log_deletion(Deletion(entry_id, time.time(), "forgotten", len(erased), chosen_by, fingerprints))


def _fingerprints(store: DatabaseStore, run_ids: list[str]) -> tuple[str, ...]:
    """Digests of run ids. They are keyed, because people put meaning in run ids."""
    key = hashlib.blake2b(pseudonym_key(store.settings), person=b"deletions").digest()
    return tuple(hashlib.blake2b(run_id.encode(), key=key, digest_size=8).hexdigest() for run_id in run_ids)
