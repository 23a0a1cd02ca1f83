"""Builds the trajectory of a run and of each of its sub-runs."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise

from msgspec import Struct

from otel_trajectory.folding import gaps
from otel_trajectory.folding.steps.build import (
    CallSteps,
    ModelSteps,
    event_step,
    implied_refusal,
    is_answer_call,
)
from otel_trajectory.folding.steps.calls import Call
from otel_trajectory.folding.steps.goal import goal_of
from otel_trajectory.folding.steps.inputs import add_inputs
from otel_trajectory.folding.steps.pairing import PairedNode, Pairing
from otel_trajectory.folding.termination import ABANDONED, Outcome, StopEvidence, outcome_of
from otel_trajectory.folding.timeline import next_starts, timeline, working_seconds
from otel_trajectory.folding.tree.evidence import mark_structured_answer
from otel_trajectory.folding.tree.nodes import AgentScope, Node
from otel_trajectory.folding.tree.scopes import outermost_first
from otel_trajectory.folding.tree.subagents import find_unmarked_agents
from otel_trajectory.folding.usage import UsageTotals
from otel_trajectory.model.json_values import text_or_empty
from otel_trajectory.model.record import Status, Stop
from otel_trajectory.model.trajectory import (
    Attempt,
    DelegationStep,
    Goal,
    ModelStep,
    Step,
    Trajectory,
    UserStep,
)
from otel_trajectory.settings import Settings


class _AgentPlan(Struct, eq=False):
    """One agent's attempts and paired calls, before the trajectories of its sub-runs are built."""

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
        self.input_setters: list[Callable[[], None]] = []

    def build(self, attempts: list[AgentScope]) -> list[Trajectory]:
        """The run's trajectory, then those of its sub-runs. `input_setters` then add the models' inputs."""
        plans = [self._plan(attempts, None, None)]
        for plan in plans:
            calls = plan.calls()
            self._has_tool_spans |= any(call.execution is not None for call in calls)
            plans += [self._plan_subrun(plan, call) for call in calls if call.subruns]
        for plan in reversed(plans):
            self._built[plan.call] = self._trajectory(plan)
        return [self._built[plan.call] for plan in plans]

    def _plan(self, attempts: list[AgentScope], next_start: int | None, call: Call | None) -> _AgentPlan:
        for scope in attempts:
            mark_structured_answer(scope)
            find_unmarked_agents(scope)
        goal = goal_of(attempts, self._settings)
        return _AgentPlan(attempts, Pairing(attempts), goal, next_starts(attempts, next_start), call)

    def _plan_subrun(self, parent: _AgentPlan, call: Call) -> _AgentPlan:
        # A sub-run may outlive an attempt that ended, but is presumed to have died with one that was killed.
        dies_with_parent = parent.call is not None or parent.attempts[call.attempt - 1].is_open
        plan = self._plan(
            call.subruns, parent.next_starts[call.attempt - 1] if dies_with_parent else None, call
        )
        first = call.subruns[0]
        states_history = any(span.transcript and span.transcript.opening for span in first.agent_spans)
        has_own_goal = first.is_declared and (states_history or plan.goal.task != parent.goal.task)
        if first.handoff and not has_own_goal:
            plan.goal.task, plan.goal.history = parent.goal.task, []
        return plan

    def _trajectory(self, plan: _AgentPlan) -> Trajectory:
        sees_tools = self._has_tool_spans or _would_see_tools(plan)
        outcomes = list(self._outcomes_of(plan, sees_tools))
        stops = [outcome.ending for outcome in outcomes]
        totals = UsageTotals(self._settings, self._now)
        agent_spans = [span.record for scope in plan.attempts for span in scope.agent_spans]
        is_imported = bool(agent_spans) and all(span.is_imported for span in agent_spans)
        transcribed = [goal_of([scope], self._settings) for scope in plan.attempts] if is_imported else []
        steps = list(self._steps(plan, stops, sees_tools, totals))
        numbered = [(step, step.attempt) for step in steps]  # the fold may yet renumber their attempts
        models = {each.node.id: each.node for each in plan.pairing.entries if type(each) is PairedNode}
        self.input_setters.append(partial(add_inputs, numbered, models, transcribed, self._settings))
        usage = totals.close(plan.attempts)
        _add_attempt_gaps(plan.attempts, stops, totals.gaps)
        if plan.goal.task is None and steps and isinstance(steps[0], DelegationStep) and not steps[0].action:
            plan.goal.task = steps[0].run.goal.task  # a workflow passes its task to its first agent
        attempts = timeline(plan.attempts, stops)
        if len(attempts) > 1:
            self._note_new_tasks(plan, attempts, totals.gaps)
        last_end = max(filter(None, (attempt.ended_at for attempt in attempts)), default=None)
        attributes = {key: value for span in agent_spans for key, value in (span.attributes or {}).items()}
        return Trajectory(
            run_id=self._run_id,
            subrun_id=None if plan.call is None else _subrun_id(plan.call),
            agent=_agent_name(plan),
            release=text_or_empty(attributes.get("release")) or _first_stated("release", plan.attempts[::-1]),
            started_at=attempts[0].started_at,
            ended_at=None if stops[-1] is None else last_end,
            working_seconds=working_seconds(attempts),
            goal=plan.goal,
            conversation_id=_first_stated("conversation_id", plan.attempts),
            attributes=attributes,
            attempts=attempts,
            steps=steps,
            answer=outcomes[-1].answer,
            termination=attempts[-1].termination,
            usage=usage,
            labels={},
            feedback=[],
            judgements=[],
            gaps=totals.gaps.listed(),
            redactions={},
            replay_of=next((span.replay_of for span in agent_spans if span.replay_of), None),
            started_by_run=next((span.started_by_run for span in agent_spans if span.started_by_run), None),
            imported=is_imported,
        )

    def _note_new_tasks(self, plan: _AgentPlan, attempts: list[Attempt], missing: gaps.Gaps) -> None:
        """Give an attempt its task if that is new. After a success, a new task is no resumption."""
        first = task = plan.goal.task
        for scope, (earlier, attempt) in zip(plan.attempts[1:], pairwise(attempts), strict=True):
            given = goal_of([scope], self._settings)
            if given.task in (None, task):
                continue
            task = attempt.task = given.task
            attempts[0].task = first
            has_succeeded = earlier.termination and earlier.termination.reason == "goal_achieved"
            if has_succeeded or scope.is_another_task or gaps.SEVERAL_TASKS in missing:
                plan.goal.task, plan.goal.history = given.task, given.history
                missing.add(gaps.SEVERAL_TASKS)

    def _outcomes_of(self, plan: _AgentPlan, sees_tools: bool) -> Iterator[Outcome]:
        steps_left = plan.goal.budget.steps if plan.goal.budget is not None else None
        for scope, next_start, left in zip(plan.attempts, plan.next_starts, plan.pairing.left, strict=True):
            if steps_left is not None:
                items = (item for inner in outermost_first([scope]) for item in inner.items)
                steps_left -= sum(item.kind in ("model", "tool") for item in items)
            timed_out = self._now - scope.end > self._settings.abandoned_after * 1e9
            evidence = StopEvidence(
                is_silent=timed_out or (next_start is not None and next_start >= scope.end),
                is_paused=left == "paused",
                left_calls_unrun=sees_tools and left == "unrun",
                is_out_of_steps=steps_left is not None and steps_left <= 0,
                outcomes=self._outcomes,
            )
            self._outcomes[scope] = outcome_of(scope, evidence)
            yield self._outcomes[scope]

    def _steps(
        self, plan: _AgentPlan, stops: list[Stop | None], sees_tools: bool, totals: UsageTotals
    ) -> Iterator[Step]:
        models, calls = ModelSteps(totals), CallSteps(totals, plan.goal, self._settings.irreversible_tools)
        asked: dict[Node | None, ModelStep] = {}
        for entry in plan.pairing.entries:
            if isinstance(entry, Call):
                if not is_answer_call(entry):
                    unseen = _status_if_unseen(entry, stops[entry.attempt - 1], sees_tools)
                    step = calls.step(entry, unseen, self._built.get(entry))
                    if step.status == "not_run" and (refusal := implied_refusal(entry, plan.pairing.denials)):
                        yield refusal
                    yield step
                elif entry.asked_by in asked:
                    asked[entry.asked_by].answer_call = calls.action(entry)
            elif isinstance(entry, PairedNode):
                for number, said in enumerate(entry.prompted_by, 1):
                    yield UserStep(
                        id=f"{entry.node.id}.user{number}", attempt=entry.attempt, message=said.text
                    )
                if (event := entry.node.record.event) is None:
                    yield asked.setdefault(entry.node, models.step(entry.node, entry.attempt))
                else:
                    yield event_step(entry.node, event, entry.attempt, totals)


