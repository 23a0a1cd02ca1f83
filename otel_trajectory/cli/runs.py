"""`list`, `show` and `stats`: find, read and total runs."""

from __future__ import annotations

import click

from otel_trajectory.cli.options import json_option, opened, print_json_lines, with_filters, with_settings
from otel_trajectory.model.query import RunFilter
from otel_trajectory.rendering.listing import runs_table, stats_table
from otel_trajectory.rendering.text import one_line
from otel_trajectory.settings import Settings
from otel_trajectory.store.base import EVERY_RUN

DEFAULT_TABLE_ROWS = 50


@click.command("list")
@click.option(
    "-n",
    "--limit",
    type=click.IntRange(min=0),
    help=f"At most this many runs; 0 for all.  [default: {DEFAULT_TABLE_ROWS}, or all with --json]",
)
@json_option
@with_filters
@with_settings
def list_command(settings: Settings, runs: RunFilter, limit: int | None, as_json: bool) -> None:
    """List runs, newest first."""
    store = opened(settings)
    if as_json:
        print_json_lines(store.summaries(runs, limit=limit or None))
        return
    limit = DEFAULT_TABLE_ROWS if limit is None else limit
    found = list(store.summaries(runs, limit=limit + 1 if limit else None))
    if not found:
        _explain_no_runs(runs)
        return
    click.echo(runs_table(found[: limit or None]))
    if limit and len(found) > limit:
        click.echo(f"These are the newest {limit:,}. For more, give --limit (0 for all).", err=True)


@click.command("show")
@click.argument("run")
@click.option("--full", is_flag=True, help="Cut nothing short, and add the system prompt and history.")
@click.option("--html", "as_html", is_flag=True, help="Print one self-contained page, to save as a report.")
@click.option("--json", "as_json", is_flag=True, help="Print the trajectory as JSON.")
@with_settings
def show_command(settings: Settings, run: str, full: bool, as_html: bool, as_json: bool) -> None:
    """Tell the story of a run. RUN is its id, or the start of it."""
    if as_html and as_json:
        raise click.UsageError("Give --html or --json, not both.")
    store = opened(settings)
    trajectory = store.get(store.resolve(run))
    if as_json:
        print_json_lines([trajectory.model_dump(mode="json")])
    elif as_html:  # the renderers load pydantic, which `list` and `stats` do without
        from otel_trajectory.rendering.html import report_html

        click.echo(report_html(trajectory, store.verdicts(trajectory), settings).encode())
    else:
        from otel_trajectory.rendering.terminal import run_text

        click.echo(run_text(trajectory, store.verdicts(trajectory), settings=settings, full=full))


@click.command("stats")
@click.option(
    "--by",
    metavar="GROUP",
    help="agent, model, tool, day, termination, cause, failure, check, label.NAME, or an attribute's name.",
)
@json_option
@with_filters
@with_settings
def stats_command(settings: Settings, runs: RunFilter, by: str | None, as_json: bool) -> None:
    """Total runs: cost, time to finish, terminations, retries and fallbacks.

    A success is a run that achieved its goal and has no failing label. `--by failure` ranks the ways in
    which runs fail by what they cost.
    """
    store = opened(settings)
    rows = store.stats(by, runs)
    if as_json:
        print_json_lines(rows)
    elif any(row.runs and (by is None or row.group is not None) for row in rows):
        click.echo(stats_table(by, rows))
    elif store.page(runs, limit=1):
        click.echo(one_line(f"None of these runs has a value for {by!r}."), err=True)
    else:
        _explain_no_runs(runs)


def _explain_no_runs(runs: RunFilter) -> None:
    if runs != EVERY_RUN:
        click.echo("No run matches these filters.", err=True)
        return
    click.echo(
        "This store has no runs yet. Record one with `otel_trajectory.install()`, bring in a file with\n"
        "`otel-trajectory ingest FILE`, or see some with `otel-trajectory demo`. --store names another.",
        err=True,
    )
