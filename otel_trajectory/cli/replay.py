"""The command that runs an agent on an eval set."""

from __future__ import annotations

import pkgutil
import sys
from collections import Counter
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from otel_trajectory.cli.options import json_option, print_json_lines
from otel_trajectory.errors import TrajectoryError
from otel_trajectory.rendering.text import one_line, paint, printable, table

# Replay loads pydantic, which other commands must not wait for, so the functions here import it themselves.
if TYPE_CHECKING:
    from otel_trajectory.replaying.evaluation import Agent, CaseResult

_CHANGES = ("better", "worse", "still failing", "still passing")


@click.command("replay")
@click.argument("evalset", type=click.Path(dir_okay=False))
@click.option("--agent", "reference", required=True, metavar="MODULE:FUNCTION", help="Is given each task.")
@click.option(
    "--on-miss",
    type=click.Choice(["stop", "error"]),
    default="stop",
    show_default=True,
    help="What a call that is not in the recording does: stop the case, or fail as that call.",
)
@click.option("--live", multiple=True, metavar="TOOL", help="Run this tool for real for such a call.")
@click.option("--enter", multiple=True, metavar="TOOL", help="Always run this tool, to replay its sub-agent.")
@click.option("--ignore", multiple=True, metavar="TOOL", help="Start even if this tool is not wrapped.")
@click.option("--model-replies", is_flag=True, help="Give each model_call its recorded reply.")
@json_option
def replay_command(evalset: str, reference: str, as_json: bool, **options: Any) -> None:
    """Run an agent on each case of an eval set, and say what got better and what got worse.

    Tools answer from the recording and do not run. Exits 1 if a case fails.
    """
    from otel_trajectory.replaying.evalset import read_cases
    from otel_trajectory.replaying.evaluation import evaluate
    from otel_trajectory.replaying.session import replay

    cases, results = read_cases(evalset), []
    with redirect_stdout(sys.stderr):  # what the agent prints is not the result
        agent = _imported(reference)
        for case in cases:
            replay(case.run, **options).require_safe()
        for number, case in enumerate(cases, 1):
            results.append(result := evaluate(case, agent, **options))
            click.echo(one_line(f"[{number}/{len(cases)}] {case.id}: {result.change}"), err=True)
    if as_json:
        print_json_lines(map(_as_json, results))
    else:
        click.echo(_report(results))
    if any(result.problems for result in results):
        raise SystemExit(1)


def _imported(reference: str) -> Agent:
    sys.path.insert(0, str(Path.cwd()))
    try:
        agent: Agent = pkgutil.resolve_name(reference)
    except Exception as error:
        raise TrajectoryError(f"Cannot load the agent {reference}: {type(error).__name__}: {error}") from None
    if not callable(agent):
        raise TrajectoryError(f"{reference} is not a function. Give the agent as module:function.")
    return agent


def _as_json(result: CaseResult) -> dict[str, Any]:
    return {
        "case": result.case.id,
        "passed": not result.problems,
        "change": result.change,
        "problems": result.problems,
        "diff": result.diff,
    }


def _report(results: list[CaseResult]) -> str:
    from otel_trajectory.rendering.terminal import diff_text
    from otel_trajectory.rendering.wording import ending_label
    from otel_trajectory.replaying.evaluation import DIFF_STEPS_SHOWN

    sections = [
        f"{paint(one_line(f'{result.case.id}: {result.change}'), 'bold')}\n"
        + printable("\n".join(result.problems))
        + (f"\n\n{diff_text(result.diff, DIFF_STEPS_SHOWN)}" if result.diff else "")
        for result in results
        if result.problems
    ]
    rows = [
        (
            result.case.id,
            result.change,
            ending_label(result.case.run.termination),
            ending_label(result.trajectory.termination),
            "changed" if result.diff.steps else "same",
        )
        for result in results
    ]
    counts = Counter(str(result.change) for result in results)
    totals = ", ".join(f"{counts[change]} {change}" for change in _CHANGES)
    return "\n\n".join([*sections, table(["CASE", "RESULT", "RECORDED", "NOW", "PATH"], rows), totals])
