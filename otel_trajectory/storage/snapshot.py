"""Reading a folder that cannot be written to, such as a mounted backup."""

from __future__ import annotations

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from otel_trajectory.errors import StoreUnavailable
from otel_trajectory.storage.engine import Changes
from otel_trajectory.storage.folder import DATABASE_FILE
from otel_trajectory.storage.sqlite import SqliteEngine


class SnapshotEngine(SqliteEngine):
    """Reading may have to refold runs or migrate, so it works on a private copy, deleted on closing."""

    def __init__(self, folder: Path) -> None:
        self._original = folder
        self._copy = TemporaryDirectory(prefix="otel-trajectory-")
        try:
            for path in (folder / DATABASE_FILE, *folder.glob(f"{DATABASE_FILE}-wal")):
                shutil.copyfile(path, Path(self._copy.name, path.name))
        except OSError as error:
            self._copy.cleanup()
            raise StoreUnavailable(f"Cannot copy the read-only store {folder} to read it: {error}") from error
        super().__init__(Path(self._copy.name))

    def clock(self) -> int:
        return 1  # so that derived changes can be told from a label or a hold

    def write(self, changes: Changes) -> None:
        if not changes.as_of:
            raise StoreUnavailable(f"The store at {self._original} is read-only")
        super().write(changes)

    def close(self) -> None:
        super().close()
        self._copy.cleanup()
