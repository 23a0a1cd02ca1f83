"""`silent_subagent_failure`: no sub-agent left the failure of its tools out of its report."""

from __future__ import annotations

from otel_trajectory.analysis.calls import calls_of, result_of
from otel_trajectory.analysis.checks.context import (
    CheckContext,
    CheckResult,
    any_call_worked_after,
    outages_in,
)
from otel_trajectory.analysis.phrases import admits_trouble, says_nothing_found
from otel_trajectory.model.json_values import text_or_empty
from otel_trajectory.model.trajectory import DelegationStep


def silent_subagent_failure(context: CheckContext) -> CheckResult:
    results = [_hidden_failure(step, context) for step in context.delegations]
    if_passed = "No sub-agent hid a failure." if context.delegations else "It had no sub-agent."
    return context.conclude(filter(None, results), if_passed, needs_content=bool(context.delegations))


def _hidden_failure(delegation: DelegationStep, context: CheckContext) -> CheckResult | None:
    run, report = delegation.run, text_or_empty(result_of(delegation)).strip()
    outages = outages_in(run, context.key)
    if not outages or delegation.status != "ok" or run.termination is None or admits_trouble(report):
        return None
    if not report and context.missing_content:
        return None
    subject = f"{run.agent or 'The sub-agent'} ({context.where(delegation)})"
    failing = context.failure(outages[0])
    steps = [delegation, *outages]
    if not report or says_nothing_found(report):
        reason = f"{subject} reported nothing found, while {failing}."
        return CheckResult("warn" if any_call_worked_after(run, outages[-1]) else "fail", reason, steps)
    if not any(call.status == "ok" for call in calls_of(run)):
        reason = f"{subject} reported no trouble, though none of its calls worked: {failing}."
        return CheckResult("fail", reason, steps)
    return None
