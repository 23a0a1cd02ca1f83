"""The columns of the tables `runs`, `steps`, `verdicts` and `labels`.

The indexer keeps a run's steps, verdicts and labels beside its summary, packed by column, so a query folds
nothing unless it asks for a `content` column. They are packed by position: to add, move or remove a column
that is not `content`, raise `FOLD_EDITION`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from operator import attrgetter, sub
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import msgspec
import zstandard

from otel_trajectory.errors import TrajectoryError
from otel_trajectory.model.json_values import Json, parsed, to_json, to_text
from otel_trajectory.model.query import RunSummary, Verdict, epoch_microseconds
from otel_trajectory.storage.chunks import compress

if TYPE_CHECKING:
    from otel_trajectory.model.trajectory import Trajectory

Kind = Literal["text", "integer", "number", "duration", "flag", "time", "texts", "map", "json"]
_SQL_TYPES: dict[Kind, str] = {
    "text": "VARCHAR",
    "integer": "BIGINT",
    "number": "DOUBLE",
    "duration": "DOUBLE",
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
    read: Callable[[Any], list[Any]]  # every row's value at once, which spares a call for each
    needs: Literal["content", "checks", None] = None  # the run must be folded for it, or have been checked


class _Steps:
    """A run's steps, sub-runs' too, as lists that stand side by side."""

    def __init__(self, run: Trajectory) -> None:
        numbered = list(run.numbered())
        self.numbers = [number for number, _ in numbered]
        # Not every kind of step has every field, and `getattr` is slow for one that a model lacks.
        self.fields: list[Json] = [step.__dict__ for _, step in numbered]
        self._agents = {"": run.agent} | {
            n: step.run.agent for n, step in numbered if step.kind == "delegation"
        }

    def agents(self) -> list[str | None]:
        pairs = zip(self.numbers, self.fields, strict=True)
        return [step.get("agent") or self._agents[number.rpartition(".")[0]] for number, step in pairs]


def _each(read: Callable[[Any], Any]) -> Callable[[Iterable[Any]], list[Any]]:
    return lambda rows: list(map(read, rows))


def _own(
    name: str, kind: Kind, meaning: str, needs: Literal["checks", None] = None
) -> dict[str, TableColumn]:
    return {name: TableColumn(kind, meaning, _each(attrgetter(name)), needs)}


def _field(name: str, part: str | None = None) -> Callable[[_Steps], list[Any]]:
    """What reads a field of steps, or a part of that field."""
    if part is None:
        return lambda steps: [step.get(name) for step in steps.fields]
    return lambda steps: [(whole := step.get(name)) and whole.__dict__[part] for step in steps.fields]


def _flag(name: str, part: str | None = None) -> Callable[[_Steps], list[Any]]:
    read = _field(name, part)
    return lambda steps: list(map(bool, read(steps)))


def _step_name(step: Json) -> Any:
    action, sub_run = step.get("action"), step.get("run")
    return (sub_run and sub_run.agent) or (action and action.name) or step.get("model") or step.get("name")


def _step_microseconds(step: Json) -> int | None:
    if step["kind"] not in ("model", "tool", "delegation") or step["status"] in ("unfinished", "not_run"):
        return None
    start, end = step["started_at"], step["ended_at"]
    if "run" in step:  # a handoff's call returns at once
        end = max(filter(None, [end, step["run"].ended_at]), default=None)
    return round((end - start).total_seconds() * 1e6) if end and start else None


def _error_starts(steps: _Steps) -> list[str | None]:
    return [message and message[:MAX_ERROR_LENGTH] for message in _field("error", "message")(steps)]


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
    "full_task": TableColumn("text", "The whole task", _each(attrgetter("goal.task")), "content"),
    "system_prompt": TableColumn(
        "text", "The top agent's", _each(attrgetter("goal.system_prompt")), "content"
    ),
    "answer": TableColumn("text", "The final answer", _each(attrgetter("answer")), "content"),
}
_STEPS = {
    **_RUN_ID,
    "number": TableColumn(
        "text", "As `show` gives it: `4.2` is the second step of step 4's sub-run", attrgetter("numbers")
    ),
    "position": TableColumn(
        "integer",
        "Its place in the run, from 1, to order by",
        lambda steps: [*range(1, len(steps.fields) + 1)],
    ),
    "kind": TableColumn(
        "text", "`model`, `tool`, `delegation`, `user`, `approval` and so on", _field("kind")
    ),
    "name": TableColumn(
        "text", "Of the model, tool, sub-agent or event", lambda steps: [*map(_step_name, steps.fields)]
    ),
    "status": TableColumn("text", "`ok`, `failed`, `not_run` or `unfinished`", _field("status")),
    "seconds": TableColumn(
        "duration",
        "How long a call took. A delegation's covers its sub-run",
        lambda steps: [*map(_step_microseconds, steps.fields)],
    ),
    "started_at": TableColumn("time", "When it began", _field("started_at")),
    "agent": TableColumn("text", "The agent or sub-agent that took it", _Steps.agents),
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
    "irreversible": TableColumn("flag", "Its tool is irreversible", _flag("action", "irreversible")),
    "retry": TableColumn("flag", "It repeats a failed call", _flag("retry_of")),
    "exit_code": TableColumn("integer", "Of a command", _field("exit_code")),
    "error_type": TableColumn("text", "Such as `TimeoutError`", _field("error", "type")),
    "error": TableColumn("text", "The first 200 characters of the error's message", _error_starts),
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
    "name": TableColumn("text", "Of the check or judge", _each(attrgetter("check")), "checks"),
    **_own("verdict", "text", "`pass`, `warn`, `fail` or `unknown`", "checks"),
    "reason": TableColumn(
        "text",
        "Why. A check that passed has none here",
        _each(lambda each: each.reason if each.model or each.verdict != "pass" else None),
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
    "value": TableColumn("text", "Its value", _each(lambda label: to_text(label.value))),
    "number": TableColumn(
        "number", "Its value, if that is a number", _each(lambda label: _label_number(label.value))
    ),
    **_own("good", "flag", "Null if it is neither good nor bad"),
    "author": TableColumn("text", "Who gave it", _each(attrgetter("by"))),
    **_own("comment", "text", "What they wrote"),
    **_own("step", "text", "The number of the step that it is about"),
    "labelled_at": TableColumn("time", "When it was given", _each(attrgetter("at"))),
}
TABLE_COLUMNS = {"runs": _RUNS, "steps": _STEPS, "verdicts": _VERDICTS, "labels": _LABELS}

_PACKED = [
    (table, name)
    for table, columns in TABLE_COLUMNS.items()
    for name, column in columns.items()
    if table != "runs" and name not in ("run_id", "position") and column.needs != "content"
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
    steps = _Steps(run)
    numbers = dict(zip(_field("id")(steps), steps.numbers, strict=True))
    rows: dict[str, Any] = {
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
    columns = [
        _read(TABLE_COLUMNS[table][name], rows[table]) if rows[table] else () for table, name in _PACKED
    ]
    return compress(msgspec.msgpack.encode(columns))


def add_stored_rows(page: dict[str, list[Any]], table: str, runs: Sequence[tuple[str, bytes]]) -> None:
    """Extend the columns of `page` with the rows that `pack_rows` gave for each run's id."""
    decompress = zstandard.ZstdDecompressor().decompress
    stored = [name for name in page if (table, name) in _PACKED]
    places = [_PACKED.index((table, name)) for name in stored or ["kind" if table == "steps" else "name"]]
    found: list[list[Any]] = [[] for _ in places]
    wanted, ends = list(zip(places, found, strict=True)), [0]
    for _, packed in runs:
        columns = _unpack_columns(decompress(packed))
        for place, values in wanted:
            values += _unpack_values(columns[place])
        ends.append(len(found[0]))
    for name, values in zip(stored, found, strict=False):
        page[name] += _converted(TABLE_COLUMNS[table][name], values)
    for (run_id, _), count in zip(runs, map(sub, ends[1:], ends), strict=True):
        if "run_id" in page:
            page["run_id"] += [run_id] * count
        if "position" in page:
            page["position"] += range(1, count + 1)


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
    steps = _Steps(run)
    for name, values in page.items():
        values += [run.run_id] * len(steps.fields) if name == "run_id" else _values(_STEPS[name], steps)


def _values(column: TableColumn, rows: Any) -> list[Any]:
    return _converted(column, _read(column, rows))


def _read(column: TableColumn, rows: Any) -> list[Any]:
    """A column's values as they are packed. An integer that no column can hold is unknown."""
    values = column.read(rows)
    if column.kind == "integer" and sum(map(abs, filter(None, values))) >= 2**63:
        return [value if value is not None and abs(value) < 2**63 else None for value in values]
    return values


def _converted(column: TableColumn, values: list[Any]) -> list[Any]:
    if convert := _CONVERSIONS.get(column.kind):
        return [None if value is None else convert(value) for value in values]
    return values


def _microseconds(moment: datetime | str) -> int | None:
    """A time that has no zone is unknown. It is packed as text."""
    return epoch_microseconds(moment) if isinstance(moment, datetime) and moment.tzinfo else None


_CONVERSIONS: dict[Kind, Callable[[Any], Any]] = {
    "duration": lambda microseconds: microseconds / 1e6,  # which take a third of the room of a float
    "time": _microseconds,
    "map": lambda values: {name: to_text(value) for name, value in values.items()},
    "json": lambda value: to_json(parsed(value)),
}
