"""The words for amounts, times, terminations and differences, shared by the terminal and the pages."""

from __future__ import annotations

import shlex
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from itertools import chain, repeat
from typing import TYPE_CHECKING, Any, NamedTuple

from otel_trajectory.model.json_values import to_json, to_text

if TYPE_CHECKING:
    from otel_trajectory.analysis.diff import Change, Diff, StepChange
    from otel_trajectory.model.query import Verdict
    from otel_trajectory.model.trajectory import Error, Label, Termination, Turn, Usage

UNKNOWN = "–"


class Badge(NamedTuple):
    """A state's or verdict's mark, words and colour. The colour is never the only sign."""

    mark: str
    words: str
    colour: str | None


STATES = {
    "goal_achieved": Badge("✓", "goal achieved", "green"),
    "budget_exhausted": Badge("▲", "budget exhausted", "yellow"),
    "error": Badge("✗", "error", "red"),
    "interrupted": Badge("‖", "interrupted", "magenta"),
    "unknown": Badge("?", "unknown", None),
    "running": Badge("●", "running", "blue"),
}
VERDICTS = {
    "fail": Badge("✗", "fail", "red"),
    "warn": Badge("!", "warn", "yellow"),
    "unknown": Badge("?", "unknown", None),
    "pass": Badge("✓", "pass", "green"),
}

FAULTS = ("fail", "warn")
SAMPLED_OUT = "This run was sampled out. Its shape and totals were kept, and its content was not."

SOURCES = {"declared": "declared by the application", "inferred": "inferred from the telemetry"}

_REASON_PHRASES = {
    "goal_achieved": "reached its goal",
    "budget_exhausted": "ran out of budget",
    "error": "failed",
    "interrupted": "was interrupted",
    "unknown": "stopped, and the telemetry does not tell why",
}
_CAUSE_PHRASES = {
    "abandoned": "went silent without ending, as a killed process does",
    "awaiting_approval": "paused to wait for an approval",
    "call_not_run": "ended on a call that never ran",
    "cancelled": "was cancelled",
    "denied": "stopped when an approval was denied",
    "guardrail": "was stopped by a guardrail",
    "policy": "was stopped by a policy",
    "escalated": "handed the task to a person",
    "max_steps": "reached its limit of steps",
    "max_tokens": "reached its limit of tokens",
    "max_cost": "reached its limit of cost",
    "max_seconds": "reached its limit of time",
}


def money(usd: float | None, partial: bool = False) -> str:
    """Dollars, with more places for small amounts. A partial cost is a lower bound, and says so."""
    if usd is None:
        return UNKNOWN
    size = abs(usd)
    places = 2 if size >= 1 or size == round(size, 2) else 4 if size >= 0.001 else 5 if size >= 0.0001 else 6
    return f"{'≥' if partial else ''}{'-' if usd < 0 else ''}${size:,.{places}f}"


def duration(seconds: float | None) -> str:
    """A length of time in at most two units: `340ms`, `4.2s`, `3m 05s`, `2h 10m`, `3d 4h`."""
    if seconds is None:
        return UNKNOWN
    if seconds < 0:
        return f"-{duration(-seconds)}"
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f}ms" if seconds >= 0.001 else "<1ms"
    if seconds < 59.95:
        return f"{seconds:.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    if minutes < 60:
        return f"{minutes}m {rest:02}s"
    hours, minutes = divmod(minutes, 60)
    return f"{hours}h {minutes:02}m" if hours < 24 else f"{hours // 24}d {hours % 24}h"


def seconds_between(start: datetime | None, end: datetime | None) -> float | None:
    return (end - start).total_seconds() if start and end else None


def moment(when: datetime | None) -> str:
    """A time to the second in UTC, which is also what filters and days are in."""
    return UNKNOWN if when is None else f"{when.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"


def clock(when: datetime, start: datetime | None) -> str:
    """A time of day in UTC, with its date unless that is the day of `start`."""
    when = when.astimezone(UTC)
    same_day = start is not None and start.astimezone(UTC).date() == when.date()
    return f"{when:%H:%M:%S}" if same_day else f"{when:%Y-%m-%d %H:%M:%S}"


