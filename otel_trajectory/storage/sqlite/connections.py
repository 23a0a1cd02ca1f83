"""SQLite connections and file locks that stay sound across threads, forks and a deleted database."""

from __future__ import annotations

import mmap
import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

from otel_trajectory.errors import StoreUnavailable
from otel_trajectory.host.process import on_fork

_PRAGMAS = """
    PRAGMA synchronous = FULL;
    PRAGMA secure_delete = ON;
    PRAGMA journal_size_limit = 16777216;
"""
_BUSY_SECONDS = 5
_BUSY_POLL_SECONDS = 0.02
_LOCK_POLL_SECONDS = 0.002

_pools: weakref.WeakSet[ConnectionPool] = weakref.WeakSet()
_locks: weakref.WeakSet[ProcessLock] = weakref.WeakSet()
_pools_changed = threading.Condition()


class ConnectionPool:
    """A pool of connections to one file."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._idle: list[sqlite3.Connection] = []
        self.borrowed = 0
        self._inode: int | None = None
        weakref.finalize(self, _close_all, self._idle)
        with _pools_changed:
            _pools.add(self)

    def is_current(self) -> bool:
        """Whether the file is still the one last marked. A deleted one takes writes, and loses them."""
        try:
            if self._inode == self._path.stat().st_ino:
                return True
        except FileNotFoundError:
            pass
        self.close()
        return False

    def mark_current(self) -> None:
        self._inode = self._path.stat().st_ino

    def borrow(self) -> _Loan:
        return _Loan(self)

    @contextmanager
    def writing(self, *, synced: bool = True) -> Iterator[sqlite3.Connection]:
        """A connection in a transaction. Another program's lock is waited for with no connection borrowed,
        or each fork of the host would wait for it too.
        """
        deadline = time.monotonic() + _BUSY_SECONDS
        while True:
            with self.borrow() as connection:
                try:
                    if not synced:
                        connection.execute("PRAGMA synchronous = NORMAL")
                    if _begin(connection, must=time.monotonic() > deadline):
                        with connection:
                            yield connection
                        return
                finally:
                    if not synced:
                        connection.execute("PRAGMA synchronous = FULL")
            time.sleep(_BUSY_POLL_SECONDS)

    def close(self) -> None:
        with _pools_changed:
            self._inode = None
            _close_all(self._idle)

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(
            self._path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False
        )
        try:
            connection.executescript(_PRAGMAS)
        except BaseException:
            connection.close()
            raise
        return connection


class _Loan:
    """A connection for one `with` block. A generator would cost as much as the query that it serves."""

    __slots__ = ("_connection", "_inode", "_pool")

    def __init__(self, pool: ConnectionPool) -> None:
        self._pool = pool

    def __enter__(self) -> sqlite3.Connection:
        pool = self._pool
        with _pools_changed:
            self._connection, self._inode = pool._idle.pop() if pool._idle else None, pool._inode
            pool.borrowed += 1
        try:
            self._connection = connection = self._connection or pool._connect()
        except BaseException:
            self.__exit__()
            raise
        return connection

    def __exit__(self, *exception: object) -> None:
        pool, connection = self._pool, self._connection
        with _pools_changed:
            if connection and self._inode == pool._inode:
                pool._idle.append(connection)
            elif connection:
                connection.close()
            pool.borrowed -= 1
            _pools_changed.notify_all()


class ProcessLock:
    """A re-entrant lock across threads and processes, which the system frees if its holder dies."""

    def __init__(self, path: Path, timeout_seconds: float) -> None:
        self._path = path
        self._timeout = timeout_seconds
        self._descriptor: int | None = None
        self.reset()
        _locks.add(self)

    def reset(self) -> None:
        self._threads = threading.RLock()
        self._depth = 0
        self._owner: int | None = None
        self._close()  # a forked child's copy would keep the lock held if its parent died

    @property
    def is_mine(self) -> bool:
        return self._owner == threading.get_ident()

    def acquire(self) -> bool:
        if not self._threads.acquire(timeout=self._timeout):
            return False
        is_held = False
        try:
            is_held = self._depth > 0 or self._lock_file()
        finally:
            self._depth, self._owner = self._depth + 1, threading.get_ident()
            if not is_held:
                self.release()
        return is_held

    def release(self) -> None:
        self._depth -= 1
        try:
            if self._descriptor is not None and not self._depth:
                from filelock import unlock_descriptor

                unlock_descriptor(self._descriptor)
        finally:
            if not self._depth:
                self._owner = None
                self._close()
            self._threads.release()

    def _lock_file(self) -> bool:
        """By descriptor, since a `FileLock` costs more than a small commit does."""
        from filelock import lock_descriptor  # it imports asyncio, which a reader has no need of

        deadline = time.monotonic() + self._timeout
        self._descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT | getattr(os, "O_NOFOLLOW", 0), 0o600)
        while not lock_descriptor(self._descriptor, blocking=False):
            if time.monotonic() >= deadline:
                self._close()
                return False
            time.sleep(_LOCK_POLL_SECONDS)
        return True

    def _close(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)

    def __enter__(self) -> None:
        if not self.acquire():
            raise StoreUnavailable(f"The store is busy: {self._path} was held for over {self._timeout:g} s")

    def __exit__(self, *exception: object) -> None:
        self.release()


@contextmanager
def mapped(path: Path) -> Iterator[tuple[BinaryIO, mmap.mmap]]:
    """A database as an unbuffered file and as a map to read. Give back any connection within the block.

    Closing any handle on a file gives up all of the process's locks on it, SQLite's too. So the connections
    are closed first, and new ones take their locks again.
    """
    with ExitStack() as handles:
        try:
            file = handles.enter_context(path.open("r+b", buffering=0))
            yield file, handles.enter_context(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        finally:
            with _pools_changed:
                _drain_pools(timeout=None)
                handles.close()


def _begin(connection: sqlite3.Connection, *, must: bool) -> bool:
    connection.execute("PRAGMA busy_timeout = 0")
    try:
        connection.execute("BEGIN IMMEDIATE")
    except sqlite3.OperationalError as error:
        if must or not error.sqlite_errorname.startswith("SQLITE_BUSY"):
            raise
        return False
    finally:
        connection.execute(f"PRAGMA busy_timeout = {_BUSY_SECONDS * 1000:.0f}")
    return True


def _close_all(connections: list[sqlite3.Connection]) -> None:
    while connections:
        connections.pop().close()


def _before_fork() -> None:
    # SQLite tracks its file locks per process. A child that inherited an open connection would believe it
    # holds locks that it does not, even on connections of its own, and its commits could be lost.
    _pools_changed.acquire()
    _drain_pools(_BUSY_SECONDS)


def _drain_pools(timeout: float | None) -> None:
    """Close every connection, at a moment when no thread is using one. Hold `_pools_changed`."""
    _pools_changed.wait_for(lambda: not any(pool.borrowed for pool in _pools), timeout)
    for pool in list(_pools):
        pool.close()


def _after_fork_in_child() -> None:
    _pools_changed.release()
    for lock in _locks:
        lock.reset()


on_fork(before=_before_fork, after_in_parent=_pools_changed.release, after_in_child=_after_fork_in_child)
