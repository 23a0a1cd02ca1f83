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

from otel_trajectory.errors import ConfigurationError, StoreUnavailable
from otel_trajectory.storage.clickhouse import schema
from otel_trajectory.storage.clickhouse.client import ClickHouseClient
from otel_trajectory.storage.clickhouse.queries import SQL
from otel_trajectory.storage.engine import Engine, refuse_newer_format, to_values
from otel_trajectory.storage.ids import IdQuery, indexed_ids
from otel_trajectory.storage.migrations import from_format_1
from otel_trajectory.storage.summaries import encode_summary
from otel_trajectory.storage.tables import (
    Chunk,
    ChunkOwner,
    DirtyMark,
    Facet,
    Measures,
    Meta,
    StoredResumeKey,
    SummaryRow,
    TraceLink,
    Transaction,
    batched,
)

FORMAT = 2
LEASE_SECONDS = 600
# A deletion's marker outlives any fold that began before it, which could otherwise bring the row back.
MARKER_SECONDS = 600
PURGE_SMALL_TABLES_EVERY_SECONDS = 600
PURGE_LARGE_TABLES_EVERY_SECONDS = 86_400
OLD_PARTS_TIMEOUT_SECONDS = 120
# New records may not take the last of the disk, which indexing and removing runs need.
MARGIN_BYTES = 256 * 2**20

_KEYS_PER_PURGE = 20_000  # a statement must fit in one node of ClickHouse Keeper
_CHUNKS_PER_READ = 500
# Up to so many, a pass for each term is quickest. A phone number with no country code has hundreds.
_FEW_TERMS = 48
_NO_ROW = (b"", b"", b"", *[0] * len(Measures._fields), *[[]] * len(Facet._fields))


