"""The `ingest` command, which takes in files."""

from __future__ import annotations

import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import IO, BinaryIO

import click
import msgspec

from otel_trajectory.cli.options import opened, with_settings
from otel_trajectory.errors import ConfigurationError, FormatError, RunNotFound
from otel_trajectory.exporters.worker import Exporters
from otel_trajectory.importers.documents import ParsedDocument
from otel_trajectory.importers.files import InputFile, input_files, read_stream
from otel_trajectory.ingest.pipeline import Pipeline, Sink, open_sink
from otel_trajectory.model.record import Record
from otel_trajectory.model.span import Batch
from otel_trajectory.rendering.text import one_line
from otel_trajectory.rendering.wording import plural
from otel_trajectory.settings import Settings
from otel_trajectory.store.base import Store

STANDARD_INPUT = Path("-")
# Each commit waits for the disk, so small pieces and small files are stored together.
COMMIT_BYTES = 4 * 1024 * 1024
COMMIT_ITEMS = 4096
WARNINGS_PER_FILE = 10


class IngestCounts(msgspec.Struct):
    """What `ingest` reports. A record of an imported run counts as a span, and its label as a log record."""

    spans: int = 0
    log_records: int = 0
    files: int = 0
    forms: list[str] = []
    unreadable_files: int = 0
    unreadable_parts: int = 0
    metric_batches: int = 0
    runs_already_stored: int = 0

    def sentence(self) -> str:
        logs = f" and {plural(self.log_records, 'log record')}" if self.log_records else ""
        forms = f" ({', '.join(self.forms)})" if self.forms else ""
        taken = f"Took {plural(self.spans, 'span')}{logs} from {plural(self.files, 'file')}{forms}."
        left_out = [
            (self.unreadable_files, "unreadable file", ""),
            (self.unreadable_parts, "unreadable part", ""),
            (self.metric_batches, "request", " of metrics"),
            (self.runs_already_stored, "exported run", " that the store already has"),
        ]
        skipped = [plural(count, noun) + rest for count, noun, rest in left_out if count]
        return f"{taken} Skipped {', '.join(skipped)}." if skipped else taken


@click.command("ingest")
@click.argument(
    "paths", metavar="FILE...", nargs=-1, type=click.Path(exists=True, allow_dash=True, path_type=Path)
)
@click.option("--json", "as_json", is_flag=True, help="Print the counts as JSON.")
@with_settings
def ingest_command(paths: tuple[Path, ...], as_json: bool, settings: Settings) -> None:
    """Take in files, folders or standard input (-). Taking them in again changes nothing.

    It reads OTLP (JSON, JSON Lines, protobuf), Jaeger and Tempo JSON, ATIF, chat logs and our own jsonl
    export, each also in gzip or zstd. A damaged line is named and skipped. Exits 2 if a named file, or a
    whole folder, had nothing readable.
    """
    if not paths and sys.stdin.isatty():
        raise click.UsageError("Name a file or a folder, or pipe telemetry to standard input.")
    chosen = input_files(paths or [STANDARD_INPUT], leaving_out=Path(settings.store))
    with ingesting_into(settings) as sink:
        ingester = FileIngester(
            sink, StoredRuns(sink.store if isinstance(sink, Pipeline) else opened(settings))
        )
        ingester.ingest(chosen)
        click.echo(msgspec.json.encode(ingester.counts) if as_json else ingester.counts.sentence())
    if ingester.refused_a_named_file or not ingester.counts.files:
        sys.exit(2)


@contextmanager
def ingesting_into(settings: Settings) -> Iterator[Sink]:
    """The store's sink. After the block, the runs can be listed and have gone to any exporters."""
    with closing(open_sink(settings)) as sink:
        if not isinstance(sink, Pipeline):
            yield sink
            return
        with closing(Exporters(sink.store)) as delivery:
            yield sink
            sink.store.refresh()
            delivery.deliver()
        if not (sink.store.is_empty() or sink.store.page(limit=1)):
            click.echo("No agent was found in these spans, so there is no run to list.", err=True)


