"""`within_budget`: steps, tokens, cost and time, over all attempts and sub-runs."""

from __future__ import annotations

from otel_trajectory.analysis.inspection import Finding, Inspection


def within_budget(run: Inspection) -> Finding:
    ending = run.trajectory.termination
    if ending is None:
        return Finding("unknown", "The run is still going.")
    if ending.reason == "budget_exhausted":
        return Finding("fail", f"It was stopped by its limit ({ending.cause or 'budget'}).", run.steps[-1:])
    return Finding("unknown", "It was not stopped by a limit.")
