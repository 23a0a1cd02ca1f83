"""The input and the result of a built-in check, and the helpers that several checks share."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cached_property
from itertools import dropwhile
from typing import Literal, NamedTuple

from otel_trajectory.analysis.calls import (
    arguments_of,
    error_text,
    error_type_and_text,
    name_of,
    turn_ending_replies,
    unresolved_failures,
)
from otel_trajectory.analysis.grounding.claims import find_claims
from otel_trajectory.analysis.grounding.support import Claim
from otel_trajectory.analysis.phrases import is_absence, is_readable, sounds_like_an_act
from otel_trajectory.model.json_values import call_key
from otel_trajectory.model.trajectory import CallStep, DelegationStep, Step, Trajectory, Usage
from otel_trajectory.settings import Settings, is_irreversible

VerdictWord = Literal["pass", "warn", "fail", "unknown"]

_MAX_LISTED = 4
_MAX_EXCERPT_LENGTH = 80
_STEP_GAPS = (
    "missing_parent",
    "missing_sub_run",
    "unreadable",
    "spans_lost",
    "incomplete_trace",
    "tool_outside_run",
)
_SOURCE_GAPS = (*_STEP_GAPS, "cut_content", "content_shed", "withheld", "missing_history")


class CheckResult(NamedTuple):
    """A verdict without the names of its run and its check. A check may merge several with `conclude`."""

    verdict: VerdictWord
    reason: str
    steps: Sequence[Step | None] = ()
    faults: Sequence[Hashable] = ()
    """Keys for what it reports, such as a failed call's id, which other checks that see the same also use."""
    parts: Sequence[CheckResult] = ()
    """The results that were merged into this one."""
    examined: bool = True


class CheckContext:
    """One run with its sub-runs, and the views of it that several checks need, each computed once."""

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
        self._keys: dict[str, str] = {}

    def is_irreversible(self, call: CallStep) -> bool:
        return call.action is not None and (
            call.action.irreversible or call.action.name in self._irreversible
        )

    def has_effect(self, call: CallStep) -> bool:
        """Whether the call changes or runs something, rather than looks something up."""
        return self.is_irreversible(call) or sounds_like_an_act(name_of(call))

    def key(self, call: CallStep) -> str:
        """The call's `call_key`, which is equal for calls to one tool with the same arguments."""
        if call.id not in self._keys:
            self._keys[call.id] = call_key(name_of(call), arguments_of(call))
        return self._keys[call.id]

    @cached_property
    def claims(self) -> list[Claim]:
        return find_claims(self.trajectory, self.is_irreversible)

    def _gap(self, *kinds: str) -> str | None:
        return next((gap.message for gap in self.trajectory.gaps if gap.kind in kinds), None)

    @cached_property
    def missing_steps(self) -> str | None:
        """A sentence that says why steps may be missing, or `None`."""
        return self._gap(*_STEP_GAPS)

    @cached_property
    def missing_sources(self) -> str | None:
        """A sentence that says which of the agent's inputs were not recorded, or `None`."""
        if self.trajectory.sampled_out:
            return "The run was sampled out, so its content is gone."
        tools = (call for call in self.calls if call.kind == "tool" and call.status == "ok")
        blank = [call for call in tools if call.observation is None]
        if self.trajectory.goal.task is None:
            return self._gap("no_content") or "The task was not recorded."
        return f"No result was recorded for {self.where(*blank)}." if blank else self._gap(*_SOURCE_GAPS)

    @cached_property
    def missing_content(self) -> str | None:
        """As `missing_sources`, and also for the agent's messages to the user."""
        if self.missing_sources:
            return self.missing_sources
        gaps = (gap for gap in self.trajectory.gaps if gap.kind in ("no_content", "dropped_attributes"))
        blank = {step_id for gap in gaps for step_id in gap.steps}
        for _, step in turn_ending_replies(self.trajectory) if blank else ():
            if step.id in blank and not step.message:
                return f"What it said at {self.where(step)} was not recorded."
        return None

    def can_read(self, text: str) -> bool:
        return is_readable(text, self.trajectory.goal.task)

    def if_readable(self, text: str, result: CheckResult) -> CheckResult:
        """The result, which rests on what the text does not say, or `unknown` if that cannot be told."""
        if self.can_read(text):
            return result
        reason = (
            "A call failed, and whether it said so cannot be told: the rules read only English and Chinese."
        )
        return CheckResult("unknown", reason, result.steps)

    def conclude(
        self,
        results: Iterable[CheckResult],
        if_passed: str,
        *,
        needs_content: bool = True,
        examined: bool = True,
    ) -> CheckResult:
        """The worst results merged into one. With none, a pass, unless evidence is missing or to come."""
        found = list(results)
        for verdict in ("fail", "warn", "unknown") if found else ():
            if worst := [result for result in found if result.verdict == verdict]:
                steps = [step for result in worst for step in result.steps]
                return CheckResult(worst[0].verdict, joined_reasons(worst), steps, parts=worst)
        if self.trajectory.termination is None:
            return CheckResult("unknown", "The run is still going.")
        missing = self.missing_content if needs_content else self.missing_steps
        return (
            CheckResult("unknown", missing) if missing else CheckResult("pass", if_passed, examined=examined)
        )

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


def outages_in(run: Trajectory, key: Callable[[CallStep], Hashable] = name_of) -> list[CallStep]:
    """The run's unresolved failures, without those that only say "not found"."""
    return [call for call in unresolved_failures(run.steps, key) if not is_absence(error_type_and_text(call))]


def any_call_worked_after(calls: Iterable[CallStep], failure: Step) -> bool:
    return any(call.status == "ok" for call in dropwhile(lambda call: call is not failure, calls))


def joined_reasons(results: Iterable[CheckResult]) -> str:
    """Their sentences, with a count in place of all but the first few."""
    reasons = list(dict.fromkeys(result.reason for result in results))
    if len(reasons) > 3:
        reasons[2:] = [f"There are {len(reasons) - 2:,} more findings."]
    return " ".join(reasons)


def error_excerpt(step: Step) -> str:
    return excerpt(error_text(step)) or (step.error and step.error.type) or "no message"


def listed(items: Iterable[str]) -> str:
    """`a, b and c`, with a count in place of all but the first few."""
    named = list(items)
    if len(named) > _MAX_LISTED + 1:
        named[_MAX_LISTED:] = [f"{len(named) - _MAX_LISTED:,} more"]
    return " and ".join(filter(None, [", ".join(named[:-1]), *named[-1:]]))


def excerpt(text: str) -> str:
    """The opening of a text, on one line, short enough for a sentence."""
    line = " ".join(text[: 4 * _MAX_EXCERPT_LENGTH].split())
    return line if len(line) <= _MAX_EXCERPT_LENGTH else line[: _MAX_EXCERPT_LENGTH - 1] + "…"


def tokens_of(usage: Usage) -> int | None:
    """Input and output tokens together, or `None` if neither is known."""
    known = [count for count in (usage.input_tokens, usage.output_tokens) if count is not None]
    return sum(known) if known else None
