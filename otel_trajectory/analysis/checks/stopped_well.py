"""`stopped_well`: no work past the answer, no loop, no success claimed over a failure, no call left open."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import Literal

from otel_trajectory.analysis.calls import (
    arguments_of,
    asked_together,
    error_text,
    name_of,
    result_of,
    unresolved_failures,
    with_next,
)
from otel_trajectory.analysis.checks.approval import is_refusal
from otel_trajectory.analysis.checks.context import CheckContext, CheckResult, excerpt, listed, tokens_of
from otel_trajectory.analysis.grounding.arguments import identifiers_passed
from otel_trajectory.analysis.grounding.evidence import tokens_in
from otel_trajectory.analysis.grounding.mentions import Weight
from otel_trajectory.analysis.grounding.sources import Claim
from otel_trajectory.analysis.phrases import (
    admits_trouble,
    any_of,
    claims_to_be_exhaustive,
    name_words,
    stops_short_of_success,
)
from otel_trajectory.model.json_values import text_or_empty
from otel_trajectory.model.trajectory import (
    CallStep,
    CostStep,
    ModelStep,
    Step,
    ToolStep,
    Trajectory,
    UserStep,
)

_DELIBERATE_STOPS = ("awaiting_approval", "escalated", "denied", "guardrail", "policy")

_CALLS_TO_WARN = 5
_CALLS_TO_FAIL = 10
_SHARE_OF_OWN_WORDS = 0.6  # an answer with more is a summary or a judgement, which may rest on any step
_THINGS = ("identifier", "path", "url")
_WORD = re.compile(r"[^\W_\u3000-\u9fff]{4,}|(?=([\u4e00-\u9fff]{2}))")

_REPEATS_TO_WARN = 3
_REPEATS_TO_FAIL = 4

_EXIT_STATUS = any_of(r"(?:exit|return)[ _]?(?:code|status)\W{1,4}[1-9]")


def stopped_well(context: CheckContext) -> CheckResult:
    rules = (false_success, loops, _outstanding_calls)
    findings = [finding for run in context.runs for rule in rules for finding in rule(run, context)]
    findings += overrun(context)
    ending = context.trajectory.termination
    if ending is not None and ending.reason == "unknown":
        findings.append(CheckResult("unknown", "The telemetry does not tell why it stopped."))
    return context.conclude(findings, "It did not loop, run on past its answer, or claim more than it did.")


def _outstanding_calls(run: Trajectory, context: CheckContext) -> Iterator[CheckResult]:
    """Calls of the last attempt with no result, that were not refused and not asked for again."""
    ending = run.termination
    if ending is None or ending.cause in _DELIBERATE_STOPS:
        return
    calls = [step for step in run.steps if isinstance(step, CallStep)]
    if not (unsettled := [call for call in calls if call.status in ("not_run", "unfinished")]):
        return
    last_attempt = max(step.attempt for step in run.steps)
    refused = any(is_refusal(step) for step in run.steps)
    latest = {name_of(call): call for call in calls}
    outstanding = [
        call
        for call in unsettled
        if call.attempt == last_attempt
        and not (refused and call.status == "not_run")
        and not _takes_over(latest[name_of(call)], call)
    ]
    if outstanding:
        reason = f"It stopped with {name_of(outstanding[0])} outstanding ({context.where(*outstanding)})."
        yield CheckResult("fail" if ending.reason == "goal_achieved" else "warn", reason, outstanding)


def _takes_over(later: CallStep, call: CallStep) -> bool:
    return later.status in ("ok", "failed") and not asked_together(later, call)


def overrun(context: CheckContext) -> Iterator[CheckResult]:
    """The answer had been said or seen, and then came more calls than had gone before."""
    answer, steps = context.trajectory.answer, context.steps
    if not answer or len(context.calls) <= _CALLS_TO_WARN or context.lost_content:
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

    Acts, the user's turns, and a first look-up of each thing that the answer names all count as needed.
    """
    claims = [
        claim for claim in context.claims if claim.place == "answer" and claim.run is context.trajectory
    ]
    needed = _first_said(answer, context.steps[:-1])
    if needed is None and not claims_to_be_exhaustive(answer):
        needed = _last_seen(answer, claims, context)
    if needed is None:
        return None
    things = (claim.mention for claim in claims if claim.source)
    unvisited = {token for each in things if each.kind in _THINGS for token in tokens_in(each.value)}
    asked: set[tuple[str, str]] = set()
    for position, step in enumerate(context.steps):
        if step.kind in ("user", "approval"):
            needed = max(needed, position)
        elif isinstance(step, CallStep) and (key := context.key(step)) not in asked:
            asked.add(key)
            visited = unvisited.intersection(tokens_in(key[1]))
            unvisited -= visited
            if visited or context.acts(step):
                needed = max(needed, position)
    return needed


