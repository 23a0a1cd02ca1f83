"""The tables of `list` and `stats`. They are built from summaries, so printing them loads no trajectory."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from otel_trajectory.model.query import RunSummary, StatsRow
from otel_trajectory.rendering import wording
from otel_trajectory.rendering.text import Styled, one_line, reading_width, shorten, table, wrap

NO_GROUP = "(none)"
_MAX_TASK_WIDTH = 80
# The columns that a narrow terminal loses, in order.
_OPTIONAL_RUN_COLUMNS = ("AGENT", "TIME", "STEPS", "STARTED", "COST", "NOTES")
_OPTIONAL_TOTALS = ("FALLBACKS", "RETRIES", "P95", "PER RUN", "P50", "PER SUCCESS", "COST", "CALLS", "RUNS")
_UNPRICED = "Some runs have calls with no known price. `otel-trajectory doctor` names the models."


def total_cost(row: StatsRow) -> str:
    """The group's cost, as a lower bound if any of its runs is not fully priced."""
    return wording.money(row.cost_usd, row.unpriced_runs > 0)


_Column = Callable[[StatsRow], str]
_TOTALS: dict[str, _Column] = {
    "Cost": total_cost,
    "Per run": lambda row: wording.money(row.cost_per_run),
    "Per success": lambda row: wording.money(row.cost_per_success),
    "p50": lambda row: wording.duration(row.p50_seconds),
    "p95": lambda row: wording.duration(row.p95_seconds),
    "Retries": lambda row: wording.number(row.retries),
    "Fallbacks": lambda row: wording.number(row.fallbacks),
}
_CALLS: dict[str, _Column] = {
    "Calls": lambda row: wording.number(row.calls),
    "Failed": lambda row: wording.number(row.failed_calls),
}


def _notes(run: RunSummary) -> list[str]:
    """The NOTES column, with the most important first, as its end may be cut off."""
    notes = [f"✗ {check}" for check in run.failed_checks or ()]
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


def success_rate(row: StatsRow) -> str:
    """Successes as a share of the runs that have stopped."""
    stopped = row.runs - row.terminations.get("running", 0)
    return wording.share(row.successes, stopped)


def stats_columns(by: str | None) -> dict[str, _Column]:
    """Each column of figures under its heading."""
    columns: dict[str, _Column] = {"Runs": lambda row: wording.number(row.runs), "Success": success_rate}
    if by in ("model", "tool"):
        columns |= _CALLS
    if by == "model":
        columns["Own cost"] = lambda row: wording.money(row.own_cost_usd)
    return columns | _TOTALS


def stats_table(by: str | None, rows: Sequence[StatsRow]) -> str:
    if by == "failure":
        return _failures_table(rows)
    columns = stats_columns(by)
    cells: list[list[str | Styled]] = [
        [_group(by, row), *(column(row) for column in columns.values()), _terminations(row)] for row in rows
    ]
    group, figures = (by or "").upper(), [heading.upper() for heading in columns]
    optional = [name for name in _OPTIONAL_TOTALS if name in figures and name != group]
    text = table([group, *figures, "TERMINATIONS"], cells, right=figures, optional=optional)
    return "\n".join([text, "", *_legend(rows)])


def _group(by: str | None, row: StatsRow) -> Styled:
    return Styled("all runs" if by is None else NO_GROUP if row.group is None else row.group, "bold")


def _terminations(row: StatsRow) -> str:
    return " ".join(f"{badge.mark}{count:,}" for _, badge, count in wording.state_counts(row.terminations))


def _legend(rows: Sequence[StatsRow]) -> Iterator[str]:
    seen = [state for state in wording.STATES if any(row.terminations.get(state) for row in rows)]
    labels, columns = list(map(wording.state_label, seen)), reading_width()
    line = "   ".join(labels)
    yield line if len(line) <= columns else "\n".join(labels)
    if any(row.unpriced_runs for row in rows):
        yield from wrap(_UNPRICED, columns)


def _failures_table(rows: Sequence[StatsRow]) -> str:
    cells: list[list[str | Styled]] = [
        [_group("failure", row), wording.number(row.runs), total_cost(row), " ".join(row.examples)]
        for row in rows
    ]
    return table(["FAILURE", "RUNS", "COST", "COSTLIEST RUNS"], cells, right=["RUNS", "COST"])
