"""Filters, summaries, statistics and verdicts: the same types in the CLI, the JSON API and the viewer."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping, Sequence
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

GROUPINGS = (
    *("agent", "release", "prompt", "tools", "model", "tool", "day", "hour"),
    *("termination", "cause", "conversation", "failure", "check"),
)
"""What `stats` groups by, besides `label.NAME` and the name of an attribute."""
MAX_GROUPINGS = 4
NO_GROUP = "(none)"
TREND_PARTS = 12

_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800, "y": 31_536_000}
_DURATION = re.compile(r"(\d{1,9}(?:\.\d+)?) ?([smhdwy])")
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_COMPARISON = re.compile(
    r"([<>]=?) *([+-]?(?:\d{1,30}(?:\.\d{1,30})?|\.\d{1,30})(?:[eE][+-]?\d\d?)?)", re.ASCII
)
_LABEL_BOUND = re.compile(r"([^=<>]*[^=<> ]) *([<>].*)")
_AMOUNT = re.compile(r"\d{1,3}(?:,\d{3}){1,4}(?:\.\d+)?|\d{0,15}\.\d+(?:e-\d+)?|\d{1,15}(?:e-\d+)?", re.ASCII)

Values = str | tuple[str, ...]


class RunFilter(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """Which runs. Every field that is set must hold.

    Several values mean any of them, except for `model`, `tool`, `label` and `failed_check`. A run can have
    several of those, and must have all that are given.
    """

    termination: tuple[State, ...] = ()
    cause: Values | None = None
    agent: Values | None = None
    release: Values | None = None
    prompt: Values | None = None  # the system prompt's fingerprint
    tools: Values | None = None  # the tool list's fingerprint
    model: Values | None = None
    tool: Values | None = None
    conversation: Values | None = None
    since: datetime | None = None
    until: datetime | None = None
    where: dict[str, Values] = {}
    label: dict[str, Values] = {}  # a value may be a bound, such as "<0.5"
    without: tuple[str, ...] = ()  # groupings of `stats` for which the run has no value
    failed_check: Values | None = None  # a check's name, or "any"
    failure: Values | None = None  # a failure class, or "any"
    search: str | None = None
    min_cost: float | None = None
    min_steps: int | None = None
    min_seconds: float | None = None
    failed: bool | None = None
    succeeded: bool | None = None
    judged: bool | None = None
    reviewed: bool | None = None
    unpriced: bool | None = None
    retried: bool | None = None
    fell_back: bool | None = None
    resumed: bool | None = None
    irreversible: bool | None = None
    held: bool | None = None
    replays: bool = False  # replays instead of production runs

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> RunFilter:
        """A filter from what people type: `since="2h"`, `where=["tenant=acme"]`, `label="score<0.5"`."""
        values = {}
        for name, value in given.items():
            if name not in cls.__struct_fields__:
                raise TrajectoryError(f"There is no filter {name!r}")
            several = value if isinstance(value, list | tuple) else [value]
            if typed := [each for each in several if each not in (None, "", {})]:
                values[name] = typed
        parsed = {name: _read_filter(name, typed) for name, typed in values.items()}
        if (day := values.get("since")) and day == values.get("until") and _DATE.fullmatch(str(day[-1])):
            parsed["until"] = min(parsed["since"], LAST_DAY) + timedelta(days=1)
        try:
            runs = msgspec.convert(parsed, cls, strict=False)
            msgspec.json.encode(runs)  # refuses text that is not valid Unicode
            return runs
        except (msgspec.ValidationError, UnicodeEncodeError) as error:
            raise TrajectoryError(f"Bad filter: {error}") from None

    def pairs(self) -> Iterator[tuple[str, str]]:
        """The filter as the fields of a query string, which `parse` reads back."""
        for name, value in msgspec.to_builtins(self).items():
            if not isinstance(value, dict):
                several = value if isinstance(value, list | tuple) else [value]
                yield from ((name, to_text(each)) for each in several)
            elif any("=" in key for key in value):
                raise TrajectoryError(f"A server cannot filter {name} on a name that holds '='.")
            else:
                yield from ((name, f"{key}={text}") for key in value for text in each_value(value[key]))

    @property
    def needs_checks(self) -> bool:
        asked = (self.failure, self.failed_check, self.failed, self.succeeded, self.judged)
        return any(each is not None for each in asked) or not {"failure", "check"}.isdisjoint(self.without)


_FLAGS = {field.name for field in msgspec.structs.fields(RunFilter) if field.type in (bool, bool | None)}


def _read_filter(name: str, typed: list[Any]) -> Any:
    """One field's value. Of a field that takes one value, the last stands."""
    last = typed[-1]
    match name:
        case "termination":
            states = [state for text in typed for state in str(text).split(",") if state]
            if unknown := set(states).difference(STATES):
                raise TrajectoryError(f"{min(unknown)!r} is not a termination: give {', '.join(STATES)}")
            return list(dict.fromkeys(states))
        case "since" | "until":
            return parse_moment(last.strip() if isinstance(last, str) else last)
        case "where" | "label":
            return _named_values(typed, takes_bounds=name == "label")
        case "without":
            return typed
        case "search":
            return str(last).strip() or None
        case "min_cost":
            return _amount(str(last).replace("$", ""), "an amount of dollars, such as 0.50")
        case "min_steps":
            return math.ceil(_amount(str(last), "a number of steps, such as 20"))
        case "min_seconds" if _DURATION.fullmatch(str(last).strip()):
            return parse_duration(last)
        case "min_seconds":
            return _amount(str(last), "a length of time, such as 90, 2m or 1h")
        case _ if name in _FLAGS:
            if (word := str(last).lower()) not in ("true", "yes", "1", "false", "no", "0"):
                raise TrajectoryError(f"{name} should be true or false")
            return word in ("true", "yes", "1")
    return _one_or_several(typed)


