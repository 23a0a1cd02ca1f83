"""Builds the trajectory of a run and of each of its sub-runs."""

from __future__ import annotations

from collections.abc import Iterator

from msgspec import Struct

from otel_trajectory.folding import gaps
from otel_trajectory.folding.steps.build import CallSteps, ModelSteps, event_step, only_gives_the_answer
from otel_trajectory.folding.steps.calls import Call
from otel_trajectory.folding.steps.goal import goal_of
from otel_trajectory.folding.steps.pairing import PairedNode, Pairing
from otel_trajectory.folding.termination import ABANDONED, Outcome, StopEvidence, outcome_of
from otel_trajectory.folding.timeline import next_starts, timeline, working_seconds
from otel_trajectory.folding.tree.evidence import mark_structured_answer
from otel_trajectory.folding.tree.nodes import AgentScope, Node
from otel_trajectory.folding.tree.subagents import find_unmarked_agents
from otel_trajectory.folding.usage import UsageTotals
from otel_trajectory.model.record import Status, Stop
from otel_trajectory.model.trajectory import DelegationStep, Goal, Step, Trajectory, UserStep
from otel_trajectory.settings import Settings


class _Plan(Struct, eq=False):
    """One agent's attempts, before the trajectories of its sub-runs are known."""

    attempts: list[AgentScope]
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
        self._outcomes: dict[AgentScope, Outcome] = {}
        self._has_tool_spans = False

    def build(self, attempts: list[AgentScope]) -> list[Trajectory]:
        """The run's trajectory, then those of its sub-runs."""
        plans = [self._plan(attempts, None, None)]
        for plan in plans:
            calls = plan.calls()
            self._has_tool_spans |= any(call.execution is not None for call in calls)
            plans += [self._plan_subrun(plan, call) for call in calls if call.subruns]
        for plan in reversed(plans):
            self._built[plan.call] = self._trajectory(plan)
        return [self._built[plan.call] for plan in plans]

    def _plan(self, attempts: list[AgentScope], next_start: int | None, call: Call | None) -> _Plan:
        for scope in attempts:
            mark_structured_answer(scope)
            find_unmarked_agents(scope)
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
        totals = UsageTotals(self._settings, self._now)
        steps = list(self._steps(plan, endings, sees_tools, totals))
        usage = totals.close(plan.attempts)
        _note_gaps(plan.attempts, endings, totals.gaps)
        if plan.goal.task is None and steps and isinstance(steps[0], DelegationStep) and not steps[0].action:
            plan.goal.task = steps[0].run.goal.task  # a workflow passes its task to its first agent
        attempts = timeline(plan.attempts, endings)
        last_stop = max(filter(None, (attempt.ended_at for attempt in attempts)), default=None)
        agent_spans = [head.record for scope in plan.attempts for head in scope.agent_spans]
        return Trajectory(
            run_id=self._run_id,
            subrun_id=None if plan.call is None else _subrun_id(plan.call),
            agent=_agent_name(plan),
            started_at=attempts[0].started_at,
            ended_at=None if endings[-1] is None else last_stop,
            working_seconds=working_seconds(attempts),
            goal=plan.goal,
            conversation_id=_conversation_id(plan.attempts),
            attributes={key: value for head in agent_spans for key, value in (head.attributes or {}).items()},
            attempts=attempts,
            steps=steps,
            answer=outcomes[-1].answer,
            termination=attempts[-1].termination,
            usage=usage,
            labels={},
            gaps=totals.gaps.listed(),
            redactions={},
            replay_of=next((head.replay_of for head in agent_spans if head.replay_of), None),
            started_by_run=next((head.started_by_run for head in agent_spans if head.started_by_run), None),
        )

    def _outcomes_of(self, plan: _Plan, sees_tools: bool) -> Iterator[Outcome]:
        steps_left = plan.goal.budget.steps if plan.goal.budget is not None else None
        for scope, next_start, left in zip(plan.attempts, plan.next_starts, plan.pairing.left, strict=True):
            if steps_left is not None:
                steps_left -= sum(item.kind in ("model", "tool") for item in scope.items)
            timed_out = self._now - scope.end > self._settings.abandoned_after * 1e9
            known = StopEvidence(
                is_silent=timed_out or (next_start is not None and next_start >= scope.end),
                is_paused=left == "paused",
                left_calls_unrun=sees_tools and left == "unrun",
                is_out_of_steps=steps_left is not None and steps_left <= 0,
                outcomes=self._outcomes,
            )
            self._outcomes[scope] = outcome_of(scope, known)
            yield self._outcomes[scope]

    def _steps(
        self, plan: _Plan, endings: list[Stop | None], sees_tools: bool, totals: UsageTotals
    ) -> Iterator[Step]:
        models, calls = ModelSteps(totals), CallSteps(totals, plan.goal)
        for entry in plan.pairing.entries:
            if isinstance(entry, Call):
                if not only_gives_the_answer(entry):
                    unseen = _status_if_unseen(entry, endings[entry.attempt - 1], sees_tools)
                    yield calls.step(entry, unseen, self._built.get(entry))
            elif isinstance(entry, PairedNode):
                for number, said in enumerate(entry.prompted_by, 1):
                    yield UserStep(
                        id=f"{entry.node.id}.user{number}", attempt=entry.attempt, message=said.text
                    )
                if (event := entry.node.record.event) is None:
                    yield models.step(entry.node, entry.attempt)
                else:
                    yield event_step(entry.node, event, entry.attempt, totals)


