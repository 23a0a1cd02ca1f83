"""The command that takes in files."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path
from typing import BinaryIO

import click
import msgspec

from otel_trajectory.cli.options import opened, with_settings
from otel_trajectory.errors import ConfigurationError, FormatError, RunNotFound
from otel_trajectory.exporters.worker import Exporters
from otel_trajectory.importers.containers import ParsedDocument
from otel_trajectory.importers.files import InputFile, read_stream, sources
from otel_trajectory.importers.whole_runs import LatestSnapshots
from otel_trajectory.ingest.pipeline import Pipeline, Sink, open_sink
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


class Taken(msgspec.Struct):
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
    chosen = sources(paths or [STANDARD_INPUT], leaving_out=Path(settings.store))
    with ingesting_into(settings) as sink:
        intake = FileIngester(
            sink, StoredRuns(sink.store if isinstance(sink, Pipeline) else opened(settings))
        )
        intake.take_all(chosen)
        click.echo(msgspec.json.encode(intake.taken) if as_json else intake.taken.sentence())
    if intake.refused_a_named_file or not intake.taken.files:
        sys.exit(2)


class FileIngester:
    """Moves files into a sink, and counts what it took and what it skipped."""

    def __init__(self, sink: Sink, is_stored: Callable[[str], bool]) -> None:
        self.taken = Taken()
        self.refused_a_named_file = False
        self._sink = sink
        self._is_stored = is_stored
        self._waiting = Batch()
        self._waiting_bytes = 0

    def take_all(self, chosen: list[InputFile]) -> None:
        with Progress(_total_bytes(chosen)) as progress, closing(LatestSnapshots()) as snapshots:
            for source in chosen:
                for found in self._read(source, progress):
                    self._note(found)
                    if found.snapshot:
                        snapshots.add(found.snapshot, found.batch)
                    else:
                        self._add(found.batch, found.size)
            self._commit()
            for run_id, batch, size in snapshots:
                if self._is_stored(run_id):  # laid over the run's own records, an export would double them
                    self.taken.runs_already_stored += 1
                else:
                    self._add(batch, size)
            self._commit()

    def _read(self, source: InputFile, progress: Progress) -> Iterator[ParsedDocument]:
        path = None if source.path == STANDARD_INPUT else source.path
        rejected, found = 0, None
        try:
            with path.open("rb") if path else nullcontext(sys.stdin.buffer) as stream:
                for found in read_stream(progress.watching(stream), path):
                    for reason in found.batch.rejected[: max(0, WARNINGS_PER_FILE - rejected)]:
                        progress.warn(f"Skipped {_name(source)}, {reason}")
                    rejected += len(found.batch.rejected)
                    yield found
            self.taken.files += 1
            if found is None:
                progress.warn(f"Skipped {_name(source)}: it is empty")
        except FormatError as error:
            self._refuse(source, str(error), progress)
        except OSError as error:
            self._refuse(source, error.strerror or "it cannot be read", progress)
        if rejected > WARNINGS_PER_FILE:
            progress.warn(f"Skipped {rejected - WARNINGS_PER_FILE:,} more parts of {_name(source)}")

    def _refuse(self, source: InputFile, cause: str, progress: Progress) -> None:
        self.taken.unreadable_files += 1
        self.refused_a_named_file |= source.was_named
        if source.was_named or self.taken.unreadable_files <= WARNINGS_PER_FILE:
            progress.warn(f"Skipped {_name(source)}: {cause}")

    def _note(self, found: ParsedDocument) -> None:
        self.taken.unreadable_parts += len(found.batch.rejected)
        self.taken.metric_batches += found.is_metrics
        if found.form and found.form not in self.taken.forms:
            self.taken.forms.append(found.form)

    def _add(self, batch: Batch, size: int) -> None:
        waiting = self._waiting
        self.taken.spans += len(batch.spans)
        self.taken.log_records += len(batch.logs)
        waiting.spans += batch.spans
        waiting.logs += batch.logs
        self._waiting_bytes += size
        if self._waiting_bytes >= COMMIT_BYTES or len(waiting.spans) + len(waiting.logs) >= COMMIT_ITEMS:
            self._commit()

    def _commit(self) -> None:
        if self._waiting.spans or self._waiting.logs:
            self._sink.ingest(self._waiting)
        self._waiting, self._waiting_bytes = Batch(), 0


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


def _total_bytes(chosen: list[InputFile]) -> int | None:
    if all(source.path != STANDARD_INPUT and source.path.is_file() for source in chosen):
        return sum(source.path.stat().st_size for source in chosen)
    return None


def _name(source: InputFile) -> str:
    return "standard input" if source.path == STANDARD_INPUT else click.format_filename(source.path)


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
