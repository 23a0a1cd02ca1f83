"""The columns of the tables `runs`, `steps`, `verdicts` and `labels`.

The indexer keeps a run's steps, verdicts and labels beside its summary, packed by column, so a query folds
nothing unless it asks for a `content` column. They are packed by position: to add, move or remove a column
that is not `content`, raise `FOLD_EDITION`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import msgspec
import zstandard

from otel_trajectory.errors import TrajectoryError
from otel_trajectory.model.json_values import parsed, to_json, to_text
from otel_trajectory.model.query import RunSummary, Verdict, epoch_microseconds

if TYPE_CHECKING:
    from otel_trajectory.model.trajectory import Trajectory

Kind = Literal["text", "integer", "number", "flag", "time", "texts", "map", "json"]
_SQL_TYPES: dict[Kind, str] = {
    "text": "VARCHAR",
    "integer": "BIGINT",
    "number": "DOUBLE",
    "flag": "BOOLEAN",
    "time": "TIMESTAMPTZ",
    "texts": "VARCHAR[]",
    "map": "MAP",
    "json": "JSON text",
}
MAX_ERROR_LENGTH = 200


class TableColumn(NamedTuple):
    kind: Kind
    meaning: str
    read: Callable[[Any], Any]
    needs: Literal["content", "checks", None] = None  # the run must be folded for it, or have been checked


class _StepRow(NamedTuple):
    """A step, and those of its fields that not every kind of step has."""

    position: int
    number: str
    agent: str | None
    step: Any
    fields: dict[str, Any]


def _own(
    name: str, kind: Kind, meaning: str, needs: Literal["checks", None] = None
) -> dict[str, TableColumn]:
    return {name: TableColumn(kind, meaning, attrgetter(name), needs)}


def _field(name: str, part: str | None = None) -> Callable[[_StepRow], Any]:
    """What reads a step's field, or a part of that field."""
    if part is None:
        return lambda row: row.fields.get(name)
    return lambda row: (whole := row.fields.get(name)) and getattr(whole, part)


def _step_name(row: _StepRow) -> Any:
    fields, action = row.fields, row.fields.get("action")
    sub_agent = row.step.kind == "delegation" and row.step.run.agent
    return sub_agent or (action and action.name) or fields.get("model") or fields.get("name")


def _step_seconds(row: _StepRow) -> float | None:
    step = row.step
    if step.kind not in ("model", "tool", "delegation") or step.status in ("unfinished", "not_run"):
        return None
    end = step.ended_at
    if step.kind == "delegation":  # a handoff's call returns at once
        end = max(filter(None, [end, step.run.ended_at]), default=None)
    return (end - step.started_at).total_seconds() if end and step.started_at else None


def _error_start(row: _StepRow) -> str | None:
    message: str | None = row.step.error and row.step.error.message
    return message and message[:MAX_ERROR_LENGTH]


def _label_number(value: Any) -> float | None:
    return float(value) if type(value) in (int, float) and abs(value) < 1e308 else None


