"""Follow a run in order, and trace each specific to what the agent had been told by then."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from datetime import date
from typing import Any, Literal

from msgspec import Struct

from otel_trajectory.analysis.calls import arguments_of, as_text, error_text, name_of, result_of
from otel_trajectory.analysis.grounding.arguments import coined, specifics_passed
from otel_trajectory.analysis.grounding.arithmetic import Worksheet
from otel_trajectory.analysis.grounding.dates import days_in, days_meant, follows_from
from otel_trajectory.analysis.grounding.evidence import Evidence, Source
from otel_trajectory.analysis.grounding.specifics import Specific, Weight, specifics_in
from otel_trajectory.analysis.phrases import speaks_of_a_sum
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

Place = Literal["message", "answer", "argument"]
Origin = Literal["source", "derived", "own work", "coincidence", "error", "none"]

# A sum that this share of nearby numbers would also match is no proof, and beyond the second it is no excuse.
_CHANCE_OF_PROOF = 0.1
_CHANCE_OF_EXCUSE = 0.35
_PARTS_AFTER_TOTAL = 16
_MOST_SUMS_MISSED = 20  # by then the verdict is settled, and a search that fails is the slowest
_DATE_SOURCES = 8
_DATE_TEXT = 4000


class Claim(Struct, gc=False):
    """One specific that the agent stated or acted on, and where it came from."""

    specific: Specific
    place: Place
    step: Step | None
    run: Trajectory
    statement: str
    blind: bool
    """Its run had tools, and had yet to get anything from one."""
    origin: Origin = "none"
    source: Step | None = None


def trace(trajectory: Trajectory, is_irreversible: Callable[[CallStep], bool]) -> list[Claim]:
    """The claims of a run and its sub-runs, in order."""
    tracer = _Tracer(is_irreversible)
    tracer.follow(trajectory, None)
    for claim in tracer.claims:  # the agent may announce a name before it makes the thing
        if claim.origin == "none" and claim.place != "argument" and tracer.is_own_work(claim.specific):
            claim.origin = "own work"
    return tracer.claims


def _may_matter(claim: Claim) -> bool:
    specific = claim.specific
    return specific.weight > Weight.SLIGHT or claim.place == "answer" or specific.kind == "capitals"


def _is_operand(claim: Claim) -> bool:
    specific = claim.specific
    return (
        claim.origin != "none" and specific.kind in ("amount", "number") and specific.weight > Weight.SLIGHT
    )


class _Tracer:
    def __init__(self, is_irreversible: Callable[[CallStep], bool]) -> None:
        self.claims: list[Claim] = []
        self._is_irreversible = is_irreversible
        self._supplied, self._errors, self._own = Evidence(), Evidence(), Evidence()
        self._unread_work: list[CallStep] = []
        self._worksheet = Worksheet()
        self._derived: set[tuple[str, str]] = set()
        self._dates: deque[date] = deque(maxlen=4)
        self._sums_missed: Counter[Weight] = Counter()
        self._observations = 0

    def follow(self, run: Trajectory, delegation: DelegationStep | None) -> None:
        self._read_goal(run, delegation)
        has_tools = bool(run.goal.tools) or any(isinstance(step, CallStep) for step in run.steps)
        seen_before = self._observations - any(turn.role == "tool" for turn in run.goal.history)
        last_words = next((step for step in reversed(run.steps) if isinstance(step, ModelStep)), None)
        answer = (run.answer or "").strip()

        def claim(specifics: Iterable[Specific], place: Place, step: Step | None, statement: str) -> None:
            blind = has_tools and self._observations == seen_before
            if (
                delegation is not None and not has_tools
            ):  # it may have sources that were not recorded as tools
                specifics = (each.at_most(Weight.DOUBTFUL) for each in specifics)
            self._trace([Claim(specific, place, step, run, statement, blind) for specific in specifics])

        for step in run.steps:
            if isinstance(step, ModelStep):
                if step.message and not (step is last_words and step.message.strip() == answer):
                    claim(specifics_in(step.message), "message", step, step.message)
                continue
            if isinstance(step, CallStep) and step.status != "not_run" and self._is_irreversible(step):
                claim(
                    specifics_passed(name_of(step), arguments_of(step)),
                    "argument",
                    step,
                    as_text(arguments_of(step)),
                )
            self._learn_from(step)
        handed_over = any(
            isinstance(step, DelegationStep) and step.run.answer == run.answer for step in run.steps
        )
        if (
            answer
            and (delegation is None or run.steps or has_tools)
            and not (handed_over and last_words is None)
        ):
            claim(specifics_in(answer), "answer", last_words or delegation, answer)
        if delegation is not None and not has_tools:
            self._observe(delegation, run.answer)

    def _read_goal(self, run: Trajectory, delegation: DelegationStep | None) -> None:
        goal = run.goal
        self._supplied.add(None, [run.run_id, run.conversation_id, run.attributes])
        self._supplied.add(None, [(tool.name, tool.description, tool.parameters) for tool in goal.tools])
        self._supplied.add(None, goal.system_prompt)
        self._worksheet.see(goal.system_prompt, standing=True)
        for turn in goal.history:
            self._supply(None, turn.content)
            self._own.add(None, [coined(call.name, call.arguments) for call in turn.tool_calls])
        # A task that the parent agent wrote vouches for nothing: the parent's own sources are already here.
        asked = as_text(delegation.action.arguments) if delegation and delegation.action else ""
        if goal.task and as_text([goal.task])[2:-2] not in asked and goal.task != asked:
            self._supplied.add(None, goal.task)
            self._worksheet.see(goal.task, standing=True)
            self._worksheet.hear(goal.task)

    def _learn_from(self, step: Step) -> None:
        if isinstance(step, DelegationStep):
            self.follow(step.run, step)
        if isinstance(step, CallStep):
            self._learn_from_call(step)
        elif isinstance(step, CacheHitStep):
            self._observe(step, step.observation.content if step.observation else None)
        elif isinstance(step, UserStep):
            self._supply(step, step.message)
            self._worksheet.hear(step.message or "")
        elif not isinstance(step, CostStep):
            self._supply(
                step, [getattr(step, field, None) for field in ("message", "name", "by", "attributes")]
            )

    def _learn_from_call(self, call: CallStep) -> None:
        result = result_of(call)
        if call.status == "failed":
            self._errors.add(call, [error_text(call), result, call.error and call.error.type])
        elif call.status == "ok":
            if not isinstance(call, DelegationStep):
                self._unread_work.append(call)
            # What a sub-agent reports has been traced already, and does not become true by being repeated.
            if not (isinstance(call, DelegationStep) and result == call.run.answer):
                self._observe(call, result)

    def _observe(self, step: Step, content: Any) -> None:
        self._observations += 1
        self._supply(step, content)

    def _supply(self, step: Step | None, content: Any) -> None:
        if content is not None:
            self._supplied.add(step, content)
            self._worksheet.see(content)

    def is_own_work(self, specific: Specific) -> bool:
        if specific.kind in ("amount", "date", "url"):
            return False
        for call in self._unread_work:
            self._own.add(call, coined(name_of(call), arguments_of(call)))
        self._unread_work.clear()
        return self._own.find(specific) is not None

    def _trace(self, claims: list[Claim]) -> None:
        claims = [claim for claim in claims if _may_matter(claim)]
        self.claims += claims
        for claim in claims:
            if source := self._supplied.find(claim.specific):
                claim.origin, claim.source = "source", source.step
        for position, claim in enumerate(claims):
            if position == 0:
                self._worksheet.begin(claim.statement)
            if claim.origin == "none":
                following = claims[position + 1 : position + _PARTS_AFTER_TOTAL]
                self._explain(claim, [each.specific for each in following if _is_operand(each)])
            self._note(claim)

    def _note(self, claim: Claim) -> None:
        specific = claim.specific
        if specific.kind == "date":
            today = self._today(claim) or date.min
            self._dates.extend(filter(None, (day.in_year_of(today) for day in days_meant(specific.value))))
        elif _is_operand(claim):
            self._worksheet.state(specific)

    def _explain(self, claim: Claim, following: list[Specific]) -> None:
        if claim.specific.kind == "capitals" and self._supplied.has_codes_like(claim.specific.value):
            claim.specific = claim.specific._replace(weight=Weight.FIRM)
        specific = claim.specific
        error = self._errors.find(specific)
        if (specific.weight == Weight.SLIGHT and not claim.blind) or (
            specific.kind,
            specific.value,
        ) in self._derived:
            claim.origin = "derived"
        elif claim.place == "argument" and self.is_own_work(specific):
            claim.origin = "own work"
        elif specific.kind == "date":
            claim.origin = "derived" if self._date_follows(claim) else "none"
        elif specific.kind in ("amount", "number", "percentage"):
            claim.origin = self._origin_of_number(claim, following)
        if claim.origin == "derived" and specific.weight > Weight.SLIGHT:
            self._derived.add((specific.kind, specific.value))
        if error and claim.origin in ("none", "coincidence"):
            claim.origin, claim.source = "error", error.step

    def _origin_of_number(self, claim: Claim, following: list[Specific]) -> Origin:
        specific = claim.specific
        if (
            specific.kind == "number"
            and claim.place != "argument"
            and self._worksheet.could_be_a_count(specific)
        ):
            return "derived"
        if self._sums_missed[specific.weight] > _MOST_SUMS_MISSED:
            return "none"
        chance = self._worksheet.chance(specific, following)
        if chance is not None and chance <= _CHANCE_OF_PROOF:
            return "derived"
        excused = chance is not None and chance <= _CHANCE_OF_EXCUSE and speaks_of_a_sum(specific.context)
        self._sums_missed[specific.weight] += not excused or specific.weight < Weight.FIRM
        return "coincidence" if excused else "none"

    def _date_follows(self, claim: Claim) -> bool:
        sources = self._supplied.sources
        nearby: list[Source] = [*sources[:4], *sources[4:][-_DATE_SOURCES:]]
        context = "\n".join([claim.statement[:_DATE_TEXT], *(source.text[:_DATE_TEXT] for source in nearby)])
        anchors = [*self._dates, *self._anchors(nearby, self._today(claim))]
        return any(follows_from(day, anchors, context) for day in days_meant(claim.specific.value))

    @staticmethod
    def _today(claim: Claim) -> date | None:
        moment = (claim.step and claim.step.started_at) or claim.run.started_at
        return moment.date() if moment else None

    @staticmethod
    def _anchors(sources: list[Source], today: date | None) -> Iterator[date]:
        if today:
            yield today
        for source in sources:
            days = dict.fromkeys(days_in(source.text[:_DATE_TEXT]))
            if len(days) <= 4:  # from a whole timetable, any day follows
                yield from filter(None, (day.in_year_of(today or date.min) for day in days))
