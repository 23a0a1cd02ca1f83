"""The `export` command, which writes runs out."""

from __future__ import annotations

import sys
from functools import partial
from pathlib import Path

import click

from otel_trajectory.analysis.tables import TABLE_COLUMNS, columns_named
from otel_trajectory.cli.options import (
    chosen_runs,
    json_option,
    opened,
    print_notice,
    with_filters,
    with_settings,
)
from otel_trajectory.exporters.files import WRITERS, json_schema
from otel_trajectory.model.query import RunFilter
from otel_trajectory.rendering.wording import plural
from otel_trajectory.settings import Settings
from otel_trajectory.store.base import Store

FORMATS = ("jsonl", "atif", "csv", "evalset", "parquet")


def _print_schema(context: click.Context, _: click.Parameter, wanted: bool) -> None:
    if wanted:
        click.echo(json_schema(), nl=False)
        context.exit()


@click.command("export")
@click.argument("run_ids", metavar="[RUN]...", nargs=-1)
@click.option(
    "--format", "form", type=click.Choice(FORMATS), default="jsonl", show_default=True, help="What to write."
)
@json_option
@click.option(
    "--per-class",
    type=click.IntRange(min=1),
    metavar="N",
    help="For evalset: only the newest N runs of each failure class.",
)
@click.option(
    "-o",
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="FOLDER",
    help="For parquet: write a file for each table here.",
)
@click.option("--table", metavar="NAME", help="For parquet: only runs, steps, verdicts or labels.")
@click.option(
    "--schema",
    is_flag=True,
    expose_value=False,
    callback=_print_schema,
    help="Print the JSON Schema of a jsonl line instead.",
)
@with_filters
@with_settings
def export_command(
    run_ids: tuple[str, ...],
    form: str,
    as_json: bool,
    per_class: int | None,
    output: Path | None,
    table: str | None,
    runs: RunFilter,
    settings: Settings,
) -> None:
    """Write runs to standard output: those named, or all that match the filters, newest first.

    jsonl is one trajectory a line, atif one ATIF document a line, csv one row a run, and evalset one case a
    line for `replay`. parquet is the tables of `sql`.
    """
    if as_json and form in ("csv", "parquet"):
        raise click.UsageError(f"--json cannot go with --format {form}.")
    if (output or table) and form != "parquet":
        raise click.UsageError("--output and --table are for --format parquet.")
    if per_class and form != "evalset":
        raise click.UsageError("--per-class is for --format evalset.")
    store = opened(settings)
    chosen = chosen_runs(store, run_ids, runs, "Exporting")
    if form == "parquet":
        _export_parquet(store, run_ids, runs, output, table)
        return
    if form == "evalset":
        from otel_trajectory.replaying.evalset import evalset_lines  # loads the SDK

        chunks = evalset_lines(chosen, store.verdicts, per_class, print_notice)
    else:
        chunks = WRITERS[form](chosen)
    for chunk in chunks:
        click.echo(chunk, nl=False)


def _export_parquet(
    store: Store, prefixes: tuple[str, ...], runs: RunFilter, folder: Path | None, only: str | None
) -> None:
    """Write every table, or `only` one, to a folder. With no folder, one goes to standard output."""
    from otel_trajectory.querying.parquet import write_folder, write_table  # of the `sql` extra

    columns_named(only or "runs")  # a wrong name is refused before it can name a file
    read = partial(store.table_page, runs=runs)
    run_ids = [*dict.fromkeys(map(store.resolve, prefixes))] or None
    if folder is not None:
        written = write_folder(read, [only] if only else list(TABLE_COLUMNS), run_ids, folder)
        for path, rows in written.items():
            print_notice(f"{path}: {plural(rows, 'row')}")
        return
    if sys.stdout.isatty():
        raise click.UsageError("Parquet is not text. Give --output FOLDER, or redirect it to a file.")
    write_table(read, only or "runs", run_ids, sys.stdout.buffer)
    if only is None:
        click.echo(
            "That is the table runs. --table names another, and --output FOLDER writes all four.", err=True
        )
