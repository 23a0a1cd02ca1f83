"""One run as the built-in checks see it: the views that several of them need, each worked out once."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Literal, NamedTuple

from otel_trajectory.analysis.calls import arguments_of, error_text, name_of, with_next
from otel_trajectory.analysis.grounding.sources import Claim, trace
from otel_trajectory.analysis.phrases import sounds_like_an_act
from otel_trajectory.model.json_values import canonical_arguments
from otel_trajectory.model.trajectory import (
    CallStep,
    DelegationStep,
    ModelStep,
    Step,
    ToolStep,
    Trajectory,
    Usage,
    UserStep,
)
from otel_trajectory.settings import Settings, is_irreversible

_ITEMS_NAMED = 4
_QUOTED = 80
_STEP_GAPS = ("missing_parent", "missing_sub_run", "unreadable", "spans_lost")
_SOURCE_GAPS = (*_STEP_GAPS, "cut_content", "content_shed", "withheld", "missing_history")


class CheckResult(NamedTuple):
    """A verdict before it is given the names of its run and its check."""

    verdict: Literal["pass", "warn", "fail", "unknown"]
    reason: str
    steps: Sequence[Step | None] = ()


class CheckContext:
    def __init__(self, trajectory: Trajectory, settings: Settings) -> None:
        self.trajectory = trajectory
        self.settings = settings
        self.steps = list(trajectory.walk())
        self.calls = [step for step in self.steps if isinstance(step, CallStep)]
        self.delegations = [step for step in self.calls if isinstance(step, DelegationStep)]
        self.runs = [trajectory, *(step.run for step in self.delegations)]
        declared = (tool.name for run in self.runs for tool in run.goal.tools if tool.irreversible)
        patterns = (*settings.irreversible_tools, *settings.approval_required)
        called = {call.action.name for call in self.calls if call.action}
        self._irreversible = {*declared, *(name for name in called if is_irreversible(name, patterns))}
        self._keys: dict[str, tuple[str, str]] = {}

    def is_irreversible(self, call: CallStep) -> bool:
        return call.action is not None and (
            call.action.irreversible or call.action.name in self._irreversible
        )

    def acts(self, call: CallStep) -> bool:
        """Whether the call changes or runs something, rather than looks something up."""
        return self.is_irreversible(call) or sounds_like_an_act(name_of(call))

    def key(self, call: CallStep) -> tuple[str, str]:
        """Equal for calls to one tool with the same arguments."""
        if call.id not in self._keys:
            self._keys[call.id] = name_of(call), canonical_arguments(arguments_of(call))
        return self._keys[call.id]

    @cached_property
    def claims(self) -> list[Claim]:
        return trace(self.trajectory, self.is_irreversible)

    def _gap(self, *kinds: str) -> str | None:
        return next((gap.message for gap in self.trajectory.gaps if gap.kind in kinds), None)

    @cached_property
    def lost_steps(self) -> str | None:
        """A sentence that says why some steps may be missing, if any may be."""
        return self._gap(*_STEP_GAPS)

    @cached_property
    def lost_sources(self) -> str | None:
        """A sentence that says what the agent was told or saw that is not here, if anything."""
        if self.trajectory.sampled_out:
            return "The run was sampled out, so its content is gone."
        tools = (call for call in self.calls if isinstance(call, ToolStep) and call.status == "ok")
        blank = [call for call in tools if call.observation is None]
        if self.trajectory.goal.task is None:
            return self._gap("no_content") or "The task was not recorded."
        return f"No result was recorded for {self.where(*blank)}." if blank else self._gap(*_SOURCE_GAPS)

    @cached_property
    def lost_content(self) -> str | None:
        """As `lost_sources`, and also for what the agent said to the user."""
        if self.lost_sources:
            return self.lost_sources
        run = self.trajectory
        blank = {
            step for gap in run.gaps if gap.kind in ("no_content", "dropped_attributes") for step in gap.steps
        }
        for step, following in with_next(run.steps) if blank else ():
            ends_turn = isinstance(following, UserStep) if following else run.answer is None
            if ends_turn and step.id in blank and isinstance(step, ModelStep) and not step.message:
                return f"What it said at {self.where(step)} was not recorded."
        return None

    def conclude(
        self, findings: Iterable[CheckResult], otherwise: str, *, needs_content: bool = True
    ) -> CheckResult:
        """The gravest findings as one. With none, a pass, unless evidence is missing or still to come."""
        found = list(findings)
        for verdict in ("fail", "warn", "unknown"):
            if grave := [finding for finding in found if finding.verdict == verdict]:
                reasons = list(dict.fromkeys(finding.reason for finding in grave))
                if len(reasons) > 3:
                    reasons[2:] = [f"There are {len(reasons) - 2:,} more findings."]
                steps = [step for finding in grave for step in finding.steps]
                return CheckResult(grave[0].verdict, " ".join(reasons), steps)
        if self.trajectory.termination is None:
            return CheckResult("unknown", "The run is still going.")
        missing = self.lost_content if needs_content else self.lost_steps
        return CheckResult("unknown", missing) if missing else CheckResult("pass", otherwise)

    @cached_property
    def _numbers(self) -> dict[str, str]:
        return {step.id: number for number, step in self.trajectory.numbered()}

    def where(self, *steps: Step) -> str:
        """`step 4`, or `steps 4, 6 and 7.1`, with the numbers that `show` prints."""
        noun = "step" if len(steps) == 1 else "steps"
        return f"{noun} {listed(self._numbers[step.id] for step in steps)}"

    def failure(self, call: CallStep) -> str:
        """`refund failed at step 4 (card declined)`."""
        return f"{name_of(call)} failed at {self.where(call)} ({error_excerpt(call)})"


def error_excerpt(step: Step) -> str:
    return excerpt(error_text(step)) or (step.error and step.error.type) or "no message"


def listed(items: Iterable[str]) -> str:
    """`a, b and c`, with a count in place of all but the first few."""
    named = list(items)
    if len(named) > _ITEMS_NAMED + 1:
        named[_ITEMS_NAMED:] = [f"{len(named) - _ITEMS_NAMED:,} more"]
    return " and ".join(filter(None, [", ".join(named[:-1]), *named[-1:]]))


def excerpt(text: str) -> str:
    """The opening of a text, on one line, short enough for a sentence."""
    line = " ".join(text[: 4 * _QUOTED].split())
    return line if len(line) <= _QUOTED else line[: _QUOTED - 1] + "…"


def tokens_of(usage: Usage) -> int | None:
    known = [count for count in (usage.input_tokens, usage.output_tokens) if count is not None]
    return sum(known) if known else None
