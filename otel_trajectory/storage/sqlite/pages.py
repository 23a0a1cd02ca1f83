"""Clears the old copies of rows that SQLite leaves inside pages which are still in use.

`secure_delete` zeroes a deleted row and a freed page. But when SQLite rebalances a b-tree it packs a page
anew, and what was there stays between the page's cell pointers and its cells. No reader looks at that
space, and only `VACUUM` would clear it. The layout is that of https://sqlite.org/fileformat.html.

Writing to the file behind SQLite's back is safe for these reasons:

- It is done within a write transaction and with an empty journal. So the file is the whole database, and no
  other process can change it, by a commit or by a checkpoint.
- Each page's bounds are read again at that point. The first look, without a lock, only chooses pages.
- Only bytes that mean nothing are changed. So a reader, or a crash after any part of it, finds the same rows.
  A power cut is taken to leave a sector's other bytes alone, as SQLite itself assumes.
"""

from __future__ import annotations

import mmap
import struct
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import BinaryIO

# Any other page begins with a page number, whose first byte is 0 or 1 in a file of fewer pages than this.
MAX_PAGES = 2**25
_JOURNAL_HEADER_BYTES, _FRAME_HEADER_BYTES = 32, 24
_HEADER_BYTES = {2: 12, 5: 12, 10: 8, 13: 8}  # by the first byte of a b-tree's page


def pages_with_leftovers(data: mmap.mmap, page_size: int) -> list[int]:
    """The offset of each page whose unused space is not blank."""
    return [start - start % page_size for start, _ in _leftovers(data, page_size)]


def pages_in_journal(journal: Path, page_size: int) -> set[int]:
    """The offset in the database of each page that the journal has a frame for."""
    with journal.open("rb") as file:
        file.seek(_JOURNAL_HEADER_BYTES)
        frames = iter(partial(file.read, _FRAME_HEADER_BYTES + page_size), b"")
        return {max(int.from_bytes(frame[:4]) - 1, 0) * page_size for frame in frames}


def clear_leftovers(file: BinaryIO, pages: list[int], page_size: int) -> None:
    """Zero the unused space of these pages. The journal must be empty, and nobody may write meanwhile."""
    for page in pages:
        file.seek(page)
        for start, end in _leftovers(file.read(page_size), page_size):
            file.seek(page + start)
            file.write(bytes(end - start))


def _leftovers(data: mmap.mmap | bytes, page_size: int) -> Iterator[tuple[int, int]]:
    """The start and end of each unused space that is not blank, in any page but the schema's first."""
    is_blank, size = bytes(page_size).startswith, len(data) - len(data) % page_size
    headers = struct.iter_unpack(f">BxxHH{page_size - 7}x", memoryview(data)[:size])
    for page, (kind, cells, cells_start) in zip(range(0, size, page_size), headers, strict=True):
        if kind in _HEADER_BYTES and cells_start <= page_size:
            start, end = page + _HEADER_BYTES[kind] + 2 * cells, page + cells_start
            if not is_blank(data[start:end]):
                yield start, end