def ago(when: datetime, now: datetime | None = None, *, by_seconds: bool = False) -> str:
    """How long ago, in one unit, or the date after a week. `by_seconds` divides the first minute in tens."""
    seconds = ((now or datetime.now(UTC)) - when).total_seconds()
    if not -60 < seconds < 7 * 86_400:
        return f"{when.astimezone(UTC):%Y-%m-%d}"
    for unit, size in (("d", 86_400), ("h", 3600), ("m", 60)):
        if seconds >= size:
            return f"{seconds // size:.0f}{unit} ago"
    return f"{seconds // 10:.0f}0s ago" if by_seconds and seconds >= 10 else "just now"


def number(amount: int | None) -> str:
    return UNKNOWN if amount is None else f"{amount:,}"


def share(part: int, whole: int) -> str:
    """A percentage that is 0% only for none and 100% only for all."""
    if not whole:
        return UNKNOWN
    percent = round(100 * part / whole)
    return f"{min(max(percent, 1), 99) if 0 < part < whole else percent}%"


def plural(amount: int, noun: str, several: str | None = None) -> str:
    """`1 run`, `1,200 runs`; `plural(2, "retry", "retries")` for a noun that does not just add an s."""
    return f"{amount:,} {noun if amount == 1 else several or noun + 's'}"


def tokens(usage: Usage) -> str | None:
    """`900 in (600 cached), 40 out`, or `None` if neither count is known."""
    sides = (
        (usage.input_tokens, "in", usage.cached_input_tokens, "cached"),
        (usage.output_tokens, "out", usage.reasoning_tokens, "reasoning"),
    )
    known = [
        f"{total:,} {side}" + (f" ({part:,} {kind})" if part else "")
        for total, side, part, kind in sides
        if total is not None
    ]
    return ", ".join(known) or None


def state_of(termination: Termination | None) -> str:
    """The key in `STATES` of a run with this termination."""
    return "running" if termination is None else termination.reason


def state_label(state: str) -> str:
    """The state's mark, and its name as `--termination` takes it."""
    return f"{STATES[state].mark} {state}"


def state_counts(counts: Mapping[str, int]) -> list[tuple[str, Badge, int]]:
    """Each state that has runs, in the order of `STATES`, with its badge and count."""
    return [(state, badge, counts[state]) for state, badge in STATES.items() if counts.get(state)]


def ending_label(termination: Termination | None) -> str:
    """`✗ error (abandoned)`."""
    cause = f" ({termination.cause})" if termination and termination.cause else ""
    return state_label(state_of(termination)) + cause


def termination_sentence(termination: Termination | None, subject: str = "It") -> str:
    """Why a run or an attempt stopped, with the application's own message if it gave one."""
    if termination is None:
        return f"{subject} is still running."
    cause, message = termination.cause, termination.message
    phrase = _CAUSE_PHRASES.get(cause or "")
    if phrase is None:
        phrase = _REASON_PHRASES[termination.reason]
        if cause:
            phrase += f" with {cause}" if termination.reason == "error" else f" ({cause})"
    return f"{subject} {phrase}: {message}" if message else f"{subject} {phrase}."


def step_kind(kind: str) -> str:
    return "sub-run" if kind == "delegation" else kind.replace("_", " ")


def error_text(error: Error) -> str:
    """`TimeoutError: no reply`, without saying the type twice."""
    if error.type and error.message and not error.message.startswith(error.type):
        return f"{error.type}: {error.message}"
    return error.message or error.type or "no details were recorded"


def pairs(values: Mapping[str, Any]) -> str:
    """`tenant=acme, plan=pro`, as filters take them."""
    return ", ".join(f"{name}={to_text(value, indent=0)}" for name, value in values.items())


def redactions(counts: Mapping[str, int]) -> str:
    """`2 email, 1 api key`."""
    return ", ".join(f"{count:,} {kind.replace('_', ' ')}" for kind, count in counts.items())


def turn_text(turn: Turn) -> str:
    """A message of the earlier conversation, with any calls that it made."""
    said = [] if turn.content is None else [to_text(turn.content, indent=0)]
    calls = [f"→ {call.name} {to_text(call.arguments, indent=0)}" for call in turn.tool_calls]
    return "\n".join(said + calls)


