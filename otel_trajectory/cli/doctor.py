"""The command `doctor`, which reports what is missing from the telemetry."""

from __future__ import annotations

import sys
from itertools import islice

import click

from otel_trajectory.analysis.doctor import Problem, diagnose, problem_for
from otel_trajectory.cli.options import (
    chosen_runs,
    json_option,
    opened,
    print_json_lines,
    with_filters,
    with_settings,
)
from otel_trajectory.model.query import RunFilter
from otel_trajectory.model.trajectory import Trajectory
from otel_trajectory.rendering.text import one_line, paint, reading_width, wrap
from otel_trajectory.rendering.wording import plural
from otel_trajectory.retention.policy import load_policy
from otel_trajectory.settings import Settings
from otel_trajectory.store.base import EVERY_RUN, Store
from otel_trajectory.store.database import DatabaseStore


@click.command("doctor")
@click.argument("run_ids", metavar="[RUN]...", nargs=-1)
@click.option(
    "--limit",
    type=click.IntRange(1),
    default=500,
    show_default=True,
    help="Look at this many of the newest runs.",
)
@click.option("--strict", is_flag=True, help="Exit 1 if there is a problem.")
@json_option
@with_filters
@with_settings
def doctor_command(
    run_ids: tuple[str, ...], limit: int, strict: bool, as_json: bool, runs: RunFilter, settings: Settings
) -> None:
    """Say what keeps runs from being whole, and the setting that mends each problem."""
    store = opened(settings)
    chosen = islice(chosen_runs(store, run_ids, runs), limit)
    examined, problems = diagnose((run, _scopes(store, run)) for run in chosen)
    if not examined and runs == EVERY_RUN:
        problems.append(problem_for("no_runs"))
    elif isinstance(store, DatabaseStore) and load_policy(store) is None:
        problems.append(problem_for("no_retention"))
    if as_json:
        print_json_lines(problems)
    else:
        for problem in problems:
            _print(problem, examined)
        looked_at = f"the newest {plural(examined, 'run')}" if examined == limit else plural(examined, "run")
        outcome = plural(len(problems), "problem") if problems else "nothing is missing"
        click.echo(f"Looked at {looked_at}: {outcome}.")
    if strict and problems:
        sys.exit(1)


def _scopes(store: Store, run: Trajectory) -> set[str]:
    """The instrumentation scopes of a run that lacks content. Only a local store has the records to tell."""
    if isinstance(store, DatabaseStore) and any(gap.kind == "no_content" for gap in run.gaps):
        return {record.source for record in store.records(run.run_id) if record.source}
    return set()


def _print(problem: Problem, examined: int) -> None:
    columns = reading_width()
    for line in wrap(one_line(problem.message), columns):
        click.echo(paint(line, "bold"))
    if problem.runs:
        more = ", …" if problem.runs > len(problem.examples) else ""
        examples = one_line(", ".join(problem.examples)) + more
        click.echo(paint(f"  In {problem.runs:,} of {plural(examined, 'run')}: {examples}", "dim"))
    for fix in problem.fixes:
        # A line that is to be pasted into a shell stays in one piece.
        is_command = fix.startswith(("OTEL_", "otel-trajectory "))
        for number, line in enumerate([one_line(fix)] if is_command else wrap(fix, columns - 4)):
            click.echo(f"  {' ' if number else '→'} {line}")
    click.echo()
