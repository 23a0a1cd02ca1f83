"""`grounded`: what the agent stated, or passed to an irreversible tool, came from somewhere."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Literal

from otel_trajectory.analysis.calls import name_of
from otel_trajectory.analysis.checks.context import CheckContext, CheckResult, excerpt, listed
from otel_trajectory.analysis.grounding.mentions import Weight
from otel_trajectory.analysis.grounding.sources import Claim
from otel_trajectory.analysis.phrases import admits_trouble
from otel_trajectory.model.trajectory import CallStep, ModelStep, Trajectory


def grounded(context: CheckContext) -> CheckResult:
    findings = [*unsourced(context, context.claims), *_unaided_answer(context)]
    run = context.trajectory
    spoke = run.answer or any(isinstance(step, ModelStep) and step.message for step in context.steps)
    if not spoke and run.termination and run.termination.reason == "goal_achieved":
        findings.append(CheckResult("unknown", context.lost_content or "No answer was recorded."))
    traced = {claim.mention.text for claim in context.claims if claim.mention.weight > Weight.SLIGHT}
    sound = f"Every specific that it stated has a source ({len(traced):,} traced)."
    finding = context.conclude(findings, sound if traced else "It stated no specifics.")
    if finding.verdict == "pass":
        return finding._replace(steps=[claim.source for claim in context.claims])
    return finding


def unsourced(context: CheckContext, claims: Iterable[Claim]) -> Iterator[CheckResult]:
    """One finding for all of `claims` that fail, and one for all that deserve a warning."""
    faults: dict[Literal["fail", "warn"], dict[str, Claim]] = {"fail": {}, "warn": {}}
    for claim in claims:
        if claim.origin == "unchecked" and _gravity(claim):
            reason = "its source may be cut or redacted, or the run has too much text to search"
            yield CheckResult(
                "unknown", f"{_located(claim, context)} cannot be checked: {reason}.", [claim.step]
            )
        elif claim.origin in ("none", "error", "coincidence") and (verdict := _gravity(claim)):
            faults[verdict].setdefault(claim.mention.text, claim)
    for verdict, by_text in faults.items():
        if not (found := list(by_text.values())):
            continue
        steps = [claim.step for claim in found]
        values = listed(_located(claim, context) for claim in found)
        if context.lost_sources:
            yield CheckResult(
                "unknown", f"The source of {values} cannot be told. {context.lost_sources}", steps
            )
        else:
            yield CheckResult(verdict, _sentence(found, values), steps)


def _gravity(claim: Claim) -> Literal["fail", "warn"] | None:
    weight = claim.mention.weight
    if claim.origin == "error":
        if claim.place != "argument" and admits_trouble(claim.statement):
            return None  # it is passing the error on
        if claim.place == "message":
            weight = min(weight, Weight.DOUBTFUL)
    rejected = claim.place == "argument" and claim.step is not None and claim.step.status == "failed"
    if claim.origin == "coincidence" or rejected:
        weight = min(weight, Weight.DOUBTFUL)
    elif _is_a_guess(claim):
        weight = Weight.FIRM
    return "fail" if weight == Weight.FIRM else "warn" if weight == Weight.DOUBTFUL else None


def _is_a_guess(claim: Claim) -> bool:
    """In an answer given with nothing from any tool, even a small number cannot have been counted."""
    is_figure = claim.mention.kind in ("number", "percentage")
    return claim.blind and claim.place == "answer" and is_figure and not admits_trouble(claim.statement)


def _located(claim: Claim, context: CheckContext) -> str:
    text = excerpt(claim.mention.text)
    if claim.step is None or (claim.place == "answer" and claim.run is context.trajectory):
        return f"{text} (in the answer)"
    if claim.place == "argument" and isinstance(claim.step, CallStep):
        return f"{text} (passed to {name_of(claim.step)} at {context.where(claim.step)})"
    return f"{text} ({context.where(claim.step)})"


def _sentence(claims: list[Claim], values: str) -> str:
    if all(claim.origin == "coincidence" for claim in claims):
        return f"Arithmetic on what it saw can give {values}, but gives many other numbers too."
    if all(claim.origin == "error" for claim in claims):
        return f"Only a failed call gave {values}."
    if any(claim.place == "answer" and _left_tools_unused(claim.run) for claim in claims):
        return f"A guess: it used none of its tools, and nothing that it was told gives {values}."
    return f"Nothing that it was told or observed gives {values}."


def _left_tools_unused(run: Trajectory) -> bool:
    return bool(run.goal.tools) and not any(isinstance(step, CallStep) for step in run.steps)


def _unaided_answer(context: CheckContext) -> Iterator[CheckResult]:
    """`Order A-17 has shipped` has no specific but the user's own, and is a guess all the same."""
    run = context.trajectory
    alone = not run.goal.history and all(isinstance(step, ModelStep) for step in run.steps)
    if not (alone and run.goal.tools and run.answer) or context.lost_content:
        return
    if any(mark in run.answer for mark in "?？") or admits_trouble(run.answer):
        return
    for claim in context.claims:
        is_named = claim.place == "answer" and claim.mention.kind == "identifier"
        if is_named and claim.mention.text not in (run.goal.system_prompt or ""):
            reason = f"It answered about {excerpt(claim.mention.text)} without using any of its tools."
            yield CheckResult("warn", reason, [claim.step])
            return
