"""Builds the trajectory of a run and of each of its sub-runs."""

from __future__ import annotations

from collections.abc import Iterator

from msgspec import Struct

from otel_trajectory.folding import gaps
from otel_trajectory.folding.call_steps import CallSteps, only_gives_the_answer
from otel_trajectory.folding.calls import Call
from otel_trajectory.folding.conversations import find_unmarked_agents
from otel_trajectory.folding.goal import goal_of
from otel_trajectory.folding.ledger import Ledger
from otel_trajectory.folding.mending import mend
from otel_trajectory.folding.model_steps import ModelSteps
from otel_trajectory.folding.nodes import Frame, Node
from otel_trajectory.folding.pairing import Entry, Pairing
from otel_trajectory.folding.steps import event_step
from otel_trajectory.folding.termination import ABANDONED, Circumstances, Outcome, outcome_of
from otel_trajectory.folding.timeline import next_starts, timeline
from otel_trajectory.folding.times import working_seconds
from otel_trajectory.model.record import Ending, Status
from otel_trajectory.model.trajectory import DelegationStep, Goal, Step, Trajectory, UserStep
from otel_trajectory.settings import Settings


class _Plan(Struct, eq=False):
    """One agent's attempts, before the trajectories of its sub-runs are known."""

    attempts: list[Frame]
    pairing: Pairing
    goal: Goal
    next_starts: list[int | None]
    call: Call | None  # that started it, if it is a sub-run

    def calls(self) -> list[Call]:
        return [entry for entry in self.pairing.entries if type(entry) is Call]


class RunBuilder:
    """Plans from the top down and builds from the bottom up. Nothing recurses, so depth costs nothing."""

    def __init__(self, run_id: str, settings: Settings, now: int) -> None:
        self._run_id = run_id
        self._settings = settings
        self._now = now
        self._built: dict[Call | None, Trajectory] = {}
        self._outcomes: dict[Frame, Outcome] = {}
        self._has_tool_spans = False

    def build(self, attempts: list[Frame]) -> list[Trajectory]:
        """The run's trajectory, then those of its sub-runs."""
        plans = [self._plan(attempts, None, None)]
        for plan in plans:
            calls = plan.calls()
            self._has_tool_spans |= any(call.execution is not None for call in calls)
            plans += [self._plan_subrun(plan, call) for call in calls if call.subruns]
        for plan in reversed(plans):
            self._built[plan.call] = self._trajectory(plan)
        return [self._built[plan.call] for plan in plans]

    def _plan(self, attempts: list[Frame], next_start: int | None, call: Call | None) -> _Plan:
        for frame in attempts:
            mend(frame)
            find_unmarked_agents(frame)
        goal = goal_of(attempts, self._settings)
        return _Plan(attempts, Pairing(attempts), goal, next_starts(attempts, next_start), call)

    def _plan_subrun(self, parent: _Plan, call: Call) -> _Plan:
        # A sub-run may outlive an attempt that ended, but is presumed to have died with one that was killed.
        shares_its_fate = parent.call is not None or parent.attempts[call.attempt - 1].is_open
        plan = self._plan(
            call.subruns, parent.next_starts[call.attempt - 1] if shares_its_fate else None, call
        )
        if call.subruns[0].handoff and not call.subruns[0].is_declared:
            plan.goal.task, plan.goal.history = parent.goal.task, []
        return plan

    def _trajectory(self, plan: _Plan) -> Trajectory:
        sees_tools = self._has_tool_spans or _would_see_tools(plan)
        outcomes = list(self._outcomes_of(plan, sees_tools))
        endings = [outcome.ending for outcome in outcomes]
        ledger = Ledger(self._settings, self._now)
        steps = list(self._steps(plan, endings, sees_tools, ledger))
        usage = ledger.close(plan.attempts)
        _note_gaps(plan.attempts, endings, ledger.gaps)
        if plan.goal.task is None and steps and isinstance(steps[0], DelegationStep) and not steps[0].action:
            plan.goal.task = steps[0].run.goal.task  # a workflow passes its task to its first agent
        attempts = timeline(plan.attempts, endings)
        last_stop = max(filter(None, (attempt.ended_at for attempt in attempts)), default=None)
        heads = [head.record for frame in plan.attempts for head in frame.heads]
        return Trajectory(
            run_id=self._run_id,
            subrun_id=None if plan.call is None else _subrun_id(plan.call),
            agent=_agent_name(plan),
            started_at=attempts[0].started_at,
            ended_at=None if endings[-1] is None else last_stop,
            working_seconds=working_seconds(attempts),
            goal=plan.goal,
            conversation_id=_conversation_id(plan.attempts),
            attributes={key: value for head in heads for key, value in (head.attributes or {}).items()},
            attempts=attempts,
            steps=steps,
            answer=outcomes[-1].answer,
            termination=attempts[-1].termination,
            usage=usage,
            labels={},
            gaps=ledger.gaps.listed(),
            redactions={},
            replay_of=next((head.replay_of for head in heads if head.replay_of), None),
            started_by_run=next((head.started_by_run for head in heads if head.started_by_run), None),
        )

    def _outcomes_of(self, plan: _Plan, sees_tools: bool) -> Iterator[Outcome]:
        steps_left = plan.goal.budget.steps if plan.goal.budget is not None else None
        for frame, next_start, left in zip(plan.attempts, plan.next_starts, plan.pairing.left, strict=True):
            if steps_left is not None:
                steps_left -= sum(item.kind in ("model", "tool") for item in frame.items)
            timed_out = self._now - frame.end > self._settings.abandoned_after * 1e9
            known = Circumstances(
                is_silent=timed_out or (next_start is not None and next_start >= frame.end),
                is_paused=left == "paused",
                left_calls_unrun=sees_tools and left == "unrun",
                is_out_of_steps=steps_left is not None and steps_left <= 0,
                outcomes=self._outcomes,
            )
            self._outcomes[frame] = outcome_of(frame, known)
            yield self._outcomes[frame]

    def _steps(
        self, plan: _Plan, endings: list[Ending | None], sees_tools: bool, ledger: Ledger
    ) -> Iterator[Step]:
        models, calls = ModelSteps(ledger), CallSteps(ledger, plan.goal)
        for entry in plan.pairing.entries:
            if isinstance(entry, Call):
                if not only_gives_the_answer(entry):
                    unseen = _status_if_unseen(entry, endings[entry.attempt - 1], sees_tools)
                    yield calls.step(entry, unseen, self._built.get(entry))
            elif isinstance(entry, Entry):
                for number, said in enumerate(entry.prompted_by, 1):
                    yield UserStep(
                        id=f"{entry.node.id}.user{number}", attempt=entry.attempt, message=said.text
                    )
                if (event := entry.node.record.event) is None:
                    yield models.step(entry.node, entry.attempt)
                else:
                    yield event_step(entry.node, event, entry.attempt, ledger)


