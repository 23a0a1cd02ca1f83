"""Trajectories out to a JSON Lines file."""

from __future__ import annotations

import mmap
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import msgspec
from filelock import FileLock

from otel_trajectory.errors import ConfigurationError
from otel_trajectory.exporters.protocol import TrajectoryExporter
from otel_trajectory.storage.folder import create_private

if TYPE_CHECKING:
    from otel_trajectory.model.trajectory import Trajectory


_OPENING = b'{"schema_version":'


class _Line(msgspec.Struct):
    run_id: str


class JsonLinesExporter(TrajectoryExporter):
    """Appends one trajectory a line to a file that only its owner can read.

    The file is opened for each batch, so it may be rotated, and several stores may share it.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(path).expanduser().resolve()
        if self._path.exists() and not self._path.is_file():
            raise ConfigurationError(f"The exporter jsonl:{path} must name a regular file.")
        self._lock = FileLock(self._beside("lock"), mode=0o600)
        self.name = f"jsonl:{self._path}"

    def export(self, trajectories: Sequence[Trajectory]) -> None:
        with self._opened() as file:
            _write_durably(file, (one.model_dump_json().encode() + b"\n" for one in trajectories))

    def forget(self, run_ids: Sequence[str]) -> None:
        """Rewrite the file without these runs' lines."""
        if not self._path.exists():
            return
        forgotten, draft = set(run_ids), self._beside("new")
        with self._opened() as lines:
            lines.seek(0)
            create_private(draft)
            with draft.open("wb") as file:
                _write_durably(file, (line for line in lines if _run_id(line) not in forgotten))
            lines.close()  # Windows cannot replace a file that is open
            shutil.copymode(self._path, draft)
            draft.replace(self._path)

    @contextmanager
    def _opened(self) -> Iterator[BinaryIO]:
        with self._lock:
            create_private(self._path)
            with self._path.open("a+b") as file:
                _drop_torn_line(file)
                yield file

    def _beside(self, suffix: str) -> Path:
        return self._path.with_name(f".{self._path.name}.{suffix}")


def _drop_torn_line(file: BinaryIO) -> None:
    """Cut off what a writer left half written when it was killed. That batch is still owed."""
    if not file.tell():
        return
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        whole = content.rfind(b"\n") + 1
        last = content[whole:]
    if not last:
        return
    if last.startswith(_OPENING[: len(last)]) and _run_id(last) is None:
        file.truncate(whole)
    else:  # a whole line, or not ours, saved by an editor without its line end
        file.write(b"\n")


def _run_id(line: bytes) -> str | None:
    try:
        return msgspec.json.decode(line, type=_Line).run_id
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None


def _write_durably(file: BinaryIO, lines: Iterable[bytes]) -> None:
    file.writelines(lines)
    file.flush()
    os.fsync(file.fileno())
