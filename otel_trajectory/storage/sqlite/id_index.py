"""The index of ids in SQLite: blocks of signatures over the chunks, in the order in which they came.

Chunks that no block covers are always read, so the index may lag, and may be dropped, without a wrong answer.

Deleting a chunk makes its columns anew in the same transaction, so no bit of it is left.
"""

from __future__ import annotations

import sqlite3
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from functools import cache, partial

import msgspec

from otel_trajectory.storage.ids import IdQuery
from otel_trajectory.storage.sqlite.signatures import (
    PAGES,
    ROWS,
    Block,
    RowIds,
    columns_with,
    group_of,
    signature,
)
from otel_trajectory.storage.tables import Chunk, Transaction

TABLES = """
    CREATE TABLE id_blocks (
        first INTEGER PRIMARY KEY, last INTEGER, chunks INTEGER, width INTEGER, key_ids TEXT,
        schema_version INTEGER, columns TEXT
    );
    CREATE TABLE id_pages (id INTEGER PRIMARY KEY, bits BLOB)
"""
BLOCK_BYTES, BLOCK_CHUNKS = 4 * 2**20, 4096  # fewer are quick enough to read whole
MAX_COLUMNS = 2560  # blocks are joined up to this, since a look-up reads some pages of each
_MANY_TERMS = 64
_END = 2**62
# VACUUM may renumber the chunks, and always changes the schema's version.
_VERSION = "(SELECT schema_version FROM pragma_schema_version)"


def next_block(connection: sqlite3.Connection) -> list[tuple[int, str, int]]:
    """The row id, key and size of the chunks for a new block, unless only a few of the newest are left."""
    for first, last in _gaps(connection):
        chunks, size = [], 0
        for chunk in _listing(connection, (first, last)):
            chunks.append(chunk)
            if (size := size + chunk[2]) >= BLOCK_BYTES or len(chunks) == BLOCK_CHUNKS:
                return chunks
        if chunks and last != _END:
            return chunks
    return []


def add_block(connection: sqlite3.Connection, block: Block, listed: list[tuple[int, str, int]]) -> None:
    """Store a block, unless its chunks have changed since they were `listed`, or another came first."""
    if block.chunks != len(listed) or list(_listing(connection, block[:2])) != listed:
        return
    if not any(first <= block.first and block.last <= last for first, last in _gaps(connection)):
        return
    _drop_void_blocks(connection)
    sql = "SELECT first, last, width FROM id_blocks WHERE first < ? ORDER BY first DESC LIMIT 1"
    for first, last, width in connection.execute(sql, (block.first,)).fetchall():
        is_next = not _listing(connection, (last + 1, block.first - 1)).fetchone()
        if is_next and 8 * (width + block.width) <= MAX_COLUMNS:
            block = read_block(connection, first).joined(block)
    row = (*block[:3], block.width, " ".join(block.key_ids), msgspec.json.encode(block.columns))
    connection.execute(f"REPLACE INTO id_blocks VALUES (?, ?, ?, ?, ?, {_VERSION}, ?)", row)
    _write_bits(connection, block)


def look_up(connection: sqlite3.Connection, query: IdQuery) -> Iterator[RowIds]:
    """The chunks that may answer the query, newest first. Call it within a transaction."""
    yield from reversed(_gaps(connection))
    shortest = (term for term in query.terms if sum(map(term.__contains__, query.terms)) == 1)
    wanted = list(map(signature, shortest))
    sql = f"SELECT first, last, width, key_ids FROM id_blocks WHERE schema_version = {_VERSION}"
    for first, last, width, key_ids in connection.execute(f"{sql} ORDER BY first DESC").fetchall():
        if query.key_id and set(key_ids.split()) - {query.key_id}:
            yield first, last
        elif found := columns_with(wanted, width, _page_reader(connection, first, len(wanted))):
            columns = _stored_columns(connection, first)
            starts = {start for place, start in enumerate(columns) if found >> place & 1}
            yield from (group_of(columns, last, start) for start in sorted(starts, reverse=True))


def chunks_between(
    connection: sqlite3.Connection, row_ids: RowIds, limit: int = -1
) -> list[tuple[int, Chunk]]:
    sql = (
        f"SELECT rowid, {', '.join(Chunk._fields)} FROM chunks WHERE rowid BETWEEN ? AND ? ORDER BY 1 LIMIT ?"
    )
    return [(row[0], Chunk(*row[1:])) for row in connection.execute(sql, (*row_ids, limit))]


def deleted_row_ids(connection: sqlite3.Connection, transaction: Transaction) -> list[int]:
    """The row ids, in order, of the chunks that a transaction is about to delete."""
    keys = (key[:2] for key, chunk in transaction.changes.get(Chunk, {}).items() if chunk is None)
    sql = "SELECT rowid FROM chunks WHERE home = ? AND key = ?"
    return sorted(row_id for key in keys for (row_id,) in connection.execute(sql, key))


