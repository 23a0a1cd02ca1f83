"""The steps that are neither model calls nor tool calls."""

from __future__ import annotations

from typing import Any

from otel_trajectory.folding.times import date_of
from otel_trajectory.model.record import Event, Record
from otel_trajectory.model.trajectory import (
    ApprovalStep,
    CacheHitStep,
    DecisionStep,
    EventStep,
    Observation,
    Step,
    UserStep,
)


def event_step(record: Record, event: Event, common: dict[str, Any]) -> Step:
    """`common` has the fields that every step has."""
    name = record.name or event.kind
    match event.kind:
        case "user":
            return UserStep(**common, message=event.message)
        case "cache_hit":
            return CacheHitStep(**common, name=name, observation=observation_of(record))
        case "guardrail" | "policy":
            return DecisionStep(
                **common, kind=event.kind, name=name, allowed=event.allowed, message=event.message
            )
        case "approval" if event.decision is not None:
            return ApprovalStep(
                **common,
                name=name,
                decision=event.decision,
                by=event.by,
                call_id=event.call_id,
                message=event.message,
            )
    return EventStep(
        **common,
        kind="escalation" if event.kind == "escalation" else "event",
        name=record.name,
        message=event.message,
        attributes=record.attributes or {},
    )


def observation_of(record: Record) -> Observation | None:
    if record.as_of is not None or record.max_age is not None:
        return Observation(content=record.result, as_of=date_of(record.as_of), max_age_seconds=record.max_age)
    return Observation(content=record.result) if record.result is not None or record.returned_null else None