def _would_see_tools(plan: _AgentPlan) -> bool:
    """Whether a call that ran would have had a span, in a run that has no tool span at all."""
    has_framework = any(scope.agent_spans or scope.groups() for scope in plan.attempts)
    return has_framework and not any(
        call.result and call.asked_by and not call.subruns for call in plan.calls()
    )


def _status_if_unseen(call: Call, stop: Stop | None, sees_tools: bool) -> Status:
    """The status of a requested call that has neither a span nor a result."""
    if stop is None or stop is ABANDONED or call.was_passed:
        return "unfinished"
    return "not_run" if sees_tools or stop.cause == "awaiting_approval" else "unfinished"


def _add_attempt_gaps(attempts: list[AgentScope], stops: list[Stop | None], missing: gaps.Gaps) -> None:
    """Add the gaps that belong to no single step."""
    agent_spans = [span for scope in attempts for span in scope.agent_spans]
    for gap in (gap for span in agent_spans for gap in span.record.gaps):
        missing.add(gap)
    for scope, stop in zip(attempts, stops, strict=True):
        # An attempt that is running, or was killed, is bound to lack its open spans.
        orphans = (
            item for item in scope.items if type(item) is Node and item.is_orphan and not item.is_outside
        )
        if stop is not None and stop is not ABANDONED and any(orphans):
            missing.add(gaps.MISSING_PARENT)
    has_agent = any(span.kind == "agent" for span in agent_spans)
    if has_agent and not any(item.kind in ("model", "scope") for scope in attempts for item in scope.items):
        missing.add(gaps.NO_MODEL_CALLS)


def _subrun_id(call: Call) -> str:
    scope = call.subruns[0]
    return scope.subrun_id if scope.is_declared and scope.subrun_id else call.id


def _agent_name(plan: _AgentPlan) -> str | None:
    """The agent's own name, or else that of the tool that called it, or of its outermost group."""
    if named := next(filter(None, (scope.name for scope in plan.attempts)), None):
        return named
    if plan.call is not None:
        return plan.call.tool.name if plan.call.tool is not None else None
    return next((group.record.name for group in plan.attempts[0].groups() if not group.is_orphan), None)


def _first_stated(field: str, attempts: list[AgentScope]) -> str | None:
    nodes = (
        node for scope in attempts for node in (*scope.agent_spans, *scope.other_spans, *scope.items[:8])
    )
    return next(filter(None, (getattr(node.record, field) for node in nodes if isinstance(node, Node))), None)