def history_lines(history: Sequence[Turn], full: bool = True) -> list[str]:
    """Each earlier message with its role or, unless `full`, only how many there are."""
    if history and not full:
        return [f"{plural(len(history), 'message')} (see --full)"]
    return [f"{turn.role}: {turn_text(turn)}" for turn in history]


def label_mark(label: Label) -> str:
    """`✓ ` for a good label and `✗ ` for a bad one."""
    return "" if label.good is None else "✓ " if label.good else "✗ "


def label_origin(label: Label) -> str:
    """`by ana, 2027-01-31 09:00:00 UTC`, as far as that is known."""
    return ", ".join(filter(None, [label.by and f"by {label.by}", moment(label.at) if label.at else None]))


def label_sentence(label: Label) -> str:
    origin = f" ({origin})" if (origin := label_origin(label)) else ""
    words = f"{label.name} taken back" if label.value is None else pairs({label.name: label.value})
    return label_mark(label) + words + origin + (f": {label.comment}" if label.comment else "")


def judge_lines(verdict: Verdict, numbers: Mapping[str, str] | None = None) -> list[str]:
    """A judge's quotations, with the steps' `numbers` by id, then its cause and model. None for a rule."""
    places = [(numbers or {}).get(step_id) for step_id in verdict.steps]
    quotes = zip(verdict.quotes, chain(places, repeat(None)), strict=False)
    lines = [f"“{quote}”" + (f" (step {place})" if place else "") for quote, place in quotes]
    lines += [f"Cause: {verdict.cause}"] if verdict.cause else []
    return [*lines, f"Judged by {verdict.model}."] if verdict.model else lines


def unexamined_sentence(checks: Sequence[str]) -> str:
    return f"Nothing to examine: {', '.join(checks)}"


def fork_command(run_id: str, number: str) -> str:
    """The command that replays a run up to this step, and has the model live from there."""
    return f"otel-trajectory replay {shlex.quote(run_id)} --agent MODULE:FUNCTION --from-step {number}"


def diff_totals(diff: Diff) -> list[tuple[str, str, str, str]]:
    """For each measure that either run has: its name, its value in each, and the change if there is one."""
    a, b = diff.a, diff.b
    costs = money(a.cost_usd, a.cost_partial), money(b.cost_usd, b.cost_partial)
    cost_change = "" if a.cost_partial or b.cost_partial else _change(a.cost_usd, b.cost_usd, money)
    rows = [
        ("steps", number(a.steps), number(b.steps), _change(a.steps, b.steps, number)),
        ("tokens", number(a.tokens), number(b.tokens), _change(a.tokens, b.tokens, number)),
        ("cost", *costs, cost_change),
        ("models", ", ".join(a.models) or UNKNOWN, ", ".join(b.models) or UNKNOWN, ""),
    ]
    return [row for row in rows if row[1:3] != (UNKNOWN, UNKNOWN)]


def _change(old: float | None, new: float | None, in_words: Callable[[Any], str]) -> str:
    if old is None or new is None or in_words(old) == in_words(new):
        return ""
    return ("+" if new > old else "") + in_words(new - old)


def diff_sentence(diff: Diff) -> str:
    """Whether and where the paths part, and how many steps differ."""
    if diff.first_divergence is None:
        return "The paths are the same." if diff else "The paths and the results are the same."
    steps = sorted(diff.steps, key=lambda step: step.wording_only)
    counts = Counter("in wording only" if step.wording_only else step.change for step in steps)
    differing = ", ".join(f"{count:,} {change}" for change, count in counts.items())
    if all(step.wording_only for step in diff.steps):
        return f"The actions are the same, and the wording parts at {_place(diff.first_divergence)}."
    return f"The paths part at {_place(diff.first_divergence)}. Steps: {differing}."


def _place(change: StepChange) -> str:
    if change.a and change.b and change.a.number == change.b.number:
        return f"step {change.a.number}"
    return " and ".join(
        f"step {ref.number} of {side}" for side, ref in (("A", change.a), ("B", change.b)) if ref
    )


def changed_values(change: Change) -> tuple[str, str]:
    """Both sides of a change. Text is quoted where the two would otherwise look alike: `"5"` and `5`."""
    old, new = ("(none)" if side is None else to_text(side, indent=0) for side in (change.a, change.b))
    if old.split() == new.split():
        return to_json(change.a), to_json(change.b)
    return old, new
