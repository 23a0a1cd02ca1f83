"""The index of ids in SQLite: a bit-sliced signature file over blocks of chunks, in the order they came.

A block is a matrix of bits. Each column stands for about a kilobyte of `indexed_ids`, and has two bits set
for each four bytes of it. A term is looked up by reading the few rows that its own hashes name.
Chunks that no block covers are always read, so the index may lag, and may be dropped, without a wrong answer.

Deleting a chunk makes its columns anew in the same transaction, so no bit of it is left.
"""

from __future__ import annotations

import math
import re
import sqlite3
import struct
import zlib
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgspec

from otel_trajectory.storage.ids import MAX_TERM_BYTES, IdQuery, indexed_ids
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
_COLUMN_BYTES = 1400
_PAGES, _ROWS_PER_PAGE = 512, 16
_ROWS = _PAGES * _ROWS_PER_PAGE
_HASHES = 8179  # the prime near the number of rows that spreads digits best
# A number such as 4242 4242 4242 4242 has too few different fours to tell it from others.
_LONG_NUMBER = re.compile(rb"[0-9]{12,}")
_END = 2**62
# VACUUM may renumber the chunks, and always changes the schema's version.
_VERSION = "(SELECT schema_version FROM pragma_schema_version)"

RowIds = tuple[int, int]  # the first and the last of some chunks


class Block(NamedTuple):
    """`columns` has the first row id of each column's chunks. A large chunk has several columns."""

    first: int
    last: int
    chunks: int
    key_ids: set[str]
    columns: list[int]
    bits: bytearray

    @property
    def width(self) -> int:
        return len(self.bits) // _ROWS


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


def make_block(chunks: Iterable[tuple[int, Chunk]]) -> Block:
    groups: dict[int, bytes] = {}
    key_ids: set[str] = set()
    first = row_id = count = 0
    for row_id, chunk in chunks:
        text, keys = indexed_ids(chunk)
        if not groups or len(groups[first]) + len(text) // 2 > _COLUMN_BYTES:
            groups[first := row_id] = b""
        groups[first] += text
        key_ids, count = key_ids | keys, count + 1
    columns = [first for first, text in groups.items() for _ in range(round(len(text) / _COLUMN_BYTES) or 1)]
    bits = bytearray(math.ceil(len(columns) / 8) * _ROWS)
    block = Block(min(groups, default=0), row_id, count, key_ids, columns, bits)
    for first, text in groups.items():
        _set_bits(block, _columns_of(block.columns, first), text)
    return block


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
            block = _joined(_read_block(connection, first), block)
    row = (*block[:3], block.width, " ".join(block.key_ids), msgspec.json.encode(block.columns))
    connection.execute(f"REPLACE INTO id_blocks VALUES (?, ?, ?, ?, ?, {_VERSION}, ?)", row)
    _write_bits(connection, block)


def look_up(connection: sqlite3.Connection, query: IdQuery) -> Iterator[RowIds]:
    """The chunks that may answer the query, newest first. Call it within a transaction."""
    yield from reversed(_gaps(connection))
    shortest = (term for term in query.terms if not any(other in term for other in query.terms - {term}))
    wanted = [set(map(_rows_of, _hashes(term))) for term in shortest]
    sql = f"SELECT first, last, width, key_ids FROM id_blocks WHERE schema_version = {_VERSION}"
    for first, last, width, key_ids in connection.execute(f"{sql} ORDER BY first DESC").fetchall():
        if query.key_id and set(key_ids.split()) - {query.key_id}:
            yield first, last
        elif found := _columns_with(connection, first, width, wanted):
            columns = _stored_columns(connection, first)
            starts = {start for place, start in enumerate(columns) if found >> place & 1}
            yield from (_row_ids_of(columns, start, last) for start in sorted(starts, reverse=True))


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
    if 2 * sum(touched.values()) * _ROWS > room:
        connection.executemany("UPDATE id_blocks SET schema_version = -1 WHERE first = ?", zip(touched))


def drop_some_void_pages(connection: sqlite3.Connection) -> bool:
    """Whether there were any. They are few enough to be journalled on a full disk."""
    pages = (
        f"id_blocks CROSS JOIN id_pages ON id BETWEEN first * {_PAGES} AND first * {_PAGES} + {_PAGES - 1}"
    )
    void = f"SELECT id FROM {pages} WHERE schema_version != {_VERSION} LIMIT {_PAGES // 16}"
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
        block = _read_block(connection, first)
        for start in {block.columns[bisect_right(block.columns, row_id) - 1] for row_id in deleted}:
            staying = chunks_between(connection, _row_ids_of(block.columns, start, last))
            text = b"".join(indexed_ids(chunk)[0] for _, chunk in staying)
            _clear_bits(block, columns := _columns_of(block.columns, start))
            _set_bits(block, columns, text)
        _write_bits(connection, block)


