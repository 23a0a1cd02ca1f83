"""`grounded`: each value that the agent stated, or passed to an irreversible tool, has a source."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Literal

from otel_trajectory.analysis.calls import calls_of, name_of, stop_reason
from otel_trajectory.analysis.checks.context import CheckContext, CheckResult, excerpt, listed
from otel_trajectory.analysis.grounding.claims import Claim
from otel_trajectory.analysis.grounding.mentions import Severity
from otel_trajectory.analysis.phrases import admits_trouble
from otel_trajectory.model.trajectory import CallStep, ModelStep


def grounded(context: CheckContext) -> CheckResult:
    results = [*unsupported_claims(context, context.claims), *_answer_without_tools(context)]
    run = context.trajectory
    spoke = run.answer or any(isinstance(step, ModelStep) and step.message for step in context.steps)
    if not spoke and stop_reason(run) == "goal_achieved":
        results.append(CheckResult("unknown", context.missing_content or "No answer was recorded."))
    traced = {claim.mention.text for claim in context.claims if claim.mention.severity > Severity.INFO}
    if_passed = f"Every specific that it stated has a source ({len(traced):,} traced)."
    result = context.conclude(results, if_passed if traced else "It stated no specifics.")
    if result.verdict == "pass":
        return result._replace(steps=[claim.source for claim in context.claims])
    return result


def unsupported_claims(context: CheckContext, claims: Iterable[Claim]) -> Iterator[CheckResult]:
    """One result for all the claims that fail, one for all that warn, and one for each that is unchecked."""
    by_verdict: dict[Literal["fail", "warn"], dict[str, Claim]] = {"fail": {}, "warn": {}}
    for claim in claims:
        if claim.support == "unchecked" and _verdict_for(claim):
            why = "its source may be cut or redacted, or the run has too much text to search"
            reason = f"{_located(claim, context)} cannot be checked: {why}."
            yield CheckResult("unknown", reason, [claim.step])
        elif claim.support in ("none", "error", "coincidence") and (verdict := _verdict_for(claim)):
            by_verdict[verdict].setdefault(claim.mention.text, claim)
    for verdict, by_text in by_verdict.items():
        if not (found := list(by_text.values())):
            continue
        steps = [claim.step for claim in found]
        values = listed(_located(claim, context) for claim in found)
        if context.missing_sources:
            reason = f"The source of {values} cannot be told. {context.missing_sources}"
            yield CheckResult("unknown", reason, steps)
        else:
            yield CheckResult(verdict, _reason(found, values), steps)


def _verdict_for(claim: Claim) -> Literal["fail", "warn"] | None:
    """The verdict for a claim with no good source: its severity, adjusted for how it was used."""
    severity = claim.mention.severity
    if claim.support == "error":
        if claim.stated_in != "argument" and admits_trouble(claim.statement):
            return None  # it is passing the error on
        if claim.stated_in == "message":
            severity = min(severity, Severity.WARN)
    rejected = claim.stated_in == "argument" and claim.step is not None and claim.step.status == "failed"
    if claim.support == "coincidence" or rejected:
        severity = min(severity, Severity.WARN)
    elif _is_a_guess(claim):
        severity = Severity.FAIL
    return "fail" if severity == Severity.FAIL else "warn" if severity == Severity.WARN else None


def _is_a_guess(claim: Claim) -> bool:
    """In an answer given with nothing from any tool, even a small number cannot have been counted."""
    is_number_in_answer = claim.stated_in == "answer" and claim.mention.kind in ("number", "percentage")
    return claim.before_any_result and is_number_in_answer and not admits_trouble(claim.statement)


def _located(claim: Claim, context: CheckContext) -> str:
    """The mention and its place, as in `$49.50 (in the answer)`."""
    text = excerpt(claim.mention.text)
    if claim.step is None or (claim.stated_in == "answer" and claim.run is context.trajectory):
        return f"{text} (in the answer)"
    if claim.stated_in == "argument" and isinstance(claim.step, CallStep):
        return f"{text} (passed to {name_of(claim.step)} at {context.where(claim.step)})"
    return f"{text} ({context.where(claim.step)})"


def _reason(claims: list[Claim], values: str) -> str:
    if all(claim.support == "coincidence" for claim in claims):
        return f"Arithmetic on what it saw can give {values}, but gives many other numbers too."
    if all(claim.support == "error" for claim in claims):
        return f"Only a failed call gave {values}."
    answered = {id(claim.run): claim.run for claim in claims if claim.stated_in == "answer"}
    if any(run.goal.tools and not calls_of(run) for run in answered.values()):
        return f"A guess: it used none of its tools, and nothing that it was told gives {values}."
    return f"Nothing that it was told or observed gives {values}."


def _answer_without_tools(context: CheckContext) -> Iterator[CheckResult]:
    """Warn of an answer such as `Order A-17 has shipped`, given without calling any of the tools."""
    run = context.trajectory
    alone = not run.goal.history and all(isinstance(step, ModelStep) for step in run.steps)
    if not (alone and run.goal.tools and run.answer) or context.missing_content:
        return
    if any(mark in run.answer for mark in "?？") or admits_trouble(run.answer):
        return
    for claim in context.claims:
        is_named = claim.stated_in == "answer" and claim.mention.kind == "identifier"
        if is_named and claim.mention.text not in (run.goal.system_prompt or ""):
            reason = f"It answered about {excerpt(claim.mention.text)} without using any of its tools."
            yield CheckResult("warn", reason, [claim.step])
            return
