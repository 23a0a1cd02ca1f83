"""Eval sets: recorded runs as self-contained cases, one a line."""

from __future__ import annotations

import io
import json
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from otel_trajectory.analysis.failures import failure_class
from otel_trajectory.errors import FormatError
from otel_trajectory.model.query import Verdict
from otel_trajectory.model.trajectory import Reason, Trajectory
from otel_trajectory.replaying.safety import lost_content


class Expectation(BaseModel, extra="forbid"):
    """What a replay must do to pass. It is meant to be edited."""

    termination: list[Reason] = ["goal_achieved"]
    may_fail: list[str] = []
    """Checks whose failure is accepted."""
    answer_contains: list[str] = []
    same_path: bool = False


class Case(BaseModel):
    """`run` has the goal with its history, the observations and the labels; `verdicts` are by check."""

    evalset_version: Literal[1] = 1
    id: str
    failure: str | None = None
    expect: Expectation = Expectation()
    verdicts: dict[str, str] = {}
    run: Trajectory


def case_of(run: Trajectory, verdicts: list[Verdict]) -> Case:
    """A run that was interrupted, as for an approval, may be so again. Any other should reach its goal."""
    expect = Expectation()
    if run.termination is not None and run.termination.reason in ("interrupted", "unknown"):
        expect = Expectation(termination=["goal_achieved", run.termination.reason])
    by_check = {verdict.check: str(verdict.verdict) for verdict in verdicts}
    return Case(
        id=run.run_id, failure=failure_class(run, verdicts), expect=expect, verdicts=by_check, run=run
    )


def evalset_lines(
    runs: Iterable[Trajectory],
    judge: Callable[[Trajectory], list[Verdict]],
    per_class: int | None,
    left_out: Callable[[str], object],
) -> Iterator[bytes]:
    """At most `per_class` of each failure class, with runs that did not fail as one more class."""
    taken: Counter[str | None] = Counter()
    for run in runs:
        if reason := _reason_to_leave_out(run):
            left_out(f"Left out {run.run_id}: {reason}.")
            continue
        case = case_of(run, judge(run))
        taken[case.failure] += 1
        if per_class is None or taken[case.failure] <= per_class:
            yield case.model_dump_json().encode() + b"\n"


def _reason_to_leave_out(run: Trajectory) -> str | None:
    if run.termination is None:
        return "it is still running"
    return lost_content(run) or ("its task was not recorded" if run.goal.task is None else None)


def read_cases(path: str | os.PathLike[str]) -> list[Case]:
    """Raises `FormatError` for a file that is no eval set, or that has no case, which would always pass."""
    try:
        data = Path(path).read_bytes()
        # `json.detect_encoding` knows the marks that editors and PowerShell's `>` put in front.
        lines = list(io.StringIO(data.decode(json.detect_encoding(data)), newline=None))
    except (OSError, UnicodeError) as error:
        raise FormatError(f"Cannot read the eval set {path}: {getattr(error, 'strerror', error)}") from None
    cases = [_case(line, f"{path}, line {number}") for number, line in enumerate(lines, 1) if line.strip()]
    if not cases:
        raise FormatError(f"The eval set {path} has no cases.")
    return cases


def _case(line: str, place: str) -> Case:
    try:
        return Case.model_validate_json(line)
    except ValidationError as error:
        first = error.errors()[0]
        cause = ": ".join(filter(None, [".".join(map(str, first["loc"])), first["msg"]]))
        raise FormatError(
            f"{place} is not a case ({cause}). `export --format evalset` writes them, one a line."
        ) from None
