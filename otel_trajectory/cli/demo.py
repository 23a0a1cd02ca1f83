"""`demo`: record a few runs with no key and no network, and say what to try on them."""

from __future__ import annotations

import os
import shlex
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from shutil import which

import click

from otel_trajectory.cli.catalog import PROGRAM
from otel_trajectory.cli.options import DEMO_STORE, json_option, print_json_lines, store_option
from otel_trajectory.demo.cases import CONVERSATION, RELEASE_RUNS, STORIES
from otel_trajectory.demo.judge import JUDGED, scripted_judgement
from otel_trajectory.demo.processes import name_of, new_run_ids, record_runs
from otel_trajectory.errors import RunNotFound
from otel_trajectory.model.query import RunFilter
from otel_trajectory.rendering.listing import runs_table
from otel_trajectory.rendering.text import paint
from otel_trajectory.settings import ENVIRONMENT_PREFIX, load_settings
from otel_trajectory.storage.folder import is_remote, pseudonym_key
from otel_trajectory.store.base import Store
from otel_trajectory.store.database import connect

_STORE_VARIABLE = f"{ENVIRONMENT_PREFIX}STORE"
_DEMO_RUNS = RunFilter(where={"source": "demo"})
_RECORDING = (
    "Recording a support agent. Its model and its judge are scripts, so no model is called.\n"
    "One of its processes will be killed."
)
_TOUR = {
    "See what happened": {
        "show {crashed}": "Killed in the middle of a refund, then resumed. Was it paid twice?",
        "show {injected}": "Nobody asked for this refund. What was put into the prompt?",
        f"show --conversation {CONVERSATION}": "A wrong answer, and the customer's complaint.",
        "diff {refund} {guessed}": "The same answer, but only one looked it up.",
        "serve": "All of it in the browser.",
    },
    "Find how runs fail": {
        "stats --by failure": "The faults that rules and the scripted judge found, by what they cost.",
        "compare release=v1 release=v2": "Is the new release worse, and what changed?",
    },
    "Prove the fix": {
        "replay {looping} --agent otel_trajectory.demo.mended:agent": (
            "A mended agent on the run that looped. Its tools answer from the recording."
        ),
    },
}


@click.command("demo")
@click.option(
    "--store",
    metavar="FOLDER|URL",
    help=f"Where to keep the demo's runs.  [default: ${_STORE_VARIABLE} or {DEMO_STORE}]",
)
@json_option
@click.pass_context
def demo_command(context: click.Context, store: str | None, as_json: bool) -> None:
    """Record a small agent's runs through the real SDK, and say what to try on them.

    The model and the judge are scripts, so no key or network is needed. The tools, the telemetry and the
    crash are real. Runs that the store has from an earlier demo are kept, and not recorded again.
    """
    from_environment = os.environ.get(_STORE_VARIABLE, "").strip()
    named = store or context.find_root().params.get("store") or from_environment
    settings = load_settings(store=named or DEMO_STORE)
    pseudonym_key(settings)  # a store that cannot be used is reported here, and not by a worker's traceback
    environment = os.environ | {_STORE_VARIABLE: settings.store, "OTEL_SDK_DISABLED": "false"}
    if not named:  # made-up runs must not reach the systems that real ones are exported to
        environment.pop(f"{ENVIRONMENT_PREFIX}EXPORTERS", None)

    recorded = context.with_resource(connect(settings))
    ids = _record_missing(recorded, environment)
    recorded.stats("failure", _DEMO_RUNS)  # which has the checks run, and the failures put in classes
    if as_json:
        print_json_lines(map(recorded.summary, reversed(ids.values())))
        return
    click.echo(f"\n{runs_table([recorded.summary(ids[name]) for name in reversed(STORIES)])}")
    click.echo(f"And {len(RELEASE_RUNS)} more, in which the releases v1 and v2 do the same tasks.\n")
    names = {name: _shortest(recorded, name, ids[name]) for name in STORIES}
    click.echo(_tour(names, store_option(settings, from_environment), can_serve=not is_remote(settings)))


def _record_missing(store: Store, environment: Mapping[str, str]) -> dict[str, str]:
    """Record and judge the runs that the store lacks, and return the id of every run by its name."""
    stored = list(store.summaries(_DEMO_RUNS))
    known = {name_of(run.run_id): run.run_id for run in stored}
    ids = {name: known.get(name, new) for name, new in new_run_ids((*RELEASE_RUNS, *STORIES)).items()}
    # A run that an interrupted demo left open gets another attempt.
    whole = {run.run_id for run in stored if run.termination != "running" and run.cause != "abandoned"}
    if missing := [run_id for run_id in ids.values() if run_id not in whole]:
        click.echo(_RECORDING, err=True)
        record_runs(missing, environment)
    else:
        click.echo(
            "The store has the demo's runs already. Their model and their judge are scripts.", err=True
        )
    for name in JUDGED:
        if not (run := store.get(ids[name])).judgements and run.answer:
            store.annotate(run.run_id, scripted_judgement(name, run))
    return ids


def _shortest(store: Store, name: str, run_id: str) -> str:
    """The run's name, unless the store has other ids that start with it."""
    with suppress(RunNotFound):
        return name if store.resolve(name) == run_id else run_id
    return run_id


def _tour(names: Mapping[str, str], store_option: str, *, can_serve: bool) -> str:
    lines = []
    for number, (job, commands) in enumerate(_TOUR.items(), 1):
        lines.append(paint(f"{number}. {job}", "bold"))
        for command, why in commands.items():
            if can_serve or command != "serve":
                typed = f"{_program()} {command.format_map(names)}{store_option}"
                lines += [paint(f"  # {why}", "dim"), f"  {typed}"]
        lines.append("")
    return "\n".join([*lines, "To record an agent of your own, call `otel_trajectory.install()` in it."])


def _program() -> str:
    """How to call this program again: under `make demo` its environment is not on the path."""
    called = Path(sys.argv[0])
    if which(PROGRAM) or called.name != PROGRAM:
        return PROGRAM
    inside = called.absolute().is_relative_to(Path.cwd())
    return shlex.quote(str(called.absolute().relative_to(Path.cwd()) if inside else called))
