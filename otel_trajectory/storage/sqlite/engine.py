"""The engine for a folder: one SQLite database that several processes can write while others read."""

from __future__ import annotations

import hashlib
import math
import shutil
import sqlite3
import tempfile
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import msgspec

from otel_trajectory.errors import ConfigurationError, StoreUnavailable
from otel_trajectory.model.json_values import to_json
from otel_trajectory.storage.engine import Engine, SqlDifferences, columns_of, refuse_newer_format, to_values
from otel_trajectory.storage.folder import DATABASE_FILE, create_private, prepare_folder
from otel_trajectory.storage.migrations import from_format_1
from otel_trajectory.storage.sqlite.connections import ConnectionPool, ProcessLock
from otel_trajectory.storage.tables import TABLES, Chunk, Facet, Measures, SummaryRow, Transaction, key_length

WRITE_TIMEOUT_SECONDS = 5  # under the 10 s after which an OTLP exporter stops waiting to be told to retry
MEMBERSHIP_TIMEOUT_SECONDS = 300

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
_FACET_COLUMNS = ("run_id", *Facet._fields, *Measures._fields, "names")
_INSERT_FACET = (
    f"INSERT INTO facets ({', '.join(_FACET_COLUMNS)}) VALUES ({', '.join('?' * len(_FACET_COLUMNS))})"
)
_HAS_FACET = (
    "EXISTS (SELECT 1 FROM facets AS f "
    "WHERE f.facet = ? AND f.value = ? AND f.started_at = r.started_at AND f.run_id = r.run_id)"
)


def _percentiles(joined: str | None) -> tuple[int | None, int | None]:
    if joined is None:
        return None, None
    durations = sorted(msgspec.json.decode(f"[{joined}]"))
    median, high = (durations[math.ceil(len(durations) * percent / 100) - 1] for percent in (50, 95))
    return median, high


class SqliteEngine(Engine):
    """A store that does not exist reads as empty, and is made by the first write."""

    sql = SqlDifferences(
        runs_with_facet=lambda facet: ("facets AS r WHERE facet = ? AND value = ?", *facet[:2]),
        runs_by_facet=lambda name: ("facets AS r WHERE facet = ?", name),
        has_facet=lambda facet: (_HAS_FACET, *facet[:2]),
        lacks_facet=lambda name: ("instr(names, ?) = 0", _lines([name])),
        # Sorting in Python is several times faster than SQLite's window functions.
        durations="group_concat(duration)",
        percentiles=_percentiles,
    )

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._path = folder / DATABASE_FILE
        self._connections = ConnectionPool(self._path)
        # SQLite before 3.51.3 can corrupt its log when one process writes while another checkpoints, and
        # its own busy-waiting is slow. Commits and checkpoints therefore happen under a lock of ours.
        self._write_lock = ProcessLock(folder / "trajectories.write.lock", WRITE_TIMEOUT_SECONDS)
        self._membership_lock = ProcessLock(folder / "trajectories.derive.lock", MEMBERSHIP_TIMEOUT_SECONDS)
        if folder.is_file():
            raise ConfigurationError(f"The store {folder} is a file, and should be a folder")
        with self._as_store_fault():
            self._is_ready(create=False)

    def query(self, sql: str, *parameters: Any) -> list[Any]:
        # A list of one is bound as a plain value, which lets an index also give the order.
        pieces, bound = sql.split("?"), list(parameters)
        for position, value in enumerate(parameters):
            if isinstance(value, list):
                is_single = len(value) == 1
                pieces[position] += "(" if is_single else "(SELECT value FROM json_each("
                pieces[position + 1] = (")" if is_single else "))") + pieces[position + 1]
                bound[position] = value[0] if is_single else to_json(value)
        with self._as_store_fault():
            if not self._is_ready(create=False):
                return []
            with self._connections.borrow() as connection:
                return connection.execute("?".join(pieces), bound).fetchall()

    def clock(self) -> int:
        return 0

    def write(self, transaction: Transaction) -> None:
        with self.write_lock(), self._connections.borrow() as connection, connection:
            connection.execute("BEGIN IMMEDIATE")
            _apply(connection, transaction)

    def write_lock(self) -> AbstractContextManager[None]:
        return self._holding(self._write_lock)

    def membership_lock(self) -> AbstractContextManager[None]:
        return self._holding(self._membership_lock)

    @contextmanager
    def lease(self, name: str) -> Iterator[bool]:
        lock = ProcessLock(
            self._folder / f"trajectories.{hashlib.sha256(name.encode()).hexdigest()[:16]}.lock", 0
        )
        with self._as_store_fault():
            self._is_ready(create=True)
            won = lock.acquire()
        try:
            yield won
        finally:
            if won:
                lock.release()

    def scrub(self, *, rewrite: bool) -> None:
        if not self._path.exists():
            return
        with self.write_lock(), self._connections.borrow() as connection:
            if rewrite:
                # `secure_delete` zeroes what is deleted, but not the copies left when pages were rebalanced.
                connection.execute("VACUUM")
            deadline = time.monotonic() + WRITE_TIMEOUT_SECONDS
            while connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0] and rewrite:
                if time.monotonic() > deadline:
                    raise StoreUnavailable(
                        f"Another process is reading {self._path}, which keeps deleted text in its journal. "
                        "Close it and try again."
                    )

    def close(self) -> None:
        self._connections.close()

    @contextmanager
    def _holding(self, lock: ProcessLock) -> Iterator[None]:
        with self._as_store_fault():
            self._is_ready(create=True)
            with lock:
                yield

    @contextmanager
    def _as_store_fault(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.DatabaseError, OSError) as error:
            raise StoreUnavailable(f"Cannot use the store at {self._folder}: {error}") from error

    def _is_ready(self, *, create: bool) -> bool:
        """Whether the database exists in today's format, making or migrating it as needed."""
        if self._connections.is_current():
            return True
        if not self._path.exists():
            if not create:
                return False
            prepare_folder(self._folder)
            create_private(self._path)
        if self._version() < len(MIGRATIONS):
            with self._write_lock:
                self._migrate(self._version())
        self._connections.mark_current()
        return True

    def _version(self) -> int:
        with self._connections.borrow() as connection:
            version: int = connection.execute("PRAGMA user_version").fetchone()[0]
        refuse_newer_format(version, len(MIGRATIONS))
        return version

    def _migrate(self, version: int) -> None:
        with self._connections.borrow() as connection:
            connection.execute("PRAGMA journal_mode = WAL")
            for number, migrate in enumerate(MIGRATIONS[version:], version + 1):
                with connection:
                    connection.execute("BEGIN IMMEDIATE")
                    migrate(connection)
                    connection.execute(f"PRAGMA user_version = {number}")


