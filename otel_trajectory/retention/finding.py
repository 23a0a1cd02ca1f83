"""Find the runs of a person: by an attribute, or by a value that stands anywhere in them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from otel_trajectory.errors import TrajectoryError
from otel_trajectory.model.pseudonym import PSEUDONYM
from otel_trajectory.model.query import RunFilter, RunSummary, facet_text
from otel_trajectory.storage.chunks import json_of
from otel_trajectory.storage.engine import Chunk, slices
from otel_trajectory.storage.search import Search

if TYPE_CHECKING:
    from otel_trajectory.storage.database import DatabaseStore

SHORTEST_VALUE = 3
_RUNS_READ_AT_ONCE = 100
# The end of a pseudonym, which is much quicker to look for than the whole.
_KEY_AND_DIGEST = re.compile(r":([0-9a-f]{4}):([0-9a-f]{12})\]")


class Found(NamedTuple):
    run_ids: list[str]
    unsearched: list[str]
    """Runs that may match too, but whose pseudonyms were made with another key."""


class _Value:
    """A value in each form that the store may hold it in."""

    def __init__(self, store: DatabaseStore, value: str) -> None:
        redactor = store.redactor
        self.spellings = {value, redacted := redactor.text(value)}
        self.pseudonyms = {(redactor.key_id, digest) for digest in redactor.digests(value)}
        if whole := PSEUDONYM.fullmatch(redacted):
            self.pseudonyms.add((whole["key_id"], whole["digest"]))
        self._search = Search(self.spellings)
        words = "|".join(re.escape(msgspec.json.encode(text).decode()[1:-1]) for text in self.spellings)
        self._whole_word = re.compile(
            rf"(?:(?<![A-Za-z\d])(?<![A-Za-z\d][._+-])|(?<=\\[nrt]))(?:{words})(?![._-]?[A-Za-z\d])", re.I
        )

    def equals(self, stored: str) -> bool:
        pseudonym = PSEUDONYM.fullmatch(stored)
        return stored in self.spellings or bool(pseudonym and pseudonym.group(2, 3) in self.pseudonyms)

    def is_plain_in(self, chunk: Chunk, text: str) -> bool:
        """As a name is, or a value on the allow-list. Only whole words count: `ann` is not in `planned`."""
        return self._search.finds([chunk]) and self._whole_word.search(text) is not None


def with_attributes(store: DatabaseStore, attributes: Mapping[str, str]) -> Found:
    """The runs that have all of these."""
    wanted = {name: _Value(store, value) for name, value in attributes.items()}
    found = Found([], [])
    for summary in every_run(store):
        if not wanted.keys() <= summary.attributes.keys():
            continue
        stored = {name: facet_text(summary.attributes[name]) for name in wanted}
        unequal = [text for name, text in stored.items() if not wanted[name].equals(text)]
        if not unequal:
            found.run_ids.append(summary.run_id)
        elif all(_has_other_key(store, set(_KEY_AND_DIGEST.findall(text))) for text in unequal):
            found.unsearched.append(summary.run_id)
    return found


def holding_values(store: DatabaseStore, values: Sequence[str]) -> Found:
    """The runs that hold any of these, as a pseudonym or as plain text."""
    if any(len(value.strip()) < SHORTEST_VALUE for value in values):
        raise TrajectoryError(
            f"A value needs at least {SHORTEST_VALUE} characters, or it would match too much"
        )
    wanted = [_Value(store, value.strip()) for value in values]
    as_run_ids = {store.redactor.run_id(value) for value in values}
    found = Found([], [])
    stored = chain((summary.run_id for summary in every_run(store)), store.strays())
    for run_ids in slices(stored, _RUNS_READ_AT_ONCE):
        for run_id, chunks in store.archive.chunks.of_runs(run_ids).items():
            texts = [json_of(chunk).decode() for chunk in chunks]
            pseudonyms = {pair for text in texts for pair in _KEY_AND_DIGEST.findall(text)}
            if run_id in as_run_ids or any(
                value.pseudonyms & pseudonyms or any(map(value.is_plain_in, chunks, texts))
                for value in wanted
            ):
                found.run_ids.append(run_id)
            elif _has_other_key(store, pseudonyms):
                found.unsearched.append(run_id)
    return found


def every_run(store: DatabaseStore, started_before: datetime | None = None) -> Iterator[RunSummary]:
    """Replays too, which a filter leaves out."""
    for replays in (False, True):
        yield from store.summaries(RunFilter(until=started_before, replays=replays))


def _has_other_key(store: DatabaseStore, pseudonyms: set[tuple[str, str]]) -> bool:
    return any(key_id != store.redactor.key_id for key_id, _ in pseudonyms)
