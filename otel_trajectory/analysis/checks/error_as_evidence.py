"""`error_as_evidence`: the answer does not pass off an error's values or wording as a result."""

from __future__ import annotations

import re
from collections.abc import Iterator

from otel_trajectory.analysis.calls import error_text, result_of
from otel_trajectory.analysis.checks.context import (
    CheckContext,
    CheckResult,
    any_call_worked_after,
    excerpt,
    outages_in,
)
from otel_trajectory.analysis.grounding.mentions import Severity
from otel_trajectory.analysis.phrases import admits_trouble, says_nothing_found
from otel_trajectory.model.json_values import text_or_empty
from otel_trajectory.model.trajectory import Trajectory

_WORD = re.compile(r"[\u4e00-\u9fff]|[^\W_]+")
_MIN_WORDS_COPIED = 5


def error_as_evidence(context: CheckContext) -> CheckResult:
    results: list[CheckResult] = []
    if any(call.status == "failed" for call in context.calls):
        results += () if context.missing_sources else _values_from_errors(context)
        for run in context.runs:
            if run.answer and not admits_trouble(run.answer):
                results += _wording_from_errors(run, run.answer, context)
    return context.conclude(results, "Nothing in the answer rests on an error message.")


def _values_from_errors(context: CheckContext) -> Iterator[CheckResult]:
    for claim in context.claims:
        if claim.support != "error" or not claim.source or admits_trouble(claim.statement):
            continue
        is_answer = claim.stated_in == "answer"
        if is_answer or claim.mention.severity == Severity.FAIL:
            subject = "The answer" if is_answer or not claim.step else context.where(claim.step).capitalize()
            found = f"which it found only in the error at {context.where(claim.source)}"
            reason = f"{subject} has {excerpt(claim.mention.text)}, {found}."
            yield CheckResult("fail" if is_answer else "warn", reason, [claim.source, claim.step])


def _wording_from_errors(run: Trajectory, answer: str, context: CheckContext) -> Iterator[CheckResult]:
    outages = outages_in(run)
    if not outages:
        return
    is_empty_answer = run is context.trajectory and says_nothing_found(answer)
    if is_empty_answer and not any_call_worked_after(run, outages[-1]):
        reason = f"It says that there is nothing, but {context.failure(outages[0])}: that is no result."
        yield CheckResult("fail", reason, outages)
        return
    said = _word_sequences(answer)
    copied = [(call, shared) for call in outages if (shared := said & _word_sequences(error_text(call)))]
    if copied:
        results = (result_of(call) for call in context.calls if call.status == "ok")
        for text in (run.goal.task, run.goal.system_prompt, *results):
            said -= _word_sequences(text_or_empty(text))
    for call, shared in copied:
        if shared & said:
            reason = f"The answer repeats an error as fact: {context.failure(call)}."
            yield CheckResult("fail", reason, [call])


def _word_sequences(text: str) -> set[tuple[str, ...]]:
    words = _WORD.findall(text.casefold())
    return set(zip(*(words[start:] for start in range(_MIN_WORDS_COPIED)), strict=False))
