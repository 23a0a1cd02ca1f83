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
    """Fails when a sub-agent reported nothing found, or no trouble, while its calls were failing.

    It only warns if a later call of that sub-agent worked.
    """
    results = [_hidden_failure(step, context) for step in context.delegations]
    delegated = bool(context.delegations)
    if_passed = "No sub-agent hid a failure." if delegated else "It had no sub-agent."
    return context.conclude(filter(None, results), if_passed, needs_content=delegated, examined=delegated)


def _hidden_failure(delegation: DelegationStep, context: CheckContext) -> CheckResult | None:
    run, report = delegation.run, text_or_empty(result_of(delegation)).strip()
    outages = outages_in(run, context.key)
    if not outages or delegation.status != "ok" or run.termination is None or admits_trouble(report):
        return None
    if not report and context.missing_content:
        return None
    subject = f"{run.agent or 'The sub-agent'} ({context.where(delegation)})"
    failing = context.failure(outages[0])
    steps, faults, calls = [delegation, *outages], [call.id for call in outages], calls_of(run)
    if not report or says_nothing_found(report):
        reason = f"{subject} reported nothing found, while {failing}."
        return CheckResult(
            "warn" if any_call_worked_after(calls, outages[-1]) else "fail", reason, steps, faults
        )
    if not any(call.status == "ok" for call in calls):
        reason = f"{subject} reported no trouble, though none of its calls worked: {failing}."
        return context.if_readable(report, CheckResult("fail", reason, steps, faults))
    return None
