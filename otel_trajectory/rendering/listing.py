"""The tables of `list` and `stats`. They are built from summaries, so printing them loads no trajectory."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from otel_trajectory.model.query import NO_GROUP, TREND_PARTS, UNCLASSIFIED, RunSummary, StatsRow
from otel_trajectory.rendering import wording
from otel_trajectory.rendering.text import (
    BARS,
    Styled,
    one_line,
    reading_width,
    shorten,
    table,
    terminal_width,
    wrap,
)

_MAX_TASK_WIDTH = 80
# The columns that a narrow terminal loses, in order.
_OPTIONAL_RUN_COLUMNS = ("AGENT", "TIME", "STEPS", "STARTED", "COST", "NOTES")
_OPTIONAL_TOTALS = (
    *("FALLBACKS", "RETRIES", "P95", "PER RUN", "P50", "CALL P95", "PER SUCCESS", "COST"),
    *("OWN COST", "CALLS", "TERMINATIONS", "CALL P50", "RUNS"),
)
_UNPRICED = "Some calls have no known price or no token counts. `otel-trajectory doctor` says which."
_OTHER_CAUSES = f"In `{UNCLASSIFIED}` are reasons that are like no other. `show` gives each run's."
_UNJUDGED = (
    "Judged runs have a label, a judge's verdict or a failed check. For the rest, a success may be wrong."
)
_REUSED = "Some runs hold several tasks, as when one id is reused. `otel-trajectory doctor` names them."
_TREND = f"A trend counts runs in {TREND_PARTS} equal parts of the time from the first run to the last."
_FAILURE_FIGURES_WIDTH = 34


class Figure(NamedTuple):
    """A column of totals. `only` is the filter, beyond its row's, for the runs that it counts."""

    words: Callable[[StatsRow], str]
    only: Mapping[str, bool] = MappingProxyType({})


def total_cost(row: StatsRow) -> str:
    """The group's cost, as a lower bound if any of its runs is not fully priced."""
    return wording.money(row.cost_usd, row.cost_partial)


def success_rate(row: StatsRow) -> str:
    """Successes as a share of the runs that have stopped."""
    return wording.share(row.successes, row.runs - row.terminations.get("running", 0))


def _count(field: str, **only: bool) -> Figure:
    return Figure(lambda row: wording.number(getattr(row, field)), only)


def _time(field: str) -> Figure:
    return Figure(lambda row: wording.duration(getattr(row, field)))


def _mean(name: str) -> Figure:
    return Figure(lambda row: f"{row.label_means[name]:.4g}" if name in row.label_means else wording.UNKNOWN)


def stats_columns(by: Sequence[str], rows: Sequence[StatsRow]) -> dict[str, Figure]:
    """Each column of figures that these rows have, under its heading."""
    columns = {
        "Runs": _count("runs"),
        "Success": Figure(success_rate, {"succeeded": True}),
        "Judged": _count("judged", judged=True),
    }
    if any(row.tasks > row.runs for row in rows):
        columns |= {"Tasks": _count("tasks"), "Failed tasks": _count("failed_tasks", failed=True)}
    labels = sorted({name for row in rows for name in row.label_means})
    columns |= {f"Mean {name}": _mean(name) for name in labels}
    called = next((name for name in by if name in ("model", "tool")), None)
    if called:
        columns |= {"Calls": _count("calls"), "Failed": _count("failed_calls")}
        if any(row.nonzero_exits is not None for row in rows):
            columns["Non-zero exits"] = _count("nonzero_exits")
        columns |= {"Call p50": _time("call_p50_seconds"), "Call p95": _time("call_p95_seconds")}
    if called == "model":
        columns["Own cost"] = Figure(lambda row: wording.money(row.own_cost_usd, bool(row.unpriced_calls)))
    return columns | {
        "Cost": Figure(total_cost),
        "Per run": Figure(lambda row: wording.money(row.cost_per_run, row.cost_partial)),
        "Per success": Figure(lambda row: wording.money(row.cost_per_success, row.cost_partial)),
        **({} if called else {"p50": _time("p50_seconds"), "p95": _time("p95_seconds")}),
        "Retries": _count("retries", retried=True),
        "Fallbacks": _count("fallbacks", fell_back=True),
    }


