"""`forget`: erase runs for good."""

from __future__ import annotations

from contextlib import closing, suppress

import click

from otel_trajectory.cli.deleting import (
    confirm,
    dry_run_option,
    opened_database,
    yes_option,
)
from otel_trajectory.cli.options import json_option, print_json_lines, with_settings
from otel_trajectory.errors import RunNotFound, StoreUnavailable, TrajectoryError
from otel_trajectory.exporters.worker import Exporters
from otel_trajectory.ingest.spooling import SpooledRuns, deliver_spools
from otel_trajectory.model.query import parse_pairs
from otel_trajectory.rendering.text import printable, table
from otel_trajectory.rendering.wording import plural
from otel_trajectory.retention.erase import (
    Matches,
    Target,
    erase,
    holding_values,
    targets,
    was_forgotten,
    with_attributes,
)
from otel_trajectory.settings import Settings
from otel_trajectory.store.database import DatabaseStore

_IDS_NAMED = 5


@click.command("forget")
@click.argument("runs", metavar="[RUN]...", nargs=-1)
@click.option("--where", multiple=True, metavar="NAME=VALUE", help="Runs with all of these attributes.")
@click.option("--value", "values", multiple=True, help="Runs that hold this anywhere, such as an email.")
@dry_run_option
@yes_option
@json_option
@with_settings
def forget_command(
    settings: Settings,
    runs: tuple[str, ...],
    where: tuple[str, ...],
    values: tuple[str, ...],
    dry_run: bool,
    yes: bool,
    as_json: bool,
) -> None:
    """Erase runs and their replays for good, and print their trace ids for clean-up elsewhere.

    Exits 1 if a match is held, or if some runs could not be searched because they are under another key.
    """
    if sum(map(bool, (runs, where, values))) != 1:
        raise TrajectoryError("Name the runs in one way: by their ids, with --where, or with --value")
    store = opened_database(settings)
    with suppress(StoreUnavailable):  # what it has no room for is purged from the spool instead
        deliver_spools(store)
    if store.is_empty() and not store.deletions():
        raise TrajectoryError("The store has no runs. Is --store or OTEL_TRAJECTORY_STORE right?")
    spooled = SpooledRuns(store.settings)
    if runs:
        chosen_by, found = "id", _named(store, spooled, runs, whole_ids=yes and not dry_run)
    elif where:
        chosen_by, found = "attribute", with_attributes(store, parse_pairs(where))
    else:
        chosen_by, found = "value", holding_values(store, values)
    chosen = targets(store, [*found.run_ids, *spooled.find(found.run_ids, found.test)])
    held = [target.run_id for target in chosen if target.held]
    if refused := [run_id for run_id in held if runs and run_id in found.run_ids]:
        raise TrajectoryError(
            f"Nothing was erased, because of the hold on {_some(refused)}. See `hold --release`."
        )
    free = [target for target in chosen if not target.held]
    _print_targets(free, as_json)
    if dry_run:
        click.echo(f"{plural(len(free), 'run')} would be erased.", err=True)
    else:
        if free and not yes:
            confirm(f"Erase {plural(len(free), 'run')} for good?")
        with closing(Exporters(store)) as exporters:
            erased = {target.run_id for target in erase(store, free, chosen_by, exporters.deliver)}
        held += store.held(target.run_id for target in free if target.run_id not in erased)
        erased.update(spooled.purge({target.run_id for target in free}.difference(held)))
        click.echo(f"Erased {plural(len(erased), 'run')}.", err=True)
    exit_if_incomplete(held, found.unsearched)


def _named(store: DatabaseStore, spooled: SpooledRuns, runs: tuple[str, ...], *, whole_ids: bool) -> Matches:
    """With no question to show what a prefix stands for, `forget 44 --yes` must not erase run 4471."""
    found = Matches([], [])
    for run in runs:
        try:
            found.run_ids.append(store.summary(run).run_id)
        except RunNotFound:
            if waiting := spooled.find([store.redactor.run_id(run)]):
                found.run_ids.extend(waiting)
                continue
            if was_forgotten(store, run):
                click.echo(f"{printable(run)} was already forgotten.", err=True)
                continue
            found.run_ids.append(run_id := store.resolve(run))
            if whole_ids:
                raise TrajectoryError(f"With --yes, give the whole id. Did you mean {run_id}?") from None
    return found


def _print_targets(chosen: list[Target], as_json: bool) -> None:
    if as_json:
        print_json_lines({"run_id": target.run_id, "trace_ids": target.trace_ids} for target in chosen)
    elif chosen:
        rows = [[target.run_id, trace_id] for target in chosen for trace_id in target.trace_ids or [""]]
        click.echo(table(["RUN", "TRACE"], rows))


def exit_if_incomplete(held: list[str], unsearched: list[str]) -> None:
    if held:
        click.echo(f"Held, and so not erased: {_some(held)}.", err=True)
    if unsearched:
        click.echo(
            f"{plural(len(unsearched), 'run')} under another key could not be searched: {_some(unsearched)}. "
            "Repeat this with OTEL_TRAJECTORY_KEY set to that key.",
            err=True,
        )
    if held or unsearched:
        click.get_current_context().exit(1)


def _some(run_ids: list[str]) -> str:
    rest = f" and {len(run_ids) - _IDS_NAMED:,} more" if len(run_ids) > _IDS_NAMED else ""
    return printable(", ".join(run_ids[:_IDS_NAMED])) + rest
