"""The `compare` command."""

from __future__ import annotations

import sys

import click

from otel_trajectory.cli.options import json_option, opened, print_json_lines, with_filters, with_settings
from otel_trajectory.model.query import RunFilter
from otel_trajectory.rendering.groups import comparison_text
from otel_trajectory.settings import Settings


@click.command("compare")
@click.argument("a")
@click.argument("b")
@click.option("--strict", is_flag=True, help="Exit 1 also when there are too few runs to tell.")
@json_option
@with_filters
@with_settings
def compare_command(settings: Settings, runs: RunFilter, a: str, b: str, strict: bool, as_json: bool) -> None:
    """Tell whether one group of runs is worse than another, and in what.

    A group is NAME=VALUE, for any filter or attribute, or several with commas between them. The filters
    narrow both groups. Only differences that are unlikely to be chance are shown. Exits 1 if B is
    worse than A in any.

    \b
      otel-trajectory compare model=gpt-4o model=gpt-5 --agent support
      otel-trajectory compare since=14d,until=7d since=7d
    """
    comparison = opened(settings).compare(a, b, runs)
    if as_json:
        print_json_lines([comparison])
    else:
        click.echo(comparison_text(comparison))
    if comparison.worse or (strict and comparison.conclusion == "too_few_runs"):
        sys.exit(1)
