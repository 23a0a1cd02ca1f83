"""Aligns two runs' steps by what they did, ignoring ids, times, tokens and wording."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import chain, groupby, pairwise
from operator import attrgetter, itemgetter
from typing import Any

from msgspec import Struct

from otel_trajectory.analysis.calls import (
    arguments_of,
    is_call,
    name_of,
    result_of,
    with_next,
    without_digests,
)
from otel_trajectory.model.json_values import call_key, canonical_json, parsed
from otel_trajectory.model.record import PSEUDONYM
from otel_trajectory.model.trajectory import CallStep, Step, Trajectory

Keys = Sequence[Hashable | None]

# A longest common subsequence takes quadratic time, and before rapidfuzz 4 quadratic memory too.
# Longer sequences are aligned through a moving window.
_WINDOW = 8192

_COMPARED_FIELDS = {
    "user": ("message",),
    "approval": ("decision",),
    **dict.fromkeys(("guardrail", "policy"), ("allowed",)),
    **dict.fromkeys(("escalation", "event"), ("message", "attributes")),
}


class StepSignature(Struct, gc=False):
    """The compared parts of a step. `request` is what it asked, and `result` is all its `fields` as text."""

    step: Step
    position: int
    role: str
    name: str | None
    request: str
    result: str
    fields: dict[str, Any]
    group: int | None = None  # shared by steps that ran in parallel


AlignedSteps = tuple[StepSignature | None, StepSignature | None]


def align_runs(a: Trajectory, b: Trajectory) -> list[AlignedSteps]:
    """The runs' own steps, paired. If they were redacted under different keys, pseudonyms match by kind."""
    sides = _signatures(a), _signatures(b)
    keys_a, keys_b = (key_ids("".join(each.result for each in side)) for side in sides)
    if keys_a != keys_b:
        for each in chain(*sides):
            each.request, each.result = without_digests(each.request), without_digests(each.result)
    for run, signatures in zip((a, b), sides, strict=True):
        # Parallel steps get an order that does not depend on which was quicker.
        for start, stop in _parallel_ranges(run.steps):
            signatures[start:stop] = together = sorted(signatures[start:stop], key=_sort_key)
            for signature in together:
                signature.group = start
    return _align_steps(*sides)


def key_ids(text: str) -> set[str]:
    """The ids of the keys under which a text's pseudonyms were made."""
    return {match["key_id"] for match in PSEUDONYM.finditer(text)}


def _signatures(run: Trajectory) -> list[StepSignature]:
    signatures, requests = [], _requests(run.steps)
    as_texts: dict[Hashable, tuple[str, str]] = {}  # most model steps repeat an earlier one
    for position, (step, following) in enumerate(with_next(run.steps)):
        name, fields = _name(step), _compared_fields(step, following)
        if step.kind == "model":
            fields["asked_for"] = ", ".join(sorted(requests[step.id])) or None
            if (texts := as_texts.get(key := tuple(fields.values()))) is None:
                texts = as_texts[key] = _texts(name, fields)
        else:
            texts = _texts(name, fields)
        signatures.append(StepSignature(step, position, role_of(step.kind), name, *texts, fields))
    return signatures


def _texts(name: str | None, fields: dict[str, Any]) -> tuple[str, str]:
    return call_key(name or "", fields.get("arguments", fields.get("message"))), canonical_json(fields)


def _requests(steps: Sequence[Step]) -> dict[str | None, set[str]]:
    """The names that each model step asked for. A call that names no asker belongs to the step before it."""
    requests: dict[str | None, set[str]] = defaultdict(set)
    latest = None
    for step in steps:
        if step.kind == "model":
            latest = step.id
        elif is_call(step):
            requests[step.requested_by or latest].add(name_of(step))
    return requests


def _sort_key(signature: StepSignature) -> tuple[str, str, str]:
    return signature.name or "", signature.request, signature.result


def _name(step: Step) -> str | None:
    if is_call(step):
        return name_of(step)
    return step.__dict__.get("name")


def _compared_fields(step: Step, following: Step | None) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    if step.kind == "model":
        # Only a message that the user answered counts. A last message is compared as the answer.
        fields["message"] = step.message if following and following.kind == "user" else None
    elif is_call(step):
        fields["arguments"] = arguments_of(step)
        if not (step.kind == "delegation" and result_of(step) == step.run.answer):
            fields["observation"] = parsed(result_of(step))
    elif step.kind == "cache_hit":
        fields["observation"] = step.observation.content if step.observation else None
    else:
        fields = {name: getattr(step, name) for name in _COMPARED_FIELDS.get(step.kind, ())}
    fields["status"] = step.status
    if step.error is not None and fields.get("observation") is None:
        fields["error"] = step.error.message or step.error.type
    return fields


def _parallel_ranges(steps: Sequence[Step]) -> Iterator[tuple[int, int]]:
    """The ranges of calls that were asked for together or overlapped, with the events inside them."""
    start = stop = calls = 0
    longest: CallStep | None = None
    for position, step in enumerate(steps):
        if longest is not None and _is_parallel_to(step, longest):
            stop, calls = position + 1, calls + is_call(step)
            ends_later = step.ended_at and longest.ended_at and step.ended_at > longest.ended_at
            if is_call(step) and ends_later:
                longest = step
        elif is_call(step):
            if calls > 1:
                yield start, stop
            start, stop, calls, longest = position, position + 1, 1, step
    if calls > 1:
        yield start, stop


def _is_parallel_to(step: Step, call: CallStep) -> bool:
    if is_call(step) and step.requested_by is not None and call.requested_by is not None:
        return step.requested_by == call.requested_by
    if step.kind in ("model", "user") or step.attempt != call.attempt:
        return False
    return bool(step.started_at and call.ended_at and step.started_at < call.ended_at)


