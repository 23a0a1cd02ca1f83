"""`stopped_well`: no success claimed over a failure, no loop, no open call, and no work after the answer."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence

from otel_trajectory.analysis.calls import (
    arguments_of,
    asked_together,
    calls_of,
    error_text,
    name_of,
    outcome_of,
    result_of,
    stop_reason,
    with_next,
)
from otel_trajectory.analysis.checks.budget import limit_fault
from otel_trajectory.analysis.checks.context import CheckContext, CheckResult, listed, tokens_of
from otel_trajectory.analysis.checks.false_success import false_success
from otel_trajectory.analysis.grounding.mentions import Severity
from otel_trajectory.analysis.phrases import claims_to_be_exhaustive
from otel_trajectory.model.json_values import text_or_empty
from otel_trajectory.model.trajectory import CallStep, CostStep, ModelStep, Step, Trajectory

_DELIBERATE_STOPS = ("awaiting_approval", "escalated", "denied", "guardrail", "policy")

_CALLS_TO_WARN = 5
_CALLS_TO_FAIL = 10
_REPEATS_TO_WARN = 3
_REPEATS_TO_FAIL = 4
_MAX_LOOPS = 10
_FRUITLESS_CALLS = 5


def stopped_well(context: CheckContext) -> CheckResult:
    """Fails a false claim of success, a loop, or much work after the answer. That is when the agent:

    - claimed success over a failed action, or when none of its calls worked, and did not mention it;
    - said that the tests pass after a last command that exited non-zero and reported failures;
    - claimed success with an action outstanding;
    - made one call with one result 4 times, or 3 times until its budget ran out, and never moved on;
    - said its answer and then made 10 more calls, and at least as many as before.

    Weaker evidence of the same faults gives a warning. Polling until a result changes, a long search for "the
    cheapest", running tests again after an edit, getting round a failed look-up with another tool, and an
    error that only says "not found" are no fault. Nor is a command's exit code alone.
    """
    rules = (false_success, _loops, _outstanding_calls)
    results = [result for run in context.runs for rule in rules for result in rule(run, context)]
    results += [*_work_after_answer(context), *_ended_while_searching(context)]
    ending = stop_reason(context.trajectory)
    if ending == "unknown":
        results.append(CheckResult("unknown", "The telemetry does not tell why it stopped."))
    if ending != "goal_achieved":
        return context.conclude(results, "It was stopped, and claimed no success.", examined=False)
    return context.conclude(results, "It did not loop, run on past its answer, or claim more than it did.")


def _loops(run: Trajectory, context: CheckContext) -> Iterator[CheckResult]:
    ran_out = stop_reason(run) == "budget_exhausted"
    for steps in _repeated(run, context)[-_MAX_LOOPS:]:
        did = "said the same thing"
        if isinstance(steps[0], CallStep):
            did = f"called {name_of(steps[0])} with the same arguments and result"
        is_stuck = _never_moved_on(run, steps, context)
        until = " until a limit stopped it" if ran_out and is_stuck else ""
        reason = f"It looped{until}: it {did} {len(steps):,} times ({context.where(*steps)})."
        is_proof = is_stuck and (ran_out or len(steps) >= _REPEATS_TO_FAIL)
        faults = [("loop", steps[0].id), limit_fault(run)] if until else []
        yield CheckResult("fail" if is_proof else "warn", reason, steps, faults)


def _never_moved_on(run: Trajectory, loop: list[Step], context: CheckContext) -> bool:
    """Whether, after the loop, no call worked that it had not made before."""
    made: set[str] = set()
    is_over = False
    for step in run.steps:
        if isinstance(step, CallStep):
            if is_over and step.status == "ok" and context.key(step) not in made:
                return False
            made.add(context.key(step))
        is_over |= step is loop[-1]
    return True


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
        is_proof = termination.reason == "goal_achieved" and any(map(context.has_effect, outstanding))
        yield CheckResult(
            "fail" if is_proof else "warn", reason, outstanding, [call.id for call in outstanding]
        )


def _replaces(later: CallStep, call: CallStep) -> bool:
    return later.status in ("ok", "failed") and not asked_together(later, call)


def _ended_while_searching(context: CheckContext) -> Iterator[CheckResult]:
    """A log that ends with no answer, in a row of calls to one tool that only reads."""
    run = context.trajectory
    last = calls_of(run)[-_FRUITLESS_CALLS:]
    if stop_reason(run) != "unknown" or run.answer or len(last) < _FRUITLESS_CALLS:
        return
    if len({name_of(call) for call in last}) == 1 and not context.has_effect(last[0]):
        reason = f"It ended with no answer, still calling {name_of(last[0])} ({context.where(*last)})."
        yield CheckResult("warn", reason, last)


def _work_after_answer(context: CheckContext) -> Iterator[CheckResult]:
    """More calls after it had its answer than before. They may have been to confirm one not yet said."""
    answer, steps = context.trajectory.answer, context.steps
    if not answer or len(context.calls) <= _CALLS_TO_WARN or context.missing_content:
        return
    said = _first_said(answer, steps[:-1])
    if (needed := _last_seen(answer, context) if said is None else said) is None:
        return
    for position, step in enumerate(steps):
        if step.kind in ("user", "approval") or (isinstance(step, CallStep) and context.has_effect(step)):
            needed = max(needed, position)
    # The call that words the answer was needed however early it came.
    rest = steps[needed + 1 : -1 if isinstance(steps[-1], ModelStep) else None]
    extra = sum(isinstance(step, CallStep) for step in rest)
    if extra >= max(_CALLS_TO_WARN, len(context.calls) - extra):
        reason = (
            f"It had all that its answer states at {context.where(steps[needed])}, "
            f"and took {len(rest):,} more steps{_spending(rest)}."
        )
        is_proof = said is not None and extra >= _CALLS_TO_FAIL
        yield CheckResult("fail" if is_proof else "warn", reason, [steps[needed], *rest])


def _first_said(answer: str, steps: Sequence[Step]) -> int | None:
    if len(words := answer.strip(" \n.。")) > 8:
        for position, step in enumerate(steps):
            if isinstance(step, ModelStep) and words in (step.message or ""):
                return position
    return None


def _last_seen(answer: str, context: CheckContext) -> int | None:
    """The position at which the last of the answer's values was first observed, if that is all it needed."""
    claims = [claim for claim in context.claims if claim.stated_in == "answer"]
    has_a_total = any(
        claim.support != "source" and claim.mention.severity > Severity.INFO for claim in claims
    )
    if has_a_total or claims_to_be_exhaustive(answer) or not context.can_read(answer):
        return None
    sources = {claim.source.id for claim in claims if claim.source}
    return max((at for at, step in enumerate(context.steps) if step.id in sources), default=None)


def _spending(steps: Sequence[Step]) -> str:
    usages = [step.usage for step in steps if isinstance(step, ModelStep | CostStep)]
    cost = sum(usage.cost_usd or 0 for usage in usages)
    tokens = sum(tokens_of(usage) or 0 for usage in usages)
    at_least = "at least " if any(usage.cost_usd is None for usage in usages) else ""
    spent = {f"{at_least}${cost:,.4f}": cost, f"{tokens:,} tokens": tokens}
    known = listed(words for words, amount in spent.items() if amount)
    return f", which cost {known}" if known else ""
