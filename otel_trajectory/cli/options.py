"""The options and the output that commands share."""

from __future__ import annotations

import functools
import shlex
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import msgspec

from otel_trajectory.errors import TrajectoryError
from otel_trajectory.ingest.spool import Spool
from otel_trajectory.model.query import STATES, RunFilter
from otel_trajectory.parallel import use_cores
from otel_trajectory.progress import tracked
from otel_trajectory.rendering.text import one_line, printable
from otel_trajectory.settings import Settings, load_settings
from otel_trajectory.storage.folder import is_folder
from otel_trajectory.store.base import EVERY_RUN, Store
from otel_trajectory.store.database import DatabaseStore, connect

if TYPE_CHECKING:
    from otel_trajectory.model.trajectory import Trajectory

Command = Callable[..., Any]

DEMO_STORE = ".trajectories-demo"

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, one object a line.")


class FilterOption(click.Option):
    """An option that narrows the runs. The reference lists these once, and not under each command."""


_filter = functools.partial(click.option, cls=FilterOption)
_FILTER_OPTIONS = (
    _filter("--termination", multiple=True, type=click.Choice(STATES), help="Stopped for this reason."),
    _filter("--cause", multiple=True, help="Stopped with this cause, such as max_steps or abandoned."),
    _filter("--agent", multiple=True, help="Was run by this agent."),
    _filter("--release", multiple=True, help="Was run by this release."),
    _filter("--prompt", multiple=True, metavar="FINGERPRINT", help="Had this system prompt."),
    _filter("--tools", multiple=True, metavar="FINGERPRINT", help="Had this list of tools."),
    _filter("--model", multiple=True, help="Called this model."),
    _filter("--tool", multiple=True, help="Called this tool."),
    _filter("--conversation", multiple=True, help="Is part of this conversation."),
    _filter("--since", metavar="WHEN", help="Started at or after this: 2h, 7d, 2027-01-31 (UTC)."),
    _filter("--until", metavar="WHEN", help="Started before this."),
    _filter("--where", multiple=True, metavar="NAME=VALUE", help="Has this attribute."),
    _filter("--label", multiple=True, metavar="NAME=VALUE", help="Has this label, or one like 'score<0.5'."),
    _filter("--without", multiple=True, metavar="GROUP", help="Has no value for this `stats --by`."),
    _filter("--failed-check", multiple=True, metavar="CHECK|any", help="Failed this check or judge."),
    _filter("--failure", multiple=True, metavar="CLASS|any", help="Is in this class of failure."),
    _filter("--search", metavar="TEXT", help='Holds all these words or "whole phrases", in any case.'),
    _filter("--min-cost", metavar="USD", help="Cost at least this many US dollars."),
    _filter("--min-steps", metavar="N", help="Took at least this many steps."),
    _filter("--min-seconds", metavar="TIME", help="Took at least this long to finish: 90, 2m."),
    _filter("--failed/--not-failed", default=None, help="Failed by its ending, a label or a verdict."),
    _filter("--succeeded/--not-succeeded", default=None, help="Counts as a success."),
    _filter("--judged/--not-judged", default=None, help="Was found right or wrong by anyone."),
    _filter("--reviewed/--not-reviewed", default=None, help="Has an outcome label."),
    _filter("--unpriced/--not-unpriced", default=None, help="Has an unknown or partial cost."),
    _filter("--retried/--not-retried", default=None, help="Repeated a failed call."),
    _filter("--fell-back/--not-fell-back", default=None, help="Switched model."),
    _filter("--resumed/--not-resumed", default=None, help="Has more than one attempt."),
    _filter("--irreversible/--not-irreversible", default=None, help="Did something irreversible."),
    _filter("--held/--not-held", default=None, help="Is under a hold."),
    _filter("--replays", is_flag=True, help="Is a replay. Replays are otherwise left out."),
)


def with_settings(command: Command) -> Command:
    """Add `--store`, and pass the command `settings`."""

    @click.option(
        "--store",
        metavar="FOLDER|URL",
        help="Where runs are kept.  [default: $OTEL_TRAJECTORY_STORE or .trajectories]",
    )
    @functools.wraps(command)
    def wrapper(store: str | None, **options: Any) -> Any:
        before_command = click.get_current_context().find_root().params.get("store")
        return command(settings=load_settings(store=store or before_command), **options)

    return wrapper


def with_filters(command: Command) -> Command:
    """Add the filter options, and pass the command one `RunFilter` as `runs`."""

    @functools.wraps(command)
    def wrapper(**options: Any) -> Any:
        filters = {name: options.pop(name) for name in RunFilter.__struct_fields__}
        return command(runs=RunFilter.parse(filters), **options)

    decorated: Command = wrapper
    for option in reversed(_FILTER_OPTIONS):
        decorated = option(decorated)
    return decorated


def rename_filter(name: str, flag: str) -> Callable[[Command], Command]:
    """Give a filter another flag, in a command that has its own use for the usual one."""

    def rename(command: Any) -> Any:
        next(option for option in command.__click_params__ if option.name == name).opts = [flag]
        return command

    return rename


def opened(settings: Settings, *, delivers: bool = True) -> Store:
    """The store, closed when the command ends. A mistyped folder reads as empty, so that is pointed out.

    A database is first given what waits for it in this machine's spool.
    """
    if is_folder(settings) and not Path(settings.store).exists():
        demo = f" The demo's runs are in --store {DEMO_STORE}." if Path(DEMO_STORE).is_dir() else ""
        print_notice(f"There is no store at {Path(settings.store).absolute()}.{demo}")
    context = click.get_current_context()
    store = context.with_resource(connect(settings))
    context.with_resource(use_cores())  # after the store, so that its workers end before that closes
    if delivers and isinstance(store, DatabaseStore) and Spool(store.settings).waiting():
        from otel_trajectory.ingest.spooling import deliver_spools  # it imports every dialect

        try:
            deliver_spools(store)
        except (TrajectoryError, OSError) as error:
            print_notice(f"Some runs are still in this machine's spool. {error}")
    return store


def store_option(settings: Settings, usual: str) -> str:
    """The `--store` that a suggested command needs, if any. A URL may hold a password, so it is not given."""
    if settings.store == usual:
        return ""
    return f" --store {printable(shlex.quote(settings.store)) if is_folder(settings) else 'URL'}"


def chosen_runs(
    store: Store, run_ids: tuple[str, ...], runs: RunFilter, doing: str | None = None
) -> Iterator[Trajectory]:
    """The runs named by id or prefix, or else those that match the filters. `doing` labels their progress."""
    if run_ids and runs != EVERY_RUN:
        raise click.UsageError("Name runs or give filters, not both.")
    named = dict.fromkeys([store.resolve(prefix) for prefix in run_ids])
    chosen = map(store.get, named) if named else store.find(runs)
    return tracked(chosen, doing, lambda: len(named) or run_count(store, runs)) if doing else chosen


def run_count(store: Store, runs: RunFilter) -> int | None:
    """How many runs match, where a database can say so at once."""
    return store.count(runs) if isinstance(store, DatabaseStore) and not runs.search else None


def print_notice(message: str) -> None:
    """Print one line to standard error. It may hold a user's text."""
    click.echo(one_line(message), err=True)


def print_json_lines(items: Iterable[Any]) -> None:
    """Print structs or plain values, one a line."""
    for item in items:
        click.echo(msgspec.json.encode(item))
