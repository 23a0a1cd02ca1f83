"""The file formats of `export`: JSON Lines, ATIF and CSV."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any

import msgspec
from pydantic.json_schema import GenerateJsonSchema

from otel_trajectory.exporters.atif import to_atif
from otel_trajectory.model.json_values import to_text
from otel_trajectory.model.trajectory import CallStep, ModelStep, Trajectory

MAX_CELL_LENGTH = 32_000
"""Excel holds 32,767 UTF-16 units in a cell, and spills what is longer into the rows below."""

_CUT = "… [cut]"
_NUL_AND_ESCAPES = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")
# What a spreadsheet would run as a formula, or would rewrite as a number: 007, 1e5, or 16 digits and more.
_NOT_TAKEN_AS_TEXT = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r\n']|(?:0\d+|\d{16,}|\d+[eE]\d+)\Z")


def jsonl_lines(runs: Iterable[Trajectory]) -> Iterator[bytes]:
    for run in runs:
        yield run.model_dump_json().encode() + b"\n"


def json_schema() -> bytes:
    """The JSON Schema that each of `jsonl_lines` meets."""
    schema = {
        "$schema": GenerateJsonSchema.schema_dialect,
        **Trajectory.model_json_schema(mode="serialization"),
    }
    return msgspec.json.format(msgspec.json.encode(schema)) + b"\n"


def atif_lines(runs: Iterable[Trajectory]) -> Iterator[bytes]:
    for run in runs:
        yield msgspec.json.encode(to_atif(run)) + b"\n"


def csv_lines(runs: Iterable[Trajectory]) -> Iterator[bytes]:
    """A header and then a row for each run, in UTF-8 with the mark by which Excel knows it."""
    yield _line(_columns(Trajectory(run_id=""))).encode("utf-8-sig")
    for run in runs:
        yield _line(map(_cell, _columns(run).values())).encode()


WRITERS = {"jsonl": jsonl_lines, "atif": atif_lines, "csv": csv_lines}


def _columns(run: Trajectory) -> dict[str, Any]:
    steps = list(run.walk())
    models = [step for step in steps if isinstance(step, ModelStep)]
    calls = [
        step for step in steps if isinstance(step, CallStep) and step.action and step.status != "not_run"
    ]
    return {
        "run_id": run.run_id,
        "agent": run.agent,
        "started_at": run.started_at,
        "ended_at": run.ended_at,
        "working_seconds": run.working_seconds,
        "termination": run.termination.reason if run.termination else "running",
        "cause": run.termination and run.termination.cause,
        "attempts": len(run.attempts),
        "steps": len(steps),
        "model_calls": len(models),
        "tool_calls": len(calls),
        "failed_tool_calls": sum(call.status == "failed" for call in calls),
        **run.usage.model_dump(),
        "models": _distinct(step.model for step in models),
        "tools": _distinct(call.action.name for call in calls if call.action),
        "conversation_id": run.conversation_id,
        "attributes": run.attributes or None,
        "labels": run.labels or None,
        "gaps": _distinct(gap.kind for gap in run.gaps),
        "task": run.goal.task,
        "answer": run.answer,
    }


def _distinct(names: Iterable[str | None]) -> str:
    return ", ".join(dict.fromkeys(filter(None, names)))


def _cell(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, datetime):
        return value.isoformat()
    text = to_text(value)
    if isinstance(value, int | float):
        return text
    text = _NUL_AND_ESCAPES.sub(lambda match: ascii(match[0])[1:-1], text)
    if len(units := text.encode("utf-16-le")) > 2 * MAX_CELL_LENGTH:
        text = units[: 2 * MAX_CELL_LENGTH].decode("utf-16-le", "ignore") + _CUT
    return f"'{text}" if _NOT_TAKEN_AS_TEXT.match(text) else text


def _line(cells: Iterable[str]) -> str:
    # Every cell is quoted, so that a spreadsheet which splits at semicolons finds no cell inside one.
    csv.writer(line := io.StringIO(), quoting=csv.QUOTE_ALL).writerow(cells)
    return line.getvalue()
