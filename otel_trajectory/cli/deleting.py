"""What the commands that delete runs share."""

from __future__ import annotations

import click

from otel_trajectory.errors import TrajectoryError
from otel_trajectory.parallel import use_cores
from otel_trajectory.settings import Settings
from otel_trajectory.storage.folder import is_remote
from otel_trajectory.store.database import DatabaseStore

yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
# Scripts pass --yes to all of these commands, whether or not one has a question to ask.
ignored_yes_option = click.option("--yes", "-y", is_flag=True, hidden=True, expose_value=False)
dry_run_option = click.option("--dry-run", is_flag=True, help="List the runs and change nothing.")


def opened_database(settings: Settings) -> DatabaseStore:
    if is_remote(settings):
        raise TrajectoryError("This command needs the store itself: give it the server's own --store")
    context = click.get_current_context()
    store = context.with_resource(DatabaseStore(settings))
    context.with_resource(use_cores())
    return store


def confirm(question: str) -> None:
    try:
        agreed = click.confirm(question, err=True)
    except click.Abort:
        agreed = False
    if not agreed:
        raise TrajectoryError("Nothing was changed. Answer y, or pass --yes.")
