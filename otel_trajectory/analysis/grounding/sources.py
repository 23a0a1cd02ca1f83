"""Follows a run in order, and traces each mention to what the agent had been told by then."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import date
from functools import cached_property
from typing import Any, Literal, NamedTuple

from msgspec import Struct

from otel_trajectory.analysis.calls import arguments_of, error_text, name_of, result_of
from otel_trajectory.analysis.grounding.arguments import coined, mentions_passed
from otel_trajectory.analysis.grounding.arithmetic import CHANCE_OF_PROOF, ArithmeticSearch
from otel_trajectory.analysis.grounding.dates import days_in, days_meant, follows_from
from otel_trajectory.analysis.grounding.evidence import Evidence
from otel_trajectory.analysis.grounding.mentions import Mention, Weight, mentions_in
from otel_trajectory.analysis.phrases import speaks_of_a_sum
from otel_trajectory.model.json_values import leaves, text_or_empty
from otel_trajectory.model.trajectory import (
    CacheHitStep,
    CallStep,
    CostStep,
    DelegationStep,
    ModelStep,
    Step,
    ToolStep,
    Trajectory,
    UserStep,
)

Place = Literal["message", "answer", "argument"]
Origin = Literal["source", "derived", "own work", "coincidence", "error", "unchecked", "none"]

_CHANCE_OF_EXCUSE = 0.2  # a sum that is no proof is still an excuse, up to this chance
_MAX_SUMS_MISSED = 20  # a search that fails is the slowest, and by then the verdict is settled
_PARTS_AFTER_TOTAL = 16
_GOAL_SOURCES = 4
_DATE_SOURCES = 8
_DATE_TEXT = 4000

_ENOUGH_INVENTED = 10


class Claim(Struct, gc=False):
    """One specific that the agent stated or acted on, and where it came from."""

    mention: Mention
    place: Place
    step: Step | None
    run: Trajectory
    statement: str
    blind: bool
    """Its run had tools, and had yet to get anything from one."""
    origin: Origin = "none"
    source: Step | None = None

    @property
    def is_operand(self) -> bool:
        kind, digits = self.mention.kind, self.mention.value
        is_serial = len(digits) > 4 and digits.isdecimal()  # an item's number, or a postcode
        is_figure = kind == "amount" or (kind == "number" and not is_serial)
        return is_figure and self.mention.weight > Weight.SLIGHT and self.origin != "none"

    @property
    def today(self) -> date | None:
        moment = (self.step and self.step.started_at) or self.run.started_at
        return moment.date() if moment else None


class SourceIndex:
    def __init__(self, trajectory: Trajectory) -> None:
        self._trajectory = trajectory
        self._supplied, self._errors = Evidence(), Evidence()
        self._worksheet = ArithmeticSearch()
        self._finished: set[str] = set()
        self._derived: set[tuple[str, str]] = set()
        self._dates: deque[date] = deque(maxlen=4)
        self._sums_missed: Counter[tuple[Place, Weight]] = Counter()

    def learn(self, step: Step | None, content: Any, *, standing: bool = False) -> None:
        """Take in a source. The numbers in a standing one stay at hand for the whole run."""
        if content is not None:
            self._supplied.add(step, content)
            self._worksheet.see(content, standing=standing)

    def learn_names(self, content: Any) -> None:
        """Take in a source whose numbers are no operands."""
        self._supplied.add(None, content)

    def hear(self, step: Step | None, request: str) -> None:
        self.learn(step, request, standing=step is None)
        self._worksheet.hear(request)

    def note_end_of(self, call: CallStep) -> None:
        self._finished.add(call.id)
        if call.status == "failed":
            self._errors.add(call, [error_text(call), result_of(call), call.error and call.error.type])

    def place(self, claims: Sequence[Claim]) -> None:
        """Set the origin of each claim of one statement."""
        for claim in claims:
            if source := self._supplied.find(claim.mention):
                claim.origin, claim.source = "source", source.step
        self._worksheet.begin(claims[0].statement)
        for position, claim in enumerate(claims):
            if claim.origin == "none":
                following = claims[position + 1 : position + _PARTS_AFTER_TOTAL]
                self._explain(claim, [each.mention for each in following if each.is_operand])
            if claim.mention.kind == "date":
                days = days_meant(claim.mention.value)
                self._dates.extend(filter(None, (day.in_year_of(claim.today or date.min) for day in days)))
            elif claim.is_operand:
                self._worksheet.state(claim.mention)

    def _explain(self, claim: Claim, following: list[Mention]) -> None:
        mention = claim.mention = self._weighed(claim.mention)
        key = mention.kind, mention.value
        if key in self._derived or (mention.weight == Weight.SLIGHT and not claim.blind):
            claim.origin = "derived"
            return
        if self._is_own_work(claim):
            claim.origin = "own work"
        elif mention.kind == "date":
            claim.origin = "derived" if self._date_follows(claim) else "none"
        elif mention.kind in ("amount", "number", "percentage"):
            claim.origin = self._origin_of_number(claim, following)
        if claim.origin == "derived":
            self._derived.add(key)
        elif claim.origin != "own work" and (error := self._errors.find(mention)):
            claim.origin, claim.source = "error", error.step
        elif claim.origin == "none" and self._supplied.may_hide(mention):
            claim.origin = "unchecked"

    def _weighed(self, mention: Mention) -> Mention:
        """A word in capitals or a measure matters once the run deals in others of its kind."""
        if not self._supplied.has_others_like(mention):
            return mention
        # A year may be common knowledge, and a period the gap between two dates far apart in the run.
        is_lesser = mention.dimension in ("year", "period")
        return mention._replace(weight=Weight.DOUBTFUL if is_lesser else Weight.FIRM)

    @cached_property
    def _work(self) -> Evidence:
        work = Evidence()
        for turn in self._trajectory.goal.history:
            work.add(None, [coined(call.name, call.arguments) for call in turn.tool_calls])
        for step in self._trajectory.walk():
            if isinstance(step, ToolStep) and step.status == "ok":
                work.add(step, coined(step.action.name, step.action.arguments) or None)
        return work

    def _is_own_work(self, claim: Claim) -> bool:
        """The agent may announce a name before it makes the thing, but may act only on what it has made."""
        if claim.mention.kind in ("amount", "date", "url") or not (made := self._work.find(claim.mention)):
            return False
        return claim.place != "argument" or made.step is None or made.step.id in self._finished

    def _origin_of_number(self, claim: Claim, following: list[Mention]) -> Origin:
        mention = claim.mention
        countable = mention.kind == "number" and not mention.dimension and claim.place != "argument"
        if countable and self._worksheet.could_be_a_count(mention):
            return "derived"
        if self._sums_missed[claim.place, mention.weight] > _MAX_SUMS_MISSED:
            return "none"
        chance = self._worksheet.chance(mention, following)
        if chance is not None and chance <= CHANCE_OF_PROOF:
            return "derived"
        worked_out = mention.kind == "percentage" or speaks_of_a_sum(mention.context)
        excused = worked_out and chance is not None and chance <= _CHANCE_OF_EXCUSE
        self._sums_missed[claim.place, mention.weight] += not excused or mention.weight < Weight.FIRM
        return "coincidence" if excused else "none"

    def _date_follows(self, claim: Claim) -> bool:
        sources = self._supplied.sources
        nearby = (*sources[:_GOAL_SOURCES], *sources[max(_GOAL_SOURCES, len(sources) - _DATE_SOURCES) :])
        texts = [source.text[:_DATE_TEXT] for source in nearby]
        anchors = [*self._dates, *_anchors(texts, claim.today)]
        context = "\n".join([claim.statement[:_DATE_TEXT], *texts])
        return any(follows_from(day, anchors, context) for day in days_meant(claim.mention.value))


def _anchors(texts: list[str], today: date | None) -> Iterator[date]:
    if today:
        yield today
    for text in texts:
        days = dict.fromkeys(days_in(text))
        if len(days) <= 4:  # from a whole timetable, any day follows
            yield from filter(None, (day.in_year_of(today or date.min) for day in days))


def trace(trajectory: Trajectory, is_irreversible: Callable[[CallStep], bool]) -> list[Claim]:
    """The claims of a run and its sub-runs, in order.

    Once many have no source, `grounded` is settled, and messages are read only for what they
    may take from an error.
    """
    tracer = _Tracer(SourceIndex(trajectory), is_irreversible)
    tracer.follow(trajectory, None)
    return tracer.claims


class _Speaker(NamedTuple):
    run: Trajectory
    has_tools: bool
    observations_before: int
    is_opaque: bool
    """A sub-agent with no tools may have sources of its own that were not recorded."""


class _Tracer:
    def __init__(self, knowledge: SourceIndex, is_irreversible: Callable[[CallStep], bool]) -> None:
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
                self._trace(mentions_in(step.message), "message", step, step.message, speaker)
        if last_words or not speaker.is_opaque:
            self._trace(mentions_in(answer), "answer", last_words or delegation, answer, speaker)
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
            passed = mentions_passed(name_of(call), arguments)
            self._trace(passed, "argument", call, text_or_empty(arguments), speaker)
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
        mentions: Iterable[Mention],
        place: Place,
        step: Step | None,
        statement: str,
        speaker: _Speaker,
    ) -> None:
        blind = speaker.has_tools and self._observations == speaker.observations_before
        claims = [
            Claim(mention, place, step, speaker.run, statement, blind)
            for mention in mentions
            if place == "answer" or mention.may_matter
        ]
        if not claims:
            return
        self._knowledge.place(claims)
        for claim in claims:
            if speaker.is_opaque:
                claim.mention = claim.mention.at_most(Weight.DOUBTFUL)
            if place == "message" and claim.origin == "none" and claim.mention.weight == Weight.FIRM:
                self._invented += 1
        self.claims += claims
