"""The formats that hold whole runs instead of spans: chat logs, ATIF and our own export."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import IO

import msgspec
import pydantic

from otel_trajectory.errors import FormatError
from otel_trajectory.importers.atif import is_ours, read_atif, restore
from otel_trajectory.importers.atif_document import AtifDocument
from otel_trajectory.importers.chat import message_lists, objects_in, read_chat
from otel_trajectory.importers.containers import UNKNOWN_FORM, ParsedDocument, Snapshot
from otel_trajectory.importers.to_records import retell
from otel_trajectory.model.span import Batch
from otel_trajectory.model.trajectory import Trajectory
from otel_trajectory.otlp.limits import require_few


def read_transcript(data: bytes, path: Path | None) -> Iterator[ParsedDocument]:
    """Raises `FormatError`, with a cause that names the place and quotes no message or result."""
    try:
        yield from _read(data, path)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise FormatError(f"not a valid trajectory at {place}: {first['type'].replace('_', ' ')}") from None
    except RecursionError:
        raise FormatError("nested too deeply") from None
    except (ValueError, OverflowError) as error:
        raise FormatError(f"not valid: {error}") from None


def _read(data: bytes, path: Path | None) -> Iterator[ParsedDocument]:
    value = msgspec.json.decode(data)
    value = {"messages": value} if isinstance(value, list) else value
    if not isinstance(value, dict):
        raise FormatError(UNKNOWN_FORM)
    require_few(len(objects_in(value.get("steps"))), "steps")
    version = value.get("schema_version")
    if isinstance(version, str) and version.startswith("ATIF-"):
        yield from _read_atif(msgspec.convert(value, AtifDocument, strict=False), path, len(data))
    elif version is not None and {"run_id", "steps"} <= value.keys():
        yield _exported(Trajectory.model_validate(value), "otel-trajectory export", len(data))
    elif message_lists(value):
        yield ParsedDocument(retell(read_chat(value)), "chat log", len(data))
    else:
        raise FormatError(UNKNOWN_FORM)


def _read_atif(document: AtifDocument, path: Path | None, size: int) -> Iterator[ParsedDocument]:
    if not is_ours(document):
        yield from (
            ParsedDocument(retell(run, part), "ATIF", size) for run, part in read_atif(document, path)
        )
        return
    try:
        run = restore(document)
    except (LookupError, TypeError):
        raise FormatError("its extra.otel_trajectory members do not fit its steps") from None
    yield _exported(Trajectory.model_validate(run), "ATIF", size)


def _exported(run: Trajectory, form: str, size: int) -> ParsedDocument:
    return ParsedDocument(retell(run), form, size, snapshot=Snapshot(run.run_id, run.revision))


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
