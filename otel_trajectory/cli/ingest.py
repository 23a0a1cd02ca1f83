"""The command that takes in files."""

from __future__ import annotations

from contextlib import closing

import click

from otel_trajectory.cli.options import with_settings
from otel_trajectory.formats.files import read_file
from otel_trajectory.pipeline import Pipeline, open_sink
from otel_trajectory.settings import Settings


@click.command("ingest")
@click.argument("paths", nargs=-1, required=True, type=click.Path(exists=True))
@with_settings
def ingest_command(paths: tuple[str, ...], settings: Settings) -> None:
    """Take in telemetry that already exists."""
    with closing(open_sink(settings)) as sink:
        for path in paths:
            for batch in read_file(path):
                sink.ingest(batch)
        if isinstance(sink, Pipeline):
            sink.store.refresh()