def _named_values(typed: list[Any], *, takes_bounds: bool) -> dict[str, Any]:
    found: dict[str, list[str]] = {}
    for each in typed:
        bound = _LABEL_BOUND.fullmatch(each.strip()) if takes_bounds and isinstance(each, str) else None
        pairs = {bound[1]: bound[2]} if bound and parse_comparison(bound[2]) else parse_pairs(each)
        for name, value in pairs.items():
            if isinstance(each, str) and name.endswith(" "):  # as in `tenant = acme`
                name, value = name.strip(), value.strip()
            found.setdefault(name, []).extend(map(to_text, value if isinstance(value, tuple) else [value]))
    return {name: _one_or_several(values) for name, values in found.items()}


def _one_or_several(values: list[Any]) -> Any:
    distinct = tuple(dict.fromkeys(values))
    return distinct[0] if len(distinct) == 1 else distinct


def _amount(text: str, wanted: str) -> float:
    if not _AMOUNT.fullmatch(text := text.strip()):
        raise TrajectoryError(f"{text[:20] + '…' * (len(text) > 20)!r} is not {wanted}")
    return float(text.replace(",", ""))


def each_value(values: Values | None) -> tuple[str, ...]:
    return () if values is None else (values,) if isinstance(values, str) else values


def parse_comparison(text: str) -> tuple[str, float] | None:
    """The sign and the number of a bound such as `<0.5` or `>= 3`."""
    return (found[1], float(found[2])) if (found := _COMPARISON.fullmatch(text)) else None


def groupings(by: str | Sequence[str] | None) -> list[str]:
    """What `stats` is to group by, each once."""
    names = list(dict.fromkeys(filter(None, [by] if isinstance(by, str) else by or ())))
    if len(names) > MAX_GROUPINGS:
        raise TrajectoryError(f"Totals can be grouped by at most {MAX_GROUPINGS} things at once")
    return list(map(encodable, names))


class RunSummary(Struct, kw_only=True, gc=False):
    """A run's row in a list. `started_at` is when it was first stored, if its telemetry has no times."""

    run_id: str
    """The run's id."""
    agent: str | None = None
    """The top agent's name."""
    release: str | None = None
    """The application's release."""
    prompt: str | None = None
    """The fingerprint of the system prompt."""
    tools: str | None = None
    """The fingerprint of the tool list."""
    task: str | None = None
    """The opening of the task."""
    termination: State
    """Why it stopped, or `running`."""
    cause: str | None = None
    """What narrows that reason."""
    started_at: datetime
    """Its first sign of life."""
    last_seen_at: datetime
    """Its latest sign of life."""
    seconds: float | None = None
    """The time from start to finish."""
    working_seconds: float | None = None
    """That time without the waits between attempts."""
    attempts: int = 1
    """How many attempts it had."""
    steps: int = 0
    """How many steps it took, with those of sub-runs."""
    retries: int = 0
    """How many calls repeated a failed one."""
    fallbacks: int = 0
    """How often it switched model."""
    irreversible: bool = False
    """It did something irreversible."""
    input_tokens: int | None = None
    """The tokens that it sent, with cached ones."""
    output_tokens: int | None = None
    """The tokens that it got, with reasoning."""
    cost_usd: float | None = None
    """Its known cost, in US dollars."""
    cost_partial: bool = False
    """Some calls could not be priced."""
    conversation_id: str | None = None
    """The conversation that it is a turn of."""
    attributes: dict[str, Any] = {}
    """The application's own attributes."""
    labels: dict[str, Any] = {}
    """The latest value of each label."""
    bad_labels: tuple[str, ...] = ()
    """The names of the labels that are bad, by any author."""
    gaps: tuple[str, ...] = ()
    """The kinds of its gaps."""
    failed: bool | None = None
    """Whether it failed. It is `None` while only the checks, which have not been run, can tell."""
    succeeded: bool | None = None
    """Whether it succeeded, likewise. A run that is going, or merely interrupted, has done neither."""
    judged: bool = False
    """A label says good or bad, a judge pass or fail, or a check fail."""
    reviewed: bool = False
    """It has an `outcome` label."""
    verdicts: dict[str, str] = {}
    """The word of each judge, and of each check that had something to examine, by name."""
    judges: tuple[str, ...] = ()
    """Which of those names are judges."""
    failed_checks: tuple[str, ...] | None = None
    """The checks that it failed. It is `None` until they have been run."""
    failure: str | None = None
    """Its failure class."""
    failure_cause: str | None = None
    """The cause of its failure, in a reviewer's or a judge's words."""
    replay_of: str | None = None
    """The run that it replays."""
    sampled_out: bool = False
    """Sampling removed its content."""
    held: bool = False
    """It is under a hold."""
    revision: int = 0
    """It grows with every record of the run."""

    @property
    def cursor(self) -> str:
        """Pass this as `after` to get the runs that follow this one in a list."""
        return f"{epoch_microseconds(self.started_at)}:{self.run_id}"


