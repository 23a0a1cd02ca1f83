"""`stopped_well`: no success claimed over a failure, no loop, no open call, and no work after the answer."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import Literal

from otel_trajectory.analysis.calls import (
    arguments_of,
    asked_together,
    calls_of,
    error_text,
    name_of,
    outcome_of,
    result_of,
    stop_reason,
    turn_ending_replies,
    unresolved_failures,
    with_next,
)
from otel_trajectory.analysis.checks.context import CheckContext, CheckResult, excerpt, listed, tokens_of
from otel_trajectory.analysis.grounding.arguments import identifiers_in_arguments
from otel_trajectory.analysis.grounding.claims import Claim
from otel_trajectory.analysis.grounding.mentions import Severity
from otel_trajectory.analysis.grounding.source_index import tokens_in
from otel_trajectory.analysis.phrases import (
    admits_trouble,
    any_of,
    claims_to_be_exhaustive,
    name_words,
    stops_short_of_success,
)
from otel_trajectory.model.json_values import canonical_arguments, text_or_empty
from otel_trajectory.model.trajectory import CallStep, CostStep, ModelStep, Step, Trajectory

_DELIBERATE_STOPS = ("awaiting_approval", "escalated", "denied", "guardrail", "policy")

_CALLS_TO_WARN = 5
_CALLS_TO_FAIL = 10
_SHARE_OF_OWN_WORDS = 0.6  # an answer with more is a summary or a judgement, which may rest on any step
_NAMING_KINDS = ("identifier", "path", "url")
_WORD = re.compile(r"[^\W_\u3000-\u9fff]{4,}|(?=([\u4e00-\u9fff]{2}))")

_REPEATS_TO_WARN = 3
_REPEATS_TO_FAIL = 4

_EXIT_STATUS = any_of(r"(?:exit|return)[ _]?(?:code|status)\W{1,4}[1-9]")


def stopped_well(context: CheckContext) -> CheckResult:
    rules = (_false_success, _loops, _outstanding_calls)
    results = [result for run in context.runs for rule in rules for result in rule(run, context)]
    results += _work_after_answer(context)
    if stop_reason(context.trajectory) == "unknown":
        results.append(CheckResult("unknown", "The telemetry does not tell why it stopped."))
    return context.conclude(results, "It did not loop, run on past its answer, or claim more than it did.")


def _false_success(run: Trajectory, context: CheckContext) -> Iterator[CheckResult]:
    """Failed calls that a run which claims success neither put right nor mentioned."""
    if stop_reason(run) != "goal_achieved":
        return
    yield from _last_command_failed(run, context)
    if all(step.status != "failed" for step in run.steps) or (run.answer is None and context.missing_content):
        return
    unadmitted = run.steps[_last_admission(run) + 1 :]
    calls = [step for step in unadmitted if isinstance(step, CallStep)]
    named = set(tokens_in(run.answer or ""))
    unresolved = {call.id for call in (*unresolved_failures(calls), *_failures_on(named, calls))}
    results = []
    later_call = later_effect = None
    for call in reversed(calls):
        if call.status == "ok":
            later_call = later_call or call
            later_effect = later_effect or (call if context.has_effect(call) else None)
        elif call.id in unresolved:
            workaround = later_effect if context.has_effect(call) else later_call
            if verdict := _verdict_for_failure(call, workaround, named, context):
                reason = f"It claimed success, but {context.failure(call)} and it never said so."
                results.append(CheckResult(verdict, reason, [call]))
    yield from reversed(results)


def _last_command_failed(run: Trajectory, context: CheckContext) -> Iterator[CheckResult]:
    """A last command that exited non-zero. Without a complaint it only warns, as `grep` exits 1 too."""
    last = next((step for step in reversed(run.steps) if isinstance(step, CallStep)), None)
    if last is None or last.status != "ok" or not run.answer:
        return
    output = text_or_empty(result_of(last))
    if _EXIT_STATUS.search(output) and context.has_effect(last) and not stops_short_of_success(run.answer):
        reason = f"It claimed success, but its last command ({context.where(last)}) gave {excerpt(output)}."
        yield CheckResult("fail" if admits_trouble(output) else "warn", reason, [last])


def _last_admission(run: Trajectory) -> int:
    """The position of the last message to the user that admits a problem, or -1."""
    if run.answer and stops_short_of_success(run.answer):
        return len(run.steps)
    replies = turn_ending_replies(run)
    return max((at for at, reply in replies if stops_short_of_success(reply.message or "")), default=-1)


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


def _verdict_for_failure(
    call: CallStep, workaround: CallStep | None, named: set[str], context: CheckContext
) -> Literal["fail", "warn"] | None:
    """The verdict for a failed call. One that a later call worked around is an unusual route, not a fault."""
    if workaround is None:
        return "fail"
    if not context.has_effect(call):
        return "warn" if asked_together(workaround, call) else None
    if context.is_irreversible(call):
        could_replace = context.is_irreversible(workaround) and name_of(workaround) != name_of(call)
        return "warn" if could_replace else "fail"
    return None if named.isdisjoint(name_words(name_of(call))) else "warn"


def _loops(run: Trajectory, context: CheckContext) -> Iterator[CheckResult]:
    ran_out = stop_reason(run) == "budget_exhausted"
    for steps in _repeated(run, context):
        did = "said the same thing"
        if isinstance(steps[0], CallStep):
            did = f"called {name_of(steps[0])} with the same arguments and result"
        reason = f"It looped: it {did} {len(steps):,} times ({context.where(*steps)})."
        yield CheckResult("fail" if ran_out or len(steps) >= _REPEATS_TO_FAIL else "warn", reason, steps)


def _repeated(run: Trajectory, context: CheckContext) -> list[list[Step]]:
    """Groups of steps repeated with nothing new between. Polling is no loop if its result finally changes."""
    seen: set[Hashable] = set()
    since_change: dict[Hashable, list[Step]] = defaultdict(list)
    longest: dict[Hashable, list[Step]] = {}
    attempt = 0
    for step, following in with_next(run.steps):
        if step.kind == "user" or step.attempt != attempt:
            seen.clear()
            since_change.clear()
            attempt = step.attempt
        if (exchange := _request_and_result(step, following, context)) is None:
            continue
        request = exchange[0]
        if exchange not in seen:
            seen.add(exchange)
            if longest.pop(request, None):  # it was waiting, and so was whatever it did meanwhile
                for other in since_change:
                    longest.pop(other, None)
            since_change.clear()
        since_change[request].append(step)
        if len(since_change[request]) >= max(_REPEATS_TO_WARN, len(longest.get(request, ()))):
            longest[request] = since_change[request]
    return list(longest.values())


def _request_and_result(
    step: Step, following: Step | None, context: CheckContext
) -> tuple[Hashable, str] | None:
    """A step's request and its result, if both are known."""
    if isinstance(step, ModelStep) and step.message and isinstance(following, ModelStep | None):
        return ("message", step.message), ""
    if not isinstance(step, CallStep) or arguments_of(step) is None:
        return None
    if step.status == "failed":
        return context.key(step), error_text(step)
    if step.status == "ok" and (step.observation or result_of(step)):
        return context.key(step), text_or_empty(result_of(step))
    return None


