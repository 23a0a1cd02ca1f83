"""Finds a person's runs by attribute or by value, and erases them."""

from __future__ import annotations

import hashlib
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from itertools import chain
from typing import NamedTuple

import msgspec

from otel_trajectory.errors import TrajectoryError
from otel_trajectory.model.json_values import to_text
from otel_trajectory.model.query import RunFilter, RunSummary
from otel_trajectory.model.record import PSEUDONYM
from otel_trajectory.storage.chunks import TextSearch, json_of
from otel_trajectory.storage.folder import pseudonym_key
from otel_trajectory.storage.tables import Chunk, Deletion
from otel_trajectory.store.database import DatabaseStore
from otel_trajectory.store.removal import Removal, traces_of

MIN_VALUE_LENGTH = 3
# The end of a pseudonym, which is much quicker to look for than the whole.
_KEY_AND_DIGEST = re.compile(r":([0-9a-f]{4}):([0-9a-f]{12})\]")


class Matches(NamedTuple):
    run_ids: list[str]
    unsearched: list[str]
    """Runs that may match too, but whose pseudonyms were made with another key."""


class _SoughtValue:
    """A value in each form that the store may hold it in."""

    def __init__(self, store: DatabaseStore, value: str) -> None:
        redactor = store.redactor
        self.spellings = {value, redacted := redactor.text(value)}
        self.pseudonyms = {(redactor.key_id, digest) for digest in redactor.digests(value)}
        if whole := PSEUDONYM.fullmatch(redacted):
            self.pseudonyms.add((whole["key_id"], whole["digest"]))
        self._search = TextSearch(self.spellings)
        words = "|".join(re.escape(msgspec.json.encode(text).decode()[1:-1]) for text in self.spellings)
        self._whole_word = re.compile(
            rf"(?:(?<![A-Za-z\d])(?<![A-Za-z\d][._+-])|(?<=\\[nrt]))(?:{words})(?![._-]?[A-Za-z\d])", re.I
        )

    def equals(self, stored: str) -> bool:
        pseudonym = PSEUDONYM.fullmatch(stored)
        return stored in self.spellings or bool(pseudonym and pseudonym.group(2, 3) in self.pseudonyms)

    def is_plain_in(self, chunk: Chunk, text: str) -> bool:
        """Whether it is stored unredacted, as a name is. Whole words count: `ann` is not in `planned`."""
        return self._search.finds([chunk]) and self._whole_word.search(text) is not None


def with_attributes(store: DatabaseStore, attributes: Mapping[str, str]) -> Matches:
    """The runs that have all of these attributes."""
    wanted = {name: _SoughtValue(store, value) for name, value in attributes.items()}
    found = Matches([], [])
    for summary in every_run(store):
        if not wanted.keys() <= summary.attributes.keys():
            continue
        stored = {name: to_text(summary.attributes[name]) for name in wanted}
        unequal = [text for name, text in stored.items() if not wanted[name].equals(text)]
        if not unequal:
            found.run_ids.append(summary.run_id)
        elif all(_has_other_key(store, set(_KEY_AND_DIGEST.findall(text))) for text in unequal):
            found.unsearched.append(summary.run_id)
    return found


def holding_values(store: DatabaseStore, values: Sequence[str]) -> Matches:
    """The runs that hold any of these, as a pseudonym or as plain text."""
    if any(len(value.strip()) < MIN_VALUE_LENGTH for value in values):
        raise TrajectoryError(
            f"A value needs at least {MIN_VALUE_LENGTH} characters, or it would match too much"
        )
    wanted = [_SoughtValue(store, value.strip()) for value in values]
    as_run_ids = {store.redactor.run_id(value) for value in values}
    found = Matches([], [])
    stored = chain((summary.run_id for summary in every_run(store)), store.strays())
    for run_id, chunks in store.chunks(stored):
        texts = [json_of(chunk).decode() for chunk in chunks]
        pseudonyms = {pair for text in texts for pair in _KEY_AND_DIGEST.findall(text)}
        if run_id in as_run_ids or any(
            value.pseudonyms & pseudonyms or any(map(value.is_plain_in, chunks, texts)) for value in wanted
        ):
            found.run_ids.append(run_id)
        elif _has_other_key(store, pseudonyms):
            found.unsearched.append(run_id)
    return found


def every_run(store: DatabaseStore, started_before: datetime | None = None) -> Iterator[RunSummary]:
    """The summaries of all runs, including replays, which a filter leaves out."""
    for replays in (False, True):
        yield from store.summaries(RunFilter(until=started_before, replays=replays))


def _has_other_key(store: DatabaseStore, pseudonyms: set[tuple[str, str]]) -> bool:
    return any(key_id != store.redactor.key_id for key_id, _ in pseudonyms)


class Target(NamedTuple):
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
        found[run_id] = Target(run_id, sorted(traces_of(store.records(run_id))), store.is_held(run_id))
    return list(found.values())


def erase(
    store: DatabaseStore, chosen: list[Target], chosen_by: str, tell_exporters: Callable[[], None]
) -> list[Target]:
    """Erase those that are not held, and return them. Nothing of theirs is then in any file of the store.

    The files are cleared out even if there is nothing to erase, so a second call finishes an interrupted one.
    """
    free = [target for target in chosen if not target.held]
    # Logged first: after a crash, the log is how the next call knows that the missing runs were not typos.
    entry_id = os.urandom(8).hex()
    _log(store, entry_id, free, chosen_by)
    removed = set(store.remove(*(Removal(target.run_id, forget=True) for target in free)))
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
    return bool(logged) and not logged.isdisjoint(_fingerprints(store, [store.redactor.run_id(run_id)]))


def _log(store: DatabaseStore, entry_id: str, erased: list[Target], chosen_by: str) -> None:
    fingerprints = _fingerprints(store, [target.run_id for target in erased])
    store.log_deletion(Deletion(entry_id, time.time(), "forgotten", len(erased), chosen_by, fingerprints))


def _fingerprints(store: DatabaseStore, run_ids: list[str]) -> tuple[str, ...]:
    """Digests of run ids. They are keyed, because people put meaning in run ids."""
    key = hashlib.blake2b(pseudonym_key(store.settings), person=b"deletions").digest()
    return tuple(hashlib.blake2b(run_id.encode(), key=key, digest_size=8).hexdigest() for run_id in run_ids)
