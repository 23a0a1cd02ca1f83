"""The command `diff`."""

from __future__ import annotations

import sys

import click

from otel_trajectory.cli.options import json_option, opened, print_json_lines, with_settings
from otel_trajectory.settings import Settings
from otel_trajectory.store.database import DatabaseStore


@click.command("diff")
@click.argument("a")
@click.argument("b")
@click.option("--full", is_flag=True, help="List every step that differs, rewordings too, and cut nothing.")
@json_option
@with_settings
def diff_command(settings: Settings, a: str, b: str, full: bool, as_json: bool) -> None:
    """Show where the path of run B parts from that of run A. Exits 1 if they differ."""
    from otel_trajectory.analysis.diff import diff
    from otel_trajectory.rendering.terminal import diff_text

    store = opened(settings)
    kept = store.verdicts if isinstance(store, DatabaseStore) else None  # a server has other checks
    result = diff(store.get(store.resolve(a)), store.get(store.resolve(b)), settings=settings, verdicts=kept)
    if as_json:
        print_json_lines([result])
    else:
        click.echo(diff_text(result, full=full))
    if result:
        sys.exit(1)
