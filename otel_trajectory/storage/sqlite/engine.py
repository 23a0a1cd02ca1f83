"""The engine for a folder: one SQLite database that several processes can write while others read."""

from __future__ import annotations

import hashlib
import os
import shutil
import sqlite3
import tempfile
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import lru_cache
from itertools import zip_longest
from pathlib import Path
from typing import Any, BinaryIO

from otel_trajectory.errors import ConfigurationError, StoreUnavailable
from otel_trajectory.model.json_values import to_json
from otel_trajectory.storage.engine import Engine, refuse_newer_format
from otel_trajectory.storage.folder import DATABASE_FILE, create_private, prepare_folder
from otel_trajectory.storage.ids import IdQuery
from otel_trajectory.storage.sqlite import id_index
from otel_trajectory.storage.sqlite.connections import ConnectionPool, ProcessLock, mapped
from otel_trajectory.storage.sqlite.pages import (
    MAX_PAGES,
    clear_leftovers,
    pages_in_journal,
    pages_with_leftovers,
)
from otel_trajectory.storage.sqlite.queries import SQL
from otel_trajectory.storage.sqlite.schema import MIGRATIONS, apply
from otel_trajectory.storage.sqlite.signatures import Block
from otel_trajectory.storage.sqlite.space import DiskSpace
from otel_trajectory.storage.tables import AnyRow, Chunk, Transaction, batched

WRITE_TIMEOUT_SECONDS = 5  # under the 10 s after which an OTLP exporter stops waiting to be told to retry
MEMBERSHIP_TIMEOUT_SECONDS = 300
MIN_REUSABLE_BYTES = 512 * 1024
_CHUNKS_PER_READ = 64
_BEGIN_READING = "BEGIN; SELECT 1 FROM meta LIMIT 1"
_PAGES_PER_LOCK = 20_000  # so that no writer waits long for them to be cleared
_MEASURE_EVERY_BYTES = 256 * 1024