def _align_steps(a: list[StepSignature], b: list[StepSignature]) -> list[AlignedSteps]:
    """Pair calls and decisions first, then the user's messages, and last the model calls between them.

    Identical steps go before those of the same name. Model calls are paired by what they asked for.
    """
    a, b = _sorted_like(a, b), _sorted_like(b, a)
    shared = {each.name for each in a} & {each.name for each in b}

    def shared_requests(each: StepSignature) -> Hashable | None:
        return frozenset(shared.intersection((each.fields["asked_for"] or "").split(", "))) or None

    keys: list[tuple[str, Callable[[StepSignature], Hashable | None]]] = [
        ("action", lambda each: (each.step.kind, each.name, each.request)),
        ("action", lambda each: (each.step.kind, each.name)),
        ("user", lambda each: each.request),
        ("user", lambda each: True),
        ("model", lambda each: (each.fields["asked_for"], each.step.status)),
        ("model", lambda each: (each.fields["asked_for"],)),
        ("model", shared_requests),
    ]
    levels = [(_keys(a, role, key), _keys(b, role, key)) for role, key in keys]
    positions = align_keys(levels, range(len(a)), range(len(b)))
    pairs = [(None if i is None else a[i], None if j is None else b[j]) for i, j in positions]
    for _ in range(2):  # once for each run's parallel steps
        pairs = [(right, left) for left, right in _rematch_parallel(pairs)]
    return pairs


def role_of(kind: str) -> str:
    """`model`, `user`, or `action` for every other kind of step."""
    return kind if kind in ("model", "user") else "action"


def _keys(steps: list[StepSignature], role: str, key: Callable[[StepSignature], Hashable | None]) -> Keys:
    return [key(each) if each.role == role else None for each in steps]


def _sorted_like(steps: list[StepSignature], other: list[StepSignature]) -> list[StepSignature]:
    """The steps, sorted wherever the other run made the same calls in parallel at the same positions.

    Otherwise a call that recurs may be paired with its copy in the next group, and show as a difference.
    """
    steps = list(steps)
    for start, size in Counter(each.group for each in other if each.group is not None).items():
        block = sorted(steps[start : start + size], key=_sort_key)
        if list(map(_sort_key, block)) == list(map(_sort_key, other[start : start + size])):
            steps[start : start + size] = block
    return steps


def align_keys(
    levels: Sequence[tuple[Keys, Keys]], a: range, b: range
) -> Iterator[tuple[int | None, int | None]]:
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
    for x, y in _common_positions([keys_a[i] for i in taking_a], [keys_b[j] for j in taking_b]):
        i, j = taking_a[x], taking_b[y]
        if i > next_i or j > next_j:
            yield from align_keys(later, range(next_i, i), range(next_j, j))
        yield i, j
        next_i, next_j = i + 1, j + 1
    yield from align_keys(later, range(next_i, a.stop), range(next_j, b.stop))


def _common_positions(a: Keys, b: Keys) -> Iterator[tuple[int, int]]:
    """The positions of a common subsequence, which is a longest one unless a side exceeds the window."""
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
    """The positions of a longest common subsequence."""
    from rapidfuzz.distance import LCSseq  # slow to import, and `show` loads this module too

    # It compares items by hash, so each key gets a number. It would also pair a common suffix first, and
    # an item of its own at the end keeps repeated calls paired from the start.
    numbers = {key: number for number, key in enumerate({*a, *b})}
    edits = LCSseq.editops([*map(numbers.get, a), len(numbers)], [*map(numbers.get, b)])
    return [(block.a + n, block.b + n) for block in edits.as_matching_blocks() for n in range(block.size)]


def _rematch_parallel(pairs: list[AlignedSteps]) -> list[AlignedSteps]:
    """Pair each group of parallel steps on the left again, in any order, with the steps opposite.

    The other side need not be parallel: calls that overlapped when slow do not when a replay answers at once.
    """
    result: list[AlignedSteps] = []
    for group, entries in groupby(_with_groups(pairs), key=itemgetter(0)):
        block = [pair for _, pair in entries]
        result += block if group is None else _rematch(block)
    return result


def _with_groups(pairs: list[AlignedSteps]) -> Iterator[tuple[int | None, AlignedSteps]]:
    """Each pair with its left step's group. A step only on the right joins a group that it touches."""
    groups = [left.group if left else None for left, _ in pairs]
    for positions in (range(len(pairs)), range(len(pairs) - 1, -1, -1)):
        for previous, position in pairwise(positions):
            if pairs[position][0] is None and groups[position] is None:
                groups[position] = groups[previous]
    return zip(groups, pairs, strict=True)


def _rematch(block: list[AlignedSteps]) -> list[AlignedSteps]:
    """Pair a block's steps regardless of order, the closest matches first."""
    lefts = [left for left, _ in block if left]
    spare = {id(right): right for _, right in block if right}
    partners: dict[int, StepSignature] = {}
    for key in (attrgetter("name", "request", "result"), attrgetter("name", "request"), attrgetter("name")):
        waiting: dict[Any, list[StepSignature]] = defaultdict(list)
        for right in reversed(spare.values()):
            waiting[right.step.kind, key(right)].append(right)
        for left in lefts:
            if id(left) not in partners and (rights := waiting[left.step.kind, key(left)]):
                partners[id(left)] = spare.pop(id(rights.pop()))
    return [*((left, partners.get(id(left))) for left in lefts), *((None, right) for right in spare.values())]
