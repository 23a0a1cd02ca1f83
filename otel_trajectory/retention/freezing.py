"""A trajectory without its content. Only the fields listed here survive, so a new one is left out."""

from __future__ import annotations

from typing import Any

from otel_trajectory.model.trajectory import (
    Action,
    Attempt,
    BaseStep,
    Error,
    Gap,
    Goal,
    Model,
    Termination,
    Tool,
    Trajectory,
    Usage,
)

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


def frozen(trajectory: Trajectory) -> Trajectory:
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
