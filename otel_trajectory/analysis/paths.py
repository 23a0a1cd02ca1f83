"""A run's path as `diff` compares it: what each step did, without its ids, times, tokens or wording."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from msgspec import Struct

from otel_trajectory.analysis.alignment import align
from otel_trajectory.analysis.calls import (
    arguments_of,
    canonical_arguments,
    canonical_json,
    name_of,
    result_of,
)
from otel_trajectory.model.trajectory import (
    ApprovalStep,
    CacheHitStep,
    CallStep,
    DecisionStep,
    DelegationStep,
    EventStep,
    ModelStep,
    Step,
    Trajectory,
    UserStep,
)


class Move(Struct, gc=False):
    """One step. Moves with equal `request` did the same thing, and with equal `result` got the same back."""

    step: Step
    position: int
    name: str | None
    request: str
    result: str
    facts: dict[str, Any]
    beside: Sequence[Move] = ()  # all the moves that were made in parallel with this one, itself included


Pair = tuple[Move | None, Move | None]


def paired(a: list[Move], b: list[Move]) -> list[Pair]:
    """The same calls first, then calls to the same tool, and last the model calls that lie between."""
    a, b = _in_order_of(a, b), _in_order_of(b, a)
    keys: list[Callable[[Move], Any]] = [
        lambda move: None if move.step.kind == "model" else (move.step.kind, move.name, move.request),
        lambda move: None if move.step.kind == "model" else (move.step.kind, move.name),
        lambda move: move.step.status if move.step.kind == "model" else None,
        lambda move: True if move.step.kind == "model" else None,
    ]
    levels = [([key(move) for move in a], [key(move) for move in b]) for key in keys]
    pairs = align(levels, range(len(a)), range(len(b)))
    return [(None if i is None else a[i], None if j is None else b[j]) for i, j in pairs]


def _in_order_of(moves: list[Move], other: list[Move]) -> list[Move]:
    """Parallel moves take the order that the other path gives them, where it made the same ones in a row.

    Calls that overlapped when they were slow do not overlap when a replay answers them at once.
    """
    places: dict[tuple[str | None, str], list[int]] = {}
    for place, move in enumerate(other):
        places.setdefault((move.name, move.request), []).append(place)
    ordered = list(moves)
    for start, move in enumerate(moves):
        if not (move.beside and move is move.beside[0]):
            continue
        nearest = [_nearest(places.get((each.name, each.request)), start) for each in move.beside]
        if None not in nearest:
            ranked = sorted(zip(nearest, range(len(nearest)), strict=True))
            if not any(other[place or 0].beside for place, _ in ranked):
                ordered[start : start + len(ranked)] = [move.beside[index] for _, index in ranked]
    return ordered


def _nearest(places: list[int] | None, start: int) -> int | None:
    return places[min(bisect_left(places, start), len(places) - 1)] if places else None


def path_of(run: Trajectory, comparable: Callable[[str], str]) -> list[Move]:
    """The run's own steps, with parallel ones in an order that does not depend on which was quicker."""
    moves = []
    for position, step in enumerate(run.steps):
        following = run.steps[position + 1] if position + 1 < len(run.steps) else None
        facts = _facts(step, following)
        given = facts.get("arguments", facts.get("message"))
        request, result = comparable(canonical_arguments(given)), comparable(canonical_json(facts))
        moves.append(Move(step, position, _name(step), request, result, facts))
    for start, stop in _parallel_stretches(run.steps):
        together = sorted(moves[start:stop], key=lambda move: (move.name or "", move.request, move.result))
        moves[start:stop] = together
        for move in together:
            move.beside = together
    return moves


def _name(step: Step) -> str | None:
    if isinstance(step, CallStep):
        return name_of(step)
    return None if isinstance(step, ModelStep | UserStep) else step.name


def _facts(step: Step, following: Step | None) -> dict[str, Any]:
    facts: dict[str, Any] = {}
    if isinstance(step, ModelStep):
        # Only what is put to the user is a move. A last message is compared as the answer.
        facts["message"] = step.message if isinstance(following, UserStep) else None
    elif isinstance(step, CallStep):
        facts["arguments"] = arguments_of(step)
        if not (isinstance(step, DelegationStep) and result_of(step) == step.run.answer):
            facts["observation"] = result_of(step)
    elif isinstance(step, UserStep):
        facts["message"] = step.message
    elif isinstance(step, CacheHitStep):
        facts["observation"] = step.observation.content if step.observation else None
    elif isinstance(step, DecisionStep):
        facts["allowed"] = step.allowed
    elif isinstance(step, ApprovalStep):
        facts["decision"] = step.decision
    elif isinstance(step, EventStep):
        facts |= {"message": step.message, "attributes": step.attributes}
    facts["status"] = step.status
    if step.error is not None and facts.get("observation") is None:
        facts["error"] = step.error.message or step.error.type
    return facts


def _parallel_stretches(steps: Sequence[Step]) -> Iterator[tuple[int, int]]:
    """Where calls were asked for together or overlapped in time, with the events recorded inside them."""
    start = stop = calls = 0
    longest: CallStep | None = None
    for position, step in enumerate(steps):
        if longest is not None and _is_beside(step, longest):
            stop, calls = position + 1, calls + isinstance(step, CallStep)
            if (
                isinstance(step, CallStep)
                and step.ended_at
                and step.ended_at > (longest.ended_at or step.ended_at)
            ):
                longest = step
        elif isinstance(step, CallStep):
            if calls > 1:
                yield start, stop
            start, stop, calls, longest = position, position + 1, 1, step
    if calls > 1:
        yield start, stop


def _is_beside(step: Step, call: CallStep) -> bool:
    if isinstance(step, CallStep) and step.requested_by is not None and call.requested_by is not None:
        return step.requested_by == call.requested_by
    if isinstance(step, ModelStep | UserStep) or step.attempt != call.attempt:
        return False
    return bool(step.started_at and call.ended_at and step.started_at < call.ended_at)
