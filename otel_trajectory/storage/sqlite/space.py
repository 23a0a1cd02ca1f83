"""Keeps room on the disk for reading and removing runs, both of which write to SQLite's journal."""

from __future__ import annotations

import shutil
from contextlib import suppress
from pathlib import Path

from otel_trajectory.storage.folder import DATABASE_FILE, create_private

RESERVE_FILE = "trajectories.reserve"
_MAX_MARGIN_BYTES = 16 * 2**20
_LEAST_BYTES, _STEP_BYTES, _SHARE = 2 * 2**20, 2**18, 16


class DiskSpace:
    """The room on a store's disk: a margin that new runs may not take, and a file that holds up to as much.

    The file is for when another program fills the disk. Change it only under the write lock.
    """

    def __init__(self, folder: Path) -> None:
        self._folder, self._reserve = folder, folder / RESERVE_FILE
        self._stored = (folder / DATABASE_FILE, folder / f"{DATABASE_FILE}-wal")
        self._lent = 0

    def spare(self) -> int:
        """The free bytes beyond the margin, which is negative on a disk that counts as full."""
        usage = shutil.disk_usage(self._folder)
        return usage.free - _margin(usage.total)

    def release(self) -> None:
        self._lent = max(self._lent, _size(self._reserve))
        self._reserve.unlink(missing_ok=True)

    def reserve(self, largest_run: int = 0) -> None:
        """Bring the file up to what removing any one run needs, or as near as there is room for.

        SQLite journals each page that it clears: the run's own, and those of the indexes that it is in.
        """
        if (held := _size(self._reserve)) >= _MAX_MARGIN_BYTES:
            return
        stored = sum(map(_size, self._stored))
        needed = max(
            min(2 * stored, _LEAST_BYTES), stored // _SHARE, largest_run * 3 // 2 + _LEAST_BYTES // 2
        )
        if (needed := max(needed, self._lent)) > held:
            wanted = min(needed + -needed % _STEP_BYTES, _margin(shutil.disk_usage(self._folder).total))
            with suppress(OSError):
                create_private(self._reserve)
                with self._reserve.open("ab") as file:
                    file.write(bytes(max(wanted - held, 0)))

    def is_reserve_complete(self) -> bool:
        return _size(self._reserve) >= _MAX_MARGIN_BYTES


def _margin(disk_bytes: int) -> int:
    return min(_MAX_MARGIN_BYTES, disk_bytes // 16)


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0
