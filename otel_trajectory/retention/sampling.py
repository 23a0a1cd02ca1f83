"""Which runs are kept whole: every one that went wrong or mattered, and a share of the rest."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from otel_trajectory.analysis.checks.runner import check
from otel_trajectory.analysis.failures import has_failing_label
from otel_trajectory.model.trajectory import (
    Action,
    Attempt,
    BaseStep,
    CallStep,
    DelegationStep,
    Error,
    Gap,
    Goal,
    Model,
    Termination,
    Tool,
    Trajectory,
    Usage,
)
from otel_trajectory.retention.policy import load_policy

if TYPE_CHECKING:
    from otel_trajectory.model.query import RunSummary
    from otel_trajectory.settings import Settings
    from otel_trajectory.store.database import DatabaseStore

_NAMES: dict[type[Model], str] = {
    Trajectory: (
        "run_id subrun_id revision agent started_at ended_at working_seconds goal conversation_id attributes "
        "attempts steps termination usage labels gaps redactions replay_of started_by_run"
    ),
    Goal: "tools budget",
    Tool: "name irreversible",
    Attempt: "number started_at ended_at trace_ids span_id termination overlaps",
    Termination: "reason source cause",
    Usage: " ".join(Usage.model_fields),
    Gap: "kind message steps",
    BaseStep: (
        "id kind attempt started_at ended_at trace_id span_id status error name model provider finish_reason "
        "usage retry_of fallback_from action requested_by handoff run allowed decision call_id"
    ),
    Action: "name call_id irreversible",
    Error: "type",
}
_SHAPE = {part: frozenset(names.split()) for part, names in _NAMES.items()}


def stub_of(trajectory: Trajectory) -> Trajectory:
    """The shape and the numbers, with the attributes and labels that totals are grouped by."""
    return Trajectory.model_validate(_shape(trajectory))


def _shape(value: Any) -> Any:
    if type(value) is list:
        return [_shape(item) for item in value]
    if not hasattr(value, "__pydantic_fields_set__"):  # isinstance is several times slower on a model
        return value
    part = type(value)
    kept = _SHAPE.get(part) or _SHAPE[BaseStep]
    shape = {name: _shape(field) for name, field in vars(value).items() if field is not None and name in kept}
    return shape | {"sampled_out": True} if part is Trajectory else shape


def in_sample(run_id: str, share: float) -> bool:
    """The same in every process, and a run in a smaller sample is in every larger one."""
    return int.from_bytes(hashlib.blake2b(run_id.encode(), digest_size=6).digest()) < share * 2**48


def plainly_must_keep(summary: RunSummary) -> bool:
    """Whether the row alone shows that the run must be kept whole. If not, `must_keep` has to be asked."""
    return (
        summary.termination != "goal_achieved"
        or summary.irreversible
        or bool(summary.failed_checks)
        or has_failing_label(summary.labels)
    )


def must_keep(trajectory: Trajectory, settings: Settings) -> bool:
    """Whether any attempt, sub-run, step, label or check makes the run more than a plain success."""
    return (
        any(ending is None or ending.reason != "goal_achieved" for ending in _endings(trajectory))
        or any(step.kind == "escalation" for step in trajectory.walk())
        or any(
            isinstance(step, CallStep)
            and step.action
            and step.action.irreversible
            and step.status != "not_run"
            for step in trajectory.walk()
        )
        or has_failing_label(trajectory.labels)
        or any(verdict.verdict == "fail" for verdict in check(trajectory, settings=settings))
    )


def is_going_on(trajectory: Trajectory) -> bool:
    """True also of a run that has ended while one of its sub-runs, or an overlapping attempt, has not."""
    return any(ending is None for ending in _endings(trajectory))


def as_sampled(store: DatabaseStore, trajectory: Trajectory) -> Trajectory:
    """The run as the policy would leave it, were its grace period over. The store is not changed."""
    policy = load_policy(store)
    if policy is None or trajectory.sampled_out or in_sample(trajectory.run_id, policy.sample_successes):
        return trajectory
    summary = store.summary(trajectory.run_id)
    if summary.held or summary.failed_checks or must_keep(trajectory, store.settings):
        return trajectory
    return stub_of(trajectory)


def _endings(trajectory: Trajectory) -> Iterator[Termination | None]:
    for run in (trajectory, *(step.run for step in trajectory.walk() if isinstance(step, DelegationStep))):
        yield run.termination
        yield from (attempt.termination for attempt in run.attempts)