def _hashes(text: bytes) -> list[int]:
    """A number for each four bytes in a row, wherever they begin, and for each repetitive twelve digits."""
    formats = [(f"<{(len(text) - start) // 4}I", start) for start in range(min(len(text), 4))]
    found = [four for layout, start in formats for four in struct.unpack_from(layout, text, start)]
    twelves = {number[n : n + 12] for number in _LONG_NUMBER.findall(text) for n in range(len(number) - 11)}
    return found + [zlib.crc32(each, seed) for each in twelves if len(set(each)) < 5 for seed in range(3)]


def _rows_of(number: int) -> tuple[int, int]:
    """Both are in one page."""
    return (row := number % _HASHES), row ^ (number % (_ROWS_PER_PAGE - 3) + 1)


def _joined(earlier: Block, later: Block) -> Block:
    rows = (
        each.bits[n * each.width : (n + 1) * each.width] for n in range(_ROWS) for each in (earlier, later)
    )
    spare = earlier.columns[-1:] * (8 * earlier.width - len(earlier.columns))
    columns, key_ids = [*earlier.columns, *spare, *later.columns], earlier.key_ids | later.key_ids
    return Block(
        earlier.first, later.last, earlier.chunks + later.chunks, key_ids, columns, bytearray().join(rows)
    )


def _set_bits(block: Block, columns: range, text: bytes) -> None:
    """The columns' shares of the text overlap, so that any term lies whole in one."""
    bits, width, share = block.bits, block.width, math.ceil(len(text) / len(columns))
    for place, column in enumerate(columns):
        byte, bit = column // 8, 1 << column % 8
        for row, other in map(
            _rows_of, set(_hashes(text[place * share : (place + 1) * share + MAX_TERM_BYTES]))
        ):
            bits[row * width + byte] |= bit
            bits[other * width + byte] |= bit


def _clear_bits(block: Block, columns: range) -> None:
    for column in columns:
        place, without = slice(column // 8, None, block.width), ~(1 << column % 8)
        block.bits[place] = block.bits[place].translate(bytes(byte & without for byte in range(256)))


def _columns_with(
    connection: sqlite3.Connection, first: int, width: int, wanted: list[set[tuple[int, int]]]
) -> int:
    """A bit for each column that has all the rows of some term."""
    pages: dict[int, bytes] = {}
    found = 0
    for pairs in wanted:
        columns = -1
        for rows in pairs:
            if (page := rows[0] // _ROWS_PER_PAGE) not in pages:
                sql = "SELECT bits FROM id_pages WHERE id = ?"
                [(pages[page],)] = connection.execute(sql, (first * _PAGES + page,))
            for row in rows:
                start = row % _ROWS_PER_PAGE * width
                columns &= int.from_bytes(pages[page][start : start + width], "little")
            if not columns:
                break
        found |= columns
    return found


def _within(row_ids: list[int], first: int, last: int) -> list[int]:
    return row_ids[bisect_left(row_ids, first) : bisect_right(row_ids, last)]


def _columns_of(columns: list[int], start: int) -> range:
    return range(bisect_left(columns, start), bisect_right(columns, start))


def _row_ids_of(columns: list[int], start: int, last: int) -> RowIds:
    following = bisect_right(columns, start)
    return start, columns[following] - 1 if following < len(columns) else last


def _read_block(connection: sqlite3.Connection, first: int) -> Block:
    sql = "SELECT last, chunks, key_ids FROM id_blocks WHERE first = ?"
    [(last, chunks, key_ids)] = connection.execute(sql, (first,))
    pages = connection.execute(
        "SELECT bits FROM id_pages WHERE id BETWEEN ? AND ? ORDER BY id", _page_ids(first)
    )
    bits = bytearray().join(page for (page,) in pages)
    return Block(first, last, chunks, set(key_ids.split()), _stored_columns(connection, first), bits)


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
    size, (start, _) = len(block.bits) // _PAGES, _page_ids(block.first)
    pages = [(start + page, block.bits[page * size : (page + 1) * size]) for page in range(_PAGES)]
    connection.executemany(
        "INSERT INTO id_pages VALUES (?, ?) ON CONFLICT (id) DO UPDATE SET bits = excluded.bits", pages
    )


def _page_ids(first: int) -> tuple[int, int]:
    return first * _PAGES, (first + 1) * _PAGES - 1


def _drop_void_blocks(connection: sqlite3.Connection) -> None:
    for (first,) in connection.execute(
        f"SELECT first FROM id_blocks WHERE schema_version != {_VERSION}"
    ).fetchall():
        _drop(connection, first)


def _drop(connection: sqlite3.Connection, first: int) -> None:
    connection.execute("DELETE FROM id_blocks WHERE first = ?", (first,))
    connection.execute("DELETE FROM id_pages WHERE id BETWEEN ? AND ?", _page_ids(first))
