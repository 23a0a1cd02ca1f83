"""`stale_data`: sound steps on an observation or a cache entry that was older than allowed."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import NamedTuple

from otel_trajectory.analysis.calls import name_of
from otel_trajectory.analysis.inspection import Finding, Inspection
from otel_trajectory.model.trajectory import CacheHitStep, CallStep, Step


class _Reading(NamedTuple):
    step: Step
    name: str
    as_of: datetime
    allowed: float

    def is_stale_at(self, moment: datetime | None) -> bool:
        return moment is not None and (moment - self.as_of).total_seconds() > self.allowed

    def sentence(self, moment: datetime, use: str, inspection: Inspection) -> str:
        age, allowed = _span((moment - self.as_of).total_seconds()), _span(self.allowed)
        place = inspection.where(self.step)
        return f"The data from {self.name} ({place}) was {age} old {use}; the limit is {allowed}."


def stale_data(inspection: Inspection) -> Finding:
    observed = [step for step in inspection.steps if isinstance(step, CallStep | CacheHitStep)]
    dated = any(step.observation and step.observation.as_of for step in observed)
    sound = "No data was older than allowed." if dated else "Nothing that it read said that it was old."
    return inspection.conclude(_stale_uses(inspection), sound, needs_content=bool(observed))


def _stale_uses(inspection: Inspection) -> Iterator[Finding]:
    """Data is used when an irreversible call starts and when the run answers, unless read again first."""
    held: dict[object, _Reading] = {}
    for step in inspection.steps:
        if (
            isinstance(step, CallStep)
            and held
            and step.status != "not_run"
            and inspection.is_irreversible(step)
        ):
            for key, reading in list(held.items()):
                if step.started_at and reading.is_stale_at(step.started_at):
                    use = f"when {name_of(step)} acted at {inspection.where(step)}"
                    yield Finding(
                        "fail", reading.sentence(step.started_at, use, inspection), [reading.step, step]
                    )
                    del held[key]
        if isinstance(step, CallStep | CacheHitStep) and step.status == "ok":
            yield from _read(step, held, inspection)
    end = inspection.trajectory.ended_at
    for reading in held.values():
        if (read_at := _time_of(reading.step)) and reading.is_stale_at(read_at):
            yield Finding("fail", reading.sentence(read_at, "when it was read", inspection), [reading.step])
        elif end and inspection.trajectory.answer and reading.is_stale_at(end):
            yield Finding(
                "warn", reading.sentence(end, "by the time of the answer", inspection), [reading.step]
            )


def _read(
    step: CallStep | CacheHitStep, held: dict[object, _Reading], inspection: Inspection
) -> Iterator[Finding]:
    observation = step.observation
    as_of, own_limit = (observation.as_of, observation.max_age_seconds) if observation else (None, None)
    if isinstance(step, CacheHitStep):
        name, key = f"the cache {step.name}", object()
    elif held or as_of or own_limit is not None:
        name, key = name_of(step), inspection.key(step)
    else:
        return
    held.pop(key, None)
    limit = own_limit if own_limit is not None else inspection.settings.max_data_age
    read_at = _time_of(step)
    place = f"The data from {name} ({inspection.where(step)})"
    if as_of is None and isinstance(step, CacheHitStep):
        if limit is not None:
            yield Finding("unknown", f"{place} does not say how old it is.", [step])
    elif as_of is not None and limit is None:
        yield Finding(
            "unknown", f"{place} is dated, but neither it nor max_data_age says what age is allowed.", [step]
        )
    elif limit is not None and (as_of or own_limit is not None):
        if read_at is None:
            yield Finding("unknown", f"{place} was read at an unknown time.", [step])
        else:
            held[key] = _Reading(step, name, as_of or read_at, limit)


def _time_of(step: Step) -> datetime | None:
    return step.ended_at or step.started_at


def _span(seconds: float) -> str:
    for unit, size in (
        ("days", timedelta(days=1)),
        ("hours", timedelta(hours=1)),
        ("minutes", timedelta(minutes=1)),
    ):
        if seconds >= 2 * size.total_seconds():
            return f"{seconds / size.total_seconds():,.0f} {unit}"
    return f"{seconds:.3g} seconds"
