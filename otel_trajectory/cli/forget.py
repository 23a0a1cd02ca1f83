"""`forget`: erasure on request."""

from __future__ import annotations

from contextlib import closing

import click

from otel_trajectory.cli.govern import confirm, dry_run_option, opened_database, yes_option
from otel_trajectory.cli.options import json_option, print_json_lines, with_settings
from otel_trajectory.errors import RunNotFound, TrajectoryError
from otel_trajectory.model.query import parse_pairs
from otel_trajectory.rendering.text import printable, table
from otel_trajectory.rendering.wording import plural
from otel_trajectory.retention.erasure import Target, erase, targets
from otel_trajectory.retention.finding import Found, holding_values, with_attributes
from otel_trajectory.retention.ledger import deletions, was_forgotten
from otel_trajectory.settings import Settings
from otel_trajectory.storage.database import DatabaseStore
from otel_trajectory.storage.state import HOLD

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
    if store.archive.is_empty() and not deletions(store):
        raise TrajectoryError("The store has no runs. Is --store or OTEL_TRAJECTORY_STORE right?")
    if runs:
        chosen_by, found = "id", _named(store, runs, whole_ids=yes and not dry_run)
    elif where:
        chosen_by, found = "attribute", with_attributes(store, parse_pairs(where))
    else:
        chosen_by, found = "value", holding_values(store, values)
    chosen = targets(store, found.run_ids)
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
        erased = {target.run_id for target in _erase(store, free, chosen_by)}
        held += [target.run_id for target in free if target.run_id not in erased and _is_held(store, target)]
        click.echo(f"Erased {plural(len(erased), 'run')}.", err=True)
    _exit_if_incomplete(held, found.unsearched)


def _named(store: DatabaseStore, runs: tuple[str, ...], *, whole_ids: bool) -> Found:
    """With no question to show what a prefix stands for, `forget 44 --yes` must not erase run 4471."""
    found = Found([], [])
    for run in runs:
        try:
            found.run_ids.append(store.summary(run).run_id)
        except RunNotFound:
            if was_forgotten(store, run):
                click.echo(f"{printable(run)} was already forgotten.", err=True)
                continue
            found.run_ids.append(run_id := store.resolve(run))
            if whole_ids:
                raise TrajectoryError(f"With --yes, give the whole id. Did you mean {run_id}?") from None
    return found


def _erase(store: DatabaseStore, chosen: list[Target], chosen_by: str) -> list[Target]:
    from otel_trajectory.exporters.delivery import Delivery

    with closing(Delivery(store)) as delivery:
        return erase(store, chosen, chosen_by, delivery.deliver)


def _is_held(store: DatabaseStore, target: Target) -> bool:
    return store.state.get(HOLD, target.run_id) is not None


def _print_targets(chosen: list[Target], as_json: bool) -> None:
    if as_json:
        print_json_lines({"run_id": target.run_id, "trace_ids": target.trace_ids} for target in chosen)
    elif chosen:
        rows = [[target.run_id, trace_id] for target in chosen for trace_id in target.trace_ids or [""]]
        click.echo(table(["RUN", "TRACE"], rows))


def _exit_if_incomplete(held: list[str], unsearched: list[str]) -> None:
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
