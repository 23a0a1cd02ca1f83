"""The engine for a folder: one SQLite database that several processes can write while others read."""

from __future__ import annotations

import hashlib
import math
import sqlite3
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import msgspec

from otel_trajectory.errors import ConfigurationError, StoreUnavailable
from otel_trajectory.storage.connections import Connections, ProcessLock
from otel_trajectory.storage.engine import (
    Changes,
    Engine,
    Facet,
    Measures,
    SqlDifferences,
    SummaryRow,
    refuse_newer_format,
)
from otel_trajectory.storage.folder import DATABASE_FILE, create_private, prepare_folder

WRITE_TIMEOUT_SECONDS = 5  # under the 10 s after which an OTLP exporter stops waiting to be told to retry
DERIVE_TIMEOUT_SECONDS = 300

# Append only: a store's format version is the number of these that it has had.
MIGRATIONS = (
    """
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
    """,
)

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
        self._connections = Connections(self._path)
        # SQLite before 3.51.3 can corrupt its log when one process writes while another checkpoints, and
        # its own busy-waiting is slow. Commits and checkpoints therefore happen under a lock of ours.
        self._write_lock = ProcessLock(folder / "trajectories.write.lock", WRITE_TIMEOUT_SECONDS)
        self._derive_lock = ProcessLock(folder / "trajectories.derive.lock", DERIVE_TIMEOUT_SECONDS)
        if folder.is_file():
            raise ConfigurationError(f"The store {folder} is a file, and should be a folder")
        with self._as_store_fault():
            self._is_ready(create=False)

    def query(self, sql: str, *parameters: Any) -> list[Any]:
        bound = [msgspec.json.encode(p).decode() if isinstance(p, list) else p for p in parameters]
        with self._as_store_fault():
            if not self._is_ready(create=False):
                return []
            with self._connections.borrow() as connection:
                return connection.execute(
                    sql.replace("IN ?", "IN (SELECT value FROM json_each(?))"), bound
                ).fetchall()

    def clock(self) -> int:
        return 0

    def write(self, changes: Changes) -> None:
        if changes == Changes():
            return
        with self.writing(), self._connections.borrow() as connection, connection:
            connection.execute("BEGIN IMMEDIATE")
            run = connection.executemany
            run("INSERT OR IGNORE INTO chunks VALUES (?, ?, ?, ?, ?, ?)", changes.chunks)
            run("REPLACE INTO state VALUES (?, ?, ?, ?)", [(*k, v) for k, v in changes.entries.items()])
            for run_id in (*changes.dropped_rows, *(row.summary.run_id for row in changes.rows)):
                _drop_row(connection, run_id)
            for row in changes.rows:
                run_id = row.summary.run_id
                connection.execute("INSERT INTO summaries VALUES (?, ?)", (run_id, msgspec.json.encode(row)))
                run(_INSERT_FACET, _facet_rows(row))
            run("DELETE FROM chunks WHERE home = ? AND key = ?", [c[:2] for c in changes.dropped_chunks])
            run("DELETE FROM state WHERE kind = ? AND key = ? AND item = ?", changes.dropped_entries)

    def writing(self) -> AbstractContextManager[None]:
        return self._holding(self._write_lock)

    def deriving(self) -> AbstractContextManager[None]:
        return self._holding(self._derive_lock)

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
        with self.writing(), self._connections.borrow() as connection:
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
        with self._connections.borrow() as connection, connection:
            connection.execute("PRAGMA journal_mode = WAL")
            for number, script in enumerate(MIGRATIONS[version:], version + 1):
                connection.executescript(
                    f"BEGIN IMMEDIATE; {script}; PRAGMA user_version = {number}; COMMIT;"
                )


def _facet_rows(row: SummaryRow) -> list[tuple[Any, ...]]:
    run_id, names = row.summary.run_id, _lines(list(dict.fromkeys(facet.facet for facet in row.facets)))
    return [(run_id, *facet, *row.measures, None if facet.facet else names) for facet in row.facets]


def _lines(names: list[str]) -> str:
    return "\n" + _encoder.encode_lines(names).decode()


def _drop_row(connection: sqlite3.Connection, run_id: str) -> None:
    if found := connection.execute("SELECT body FROM summaries WHERE run_id = ?", (run_id,)).fetchone():
        row = msgspec.json.decode(found[0], type=SummaryRow)
        connection.executemany(
            "DELETE FROM facets WHERE facet = ? AND value = ? AND started_at = ? AND run_id = ?",
            [(facet.facet, facet.value, row.measures.started_at, run_id) for facet in row.facets],
        )
        connection.execute("DELETE FROM summaries WHERE run_id = ?", (run_id,))