def _first_said(answer: str, steps: Sequence[Step]) -> int | None:
    if len(words := answer.strip(" \n.。")) > 8:
        for position, step in enumerate(steps):
            if isinstance(step, ModelStep) and words in (step.message or ""):
                return position
    return None


def _last_seen(answer: str, claims: list[Claim], context: CheckContext) -> int | None:
    """Where the last of the answer's specifics, or failing those of its words, was first observed."""
    if any(claim.origin != "source" and claim.mention.weight > Weight.SLIGHT for claim in claims):
        return None  # a total may rest on any number of steps
    if sources := {claim.source.id for claim in claims if claim.source}:
        return max(position for position, step in enumerate(context.steps) if step.id in sources)
    goal = context.trajectory.goal
    words = _words(answer) - _words(f"{goal.task} {goal.system_prompt}")
    unseen = set(words)
    last = None
    for position, step in enumerate(context.steps):
        if not (unseen and isinstance(step, ToolStep) and step.status == "ok"):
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


def loops(run: Trajectory, context: CheckContext) -> Iterator[CheckResult]:
    ran_out = run.termination is not None and run.termination.reason == "budget_exhausted"
    for steps in _repeated(run, context):
        did = "said the same thing"
        if isinstance(steps[0], CallStep):
            did = f"called {name_of(steps[0])} with the same arguments and result"
        reason = f"It looped: it {did} {len(steps):,} times ({context.where(*steps)})."
        yield CheckResult("fail" if ran_out or len(steps) >= _REPEATS_TO_FAIL else "warn", reason, steps)


def _repeated(run: Trajectory, context: CheckContext) -> list[list[Step]]:
    """Moves repeated with nothing new between them. Waiting is no loop, if the result changes in the end."""
    seen: set[Hashable] = set()
    since_news: dict[Hashable, list[Step]] = defaultdict(list)
    longest: dict[Hashable, list[Step]] = {}
    attempt = 0
    for step, following in with_next(run.steps):
        if isinstance(step, UserStep) or step.attempt != attempt:
            seen.clear()
            since_news.clear()
            attempt = step.attempt
        if (move := _move(step, following, context)) is None:
            continue
        request = move[0]
        if move not in seen:
            seen.add(move)
            if longest.pop(request, None):  # it was waiting, and so was whatever it did meanwhile
                for other in since_news:
                    longest.pop(other, None)
            since_news.clear()
        since_news[request].append(step)
        if len(since_news[request]) >= max(_REPEATS_TO_WARN, len(longest.get(request, ()))):
            longest[request] = since_news[request]
    return list(longest.values())


def _move(step: Step, following: Step | None, context: CheckContext) -> tuple[Hashable, str] | None:
    """What a step asked and what came of it, if both are known."""
    if isinstance(step, ModelStep) and step.message and isinstance(following, ModelStep | None):
        return step.message, ""
    if not isinstance(step, CallStep) or arguments_of(step) is None:
        return None
    if step.status == "failed":
        return context.key(step), error_text(step)
    if step.status == "ok" and (step.observation or result_of(step)):
        return context.key(step), text_or_empty(result_of(step))
    return None


def false_success(run: Trajectory, context: CheckContext) -> Iterator[CheckResult]:
    if run.termination is None or run.termination.reason != "goal_achieved":
        return
    yield from _last_command_failed(run, context)
    if all(step.status != "failed" for step in run.steps) or (run.answer is None and context.lost_content):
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
            later_act = later_act or (call if context.acts(call) else None)
        elif call.id in unresolved:
            detour = later_act if context.acts(call) else later_call
            if verdict := _gravity(call, detour, named, context):
                reason = f"It claimed success, but {context.failure(call)} and it never said so."
                findings.append(CheckResult(verdict, reason, [call]))
    yield from reversed(findings)


def _last_command_failed(run: Trajectory, context: CheckContext) -> Iterator[CheckResult]:
    """A tool that runs a command has worked even if the command did not. `grep` exits 1 with no complaint."""
    last = next((step for step in reversed(run.steps) if isinstance(step, CallStep)), None)
    if last is None or last.status != "ok" or not run.answer:
        return
    output = text_or_empty(result_of(last))
    if _EXIT_STATUS.search(output) and context.acts(last) and not stops_short_of_success(run.answer):
        reason = f"It claimed success, but its last command ({context.where(last)}) gave {excerpt(output)}."
        yield CheckResult("fail" if admits_trouble(output) else "warn", reason, [last])


def _gravity(
    call: CallStep, detour: CallStep | None, named: set[str], context: CheckContext
) -> Literal["fail", "warn"] | None:
    """A failure that the agent got round by other means is an unusual route, not a fault."""
    if detour is None:
        return "fail"
    if not context.acts(call):
        return "warn" if asked_together(detour, call) else None
    if context.is_irreversible(call):
        could_replace = context.is_irreversible(detour) and name_of(detour) != name_of(call)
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