def void_blocks(connection: sqlite3.Connection, row_ids: list[int], room: int) -> None:
    """Give up the blocks of these chunks if there is not the room to journal them all at once."""
    blocks = connection.execute("SELECT first, last, width FROM id_blocks").fetchall()
    touched = {block[0]: block[2] for block in blocks if _within(row_ids, *block[:2])}
    if 2 * sum(touched.values()) * ROWS > room:
        connection.executemany("UPDATE id_blocks SET schema_version = -1 WHERE first = ?", zip(touched))


def drop_some_void_pages(connection: sqlite3.Connection) -> bool:
    """Whether there were any. They are few enough to be journalled on a full disk."""
    pages = f"id_blocks CROSS JOIN id_pages ON id BETWEEN first * {PAGES} AND first * {PAGES} + {PAGES - 1}"
    void = f"SELECT id FROM {pages} WHERE schema_version != {_VERSION} LIMIT {PAGES // 16}"
    return connection.execute(f"DELETE FROM id_pages WHERE id IN ({void})").rowcount > 0


def forget_chunks(connection: sqlite3.Connection, row_ids: list[int]) -> None:
    """Take out of the index the chunks that this transaction has just deleted."""
    _drop_void_blocks(connection)
    [(newest,)] = connection.execute("SELECT coalesce(max(rowid), 0) FROM chunks")
    for first, last, chunks in connection.execute("SELECT first, last, chunks FROM id_blocks").fetchall():
        deleted = _within(row_ids, first, last)
        if not deleted and last <= newest:
            continue
        [(left,)] = connection.execute(
            "SELECT count(*) FROM chunks WHERE rowid BETWEEN ? AND ?", (first, last)
        )
        # New chunks would get row ids that it covers, or it is now mostly empty.
        if last > newest or 4 * left < chunks:
            _drop(connection, first)
            continue
        block = read_block(connection, first)
        for group in {group_of(block.columns, last, row_id) for row_id in deleted}:
            block.rewrite(group, (chunk for _, chunk in chunks_between(connection, group)))
        _write_bits(connection, block)


def _within(row_ids: list[int], first: int, last: int) -> list[int]:
    return row_ids[bisect_left(row_ids, first) : bisect_right(row_ids, last)]


def read_block(connection: sqlite3.Connection, first: int) -> Block:
    sql = "SELECT last, chunks, key_ids FROM id_blocks WHERE first = ?"
    [(last, chunks, key_ids)] = connection.execute(sql, (first,))
    bits = bytearray().join(_read_pages(connection, first))
    return Block(first, last, chunks, set(key_ids.split()), _stored_columns(connection, first), bits)


def _page_reader(connection: sqlite3.Connection, first: int, terms: int) -> Callable[[int], bytes]:
    """A phone number with no country code has terms enough to need nearly all of a block's pages."""
    if terms >= _MANY_TERMS:
        return _read_pages(connection, first).__getitem__
    return cache(partial(_read_page, connection, first))


def _read_pages(connection: sqlite3.Connection, first: int) -> list[bytes]:
    sql = "SELECT bits FROM id_pages WHERE id BETWEEN ? AND ? ORDER BY id"
    return [page for (page,) in connection.execute(sql, _page_ids(first))]


def _read_page(connection: sqlite3.Connection, first: int, page: int) -> bytes:
    [(bits,)] = connection.execute("SELECT bits FROM id_pages WHERE id = ?", (first * PAGES + page,))
    return bytes(bits)


def _stored_columns(connection: sqlite3.Connection, first: int) -> list[int]:
    [(columns,)] = connection.execute("SELECT columns FROM id_blocks WHERE first = ?", (first,))
    return msgspec.json.decode(columns, type=list[int])


def _gaps(connection: sqlite3.Connection) -> list[RowIds]:
    """The row ids that no block covers."""
    sql = f"SELECT first, last FROM id_blocks WHERE schema_version = {_VERSION} ORDER BY first"
    edges = [0, *(edge for block in connection.execute(sql) for edge in block), _END + 1]
    return [
        (last + 1, first - 1) for last, first in zip(edges[::2], edges[1::2], strict=True) if first > last + 1
    ]


def _listing(connection: sqlite3.Connection, row_ids: RowIds) -> sqlite3.Cursor:
    return connection.execute(
        "SELECT rowid, key, length(body) FROM chunks WHERE rowid BETWEEN ? AND ?", row_ids
    )


def _write_bits(connection: sqlite3.Connection, block: Block) -> None:
    sql = "INSERT INTO id_pages VALUES (?, ?) ON CONFLICT (id) DO UPDATE SET bits = excluded.bits"
    connection.executemany(sql, enumerate(block.pages(), block.first * PAGES))


def _page_ids(first: int) -> tuple[int, int]:
    return first * PAGES, (first + 1) * PAGES - 1


def _drop_void_blocks(connection: sqlite3.Connection) -> None:
    sql = f"SELECT first FROM id_blocks WHERE schema_version != {_VERSION}"
    for (first,) in connection.execute(sql).fetchall():
        _drop(connection, first)


def _drop(connection: sqlite3.Connection, first: int) -> None:
    connection.execute("DELETE FROM id_blocks WHERE first = ?", (first,))
    connection.execute("DELETE FROM id_pages WHERE id BETWEEN ? AND ?", _page_ids(first))
