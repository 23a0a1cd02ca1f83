"""The command group. A command's module is imported only when it is called, to keep start-up short."""

from __future__ import annotations

import io
import os
import pkgutil
import sys
from typing import Any

import click

from otel_trajectory.errors import TrajectoryError
from otel_trajectory.progress import showing_progress
from otel_trajectory.rendering.text import printable

CLOSED_PIPE = 141  # as for a program that SIGPIPE ended; click's 1 would read as a finding

COMMAND_MODULES = {
    "demo": "demo",
    "ingest": "ingest",
    "pull": "pull",
    "list": "runs",
    "show": "runs",
    "stats": "runs",
    "check": "checks",
    "judge": "judge",
    "label": "checks",
    "agreement": "judge",
    "rename-class": "judge",
    "diff": "checks",
    "compare": "compare",
    "sql": "sql",
    "mcp": "sql",
    "replay": "replay",
    "export": "export",
    "serve": "serve",
    "retention": "retention",
    "prune": "retention",
    "hold": "retention",
    "forget": "forget",
    "copy": "copy",
    "doctor": "doctor",
}


class CommandError(click.ClickException):
    """A mistake in the call or the input."""

    exit_code = 2


class LazyGroup(click.Group):
    """Imports a command's module on demand, and turns its errors into exit statuses."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMAND_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMAND_MODULES:
            return None
        command: click.Command = pkgutil.resolve_name(
            f"otel_trajectory.cli.{COMMAND_MODULES[cmd_name]}:{cmd_name.replace('-', '_')}_command"
        )
        command.short_help = command.get_short_help_str(limit=200)  # wrapped in the list, rather than cut
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            # Or Python would fail again as it flushes at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            sys.exit(CLOSED_PIPE)
        except (TrajectoryError, OSError) as error:
            raise CommandError(printable(str(error))) from error


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="otel-trajectory")
@click.option("--store", metavar="FOLDER|URL", help="As the same option after a command.")
@click.pass_context
def main(context: click.Context, store: str | None) -> None:
    """Turn OpenTelemetry spans into agent trajectories: the goal, every step, and why the run stopped.

    Exit status is 0 for success, 1 for a finding (a failed check, a difference) and 2 for a mistake.
    """
    # A file that Windows redirects to would take only its code page.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    if context.invoked_subcommand not in ("serve", "mcp"):  # whose work is for others, and never ends
        context.with_resource(showing_progress())
