"""The command that writes runs out."""

from __future__ import annotations

import click

from otel_trajectory.cli.options import opened, with_filters, with_settings
from otel_trajectory.model.query import RunFilter
from otel_trajectory.settings import Settings


@click.command("export")
@click.option("--format", "form", type=click.Choice(["jsonl"]), default="jsonl", show_default=True)
@with_filters
@with_settings
def export_command(form: str, runs: RunFilter, settings: Settings) -> None:
    """Write runs to standard output."""
    for trajectory in opened(settings).find(runs):
        click.echo(trajectory.model_dump_json().encode())
