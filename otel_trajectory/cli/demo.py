"""`demo`: record a few runs with no key and no network, and say what to try on them."""

from __future__ import annotations

import os
import shlex
import sys
from pathlib import Path
from shutil import which

import click

from otel_trajectory.cli.catalog import PROGRAM
from otel_trajectory.cli.options import DEMO_STORE, json_option, opened, print_json_lines
from otel_trajectory.demo.processes import record_demo
from otel_trajectory.model.query import RunFilter
from otel_trajectory.rendering.listing import runs_table
from otel_trajectory.rendering.text import paint, printable
from otel_trajectory.settings import ENVIRONMENT_PREFIX, Settings, load_settings
from otel_trajectory.storage.folder import is_folder, is_remote, pseudonym_key

_STORE_VARIABLE = f"{ENVIRONMENT_PREFIX}STORE"


@click.command("demo")
@click.option(
    "--store",
    metavar="FOLDER|URL",
    help=f"Where to keep the demo's runs.  [default: ${_STORE_VARIABLE} or {DEMO_STORE}]",
)
@json_option
@click.pass_context
def demo_command(context: click.Context, store: str | None, as_json: bool) -> None:
    """Run a small offline agent through the real SDK, and list its runs.

    The model is a script, so no key or network is needed. The tools, the telemetry and the crash are real.
    """
    from_environment = os.environ.get(_STORE_VARIABLE, "").strip()
    named = store or context.find_root().params.get("store") or from_environment
    settings = load_settings(store=named or DEMO_STORE)
    pseudonym_key(settings)  # a store that cannot be used is reported here, and not by a worker's traceback
    environment = os.environ | {_STORE_VARIABLE: settings.store, "OTEL_SDK_DISABLED": "false"}
    if not named:  # made-up runs must not reach the systems that real ones are exported to
        environment.pop(f"{ENVIRONMENT_PREFIX}EXPORTERS", None)

    click.echo("Running a support agent on a scripted model. One of its processes will be killed.", err=True)
    ids = record_demo(environment)
    recorded = opened(settings)
    recorded.page(RunFilter(where={"source": "demo"}, failed_check="any"), limit=1)  # has the checks run
    runs = [recorded.summary(run_id) for run_id in reversed(ids.values())]
    if as_json:
        print_json_lines(runs)
        return
    click.echo(f"\n{runs_table(runs)}\n")
    click.echo(_what_to_try(ids, settings, needs_option=settings.store != from_environment))


def _what_to_try(ids: dict[str, str], settings: Settings, needs_option: bool) -> str:
    suggestions = {
        f"show {ids['crashed']}": "killed in the middle of a refund, then resumed: was it paid twice?",
        f"diff {ids['refund']} {ids['guessed']}": "the same answer, but only one looked it up",
        "stats --by failure": "how these runs fail, and what that costs",
    }
    if not is_remote(settings):
        suggestions["serve"] = "all of it in the browser"
    # A URL may hold a password, so it is not printed.
    location = printable(shlex.quote(settings.store)) if is_folder(settings) else "URL"
    store = f" --store {location}" if needs_option else ""
    lines = ["Try next:"]
    for command, why in suggestions.items():
        lines += [paint(f"  # {why}", "dim"), f"  {_program()} {command}{store}"]
    return "\n".join(lines)


def _program() -> str:
    """How to call this program again: under `make demo` its environment is not on the path."""
    called = Path(sys.argv[0])
    if which(PROGRAM) or called.name != PROGRAM:
        return PROGRAM
    inside = called.absolute().is_relative_to(Path.cwd())
    return shlex.quote(str(called.absolute().relative_to(Path.cwd()) if inside else called))
