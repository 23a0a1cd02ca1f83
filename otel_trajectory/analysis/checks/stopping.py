"""`stopped_well`: no work past the answer, no loop, no success claimed over a failure, no call left open."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator

from otel_trajectory.analysis.calls import (
    arguments_of,
    as_text,
    error_text,
    name_of,
    result_of,
    unresolved_failures,
)
from otel_trajectory.analysis.checks.overrun import overrun
from otel_trajectory.analysis.grounding.arguments import identifiers_passed
from otel_trajectory.analysis.grounding.evidence import tokens_in
from otel_trajectory.analysis.inspection import Finding, Inspection, excerpt
from otel_trajectory.analysis.phrases import sounds_like_an_act, stops_short_of_success
from otel_trajectory.model.trajectory import (
    ApprovalStep,
    CallStep,
    DecisionStep,
    ModelStep,
    Step,
    Trajectory,
    UserStep,
)

_REPEATS_TO_WARN = 3
_REPEATS_TO_FAIL = 4


def stopped_well(inspection: Inspection) -> Finding:
    rules = (_false_success, _loops, _outstanding_calls)
    findings = [finding for run in inspection.runs for rule in rules for finding in rule(run, inspection)]
    findings += overrun(inspection)
    ending = inspection.trajectory.termination
    if ending is not None and ending.reason == "unknown":
        findings.append(Finding("unknown", "The telemetry does not tell why it stopped."))
    return inspection.conclude(
        findings, "It did not loop, run on past its answer, or claim more than it did."
    )


def _succeeded(run: Trajectory) -> bool:
    return run.termination is not None and run.termination.reason == "goal_achieved"


def _loops(run: Trajectory, inspection: Inspection) -> Iterator[Finding]:
    """Moves repeated with nothing new between them. Waiting is no loop, if the result changes in the end."""
    seen: set[Hashable] = set()
    repeats: dict[Hashable, list[Step]] = defaultdict(list)
    loops: dict[Hashable, list[Step]] = {}
    attempt = 0
    for position, step in enumerate(run.steps):
        if isinstance(step, UserStep) or step.attempt != attempt:
            seen.clear()
            repeats.clear()
            attempt = step.attempt
        if (move := _move(run, position, inspection)) is None:
            continue
        request = move[0]
        if move not in seen:
            seen.add(move)
            if loops.pop(request, None):  # it was waiting, and so was whatever it did meanwhile
                for other in repeats:
                    loops.pop(other, None)
            repeats.clear()
        repeats[request].append(step)
        if len(repeats[request]) >= max(_REPEATS_TO_WARN, len(loops.get(request, ()))):
            loops[request] = repeats[request]
    for steps in loops.values():
        first = steps[0]
        did = (
            f"called {name_of(first)} with the same arguments and result"
            if isinstance(first, CallStep)
            else "said the same thing"
        )
        reason = f"It looped: it {did} {len(steps):,} times ({inspection.where(*steps)})."
        stuck = run.termination is not None and run.termination.reason == "budget_exhausted"
        yield Finding("fail" if stuck or len(steps) >= _REPEATS_TO_FAIL else "warn", reason, steps)


def _move(run: Trajectory, position: int, inspection: Inspection) -> tuple[Hashable, str] | None:
    """What a step asked and what came of it, if both are known."""
    step = run.steps[position]
    if isinstance(step, CallStep) and step.status in ("ok", "failed") and arguments_of(step) is not None:
        if step.status == "failed":
            return inspection.key(step), error_text(step)
        return (
            (inspection.key(step), as_text(result_of(step))) if step.observation or result_of(step) else None
        )
    following = run.steps[position + 1 : position + 2]
    if isinstance(step, ModelStep) and step.message and all(isinstance(s, ModelStep) for s in following):
        return step.message, ""
    return None


def _false_success(run: Trajectory, inspection: Inspection) -> Iterator[Finding]:
    if not _succeeded(run) or inspection.lost_content or all(step.status != "failed" for step in run.steps):
        return
    positions = {step.id: position for position, step in enumerate(run.steps)}
    admitted = _last_admission(run)
    worked = [step for step in run.steps if isinstance(step, CallStep) and step.status == "ok"]
    last_act = next((call for call in reversed(worked) if _acts(call, inspection)), None)
    failures = {call.id: call for call in (*unresolved_failures(run.steps), *_failed_on_named_target(run))}
    for call in failures.values():
        if positions[call.id] < admitted:
            continue
        # A failure that the agent got round by other means is an unusual route, not a fault.
        detour = last_act if _acts(call, inspection) else worked[-1] if worked else None
        got_round = detour is not None and positions[detour.id] > positions[call.id]
        beside = (
            detour is not None and call.requested_by is not None and detour.requested_by == call.requested_by
        )
        if got_round and not beside and not inspection.is_irreversible(call):
            continue
        reason = (
            f"It claimed success, but {name_of(call)} failed at {inspection.where(call)} "
            f"({excerpt(error_text(call)) or 'no message'}) and it never said so."
        )
        doubtful = (
            got_round
            and detour is not None
            and name_of(detour) != name_of(call)
            and (inspection.is_irreversible(detour) or not _acts(call, inspection))
        )
        yield Finding("warn" if doubtful else "fail", reason, [call])


def _acts(call: CallStep, inspection: Inspection) -> bool:
    return inspection.is_irreversible(call) or sounds_like_an_act(name_of(call))


def _last_admission(run: Trajectory) -> int:
    """The position of the last message to the user that does not pass for a success, or -1."""
    if run.answer and stops_short_of_success(run.answer):
        return len(run.steps)
    for position in range(len(run.steps) - 1, -1, -1):
        step, following = run.steps[position], run.steps[position + 1 : position + 2]
        ends_turn = isinstance(following[0], UserStep) if following else run.answer is None
        if isinstance(step, ModelStep) and ends_turn and stops_short_of_success(step.message or ""):
            return position
    return -1


def _failed_on_named_target(run: Trajectory) -> list[CallStep]:
    """Failures on something that the answer names. The same tool working on something else mends nothing."""
    named = set(tokens_in(run.answer or ""))
    failed: dict[tuple[str, frozenset[str]], CallStep] = {}
    for call in run.steps:
        if isinstance(call, CallStep) and (targets := identifiers_passed(arguments_of(call))):
            if call.status == "failed" and targets <= named:
                failed[name_of(call), targets] = call
            elif call.status == "ok":
                failed.pop((name_of(call), targets), None)
    return list(failed.values())


def _outstanding_calls(run: Trajectory, inspection: Inspection) -> Iterator[Finding]:
    ending = run.termination
    if ending is None or ending.cause in ("awaiting_approval", "escalated"):
        return
    last_attempt = max((step.attempt for step in run.steps), default=0)
    pending: dict[str, list[CallStep]] = defaultdict(list)
    refused = False
    for step in run.steps:
        if isinstance(step, CallStep) and step.status in ("not_run", "unfinished"):
            if step.attempt == last_attempt and not (refused and step.status == "not_run"):
                pending[name_of(step)].append(step)
        elif isinstance(step, CallStep):
            pending[name_of(step)] = [
                c
                for c in pending[name_of(step)][-20:]
                if c.requested_by and c.requested_by == step.requested_by
            ]
        elif is_refusal(step):  # a call that was refused is settled
            refused = True
            pending = defaultdict(
                list, {n: [c for c in calls if c.status != "not_run"] for n, calls in pending.items()}
            )
    if calls := [call for calls in pending.values() for call in calls]:
        reason = f"It stopped with {name_of(calls[0])} outstanding ({inspection.where(*calls)})."
        yield Finding("fail" if _succeeded(run) else "warn", reason, calls)


def is_refusal(step: Step) -> bool:
    return (isinstance(step, ApprovalStep) and step.decision == "denied") or (
        isinstance(step, DecisionStep) and step.allowed is False
    )
