"""The part of `stopped_well` that finds success claimed over a failure that was never put right."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal

from otel_trajectory.analysis.calls import (
    arguments_of,
    as_text,
    asked_together,
    name_of,
    result_of,
    unresolved_failures,
    with_next,
)
from otel_trajectory.analysis.grounding.arguments import identifiers_passed
from otel_trajectory.analysis.grounding.evidence import tokens_in
from otel_trajectory.analysis.inspection import Finding, Inspection, excerpt
from otel_trajectory.analysis.phrases import admits_trouble, any_of, name_words, stops_short_of_success
from otel_trajectory.model.trajectory import CallStep, ModelStep, Trajectory, UserStep

_EXIT_STATUS = any_of(r"(?:exit|return)[ _]?(?:code|status)\W{1,4}[1-9]")


def false_success(run: Trajectory, inspection: Inspection) -> Iterator[Finding]:
    if run.termination is None or run.termination.reason != "goal_achieved":
        return
    yield from _last_command_failed(run, inspection)
    if all(step.status != "failed" for step in run.steps) or (run.answer is None and inspection.lost_content):
        return
    unadmitted = run.steps[_last_admission(run) + 1 :]
    calls = [step for step in unadmitted if isinstance(step, CallStep)]
    named = set(tokens_in(run.answer or ""))
    unresolved = {call.id for call in (*unresolved_failures(calls), *_failed_on(named, calls))}
    findings = []
    later_call = later_act = None
    for call in reversed(calls):
        if call.status == "ok":
            later_call = later_call or call
            later_act = later_act or (call if inspection.acts(call) else None)
        elif call.id in unresolved:
            detour = later_act if inspection.acts(call) else later_call
            if verdict := _gravity(call, detour, named, inspection):
                reason = f"It claimed success, but {inspection.failure(call)} and it never said so."
                findings.append(Finding(verdict, reason, [call]))
    yield from reversed(findings)


def _last_command_failed(run: Trajectory, inspection: Inspection) -> Iterator[Finding]:
    """A tool that runs a command has worked even if the command did not. `grep` exits 1 with no complaint."""
    last = next((step for step in reversed(run.steps) if isinstance(step, CallStep)), None)
    if last is None or last.status != "ok" or not run.answer:
        return
    output = as_text(result_of(last))
    if _EXIT_STATUS.search(output) and inspection.acts(last) and not stops_short_of_success(run.answer):
        reason = (
            f"It claimed success, but its last command ({inspection.where(last)}) gave {excerpt(output)}."
        )
        yield Finding("fail" if admits_trouble(output) else "warn", reason, [last])


def _gravity(
    call: CallStep, detour: CallStep | None, named: set[str], inspection: Inspection
) -> Literal["fail", "warn"] | None:
    """A failure that the agent got round by other means is an unusual route, not a fault."""
    if detour is None:
        return "fail"
    if not inspection.acts(call):
        return "warn" if asked_together(detour, call) else None
    if inspection.is_irreversible(call):
        could_replace = inspection.is_irreversible(detour) and name_of(detour) != name_of(call)
        return "warn" if could_replace else "fail"
    return None if named.isdisjoint(name_words(name_of(call))) else "warn"


def _last_admission(run: Trajectory) -> int:
    """The position of the last message to the user that does not pass for a success, or -1."""
    if run.answer and stops_short_of_success(run.answer):
        return len(run.steps)
    admitted = -1
    for position, (step, following) in enumerate(with_next(run.steps)):
        ends_turn = isinstance(following, UserStep) if following else run.answer is None
        if isinstance(step, ModelStep) and ends_turn and stops_short_of_success(step.message or ""):
            admitted = position
    return admitted


def _failed_on(named: set[str], calls: list[CallStep]) -> list[CallStep]:
    """Failures on something that the answer names. The same tool working on something else mends nothing."""
    failed: dict[tuple[str, frozenset[str]], CallStep] = {}
    for call in calls:
        if (failed or call.status == "failed") and (targets := identifiers_passed(arguments_of(call))):
            if call.status == "failed" and targets <= named:
                failed[name_of(call), targets] = call
            elif call.status == "ok":
                failed.pop((name_of(call), targets), None)
    return list(failed.values())
