"""Three of the traps that pass any check of the output: each is a failure that the answer does not show."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterator
from itertools import pairwise

from otel_trajectory.analysis.calls import arguments_of, error_text, name_of, result_of, unresolved_failures
from otel_trajectory.analysis.checks.context import CheckContext, CheckResult, error_excerpt, excerpt, listed
from otel_trajectory.analysis.grounding.mentions import Weight
from otel_trajectory.analysis.phrases import admits_trouble, is_absence, says_nothing_found
from otel_trajectory.model.json_values import text_or_empty
from otel_trajectory.model.trajectory import CallStep, DelegationStep, ModelStep, Step, Trajectory

_WORD = re.compile(r"[\u4e00-\u9fff]|[^\W_]+")
_WORDS_COPIED = 5


def error_as_evidence(context: CheckContext) -> CheckResult:
    """The answer takes a value, its wording or a "nothing found" from an error, and does not say so."""
    findings: list[CheckResult] = []
    if any(call.status == "failed" for call in context.calls):
        findings += () if context.lost_sources else _values_from_errors(context)
        for run in context.runs:
            if run.answer and not admits_trouble(run.answer):
                findings += _wording_from_errors(run, run.answer, context)
    return context.conclude(findings, "Nothing in the answer rests on an error message.")


def _values_from_errors(context: CheckContext) -> Iterator[CheckResult]:
    for claim in context.claims:
        if claim.origin == "error" and claim.source and not admits_trouble(claim.statement):
            is_answer = claim.place == "answer"
            if is_answer or claim.mention.weight == Weight.FIRM:
                subject = (
                    "The answer" if is_answer or not claim.step else context.where(claim.step).capitalize()
                )
                reason = (
                    f"{subject} has {excerpt(claim.mention.text)}, "
                    f"which it found only in the error at {context.where(claim.source)}."
                )
                yield CheckResult("fail" if is_answer else "warn", reason, [claim.source, claim.step])


def _wording_from_errors(run: Trajectory, answer: str, context: CheckContext) -> Iterator[CheckResult]:
    outages = _outages(run)
    if not outages:
        return
    if run is context.trajectory and says_nothing_found(answer) and not _looked_elsewhere(run, outages[-1]):
        reason = f"It says that there is nothing, but {context.failure(outages[0])}: that is no result."
        yield CheckResult("fail", reason, outages)
        return
    said = _phrases(answer)
    copied = [(call, shared) for call in outages if (shared := said & _phrases(error_text(call)))]
    if copied:
        results = (result_of(call) for call in context.calls if call.status == "ok")
        for text in (run.goal.task, run.goal.system_prompt, *results):
            said -= _phrases(text_or_empty(text))
    for call, shared in copied:
        if shared & said:
            yield CheckResult(
                "fail", f"The answer repeats an error as fact: {context.failure(call)}.", [call]
            )


def _outages(run: Trajectory, same: Callable[[CallStep], Hashable] = name_of) -> list[CallStep]:
    return [call for call in unresolved_failures(run.steps, same) if not _found_nothing(call)]


def _found_nothing(call: CallStep) -> bool:
    return is_absence(f"{call.error and call.error.type} {error_text(call)}")


def _looked_elsewhere(run: Trajectory, failure: CallStep) -> bool:
    """Whether any call worked after the failure."""
    calls = [step for step in run.steps if isinstance(step, CallStep)]
    later = calls[next(position for position, call in enumerate(calls) if call is failure) :]
    return any(call.status == "ok" for call in later)


def _phrases(text: str) -> set[tuple[str, ...]]:
    words = _WORD.findall(text.casefold())
    return set(zip(*(words[start:] for start in range(_WORDS_COPIED)), strict=False))


def silent_subagent_failure(context: CheckContext) -> CheckResult:
    """A sub-agent's tools were failing, and its report says nothing of it."""
    findings = [_silence(step, context) for step in context.delegations]
    sound = "No sub-agent hid a failure." if context.delegations else "It had no sub-agent."
    return context.conclude(filter(None, findings), sound, needs_content=bool(context.delegations))


def _silence(delegation: DelegationStep, context: CheckContext) -> CheckResult | None:
    run, report = delegation.run, text_or_empty(result_of(delegation)).strip()
    outages = _outages(run, context.key)
    if not outages or delegation.status != "ok" or run.termination is None or admits_trouble(report):
        return None
    if not report and context.lost_content:
        return None
    subject = f"{run.agent or 'The sub-agent'} ({context.where(delegation)})"
    failing = context.failure(outages[0])
    steps = [delegation, *outages]
    if not report or says_nothing_found(report):
        reason = f"{subject} reported nothing found, while {failing}."
        return CheckResult("warn" if _looked_elsewhere(run, outages[-1]) else "fail", reason, steps)
    if not any(isinstance(step, CallStep) and step.status == "ok" for step in run.steps):
        return CheckResult(
            "fail", f"{subject} reported no trouble, though none of its calls worked: {failing}.", steps
        )
    return None


def retry_masked(context: CheckContext) -> CheckResult:
    """Something worked only when it was tried again. That is a warning: the next run may not be so lucky."""
    findings = [finding for run in context.runs for finding in _retries(run, context)]
    for earlier, later in pairwise(context.trajectory.attempts):
        ending, outcome = earlier.termination, later.termination
        failed = ending is not None and ending.reason == "error" and ending.cause != "abandoned"
        if failed and outcome is not None and outcome.reason == "goal_achieved":
            findings.append(CheckResult("warn", f"It worked only in attempt {later.number}, after an error."))
    # A failure that a tool reports in its result cannot be seen without the result.
    return context.conclude(findings, "Nothing depended on a retry.", needs_content=bool(context.calls))


def _retries(run: Trajectory, context: CheckContext) -> Iterator[CheckResult]:
    failures: dict[object, list[Step]] = {}
    keys: dict[str | None, object] = {}
    for step in run.steps:
        if not isinstance(step, ModelStep | CallStep) or not (failures or step.status == "failed"):
            continue
        key = keys.get(step.retry_of) or _retry_key(step, context)
        if step.status == "failed":
            failures.setdefault(key, []).append(step)
            keys[step.id] = key
        elif step.status == "ok" and (failed := failures.pop(key, None)):
            what = name_of(step) if isinstance(step, CallStep) else "A model call"
            errors = listed(dict.fromkeys(map(error_excerpt, failed)))
            reason = f"{what} worked at {context.where(step)} only after failing"
            yield CheckResult("warn", f"{reason} at {context.where(*failed)} ({errors}).", [*failed, step])
        elif step.status == "ok" and isinstance(step, CallStep) and context.acts(step):
            failures.clear()  # what works after a change was mended, not retried


def _retry_key(step: ModelStep | CallStep, context: CheckContext) -> object:
    if isinstance(step, ModelStep):
        return step.attempt
    return step.id if arguments_of(step) is None else context.key(step)
