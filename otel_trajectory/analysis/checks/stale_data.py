"""`stale_data`: the agent used no observation or cache entry that was older than allowed."""

from __future__ import annotations

import heapq
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from otel_trajectory.analysis.calls import name_of
from otel_trajectory.analysis.checks.context import CheckContext, CheckResult
from otel_trajectory.model.trajectory import CacheHitStep, CallStep

_ReadStep = CallStep | CacheHitStep

# A tool that is not wrapped can only state the age of its data in its result.
_DATE_FIELDS = ("as_of", "asOf", "cached_at", "fetched_at", "retrieved_at")


class _DataAge(NamedTuple):
    """The age of one step's data. Times are in seconds since 1970, and the first to expire sorts first."""

    expires_at: float
    position: int
    step: _ReadStep
    as_of: float
    read_at: float


def stale_data(context: CheckContext) -> CheckResult:
    """Fails when data was older than allowed as it was read, or as an irreversible action started.

    Reading it again mends the first, and data that expired only by the time of the answer gives a warning.
    Data states its age through `data_age` or `Run.cache_hit`, or by a field of its result: `age_seconds`, or
    an ISO 8601 time in `as_of`, `cached_at`, `fetched_at` or `retrieved_at`. Its own `max_age` comes before
    the setting `max_data_age`. A live call that states no age is fresh.
    """
    reads = [step for step in context.steps if isinstance(step, _ReadStep)]
    dated = any(
        _stated_date(step) or (step.observation and step.observation.max_age_seconds) for step in reads
    )
    if_passed = "No data was older than allowed." if dated else "Nothing that it read said that it was old."
    return context.conclude(_stale_uses(reads, context), if_passed, needs_content=bool(reads), examined=dated)


def _stale_uses(reads: list[_ReadStep], context: CheckContext) -> Iterator[CheckResult]:
    """Data is used when an irreversible call starts and when the run answers, unless read again first."""
    held: dict[object, _DataAge] = {}
    by_expiry: list[_DataAge] = []
    for position, step in enumerate(reads):
        if isinstance(step, CallStep) and step.status != "not_run" and context.is_irreversible(step):
            while step.started_at and by_expiry and by_expiry[0].expires_at < step.started_at.timestamp():
                data = heapq.heappop(by_expiry)
                if held.get(key := _key(data.step, context)) is data:
                    del held[key]
                    use = f"when {name_of(step)} acted at {context.where(step)}"
                    reason = _reason(data, step.started_at.timestamp(), use, context)
                    yield CheckResult("fail", reason, [data.step, step])
        if step.status != "ok":
            continue
        if held:
            held.pop(_key(step, context), None)
        if isinstance(age := _data_age(step, position, context), _DataAge):
            held[_key(step, context)] = age
            heapq.heappush(by_expiry, age)
        elif age:
            yield CheckResult("unknown", f"{_subject(step, context)} {age}.", [step])
    yield from _stale_at_the_end(list(held.values()), context)


def _stale_at_the_end(held: list[_DataAge], context: CheckContext) -> Iterator[CheckResult]:
    run = context.trajectory
    for data in held:
        if data.expires_at < data.read_at:
            reason = _reason(data, data.read_at, "when it was read", context)
            yield CheckResult("fail", reason, [data.step])
        elif run.answer and run.ended_at and data.expires_at < run.ended_at.timestamp():
            reason = _reason(data, run.ended_at.timestamp(), "by the time of the answer", context)
            yield CheckResult("warn", reason, [data.step])


def _key(step: _ReadStep, context: CheckContext) -> object:
    """A cache's name does not say which entry was hit, so no hit replaces another."""
    return step.id if isinstance(step, CacheHitStep) else context.key(step)


def _data_age(step: _ReadStep, position: int, context: CheckContext) -> _DataAge | str | None:
    """The data's age, or why it cannot be judged, or `None` for a live call with no limit of its own."""
    as_of = _stated_date(step)
    own_limit = step.observation.max_age_seconds if step.observation else None
    limit = context.settings.max_data_age if own_limit is None else own_limit
    if as_of is None and isinstance(step, CacheHitStep):
        return None if limit is None else "does not say how old it is"
    if as_of is None and own_limit is None:
        return None
    if limit is None:
        return "is dated, but neither it nor the setting max_data_age says what age is allowed"
    if (read_at := step.ended_at or step.started_at) is None:
        return "was read at an unknown time"
    dated = (as_of or read_at).timestamp()
    return _DataAge(dated + limit, position, step, dated, read_at.timestamp())


def _stated_date(step: _ReadStep) -> datetime | None:
    observation = step.observation
    if observation is None or observation.as_of or not isinstance(observation.content, dict):
        return observation.as_of if observation else None
    if isinstance(age := observation.content.get("age_seconds"), int | float) and step.ended_at:
        with suppress(OverflowError, ValueError):
            return step.ended_at - timedelta(seconds=age)
    for field in _DATE_FIELDS:
        if isinstance(text := observation.content.get(field), str):
            with suppress(ValueError):
                moment = datetime.fromisoformat(text)
                return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    return None


def _subject(step: _ReadStep, context: CheckContext) -> str:
    name = f"the cache {step.name}" if isinstance(step, CacheHitStep) else name_of(step)
    return f"The data from {name} ({context.where(step)})"


def _reason(data: _DataAge, used_at: float, use: str, context: CheckContext) -> str:
    age, limit = _duration(used_at - data.as_of), _duration(data.expires_at - data.as_of)
    return f"{_subject(data.step, context)} was {age} old {use}; the limit is {limit}."


def _duration(seconds: float) -> str:
    for unit, size in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:,.0f} {unit}"
    return f"{seconds:.3g} seconds"