def _notes(run: RunSummary) -> list[str]:
    """The NOTES column, with the most important first, as its end may be cut off."""
    notes = [f"✗ {check}" for check in run.failed_checks or ()]
    notes += [f"last heard {wording.ago(run.last_seen_at)}"] if run.termination == "running" else []
    notes += [run.cause] if run.cause else []
    notes += [wording.plural(run.attempts, "attempt")] if run.attempts > 1 else []
    notes += [wording.pairs(run.labels)] if run.labels else []
    return notes + ["held"] * run.held + ["sampled out"] * run.sampled_out


def runs_table(runs: Sequence[RunSummary]) -> str:
    rows: list[list[str | Styled]] = [
        [
            Styled(run.run_id, "bold"),
            wording.ago(run.started_at),
            Styled(wording.state_label(run.termination), wording.STATES[run.termination].colour),
            run.agent or wording.UNKNOWN,
            wording.number(run.steps),
            wording.duration(run.seconds),
            wording.money(run.cost_usd, run.cost_partial),
            shorten(one_line(run.task or wording.UNKNOWN), _MAX_TASK_WIDTH),
            Styled(", ".join(_notes(run)), "red" if run.failed_checks else "dim"),
        ]
        for run in runs
    ]
    headers = ["RUN", "STARTED", "TERMINATION", "AGENT", "STEPS", "TIME", "COST", "TASK", "NOTES"]
    right, flexible = ["STEPS", "TIME", "COST"], ["TASK", "NOTES"]
    return table(headers, rows, right=right, flexible=flexible, optional=_OPTIONAL_RUN_COLUMNS)


def stats_table(by: Sequence[str], rows: Sequence[StatsRow]) -> str:
    if "failure" in by:
        return _failures_table(by, rows)
    columns = stats_columns(by, rows)
    cells: list[list[str | Styled]] = [
        [*_groups(row), *(column.words(row) for column in columns.values()), _terminations(row)]
        for row in rows
    ]
    groups, figures = _headings(by), [one_line(heading).upper() for heading in columns]
    optional = [
        name for name in _OPTIONAL_TOTALS if name in (*figures, "TERMINATIONS") and name not in groups
    ]
    text = table([*groups, *figures, "TERMINATIONS"], cells, right=figures, optional=optional)
    return "\n".join([text, "", *_legend(rows)])


def _headings(by: Sequence[str]) -> list[str]:
    return [one_line(name).upper() for name in by] or [""]


def _groups(row: StatsRow) -> list[Styled]:
    return [Styled(NO_GROUP if group is None else group, "bold") for group in row.groups or ["all runs"]]


def _terminations(row: StatsRow) -> str:
    return " ".join(f"{badge.mark}{count:,}" for _, badge, count in wording.state_counts(row.terminations))


def _legend(rows: Sequence[StatsRow]) -> Iterator[str]:
    seen = [state for state in wording.STATES if any(row.terminations.get(state) for row in rows)]
    labels, columns = list(map(wording.state_label, seen)), reading_width()
    line = "   ".join(labels)
    yield line if len(line) <= columns else "\n".join(labels)
    notes = {
        _UNJUDGED: any(row.successes and row.judged < row.runs for row in rows),
        _UNPRICED: any(row.cost_partial for row in rows),
        _REUSED: any(row.tasks > row.runs for row in rows),
    }
    yield from (line for note, applies in notes.items() if applies for line in wrap(note, columns))


def _failures_table(by: Sequence[str], rows: Sequence[StatsRow]) -> str:
    """A class's name may be a sentence, so it comes last and is wrapped, with its examples under it."""
    room = max((terminal_width() or sys.maxsize) - _FAILURE_FIGURES_WIDTH, 20)
    cells: list[list[str | Styled]] = []
    for row in rows:
        first, *rest = [Styled(line, "bold") for line in wrap(one_line(row.group or NO_GROUP), room)]
        rest += [Styled(line, "dim") for line in wrap(one_line(f"costliest: {' '.join(row.examples)}"), room)]
        cells.append([wording.number(row.runs), total_cost(row), _sparkline(row.trend), first])
        cells += [["", "", "", line] for line in rest]
    text = table(["RUNS", "COST", "TREND", " / ".join(_headings(by))], cells, right=["RUNS", "COST"])
    notes = [_TREND, *(_OTHER_CAUSES for row in rows if row.group == UNCLASSIFIED)]
    return "\n".join([text, "", *(line for note in notes for line in wrap(note, reading_width()))])


def _sparkline(counts: Sequence[int]) -> str:
    highest = max(counts, default=0)
    return "".join(BARS[math.ceil(len(BARS) * count / highest) - 1] if count else "·" for count in counts)
