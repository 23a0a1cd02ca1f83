"""Filters, summaries, statistics and verdicts: the same types in the CLI, the JSON API and the viewer."""

from __future__ import annotations

import re
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Any, Literal, get_args

import msgspec
from msgspec import Struct

from otel_trajectory.errors import TrajectoryError
from otel_trajectory.model.json_values import to_text

State = Literal["goal_achieved", "budget_exhausted", "error", "interrupted", "unknown", "running"]
STATES: tuple[State, ...] = get_args(State)  # stored by position, so only ever append

JUDGES = ("task_done", "claims_supported", "stopped_rightly", "actions_needed")
"""The built-in judges, whose questions are in `judging/questions`."""

UNCLASSIFIED = "other causes"
"""The failure class of runs whose stated cause is like no other, or has not been classed yet."""

_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800, "y": 31_536_000}
_DURATION = re.compile(r"(\d{1,9}(?:\.\d+)?) ?([smhdwy])")


class RunFilter(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """Which runs. Every field that is set must hold; several terminations mean any of them."""

    termination: tuple[State, ...] = ()
    cause: str | None = None
    agent: str | None = None
    model: str | None = None
    tool: str | None = None
    conversation: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    where: dict[str, str] = {}
    label: dict[str, str] = {}
    failed_check: str | None = None  # a check's name, or "any"
    failure: str | None = None  # a failure class, or "any"
    search: str | None = None
    min_cost: float | None = None
    min_steps: int | None = None
    min_seconds: float | None = None
    retried: bool | None = None
    fell_back: bool | None = None
    resumed: bool | None = None
    irreversible: bool | None = None
    held: bool | None = None
    replays: bool = False  # replays instead of production runs

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> RunFilter:
        """A filter from what people type: `since="2h"`, `where=["tenant=acme"]`, `termination="error"`."""
        values = {name: value for name, value in given.items() if value not in (None, "", (), [])}
        if isinstance(values.get("termination"), str):
            values["termination"] = values["termination"].split(",")
        for name in {"since", "until"} & values.keys():
            values[name] = parse_moment(values[name])
        for name in {"where", "label"} & values.keys():
            values[name] = {key: to_text(value) for key, value in parse_pairs(values[name]).items()}
        try:
            parsed = msgspec.convert(values, cls, strict=False)
            msgspec.json.encode(parsed)  # refuses text that is not valid Unicode
            return parsed
        except (msgspec.ValidationError, UnicodeEncodeError) as error:
            raise TrajectoryError(f"Bad filter: {error}") from None


class RunSummary(Struct, kw_only=True, gc=False):
    """A run's row in a list. `started_at` is when it was first stored, if its telemetry has no times."""

    run_id: str
    agent: str | None = None
    task: str | None = None  # its opening only
    termination: State
    cause: str | None = None
    started_at: datetime
    last_seen_at: datetime
    seconds: float | None = None
    working_seconds: float | None = None
    attempts: int = 1
    steps: int = 0
    retries: int = 0
    fallbacks: int = 0
    irreversible: bool = False
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    cost_partial: bool = False
    conversation_id: str | None = None
    attributes: dict[str, Any] = {}
    labels: dict[str, Any] = {}
    gaps: tuple[str, ...] = ()  # their kinds
    failed_checks: tuple[str, ...] | None = None  # None until the checks have been run
    failure: str | None = None
    failure_cause: str | None = None  # in a reviewer's or a judge's words
    replay_of: str | None = None
    sampled_out: bool = False
    held: bool = False
    revision: int = 0

    @property
    def cursor(self) -> str:
        """Pass this as `after` to get the runs that follow this one in a list."""
        return f"{epoch_microseconds(self.started_at)}:{self.run_id}"


class StatsRow(Struct, kw_only=True):
    """Totals for one group of runs. A success is `goal_achieved` with no failing label."""

    group: str | None
    runs: int
    terminations: dict[str, int]
    successes: int
    cost_usd: float | None
    unpriced_runs: int  # whose cost is unknown or partial
    cost_per_run: float | None
    cost_per_success: float | None
    input_tokens: int | None
    output_tokens: int | None
    steps: int
    retries: int
    fallbacks: int
    p50_seconds: float | None
    p95_seconds: float | None
    calls: int | None = None  # by model or tool: calls to it, how many failed, and a model's own cost
    failed_calls: int | None = None
    own_cost_usd: float | None = None
    examples: tuple[str, ...] = ()  # by failure: the costliest runs


def encodable(text: str) -> str:
    """Text that a database will take. A command line can hold lone surrogates, and nothing stored does."""
    return text.encode(errors="replace").decode()


def parse_pairs(pairs: Any) -> dict[str, Any]:
    """A mapping, `NAME=VALUE`, or several of those texts, as a dict."""
    if isinstance(pairs, Mapping):
        return dict(pairs)
    parsed = {}
    for pair in [pairs] if isinstance(pairs, str) else pairs:
        name, equals, value = pair.partition("=")
        if not (name and equals):
            raise TrajectoryError(f"{pair!r} should be NAME=VALUE")
        parsed[name] = value
    return parsed


def parse_duration(text: str) -> float:
    """The seconds in `90s`, `15m`, `1h`, `14d`, `2w` or `1y`."""
    if not (match := _DURATION.fullmatch(text.strip())):
        raise TrajectoryError(f"{text!r} is not a duration such as 90s, 15m, 1h or 14d")
    return float(match[1]) * _UNIT_SECONDS[match[2]]


def parse_moment(moment: str | datetime | timedelta) -> datetime:
    """An ISO 8601 date or time, in UTC unless it says otherwise, or a duration back from now."""
    try:
        if isinstance(moment, str) and _DURATION.fullmatch(moment):
            moment = timedelta(seconds=parse_duration(moment))
        if isinstance(moment, timedelta):
            return datetime.now(UTC) - moment
        if isinstance(moment, str):
            moment = datetime.fromisoformat(moment)
    except (ValueError, OverflowError):
        raise TrajectoryError(
            f"{moment!r} is not a time such as 2h, 2027-01-31 or 2027-01-31T09:00Z"
        ) from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def epoch_microseconds(moment: datetime) -> int:
    return (moment - EPOCH) // timedelta(microseconds=1)


class Verdict(Struct, frozen=True):
    """One line of `check --json`. `steps` holds the ids of the steps that prove `reason`."""

    run_id: str
    check: str
    verdict: Literal["pass", "warn", "fail", "unknown"]
    reason: str
    steps: tuple[str, ...] = ()
    examined: bool = True
    """False on a `pass` for which the run held nothing to examine, such as a budget check with no budget."""
    same_as: str | None = None
    """The check whose verdict already reports this fault, so that it is shown once."""
    model: str | None = None
    """The model that gave it, if it is a judge's. Then `quotes` are from `steps`, in the same order."""
    quotes: tuple[str, ...] = ()
    cause: str | None = None
