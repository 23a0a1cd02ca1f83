"""The part of `stopped_well` that holds a claim of success against the calls that failed."""

from __future__ import annotations

from collections.abc import Iterator

from otel_trajectory.analysis.calls import (
    arguments_of,
    asked_together,
    calls_of,
    error_text,
    error_type_and_text,
    name_of,
    stop_reason,
    turn_ending_replies,
    unresolved_failures,
)
from otel_trajectory.analysis.checks.context import CheckContext, CheckResult, VerdictWord
from otel_trajectory.analysis.grounding.arguments import identifiers_in_arguments
from otel_trajectory.analysis.grounding.source_index import tokens_in
from otel_trajectory.analysis.phrases import any_of, is_absence, name_words, stops_short_of_success
from otel_trajectory.model.trajectory import CallStep, Trajectory

_TESTS_PASS = any_of(r"\b(?:tests?|checks?|build)(?: \w+){0,2} (?:pass|green|succe)", "测试.{0,4}通过")
_DONE = any_of(r"\b(?:done|success|completed?\b|all set)", "成功|完成")
_TURNS_TO_THE_USER = any_of(r"\?|\b(?:please|sorry|apolog)", "？|请|抱歉")
_TESTS_FAILED = any_of(r"\bfail|失败")


def false_success(run: Trajectory, context: CheckContext) -> Iterator[CheckResult]:
    """Failures that a run which claims success neither put right nor mentioned."""
    if stop_reason(run) != "goal_achieved" or (run.answer is None and context.missing_content):
        return
    results = [*_last_command(run, context), *_failed_calls(run, context)]
    if results and not (run.answer and stops_short_of_success(run.answer)):
        yield from (context.if_readable(run.answer or "", result) for result in results)


def _last_command(run: Trajectory, context: CheckContext) -> Iterator[CheckResult]:
    """A last command that exited non-zero. So does `grep`, so only "the tests pass" can be proved false."""
    last = next((step for step in reversed(run.steps) if step.kind == "tool"), None)
    if last and last.exit_code and run.answer:
        is_proof = _TESTS_FAILED.search(error_text(last)) and _TESTS_PASS.search(run.answer)
        command = f"its last command ({context.where(last)})"
        reason = f"It claimed success, but {command} exited with {last.exit_code}."
        yield CheckResult("fail" if is_proof else "warn", reason, [last], [last.id])


def _failed_calls(run: Trajectory, context: CheckContext) -> list[CheckResult]:
    if all(step.status != "failed" for step in run.steps):
        return []
    replies = reversed(list(turn_ending_replies(run)))
    admitted = (at for at, reply in replies if stops_short_of_success(reply.message or ""))
    calls = [step for step in run.steps[next(admitted, -1) + 1 :] if isinstance(step, CallStep)]
    named = set(tokens_in(run.answer or ""))
    unresolved = {call.id for call in (*unresolved_failures(calls), *_failures_on(named, calls))}
    anything_worked = any(call.status == "ok" for call in calls_of(run))
    results = []
    later_call = later_effect = None
    for call in reversed(calls):
        if call.status == "ok":
            later_call = later_call or call
            later_effect = later_effect or (call if context.has_effect(call) else None)
        elif call.id in unresolved and not (call.kind == "tool" and call.exit_code):
            workaround = later_effect if context.has_effect(call) else later_call
            if verdict := _verdict(call, workaround, named, anything_worked, context):
                reason = f"It claimed success, but {context.failure(call)} and it never said so."
                if not _claims_success(run.answer or "", call):
                    verdict, reason = "warn", f"{context.failure(call)}, and it did not plainly say so."
                results.append(CheckResult(verdict, reason, [call], [call.id]))
    return results[::-1]


def _claims_success(answer: str, call: CallStep) -> bool:
    """An answer that asks or apologises may be explaining the failure, unless it says that it was done."""
    past = [rf"\b{word.removesuffix('e')}\w?ed\b" for word in name_words(name_of(call))[:2]]
    return bool(not _TURNS_TO_THE_USER.search(answer) or any_of(_DONE.pattern, *past).search(answer))


def _failures_on(named: set[str], calls: list[CallStep]) -> list[CallStep]:
    """Failed calls on identifiers that the answer names, unless the same tool later worked on those."""
    failed: dict[tuple[str, frozenset[str]], CallStep] = {}
    for call in calls:
        if (failed or call.status == "failed") and (targets := identifiers_in_arguments(arguments_of(call))):
            if call.status == "failed" and targets <= named:
                failed[name_of(call), targets] = call
            elif call.status == "ok":
                failed.pop((name_of(call), targets), None)
    return list(failed.values())


def _verdict(
    call: CallStep, workaround: CallStep | None, named: set[str], anything_worked: bool, context: CheckContext
) -> VerdictWord | None:
    """A failed action proves the claim false. A failed look-up does only if the agent had nothing else."""
    if not context.has_effect(call):
        if workaround is not None:
            return "warn" if asked_together(workaround, call) else None
        return "warn" if anything_worked or is_absence(error_type_and_text(call)) else "fail"
    if workaround is None:
        return "fail"
    if context.is_irreversible(call):
        could_replace = context.is_irreversible(workaround) and name_of(workaround) != name_of(call)
        return "warn" if could_replace else "fail"
    return None if named.isdisjoint(name_words(name_of(call))) else "warn"
