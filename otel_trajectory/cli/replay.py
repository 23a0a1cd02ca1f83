"""The command that runs an agent on an eval set, or on one stored run."""

from __future__ import annotations

import os
import pkgutil
import shlex
import sys
from collections import Counter
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import click

from otel_trajectory.cli.options import json_option, opened, print_json_lines, store_option, with_settings
from otel_trajectory.errors import TrajectoryError
from otel_trajectory.progress import tracked
from otel_trajectory.recording.install import flush, install
from otel_trajectory.rendering.terminal import diff_text
from otel_trajectory.rendering.text import one_line, paint, printable, table
from otel_trajectory.rendering.wording import ending_label
from otel_trajectory.replaying.conversation import Agent
from otel_trajectory.replaying.evalset import Case, case_of, read_cases, write_replies
from otel_trajectory.replaying.evaluation import DIFF_STEPS_SHOWN, Trial
from otel_trajectory.replaying.tally import Tally, run_trials
from otel_trajectory.settings import Settings, load_settings

_ALWAYS_COUNTED = ("better", "worse", "still failing", "still passing")
# Clients refuse to be made without a key, although no request will leave the process.
_KEYS = ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY")


@click.command("replay")
@click.argument("source", metavar="EVALSET|RUN")
@click.option(
    "--agent",
    "reference",
    required=True,
    metavar="MODULE:FUNCTION",
    help="The function that is given each task.",
)
@click.option(
    "--resume",
    metavar="MODULE:FUNCTION",
    help="The function that is given what the agent returned when it paused.",
)
@click.option(
    "--model-replies/--live-model",
    default=None,
    help="Answer the model's calls from the recording, or not.  [default: where --update has recorded them]",
)
@click.option(
    "--update", is_flag=True, help="Use the live model, and record its replies for the cases that pass."
)
@click.option(
    "--from-step", metavar="STEP", help="Use the recorded replies before this step, then the live model."
)
@click.option("--model", metavar="NAME", help="Send the live model calls to this model instead.")
@click.option(
    "--repeat", type=click.IntRange(min=1), default=1, metavar="N", help="Run each case N times, live."
)
@click.option(
    "--jobs",
    metavar="N",
    type=click.IntRange(min=1),
    default=4,
    show_default=True,
    help="How many live cases run at once.",
)
@click.option(
    "--on-miss",
    type=click.Choice(["stop", "error"]),
    default="stop",
    show_default=True,
    help="What a call that is not in the recording does: stop the case, or fail as that call.",
)
@click.option(
    "--live",
    multiple=True,
    metavar="TOOL",
    help="Run this tool for real when a call is not in the recording.",
)
@click.option("--enter", multiple=True, metavar="TOOL", help="Always run this tool, to replay its sub-agent.")
@click.option("--ignore", multiple=True, metavar="TOOL", help="Start even if this tool is not wrapped.")
@json_option
@with_settings
def replay_command(
    source: str, reference: str, repeat: int, jobs: int, as_json: bool, settings: Settings, **options: Any
) -> None:
    """Run an agent on each case of an eval set, or on a stored run, and say what got better and what worse.

    Tools answer from the recording and do not run. Exits 1 if a case fails.
    """
    is_file = Path(source).is_file() or source.endswith((".jsonl", ".json")) or Path(source).is_fifo()
    if options["update"] and not is_file:
        raise click.UsageError("--update needs an eval set, which `export --format evalset` writes.")
    cases = read_cases(source) if is_file else [_stored_case(source, settings)]
    if repeat > 1 and options["model_replies"] is None:
        options["model_replies"] = False
    if _needs_no_key(cases, options):
        os.environ.update({name: "replayed" for name in _KEYS if not os.environ.get(name)})
    with redirect_stdout(sys.stderr):  # what the agent prints is not the result
        agent, options["resume"] = _imported(reference), options["resume"] and _imported(options["resume"])
        if not is_file:
            install(settings.store)
        trials = [Trial(case, agent, **options) for case in cases for _ in range(repeat)]
        tallies = list(tracked(run_trials(trials, repeat, jobs), "Replaying", len(cases), "cases"))
    if as_json:
        print_json_lines(map(_as_json, tallies))
    else:
        click.echo(_report(tallies))
    passed = [tally.shown for tally in tallies if not tally.shown.problems]
    if options["update"]:
        write_replies(source, {result.case.id: (result.exchanges, result.judged) for result in passed})
        click.echo(f"Recorded the model's replies for {len(passed)} of {len(cases)} cases.", err=True)
    if not is_file and flush():
        click.echo(_diff_command(tallies[0], settings), err=as_json)
    if len(passed) < len(tallies):
        raise SystemExit(1)


def _stored_case(run_id: str, settings: Settings) -> Case:
    store = opened(settings)
    run = store.get(store.resolve(run_id))
    return case_of(run, store.verdicts(run))


def _needs_no_key(cases: list[Case], options: dict[str, Any]) -> bool:
    if options["model_replies"] is not None and not options["from_step"]:
        return bool(options["model_replies"])
    is_live = options["update"] or options["from_step"] or options["model"]
    return not is_live and any(case.replies for case in cases) and not any(map(_calls_live_model, cases))


def _calls_live_model(case: Case) -> bool:
    return not case.replies and any(step.kind == "model" for step in case.run.walk())


def _imported(reference: str) -> Agent:
    sys.path.insert(0, str(Path.cwd()))
    try:
        agent: Agent = pkgutil.resolve_name(reference)
    except Exception as error:
        raise TrajectoryError(f"Cannot load the agent {reference}: {type(error).__name__}: {error}") from None
    if not callable(agent):
        raise TrajectoryError(f"{reference} is not a function. Give the agent as module:function.")
    return agent


def _diff_command(tally: Tally, settings: Settings) -> str:
    words = ["otel-trajectory", "diff", tally.shown.case.id, tally.shown.trajectory.run_id]
    command = shlex.join(words) + store_option(settings, load_settings().store)
    return one_line(f"The replay is stored. To compare the two: {command}")


def _as_json(tally: Tally) -> dict[str, Any]:
    result = tally.shown
    return {
        "case": result.case.id,
        "passed": not result.problems,
        "change": tally.change,
        "passes": tally.passes,
        "runs": len(tally.results),
        "pass_rate": tally.passes / len(tally.results),
        "problems": result.problems,
        "run_id": result.trajectory.run_id,
        "diff": result.diff,
    }


def _report(tallies: list[Tally]) -> str:
    results = [(tally, tally.shown) for tally in tallies]
    sections = [
        f"{paint(one_line(f'{result.case.id}: {tally.change}'), 'bold')}\n"
        + printable("\n".join(result.problems))
        + (f"\n\n{diff_text(result.diff, DIFF_STEPS_SHOWN)}" if result.diff and not result.is_stale else "")
        for tally, result in results
        if result.problems
    ]
    rows = [
        (
            result.case.id,
            tally.change,
            f"{tally.passes}/{len(tally.results)}",
            ending_label(result.case.run.termination),
            ending_label(result.trajectory.termination),
            "same" if result.took_same_path else "changed",
        )
        for tally, result in results
    ]
    counts = Counter(dict.fromkeys(_ALWAYS_COUNTED, 0))
    counts.update(tally.change for tally in tallies)
    totals = ", ".join(f"{count} {change}" for change, count in counts.items())
    return "\n\n".join(
        [*sections, table(["CASE", "RESULT", "PASSED", "RECORDED", "NOW", "PATH"], rows), totals]
    )
