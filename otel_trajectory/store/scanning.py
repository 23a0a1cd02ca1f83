"""Narrows a search to the runs that the index of ids cannot rule out, and reads those on every core."""

from __future__ import annotations

import copy
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice, tee
from typing import Protocol, TypeVar

from otel_trajectory.errors import StoreUnavailable
from otel_trajectory.parallel import Job
from otel_trajectory.progress import Progress, Total
from otel_trajectory.storage.chunks import json_of
from otel_trajectory.storage.database import Database
from otel_trajectory.storage.ids import IdQuery, key_ids_in
from otel_trajectory.storage.tables import Chunk, batched
from otel_trajectory.store.search import Prefilter, ValueSearch

Result = TypeVar("Result", covariant=True)
Tag = TypeVar("Tag")

_RUNS_PER_READ = 100


class Search(Protocol[Result]):
    """It is pickled for other processes."""

    def find(self, run_id: str, chunks: list[Chunk]) -> Result | None: ...


def index_ids(database: Database, has_time: Callable[[], bool] = lambda: True) -> None:
    """Bring the index of ids up to date. One that cannot be written to still gives right answers."""
    progress = Progress("Indexing ids", unit="batches")
    with suppress(StoreUnavailable):
        while has_time() and (chunks := database.index_ids()):
            progress.advance(chunks)


def candidates(
    database: Database, values: list[ValueSearch], *, limit: int = sys.maxsize - 1, key_id: str | None = None
) -> set[str] | None:
    """The runs that may hold any of the values or, with a `key_id`, that have pseudonyms under another key.

    It is `None` if any run may, or if more than `limit` chunks do.
    """
    each = [value.terms() for value in values]
    if None in each:
        return None
    terms = frozenset(term for some in each for term in some or ())
    index_ids(database)
    prefilter = Prefilter(values)
    likely = (
        chunk[:2]
        for chunk in database.chunks_with(IdQuery(terms, key_id))
        if prefilter.likely_in(json := json_of(chunk)) or (key_id and key_ids_in(json) - {key_id})
    )
    found = list(islice(likely, limit + 1))
    return database.runs_of_chunks(found) if len(found) <= limit else None


def scan(
    database: Database, search: Search[Result], runs: Iterable[tuple[str, Tag]], total: Total = None
) -> Iterator[tuple[str, Tag, Result]]:
    """Of these runs, each an id and a tag, those in which the search finds something, with what it found."""
    progress, job = Progress("Searching", total), Job(search, partial(copy.copy, search))
    pages, to_read = tee(map(dict, batched(runs, _RUNS_PER_READ)))
    results = job.map(_find_in_each, (database.chunks_of_runs(list(page)) for page in to_read))
    for page, found in zip(pages, results, strict=True):
        yield from ((run_id, page[run_id], result) for run_id, result in found if result is not None)
        progress.advance(len(page))


def _find_in_each(search: Search[Result], runs: dict[str, list[Chunk]]) -> list[tuple[str, Result | None]]:
    return [(run_id, search.find(run_id, chunks)) for run_id, chunks in runs.items() if chunks]
