"""A bit-sliced signature file: a matrix of bits that tells which chunks of a block may have a term.

Each column stands for about a kilobyte of `indexed_ids`, and has two bits set for each four bytes of it. A
term is looked up by reading only the rows that its own bytes name, which are stored some to a page.
"""

from __future__ import annotations

import math
import re
import struct
import zlib
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable
from typing import NamedTuple

from otel_trajectory.storage.ids import MAX_TERM_BYTES, indexed_ids
from otel_trajectory.storage.tables import Chunk

PAGES, _ROWS_PER_PAGE = 512, 16
ROWS = PAGES * _ROWS_PER_PAGE
_HASHES = 8179  # the prime near the number of rows that spreads digits best
_COLUMN_BYTES = 1400
# A number such as 4242 4242 4242 4242 has too few different fours to tell it from others.
_LONG_NUMBER = re.compile(rb"[0-9]{12,}")

RowIds = tuple[int, int]  # the first and the last of some chunks
Signature = set[tuple[int, int]]  # pairs of rows, each pair in one page


class Block(NamedTuple):
    """The chunks from the row id `first` to `last`, in groups. A large one has several columns."""

    first: int
    last: int
    chunks: int
    key_ids: set[str]
    columns: list[int]  # the first row id of each column's group
    bits: bytearray

    @classmethod
    def of(cls, chunks: Iterable[tuple[int, Chunk]]) -> Block:
        groups: dict[int, bytes] = {}
        key_ids: set[str] = set()
        start = row_id = count = 0
        for row_id, chunk in chunks:
            text, keys = indexed_ids(chunk)
            if not groups or len(groups[start]) + len(text) // 2 > _COLUMN_BYTES:
                groups[start := row_id] = b""
            groups[start] += text
            key_ids, count = key_ids | keys, count + 1
        sizes = {start: round(len(text) / _COLUMN_BYTES) or 1 for start, text in groups.items()}
        columns = [start for start, size in sizes.items() for _ in range(size)]
        bits = bytearray(math.ceil(len(columns) / 8) * ROWS)
        block = cls(min(groups, default=0), row_id, count, key_ids, columns, bits)
        for start, text in groups.items():
            block._set(start, text)
        return block

    @property
    def width(self) -> int:
        """The bytes in a row."""
        return len(self.bits) // ROWS

    def pages(self) -> list[bytearray]:
        size = len(self.bits) // PAGES
        return [self.bits[start : start + size] for start in range(0, len(self.bits), size)]

    def joined(self, later: Block) -> Block:
        rows = (
            each.bits[n * each.width : (n + 1) * each.width] for n in range(ROWS) for each in (self, later)
        )
        columns = self.columns + self.columns[-1:] * (8 * self.width - len(self.columns)) + later.columns
        chunks, key_ids = self.chunks + later.chunks, self.key_ids | later.key_ids
        return Block(self.first, later.last, chunks, key_ids, columns, bytearray().join(rows))

    def rewrite(self, group: RowIds, chunks: Iterable[Chunk]) -> None:
        """Make a group's columns anew, from the chunks that are left of it."""
        for column in self._columns_of(group[0]):
            place, without = slice(column // 8, None, self.width), ~(1 << column % 8)
            self.bits[place] = self.bits[place].translate(bytes(byte & without for byte in range(256)))
        self._set(group[0], b"".join(indexed_ids(chunk)[0] for chunk in chunks))

    def _set(self, start: int, text: bytes) -> None:
        """The columns' shares of the text overlap, so that any term lies whole in one."""
        bits, width, columns = self.bits, self.width, self._columns_of(start)
        share = math.ceil(len(text) / len(columns))
        for place, column in enumerate(columns):
            byte, bit = column // 8, 1 << column % 8
            for row, other in signature(text[place * share : (place + 1) * share + MAX_TERM_BYTES]):
                bits[row * width + byte] |= bit
                bits[other * width + byte] |= bit

    def _columns_of(self, start: int) -> range:
        return range(bisect_left(self.columns, start), bisect_right(self.columns, start))


def signature(text: bytes) -> Signature:
    """Two rows for each four bytes in a row, wherever they begin, and more for repetitive digits."""
    layouts = [(f"<{(len(text) - start) // 4}I", start) for start in range(min(len(text), 4))]
    numbers = {four for layout, start in layouts for four in struct.unpack_from(layout, text, start)}
    twelves = {digits[n : n + 12] for digits in _LONG_NUMBER.findall(text) for n in range(len(digits) - 11)}
    numbers.update(zlib.crc32(each, seed) for each in twelves if len(set(each)) < 5 for seed in range(3))
    return {(row := number % _HASHES, row ^ (number % (_ROWS_PER_PAGE - 3) + 1)) for number in numbers}


def columns_with(signatures: list[Signature], width: int, page_at: Callable[[int], bytes]) -> int:
    """A bit for each column that has all the rows of some signature."""
    found = 0
    for pairs in signatures:
        columns = -1
        for rows in pairs:
            page = page_at(rows[0] // _ROWS_PER_PAGE)
            for row in rows:
                start = row % _ROWS_PER_PAGE * width
                columns &= int.from_bytes(page[start : start + width], "little")
            if not columns:
                break
        found |= columns
    return found


def group_of(columns: list[int], last: int, row_id: int) -> RowIds:
    """The group that a chunk is in, given its block's `columns` and `last`."""
    following = bisect_right(columns, row_id)
    return columns[following - 1], columns[following] - 1 if following < len(columns) else last