_RUN_ID = _own("run_id", "text", "The run's id")
_RUNS = {
    **_RUN_ID,
    **_own("agent", "text", "The top agent"),
    **_own("release", "text", "As given, or else `service.version`"),
    **_own("prompt", "text", "The fingerprint of the system prompt"),
    **_own("tools", "text", "The fingerprint of the tool list"),
    **_own("started_at", "time", "When it began"),
    **_own(
        "termination",
        "text",
        "`goal_achieved`, `budget_exhausted`, `error`, `interrupted`, `unknown` or `running`",
    ),
    **_own("cause", "text", "Of the termination, such as `max_steps`"),
    **_own("failed", "flag", "It ended badly, has a bad label, or failed a check or a judge", "checks"),
    **_own("succeeded", "flag", "It counts as a success in `stats`", "checks"),
    **_own("failure", "text", "Its failure class", "checks"),
    **_own("failed_checks", "texts", "The checks and judges that it failed", "checks"),
    **_own("seconds", "number", "From start to end"),
    **_own("working_seconds", "number", "The same without the waits between attempts"),
    **_own("attempts", "integer", "How many"),
    **_own("steps", "integer", "How many, with those of sub-runs"),
    **_own("retries", "integer", "Calls that repeated a failed one"),
    **_own("fallbacks", "integer", "Changes of model"),
    **_own("irreversible", "flag", "It did something irreversible"),
    **_own("input_tokens", "integer", "With cached ones"),
    **_own("output_tokens", "integer", "With reasoning"),
    **_own("cost_usd", "number", "In US dollars"),
    **_own("cost_partial", "flag", "Some calls have no known price"),
    **_own("conversation_id", "text", "The conversation that it is a turn of"),
    **_own("attributes", "map", "Such as `attributes['tenant']`"),
    **_own("gaps", "texts", "The kinds of thing that are missing from it"),
    **_own("replay_of", "text", "For a replay, the recorded run"),
    **_own("sampled_out", "flag", "Only its totals were kept"),
    **_own("task", "text", "The first 200 characters of the task"),
    "full_task": TableColumn("text", "The whole task", attrgetter("goal.task"), "content"),
    "system_prompt": TableColumn("text", "The top agent's", attrgetter("goal.system_prompt"), "content"),
    "answer": TableColumn("text", "The final answer", attrgetter("answer"), "content"),
}
_STEPS = {
    **_RUN_ID,
    **_own("number", "text", "As `show` gives it: `4.2` is the second step of step 4's sub-run"),
    **_own("position", "integer", "Its place in the run, from 1, to order by"),
    "kind": TableColumn(
        "text", "`model`, `tool`, `delegation`, `user`, `approval` and so on", _field("kind")
    ),
    "name": TableColumn("text", "Of the model, tool, sub-agent or event", _step_name),
    "status": TableColumn("text", "`ok`, `failed`, `not_run` or `unfinished`", _field("status")),
    "seconds": TableColumn(
        "number", "How long a call took. A delegation's covers its sub-run", _step_seconds
    ),
    "started_at": TableColumn("time", "When it began", _field("started_at")),
    **_own("agent", "text", "The agent or sub-agent that took it"),
    "attempt": TableColumn("integer", "From 1", _field("attempt")),
    "input_tokens": TableColumn("integer", "With cached ones", _field("usage", "input_tokens")),
    "cached_input_tokens": TableColumn(
        "integer", "Read from a cache", _field("usage", "cached_input_tokens")
    ),
    "output_tokens": TableColumn("integer", "With reasoning", _field("usage", "output_tokens")),
    "cost_usd": TableColumn(
        "number", "Its own. A delegation's is in the sub-run's steps", _field("usage", "cost_usd")
    ),
    "finish_reason": TableColumn("text", "Why a model stopped writing", _field("finish_reason")),
    "irreversible": TableColumn(
        "flag",
        "Its tool is irreversible",
        lambda row: bool((action := row.fields.get("action")) and action.irreversible),
    ),
    "retry": TableColumn("flag", "It repeats a failed call", lambda row: bool(row.fields.get("retry_of"))),
    "exit_code": TableColumn("integer", "Of a command", _field("exit_code")),
    "error_type": TableColumn("text", "Such as `TimeoutError`", _field("error", "type")),
    "error": TableColumn("text", "The first 200 characters of the error's message", _error_start),
    "full_error": TableColumn("text", "The whole message", _field("error", "message"), "content"),
    "arguments": TableColumn("json", "Of a call", _field("action", "arguments"), "content"),
    "result": TableColumn("json", "What a call returned", _field("observation", "content"), "content"),
    "message": TableColumn("text", "What a model, a user or an event said", _field("message"), "content"),
    "reasoning": TableColumn("text", "What a model thought", _field("reasoning"), "content"),
    "step_id": TableColumn("text", "Its id in the trajectory", _field("id"), "content"),
    "trace_id": TableColumn("text", "Its trace", _field("trace_id"), "content"),
    "span_id": TableColumn("text", "Its span", _field("span_id"), "content"),
}
_VERDICTS = {
    **_own("run_id", "text", "The run's id", "checks"),
    "name": TableColumn("text", "Of the check or judge", attrgetter("check"), "checks"),
    **_own("verdict", "text", "`pass`, `warn`, `fail` or `unknown`", "checks"),
    "reason": TableColumn(
        "text",
        "Why. A check that passed has none here",
        lambda each: each.reason if each.model or each.verdict != "pass" else None,
        "checks",
    ),
    **_own("steps", "texts", "The numbers of the steps that show it", "checks"),
    **_own("examined", "flag", "False if the run held nothing to examine", "checks"),
    **_own("model", "text", "A judge's model", "checks"),
    **_own("cause", "text", "The cause that a judge gave", "checks"),
}
_LABELS = {
    **_RUN_ID,
    **_own("name", "text", "The label's name"),
    "value": TableColumn("text", "Its value", lambda label: to_text(label.value)),
    "number": TableColumn(
        "number", "Its value, if that is a number", lambda label: _label_number(label.value)
    ),
    **_own("good", "flag", "Null if it is neither good nor bad"),
    "author": TableColumn("text", "Who gave it", attrgetter("by")),
    **_own("comment", "text", "What they wrote"),
    **_own("step", "text", "The number of the step that it is about"),
    "labelled_at": TableColumn("time", "When it was given", attrgetter("at")),
}
TABLE_COLUMNS = {"runs": _RUNS, "steps": _STEPS, "verdicts": _VERDICTS, "labels": _LABELS}

_PACKED = [
    (table, name)
    for table, columns in TABLE_COLUMNS.items()
    for name, column in columns.items()
    if table != "runs" and name != "run_id" and column.needs != "content"
]
_unpack_columns = msgspec.msgpack.Decoder(list[msgspec.Raw]).decode
_unpack_values = msgspec.msgpack.Decoder().decode