class _StoreFault:
    """A `with` block that raises the database's and the disk's errors as `StoreUnavailable`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def __enter__(self) -> None:
        return None

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, (sqlite3.DatabaseError, OSError)):
            raise StoreUnavailable(f"Cannot use the store at {self._folder}: {error}") from error


@lru_cache(maxsize=256)
def _with_lists(sql: str, are_single: tuple[bool | None, ...]) -> str:
    """The statement with brackets around each parameter that is a list. For any other the flag is `None`."""
    marks = {None: "?", True: "(?)", False: "(SELECT value FROM json_each(?))"}
    first, *rest = sql.split("?")
    return first + "".join(marks[is_single] + piece for is_single, piece in zip_longest(are_single, rest))


class SqliteEngine(Engine):
    """A store that does not exist reads as empty, and is made by the first write."""

    sql = SQL

    def __init__(self, folder: Path) -> None:
        self._folder, self._as_store_fault = folder, _StoreFault(folder)
        self._path = folder / DATABASE_FILE
        self._journal = folder / f"{DATABASE_FILE}-wal"
        self._connections = ConnectionPool(self._path)
        self._space, self._unmeasured = DiskSpace(folder), Counter[str]()
        # SQLite before 3.51.3 can corrupt its log when one process writes while another checkpoints, and
        # its own busy-waiting is slow. Commits and checkpoints therefore happen under a lock of ours.
        self._write_lock = ProcessLock(folder / "trajectories.write.lock", WRITE_TIMEOUT_SECONDS)
        self._membership_lock = ProcessLock(folder / "trajectories.derive.lock", MEMBERSHIP_TIMEOUT_SECONDS)
        self._scrub_lock = ProcessLock(folder / "trajectories.scrub.lock", MEMBERSHIP_TIMEOUT_SECONDS)
        if folder.is_file():
            raise ConfigurationError(f"The store {folder} is a file, and should be a folder")
        with self._as_store_fault:
            self._is_ready(create=False)

    def query(self, sql: str, *parameters: Any) -> list[Any]:
        # A list of one is bound as a plain value, which lets an index also give the order.
        are_single = tuple([len(value) == 1 if isinstance(value, list) else None for value in parameters])
        bound = [
            value if is_single is None else value[0] if is_single else to_json(value)
            for value, is_single in zip(parameters, are_single, strict=True)
        ]
        with self._as_store_fault:
            if not self._is_ready(create=False):
                return []
            with self._connections.borrow() as connection:
                return connection.execute(_with_lists(sql, are_single), bound).fetchall()

    def chunks_with(self, query: IdQuery) -> Iterator[Chunk]:
        with self._as_store_fault:
            if not self._is_ready(create=False):
                return
            with self._connections.borrow() as connection, connection:
                connection.execute("BEGIN")
                found = list(id_index.look_up(connection, query))
        for row_ids in found:
            yield from (chunk for _, chunk in self._chunks_between(*row_ids))

    def index_ids(self) -> int:
        with self._as_store_fault:
            if not self._is_ready(create=False) or self._space.spare() < id_index.BLOCK_BYTES:
                return 0
            with self._connections.borrow() as connection:
                listed = id_index.next_block(connection)
        if listed:
            block = Block.of(self._chunks_between(listed[0][0], listed[-1][0]))
            with self.write_lock(), self._connections.writing() as connection:
                id_index.add_block(connection, block, listed)
        return len(listed)

    def _chunks_between(self, first: int, last: int) -> Iterator[tuple[int, Chunk]]:
        """A few at a time, since a long read keeps the journal from being emptied, and holds up a fork."""
        while first <= last:
            with self._as_store_fault, self._connections.borrow() as connection:
                chunks = id_index.chunks_between(connection, (first, last), _CHUNKS_PER_READ)
            yield from chunks
            first = chunks[-1][0] + 1 if len(chunks) == _CHUNKS_PER_READ else last + 1

    def clock(self) -> int:
        return 0

    def write(self, transaction: Transaction) -> None:
        writing = self._connections.writing(synced=transaction.is_synced)
        with self.write_lock():
            if None in transaction.changes.get(Chunk, {}).values():
                self._make_room_to_delete(transaction)
            with self._with_room(), writing as connection:
                apply(connection, transaction)
            self._reserve_for(filter(None, transaction.changes.get(Chunk, {}).values()))

    def sync(self) -> None:
        """SQLite holds no lock on its journal, and syncs whatever it moves from there to the database."""
        with (
            self._as_store_fault,
            suppress(FileNotFoundError),
            self._journal.open("r+b", 0) as journal,
        ):
            os.fsync(journal.fileno())

    def require_room(self, size: int) -> None:
        """Records are written twice, to the journal and then to the database, unless it has pages free."""
        with self._as_store_fault:
            if not self._path.exists() or (spare := self._space.spare()) > 2 * size:
                return
        reusable = self._pragma("freelist_count") * self._pragma("page_size")
        if reusable < max(size, MIN_REUSABLE_BYTES) or size > max(spare, MIN_REUSABLE_BYTES):
            raise StoreUnavailable(
                f"The disk of the store at {self._folder} is full. Free some space, or run `prune`."
            )

    def require_scrub_rights(self) -> None:
        return  # whoever can delete a row can write to the file

    def write_lock(self) -> AbstractContextManager[None]:
        return self._as_store_fault if self._write_lock.is_mine else self._holding(self._write_lock)

    def membership_lock(self) -> AbstractContextManager[None]:
        return self._holding(self._membership_lock)

    @contextmanager
    def lease(self, name: str) -> Iterator[bool]:
        lock = ProcessLock(
            self._folder / f"trajectories.{hashlib.sha256(name.encode()).hexdigest()[:16]}.lock", 0
        )
        with self._as_store_fault:
            self._is_ready(create=True)
            won = lock.acquire()
        try:
            yield won
        finally:
            if won:
                lock.release()

    def scrub(self, *, thorough: bool) -> None:
        if not self._path.exists():
            return
        with self._holding(self._scrub_lock):  # or another could shorten the file while this has it mapped
            self._scrub(thorough)

    def _scrub(self, thorough: bool) -> None:
        with self.write_lock(), self._with_room(), self._connections.borrow() as connection:
            pages, page_size = self._pragma("page_count"), self._pragma("page_size")
            size, used = pages * page_size, (pages - self._pragma("freelist_count")) * page_size
            # On a nearly full disk, a database that is now mostly empty gives its space back, if a copy fits.
            shrinks = (
                2 * used < min(shutil.disk_usage(self._folder).free, size) and self._space.spare() < size
            )
            is_unknown_layout = pages >= MAX_PAGES or self._pragma("auto_vacuum") != 0
            if shrinks or (thorough and is_unknown_layout):
                connection.execute("VACUUM")
            self._empty_journal(connection, must=thorough)
        if thorough and not is_unknown_layout:
            self._clear_pages(page_size)

    def close(self) -> None:
        self._connections.close()

    def _make_room_to_delete(self, transaction: Transaction) -> None:
        """Deleting chunks rewrites their blocks of the index. With little room, those go first, in pieces."""
        with self._with_room(), self._connections.writing(synced=False) as connection:
            row_ids = id_index.deleted_row_ids(connection, transaction)
            id_index.void_blocks(connection, row_ids, self._space.spare())
        while True:
            with self._with_room(), self._connections.writing(synced=False) as connection:
                if not id_index.drop_some_void_pages(connection):
                    return

    def _reserve_for(self, added: Iterable[AnyRow]) -> None:
        """Grow the reserve for a large run. Runs are measured only now and then, which reads their rows."""
        for chunk in map(Chunk._make, added):
            self._unmeasured[chunk.home] += len(chunk.body)
        if self._unmeasured.total() > _MEASURE_EVERY_BYTES:
            homes, self._unmeasured = list(self._unmeasured), Counter()
            sql = "SELECT sum(length(body)) FROM chunks WHERE home IN ? GROUP BY home"
            if not self._space.is_reserve_complete():
                self._space.reserve(max((size for (size,) in self.query(sql, homes)), default=0))

    def _clear_pages(self, page_size: int) -> None:
        """Others write meanwhile, and may give a page another number. So whatever they write is cleared too.

        An open read keeps all of that in the journal, and the file as it is.
        """
        with mapped(self._path) as (file, data), self._connections.borrow() as connection, connection:
            with self.write_lock():
                self._empty_journal(connection, must=True)
                connection.executescript(_BEGIN_READING)
            for pages in batched(pages_with_leftovers(data, page_size), _PAGES_PER_LOCK):
                with self.write_lock():
                    written = pages_in_journal(self._journal, page_size)
                    connection.rollback()
                    with self._with_room():
                        self._clear(connection, file, sorted({*pages, *written}), page_size)
                    connection.executescript(_BEGIN_READING)
                os.fsync(file.fileno())  # the slow part, for which no writer need wait

    def _clear(self, connection: sqlite3.Connection, file: BinaryIO, pages: list[int], size: int) -> None:
        self._empty_journal(connection, must=True)
        with connection:
            connection.execute("BEGIN IMMEDIATE")
            if self._journal.stat().st_size:
                raise StoreUnavailable(f"Another program is writing to {self._path}. Try again.")
            clear_leftovers(file, pages, size)
            # Any commit makes other connections drop their cached pages, which they might write back.
            connection.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")
        connection.execute("PRAGMA shrink_memory")

    def _empty_journal(self, connection: sqlite3.Connection, *, must: bool) -> None:
        deadline = time.monotonic() + WRITE_TIMEOUT_SECONDS
        while connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0] and must:
            if time.monotonic() > deadline:
                raise StoreUnavailable(
                    f"Another process is reading {self._path}, which keeps deleted text in its journal. "
                    "Close it and try again."
                )

    def _pragma(self, name: str) -> int:
        value: int = self.query(f"PRAGMA {name}")[0][0]
        return value

    @contextmanager
    def _with_room(self) -> Iterator[None]:
        """On a full disk, lend the reserve to a write and then take its journal back. Hold the write lock."""
        if is_full := self._space.spare() < 0:
            self._space.release()
        try:
            yield
        finally:
            if is_full:
                with suppress(sqlite3.OperationalError), self._connections.borrow() as connection:
                    self._empty_journal(connection, must=False)
            self._space.reserve()

    @contextmanager
    def _holding(self, lock: ProcessLock) -> Iterator[None]:
        with self._as_store_fault:
            self._is_ready(create=True)
            with lock:
                yield

    def _is_ready(self, *, create: bool) -> bool:
        """Whether the database exists in today's format, making or migrating it as needed."""
        if self._connections.is_current():
            return True
        if not self._path.exists():
            if not create:
                return False
            prepare_folder(self._folder)
            create_private(self._path)
        if self._space.spare() < 0:  # even to read, SQLite makes a file
            with self._write_lock, self._with_room():
                self._version()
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
