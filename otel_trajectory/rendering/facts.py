"""What there is to say about a run as a whole, and about the difference between two."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec

from otel_trajectory.analysis.checks.budget import budget_use
from otel_trajectory.analysis.diff import Change, Diff, StepChange
from otel_trajectory.model.trajectory import Gap, Trajectory, Turn
from otel_trajectory.rendering import wording
from otel_trajectory.rendering.outline import Outline

_BUDGET_UNITS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "steps": ("steps", wording.number),
    "tokens": ("tokens", wording.number),
    "cost_usd": ("cost", wording.money),
    "seconds": ("time", wording.duration),
}


class Meter(NamedTuple):
    """How much of one limit was spent. `used` is 1 at the limit, and `None` if the spend is unknown."""

    name: str
    spent: str
    limit: str
    used: float | None


def budget_meters(trajectory: Trajectory) -> list[Meter]:
    meters = []
    for field, spent, limit in budget_use(trajectory):
        name, in_words = _BUDGET_UNITS[field]
        used = None if spent is None else spent / limit if limit else float(spent > 0)
        meters.append(Meter(name, in_words(spent), in_words(limit), used))
    return meters


def elapsed_seconds(trajectory: Trajectory) -> float | None:
    """From start to end, or to the last sign of life in a run that is still going."""
    seen = [attempt.ended_at for attempt in trajectory.attempts if attempt.ended_at]
    return wording.seconds_between(trajectory.started_at, trajectory.ended_at or max(seen, default=None))


def attempts_and_waiting(trajectory: Trajectory) -> str | None:
    """`2 attempts, 2h 10m waiting`, for a run that was resumed."""
    if len(trajectory.attempts) < 2:
        return None
    attempts = wording.plural(len(trajectory.attempts), "attempt")
    elapsed, working = elapsed_seconds(trajectory), trajectory.working_seconds
    if elapsed is None or working is None or elapsed - working < 0.001:
        return attempts
    return f"{attempts}, {wording.duration(elapsed - working)} waiting"


def step_counts(outline: Outline) -> str:
    """`5 model calls, 3 tool calls, 1 sub-run, 2 events`."""
    nouns = {"model": "model call", "tool": "tool call", "delegation": "sub-run", "user": "user message"}
    counts = Counter(nouns.get(step.kind, "event") for _, step in outline.steps)
    return ", ".join(
        wording.plural(counts[noun], noun) for noun in [*nouns.values(), "event"] if counts[noun]
    )


def missing(trajectory: Trajectory) -> list[Gap]:
    if not trajectory.sampled_out:
        return trajectory.gaps
    message = "This run was sampled out. Its shape and totals were kept, and its content was not."
    return [Gap(kind="sampled_out", message=message), *trajectory.gaps]


def redactions(trajectory: Trajectory) -> str:
    return ", ".join(f"{count:,} {kind.replace('_', ' ')}" for kind, count in trajectory.redactions.items())


def turn_text(turn: Turn) -> str:
    """A message of the earlier conversation, with any calls that it made."""
    said = [] if turn.content is None else [wording.value_text(turn.content)]
    calls = [f"→ {call.name} {wording.value_text(call.arguments)}" for call in turn.tool_calls]
    return "\n".join(said + calls)


def diff_totals(diff: Diff) -> list[tuple[str, str, str, str]]:
    """For each measure that either run has: its name, its value in each, and the change if there is one."""
    a, b, number = diff.a, diff.b, wording.number
    costs = wording.money(a.cost_usd, a.cost_partial), wording.money(b.cost_usd, b.cost_partial)
    cost_change = "" if a.cost_partial or b.cost_partial else _change(a.cost_usd, b.cost_usd, wording.money)
    rows = [
        ("steps", number(a.steps), number(b.steps), _change(a.steps, b.steps, number)),
        ("tokens", number(a.tokens), number(b.tokens), _change(a.tokens, b.tokens, number)),
        ("cost", *costs, cost_change),
        ("models", ", ".join(a.models) or wording.UNKNOWN, ", ".join(b.models) or wording.UNKNOWN, ""),
    ]
    return [row for row in rows if row[1:3] != (wording.UNKNOWN, wording.UNKNOWN)]


def _change(old: float | None, new: float | None, in_words: Callable[[Any], str]) -> str:
    if old is None or new is None or in_words(old) == in_words(new):
        return ""
    return ("+" if new > old else "") + in_words(new - old)


def diff_sentence(diff: Diff) -> str:
    """Whether and where the paths part, and how many steps differ."""
    if diff.first_divergence is None:
        return "The paths are the same." if diff else "The paths and the results are the same."
    counts = Counter(step.change for step in diff.steps)
    differing = ", ".join(f"{count:,} {change}" for change, count in counts.items())
    return f"The paths part at {_place(diff.first_divergence)}. Steps: {differing}."


def _place(change: StepChange) -> str:
    if change.a and change.b and change.a.number == change.b.number:
        return f"step {change.a.number}"
    return " and ".join(
        f"step {ref.number} of {side}" for side, ref in (("A", change.a), ("B", change.b)) if ref
    )


def changed_values(change: Change) -> tuple[str, str]:
    """Both sides in words. Text is quoted where the two would otherwise look alike: `"5"` and `5`."""
    old, new = ("(none)" if side is None else wording.value_text(side) for side in (change.a, change.b))
    if old.split() == new.split():
        return msgspec.json.encode(change.a).decode(), msgspec.json.encode(change.b).decode()
    return old, new
