"""The command `check`.

The checks are imported only when they run, because their patterns are slow to compile.
"""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Iterable
from contextlib import redirect_stdout
from functools import partial
from importlib import import_module
from itertools import chain
from pathlib import Path
from typing import IO, TYPE_CHECKING

import click
from msgspec.structs import replace

from otel_trajectory.cli.options import (
    json_option,
    opened,
    print_json_lines,
    run_count,
    with_filters,
    with_settings,
)
from otel_trajectory.model.query import RunFilter, Verdict
from otel_trajectory.parallel import Job, expect_work
from otel_trajectory.progress import Total, tracked
from otel_trajectory.rendering.junit import junit_xml
from otel_trajectory.rendering.text import one_line, paint, reading_width, wrap
from otel_trajectory.rendering.wording import FAULTS, VERDICTS, judge_lines, plural, unexamined_sentence
from otel_trajectory.settings import Settings
from otel_trajectory.storage.folder import is_folder, is_read_only
from otel_trajectory.store.base import EVERY_RUN, Store, in_groups
from otel_trajectory.store.database import DatabaseStore, connect

if TYPE_CHECKING:
    from otel_trajectory.analysis.checks.runner import Checker

_SECONDS_PER_RUN = 0.003
_STEPS_PER_TASK = 300
_UNEXAMINED = "with nothing to examine"


@click.command("check")
@click.argument("run_ids", metavar="[RUN]...", nargs=-1)
@click.option(
    "-c",
    "--check",
    "chosen",
    multiple=True,
    metavar="NAME|MODULE:FUNCTION",
    help="Run only this check, which may be your own. May be repeated.",
)
@click.option("--skip", multiple=True, metavar="NAME", help="Leave this check out. May be repeated.")
@click.option("--fresh", is_flag=True, help="Run your own checks again, though their verdicts are stored.")
@click.option("--strict", is_flag=True, help="Exit 1 on a warning too.")
@click.option(
    "--junit",
    type=click.Path(dir_okay=False, allow_dash=True),
    help="Also write JUnit XML; - prints it instead.",
)
@json_option
@with_filters
@with_settings
def check_command(
    settings: Settings,
    runs: RunFilter,
    run_ids: tuple[str, ...],
    chosen: tuple[str, ...],
    skip: tuple[str, ...],
    fresh: bool,
    strict: bool,
    junit: str | None,
    as_json: bool,
) -> None:
    """Judge how runs reached their results. Exits 1 if a check fails.

    Each RUN is an id or the start of one. With none, every run that matches the filters is checked.
    """
    if as_json and junit == "-":
        raise click.UsageError("--json and --junit cannot both go to standard output.")
    if has_own := any(":" in name for name in chosen):
        sys.path.append(str(Path.cwd()))  # an installed command does not look beside its user by itself
    store = opened(settings)
    # A user's own check may keep state, print or cost money, so it runs here alone, once for each run.
    is_shared = not (
        has_own or settings.checks or (is_folder(settings) and is_read_only(Path(settings.store)))
    )
    make_state = partial(_checking, replace(settings, exporters=()), chosen, skip)
    if is_shared and runs == EVERY_RUN and not run_ids:
        expect_work((run_count(store, runs) or 0) * _SECONDS_PER_RUN, make_state)
    job = Job((store, _checker(settings, chosen, skip)), make_state if is_shared else None)
    report = _open_report(junit) if junit else None
    reported: list[list[Verdict]] = []
    counts: Counter[str] = Counter()
    failing: list[str] = []
    groups, total = _chosen_ids(store, run_ids, runs, _STEPS_PER_TASK if is_shared else 0)
    results = job.map(partial(_check_runs, fresh=fresh), groups)
    for run_id, verdicts in tracked(chain.from_iterable(results), "Checking", total):
        counts.update(["runs", *map(_outcome, verdicts)])
        failing += [run_id] * any(each.verdict == "fail" for each in verdicts)
        if report:
            reported.append(verdicts)
        if as_json:
            print_json_lines(verdicts)
        elif junit != "-":
            print_verdicts(run_id, verdicts, in_full=bool(run_ids))
    if isinstance(store, DatabaseStore) and is_shared:  # so that `list` shows what was found
        store.indexer.check_runs(failing)
    if report:
        report.write(junit_xml(reported))
    click.echo(_summary_line(counts), err=True)
    if counts["fail"] or (strict and counts["warn"]):
        sys.exit(1)


