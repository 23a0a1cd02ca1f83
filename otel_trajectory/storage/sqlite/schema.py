"""The tables in SQLite: their migrations, and how a transaction is written to them."""

from __future__ import annotations

import sqlite3
from collections import defaultdict
from typing import Any

import msgspec

from otel_trajectory.model.json_values import to_json
from otel_trajectory.storage.engine import columns_of, to_values
from otel_trajectory.storage.migrations import from_format_1
from otel_trajectory.storage.sqlite import id_index
from otel_trajectory.storage.summaries import encode_summary
from otel_trajectory.storage.tables import (
    ADDED_MEASURES,
    ADDED_TO_FACETS,
    TABLES,
    Chunk,
    Facet,
    Measures,
    SummaryRow,
    Transaction,
    key_length,
)

_FORMAT_1 = """
    CREATE TABLE chunks (
        home TEXT NOT NULL, key TEXT NOT NULL, trace_id TEXT NOT NULL,
        skeletal INTEGER NOT NULL, received_at INTEGER NOT NULL, body BLOB NOT NULL,
        UNIQUE (home, key)
    );
    CREATE INDEX traces ON chunks (trace_id, home, skeletal);
    CREATE INDEX skeletons_by_age ON chunks (received_at) WHERE skeletal = 1;
    CREATE VIEW chunks_by_trace AS SELECT home, key, trace_id, skeletal, received_at FROM chunks;
    CREATE TABLE state (
        kind TEXT NOT NULL, key TEXT NOT NULL, item TEXT NOT NULL, value BLOB NOT NULL,
        PRIMARY KEY (kind, key, item)
    ) WITHOUT ROWID;
    CREATE TABLE summaries (run_id TEXT NOT NULL UNIQUE, body BLOB NOT NULL);
    -- A run's measures are repeated under each of its facets, so that any filter reads its newest runs
    -- first and any grouping is one ordered scan, with no join and no sort.
    CREATE TABLE facets (
        facet TEXT NOT NULL, value TEXT NOT NULL, started_at INTEGER NOT NULL, run_id TEXT NOT NULL,
        replay INTEGER, termination INTEGER, success INTEGER, duration INTEGER, attempts INTEGER,
        steps INTEGER, retries INTEGER, fallbacks INTEGER, irreversible INTEGER, input_tokens INTEGER,
        output_tokens INTEGER, cost REAL, unpriced INTEGER,
        calls INTEGER, failed_calls INTEGER, own_cost REAL,
        names TEXT, -- under the facet that every run has: the names of its others, as JSON Lines
        PRIMARY KEY (facet, value, started_at, run_id)
    ) WITHOUT ROWID;
"""
_COLUMN_TYPES = {str: "TEXT", int: "INTEGER", bool: "INTEGER", float: "REAL"}

_encoder = msgspec.json.Encoder()
_FACET_COLUMNS = ("run_id", *Measures._fields, *Facet._fields, "names")


def _create_format_1(connection: sqlite3.Connection) -> None:
    for statement in _FORMAT_1.split(";"):
        connection.execute(statement)


def _migrate_to_format_2(connection: sqlite3.Connection) -> None:
    for row_type, (name, also_by) in TABLES.items():
        if row_type is not Chunk:
            columns = ", ".join(
                f"{column.name} {_COLUMN_TYPES[column.kind]}{'' if column.nullable else ' NOT NULL'}"
                for column in columns_of(row_type)
            )
            key = ", ".join(row_type._fields[: key_length(row_type)])
            connection.execute(f"CREATE TABLE {name} ({columns}, PRIMARY KEY ({key})) WITHOUT ROWID")
        if also_by:
            connection.execute(f"CREATE INDEX {name}_{also_by} ON {name} ({also_by})")
            connection.execute(f"CREATE VIEW {name}_by_{also_by} AS SELECT * FROM {name}")
    for statement in id_index.TABLES.split(";"):
        connection.execute(statement)
    connection.execute("ALTER TABLE chunks ADD COLUMN live INTEGER NOT NULL DEFAULT 0")
    for name in ("metrics", "table_rows"):
        connection.execute(f"ALTER TABLE summaries ADD COLUMN {name} BLOB NOT NULL DEFAULT x''")
    for column in (*columns_of(Measures), *columns_of(Facet)):
        if column.name in (*ADDED_MEASURES, *ADDED_TO_FACETS):
            connection.execute(f"ALTER TABLE facets ADD COLUMN {column.name} {_COLUMN_TYPES[column.kind]}")
    state = connection.execute("SELECT kind, key, item, value FROM state").fetchall()
    run_ids = (run_id for (run_id,) in connection.execute("SELECT run_id FROM summaries"))
    apply(connection, from_format_1(state, run_ids))
    connection.execute("DROP TABLE state")


# Append only: a store's format is the number of these that it has had.
MIGRATIONS = (_create_format_1, _migrate_to_format_2)


def apply(connection: sqlite3.Connection, transaction: Transaction) -> None:
    for row_type, changes in transaction.changes.items():
        name, fields = TABLES[row_type].name, row_type._fields
        verb = "INSERT OR IGNORE" if row_type is Chunk else "REPLACE"
        rows = [to_values(row) for row in changes.values() if row is not None]
        connection.executemany(f"{verb} INTO {name} VALUES ({', '.join('?' * len(fields))})", rows)
        if deleted := [key for key, row in changes.items() if row is None]:
            condition = " AND ".join(f"{field} = ?" for field in fields[: key_length(row_type)])
            row_ids = id_index.deleted_row_ids(connection, transaction) if row_type is Chunk else []
            connection.executemany(f"DELETE FROM {name} WHERE {condition}", deleted)
            if row_ids:
                id_index.forget_chunks(connection, row_ids)
    if transaction.summaries:
        _delete_summaries(connection, list(transaction.summaries))
        _insert_summaries(connection, list(filter(None, transaction.summaries.values())))


def _insert_summaries(connection: sqlite3.Connection, rows: list[SummaryRow]) -> None:
    """Most facets have no totals. Those columns are left out, since `None` is slow to bind."""
    encoded = [(row.summary.run_id, *encode_summary(row)) for row in rows]
    connection.executemany("INSERT INTO summaries VALUES (?, ?, ?, ?)", encoded)
    by_length: dict[int, list[tuple[Any, ...]]] = defaultdict(list)
    for row in rows:
        names = as_lines(list(dict.fromkeys(facet.facet for facet in row.facets)))
        for facet in row.facets:
            own = facet.stated() if facet.facet else (*facet, names)
            values = (row.summary.run_id, *row.measures, *own)
            by_length[len(values)].append(values)
    for length, some in by_length.items():
        columns = ", ".join(_FACET_COLUMNS[:length])
        connection.executemany(f"INSERT INTO facets ({columns}) VALUES ({', '.join('?' * length)})", some)


def as_lines(names: list[str]) -> str:
    return "\n" + _encoder.encode_lines(names).decode()


def _delete_summaries(connection: sqlite3.Connection, run_ids: list[str]) -> None:
    sql = "SELECT run_id, body FROM summaries WHERE run_id IN (SELECT value FROM json_each(?))"
    for run_id, body in connection.execute(sql, (to_json(run_ids),)).fetchall():
        row = msgspec.json.decode(body, type=SummaryRow)
        connection.executemany(
            "DELETE FROM facets WHERE facet = ? AND value = ? AND started_at = ? AND run_id = ?",
            [(facet.facet, facet.value, row.measures.started_at, run_id) for facet in row.facets],
        )
        connection.execute("DELETE FROM summaries WHERE run_id = ?", (run_id,))
