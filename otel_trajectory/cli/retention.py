"""`retention`, `prune`, `hold` and `forget`: the commands that govern what is kept."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from contextlib import closing, suppress
from datetime import UTC, datetime
from itertools import groupby
from typing import Any

import click
import msgspec

from otel_trajectory.cli.options import json_option, opened, print_json_lines, with_settings
from otel_trajectory.errors import RunNotFound, StoreUnavailable, TrajectoryError
from otel_trajectory.exporters.worker import Exporters
from otel_trajectory.ingest.spooling import deliver_spools, purge_spools
from otel_trajectory.model.query import parse_duration, parse_pairs
from otel_trajectory.rendering.text import printable, table
from otel_trajectory.rendering.wording import moment, plural
from otel_trajectory.retention.erase import (
    Matches,
    Target,
    erase,
    holding_values,
    targets,
    was_forgotten,
    with_attributes,
)
from otel_trajectory.retention.policy import Policy, load_policy
from otel_trajectory.retention.prune import preview, prune
from otel_trajectory.settings import Settings
from otel_trajectory.storage.folder import is_remote
from otel_trajectory.storage.tables import Deletion, Hold
from otel_trajectory.store.database import DatabaseStore

FOREVER = "forever"
NO_POLICY = (
    "No retention policy is set, so nothing is deleted. Choose one with `otel-trajectory retention set`."
)

yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
# Scripts pass --yes to all of these commands, whether or not one has a question to ask.
ignored_yes_option = click.option("--yes", "-y", is_flag=True, hidden=True, expose_value=False)
dry_run_option = click.option("--dry-run", is_flag=True, help="List the runs and change nothing.")

_IDS_NAMED = 5


@click.group("retention")
def retention_command() -> None:
    """Choose how long runs are kept, and see what was deleted."""


@retention_command.command("set")
@click.argument("forever", type=click.Choice([FOREVER]), required=False)
@click.option("--keep-failures", metavar="AGE", help="For runs that are always kept whole: 180d, or forever.")
@click.option("--keep-successes", metavar="AGE", help="For all other runs: 14d, or forever.")
@click.option("--sample-successes", type=float, metavar="SHARE", help="Keep the content of this share: 0.05.")
@click.option("--grace", metavar="AGE", help="Time for a label to arrive before sampling.  [at first: 1h]")
@click.option(
    "--max-wait", metavar="AGE", help="Spare a run that awaits approval this long.  [at first: 30d]"
)
@yes_option
@with_settings
def set_command(settings: Settings, forever: str | None, yes: bool, **given: Any) -> None:
    """Change the policy. What is not given stays as it was; `forever` alone keeps every run whole."""
    changes = {name: _limit(name, value) for name, value in given.items() if value is not None}
    if not (changes or forever):
        raise TrajectoryError("Say what to keep, such as --keep-successes 14d, or `retention set forever`")
    store = opened_database(settings)
    policy = msgspec.structs.replace((None if forever else load_policy(store)) or Policy(), **changes)
    click.echo(_described(policy))
    fates = preview(store, policy)
    click.echo(f"Of the runs stored now, {_counted(fates, 'would be')}.")
    if fates and not yes:
        confirm("Set this policy?")
    store.set_retention_policy(policy)
    click.echo("The policy is set. `otel-trajectory prune` applies it, as does a running server.", err=True)


@retention_command.command("show")
@json_option
@with_settings
def show_policy_command(settings: Settings, as_json: bool) -> None:
    """Show the policy, the holds and the log of deletions."""
    store = opened_database(settings)
    policy = load_policy(store)
    holds: list[dict[str, Any]] = [
        _dated(first) | ({"later": [_dated(hold) for hold in later]} if later else {})
        for first, *later in (some for _, some in groupby(store.holds(), lambda hold: hold.run_id))
    ]
    logged = [{name: value for name, value in _dated(entry).items() if value} for entry in store.deletions()]
    if as_json:
        print_json_lines([{"policy": policy, "holds": holds, "deletions": logged}])
        return
    click.echo(_described(policy) if policy else NO_POLICY)
    if holds:
        rows = [
            [h["run_id"], moment(h["at"]), h["reason"]]
            for first in holds
            for h in (first, *first.get("later", ()))
        ]
        click.echo("\n" + table(["HELD RUN", "SINCE", "REASON"], rows, flexible="REASON"))
    if logged:
        rows = [[moment(e["at"]), e["action"], f"{e['runs']:,}", e["chosen_by"]] for e in logged]
        click.echo("\n" + table(["DELETED", "HOW", "RUNS", "CHOSEN BY"], rows, right=["RUNS"]))


def _dated(row: Hold | Deletion) -> dict[str, Any]:
    fields = {name: value for name, value in row._asdict().items() if name != "id"}
    return fields | {"at": datetime.fromtimestamp(row.at, UTC)}


@click.command("prune")
@dry_run_option
@ignored_yes_option
@json_option
@with_settings
def prune_command(settings: Settings, dry_run: bool, as_json: bool) -> None:
    """Apply the retention policy now."""
    store = opened_database(settings)
    if load_policy(store) is None:
        click.echo(NO_POLICY, err=True)
        return
    if (fates := prune(store, dry_run=dry_run)) is None:
        click.echo("Another process is pruning this store already.", err=True)
        return
    if as_json:
        print_json_lines({"run_id": run_id, "action": action} for run_id, action in fates.items())
        return
    if dry_run and fates:
        click.echo(table(["RUN", "WOULD BE"], [list(fate) for fate in fates.items()]))
    click.echo(f"{_counted(fates, 'would be' if dry_run else '').capitalize()}.")


@click.command("hold")
@click.argument("runs", metavar="RUN...", nargs=-1, required=True)
@click.option("--reason", default="", help="Why, for `retention show`.")
@click.option("--release", is_flag=True, help="End all of their holds.")
@ignored_yes_option
@with_settings
def hold_command(settings: Settings, runs: tuple[str, ...], reason: str, release: bool) -> None:
    """Exempt runs from sampling, expiry and erasure until they are released."""
    store = opened(settings)
    for summary in [store.summary(store.resolve(run)) for run in runs]:
        if release:
            store.release(summary.run_id)
            outcome = "is released" if summary.held else "was not held"
        else:
            store.hold(summary.run_id, reason)
            outcome = "is held, but was already sampled out" if summary.sampled_out else "is held"
            if summary.held:
                first = store.holds_on(summary.run_id)[0]
                since = moment(datetime.fromtimestamp(first.at, UTC))
                outcome = f"has been held since {since}" + f": {printable(first.reason)}" * bool(first.reason)
        click.echo(f"{printable(summary.run_id)} {outcome}.")


def opened_database(settings: Settings) -> DatabaseStore:
    if is_remote(settings):
        raise TrajectoryError("This command needs the store itself: give it the server's own --store")
    return click.get_current_context().with_resource(DatabaseStore(settings))


def confirm(question: str) -> None:
    try:
        agreed = click.confirm(question, err=True)
    except click.Abort:
        agreed = False
    if not agreed:
        raise TrajectoryError("Nothing was changed. Answer y, or pass --yes.")


def _limit(name: str, value: str | float) -> float | None:
    if not isinstance(value, str):
        return value
    return None if value == FOREVER and name != "grace" else 0.0 if value == "0" else parse_duration(value)


def _age(seconds: float | None) -> str:
    """As it would be typed."""
    if seconds is None:
        return FOREVER
    units = (("d", 86_400), ("h", 3600), ("m", 60))
    unit, size = next((pair for pair in units if seconds and seconds % pair[1] == 0), ("s", 1))
    return f"{seconds / size:.12g}{unit}"


def _described(policy: Policy) -> str:
    sampled = (
        f"{policy.sample_successes * 100:.6g}% kept whole, decided {_age(policy.grace)} after a run arrives"
    )
    return (
        f"Keep failures:     {_age(policy.keep_failures)}\n"
        f"Keep successes:    {_age(policy.keep_successes)}\n"
        f"Sample successes:  {sampled if policy.sample_successes < 1 else 'all kept whole'}\n"
        f"Wait for approval: {_age(policy.max_wait)}"
    )


def _counted(fates: Mapping[str, str], verb: str) -> str:
    counts = Counter(fates.values())
    sampled, expired = (plural(counts[action], "run") for action in ("sampled out", "expired"))
    return " ".join(f"{sampled} {verb} sampled out and {expired} {verb} deleted".split())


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
    if runs:
        chosen_by, found = "id", _named(store, runs, whole_ids=yes and not dry_run)
    elif where:
        chosen_by, found = "attribute", with_attributes(store, parse_pairs(where))
    else:
        chosen_by, found = "value", holding_values(store, values)
    spooled = purge_spools(store.settings, found.run_ids, found.test, dry_run=True)
    chosen = targets(store, [*found.run_ids, *spooled])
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
        erased.update(purge_spools(store.settings, {target.run_id for target in free}.difference(held)))
        click.echo(f"Erased {plural(len(erased), 'run')}.", err=True)
    exit_if_incomplete(held, found.unsearched)


def _named(store: DatabaseStore, runs: tuple[str, ...], *, whole_ids: bool) -> Matches:
    """With no question to show what a prefix stands for, `forget 44 --yes` must not erase run 4471."""
    found = Matches([], [])
    for run in runs:
        try:
            found.run_ids.append(store.summary(run).run_id)
        except RunNotFound:
            if spooled := purge_spools(store.settings, [store.redactor.run_id(run)], dry_run=True):
                found.run_ids.extend(spooled)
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
