"""Takes files into a sink, in few commits, and counts what was taken and what was skipped."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import cached_property
from typing import IO

import msgspec

from otel_trajectory.errors import FormatError
from otel_trajectory.importers.documents import UNKNOWN_FORM, ParsedDocument
from otel_trajectory.importers.files import KNOWN_FORMS
from otel_trajectory.importers.finding import InputFile
from otel_trajectory.ingest.parsing import STANDARD_INPUT, FileParser, item_counts
from otel_trajectory.ingest.pipeline import Pipeline, Sink
from otel_trajectory.ingest.stored import LivePrompts, StoredRuns
from otel_trajectory.model.record import Record
from otel_trajectory.model.span import Batch
from otel_trajectory.settings import Settings
from otel_trajectory.storage.tables import batched

# Each commit waits for the disk, so small pieces and small files are stored together.
COMMIT_BYTES = 4 * 1024 * 1024
COMMIT_ITEMS = 4096
EXPORTS_PER_LOOK = 200
WARNINGS_PER_FILE = 10
OTHER_FILES_NAMED = 3


class IngestCounts(msgspec.Struct):
    """What `ingest` reports."""

    spans: int = 0
    log_records: int = 0
    files: int = 0
    forms: list[str] = []
    unreadable_files: int = 0
    unreadable_parts: int = 0
    metric_batches: int = 0
    runs_already_stored: int = 0
    prompts_taken_live: int = 0


class FileIngester:
    """Moves files into a sink, and counts what it took and what it skipped, which it tells `warn`."""

    def __init__(
        self, sink: Sink, stored: StoredRuns, settings: Settings, warn: Callable[[str], None]
    ) -> None:
        self.counts = IngestCounts()
        self.refused_a_named_file = False
        self._sink, self._warn = sink, warn
        self._parser = FileParser(
            settings, sink.reader.scopes.is_read if isinstance(sink, Pipeline) else None
        )
        self._stored, self._live = stored, LivePrompts(stored)
        self._other_files: list[str] = []
        self._pending = Batch()
        self._pending_bytes = 0

    def ingest(self, chosen: list[InputFile]) -> None:
        with closing(LatestExports()) as exports:
            for source, documents in self._parser.parse(chosen):
                for document in self._reported(source, documents):
                    self._count(document)
                    if document.export_of:
                        exports.add(*document.export_of, document.batch.records)
                    else:
                        self._add(self._new_in(document), document.size, document.counts)
            self._commit()
            self.counts.prompts_taken_live = self._live.count
            for run_ids in batched(exports.run_ids(), EXPORTS_PER_LOOK):
                # Laid over the run's own records, an export would double them.
                stored = self._stored.among(run_ids)
                self.counts.runs_already_stored += len(stored)
                for run_id in run_ids:
                    if run_id not in stored:
                        self._add(*exports.read(run_id))
            self._commit()
        if self._other_files:
            forms = "" if self.counts.files else f" The known ones are {KNOWN_FORMS}."
            self._warn(
                f"Skipped files that are {UNKNOWN_FORM}, such as {', '.join(self._other_files)}.{forms}"
            )

    def _new_in(self, document: ParsedDocument) -> Batch:
        if document.plain_reading:
            return self._stored.in_stored_reading(document.batch, document.plain_reading)
        return self._live.without_them(document.batch) if document.is_session else document.batch

    def _reported(self, source: InputFile, documents: Iterator[ParsedDocument]) -> Iterator[ParsedDocument]:
        rejected, document = 0, None
        try:
            for document in documents:
                for reason in document.batch.rejected[: max(0, WARNINGS_PER_FILE - rejected)]:
                    self._warn(f"Skipped {_name(source)}, {reason}")
                rejected += len(document.batch.rejected)
                yield document
            self.counts.files += 1
            if document is None:
                self._warn(f"Skipped {_name(source)}: it is empty")
        except FormatError as error:
            self._refuse(source, str(error))
        except OSError as error:
            self._refuse(source, error.strerror or "it cannot be read")
        if rejected > WARNINGS_PER_FILE:
            self._warn(f"Skipped {rejected - WARNINGS_PER_FILE:,} more parts of {_name(source)}")

    def _refuse(self, source: InputFile, cause: str) -> None:
        self.counts.unreadable_files += 1
        self.refused_a_named_file |= source.was_named
        is_other_file = cause.startswith(UNKNOWN_FORM)  # of which an agent's own folder has many
        if source.was_named or (self.counts.unreadable_files <= WARNINGS_PER_FILE and not is_other_file):
            self._warn(f"Skipped {_name(source)}: {cause}")
        elif is_other_file and len(self._other_files) < OTHER_FILES_NAMED:
            self._other_files.append(_name(source))

    def _count(self, document: ParsedDocument) -> None:
        self.counts.unreadable_parts += len(document.batch.rejected)
        self.counts.metric_batches += document.is_metrics
        if document.form and document.form not in self.counts.forms:
            self.counts.forms.append(document.form)

    def _add(self, batch: Batch, size: int, counts: tuple[int, int] | None = None) -> None:
        pending, (spans, logs) = self._pending, counts or item_counts(batch)
        self.counts.spans += spans
        self.counts.log_records += logs
        pending.spans += batch.spans
        pending.logs += batch.logs
        pending.records += batch.records
        self._pending_bytes += size
        if self._pending_bytes >= COMMIT_BYTES or _length(pending) >= COMMIT_ITEMS:
            self._commit()

    def _commit(self) -> None:
        if _length(self._pending):
            self._sink.ingest(self._pending)
        self._pending, self._pending_bytes = Batch(), 0


class LatestExports:
    """Keeps the latest export of each run in a private temporary file, until all have been seen.

    An exporter writes a run again whenever it changes, and two exports of a run cannot be merged.
    """

    def __init__(self) -> None:
        self._places: dict[str, tuple[int, int, int]] = {}  # run id -> revision, offset, size

    def add(self, run_id: str, revision: int, records: list[Record]) -> None:
        if run_id not in self._places or revision >= self._places[run_id][0]:
            self._places[run_id] = revision, self._file.tell(), self._file.write(msgspec.json.encode(records))

    def run_ids(self) -> list[str]:
        return list(self._places)

    def read(self, run_id: str) -> tuple[Batch, int]:
        """The run's records and their size in bytes."""
        _, offset, size = self._places[run_id]
        self._file.seek(offset)
        return Batch(records=msgspec.json.decode(self._file.read(size), type=list[Record])), size

    def close(self) -> None:
        if self._places:
            self._file.close()

    @cached_property
    def _file(self) -> IO[bytes]:
        return tempfile.TemporaryFile()


def _length(batch: Batch) -> int:
    return len(batch.spans) + len(batch.logs) + len(batch.records)


def _name(source: InputFile) -> str:
    return (
        "standard input"
        if source.path == STANDARD_INPUT
        else os.fsencode(source.path).decode(errors="replace")
    )
