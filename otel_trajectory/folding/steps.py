"""What every step has, and the steps that are neither model calls nor tool calls."""

from __future__ import annotations

from typing import Any

from otel_trajectory.folding.ledger import Ledger
from otel_trajectory.folding.nodes import Node
from otel_trajectory.folding.times import date_of
from otel_trajectory.model.record import Event, Failure, Record
from otel_trajectory.model.trajectory import (
    ApprovalStep,
    CacheHitStep,
    CostStep,
    DecisionStep,
    Error,
    EventStep,
    Observation,
    Step,
    UserStep,
)


def common_fields(node: Node, step_id: str, attempt: int, ledger: Ledger) -> dict[str, Any]:
    """The fields of `BaseStep` for a span, whose gaps go in the ledger."""
    record = node.record
    for gap in record.gaps:
        ledger.gaps.add(gap, step_id)
    common: dict[str, Any] = {
        "id": step_id,
        "attempt": attempt,
        "started_at": date_of(record.start),
        "ended_at": None if node.is_open else date_of(record.end),
        "trace_id": record.trace_id,
        "span_id": record.span_id,
    }
    if node.within is not None:
        common["within"] = node.within
    if record.failure is not None:
        common["status"], common["error"] = "failed", error_of(record.failure)
    return common


def event_step(node: Node, event: Event, attempt: int, ledger: Ledger) -> Step:
    record, common = node.record, common_fields(node, node.id, attempt, ledger)
    name = record.name or event.kind
    match event.kind:
        case "user":
            return UserStep(**common, message=event.message)
        case "cost":
            return CostStep(**common, name=name, usage=ledger.spend(record, node.id))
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


def error_of(failure: Failure) -> Error:
    return Error(type=failure.type, message=failure.message)
