"""Builds the trajectory of a run and of each of its sub-runs."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

from msgspec import Struct

from otel_trajectory.folding import gaps
from otel_trajectory.folding.calls import Call
from otel_trajectory.folding.conversations import find_unmarked_agents
from otel_trajectory.folding.goal import goal_of
from otel_trajectory.folding.mending import mend
from otel_trajectory.folding.nodes import Frame, Node
from otel_trajectory.folding.pairing import Pairing
from otel_trajectory.folding.steps import Steps
from otel_trajectory.folding.termination import ABANDONED, Circumstances, Outcome, outcome_of
from otel_trajectory.folding.times import date_of, working_seconds
from otel_trajectory.folding.usage import total
from otel_trajectory.model.record import Ending, Record, Status
from otel_trajectory.model.trajectory import Attempt, DelegationStep, Goal, Termination, Trajectory
from otel_trajectory.settings import Settings

_MOST_OVERLAPS = 32


class _Plan(Struct, eq=False):
    """One agent's attempts, before the trajectories of its sub-runs are known."""

    attempts: list[Frame]
    pairing: Pairing
    goal: Goal
    superseded: list[int | None]  # for each attempt, when another took its place
    call: Call | None = None


class RunBuilder:
    def __init__(self, run_id: str, settings: Settings, now: int) -> None:
        self._run_id = run_id
        self._settings = settings
        self._now = now
        self._built: dict[Call | None, Trajectory] = {}
        self._outcomes: dict[Frame, Outcome] = {}
        self._sees_tools = False

    def build(self, attempts: list[Frame]) -> list[Trajectory]:
        """The run's trajectory, then those of its sub-runs. Nothing here recurses, so depth costs nothing."""
        plans = [self._plan(attempts, _superseded(attempts, None), None)]
        for plan in plans:
            for call in _calls(plan):
                self._sees_tools |= call.execution is not None
                if call.subruns:
                    plans.append(self._plan_subrun(plan, call))
        for plan in reversed(plans):
            self._built[plan.call] = self._trajectory(plan)
        return [self._built[plan.call] for plan in plans]

    def _plan(self, attempts: list[Frame], superseded: list[int | None], call: Call | None) -> _Plan:
        for frame in attempts:
            mend(frame)
            find_unmarked_agents(frame)
        return _Plan(attempts, Pairing(attempts), goal_of(attempts, self._settings), superseded, call)

    def _plan_subrun(self, parent: _Plan, call: Call) -> _Plan:
        for frame in call.subruns:
            frame.handoff |= any(head.record.handoff for head in frame.heads)
        # A sub-run may outlive a parent that ended, but is presumed to have died with one that was killed.
        was_killed = parent.attempts[call.attempt - 1].is_open or parent.call is not None
        last = parent.superseded[call.attempt - 1] if was_killed else None
        plan = self._plan(call.subruns, _superseded(call.subruns, last), call)
        if call.subruns[0].handoff and not call.subruns[0].is_declared:
            plan.goal.task, plan.goal.history = parent.goal.task, []
        return plan

    def _trajectory(self, plan: _Plan) -> Trajectory:
        calls = _calls(plan)
        sees_tools = self._sees_tools or _would_see_tools(plan, calls)
        outcomes = [self._outcome(plan, number, sees_tools) for number in range(len(plan.attempts))]
        steps = Steps(self._settings, self._now, {tool.name for tool in plan.goal.tools if tool.irreversible})
        for entry in plan.pairing.entries:
            if isinstance(entry, Call):
                unseen = _status_if_unseen(entry, outcomes[entry.attempt - 1].ending, sees_tools)
                steps.add_call(entry, unseen, self._built.get(entry) if entry.subruns else None)
            elif entry is not None:
                steps.add_entry(entry)
        _account_for_frames(plan, outcomes, steps)
        if plan.goal.task is None and steps.steps and isinstance(first := steps.steps[0], DelegationStep):
            plan.goal.task = first.run.goal.task if first.action is None else None  # a workflow passes it on
        attempts = _attempts(plan.attempts, outcomes)
        last = attempts[-1]
        records = [head.record for frame in plan.attempts for head in frame.heads]
        return Trajectory(
            run_id=self._run_id,
            subrun_id=None if plan.call is None else _subrun_id(plan.call),
            agent=next(filter(None, (frame.name for frame in plan.attempts)), None) or _fallback_name(plan),
            started_at=attempts[0].started_at,
            ended_at=max(filter(None, (a.ended_at for a in attempts)), default=None)
            if last.termination
            else None,
            working_seconds=working_seconds(attempts),
            goal=plan.goal,
            conversation_id=_conversation_id(plan.attempts),
            attributes=_attributes(records),
            attempts=attempts,
            steps=steps.steps,
            answer=outcomes[-1].answer,
            termination=last.termination,
            usage=total(steps.spent),
            labels={},
            gaps=steps.gaps.listed(),
            redactions={},
            replay_of=next((record.replay_of for record in records if record.replay_of), None),
            started_by_run=next((record.started_by_run for record in records if record.started_by_run), None),
        )

    def _outcome(self, plan: _Plan, index: int, sees_tools: bool) -> Outcome:
        frame, superseded = plan.attempts[index], plan.superseded[index]
        is_silent = self._now - frame.end > self._settings.abandoned_after * 1e9
        known = Circumstances(
            is_silent=is_silent or (superseded is not None and superseded >= frame.end),
            is_paused=plan.pairing.pauses[index],
            left_calls_unrun=sees_tools and bool(plan.pairing.outstanding[index]),
            budget=plan.goal.budget,
            calls_made=_calls_made(plan.attempts[: index + 1]) if plan.goal.budget else 0,
            outcomes=self._outcomes,
        )
        outcome = self._outcomes[frame] = outcome_of(frame, known)
        return outcome


