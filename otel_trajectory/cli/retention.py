"""`retention`, `prune` and `hold`: the commands that govern what is kept."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from datetime import UTC, datetime
from itertools import groupby
from typing import Any

import click
import msgspec

from otel_trajectory.cli.deleting import (
    confirm,
    dry_run_option,
    ignored_yes_option,
    opened_database,
    yes_option,
)
from otel_trajectory.cli.options import json_option, opened, print_json_lines, with_settings
from otel_trajectory.errors import TrajectoryError
from otel_trajectory.model.query import parse_duration
from otel_trajectory.rendering.text import printable, table
from otel_trajectory.rendering.wording import moment, plural
from otel_trajectory.retention.policy import Policy, load_policy
from otel_trajectory.retention.prune import preview, prune
from otel_trajectory.settings import Settings
from otel_trajectory.storage.tables import Deletion, Hold

FOREVER = "forever"
NO_POLICY = (
    "No retention policy is set, so nothing is deleted. Choose one with `otel-trajectory retention set`."
)


@click.group("retention")
def retention_command() -> None:
    """Choose how long runs are kept, and see what was deleted."""


@retention_command.command("set")
@click.argument("forever", type=click.Choice([FOREVER]), required=False)
@click.option(
    "--keep-failures",
    metavar="AGE",
    help="How long to keep the runs that are always kept whole, such as 180d.  [at first: forever]",
)
@click.option(
    "--keep-successes",
    metavar="AGE",
    help="How long to keep all other runs, such as 14d.  [at first: forever]",
)
@click.option(
    "--sample-successes",
    type=float,
    metavar="SHARE",
    help="The share of those that keep their content, such as 0.05.  [at first: 1]",
)
@click.option(
    "--grace",
    metavar="AGE",
    help="How long a run stays whole after its last span, so that a label can follow.  [at first: 1h]",
)
@click.option(
    "--max-wait",
    metavar="AGE",
    help="How long a run that awaits approval is spared. Then it counts as failed.  [at first: 30d]",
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
@click.option("--reason", default="", help="Why they are held, for `retention show` and the run's page.")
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