def _would_see_tools(plan: _Plan) -> bool:
    """In a run with no tool span at all, whether a call that ran would have had one."""
    has_framework = any(frame.heads or any(n.kind == "group" for n in frame.notes) for frame in plan.attempts)
    return has_framework and not any(call.result is not None and not call.subruns for call in plan.calls())


def _status_if_unseen(call: Call, ending: Ending | None, sees_tools: bool) -> Status:
    if ending is None or ending is ABANDONED or call.was_passed:
        return "unfinished"
    return "not_run" if sees_tools or ending.cause == "awaiting_approval" else "unfinished"


def _note_gaps(attempts: list[Frame], endings: list[Ending | None], missing: gaps.Gaps) -> None:
    """The gaps that belong to no one step."""
    heads = [head for frame in attempts for head in frame.heads]
    for gap in (gap for head in heads for gap in head.record.gaps):
        missing.add(gap)
    for frame, ending in zip(attempts, endings, strict=True):
        # An attempt that is running, or was killed, is bound to lack its open spans.
        orphans = (
            item for item in frame.items if type(item) is Node and item.is_orphan and not item.is_outside
        )
        if ending is not None and ending is not ABANDONED and any(orphans):
            missing.add(gaps.MISSING_PARENT)
    has_agent = any(head.kind == "agent" for head in heads)
    if has_agent and not any(item.kind in ("model", "frame") for frame in attempts for item in frame.items):
        missing.add(gaps.NO_MODEL_CALLS)


def _subrun_id(call: Call) -> str:
    frame = call.subruns[0]
    return frame.subrun_id if frame.is_declared and frame.subrun_id else call.id


def _agent_name(plan: _Plan) -> str | None:
    """Where no agent span names it: the tool that called it, or the outermost of a framework's spans."""
    if named := next(filter(None, (frame.name for frame in plan.attempts)), None):
        return named
    if plan.call is not None:
        return plan.call.tool.name if plan.call.tool is not None else None
    groups = (note for note in plan.attempts[0].notes if note.kind == "group" and not note.is_orphan)
    return next((group.record.name for group in groups), None)


def _conversation_id(attempts: list[Frame]) -> str | None:
    nodes = (node for frame in attempts for node in (*frame.heads, *frame.notes, *frame.items[:8]))
    return next(filter(None, (node.record.conversation_id for node in nodes if isinstance(node, Node))), None)
