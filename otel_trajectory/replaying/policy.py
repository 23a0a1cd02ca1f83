"""The options of a replay, and the one policy that they come to for each tool."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, Literal

from pydantic import BaseModel

from otel_trajectory.analysis.calls import name_of, runs_in
from otel_trajectory.model.trajectory import CallStep, DelegationStep, Error, Trajectory
from otel_trajectory.replaying.models.exchanges import Exchange

OnMiss = Literal["stop", "error"] | Callable[[str, dict[str, Any]], Any]


class CallPattern(BaseModel, extra="forbid"):
    """The calls of a tool that have at least these arguments."""

    tool: str
    arguments: dict[str, Any] = {}


class Stub(CallPattern):
    """What such calls give, in place of anything recorded."""

    result: Any = None
    error: Error | None = None


@dataclass(frozen=True)
class ReplayOptions:
    """The options of `replay`, with tools by name and overrides by step id."""

    on_miss: OnMiss
    live: frozenset[str]
    enter: frozenset[str]
    ignore: frozenset[str]
    overrides: Mapping[str, Any]
    replies: list[Exchange] | None
    """`None` if the model is live throughout."""
    is_fork: bool
    model: str | None
    stubs: Sequence[Stub] = ()
    keeps_exchanges: bool = False


@dataclass(frozen=True)
class ToolPolicy:
    always_runs: bool
    on_miss: OnMiss | Literal["run"]
    may_be_unwrapped: bool
    """The user knows that a replay may be unable to hold it back."""


class ToolPolicies:
    """The policy of each tool, by its name."""

    def __init__(self, recorded: Trajectory, options: ReplayOptions) -> None:
        self._options = options
        self.of = functools.cache(self._policy_of)
        calls = [step for step in recorded.walk() if isinstance(step, CallStep) and step.action]
        offered = (tool.name for run in runs_in(recorded) for tool in run.goal.tools if tool.irreversible)
        self.irreversible = {*offered, *(name_of(s) for s in calls if s.action and s.action.irreversible)}
        """As the recording knows them, perhaps from a setting that this process lacks."""
        self.handoffs = {name_of(step) for step in calls if isinstance(step, DelegationStep) and step.handoff}

    def _policy_of(self, name: str, irreversible: bool = False) -> ToolPolicy:
        options = self._options
        is_named = name in options.live or name in options.enter
        is_covered = not (irreversible or name in self.irreversible) and _is_among(name, options.live)
        return ToolPolicy(
            always_runs=name in options.enter,
            on_miss="run" if is_named or is_covered else options.on_miss,
            may_be_unwrapped=is_named or _is_among(name, options.ignore),
        )


def _is_among(name: str, patterns: Collection[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)
