"""`within_budget`: steps, tokens, cost and time, over all attempts and sub-runs."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from otel_trajectory.analysis.calls import counts_as_step, stop_reason
from otel_trajectory.analysis.checks.context import CheckContext, CheckResult, listed, tokens_of
from otel_trajectory.model.trajectory import CostStep, ModelStep, Step, Trajectory

_FORMATS = {
    "steps": "{:,.0f} steps",
    "tokens": "{:,.0f} tokens",
    "cost_usd": "${:,.4f}",
    "seconds": "{:,.1f} s",
}
_NOUNS = {"tokens": "token count", "cost_usd": "cost", "seconds": "working time"}


class BudgetUse(NamedTuple):
    """The amount spent against one limit. `field` is the limit's name in `Budget`."""

    field: str
    spent: float | None
    limit: float


def within_budget(context: CheckContext) -> CheckResult:
    """Fails when steps, tokens, cost or working time passed a budget, or a limit stopped the run.

    A sub-run's budget counts too. A limit that stopped only a sub-run gives a warning.
    """
    used = [_use_in_words(use) for use in budget_use(context.trajectory) if use.spent is not None]
    if_passed = f"It used {listed(used)}." if used else "No budget was set, and no limit stopped it."
    results = [*_overruns(context.trajectory, "It", context)]
    for step in context.delegations:
        results += _overruns(step.run, f"The sub-run at {context.where(step)}", context)
    has_budget = any(map(budget_use, context.runs))
    return context.conclude(results, if_passed, needs_content=False, examined=has_budget)


def budget_use(run: Trajectory) -> list[BudgetUse]:
    """The use, by the run and its sub-runs, of each limit that is set."""
    if run.goal.budget is None:
        return []
    spent = {
        "steps": sum(map(counts_as_step, run.walk())),
        "tokens": tokens_of(run.usage),
        "cost_usd": run.usage.cost_usd,
        "seconds": run.working_seconds,
    }
    limits = dataclasses.asdict(run.goal.budget)
    return [BudgetUse(field, spent[field], limit) for field, limit in limits.items() if limit is not None]


def limit_fault(run: Trajectory) -> Hashable:
    """The key for a run's being stopped by a limit."""
    return "limit", id(run)


def _overruns(run: Trajectory, subject: str, context: CheckContext) -> Iterator[CheckResult]:
    faults = [limit_fault(run)] if stop_reason(run) == "budget_exhausted" else []
    for use in budget_use(run):
        if use.spent is not None and round(use.spent, 9) > use.limit:
            step = _step_over_limit(run, use)
            at = f", passing the limit at {context.where(step)}" if step else ""
            yield CheckResult("fail", f"{subject} used {_use_in_words(use)}{at}.", [step], faults)
        elif not _is_complete(run, use):
            reason = f"{subject} has a limit, but its {_NOUNS[use.field]} is not fully known."
            yield CheckResult("unknown", reason)
    if run.termination is not None and run.termination.reason == "budget_exhausted":
        cause = f" ({run.termination.cause})" if run.termination.cause else ""
        reason = f"{subject} was stopped by a limit{cause}."
        yield CheckResult("fail" if run is context.trajectory else "warn", reason, run.steps[-1:], faults)


def _use_in_words(use: BudgetUse) -> str:
    spent, limit = (_FORMATS[use.field].format(amount) for amount in (use.spent, use.limit))
    return f"{spent.partition(' ')[0]} of {limit}"


def _is_complete(run: Trajectory, use: BudgetUse) -> bool:
    """Whether the amount spent is known for every step."""
    if use.spent is None or (use.field == "cost_usd" and run.usage.cost_partial):
        return False
    replies = (step for step in run.walk() if isinstance(step, ModelStep) and step.status == "ok")
    return use.field != "tokens" or all(tokens_of(step.usage) is not None for step in replies)


def _step_over_limit(run: Trajectory, use: BudgetUse) -> Step | None:
    """The step that took the total over the limit."""
    total = 0.0
    for step in run.walk():
        if use.field == "steps":
            total += counts_as_step(step)
        elif use.field == "seconds":
            total = _seconds_worked_by(run, step)
        elif isinstance(step, ModelStep | CostStep):
            total += (tokens_of(step.usage) if use.field == "tokens" else step.usage.cost_usd) or 0
        if total > use.limit:
            return step
    return None


def _seconds_worked_by(run: Trajectory, step: Step) -> float:
    periods = [(attempt.started_at, attempt.ended_at) for attempt in run.attempts]
    return sum(
        max(0, (min(end or step.ended_at, step.ended_at) - start).total_seconds())
        for start, end in periods or [(run.started_at, None)]
        if start and step.ended_at
    )