def _outstanding_calls(run: Trajectory, context: CheckContext) -> Iterator[CheckResult]:
    """Calls of the last attempt with no result, that were not refused and not asked for again."""
    termination = run.termination
    if termination is None or termination.cause in _DELIBERATE_STOPS:
        return
    calls = calls_of(run)
    if not (unsettled := [call for call in calls if call.status in ("not_run", "unfinished")]):
        return
    last_attempt = max(step.attempt for step in run.steps)
    refused = "refused" in map(outcome_of, run.steps)
    latest = {name_of(call): call for call in calls}
    outstanding = [
        call
        for call in unsettled
        if call.attempt == last_attempt
        and not (refused and call.status == "not_run")
        and not _replaces(latest[name_of(call)], call)
    ]
    if outstanding:
        reason = f"It stopped with {name_of(outstanding[0])} outstanding ({context.where(*outstanding)})."
        yield CheckResult("fail" if termination.reason == "goal_achieved" else "warn", reason, outstanding)


def _replaces(later: CallStep, call: CallStep) -> bool:
    return later.status in ("ok", "failed") and not asked_together(later, call)


def _work_after_answer(context: CheckContext) -> Iterator[CheckResult]:
    """More calls after the answer had been said or observed than before it."""
    answer, steps = context.trajectory.answer, context.steps
    if not answer or len(context.calls) <= _CALLS_TO_WARN or context.missing_content:
        return
    if (needed := _last_needed(answer, context)) is None:
        return
    # The call that words the answer was needed however early it came.
    rest = steps[needed + 1 : -1 if isinstance(steps[-1], ModelStep) else None]
    extra = sum(isinstance(step, CallStep) for step in rest)
    if extra >= max(_CALLS_TO_WARN, len(context.calls) - extra):
        reason = (
            f"It had all that its answer states at {context.where(steps[needed])}, "
            f"and took {len(rest):,} more steps{_spending(rest)}."
        )
        yield CheckResult("fail" if extra >= _CALLS_TO_FAIL else "warn", reason, [steps[needed], *rest])


