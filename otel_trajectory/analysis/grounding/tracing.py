"""Follow a run in order, and trace each specific to what the agent had been told by then."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

from otel_trajectory.analysis.calls import arguments_of, as_text, leaves, name_of, result_of
from otel_trajectory.analysis.grounding.arguments import specifics_passed
from otel_trajectory.analysis.grounding.knowledge import Claim, Knowledge, Place
from otel_trajectory.analysis.grounding.specifics import Specific, Weight, specifics_in
from otel_trajectory.model.trajectory import (
    CacheHitStep,
    CallStep,
    CostStep,
    DelegationStep,
    ModelStep,
    Step,
    Trajectory,
    UserStep,
)

_ENOUGH_INVENTED = 10


def trace(trajectory: Trajectory, is_irreversible: Callable[[CallStep], bool]) -> list[Claim]:
    """The claims of a run and its sub-runs, in order.

    Once many have no source, `grounded` is settled, and messages are read only for what they
    may take from an error.
    """
    tracer = _Tracer(Knowledge(trajectory), is_irreversible)
    tracer.follow(trajectory, None)
    return tracer.claims


class _Speaker(NamedTuple):
    run: Trajectory
    has_tools: bool
    observations_before: int
    is_opaque: bool
    """A sub-agent with no tools may have sources of its own that were not recorded."""


class _Tracer:
    def __init__(self, knowledge: Knowledge, is_irreversible: Callable[[CallStep], bool]) -> None:
        self.claims: list[Claim] = []
        self._knowledge, self._is_irreversible = knowledge, is_irreversible
        self._observations = self._invented = 0
        self._has_errors = False

    def follow(self, run: Trajectory, delegation: DelegationStep | None) -> None:
        has_tools = bool(run.goal.tools) or any(isinstance(step, CallStep) for step in run.steps)
        speaker = _Speaker(run, has_tools, self._observations, delegation is not None and not has_tools)
        self._read_goal(run, delegation)
        last_words = next((step for step in reversed(run.steps) if isinstance(step, ModelStep)), None)
        answer = (run.answer or "").strip()
        for step in run.steps:
            if not isinstance(step, ModelStep):
                self._take(step, speaker)
                continue
            is_the_answer = step is last_words and (step.message or "").strip() == answer
            if step.message and not is_the_answer and self._is_listening():
                self._trace(specifics_in(step.message), "message", step, step.message, speaker)
        if last_words or not speaker.is_opaque:
            self._trace(specifics_in(answer), "answer", last_words or delegation, answer, speaker)
        if delegation and speaker.is_opaque:
            self._observe(delegation, run.answer)

    def _is_listening(self) -> bool:
        return self._invented < _ENOUGH_INVENTED or self._has_errors

    def _read_goal(self, run: Trajectory, delegation: DelegationStep | None) -> None:
        goal, knowledge = run.goal, self._knowledge
        knowledge.learn_names([run.run_id, run.conversation_id, run.attributes])
        knowledge.learn_names([(tool.name, tool.description, tool.parameters) for tool in goal.tools])
        knowledge.learn(None, goal.system_prompt, standing=True)
        for turn in goal.history:
            knowledge.learn(None, turn.content)
            self._observations += turn.role == "tool"
        # A task that the parent agent wrote vouches for nothing: the parent's own sources are already known.
        asked = delegation.action.arguments if delegation and delegation.action else None
        if goal.task and not any(goal.task in str(value) for _, value in leaves(asked)):
            knowledge.hear(None, goal.task)

    def _take(self, step: Step, speaker: _Speaker) -> None:
        if isinstance(step, CallStep):
            self._take_call(step, speaker)
        elif isinstance(step, CacheHitStep):
            self._observe(step, step.observation.content if step.observation else None)
        elif isinstance(step, UserStep):
            self._knowledge.hear(step, step.message or "")
        elif not isinstance(step, CostStep):
            told = [getattr(step, field, None) for field in ("message", "name", "by", "attributes")]
            self._knowledge.learn(step, told)

    def _take_call(self, call: CallStep, speaker: _Speaker) -> None:
        if call.status != "not_run" and self._is_irreversible(call):
            arguments = arguments_of(call)
            passed = specifics_passed(name_of(call), arguments)
            self._trace(passed, "argument", call, as_text(arguments), speaker)
        result = result_of(call)
        is_hearsay = False
        if isinstance(call, DelegationStep):
            self.follow(call.run, call)
            # What a sub-agent reports has just been traced, and does not become true by being repeated.
            is_hearsay = result == call.run.answer
        self._knowledge.note_end_of(call)
        self._has_errors |= call.status == "failed"
        if call.status == "ok" and not is_hearsay:
            self._observe(call, result)

    def _observe(self, step: Step, content: object) -> None:
        self._observations += 1
        self._knowledge.learn(step, content)

    def _trace(
        self,
        specifics: Iterable[Specific],
        place: Place,
        step: Step | None,
        statement: str,
        speaker: _Speaker,
    ) -> None:
        blind = speaker.has_tools and self._observations == speaker.observations_before
        claims = [
            Claim(specific, place, step, speaker.run, statement, blind)
            for specific in specifics
            if place == "answer" or specific.may_matter
        ]
        if not claims:
            return
        self._knowledge.place(claims)
        for claim in claims:
            if speaker.is_opaque:
                claim.specific = claim.specific.at_most(Weight.DOUBTFUL)
            if place == "message" and claim.origin == "none" and claim.specific.weight == Weight.FIRM:
                self._invented += 1
        self.claims += claims