class ClickHouseEngine(Engine):
    sql = SQL

    def __init__(self, url: str) -> None:
        self._client = ClickHouseClient(url)
        self._membership_lock = threading.RLock()
        self._was_refused = False
        try:
            self._migrate()
        except BaseException:
            self.close()
            raise

    def query(self, sql: str, *parameters: Any) -> list[Any]:
        return self._client.query(sql, parameters)

    def chunks_with(self, query: IdQuery) -> Iterator[Chunk]:
        """The server reads only the columns of ids, on all its cores, and is spared merging versions."""
        terms: list[Any] = sorted(term.decode() for term in query.terms)
        test = "position(ids, ?) > 0"
        if len(terms) > _FEW_TERMS:  # as patterns they mean the same, since they have no sign but `@`
            test, terms = "multiMatchAny(ids, ?)", [terms]
        tests = ["NOT has_ids", *[test] * len(terms)]
        tests += ["arrayExists(key_id -> key_id != ?, key_ids)"] * bool(query.key_id)
        sql = f"SELECT DISTINCT home, key FROM chunks WHERE NOT deleted AND ({' OR '.join(tests)})"
        found = self._client.query(sql, (*terms, *filter(None, [query.key_id])), every_version=True)
        sql = f"SELECT {', '.join(Chunk._fields)} FROM chunks WHERE home IN ? AND key IN ?"
        for some in batched(found, _CHUNKS_PER_READ):
            yield from map(Chunk._make, self.query(sql, *map(list, zip(*some, strict=True))))

    def clock(self) -> int:
        now: int = self.query(f"SELECT {schema.CLOCK}")[0][0]
        return now

    def write(self, transaction: Transaction) -> None:
        changes, as_of = transaction.changes, transaction.as_of
        if as_of and not changes.keys().isdisjoint((ChunkOwner, TraceLink, StoredResumeKey)):
            # After a crash the work is done again, finds these tables changed, and would mark nothing.
            marks = filter(None, changes.get(DirtyMark, {}).values())
            early = [(*mark[:2], f"{mark[2]} early", *mark[3:], 0) for mark in marks]
            self._insert(schema.TABLES_BY_ROW[DirtyMark][0], early, as_of)
        for row_type, tables in schema.TABLES_BY_ROW.items():
            # Marks come last, so that none is cleared before its work is stored.
            if row_type is DirtyMark:
                summaries = [_summary_columns(*change) for change in transaction.summaries.items()]
                self._insert(schema.SUMMARIES, summaries, as_of)
            # What is added and deleted in one table goes in one insert, which ClickHouse applies whole.
            rows = [
                (to_values(row or row_type(*key)), not row) for key, row in changes.get(row_type, {}).items()
            ]
            if row_type is Chunk:
                rows = [(row + _id_columns(row), deleted) for row, deleted in rows]
            for table in tables:
                some = [(*row[: len(table.columns)], deleted) for row, deleted in rows]
                if table is schema.CHUNKS and some and not any(deleted for _, deleted in rows):
                    self._insert_if_room(table, some)
                else:
                    self._insert(table, some, as_of)

    def write_lock(self) -> AbstractContextManager[object]:
        return nullcontext()

    def membership_lock(self) -> AbstractContextManager[object]:
        return self._membership_lock  # this only spares the threads of one server from doing the same work

    @contextmanager
    def lease(self, name: str) -> Iterator[bool]:
        """Claim first and then look, so that of two workers at most one sees no other claim."""
        claim = (name, os.urandom(8).hex())
        is_live = f"version > {schema.CLOCK} - {LEASE_SECONDS * 10**6}"
        rivals = f"SELECT 1 FROM leases WHERE name = ? AND id != ? AND {is_live} LIMIT 1"
        if self.query(rivals, *claim):
            yield False
            return
        self._insert(schema.LEASES, [(*claim, 0)])
        try:
            yield not self.query(rivals, *claim)
        finally:
            self._insert(schema.LEASES, [(*claim, 1)])

    def require_room(self, size: int) -> None:
        """ClickHouse says that it is full by refusing an insert. So after a refusal, health is an insert."""
        if not size and self._was_refused:
            self._insert_if_room(schema.LEASES, [("health", "", 1)])

    def require_scrub_rights(self) -> None:
        grants = schema.scrub_grants(self._client.database, self._client.cluster)
        if missing := [grant for grant in grants if not self._client.has_grant(grant)]:
            statements = " ".join(f"GRANT {grant} TO …;" for grant in missing)
            raise ConfigurationError(f"Nothing was erased, because the ClickHouse user needs: {statements}")

    def scrub(self, *, thorough: bool) -> None:
        """Removing rows rewrites whole parts, so unless it is asked for it is done only now and then."""
        now, purged_at = self.clock(), dict(self.query("SELECT name, value FROM meta"))
        small_tables = [table for table in schema.ALL_TABLES if table not in schema.LARGE_TABLES]
        for name, tables, every in (
            ("purged small tables", small_tables, PURGE_SMALL_TABLES_EVERY_SECONDS),
            ("purged large tables", schema.LARGE_TABLES, PURGE_LARGE_TABLES_EVERY_SECONDS),
        ):
            if thorough or now - int(purged_at.get(name, 0)) > every * 10**6:
                self._insert(schema.TABLES_BY_ROW[Meta][0], [(name, str(now), 0)])
                for table in tables:
                    self._purge(table, markers_before=now - MARKER_SECONDS * 10**6)
        if thorough:
            self._await_old_parts()

    def close(self) -> None:
        self._client.close()

    def _insert(
        self, table: schema.MergeTree, rows: list[tuple[Any, ...]], as_of: int = 0, **settings: int
    ) -> None:
        columns = table.columns | {"deleted": "UInt8"}
        if as_of:  # otherwise a row's version is the server's time as it is inserted
            columns, rows = columns | {"version": "Int64"}, [(*row, as_of) for row in rows]
        if rows:
            self._client.insert(table.name, columns, rows, **settings)

    def _insert_if_room(self, table: schema.MergeTree, rows: list[tuple[Any, ...]]) -> None:
        try:
            self._insert(table, rows, min_free_disk_bytes_to_perform_insert=MARGIN_BYTES)
        except StoreUnavailable:
            self._was_refused = True
            raise
        self._was_refused = False

    def _purge(self, table: schema.MergeTree, markers_before: int) -> None:
        """First the rows and then the markers that hid them, so that no row is ever seen again."""
        cluster = self._client.cluster
        sql = f"SELECT count(), min(version) FROM {table.name} WHERE deleted"
        [(markers, oldest)] = self._client.query(sql, every_version=True)
        if not markers:
            return
        if table in schema.LARGE_TABLES:
            deleted = self._client.query(schema.deletions(table), every_version=True)
            for some in batched(deleted, _KEYS_PER_PURGE):
                self._mutate(table, schema.purge_rows(table, cluster, some))
        else:  # a small table has too many deletions to name
            self._client.command(schema.merge_fully(table, cluster), alter_sync=2, optimize_throw_if_noop=1)
        if oldest < markers_before:
            self._mutate(table, schema.purge_markers(table, cluster, markers_before))

    def _mutate(self, table: schema.MergeTree, statement: str) -> None:
        """Start a mutation and watch for its end, since a large one outlasts the timeout of any request."""
        client, pause = self._client, 0.01
        client.command(statement, mutations_sync=0)
        sql, name = schema.open_mutations(client.cluster), schema.physical_name(table, client.cluster)
        while unfinished := self.query(sql, client.database, name):
            if failure := max(reason for (reason,) in unfinished):
                raise StoreUnavailable(
                    f"ClickHouse cannot yet rewrite {name}, and keeps trying: {failure[:400]}"
                )
            time.sleep(pause := min(2 * pause, 1))

    def _await_old_parts(self) -> None:
        cluster = self._client.cluster
        names = [schema.physical_name(table, cluster) for table in schema.ALL_TABLES]
        sql = schema.old_parts(cluster)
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
        exists = self.query("SELECT 1 FROM system.tables WHERE database = ? AND name = 'state'", database)
        state = self.query("SELECT kind, key, item, value FROM state") if exists else []
        version = next((int(row[3]) for row in state if tuple(row[:2]) == ("meta", "format")), 0)
        refuse_newer_format(version, FORMAT)
        if version == FORMAT and len(state) == 1:
            return
        # Each step is safe to repeat, and other rows in `state` mean that the last one is still to do.
        for statement in schema.create_tables(database, cluster):
            self._client.command(statement)
        if version:
            for statement in schema.add_format_2_columns(cluster):
                self._client.command(statement)
            run_ids = (run_id for (run_id,) in self.query("SELECT run_id FROM summaries"))
            self.write(from_format_1(state, run_ids))
        self._insert(schema.STATE, [("meta", "format", "", str(FORMAT), 0)])
        if version:
            self._client.command(schema.clear_format_1_state(cluster), mutations_sync=2)


def _id_columns(values: list[Any]) -> list[Any]:
    text, key_ids = indexed_ids(Chunk(*values))
    return [text, sorted(key_ids), 1]


def _summary_columns(run_id: str, row: SummaryRow | None) -> tuple[Any, ...]:
    if row is None:
        return run_id, *_NO_ROW, 1
    return run_id, *encode_summary(row), *row.measures, *zip(*row.facets, strict=True), 0
