"""Clears the old copies of rows that SQLite leaves inside pages which are still in use.

`secure_delete` zeroes a deleted row and a freed page. But when SQLite rebalances a b-tree it packs a page
anew, and what was there stays between the page's cell pointers and its cells. No reader looks at that
space, and only `VACUUM` would clear it. The layout is that of https://sqlite.org/fileformat.html.
"""

from __future__ import annotations

import mmap
import os
import re
import struct
from collections.abc import Iterable, Iterator
from typing import BinaryIO

# Any other page begins with a page number, whose first byte is 0 or 1 in a file of fewer pages than this.
MAX_PAGES = 2**25
_HEADER_BYTES = {2: 12, 5: 12, 10: 8, 13: 8}  # by the first byte of a b-tree's page
_TREE_PAGE = re.compile(b"[%b]" % re.escape(bytes(_HEADER_BYTES)))
_read_header = struct.Struct(">BxxHH").unpack_from


def pages_with_leftovers(data: mmap.mmap, page_size: int) -> list[int]:
    """The offset of each page whose unused space is not blank. Others may write meanwhile."""
    # The first page has only the schema.
    pages = (found.start() * page_size for found in _TREE_PAGE.finditer(data[::page_size], 1))
    return [page for page, _, _ in _leftovers(data, pages, page_size)]


def clear_leftovers(file: BinaryIO, data: mmap.mmap, pages: list[int], page_size: int) -> None:
    """Zero the unused space of these pages. The journal must be empty, and nobody may write meanwhile."""
    for _, start, end in _leftovers(data, pages, page_size):
        file.seek(start)
        file.write(bytes(end - start))
    os.fsync(file.fileno())


def _leftovers(data: mmap.mmap, pages: Iterable[int], page_size: int) -> Iterator[tuple[int, int, int]]:
    """Each of these pages whose unused space is not blank, with where that space starts and ends."""
    is_blank = bytes(page_size).startswith
    for page in pages:
        kind, cells, cells_start = _read_header(data, page)
        if kind in _HEADER_BYTES and (cells_start := cells_start or 65536) <= page_size:
            start, end = page + _HEADER_BYTES[kind] + 2 * cells, page + cells_start
            if not is_blank(data[start:end]):
                yield page, start, end
