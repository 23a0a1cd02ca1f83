"""The engine for a fleet: any number of stateless servers on one ClickHouse.

There are no transactions and no locks between servers. Writes are idempotent and ordered so that a crash
between two loses nothing, and of two results derived from the records the one that looked later wins.
"""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import msgspec

from otel_trajectory.errors import StoreUnavailable
from otel_trajectory.storage import clickhouse_schema as schema
from otel_trajectory.storage.clickhouse_client import Client
from otel_trajectory.storage.engine import (
    EVERY,
    Changes,
    Engine,
    Facet,
    Measures,
    Sql,
    SqlDifferences,
    SummaryRow,
    refuse_newer_format,
    slices,
)
from otel_trajectory.storage.state import LEASE, META, State

LEASE_SECONDS = 600
# A deletion's marker outlives any fold that began before it, which could otherwise bring the row back.
MARKER_SECONDS = 600
PURGE_STATE_EVERY_SECONDS = 600
PURGE_RUNS_EVERY_SECONDS = 86_400
OLD_PARTS_TIMEOUT_SECONDS = 120

_KEYS_PER_PURGE = 20_000  # a statement must fit in one node of ClickHouse Keeper
_NO_ROW = (b"", *[0] * len(Measures._fields), *[[]] * len(Facet._fields))
_FACET_ARRAYS = {"value": "values", "calls": "calls", "failed_calls": "failed_calls", "own_cost": "own_costs"}


def _has_facet(facet: Facet) -> Sql:
    if facet == EVERY:
        return ("1",)
    return "arrayExists((n, v) -> n = ? AND v = ?, facet_names, facet_values)", facet.facet, facet.value


def _runs_with_facet(facet: Facet) -> Sql:
    condition, *parameters = _has_facet(facet)
    return f"summaries WHERE {condition}", *parameters


def _runs_by_facet(name: str) -> Sql:
    if name == EVERY.facet:
        return ("(SELECT *, '' AS value FROM summaries) WHERE 1",)
    joined = [
        f"arrayFilter((x, n) -> n = ?, facet_{array}, facet_names) AS {alias}"
        for alias, array in _FACET_ARRAYS.items()
    ]
    return f"summaries ARRAY JOIN {', '.join(joined)} WHERE 1", *[name] * len(joined)


