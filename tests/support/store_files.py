"""Searching a store as someone would who had its disk, and no use for our code."""

import os
import re
from contextlib import closing, suppress
from pathlib import Path
from sqlite3 import connect

import zstandard


def contents_of(folder):
    """The bytes of every file. ClickHouse removes files and folders in the background meanwhile."""
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                yield Path(parent, name).read_bytes()


def everything_in(folder):
    """The bytes of every file, with each compressed frame unpacked, whether it is in use or left behind."""
    files = list(contents_of(folder))
    found = list(files)
    for data in files:
        for frame in re.finditer(re.escape(zstandard.FRAME_HEADER), data):
            with suppress(zstandard.ZstdError):
                found.append(zstandard.ZstdDecompressor().decompressobj().decompress(data[frame.start() :]))
    # A frame that runs over several pages is only in one piece when SQLite reads it.
    for database in Path(folder).glob("*.sqlite3"):
        with closing(connect(database)) as connection:
            found += [zstandard.decompress(body) for (body,) in connection.execute("SELECT body FROM chunks")]
    return b"\n".join(found).decode(errors="replace")
