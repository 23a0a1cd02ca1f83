"""The command `doctor`, which reports what is missing from the telemetry."""

from __future__ import annotations

import sys
import time
from contextlib import closing, suppress
from itertools import islice

import click
from msgspec.structs import replace

from otel_trajectory.analysis.doctor import MAX_EXAMPLES, Problem, diagnose, problem_for
from otel_trajectory.cli.options import (
    chosen_runs,
    json_option,
    opened,
    print_json_lines,
    print_notice,
    with_filters,
    with_settings,
)
from otel_trajectory.dialects.unread import unread_message
from otel_trajectory.errors import TrajectoryError
from otel_trajectory.ingest import spooling
from otel_trajectory.ingest.spool import Spool
from otel_trajectory.model.query import RunFilter
from otel_trajectory.model.trajectory import Trajectory
from otel_trajectory.progress import tracked
from otel_trajectory.recording.runtime.destination import Destination
from otel_trajectory.rendering.text import one_line, paint, reading_width, wrap
from otel_trajectory.rendering.wording import duration, plural
from otel_trajectory.retention.policy import load_policy
from otel_trajectory.settings import Settings
from otel_trajectory.store.base import EVERY_RUN, Store
from otel_trajectory.store.database import DatabaseStore


@click.command("doctor")
@click.argument("run_ids", metavar="[RUN]...", nargs=-1)
@click.option(
    "--limit",
    metavar="N",
    type=click.IntRange(1),
    default=500,
    show_default=True,
    help="Look at this many of the newest runs.",
)
@click.option("--strict", is_flag=True, help="Exit 1 if there is a problem.")
@click.option("--deliver", is_flag=True, help="First send the store what waits for it in the spool.")
@json_option
@with_filters
@with_settings
def doctor_command(
    run_ids: tuple[str, ...],
    limit: int,
    strict: bool,
    deliver: bool,
    as_json: bool,
    runs: RunFilter,
    settings: Settings,
) -> None:
    """Say what keeps runs from being whole, and the setting that mends each problem."""
    spool = Spool(settings)
    if deliver:
        with closing(Destination(settings)) as destination:
            spooling.deliver(spool, destination.send)
    problems = _spooled(spool, settings)
    for name in spool.other_stores():
        print_notice(f"This machine's spool also holds spans for the store {name}")
    try:
        store = opened(settings, delivers=False)
        chosen = tracked(islice(chosen_runs(store, run_ids, runs), limit), "Reading")
        examined, found = diagnose((run, _scopes(store, run)) for run in chosen)
    except TrajectoryError:  # which is when the spool matters most
        _report(problems, 0, as_json)
        raise
    problems += found
    for scope in store.scopes.this_week() if isinstance(store, DatabaseStore) else ():
        problems.append(replace(problem_for("unread_scope"), message=unread_message(scope)))
    if not examined and runs == EVERY_RUN:
        problems += [] if problems else [problem_for("no_runs")]
    elif isinstance(store, DatabaseStore) and load_policy(store) is None:
        problems.append(problem_for("no_retention"))
    _report(problems, examined, as_json)
    if not as_json:
        looked_at = f"the newest {plural(examined, 'run')}" if examined == limit else plural(examined, "run")
        outcome = plural(len(problems), "problem") if problems else "nothing is missing"
        click.echo(f"Looked at {looked_at}: {outcome}.")
    if strict and problems:
        sys.exit(1)


def _spooled(spool: Spool, settings: Settings) -> list[Problem]:
    files = []
    for path in spool.waiting():
        with suppress(FileNotFoundError):  # it has just been delivered
            files.append(path.stat())
    if not files:
        return []
    problem, run_ids = problem_for("spooled"), spooling.waiting_runs(spool, settings)
    problem.examples = run_ids[:MAX_EXAMPLES]
    named = ", ".join(problem.examples) + ", …" * (len(run_ids) > MAX_EXAMPLES)
    size, age = sum(file.st_size for file in files), time.time() - min(file.st_mtime for file in files)
    problem.message += (
        f" They are of {plural(len(run_ids), 'run')} ({named}), take {plural(size, 'byte')} in "
        f"{spool.folder}, and have waited for up to {duration(max(age, 0))}."
    )
    return [problem]


def _report(problems: list[Problem], examined: int, as_json: bool) -> None:
    if as_json:
        print_json_lines(problems)
    else:
        for problem in problems:
            _print(problem, examined)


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
