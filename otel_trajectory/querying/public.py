"""`sql` and `table`, which give Arrow tables for pandas and Polars."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any

from otel_trajectory.model.query import RunFilter
from otel_trajectory.store.base import Store
from otel_trajectory.store.database import open_store

if TYPE_CHECKING:
    import pyarrow

    from otel_trajectory.querying.arrow import ReadPage

StoreOrPlace = Store | str | os.PathLike[str] | None


def table(
    name: str, columns: Sequence[str] = (), *, store: StoreOrPlace = None, **filters: Any
) -> pyarrow.Table:
    """`runs`, `steps`, `verdicts` or `labels`, of the runs that match: `table("steps", since="7d")`.

    Naming `columns` that hold no content spares folding each run.
    """
    from otel_trajectory.querying.arrow import whole_table  # of the `sql` extra

    with _pages(store, filters) as read:
        return whole_table(read, name, [columns] if isinstance(columns, str) else columns)


def sql(query: str, *, store: StoreOrPlace = None, **filters: Any) -> pyarrow.Table:
    """The result of a DuckDB query over those tables, which hold only the runs that match the filters."""
    from otel_trajectory.querying.duck import query_table  # of the `sql` extra

    with _pages(store, filters) as read:
        return query_table(read, query)


@contextmanager
def _pages(store: StoreOrPlace, filters: dict[str, Any]) -> Iterator[ReadPage]:
    runs = RunFilter.parse(filters)
    with nullcontext(store) if isinstance(store, Store) else open_store(store) as opened:
        yield partial(opened.table_page, runs=runs)
