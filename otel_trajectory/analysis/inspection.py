"""One run as the built-in checks see it: the views that several of them need, each worked out once."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Literal, NamedTuple

from otel_trajectory.model.trajectory import CallStep, DelegationStep, Step, Trajectory, Usage
from otel_trajectory.settings import Settings

_STEPS_NAMED = 4


class Finding(NamedTuple):
    """A verdict before it is given the names of its run and its check."""

    verdict: Literal["pass", "warn", "fail", "unknown"]
    reason: str
    steps: Sequence[Step] = ()


class Inspection:
    def __init__(self, trajectory: Trajectory, settings: Settings) -> None:
        self.trajectory = trajectory
        self.settings = settings
        self.steps = list(trajectory.walk())
        self.calls = [step for step in self.steps if isinstance(step, CallStep)]
        self.delegations = [step for step in self.calls if isinstance(step, DelegationStep)]

    @cached_property
    def _numbers(self) -> dict[str, str]:
        return {step.id: number for number, step in self.trajectory.numbered()}

    def where(self, *steps: Step) -> str:
        """`step 4`, or `steps 4, 6 and 7.1`, with the numbers that `show` prints."""
        noun = "step" if len(steps) == 1 else "steps"
        return f"{noun} {listed(self._numbers[step.id] for step in steps)}"


def listed(items: Iterable[str]) -> str:
    """`a, b and c`, with a count in place of all but the first few."""
    named = list(items)
    if len(named) > _STEPS_NAMED + 1:
        named[_STEPS_NAMED:] = [f"{len(named) - _STEPS_NAMED:,} more"]
    return " and ".join(filter(None, [", ".join(named[:-1]), *named[-1:]]))


def tokens_of(usage: Usage) -> int | None:
    known = [count for count in (usage.input_tokens, usage.output_tokens) if count is not None]
    return sum(known) if known else None
