"""How amounts, times and endings are put in words, the same in the terminal and in the viewer."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

if TYPE_CHECKING:
    from otel_trajectory.model.trajectory import Error, Termination, Usage

UNKNOWN = "–"


class Look(NamedTuple):
    """How a state shows: always as a mark and words, so that its colour is never the only sign."""

    mark: str
    words: str
    colour: str | None


STATES = {
    "goal_achieved": Look("✓", "goal achieved", "green"),
    "budget_exhausted": Look("▲", "budget exhausted", "yellow"),
    "error": Look("✗", "error", "red"),
    "interrupted": Look("‖", "interrupted", "magenta"),
    "unknown": Look("?", "unknown", None),
    "running": Look("●", "running", "blue"),
}
VERDICTS = {
    "fail": Look("✗", "fail", "red"),
    "warn": Look("!", "warn", "yellow"),
    "unknown": Look("?", "unknown", None),
    "pass": Look("✓", "pass", "green"),
}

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


def ago(when: datetime, now: datetime | None = None) -> str:
    """How long ago, in one unit, or the date after a week."""
    seconds = ((now or datetime.now(UTC)) - when).total_seconds()
    if not -60 < seconds < 7 * 86_400:
        return f"{when.astimezone(UTC):%Y-%m-%d}"
    for unit, size in (("d", 86_400), ("h", 3600), ("m", 60)):
        if seconds >= size:
            return f"{seconds // size:.0f}{unit} ago"
    return "just now"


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
    """A key of `STATES`."""
    return "running" if termination is None else termination.reason


def state_label(state: str) -> str:
    """For the terminal, spelled as `--termination` takes it."""
    return f"{STATES[state].mark} {state}"


def ending_label(termination: Termination | None) -> str:
    """`✗ error (abandoned)`."""
    cause = f" ({termination.cause})" if termination and termination.cause else ""
    return state_label(state_of(termination)) + cause


def termination_sentence(termination: Termination | None, subject: str = "It") -> str:
    """Why it stopped, with the application's own message if it gave one."""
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


def value_text(value: Any, *, indent: int = 0) -> str:
    """Text as it is, and any other value as JSON: on one line, or spread out with `indent`."""
    if isinstance(value, str):
        return value
    return msgspec.json.format(msgspec.json.encode(value), indent=indent).decode()


def pairs(values: Mapping[str, Any]) -> str:
    """`tenant=acme, plan=pro`, as filters take them."""
    return ", ".join(f"{name}={value_text(value)}" for name, value in values.items())