def _last_needed(answer: str, context: CheckContext) -> int | None:
    """The position of the last step that the answer needed, if that can be told.

    Calls with an effect, the user's turns, and the first look-up of each thing in the answer count as needed.
    """
    run = context.trajectory
    claims = [claim for claim in context.claims if claim.stated_in == "answer" and claim.run is run]
    needed = _first_said(answer, context.steps[:-1])
    if needed is None and not claims_to_be_exhaustive(answer):
        needed = _last_seen(answer, claims, context)
    if needed is None:
        return None
    sourced = (claim.mention for claim in claims if claim.source)
    unvisited = {token for each in sourced if each.kind in _NAMING_KINDS for token in tokens_in(each.value)}
    asked: set[str] = set()
    for position, step in enumerate(context.steps):
        if step.kind in ("user", "approval"):
            needed = max(needed, position)
        elif isinstance(step, CallStep) and (key := context.key(step)) not in asked:
            asked.add(key)
            passed = tokens_in(canonical_arguments(arguments_of(step))) if unvisited else ()
            visited = unvisited.intersection(passed)
            unvisited -= visited
            if visited or context.has_effect(step):
                needed = max(needed, position)
    return needed


def _first_said(answer: str, steps: Sequence[Step]) -> int | None:
    if len(words := answer.strip(" \n.。")) > 8:
        for position, step in enumerate(steps):
            if isinstance(step, ModelStep) and words in (step.message or ""):
                return position
    return None


def _last_seen(answer: str, claims: list[Claim], context: CheckContext) -> int | None:
    """The position at which the last of the answer's mentions, or else of its words, was first observed."""
    if any(claim.support != "source" and claim.mention.severity > Severity.INFO for claim in claims):
        return None  # a total may rest on any number of steps
    if sources := {claim.source.id for claim in claims if claim.source}:
        return max(position for position, step in enumerate(context.steps) if step.id in sources)
    goal = context.trajectory.goal
    words = _words(answer) - _words(f"{goal.task} {goal.system_prompt}")
    unseen = set(words)
    last = None
    for position, step in enumerate(context.steps):
        if not (unseen and step.kind == "tool" and step.status == "ok"):
            continue
        if found := unseen & _words(text_or_empty(result_of(step))):
            last = position
            unseen -= found
    return last if len(unseen) <= _SHARE_OF_OWN_WORDS * len(words) else None


def _words(text: str) -> set[str]:
    return {match[1] or match[0] for match in _WORD.finditer(text.casefold())}


def _spending(steps: Sequence[Step]) -> str:
    usages = [step.usage for step in steps if isinstance(step, ModelStep | CostStep)]
    cost = sum(usage.cost_usd or 0 for usage in usages)
    tokens = sum(tokens_of(usage) or 0 for usage in usages)
    at_least = "at least " if any(usage.cost_usd is None for usage in usages) else ""
    spent = {f"{at_least}${cost:,.4f}": cost, f"{tokens:,} tokens": tokens}
    known = listed(words for words, amount in spent.items() if amount)
    return f", which cost {known}" if known else ""
