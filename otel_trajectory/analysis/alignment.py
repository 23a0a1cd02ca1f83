"""Aligns two runs' steps by what they did, ignoring ids, times, tokens and wording."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import groupby, pairwise
from operator import attrgetter, itemgetter
from typing import Any

from msgspec import Struct

from otel_trajectory.analysis.calls import arguments_of, name_of, result_of, with_next
from otel_trajectory.model.json_values import canonical_arguments, canonical_json, parsed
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

Keys = Sequence[Hashable | None]

# The table of a longest common subsequence is quadratic, so longer sequences go through a window.
_WINDOW = 8192


def align(levels: Sequence[tuple[Keys, Keys]], a: range, b: range) -> Iterator[tuple[int | None, int | None]]:
    """Each position of `a` and of `b` once, in order, paired with its counterpart or with `None`.

    Each level gives both sides' keys. Equal keys are paired, and what lies between those pairs goes on to
    the next level. An item whose key is `None` sits that level out.
    """
    if not (levels and a and b):
        yield from ((i, None) for i in a)
        yield from ((None, j) for j in b)
        return
    (keys_a, keys_b), later = levels[0], levels[1:]
    taking_a = [i for i in a if keys_a[i] is not None]
    taking_b = [j for j in b if keys_b[j] is not None]
    next_i, next_j = a.start, b.start
    for x, y in _common([keys_a[i] for i in taking_a], [keys_b[j] for j in taking_b]):
        i, j = taking_a[x], taking_b[y]
        if i > next_i or j > next_j:
            yield from align(later, range(next_i, i), range(next_j, j))
        yield i, j
        next_i, next_j = i + 1, j + 1
    yield from align(later, range(next_i, a.stop), range(next_j, b.stop))


def _common(a: Keys, b: Keys) -> Iterator[tuple[int, int]]:
    i = j = 0
    while i < len(a) and j < len(b):
        if a[i] == b[j]:
            yield i, j
            i, j = i + 1, j + 1
            continue
        pairs = _longest_common(a[i : i + _WINDOW], b[j : j + _WINDOW])
        if max(len(a) - i, len(b) - j) <= _WINDOW:
            yield from ((i + x, j + y) for x, y in pairs)
            return
        # Pairs near the window's far edge were chosen without sight of what follows.
        sure = [(x, y) for x, y in pairs if max(x, y) < _WINDOW // 2]
        yield from ((i + x, j + y) for x, y in sure)
        x, y = pairs[len(sure)] if len(sure) < len(pairs) else (_WINDOW // 2, _WINDOW // 2)
        i, j = i + x, j + y


def _longest_common(a: Keys, b: Keys) -> list[tuple[int, int]]:
    """The earliest longest common subsequence, with a whole row of the table in one integer.

    `difflib` takes seconds on runs that repeat a few calls thousands of times. The table is built from the
    ends backwards: a set bit in `rows[i]` says that `a[i:]` loses nothing by skipping that item of `b`.
    """
    places: dict[Hashable, int] = {}
    for bit, key in enumerate(reversed(b)):
        places[key] = places.get(key, 0) | 1 << bit
    row = full = (1 << len(b)) - 1
    rows = []
    for key in reversed(a):
        if matched := row & places.get(key, 0):
            row = ((row + matched) | (row - matched)) & full
        rows.append(row)
    rows.reverse()
    pairs = []
    i = j = 0
    while i < len(a) and j < len(b):
        if a[i] == b[j]:
            pairs.append((i, j))
            i, j = i + 1, j + 1
        elif rows[i] >> (len(b) - 1 - j) & 1:
            j += 1
        else:
            i += 1
    return pairs


class StepSignature(Struct, gc=False):
    """One step. Moves with equal `request` did the same thing, and with equal `result` got the same back."""

    step: Step
    position: int
    name: str | None
    request: str
    result: str
    facts: dict[str, Any]
    group: int | None = None  # shared by the moves that were made in parallel


AlignedSteps = tuple[StepSignature | None, StepSignature | None]


def paired(a: list[StepSignature], b: list[StepSignature]) -> list[AlignedSteps]:
    """The same calls first, then calls to the same tool, and last the model calls that lie between."""
    keys: list[Callable[[StepSignature], Any]] = [
        lambda move: None if move.step.kind == "model" else (move.step.kind, move.name, move.request),
        lambda move: None if move.step.kind == "model" else (move.step.kind, move.name),
        lambda move: move.step.status if move.step.kind == "model" else None,
        lambda move: True if move.step.kind == "model" else None,
    ]
    levels = [([key(move) for move in a], [key(move) for move in b]) for key in keys]
    places = align(levels, range(len(a)), range(len(b)))
    pairs = [(None if i is None else a[i], None if j is None else b[j]) for i, j in places]
    return _mirrored(_regardless_of_order(_mirrored(_regardless_of_order(pairs))))


def _mirrored(pairs: list[AlignedSteps]) -> list[AlignedSteps]:
    return [(right, left) for left, right in pairs]


def _regardless_of_order(pairs: list[AlignedSteps]) -> list[AlignedSteps]:
    """Pair each group of parallel moves on the left afresh with what stands opposite and around it.

    The other side need not be parallel: calls that overlapped when slow do not when a replay answers at once.
    """
    result: list[AlignedSteps] = []
    for group, entries in groupby(_with_groups(pairs), key=itemgetter(0)):
        stretch = [pair for _, pair in entries]
        result += stretch if group is None else _matched(stretch)
    return result


def _with_groups(pairs: list[AlignedSteps]) -> Iterator[tuple[int | None, AlignedSteps]]:
    """Each pair with its left move's group. A move with no counterpart joins a group that it touches."""
    groups = [left.group if left else None for left, _ in pairs]
    for places in (range(len(pairs)), range(len(pairs) - 1, -1, -1)):
        for previous, place in pairwise(places):
            if pairs[place][0] is None and groups[place] is None:
                groups[place] = groups[previous]
    return zip(groups, pairs, strict=True)


def _matched(stretch: list[AlignedSteps]) -> list[AlignedSteps]:
    lefts = [left for left, _ in stretch if left]
    spare = {id(right): right for _, right in stretch if right}
    partners: dict[int, StepSignature] = {}
    for key in (attrgetter("name", "request", "result"), attrgetter("name", "request"), attrgetter("name")):
        waiting: dict[Any, list[StepSignature]] = defaultdict(list)
        for right in reversed(spare.values()):
            waiting[right.step.kind, key(right)].append(right)
        for left in lefts:
            if id(left) not in partners and (rights := waiting[left.step.kind, key(left)]):
                partners[id(left)] = spare.pop(id(rights.pop()))
    return [*((left, partners.get(id(left))) for left in lefts), *((None, right) for right in spare.values())]


def path_of(run: Trajectory, comparable: Callable[[str], str]) -> list[StepSignature]:
    """The run's own steps, with parallel ones in an order that does not depend on which was quicker."""
    moves = []
    for position, (step, following) in enumerate(with_next(run.steps)):
        facts = _facts(step, following)
        given = facts.get("arguments", facts.get("message"))
        request, result = comparable(canonical_arguments(given)), comparable(canonical_json(facts))
        moves.append(StepSignature(step, position, _name(step), request, result, facts))
    for start, stop in _parallel_stretches(run.steps):
        together = sorted(moves[start:stop], key=lambda move: (move.name or "", move.request, move.result))
        moves[start:stop] = together
        for move in together:
            move.group = start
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
            facts["observation"] = parsed(result_of(step))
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
            ends_later = step.ended_at and longest.ended_at and step.ended_at > longest.ended_at
            if isinstance(step, CallStep) and ends_later:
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
