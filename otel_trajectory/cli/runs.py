"""`list`, `show` and `stats`: find, read and total runs."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from otel_trajectory.cli.options import (
    json_option,
    opened,
    print_json_lines,
    print_notice,
    with_filters,
    with_settings,
)
from otel_trajectory.model.query import GROUPINGS, RunFilter, groupings
from otel_trajectory.rendering.listing import runs_table, stats_table
from otel_trajectory.settings import Settings
from otel_trajectory.store.base import EVERY_RUN, Store

if TYPE_CHECKING:
    from otel_trajectory.model.trajectory import Trajectory

DEFAULT_TABLE_ROWS = 50


@click.command("list")
@click.option(
    "-n",
    "--limit",
    metavar="N",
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
@click.argument("run", required=False)
@click.option("--step", metavar="N", help="Only this step, such as 7 or 4.2, with all that a model was sent.")
@click.option("--conversation", metavar="ID", help="Instead of one run, this conversation as a dialogue.")
@click.option("--full", is_flag=True, help="Cut nothing short, and add the system prompt and history.")
@click.option("--html", "as_html", is_flag=True, help="Print one self-contained page, to save as a report.")
@click.option("--json", "as_json", is_flag=True, help="Print the trajectory, step or conversation as JSON.")
@with_settings
def show_command(
    settings: Settings,
    run: str | None,
    step: str | None,
    conversation: str | None,
    full: bool,
    as_html: bool,
    as_json: bool,
) -> None:
    """Tell the story of a run. RUN is its id, or the start of it."""
    if as_html and as_json:
        raise click.UsageError("Give --html or --json, not both.")
    if (run is None) == (conversation is None):
        raise click.UsageError("Give RUN or --conversation, and not both.")
    if step is not None and run is None:
        raise click.UsageError("--step needs a RUN.")
    if as_html and (step is not None or run is None):
        raise click.UsageError("--html gives a whole run, and no step or conversation.")
    store = opened(settings)
    if run is None:
        _show_conversation(store, conversation or "", full, as_json)
        return
    trajectory = store.get(store.resolve(run))
    if step is not None:
        _show_step(trajectory, step, as_json)
    elif as_json:
        print_json_lines([trajectory.model_dump(mode="json")])
    elif as_html:  # the renderers load pydantic, which `list` and `stats` do without
        from otel_trajectory.rendering.html import report_html

        click.echo(report_html(trajectory, store.verdicts(trajectory), settings).encode())
    else:
        from otel_trajectory.rendering.terminal import run_text

        click.echo(run_text(trajectory, store.verdicts(trajectory), settings=settings, full=full))


def _show_step(trajectory: Trajectory, wanted: str, as_json: bool) -> None:
    from otel_trajectory.rendering.outline import Outline
    from otel_trajectory.rendering.steps import step_json
    from otel_trajectory.rendering.terminal import step_text

    outline = Outline(trajectory)
    step = outline.find(wanted)
    if as_json:
        print_json_lines([step_json(trajectory, outline.number(step.id), step)])
    else:
        click.echo(step_text(outline, step.id))


def _show_conversation(store: Store, conversation_id: str, full: bool, as_json: bool) -> None:
    from otel_trajectory.rendering import conversation

    summaries = conversation.conversation_runs(store, conversation_id)
    runs = (store.get(summary.run_id) for summary in summaries)
    if as_json:
        dumped = [run.model_dump(mode="json") for run in runs]
        print_json_lines([{"conversation_id": summaries[0].conversation_id, "runs": dumped}])
        return
    turns = (conversation.ConversationTurn(n, run, store.verdicts(run)) for n, run in enumerate(runs, 1))
    totals = conversation.conversation_totals(summaries)
    click.echo(conversation.conversation_text(conversation_id, turns, totals, full=full))


@click.command("stats")
@click.option(
    "--by",
    multiple=True,
    metavar="GROUP",
    help=f"{', '.join(GROUPINGS)}, label.NAME, or an attribute's name. Repeat it to group by several.",
)
@json_option
@with_filters
@with_settings
def stats_command(settings: Settings, runs: RunFilter, by: tuple[str, ...], as_json: bool) -> None:
    """Total runs: cost, time to finish, terminations, retries and fallbacks.

    A success achieved its goal, has no bad label, and failed no check or judge. `--by failure` ranks the
    ways in which runs fail by what they cost.
    """
    store = opened(settings)
    rows = store.stats(by, runs)
    if as_json:
        print_json_lines(rows)
    elif any(row.runs and (not by or row.group is not None) for row in rows):
        click.echo(stats_table(groupings(by), rows))
    elif store.page(runs, limit=1):
        print_notice(f"None of these runs has a value for {' or '.join(map(repr, by))}.")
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
