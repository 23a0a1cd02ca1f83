"""What a database engine must do, and how a row's fields become its columns."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, NamedTuple, get_args, get_origin, get_type_hints

import msgspec

from otel_trajectory.errors import ConfigurationError
from otel_trajectory.model.json_values import to_json
from otel_trajectory.storage.ids import IdQuery
from otel_trajectory.storage.tables import AnyRow, Chunk, Transaction

Sql = tuple[Any, ...]  # a piece of SQL, then its parameters

_COLLECTIONS = (tuple, frozenset)


@dataclass(frozen=True)
class SqlDifferences:
    """The pieces of SQL over summaries that engines cannot share."""

    # What follows FROM, up to and including a first condition, for the runs with any of a facet's values.
    runs_with_facet: Callable[[str, list[str]], Sql]
    # The same with a row for each value of the first facet, in `value` and with its totals, times each value
    # of the others, in `value1` and so on. Those are NULL for a run that has none.
    runs_by_facets: Callable[[Sequence[str]], Sql]
    has_facet: Callable[[str, list[str]], Sql]
    has_number: Callable[[str, Sql], Sql]  # whether some value of a facet meets a condition on `number`
    lacks_facet: Callable[[str], Sql]
    facet_values: str  # a query for each facet's name and its first `?` values
    # Aggregates of `duration` and `call_durations`, and the nearest-rank median and 95th percentile of one.
    durations: str
    call_durations: str
    percentiles: Callable[[Any], tuple[int | None, int | None]]


class Engine(ABC):
    """A database that threads may share. Every method raises `StoreUnavailable` when it is at fault.

    Besides the tables, plain SQL can read `chunks_by_trace`, and `NAME_by_COLUMN` for each `Table.also_by`.
    """

    sql: SqlDifferences

    @abstractmethod
    def query(self, sql: str, *parameters: Any) -> list[Any]:
        """The rows of a SELECT. Parameters stand as `?`, and a list as `IN ?`."""

    @abstractmethod
    def write(self, transaction: Transaction) -> None:
        """Apply the changes durably. Adding a chunk that is already there changes nothing."""

    def sync(self) -> None:
        """Make what was written unsynced outlast a power cut. An engine may sync every write instead."""
        return

    @abstractmethod
    def chunks_with(self, query: IdQuery) -> Iterator[Chunk]:
        """Every chunk that answers the query, and perhaps some that do not."""

    def index_ids(self) -> int:
        """Add some more chunks to the index of ids, and return how many. An engine may do so as it writes."""
        return 0

    @abstractmethod
    def clock(self) -> int:
        """The time for `Transaction.as_of`. An engine with real locks has no use for it, and gives 0."""

    @abstractmethod
    def write_lock(self) -> AbstractContextManager[object]:
        """Keep other writers out between a read and the write that depends on it, where the engine can."""

    @abstractmethod
    def membership_lock(self) -> AbstractContextManager[object]:
        """Keep others from moving chunks between runs, where the engine can. It does not stop writers."""

    @abstractmethod
    def lease(self, name: str) -> AbstractContextManager[bool]:
        """Give `True` to one worker at a time among all that use the store, without waiting."""

    @abstractmethod
    def require_room(self, size: int) -> None:
        """Raise unless this many bytes of new records can be stored. With 0, unless any can."""

    @abstractmethod
    def require_scrub_rights(self) -> None:
        """Raise `ConfigurationError` if a thorough `scrub` would be refused."""

    @abstractmethod
    def scrub(self, *, thorough: bool) -> None:
        """Clear out what was deleted. If `thorough`, return only once none of it is in any file."""

    @abstractmethod
    def close(self) -> None: ...


def refuse_newer_format(found: int, known: int) -> None:
    if found > known:
        raise ConfigurationError(
            f"The store has format {found}, from a newer otel-trajectory; this one reads up to {known}. "
            "Upgrade to open it."
        )


class Column(NamedTuple):
    """A field of a row type as it is stored. A collection is stored as JSON text, which `decode` reads."""

    name: str
    kind: type
    nullable: bool
    decode: Callable[[str], Any] | None


@cache
def columns_of(row_type: Any) -> list[Column]:
    columns = []
    for name, hint in get_type_hints(row_type).items():
        kind, *others = get_args(hint) if isinstance(hint, UnionType) else (hint,)
        is_collection = get_origin(kind) not in (None, Literal)
        decode = msgspec.json.Decoder(kind).decode if is_collection else None
        columns.append(Column(name, str if get_origin(kind) else kind, NoneType in others, decode))
    return columns


def to_values(row: AnyRow) -> list[Any]:
    """A row's fields as the values of its columns."""
    return [to_json(value) if isinstance(value, _COLLECTIONS) else value for value in row]


def to_rows(row_type: Any, results: list[Any]) -> list[Any]:
    """Query results with every column of a table, as its row type."""
    if results and any(column.decode for column in columns_of(row_type)):
        decoders = [column.decode for column in columns_of(row_type)]
        results = [
            [
                decode(value) if decode and value else value
                for decode, value in zip(decoders, row, strict=True)
            ]
            for row in results
        ]
    return list(map(row_type._make, results))
