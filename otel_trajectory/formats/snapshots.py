"""Of several exports of one run, the latest."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from functools import cached_property
from typing import IO

import msgspec

from otel_trajectory.formats.found import Snapshot
from otel_trajectory.model.span import Batch


class LatestSnapshots:
    """An exporter writes a run again whenever it changes, and two pictures of a run cannot be merged.

    So they wait in a private temporary file until all have been seen.
    """

    def __init__(self) -> None:
        self._places: dict[str, tuple[int, int, int]] = {}  # run id -> revision, offset, size

    def add(self, snapshot: Snapshot, batch: Batch) -> None:
        known = self._places.get(snapshot.run_id)
        if known is None or snapshot.revision >= known[0]:
            offset = self._file.tell()
            self._places[snapshot.run_id] = (
                snapshot.revision,
                offset,
                self._file.write(msgspec.json.encode(batch)),
            )

    def __iter__(self) -> Iterator[tuple[str, Batch, int]]:
        """Each run's id, its spans and their size in bytes."""
        for run_id, (_, offset, size) in self._places.items():
            self._file.seek(offset)
            yield run_id, msgspec.json.decode(self._file.read(size), type=Batch), size

    def close(self) -> None:
        if self._places:
            self._file.close()

    @cached_property
    def _file(self) -> IO[bytes]:
        return tempfile.TemporaryFile()