def _superseded(attempts: list[Frame], last: int | None) -> list[int | None]:
    """An attempt that follows by cause but not by clock is taken to begin as the one before it stops."""
    starts = [
        later.start if later.start >= earlier.start else earlier.end for earlier, later in pairwise(attempts)
    ]
    return [*starts, last]


def _calls(plan: _Plan) -> list[Call]:
    return [entry for entry in plan.pairing.entries if type(entry) is Call]


def _calls_made(attempts: list[Frame]) -> int:
    return sum(item.kind in ("model", "tool") for frame in attempts for item in frame.items)


def _would_see_tools(plan: _Plan, calls: list[Call]) -> bool:
    """In a run with no tool span at all, whether a call that ran would have had one."""
    has_framework = any(frame.heads or any(n.kind == "group" for n in frame.notes) for frame in plan.attempts)
    return has_framework and not any(call.result is not None and not call.subruns for call in calls)


def _status_if_unseen(call: Call, ending: Ending | None, sees_tools: bool) -> Status:
    if ending is None or ending is ABANDONED or call.was_passed:
        return "unfinished"
    return "not_run" if sees_tools or ending.cause == "awaiting_approval" else "unfinished"


def _account_for_frames(plan: _Plan, outcomes: list[Outcome], steps: Steps) -> None:
    """The gaps and the spending that belong to no one step."""
    is_counted = any(
        usage.input_tokens is not None or usage.output_tokens is not None for usage in steps.spent
    )
    for frame, outcome in zip(plan.attempts, outcomes, strict=True):
        for node in (*frame.heads, *frame.notes):
            for gap in node.record.gaps if node.kind in ("run", "start", "agent") else ():
                steps.gaps.add(gap)
        # An agent's own figure repeats those below it, so it counts only where there is none.
        counting = [head.record for head in frame.heads if head.record.tokens or head.record.cost_usd]
        if counting and not is_counted:
            steps.spent = [usage for usage in steps.spent if usage.cost_usd is not None or usage.input_tokens]
            steps.gaps.discard(gaps.NO_USAGE)
            steps.spend(counting[0])
        stopped = outcome.ending is not None and outcome.ending is not ABANDONED
        if stopped and any(
            isinstance(item, Node) and item.is_orphan and not item.is_outside for item in frame.items
        ):
            steps.gaps.add(gaps.MISSING_PARENT)
    has_agent = any(head.kind == "agent" for frame in plan.attempts for head in frame.heads)
    if has_agent and not any(
        item.kind in ("model", "frame") for frame in plan.attempts for item in frame.items
    ):
        steps.gaps.add(gaps.NO_MODEL_CALLS)


def _attempts(frames: list[Frame], outcomes: list[Outcome]) -> list[Attempt]:
    attempts = []
    working: list[tuple[int, int]] = []
    for number, (frame, outcome) in enumerate(zip(frames, outcomes, strict=True), 1):
        head = next((head for head in frame.heads if head.kind != "start"), None)
        shift = head.start - head.record.start if head is not None else 0
        # A sub-run may outlive the block that started it.
        end = head.end if head is not None and head.kind == "run" and not head.is_open else frame.end
        working = [pair for pair in working[-_MOST_OVERLAPS:] if pair[1] > frame.start]
        attempts.append(
            Attempt(
                number=number,
                started_at=date_of(frame.start - shift),
                ended_at=date_of(end - shift),
                trace_ids=list(
                    dict.fromkeys([head.record.trace_id, *frame.traces] if head else frame.traces)
                ),
                span_id=head.record.span_id if head is not None else None,
                termination=_termination(outcome.ending),
                overlaps=[earlier for earlier, _ in working],
            )
        )
        # An attempt that paused was over before its resumption began, whatever the two clocks say.
        if outcome.ending is None or outcome.ending.cause != "awaiting_approval":
            working.append((number, end))
    return attempts


def _termination(ending: Ending | None) -> Termination | None:
    if ending is None:
        return None
    return Termination(
        reason=ending.reason,
        source="declared" if ending.declared else "inferred",
        cause=ending.cause,
        message=ending.message,
    )


def _subrun_id(call: Call) -> str:
    frame = call.subruns[0]
    return frame.subrun_id if frame.is_declared and frame.subrun_id else call.id


def _fallback_name(plan: _Plan) -> str | None:
    """Where no agent span names it: the tool that called it, or the outermost of a framework's spans."""
    if plan.call is not None:
        return plan.call.tool.name if plan.call.tool is not None else None
    groups = [note for note in plan.attempts[0].notes if note.kind == "group" and not note.is_orphan]
    return groups[0].record.name if groups else None


def _conversation_id(attempts: list[Frame]) -> str | None:
    nodes = (node for frame in attempts for node in (*frame.heads, *frame.notes, *frame.items[:8]))
    return next(
        (n.record.conversation_id for n in nodes if isinstance(n, Node) and n.record.conversation_id), None
    )


def _attributes(records: list[Record]) -> dict[str, Any]:
    return {key: value for record in records for key, value in (record.attributes or {}).items()}
