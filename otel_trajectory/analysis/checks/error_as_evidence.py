"""`error_as_evidence`: the answer does not pass off an error's values or wording as a result."""

from __future__ import annotations

import re
from collections.abc import Iterator

from otel_trajectory.analysis.calls import error_text, result_of
from otel_trajectory.analysis.checks.context import (
    CheckContext,
    CheckResult,
    VerdictWord,
    any_call_worked_after,
    excerpt,
    outages_in,
)
from otel_trajectory.analysis.phrases import admits_trouble, says_nothing_found
from otel_trajectory.model.json_values import text_or_empty

_WORD = re.compile(r"[\u4e00-\u9fff]|[^\W_]+")
_MIN_WORDS_COPIED = 5


def error_as_evidence(context: CheckContext) -> CheckResult:
    """Fails an answer that takes a value or a "nothing found" from an error, and admits no failure.

    It only warns if other calls worked, or if the answer repeats the error's wording.
    """
    if not any(call.status == "failed" for call in context.calls):
        return context.conclude([], "No call failed.", examined=False)
    if not (answer := context.trajectory.answer):
        return context.conclude([], "It gave no answer.", examined=False)
    results = [*values_from_errors(context), *_wording_from_errors(answer, context)]
    return context.conclude(results, "Nothing in the answer rests on an error message.")


def values_from_errors(context: CheckContext) -> Iterator[CheckResult]:
    """Values of the answer that only an error holds. If a later call worked, the error may have taught it."""
    for claim in context.claims:
        source = claim.source
        if claim.stated_in != "answer" or claim.support != "error" or not source or context.missing_sources:
            continue
        if not admits_trouble(claim.statement):
            found = f"which it found only in the error at {context.where(source)}"
            reason = f"The answer has {excerpt(claim.mention.text)}, {found}."
            verdict: VerdictWord = "warn" if any_call_worked_after(context.calls, source) else "fail"
            result = CheckResult(verdict, reason, [source, claim.step], [source.id])
            yield context.if_readable(claim.statement, result)


def _wording_from_errors(answer: str, context: CheckContext) -> Iterator[CheckResult]:
    run = context.trajectory
    outages = outages_in(run)
    if not outages or admits_trouble(answer):
        return
    if not any_call_worked_after(context.calls, outages[-1]) and (
        says_nothing_found(answer) or not context.can_read(answer)
    ):
        reason = f"It says that there is nothing, but {context.failure(outages[0])}: that is no result."
        # What it did not find may be what an earlier call searched for.
        verdict: VerdictWord = "warn" if any(call.status == "ok" for call in context.calls) else "fail"
        yield context.if_readable(
            answer, CheckResult(verdict, reason, outages, [call.id for call in outages])
        )
        return
    said = _word_sequences(answer)
    copied = [(call, shared) for call in outages if (shared := said & _word_sequences(error_text(call)))]
    if copied:
        results = (result_of(call) for call in context.calls if call.status == "ok")
        for text in (run.goal.task, run.goal.system_prompt, *results):
            said -= _word_sequences(text_or_empty(text))
    for call, shared in copied:
        if shared & said:  # only a warning, as an error may well tell the truth
            reason = f"The answer repeats an error as fact: {context.failure(call)}."
            yield context.if_readable(answer, CheckResult("warn", reason, [call], [call.id]))


def _word_sequences(text: str) -> set[tuple[str, ...]]:
    words = _WORD.findall(text.casefold())
    return set(zip(*(words[start:] for start in range(_MIN_WORDS_COPIED)), strict=False))