def _would_see_tools(plan: _Plan) -> bool:
    """In a run with no tool span at all, whether a call that ran would have had one."""
    has_framework = any(
        scope.agent_spans or any(n.kind == "group" for n in scope.other_spans) for scope in plan.attempts
    )
    return has_framework and not any(call.result is not None and not call.subruns for call in plan.calls())


def _status_if_unseen(call: Call, ending: Stop | None, sees_tools: bool) -> Status:
    if ending is None or ending is ABANDONED or call.was_passed:
        return "unfinished"
    return "not_run" if sees_tools or ending.cause == "awaiting_approval" else "unfinished"


def _note_gaps(attempts: list[AgentScope], endings: list[Stop | None], missing: gaps.Gaps) -> None:
    """The gaps that belong to no one step."""
    agent_spans = [head for scope in attempts for head in scope.agent_spans]
    for gap in (gap for head in agent_spans for gap in head.record.gaps):
        missing.add(gap)
    for scope, ending in zip(attempts, endings, strict=True):
        # An attempt that is running, or was killed, is bound to lack its open spans.
        orphans = (
            item for item in scope.items if type(item) is Node and item.is_orphan and not item.is_outside
        )
        if ending is not None and ending is not ABANDONED and any(orphans):
            missing.add(gaps.MISSING_PARENT)
    has_agent = any(head.kind == "agent" for head in agent_spans)
    if has_agent and not any(item.kind in ("model", "frame") for scope in attempts for item in scope.items):
        missing.add(gaps.NO_MODEL_CALLS)


def _subrun_id(call: Call) -> str:
    scope = call.subruns[0]
    return scope.subrun_id if scope.is_declared and scope.subrun_id else call.id


def _agent_name(plan: _Plan) -> str | None:
    """Where no agent span names it: the tool that called it, or the outermost of a framework's spans."""
    if named := next(filter(None, (scope.name for scope in plan.attempts)), None):
        return named
    if plan.call is not None:
        return plan.call.tool.name if plan.call.tool is not None else None
    groups = (note for note in plan.attempts[0].other_spans if note.kind == "group" and not note.is_orphan)
    return next((group.record.name for group in groups), None)


def _conversation_id(attempts: list[AgentScope]) -> str | None:
    nodes = (
        node for scope in attempts for node in (*scope.agent_spans, *scope.other_spans, *scope.items[:8])
    )
    return next(filter(None, (node.record.conversation_id for node in nodes if isinstance(node, Node))), None)
