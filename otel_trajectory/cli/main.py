"""The command group. A command's module is imported only when it is called, to keep start-up short."""

from __future__ import annotations

import gc
import io
import os
import pkgutil
import sys
from typing import Any

import click

from otel_trajectory.cli.catalog import COMMANDS, JOBS, PROGRAM
from otel_trajectory.errors import TrajectoryError
from otel_trajectory.progress import showing_progress
from otel_trajectory.rendering.text import paint, printable

CLOSED_PIPE = 141  # as for a program that SIGPIPE ended; click's 1 would read as a finding


class CommandError(click.ClickException):
    """A mistake in the call or the input."""

    exit_code = 2


class LazyGroup(click.Group):
    """Imports a command's module on demand, and turns its errors into exit statuses."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if (entry := COMMANDS.get(cmd_name)) is None:
            return None
        command: click.Command = pkgutil.resolve_name(
            f"otel_trajectory.cli.{entry.module}:{cmd_name.replace('-', '_')}_command"
        )
        command.epilog = f"\b\nExample:\n  {PROGRAM} {entry.example}"
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """The commands by job, from the catalog, so that none is imported."""
        width = max(map(len, COMMANDS)) + 2
        for job, entries in JOBS.items():
            with formatter.section(job):
                for name, entry in entries.items():
                    formatter.write_dl([(name.ljust(width - 2), entry.summary)])
                    formatter.write(f"  {'':{width}}{paint(f'$ {PROGRAM} {entry.example}', 'dim')}\n")

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            # Or Python would fail again as it flushes at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            sys.exit(CLOSED_PIPE)
        except (TrajectoryError, OSError) as error:
            raise CommandError(printable(str(error))) from error


@click.group(
    cls=LazyGroup,
    commands=dict.fromkeys(COMMANDS),  # the names from which click corrects a mistyped one
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="otel-trajectory")
@click.option("--store", metavar="FOLDER|URL", help="Where runs are kept. It may also follow the command.")
@click.pass_context
def main(context: click.Context, store: str | None) -> None:
    """Turn OpenTelemetry spans into agent trajectories: the goal, every step, and why the run stopped.

    Start with `otel-trajectory demo`. Each command has its own --help. The exit status is 0 for success, 1
    for a finding, such as a failed check or a difference, and 2 for a mistake.
    """
    gc.set_threshold(20_000)  # a fold makes thousands of objects that are freed without a collection
    # A file that Windows redirects to would take only its code page.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    if context.invoked_subcommand not in ("serve", "mcp"):  # whose work is for others, and never ends
        context.with_resource(showing_progress())
