"""What a database must do for the store. Everything else is written once, above this.

Every engine has these for plain SQL to read: `chunks` (the records) and `chunks_by_trace` (an index of them),
`state` (small keyed values) and `summaries` (a cache of each run's row in a list).
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple, TypeVar

from msgspec import Struct

from otel_trajectory.errors import ConfigurationError
from otel_trajectory.model.query import RunSummary

T = TypeVar("T")
EntryKey = tuple[str, str, str]  # kind, key, item
Sql = tuple[Any, ...]  # a piece of SQL, then its parameters


class Chunk(NamedTuple):
    """Records that arrived together and must be of one run, compressed. Written once and never moved."""

    home: str  # the run id that the records state, or else their trace id
    key: str  # the same whenever the same records arrive together
    trace_id: str
    skeletal: bool  # infrastructure with no run id, which expires unless a run claims it
    received_at: int  # epoch seconds
    body: bytes


class Measures(NamedTuple):
    """The numbers that runs are filtered, ordered and totalled by. Times are microseconds."""

    started_at: int
    replay: int
    termination: int  # its position in `STATES`
    success: int
    duration: int | None
    attempts: int
    steps: int
    retries: int
    fallbacks: int
    irreversible: int
    input_tokens: int | None
    output_tokens: int | None
    cost: float | None
    unpriced: int


class Facet(NamedTuple):
    """A name and value that a run is found and grouped by. Models and tools also carry their own totals."""

    facet: str
    value: str
    calls: int | None = None
    failed_calls: int | None = None
    own_cost: float | None = None


EVERY = Facet("", "")  # the facet that every run has


class SummaryRow(Struct):
    """All that is cached about a run. It is stored as JSON, and its measures and facets also as columns."""

    summary: RunSummary
    measures: Measures
    facets: list[Facet]
    ended_attempts: int


@dataclass
class Changes:
    """One write. An engine without transactions applies it a table at a time: chunks, rows, then entries."""

    chunks: list[Chunk] = field(default_factory=list)
    entries: dict[EntryKey, bytes] = field(default_factory=dict)
    rows: list[SummaryRow] = field(default_factory=list)
    dropped_chunks: list[Chunk] = field(default_factory=list)
    dropped_rows: list[str] = field(default_factory=list)
    dropped_entries: list[EntryKey] = field(default_factory=list)
    as_of: int = 0  # if they were derived from stored data, the engine's `clock` just before it was read


@dataclass(frozen=True)
class SqlDifferences:
    """The pieces of SQL that engines cannot share."""

    runs_with_facet: Callable[[Facet], Sql]  # what follows FROM, up to and including a first condition
    runs_by_facet: Callable[[str], Sql]  # the same with a row for each value of the facet, in `value`
    has_facet: Callable[[Facet], Sql]
    lacks_facet: Callable[[str], Sql]  # for use with the runs of `EVERY`
    # An aggregate of `duration`, and what gives the nearest-rank median and 95th percentile from its result.
    durations: str
    percentiles: Callable[[Any], tuple[int | None, int | None]]


class Engine(ABC):
    """Safe to share between threads. Every method raises `StoreUnavailable` when the database is at fault."""

    sql: SqlDifferences

    @abstractmethod
    def query(self, sql: str, *parameters: Any) -> list[Any]:
        """The rows of a SELECT. Parameters stand as `?`, and a list as `IN ?`."""

    @abstractmethod
    def write(self, changes: Changes) -> None:
        """Durable on return. Adding a chunk that is already there changes nothing."""

    @abstractmethod
    def clock(self) -> int:
        """For `Changes.as_of`. An engine whose `deriving` is a real lock has no use for it, and gives 0."""

    @abstractmethod
    def writing(self) -> AbstractContextManager[object]:
        """Keep other writers out between a read and the write that depends on it, where the engine can."""

    @abstractmethod
    def deriving(self) -> AbstractContextManager[object]:
        """Enclose reading records and writing what follows from them, to keep others from doing the same."""

    @abstractmethod
    def lease(self, name: str) -> AbstractContextManager[bool]:
        """Give `True` to one worker at a time among all that use the store, without waiting."""

    @abstractmethod
    def scrub(self, *, rewrite: bool) -> None:
        """Clear out what was deleted. With `rewrite`, leave none of it in any file, whatever that costs."""

    @abstractmethod
    def close(self) -> None: ...


def refuse_newer_format(found: int, known: int) -> None:
    if found > known:
        raise ConfigurationError(
            f"The store has format {found}, from a newer otel-trajectory; this one reads up to {known}. "
            "Upgrade to open it."
        )


def slices(items: Iterable[T], size: int) -> Iterator[list[T]]:
    iterator = iter(items)
    while piece := list(islice(iterator, size)):
        yield piece