class ClickHouseEngine(Engine):
    sql = SqlDifferences(
        runs_with_facet=_runs_with_facet,
        runs_by_facet=_runs_by_facet,
        has_facet=_has_facet,
        lacks_facet=lambda name: ("NOT has(facet_names, ?)", name),
        # ClickHouse takes the element at floor(level * count), so just under each level is the nearest rank.
        durations="(count(duration), quantilesExact(0.5 - 1e-12, 0.95 - 1e-12)(duration))",
        percentiles=lambda found: tuple(found[1]) if found[0] else (None, None),
    )

    def __init__(self, url: str) -> None:
        self._client = Client(url)
        self._state = State(self)
        self._deriving = threading.RLock()
        try:
            self._migrate()
        except BaseException:
            self.close()
            raise

    def query(self, sql: str, *parameters: Any) -> list[Any]:
        return self._client.query(sql, parameters)

    def clock(self) -> int:
        now: int = self.query(f"SELECT {schema.CLOCK}")[0][0]
        return now

    def write(self, changes: Changes) -> None:
        # What is added and dropped in one table goes in one insert, which ClickHouse applies whole.
        chunks = [(*chunk, 0) for chunk in changes.chunks]
        chunks += [(*chunk._replace(body=b""), 1) for chunk in changes.dropped_chunks]
        rows = [(*_columns_of(row), 0) for row in changes.rows]
        rows += [(run_id, *_NO_ROW, 1) for run_id in changes.dropped_rows]
        entries = [(*key, value, 0) for key, value in changes.entries.items()]
        entries += [(*key, b"", 1) for key in changes.dropped_entries]
        self._insert(schema.CHUNKS, chunks, changes.as_of)
        self._insert(
            schema.CHUNKS_BY_TRACE, [(*head, deleted) for *head, _, deleted in chunks], changes.as_of
        )
        self._insert(schema.SUMMARIES, rows, changes.as_of)
        self._insert(schema.STATE, entries, changes.as_of)

    def writing(self) -> AbstractContextManager[object]:
        return nullcontext()

    def deriving(self) -> AbstractContextManager[object]:
        return self._deriving  # this only spares the threads of one server from doing the same work

    @contextmanager
    def lease(self, name: str) -> Iterator[bool]:
        """Claim first and then look, so that of two workers at most one sees no other claim."""
        claim = (LEASE, name, os.urandom(8).hex())
        rivals = (
            "SELECT 1 FROM state WHERE kind = ? AND key = ? AND item != ? "
            f"AND version > {schema.CLOCK} - {LEASE_SECONDS * 10**6} LIMIT 1"
        )
        if self.query(rivals, *claim):
            yield False
            return
        self.write(Changes(entries={claim: b"null"}))
        try:
            yield not self.query(rivals, *claim)
        finally:
            self.write(Changes(dropped_entries=[claim]))

    def scrub(self, *, rewrite: bool) -> None:
        """Removing rows rewrites whole parts, so unless it is asked for it is done only now and then."""
        now = self.clock()
        for table in schema.TABLES:
            every = PURGE_STATE_EVERY_SECONDS if table is schema.STATE else PURGE_RUNS_EVERY_SECONDS
            if rewrite or now - (self._state.get(META, f"purged {table.name}") or 0) > every * 10**6:
                self._state.put(META, f"purged {table.name}", now)
                self._purge(table, markers_before=now - MARKER_SECONDS * 10**6)
        if rewrite:
            self._await_old_parts()

    def close(self) -> None:
        self._client.close()

    def _insert(self, table: schema.Table, rows: list[tuple[Any, ...]], as_of: int) -> None:
        columns = table.columns | {"deleted": "UInt8"}
        if as_of:  # otherwise a row's version is the server's time as it is inserted
            columns, rows = columns | {"version": "Int64"}, [(*row, as_of) for row in rows]
        if rows:
            self._client.insert(table.name, columns, rows)

    def _purge(self, table: schema.Table, markers_before: int) -> None:
        """First the rows and then the markers that hid them, so that no row is ever seen again."""
        cluster = self._client.cluster
        if table is schema.STATE:  # small, and with too many deletions to name
            statements = [schema.merge_fully(table, cluster)]
        else:
            deleted = self._client.query(schema.deletions(table), every_version=True)
            statements = [
                schema.purge_rows(table, cluster, some) for some in slices(deleted, _KEYS_PER_PURGE)
            ]
        for statement in statements and [*statements, schema.purge_markers(table, cluster, markers_before)]:
            self._client.command(statement, mutations_sync=2, alter_sync=2, optimize_throw_if_noop=1)

    def _await_old_parts(self) -> None:
        cluster = self._client.cluster
        parts = f"clusterAllReplicas('{cluster}', system.parts)" if cluster else "system.parts"
        names = [schema.physical_name(table, cluster) for table in schema.TABLES]
        sql = f"SELECT hostName(), table, name FROM {parts} WHERE NOT active AND database = ? AND table IN ?"
        old = set(self.query(sql, self._client.database, names))
        deadline = time.monotonic() + OLD_PARTS_TIMEOUT_SECONDS
        while old := old.intersection(self.query(sql, self._client.database, names)):
            if time.monotonic() > deadline:
                raise StoreUnavailable(
                    "ClickHouse has not yet removed the files that held what was deleted. Try again."
                )
            time.sleep(0.25)

    def _migrate(self) -> None:
        database, cluster = self._client.database, self._client.cluster
        if not self.query("SELECT 1 FROM system.databases WHERE name = ?", database):
            self._client.command(f"CREATE DATABASE IF NOT EXISTS `{database}`{schema.on_cluster(cluster)}")
        self._client.use_database()
        made = self.query("SELECT 1 FROM system.tables WHERE database = ? AND name = 'state'", database)
        version = (made and self._state.get(META, "format")) or 0
        migrations = schema.migrations(database, cluster)
        refuse_newer_format(version, len(migrations))
        for number, statements in enumerate(migrations[version:], version + 1):
            for statement in statements:
                self._client.command(statement)
            self._state.put(META, "format", number)


def _columns_of(row: SummaryRow) -> tuple[Any, ...]:
    return row.summary.run_id, msgspec.json.encode(row), *row.measures, *zip(*row.facets, strict=True)
