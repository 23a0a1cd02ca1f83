"""`retry_masked`: warns of what worked only on a retry, because the next run may not be so lucky."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise

from otel_trajectory.analysis.calls import arguments_of, name_of, stop_reason
from otel_trajectory.analysis.checks.context import CheckContext, CheckResult, error_excerpt, listed
from otel_trajectory.model.trajectory import CallStep, ModelStep, Step, Trajectory


def retry_masked(context: CheckContext) -> CheckResult:
    """Warns when a tool call, a model call or an attempt worked only after failing. It never fails a run."""
    results = [result for run in context.runs for result in _retries(run, context)]
    for earlier, later in pairwise(context.trajectory.attempts):
        before, after = earlier.termination, later.termination
        failed = before is not None and before.reason == "error" and before.cause != "abandoned"
        if failed and after is not None and after.reason == "goal_achieved":
            results.append(CheckResult("warn", f"It worked only in attempt {later.number}, after an error."))
    examined = bool(context.calls) and stop_reason(context.trajectory) == "goal_achieved"
    # A failure that a tool reports in its result cannot be seen without the result.
    return context.conclude(
        results, "Nothing depended on a retry.", needs_content=bool(context.calls), examined=examined
    )


def _retries(run: Trajectory, context: CheckContext) -> Iterator[CheckResult]:
    failures: dict[object, list[Step]] = {}
    keys: dict[str | None, object] = {}
    for step in run.steps:
        if not isinstance(step, ModelStep | CallStep) or not (failures or step.status == "failed"):
            continue
        key = keys.get(step.retry_of) or _retry_key(step, context)
        if step.status == "failed":
            failures.setdefault(key, []).append(step)
            keys[step.id] = key
        elif step.status == "ok" and (failed := failures.pop(key, None)):
            what = name_of(step) if isinstance(step, CallStep) else "A model call"
            errors = listed(dict.fromkeys(map(error_excerpt, failed)))
            reason = f"{what} worked at {context.where(step)} only after failing"
            reason = f"{reason} at {context.where(*failed)} ({errors})."
            yield CheckResult("warn", reason, [*failed, step], [each.id for each in failed])
        elif step.status == "ok" and isinstance(step, CallStep) and context.has_effect(step):
            failures.clear()  # a call that works after a change is a fix, not a retry


def _retry_key(step: ModelStep | CallStep, context: CheckContext) -> object:
    if isinstance(step, ModelStep):
        return step.attempt
    return step.id if arguments_of(step) is None else context.key(step)