class ReadOnlyEngine(SqliteEngine):
    """Reads a folder that cannot be written to, such as a mounted backup.

    Reading may have to fold runs or migrate, so it works on a private copy, which closing deletes.
    """

    def __init__(self, folder: Path) -> None:
        self._original = folder
        self._copy = tempfile.TemporaryDirectory(prefix="otel-trajectory-")
        try:
            for path in (folder / DATABASE_FILE, *folder.glob(f"{DATABASE_FILE}-wal")):
                shutil.copyfile(path, Path(self._copy.name, path.name))
        except OSError as error:
            self._copy.cleanup()
            raise StoreUnavailable(f"Cannot copy the read-only store {folder} to read it: {error}") from error
        super().__init__(Path(self._copy.name))

    def clock(self) -> int:
        return 1  # so that derived changes can be told from a label or a hold

    def write(self, transaction: Transaction) -> None:
        if not transaction.as_of:
            raise StoreUnavailable(f"The store at {self._original} is read-only")
        super().write(transaction)

    def close(self) -> None:
        super().close()
        self._copy.cleanup()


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
    connection.execute("ALTER TABLE chunks ADD COLUMN live INTEGER NOT NULL DEFAULT 0")
    state = connection.execute("SELECT kind, key, item, value FROM state").fetchall()
    run_ids = (run_id for (run_id,) in connection.execute("SELECT run_id FROM summaries"))
    _apply(connection, from_format_1(state, run_ids))
    connection.execute("DROP TABLE state")


# Append only: a store's format is the number of these that it has had.
MIGRATIONS = (_create_format_1, _migrate_to_format_2)


def _apply(connection: sqlite3.Connection, transaction: Transaction) -> None:
    for row_type, changes in transaction.changes.items():
        name, fields = TABLES[row_type].name, row_type._fields
        verb = "INSERT OR IGNORE" if row_type is Chunk else "REPLACE"
        rows = [to_values(row) for row in changes.values() if row is not None]
        connection.executemany(f"{verb} INTO {name} VALUES ({', '.join('?' * len(fields))})", rows)
        if deleted := [key for key, row in changes.items() if row is None]:
            condition = " AND ".join(f"{field} = ?" for field in fields[: key_length(row_type)])
            connection.executemany(f"DELETE FROM {name} WHERE {condition}", deleted)
    for run_id, summary in transaction.summaries.items():
        _delete_summary(connection, run_id)
        if summary is not None:
            connection.execute("INSERT INTO summaries VALUES (?, ?)", (run_id, _encoder.encode(summary)))
            connection.executemany(_INSERT_FACET, _facet_rows(summary))


def _facet_rows(row: SummaryRow) -> list[tuple[Any, ...]]:
    run_id, names = row.summary.run_id, _lines(list(dict.fromkeys(facet.facet for facet in row.facets)))
    return [(run_id, *facet, *row.measures, None if facet.facet else names) for facet in row.facets]


def _lines(names: list[str]) -> str:
    return "\n" + _encoder.encode_lines(names).decode()


def _delete_summary(connection: sqlite3.Connection, run_id: str) -> None:
    if found := connection.execute("SELECT body FROM summaries WHERE run_id = ?", (run_id,)).fetchone():
        row = msgspec.json.decode(found[0], type=SummaryRow)
        connection.executemany(
            "DELETE FROM facets WHERE facet = ? AND value = ? AND started_at = ? AND run_id = ?",
            [(facet.facet, facet.value, row.measures.started_at, run_id) for facet in row.facets],
        )
        connection.execute("DELETE FROM summaries WHERE run_id = ?", (run_id,))
