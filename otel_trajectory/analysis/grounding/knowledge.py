"""What the agent has been told so far, and where in it a claim came from."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Iterator, Sequence
from datetime import date
from functools import cached_property
from typing import Any, Literal

from msgspec import Struct

from otel_trajectory.analysis.calls import error_text, result_of
from otel_trajectory.analysis.grounding.arguments import coined
from otel_trajectory.analysis.grounding.arithmetic import CHANCE_OF_PROOF, Worksheet
from otel_trajectory.analysis.grounding.dates import days_in, days_meant, follows_from
from otel_trajectory.analysis.grounding.evidence import Evidence
from otel_trajectory.analysis.grounding.specifics import Specific, Weight
from otel_trajectory.analysis.phrases import speaks_of_a_sum
from otel_trajectory.model.trajectory import CallStep, Step, ToolStep, Trajectory

Place = Literal["message", "answer", "argument"]
Origin = Literal["source", "derived", "own work", "coincidence", "error", "unchecked", "none"]

_CHANCE_OF_EXCUSE = 0.2  # a sum that is no proof is still an excuse, up to this chance
_MOST_SUMS_MISSED = 20  # a search that fails is the slowest, and by then the verdict is settled
_PARTS_AFTER_TOTAL = 16
_GOAL_SOURCES = 4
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

    @property
    def is_operand(self) -> bool:
        kind, digits = self.specific.kind, self.specific.value
        is_serial = len(digits) > 4 and digits.isdecimal()  # an item's number, or a postcode
        is_figure = kind == "amount" or (kind == "number" and not is_serial)
        return is_figure and self.specific.weight > Weight.SLIGHT and self.origin != "none"

    @property
    def today(self) -> date | None:
        moment = (self.step and self.step.started_at) or self.run.started_at
        return moment.date() if moment else None


class Knowledge:
    def __init__(self, trajectory: Trajectory) -> None:
        self._trajectory = trajectory
        self._supplied, self._errors = Evidence(), Evidence()
        self._worksheet = Worksheet()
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
            if source := self._supplied.find(claim.specific):
                claim.origin, claim.source = "source", source.step
        self._worksheet.begin(claims[0].statement)
        for position, claim in enumerate(claims):
            if claim.origin == "none":
                following = claims[position + 1 : position + _PARTS_AFTER_TOTAL]
                self._explain(claim, [each.specific for each in following if each.is_operand])
            if claim.specific.kind == "date":
                days = days_meant(claim.specific.value)
                self._dates.extend(filter(None, (day.in_year_of(claim.today or date.min) for day in days)))
            elif claim.is_operand:
                self._worksheet.state(claim.specific)

    def _explain(self, claim: Claim, following: list[Specific]) -> None:
        specific = claim.specific = self._weighed(claim.specific)
        key = specific.kind, specific.value
        if key in self._derived or (specific.weight == Weight.SLIGHT and not claim.blind):
            claim.origin = "derived"
            return
        if self._is_own_work(claim):
            claim.origin = "own work"
        elif specific.kind == "date":
            claim.origin = "derived" if self._date_follows(claim) else "none"
        elif specific.kind in ("amount", "number", "percentage"):
            claim.origin = self._origin_of_number(claim, following)
        if claim.origin == "derived":
            self._derived.add(key)
        elif claim.origin != "own work" and (error := self._errors.find(specific)):
            claim.origin, claim.source = "error", error.step
        elif claim.origin == "none" and self._supplied.may_hide(specific):
            claim.origin = "unchecked"

    def _weighed(self, specific: Specific) -> Specific:
        """A word in capitals or a measure matters once the run deals in others of its kind."""
        if not self._supplied.has_others_like(specific):
            return specific
        # A year may be common knowledge, and a period the gap between two dates far apart in the run.
        is_lesser = specific.dimension in ("year", "period")
        return specific._replace(weight=Weight.DOUBTFUL if is_lesser else Weight.FIRM)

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
        if claim.specific.kind in ("amount", "date", "url") or not (made := self._work.find(claim.specific)):
            return False
        return claim.place != "argument" or made.step is None or made.step.id in self._finished

    def _origin_of_number(self, claim: Claim, following: list[Specific]) -> Origin:
        specific = claim.specific
        countable = specific.kind == "number" and not specific.dimension and claim.place != "argument"
        if countable and self._worksheet.could_be_a_count(specific):
            return "derived"
        if self._sums_missed[claim.place, specific.weight] > _MOST_SUMS_MISSED:
            return "none"
        chance = self._worksheet.chance(specific, following)
        if chance is not None and chance <= CHANCE_OF_PROOF:
            return "derived"
        worked_out = specific.kind == "percentage" or speaks_of_a_sum(specific.context)
        excused = worked_out and chance is not None and chance <= _CHANCE_OF_EXCUSE
        self._sums_missed[claim.place, specific.weight] += not excused or specific.weight < Weight.FIRM
        return "coincidence" if excused else "none"

    def _date_follows(self, claim: Claim) -> bool:
        sources = self._supplied.sources
        nearby = (*sources[:_GOAL_SOURCES], *sources[max(_GOAL_SOURCES, len(sources) - _DATE_SOURCES) :])
        texts = [source.text[:_DATE_TEXT] for source in nearby]
        anchors = [*self._dates, *_anchors(texts, claim.today)]
        context = "\n".join([claim.statement[:_DATE_TEXT], *texts])
        return any(follows_from(day, anchors, context) for day in days_meant(claim.specific.value))


def _anchors(texts: list[str], today: date | None) -> Iterator[date]:
    if today:
        yield today
    for text in texts:
        days = dict.fromkeys(days_in(text))
        if len(days) <= 4:  # from a whole timetable, any day follows
            yield from filter(None, (day.in_year_of(today or date.min) for day in days))
