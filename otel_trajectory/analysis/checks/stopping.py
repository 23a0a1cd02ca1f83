"""`stopped_well`: no work past the answer, no loop, no success claimed over a failure, no call left open."""

from __future__ import annotations

from collections.abc import Iterator

from otel_trajectory.analysis.calls import asked_together, name_of
from otel_trajectory.analysis.checks.false_success import false_success
from otel_trajectory.analysis.checks.loops import loops
from otel_trajectory.analysis.checks.overrun import overrun
from otel_trajectory.analysis.checks.permission import is_refusal
from otel_trajectory.analysis.inspection import Finding, Inspection
from otel_trajectory.model.trajectory import CallStep, Trajectory

_DELIBERATE_STOPS = ("awaiting_approval", "escalated", "denied", "guardrail", "policy")


def stopped_well(inspection: Inspection) -> Finding:
    rules = (false_success, loops, _outstanding_calls)
    findings = [finding for run in inspection.runs for rule in rules for finding in rule(run, inspection)]
    findings += overrun(inspection)
    ending = inspection.trajectory.termination
    if ending is not None and ending.reason == "unknown":
        findings.append(Finding("unknown", "The telemetry does not tell why it stopped."))
    return inspection.conclude(
        findings, "It did not loop, run on past its answer, or claim more than it did."
    )


def _outstanding_calls(run: Trajectory, inspection: Inspection) -> Iterator[Finding]:
    """Calls of the last attempt with no result, that were not refused and not asked for again."""
    ending = run.termination
    if ending is None or ending.cause in _DELIBERATE_STOPS:
        return
    calls = [step for step in run.steps if isinstance(step, CallStep)]
    if not (unsettled := [call for call in calls if call.status in ("not_run", "unfinished")]):
        return
    last_attempt = max(step.attempt for step in run.steps)
    refused = any(is_refusal(step) for step in run.steps)
    latest = {name_of(call): call for call in calls}
    outstanding = [
        call
        for call in unsettled
        if call.attempt == last_attempt
        and not (refused and call.status == "not_run")
        and not _takes_over(latest[name_of(call)], call)
    ]
    if outstanding:
        reason = f"It stopped with {name_of(outstanding[0])} outstanding ({inspection.where(*outstanding)})."
        yield Finding("fail" if ending.reason == "goal_achieved" else "warn", reason, outstanding)


def _takes_over(later: CallStep, call: CallStep) -> bool:
    return later.status in ("ok", "failed") and not asked_together(later, call)