def columns_named(table: str, names: Sequence[str] = ()) -> dict[str, TableColumn]:
    """Those columns of a table or, with no names, all of them. Raises `TrajectoryError` for a wrong name."""
    if (columns := TABLE_COLUMNS.get(table)) is None:
        raise TrajectoryError(f"There is no table {table!r}. There are {', '.join(TABLE_COLUMNS)}.")
    if unknown := [name for name in names if name not in columns]:
        raise TrajectoryError(f"The table {table} has no column {unknown[0]!r}. It has {', '.join(columns)}.")
    return {name: columns[name] for name in names or columns}


def needs(columns: dict[str, TableColumn], what: Literal["content", "checks"]) -> bool:
    return any(column.needs == what for column in columns.values())


def describe_tables() -> str:
    """Every table and column, in Markdown."""
    lines = []
    for table, columns in TABLE_COLUMNS.items():
        lines += [f"### {table}", "", "| Column | Type | Meaning |", "|---|---|---|"]
        for name, column in columns.items():
            kind = _SQL_TYPES[column.kind] + ", content" * (column.needs == "content")
            lines.append(f"| `{name}` | {kind} | {column.meaning} |")
        lines.append("")
    return "\n".join(lines).rstrip()


def pack_rows(run: Trajectory, verdicts: Iterable[Verdict]) -> bytes:
    """The run's steps, verdicts and labels, without their content, for `add_stored_rows` to read."""
    steps = list(_step_rows(run))
    numbers = {row.step.id: row.number for row in steps}
    rows: dict[str, Sequence[Any]] = {
        "steps": steps,
        "verdicts": [
            msgspec.structs.replace(each, steps=[numbers[id_] for id_ in each.steps if id_ in numbers])
            if each.steps
            else each
            for each in verdicts
        ],
        "labels": [
            label.model_copy(update={"step": numbers.get(label.step)}) for label in run.current_labels()
        ],
    }
    columns = [_values(TABLE_COLUMNS[table][name], rows[table]) for table, name in _PACKED]
    return zstandard.compress(msgspec.msgpack.encode(columns), 1)


def add_stored_rows(page: dict[str, list[Any]], table: str, runs: Sequence[tuple[str, bytes]]) -> None:
    """Extend the columns of `page` with the rows that `pack_rows` gave for each run's id."""
    decompress = zstandard.ZstdDecompressor().decompress
    counted = next(place for place, (of, _) in enumerate(_PACKED) if of == table)
    wanted = [(_PACKED.index((table, name)), values) for name, values in page.items() if name != "run_id"]
    for run_id, packed in runs:
        columns = _unpack_columns(decompress(packed))
        for place, values in wanted:
            values += _unpack_values(columns[place])
        if "run_id" in page:
            page["run_id"] += [run_id] * len(_unpack_values(columns[counted]))


def add_summaries(page: dict[str, list[Any]], summaries: Sequence[RunSummary]) -> None:
    """Extend those columns of a page of `runs` that need no content."""
    for name, values in page.items():
        if _RUNS[name].needs != "content":
            values += _values(_RUNS[name], summaries)


def add_folded_rows(page: dict[str, list[Any]], table: str, run: Trajectory, summary: RunSummary) -> None:
    """Extend a page of `runs` or of `steps`, content and all, with the rows of one run."""
    if table == "runs":
        add_summaries(page, [summary])
        for name, values in page.items():
            values += _values(_RUNS[name], [run]) if _RUNS[name].needs == "content" else ()
        return
    steps = list(_step_rows(run))
    for name, values in page.items():
        values += [run.run_id] * len(steps) if name == "run_id" else _values(_STEPS[name], steps)


def _step_rows(run: Trajectory) -> Iterator[_StepRow]:
    agents = {"": run.agent}
    for position, (number, step) in enumerate(run.numbered(), 1):
        if step.kind == "delegation":
            agents[number] = step.run.agent
        fields = vars(step)
        yield _StepRow(
            position, number, fields.get("agent") or agents[number.rpartition(".")[0]], step, fields
        )


def _values(column: TableColumn, rows: Sequence[Any]) -> list[Any]:
    values = list(map(column.read, rows))
    if convert := _CONVERSIONS.get(column.kind):
        return [None if value is None else convert(value) for value in values]
    return values


def _microseconds(moment: datetime) -> int | None:
    return epoch_microseconds(moment) if moment.tzinfo else None


_CONVERSIONS: dict[Kind, Callable[[Any], Any]] = {
    "integer": lambda value: value if -(2**63) <= value < 2**63 else None,
    "time": _microseconds,
    "map": lambda values: {name: to_text(value) for name, value in values.items()},
    "json": lambda value: to_json(parsed(value)),
}
