"""The `ingest` command, which takes in files."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import click
import msgspec

from otel_trajectory.cli.options import opened, print_notice, with_settings
from otel_trajectory.exporters.worker import Exporters
from otel_trajectory.importers.finding import input_files
from otel_trajectory.ingest.files import FileIngester, IngestCounts
from otel_trajectory.ingest.maintenance import indexing_meanwhile
from otel_trajectory.ingest.parsing import STANDARD_INPUT
from otel_trajectory.ingest.pipeline import Pipeline, Sink, open_sink
from otel_trajectory.ingest.stored import StoredRuns
from otel_trajectory.parallel import use_cores
from otel_trajectory.rendering.wording import plural
from otel_trajectory.retention.prune import expired_on_arrival
from otel_trajectory.settings import Settings
from otel_trajectory.store.base import Store


@click.command("ingest")
@click.argument(
    "paths", metavar="FILE...", nargs=-1, type=click.Path(exists=True, allow_dash=True, path_type=Path)
)
@click.option("--json", "as_json", is_flag=True, help="Print the counts as JSON.")
@with_settings
def ingest_command(paths: tuple[Path, ...], as_json: bool, settings: Settings) -> None:
    """Take in files, folders or standard input (-). Taking them in again changes nothing.

    It reads OTLP, Jaeger and Tempo JSON, console exporters' spans, exports of Langfuse, LangSmith, Phoenix
    and MLflow, coding agents' own files (such as ~/.claude/projects or ~/.codex/sessions), Inspect logs,
    ATIF, chat logs and our own jsonl export, each also in gzip or zstd. A damaged line is named and
    skipped. Exits 2 if a named file, or a whole folder, had nothing readable.
    """
    if not paths and sys.stdin.isatty():
        raise click.UsageError("Name a file or a folder, or pipe telemetry to standard input.")
    chosen = input_files(paths or [STANDARD_INPUT], leaving_out=Path(settings.store))
    with ingesting_into(settings) as sink:
        ingester = FileIngester(sink, StoredRuns(store_behind(sink, settings)), settings, print_notice)
        ingester.ingest(chosen)
        click.echo(msgspec.json.encode(ingester.counts) if as_json else _sentence(ingester.counts))
    if ingester.refused_a_named_file or not ingester.counts.files:
        sys.exit(2)


@contextmanager
def ingesting_into(settings: Settings) -> Iterator[Sink]:
    """The store's sink. After the block, the runs can be listed and have gone to any exporters."""
    with closing(open_sink(settings)) as sink, use_cores():
        if not isinstance(sink, Pipeline):
            yield sink
            return
        began = time.time()
        with closing(Exporters(sink.store)) as delivery:
            with indexing_meanwhile(sink.store):
                yield sink
                sink.store.refresh()
            delivery.deliver()
        if not (sink.store.is_empty() or sink.store.page(limit=1)):
            click.echo("No agent was found in these spans, so there is no run to list.", err=True)
        if expired := expired_on_arrival(sink.store, began):
            click.echo(
                f"By their own times, {plural(len(expired), 'run')} that this took will be deleted at the "
                "next prune: the retention policy keeps none so old. To keep them, use another --store, "
                "`hold` or `retention set`.",
                err=True,
            )


def store_behind(sink: Sink, settings: Settings) -> Store:
    return sink.store if isinstance(sink, Pipeline) else opened(settings)


def _sentence(counts: IngestCounts) -> str:
    logs = f" and {plural(counts.log_records, 'log record')}" if counts.log_records else ""
    forms = f" ({', '.join(counts.forms)})" if counts.forms else ""
    taken = f"Took {plural(counts.spans, 'span')}{logs} from {plural(counts.files, 'file')}{forms}."
    left_out = [
        (counts.unreadable_files, "unreadable file", ""),
        (counts.unreadable_parts, "unreadable part", ""),
        (counts.metric_batches, "request", " of metrics"),
        (counts.runs_already_stored, "exported run", " that the store already has"),
        (counts.prompts_taken_live, "prompt", " that the store has from the agent's telemetry"),
    ]
    skipped = [plural(count, noun) + rest for count, noun, rest in left_out if count]
    return f"{taken} Skipped {', '.join(skipped)}." if skipped else taken
