"""A request for rows of the tables that SQL reads, and its answer. The JSON API uses the same types."""

from __future__ import annotations

from typing import Any

from msgspec import Struct

FOLDED_RUNS_PER_PAGE = 20
"""The most runs that a page with content holds, and that a query may name."""


class TableQuery(Struct, frozen=True):
    """Some columns of one table. With `run_ids`, only the rows of those runs, whatever the filter."""

    table: str
    columns: tuple[str, ...] = ()  # none means all
    run_ids: tuple[str, ...] = ()
    after: str | None = None  # the `next` of the page before


class TablePage(Struct):
    """The values of each column, with times as epoch microseconds. A page may be empty and have a next."""

    columns: dict[str, list[Any]]
    next: str | None = None