def _chosen_ids(
    store: Store, run_ids: tuple[str, ...], runs: RunFilter, steps: int
) -> tuple[Iterable[list[str]], Total]:
    """The ids of the runs to check, in groups of about so many steps, and how many runs there are."""
    if not run_ids:
        return in_groups(store.summaries(runs), steps), partial(run_count, store, runs)
    if runs != EVERY_RUN:
        raise click.UsageError("Name runs or give filters, not both.")
    named = dict.fromkeys(map(store.resolve, run_ids))
    return ([run_id] for run_id in named), len(named)


def _checker(settings: Settings, chosen: tuple[str, ...], skip: tuple[str, ...]) -> Checker:
    from otel_trajectory.analysis.checks.runner import Checker

    return Checker(_split(chosen) or None, settings, skip=_split(skip))


def _checking(settings: Settings, chosen: tuple[str, ...], skip: tuple[str, ...]) -> tuple[Store, Checker]:
    """A worker's own store and checks, with the slow imports done."""
    import_module("otel_trajectory.folding.prices").load_prices()
    return connect(settings), _checker(settings, chosen, skip)


def _check_runs(
    state: tuple[Store, Checker], run_ids: list[str], fresh: bool
) -> list[tuple[str, list[Verdict]]]:
    store, checker = state
    check = (
        partial(store.indexer.verdicts, checker=checker, fresh=fresh)
        if isinstance(store, DatabaseStore)
        else checker.run
    )
    runs = list(store.listed_runs(run_ids))  # a stage at a time is quicker than a run at a time
    with redirect_stdout(sys.stderr):  # what a user's check prints is no result
        return [(run.run_id, check(run)) for run in runs]


def _open_report(path: str) -> IO[bytes]:
    """Open the JUnit file. This is done before any check runs, so that a bad path fails early."""
    return click.File("wb", lazy=False).convert(path, None, click.get_current_context())


def _split(names: tuple[str, ...]) -> list[str]:
    return [name.strip() for group in names for name in group.split(",")]


def _outcome(verdict: Verdict) -> str:
    return verdict.verdict if verdict.examined else _UNEXAMINED


def print_verdicts(run_id: str, verdicts: list[Verdict], *, in_full: bool) -> None:
    """Print a run's failures and warnings or, with `in_full`, all its verdicts. Each fault is told once."""
    from otel_trajectory.analysis.findings import findings, unexamined

    shown = [finding for finding in findings(verdicts) if in_full or finding.verdict in FAULTS]
    if not (shown or in_full):
        return
    click.echo(paint(one_line(run_id), "bold"))
    by_check = {verdict.check: verdict for verdict in verdicts}
    for finding in shown:
        look, checks = VERDICTS[finding.verdict], one_line(", ".join(finding.checks))
        click.echo(f"  {paint(f'{look.mark} {look.words:<7}', look.colour)} {checks}")
        told = "\n".join([finding.reason, *judge_lines(by_check[finding.checks[0]])])
        for line in wrap(told, reading_width() - 12):
            click.echo(" " * 12 + paint(line, "dim" if finding.verdict == "pass" else None))
    if in_full and (idle := unexamined(verdicts)):
        for line in wrap(unexamined_sentence(idle), reading_width() - 2):
            click.echo("  " + paint(line, "dim"))
    click.echo()


def _summary_line(counts: Counter[str]) -> str:
    if not counts["runs"]:
        return "No runs to check."
    verdicts = ", ".join(f"{counts[word]:,} {word}" for word in (*VERDICTS, _UNEXAMINED) if counts[word])
    return f"Checked {plural(counts['runs'], 'run')}. Verdicts: {verdicts}."
