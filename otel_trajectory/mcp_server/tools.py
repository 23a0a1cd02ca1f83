"""The tools. Their names, docstrings and annotations are what an assistant reads, so they address it."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Annotated, Any

import click
import msgspec
from pydantic import Field

from otel_trajectory.analysis.diff import diff
from otel_trajectory.analysis.tables import describe_tables
from otel_trajectory.errors import TrajectoryError
from otel_trajectory.mcp_server.confined_sql import confined_sql
from otel_trajectory.mcp_server.replies import cut, page_of, paged_reply, reply, untrusted
from otel_trajectory.model.json_values import to_json, to_text
from otel_trajectory.model.query import GROUPINGS, RunFilter, RunSummary, encodable
from otel_trajectory.model.trajectory import Trajectory
from otel_trajectory.rendering import wording
from otel_trajectory.rendering.groups import comparison_text
from otel_trajectory.rendering.outline import AttemptBreak, Outline, SubrunEnd
from otel_trajectory.rendering.steps import step_json
from otel_trajectory.rendering.terminal import diff_text
from otel_trajectory.rendering.text import one_line
from otel_trajectory.replaying.evalset import evalset_lines
from otel_trajectory.store.base import Store

Filters = Annotated[
    dict[str, Any] | None,
    Field(
        description='Which runs, such as {"failed": true, "since": "7d", "where": {"tenant": "acme"}}. '
        f"The names are {', '.join(RunFilter.__struct_fields__)}."
    ),
]
RunId = Annotated[str | int, Field(description="A run's id, or the start of it.")]
Page = Annotated[int, Field(ge=1, le=100_000)]
Group = Annotated[str, Field(description="Such as release=v1, model=gpt-4o or since=14d,until=7d.")]

_LISTED = (
    "started_at",
    "agent",
    "release",
    "termination",
    "cause",
    "failure",
    "failed_checks",
    "labels",
    "steps",
    "seconds",
    "cost_usd",
    "task",
    "attributes",
)
_PREVIEW_LENGTH, _FIELD_LENGTH = 140, 400


class AssistantTools:
    def __init__(self, store: Store) -> None:
        self._store = store

    def all(self) -> list[Callable[..., str]]:
        return [
            self.statistics,
            self.find_runs,
            self.outline_run,
            self.read_step,
            self.compare,
            self.diff,
            self.describe_tables,
            self.sql,
            self.make_eval_case,
        ]

    def statistics(
        self,
        by: Annotated[
            list[str] | str | None,
            Field(description=f"Any of {', '.join(GROUPINGS)}, label.NAME or an attribute's name."),
        ] = None,
        filters: Filters = None,
        page: Page = 1,
    ) -> str:
        """Totals of runs: successes, failures, cost and time. Start with by="failure" to see what is failing,
        with example runs of each class of failure."""
        rows = self._store.stats(by, _filter(filters))
        return reply((to_json(_stated(msgspec.to_builtins(row))) for row in rows), page)

    def find_runs(
        self,
        filters: Filters = None,
        limit: Annotated[int, Field(ge=1)] = 20,
        after: Annotated[
            str | None, Field(description="The run_id of the last run of the page before.")
        ] = None,
    ) -> str:
        """List runs, newest first. The filter "failure" takes a class from statistics."""
        cursor, limit = self._store.summary(after).cursor if after else None, min(limit, 100)
        found = self._store.page(_filter(filters), limit=limit + 1, after=cursor)
        if not found:
            return "No run matches."
        text, has_more = page_of(map(_listed, found[:limit]), 1)
        more = "\nFor more, call again with after set to the last run_id." * (has_more or len(found) > limit)
        return untrusted(text) + more

    def outline_run(self, run_id: RunId, page: Page = 1) -> str:
        """One run in brief: its task, how it ended, what the checks found, and a line for each step."""
        run = self._run(run_id)
        lines = _outline_lines(Outline(run, self._store.verdicts(run)))
        return reply(lines, page, "read_step gives a step whole.")

    def read_step(
        self,
        run_id: RunId,
        step: Annotated[str | int, Field(description='Its number in the outline, such as "4.2".')],
        page: Page = 1,
    ) -> str:
        """One step whole: a call's arguments and result, or a model's reply and then all that it was sent."""
        outline = Outline(self._run(run_id))
        found = outline.find(str(step))
        fields = _stated(step_json(outline.trajectory, outline.number(found.id), found))
        last = {name: fields.pop(name) for name in ("input", "run") if name in fields}  # they are long
        return reply([to_json(fields | last)], page)

    def compare(self, a: Group, b: Group, filters: Filters = None, page: Page = 1) -> str:
        """Whether the group of runs b is worse than a, and in what, with example runs and what changed."""
        return reply(_plain(comparison_text(self._store.compare(a, b, _filter(filters)))), page)

    def diff(self, a: RunId, b: RunId, full: bool = False, page: Page = 1) -> str:
        """Where the path of run b parts from that of run a. Give a good and a bad run of one task."""
        difference = diff(self._run(a), self._run(b), verdicts=self._store.verdicts)
        return reply(_plain(diff_text(difference, full=full)), page)

    def describe_tables(self) -> str:
        """The columns of the tables that sql reads."""
        return describe_tables()

    def sql(self, query: str, filters: Filters = None, page: Page = 1) -> str:
        """One DuckDB SELECT over the tables runs, steps, verdicts and labels, which join on run_id and hold
        the runs that match the filters. It can read no file. Select a content column only for a few runs, and
        use ORDER BY if you will ask for more pages. Values are cut at 2,000 characters."""
        answer = confined_sql(partial(self._store.table_page, runs=_filter(filters)), encodable(query), page)
        return paged_reply(answer.text, answer.has_more, page)

    def make_eval_case(self, run_id: RunId, page: Page = 1) -> str:
        """A run as a test case, which stays red until the agent is mended. It is one line of an eval set.
        Nothing is written."""
        reasons: list[str] = []
        case = b"".join(evalset_lines([self._run(run_id)], self._store.verdicts, None, reasons.append))
        if not case:
            raise TrajectoryError(" ".join(reasons))
        advice = (
            "To save the case without copying its pages, run this with the same store: "
            "otel-trajectory export RUN_ID --format evalset >> cases.jsonl\n"
            "To test the agent: otel-trajectory replay cases.jsonl --agent MODULE:FUNCTION"
        )
        return reply([case.decode().removesuffix("\n")], page, advice)

    def _run(self, prefix: str | int) -> Trajectory:
        return self._store.get(self._store.resolve(str(prefix)))


def _filter(given: dict[str, Any] | None) -> RunFilter:
    return RunFilter.parse(given or {})


def _plain(terminal_text: str) -> list[str]:
    return click.unstyle(terminal_text).split("\n")


def _stated(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value not in (None, (), [], {})}


def _listed(summary: RunSummary) -> str:
    fields = msgspec.to_builtins(summary)
    shown = _stated({name: fields[name] for name in _LISTED})
    long = {
        name: cut(text, _FIELD_LENGTH) for name in shown if len(text := to_text(shown[name])) > _FIELD_LENGTH
    }
    return to_json({"run_id": summary.run_id} | shown | long)


def _preview(value: Any, length: int = _PREVIEW_LENGTH) -> str:
    return one_line(cut(to_text(value), length))


def _outline_lines(outline: Outline) -> Iterator[str]:
    """What was concluded comes before the steps, so that it is on the first page of the longest run."""
    run, first = outline.trajectory, outline.look_first()
    head = {
        "Run": run.run_id,
        "Agent": run.agent,
        "Release": run.release,
        "Attributes": run.attributes,
        "Task": run.goal.task,
        "Ended": f"{wording.ending_label(run.termination)}. {wording.termination_sentence(run.termination)}"
        if run.termination
        else "It is still running.",
        "Answer": run.answer,
        "Steps": outline.step_counts(),
        "Cost": wording.money(run.usage.cost_usd, run.usage.cost_partial),
        "Look first at step": first and outline.number(first.step),
    }
    yield from (f"{name}: {_preview(value, 1000)}" for name, value in head.items() if value)
    for verdict in outline.verdicts:
        if verdict.verdict in wording.FAULTS:
            steps = _preview([outline.number(step_id) for step_id in outline.known(verdict.steps)])
            said = _preview(f"{verdict.verdict} {verdict.check}: {verdict.reason}", 1000)
            yield f"Verdict: {said} Steps: {steps}"
    yield from (f"Label: {_preview(wording.label_sentence(label), 1000)}" for label in run.current_labels())
    yield from (f"Missing: {_preview(gap.message, 1000)}" for gap in outline.gaps())
    for entry in outline.entries():
        if isinstance(entry, AttemptBreak):
            yield one_line(f"-- {entry.ending} {entry.beginning}")
        elif isinstance(entry, SubrunEnd):
            yield one_line(f"-- The sub-run ended: {wording.ending_label(entry.step.run.termination)}")
        else:
            title = [entry.number, entry.kind, entry.name, *(f"[{tag.text}]" for tag in entry.tags)]
            parts = [f"input: {_preview(note.summary)}" for note in entry.notes]
            parts += [f"{label}: {_preview(value)}" for label, value in entry.parts.items()]
            yield " | ".join([_preview(" ".join(filter(None, title)), _FIELD_LENGTH), *parts])
