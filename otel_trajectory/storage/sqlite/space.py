"""Keeps room on the disk for reading and removing runs, both of which write to SQLite's journal."""

from __future__ import annotations

import shutil
from contextlib import suppress
from pathlib import Path

from otel_trajectory.storage.folder import DATABASE_FILE, create_private

RESERVE_FILE = "trajectories.reserve"
_MIN_RESERVE_BYTES, _MAX_MARGIN_BYTES = 2**20, 16 * 2**20


class DiskSpace:
    """The room on a store's disk: a margin that new runs may not take, and a file that holds as much again.

    The file is for when another program fills the disk. Change it only under the write lock.
    """

    def __init__(self, folder: Path) -> None:
        self._folder, self._reserve = folder, folder / RESERVE_FILE
        self._stored = (folder / DATABASE_FILE, folder / f"{DATABASE_FILE}-wal")

    def spare(self) -> int:
        """The free bytes beyond the margin, which is negative on a disk that counts as full."""
        usage = shutil.disk_usage(self._folder)
        return usage.free - _margin(usage.total)

    def release(self) -> None:
        self._reserve.unlink(missing_ok=True)

    def reserve(self) -> None:
        """Bring the file up to its size, which grows with a small store, or as near as there is room for."""
        if (held := _size(self._reserve)) >= _MAX_MARGIN_BYTES:
            return
        if held >= max(stored := sum(map(_size, self._stored)), _MIN_RESERVE_BYTES):
            return
        wanted = min(max(2 * stored, _MIN_RESERVE_BYTES), _margin(shutil.disk_usage(self._folder).total))
        if wanted > held:
            with suppress(OSError):
                create_private(self._reserve)
                with self._reserve.open("ab") as file:
                    file.write(bytes(wanted - held))


def _margin(disk_bytes: int) -> int:
    return min(_MAX_MARGIN_BYTES, disk_bytes // 16)


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0
