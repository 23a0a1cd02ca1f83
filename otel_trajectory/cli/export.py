"""The command that writes runs out."""

from __future__ import annotations

import pkgutil

import click

from otel_trajectory.cli.options import chosen_runs, opened, with_filters, with_settings
from otel_trajectory.model.query import RunFilter
from otel_trajectory.settings import Settings

# Each takes the trajectories and yields the bytes to write. It is imported only when chosen.
WRITERS = {
    "jsonl": "otel_trajectory.formats.lines:jsonl_lines",
    "atif": "otel_trajectory.formats.lines:atif_lines",
    "csv": "otel_trajectory.formats.csv_rows:csv_lines",
}


def _print_schema(context: click.Context, _: click.Parameter, wanted: bool) -> None:
    if wanted:
        from otel_trajectory.formats.lines import json_schema

        click.echo(json_schema(), nl=False)
        context.exit()


@click.command("export")
@click.argument("run_ids", metavar="[RUN]...", nargs=-1)
@click.option("--format", "form", type=click.Choice(WRITERS), default="jsonl", show_default=True)
@click.option(
    "--schema",
    is_flag=True,
    expose_value=False,
    callback=_print_schema,
    help="Print the JSON Schema of a jsonl line instead.",
)
@with_filters
@with_settings
def export_command(run_ids: tuple[str, ...], form: str, runs: RunFilter, settings: Settings) -> None:
    """Write runs to standard output: those named, or all that match the filters, newest first.

    jsonl is one trajectory a line, atif one ATIF document a line, and csv one row a run.
    """
    for chunk in pkgutil.resolve_name(WRITERS[form])(chosen_runs(opened(settings), run_ids, runs)):
        click.echo(chunk, nl=False)