class StatsRow(Struct, kw_only=True):
    """Totals for one group of runs."""

    group: str | None
    """The group's value. Under several groupings, it is their values joined by ` / `."""
    groups: tuple[str | None, ...] = ()
    """The value of each grouping, or `None` where the runs have none."""
    runs: int
    """How many runs are in the group."""
    terminations: dict[str, int]
    """How many stopped for each reason."""
    successes: int
    """How many succeeded."""
    failures: int = 0
    """How many failed."""
    judged: int = 0
    """How many anyone or anything found right or wrong."""
    tasks: int = 0
    """As `runs`, but a run whose id was reused counts once for each of its tasks."""
    failed_tasks: int = 0
    """How many of those tasks failed."""
    cost_usd: float | None
    """The known cost of all attempts and sub-runs, in US dollars."""
    cost_partial: bool = False
    """The three costs are lower bounds, because some calls have no known price."""
    unpriced_runs: int
    """How many runs have an unknown or partial cost."""
    cost_per_run: float | None
    """The cost over all the runs."""
    cost_per_success: float | None
    """The cost over the successes alone, since failures are part of what a success costs."""
    input_tokens: int | None
    """The tokens that were sent."""
    output_tokens: int | None
    """The tokens that were produced."""
    steps: int
    """How many steps were taken."""
    retries: int
    """How many calls repeated a failed one."""
    fallbacks: int
    """How often the model was switched."""
    p50_seconds: float | None
    """The median time from start to finish. A resumed run counts once, with its waits."""
    p95_seconds: float | None
    """The 95th percentile of that time."""
    label_means: dict[str, float] = {}
    """The mean of each numeric label. A run that several people labelled counts once, with their mean."""
    calls: int | None = None
    """By model or tool: how many calls it had."""
    failed_calls: int | None = None
    """By model or tool: how many of them failed."""
    nonzero_exits: int | None = None
    """By tool: how many commands had an exit code other than 0, or `None` if none stated a code."""
    call_p50_seconds: float | None = None
    """By model or tool: the median time of a call."""
    call_p95_seconds: float | None = None
    """By model or tool: the 95th percentile of that time."""
    own_cost_usd: float | None = None
    """By model: its own part of the cost."""
    unpriced_calls: int | None = None
    """By model: how many calls that cost leaves out."""
    examples: tuple[str, ...] = ()
    """By failure: the ids of the costliest runs."""
    trend: tuple[int, ...] = ()
    """By failure: its runs in 12 equal parts of the time from the first matching run to the last."""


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
LAST_DAY = datetime(9999, 12, 30, tzinfo=UTC)  # the last that another day follows


def epoch_microseconds(moment: datetime) -> int:
    return (moment - EPOCH) // timedelta(microseconds=1)


class Verdict(Struct, frozen=True):
    """What one check or judge says of one run. It is one line of `check --json`."""

    run_id: str
    """The run that it is about."""
    check: str
    """The name of the check or the judge."""
    verdict: Literal["pass", "warn", "fail", "unknown"]
    """What it found."""
    reason: str
    """Why, with the step numbers that `show` prints."""
    steps: tuple[str, ...] = ()
    """The ids of the steps that prove the reason."""
    examined: bool = True
    """False on a `pass` for which the run held nothing to examine, such as a budget check with no budget."""
    same_as: str | None = None
    """The check whose verdict already reports this fault, so that it is shown once."""
    model: str | None = None
    """The model that gave it, if it is a judge's. Then `quotes` are from `steps`, in the same order."""
    quotes: tuple[str, ...] = ()
    """A judge's quotations."""
    cause: str | None = None
    """The kind of mistake, as a judge put it."""
