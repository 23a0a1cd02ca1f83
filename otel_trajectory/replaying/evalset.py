"""Eval sets: recorded runs as self-contained cases, one a line, and the short lines that add to a case."""

from __future__ import annotations

import io
import json
import os
import shutil
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

import msgspec
from pydantic import BaseModel, Field, ValidationError

from otel_trajectory.analysis.failures import failure_class
from otel_trajectory.errors import FormatError
from otel_trajectory.model.json_values import to_json
from otel_trajectory.model.query import Verdict
from otel_trajectory.model.trajectory import Trajectory
from otel_trajectory.replaying.expectations import Expectation, expectation_of
from otel_trajectory.replaying.models.exchanges import Exchange
from otel_trajectory.replaying.models.transcript import TranscriptLine, read_transcript, transcript_lines
from otel_trajectory.replaying.policy import Stub
from otel_trajectory.replaying.safety import lost_content


class Case(BaseModel):
    """`run` has the goal with its history, the observations and the labels; `verdicts` are by check."""

    evalset_version: Literal[1, 2] = 2
    id: str
    failure: str | None = None
    expect: Expectation = Expectation()
    stubs: list[Stub] = []
    verdicts: dict[str, str] = {}
    run: Trajectory
    replies: list[Exchange] = Field(default=[], exclude=True)
    """The model calls that the last update recorded, which replace those of `run`."""
    judged: set[str] = Field(default=set(), exclude=True)
    """The keys of the questions to which a judge said yes in that update."""


class _Addition(TranscriptLine):
    """A line that adds to the case with this id. People write `expect` and `stub`, and an update the rest."""

    case: str
    expect: Expectation | None = None
    stub: Stub | None = None
    judged: str | None = None


def case_of(run: Trajectory, verdicts: list[Verdict]) -> Case:
    by_check = {verdict.check: str(verdict.verdict) for verdict in verdicts}
    failure, expect = failure_class(run, verdicts), expectation_of(run, verdicts)
    return Case(id=run.run_id, failure=failure, expect=expect, verdicts=by_check, run=run)


def addition_line(case_id: str, **fields: Any) -> str:
    return to_json({"case": case_id, **fields}, indent=0)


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
    cases: list[Case] = []
    additions: dict[str, list[_Addition]] = defaultdict(list)
    for _, entry in _entries(path):
        if isinstance(entry, Case):
            cases.append(entry)
        else:
            additions[entry.case].append(entry)
    if not cases:
        raise FormatError(f"The eval set {path} has no cases.")
    if unknown := additions.keys() - {case.id for case in cases}:
        raise FormatError(f"The eval set {path} has lines for the case {min(unknown)!r}, but not that case.")
    for case in cases:
        _extend(case, additions[case.id], path)
    return cases


def write_replies(
    path: str | os.PathLike[str], updates: Mapping[str, tuple[list[Exchange], set[str]]]
) -> None:
    """Replace the recorded replies and judgements of these cases, by id. Every other line stays as it is."""
    waiting, lines = dict(updates), []
    for line, entry in _entries(path):
        if isinstance(entry, Case) or entry.case not in updates or entry.expect or entry.stub:
            lines.append(line)
        if isinstance(entry, Case) and entry.id in waiting:
            exchanges, judged = waiting.pop(entry.id)
            added = [*transcript_lines(exchanges), *({"judged": key} for key in sorted(judged))]
            lines += (addition_line(entry.id, **fields) for fields in added)
    target = Path(path).resolve()
    draft = target.with_name(f".{target.name}.{os.getpid()}")
    try:
        draft.write_bytes("".join(f"{line}\n" for line in lines).encode())
        shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        draft.unlink(missing_ok=True)
        raise FormatError(f"Cannot write the eval set {path}: {error.strerror}") from None


def _extend(case: Case, additions: list[_Addition], path: object) -> None:
    for addition in additions:
        case.stubs += filter(None, [addition.stub])
        case.judged.update(filter(None, [addition.judged]))
        for name in addition.expect.model_fields_set if addition.expect else ():
            given, earlier = getattr(addition.expect, name), getattr(case.expect, name)
            setattr(case.expect, name, given if name in ("termination", "same_path") else earlier + given)
    try:
        case.replies = read_transcript(additions)
    except ValueError as error:
        raise FormatError(f"The eval set {path} is damaged in the case {case.id!r}: {error}") from None


def _entries(path: str | os.PathLike[str]) -> Iterator[tuple[str, Case | _Addition]]:
    try:
        data = Path(path).read_bytes()
        # `json.detect_encoding` knows the marks that editors and PowerShell's `>` put in front.
        lines = list(io.StringIO(data.decode(json.detect_encoding(data)), newline=None))
    except (OSError, UnicodeError) as error:
        raise FormatError(f"Cannot read the eval set {path}: {getattr(error, 'strerror', error)}") from None
    for number, line in enumerate(lines, 1):
        if line := line.strip().removeprefix("\ufeff"):
            yield line, _entry(line, f"{path}, line {number}")


def _entry(line: str, place: str) -> Case | _Addition:
    try:
        is_addition = "case" in msgspec.json.decode(line, type=dict[str, msgspec.Raw])
    except (msgspec.DecodeError, RecursionError):
        is_addition = False  # pydantic says what is wrong with it
    try:
        return _Addition.model_validate_json(line) if is_addition else Case.model_validate_json(line)
    except ValidationError as error:
        first = error.errors()[0]
        cause = ": ".join(filter(None, [".".join(map(str, first["loc"])), first["msg"]]))
        if is_addition:
            raise FormatError(f"{place} cannot be added to its case ({cause}).") from None
        raise FormatError(
            f"{place} is not a case ({cause}). `export --format evalset` writes them, one a line."
        ) from None
