"""`sql` and `mcp`, which let people and their tools ask anything."""

from __future__ import annotations

import json
import sys
from functools import partial
from itertools import islice
from typing import Any

import click

from otel_trajectory.analysis.tables import describe_tables
from otel_trajectory.cli.options import json_option, opened, print_json_lines, with_filters, with_settings
from otel_trajectory.model.json_values import to_text
from otel_trajectory.model.query import RunFilter, encodable
from otel_trajectory.rendering.text import table
from otel_trajectory.settings import Settings

MAX_TABLE_ROWS = 10_000  # columns are aligned, so every row is held in memory


@click.command("sql")
@click.argument("query", required=False)
@json_option
@with_filters
@with_settings
def sql_command(settings: Settings, runs: RunFilter, query: str | None, as_json: bool) -> None:
    """Run a DuckDB query over the tables runs, steps, verdicts and labels.

    The tables hold the runs that match the filters. With no QUERY their columns are listed, and with `-` it
    is read from standard input.
    """
    if query is None:
        click.echo(describe_tables())
        return
    from otel_trajectory.querying.duck import distinct_names, json_rows, query_result  # of the `sql` extra

    query = _standard_input() if query == "-" else encodable(query)
    with query_result(partial(opened(settings).table_page, runs=runs), query) as result:
        names, rows = distinct_names(result.schema), json_rows(result)
        if as_json or not names:
            print_json_lines(dict(zip(names, row, strict=True)) for row in rows)
            return
        shown = list(islice(rows, MAX_TABLE_ROWS))
        numbers = [
            name for at, name in enumerate(names) if any(type(row[at]) in (int, float) for row in shown)
        ]
        click.echo(
            table(
                names,
                (list(map(_cell, row)) for row in shown),
                right=numbers,
                flexible=set(names) - set(numbers),
            )
        )
        if next(rows, None) is not None:
            click.echo(f"These are the first {MAX_TABLE_ROWS:,} rows. --json gives them all.", err=True)


def _standard_input() -> str:
    data = sys.stdin.buffer.read()
    try:
        # `json.detect_encoding` knows the marks that editors and PowerShell's `>` put in front.
        return data.decode(json.detect_encoding(data))
    except UnicodeError:
        raise click.UsageError("The query is not in UTF-8 or UTF-16.") from None


def _cell(value: Any) -> str:
    return "" if value is None else f"{value:.12g}" if isinstance(value, float) else to_text(value)


@click.command("mcp")
@with_settings
def mcp_command(settings: Settings) -> None:
    """Serve read-only tools to a coding assistant, by MCP on standard input and output."""
    from otel_trajectory.mcp_server.server import build_server  # of the `mcp` extra

    build_server(opened(settings)).run()