class FileIngester:
    """Moves files into a sink, and counts what it took and what it skipped."""

    def __init__(self, sink: Sink, is_stored: Callable[[str], bool]) -> None:
        self.counts = IngestCounts()
        self.refused_a_named_file = False
        self._sink = sink
        self._is_stored = is_stored
        self._pending = Batch()
        self._pending_bytes = 0

    def ingest(self, chosen: list[InputFile]) -> None:
        with Progress(_total_bytes(chosen)) as progress, closing(LatestExports()) as exports:
            for source in chosen:
                for document in self._read(source, progress):
                    self._count(document)
                    if document.export_of:
                        exports.add(*document.export_of, document.batch.records)
                    else:
                        self._add(document.batch, document.size)
            self._commit()
            for run_id, batch, size in exports:
                if self._is_stored(run_id):  # laid over the run's own records, an export would double them
                    self.counts.runs_already_stored += 1
                else:
                    self._add(batch, size)
            self._commit()

    def _read(self, source: InputFile, progress: Progress) -> Iterator[ParsedDocument]:
        path = None if source.path == STANDARD_INPUT else source.path
        rejected, document = 0, None
        try:
            with path.open("rb") if path else nullcontext(sys.stdin.buffer) as stream:
                for document in read_stream(progress.watching(stream), path):
                    for reason in document.batch.rejected[: max(0, WARNINGS_PER_FILE - rejected)]:
                        progress.warn(f"Skipped {_name(source)}, {reason}")
                    rejected += len(document.batch.rejected)
                    yield document
            self.counts.files += 1
            if document is None:
                progress.warn(f"Skipped {_name(source)}: it is empty")
        except FormatError as error:
            self._refuse(source, str(error), progress)
        except OSError as error:
            self._refuse(source, error.strerror or "it cannot be read", progress)
        if rejected > WARNINGS_PER_FILE:
            progress.warn(f"Skipped {rejected - WARNINGS_PER_FILE:,} more parts of {_name(source)}")

    def _refuse(self, source: InputFile, cause: str, progress: Progress) -> None:
        self.counts.unreadable_files += 1
        self.refused_a_named_file |= source.was_named
        if source.was_named or self.counts.unreadable_files <= WARNINGS_PER_FILE:
            progress.warn(f"Skipped {_name(source)}: {cause}")

    def _count(self, document: ParsedDocument) -> None:
        self.counts.unreadable_parts += len(document.batch.rejected)
        self.counts.metric_batches += document.is_metrics
        if document.form and document.form not in self.counts.forms:
            self.counts.forms.append(document.form)

    def _add(self, batch: Batch, size: int) -> None:
        pending, labels = self._pending, sum(record.kind == "label" for record in batch.records)
        self.counts.spans += len(batch.spans) + len(batch.records) - labels
        self.counts.log_records += len(batch.logs) + labels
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

    def __iter__(self) -> Iterator[tuple[str, Batch, int]]:
        """Each run's id, its records and their size in bytes."""
        for run_id, (_, offset, size) in self._places.items():
            self._file.seek(offset)
            yield run_id, Batch(records=msgspec.json.decode(self._file.read(size), type=list[Record])), size

    def close(self) -> None:
        if self._places:
            self._file.close()

    @cached_property
    def _file(self) -> IO[bytes]:
        return tempfile.TemporaryFile()


class StoredRuns:
    """Tells whether the store has a run, for as long as it answers: a Collector or a write token cannot."""

    def __init__(self, store: Store) -> None:
        self._store: Store | None = store

    def __call__(self, run_id: str) -> bool:
        try:
            return self._store is not None and bool(self._store.summary(run_id))
        except RunNotFound:
            return False
        except ConfigurationError:
            self._store = None
            return False


class Progress:
    """One line on a terminal that says how much has been read. Elsewhere only warnings are written."""

    def __init__(self, total_bytes: int | None) -> None:
        self._total = total_bytes
        self._read = 0
        self._line = ""

    def __enter__(self) -> Progress:
        return self

    def __exit__(self, *exception: object) -> None:
        self._show("")

    def watching(self, stream: BinaryIO) -> Callable[[int], bytes]:
        def read(size: int) -> bytes:
            self._read += len(data := stream.read(size))
            if self._total:
                self._show(f"Read {min(self._read / self._total, 1):.0%} of {self._total / 1e6:,.1f} MB")
            else:
                self._show(f"Read {self._read / 1e6:,.0f} MB")
            return data

        return read

    def warn(self, message: str) -> None:
        self._show("")
        click.echo(one_line(message), err=True)

    def _show(self, line: str) -> None:
        if line != self._line and sys.stderr.isatty():
            click.echo(f"\r{' ' * len(self._line)}\r{line}", err=True, nl=False)
        self._line = line


def _length(batch: Batch) -> int:
    return len(batch.spans) + len(batch.logs) + len(batch.records)


def _total_bytes(chosen: list[InputFile]) -> int | None:
    if all(source.path != STANDARD_INPUT and source.path.is_file() for source in chosen):
        return sum(source.path.stat().st_size for source in chosen)
    return None


def _name(source: InputFile) -> str:
    return "standard input" if source.path == STANDARD_INPUT else click.format_filename(source.path)
