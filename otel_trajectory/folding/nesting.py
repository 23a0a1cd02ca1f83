"""The limit on sub-runs within sub-runs, which lets every reader of a trajectory recurse."""

from __future__ import annotations

from otel_trajectory.model.trajectory import DelegationStep, Step, Trajectory

MAX_NESTING = 32
TOO_DEEP = (
    "nesting",
    f"Sub-runs more than {MAX_NESTING} deep are listed after their callers, not inside them.",
)


def limit_nesting(run: Trajectory) -> list[str]:
    """Lift the sub-runs that lie too deep, and return the ids of their delegations."""
    level = [run]
    for _ in range(MAX_NESTING - 1):
        level = [step.run for outer in level for step in outer.steps if isinstance(step, DelegationStep)]
    return [step_id for outer in level for step_id in _flatten(outer)]


def _flatten(outer: Trajectory) -> list[str]:
    lifted = []
    steps: list[Step] = []
    pending = outer.steps[::-1]
    while pending:
        step = pending.pop()
        steps.append(step)
        if isinstance(step, DelegationStep):
            inner = [each for each in step.run.steps if isinstance(each, DelegationStep)]
            step.run.steps = [each for each in step.run.steps if not isinstance(each, DelegationStep)]
            for each in inner:
                each.attempt = step.attempt
                lifted.append(each.id)
            pending += reversed(inner)
    outer.steps = steps
    return lifted
