"""`copy`: move a store's contents into another."""

from __future__ import annotations

from contextlib import closing
from pathlib import Path

import click
import msgspec

from otel_trajectory.cli.forget import exit_if_incomplete
from otel_trajectory.cli.options import with_settings
from otel_trajectory.errors import TrajectoryError
from otel_trajectory.exporters.worker import Exporters
from otel_trajectory.progress import Progress
from otel_trajectory.rendering.text import printable
from otel_trajectory.rendering.wording import plural
from otel_trajectory.retention.erase import erase, forgotten_elsewhere, targets
from otel_trajectory.settings import Settings
from otel_trajectory.storage.folder import KEY_FILE, is_folder, is_remote, pseudonym_key
from otel_trajectory.store.copy import copy_store
from otel_trajectory.store.database import DatabaseStore


@click.command("copy")
@click.argument("stores", nargs=-1, required=True, metavar="[SOURCE] TARGET")
@with_settings
def copy_command(settings: Settings, stores: tuple[str, ...]) -> None:
    """Copy a store into another, such as a folder into ClickHouse.

    The source, by default the usual store, is left as it is. Runs that were forgotten there are erased
    from the target. Run it again to go on after an interruption.
    """
    if len(stores) > 2:
        raise click.UsageError("Give one source and one target.")
    *_, source_name, target_name = settings.store, *stores
    if Path(source_name).resolve() == Path(target_name).resolve():
        raise click.UsageError("The source and the target are the same store.")
    if any(is_remote(msgspec.structs.replace(settings, store=name)) for name in (source_name, target_name)):
        raise TrajectoryError(
            "`copy` needs the stores themselves. Through a server, use `export` and `ingest`."
        )
    context = click.get_current_context()
    from_settings = msgspec.structs.replace(settings, store=source_name)
    source = context.with_resource(DatabaseStore(from_settings, may_be_read_only=True))
    if source.is_empty() and not source.deletions():
        raise TrajectoryError("The source store is empty or does not exist")
    key = pseudonym_key(from_settings).decode()
    target = context.with_resource(
        DatabaseStore(msgspec.structs.replace(settings, store=target_name, key=key))
    )

    held = _carry_erasures(source, target)
    progress = Progress("Copying", source.chunk_count, "chunks")
    for copied in copy_store(source, target):
        progress.advance(copied)
    runs = plural(target.count(), "run")
    click.echo(f"Copied. The target holds {runs}. Its retention policy was not changed.", err=True)
    if is_folder(from_settings) and not settings.key:
        key_file = printable(str(Path(source.settings.store, KEY_FILE)))
        click.echo(
            f"Set OTEL_TRAJECTORY_KEY to the text in {key_file} wherever the target is used.", err=True
        )
    exit_if_incomplete(held, [])


def _carry_erasures(source: DatabaseStore, target: DatabaseStore) -> list[str]:
    """Erase from the target what was forgotten in the source, and return the ids that are held there."""
    if not (forgotten := forgotten_elsewhere(target, source)):
        return []
    chosen = [run._replace(forgotten_at=forgotten.get(run.run_id)) for run in targets(target, forgotten)]
    with closing(Exporters(target)) as exporters:
        erased = erase(target, chosen, "copy", exporters.deliver)
    click.echo(f"Erased {plural(len(erased), 'run')} that the source has forgotten.", err=True)
    return [run.run_id for run in chosen if run.held]
