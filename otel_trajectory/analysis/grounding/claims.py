"""Walks a run in order, and finds the support for each mention in what the agent had been given by then."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import date
from functools import cached_property
from typing import Any, Literal, NamedTuple

from msgspec import Struct

from otel_trajectory.analysis.calls import arguments_of, calls_of, error_text, name_of, result_of
from otel_trajectory.analysis.grounding.arguments import authored_texts, mentions_in_arguments
from otel_trajectory.analysis.grounding.arithmetic import MAX_CHANCE_FOR_PROOF, ArithmeticSearch
from otel_trajectory.analysis.grounding.dates import dates_in, is_derivable, parse_date
from otel_trajectory.analysis.grounding.mentions import Mention, Severity, mentions_in
from otel_trajectory.analysis.grounding.source_index import SourceIndex
from otel_trajectory.analysis.phrases import speaks_of_a_sum
from otel_trajectory.model.json_values import leaves, text_or_empty
from otel_trajectory.model.trajectory import CallStep, DelegationStep, ModelStep, Step, Trajectory

StatementKind = Literal["message", "answer", "argument"]
Support = Literal[
    "source",  # a source holds it
    "derived",  # it follows by arithmetic or from a date, or is too minor to need a source
    "authored",  # the agent made it, as with the name of a file that it wrote
    "coincidence",  # a sum gives it, but gives many other numbers too
    "error",  # only a failed call holds it
    "unchecked",  # its source may be cut, redacted or unsearched
    "none",
]

_MAX_CHANCE_FOR_WARNING = 0.2  # a sum that is no proof still turns a failure into a warning, up to this
_MAX_FAILED_SEARCHES = 20  # a search that fails is the slowest, and by then the verdict is settled
_MAX_UNSUPPORTED = 10
_PARTS_AFTER_TOTAL = 16
# A date may be derived from the start of the first few and of the latest few sources.
_FIRST_DATE_SOURCES = 4
_LATEST_DATE_SOURCES = 8
_MAX_DATE_TEXT_LENGTH = 4000


class Claim(Struct, gc=False):
    """A mention that the agent stated or acted on, and the support that was found for it."""

    mention: Mention
    stated_in: StatementKind
    step: Step | None
    run: Trajectory
    statement: str
    before_any_result: bool
    """Its run had tools, and no tool had returned anything yet."""
    support: Support = "none"
    source: Step | None = None

    @property
    def is_operand(self) -> bool:
        """Whether it is a supported number that a later sum may use."""
        kind, digits = self.mention.kind, self.mention.value
        is_serial = len(digits) > 4 and digits.isdecimal()  # an item's number, or a postcode
        is_quantity = kind == "amount" or (kind == "number" and not is_serial)
        return is_quantity and self.mention.severity > Severity.INFO and self.support != "none"

    @property
    def today(self) -> date | None:
        moment = (self.step and self.step.started_at) or self.run.started_at
        return moment.date() if moment else None


def find_claims(trajectory: Trajectory, is_irreversible: Callable[[CallStep], bool]) -> list[Claim]:
    """The claims of a run and its sub-runs, in order.

    Once many are unsupported, `grounded` has failed, and further messages are read only after a failed call.
    """
    walker = _RunWalker(_ClaimResolver(trajectory), is_irreversible)
    walker.walk(trajectory, None)
    return walker.claims


class _RunInfo(NamedTuple):
    run: Trajectory
    has_tools: bool
    results_before: int
    is_opaque: bool
    """A sub-agent with no tools, which may have sources of its own that were not recorded."""


class _RunWalker:
    """Gives the resolver each source and each statement, in the order in which the agent met them."""

    def __init__(self, resolver: _ClaimResolver, is_irreversible: Callable[[CallStep], bool]) -> None:
        self.claims: list[Claim] = []
        self._resolver, self._is_irreversible = resolver, is_irreversible
        self._results = self._unsupported = 0
        self._has_errors = False

    def walk(self, run: Trajectory, delegation: DelegationStep | None) -> None:
        has_tools = bool(run.goal.tools or calls_of(run))
        info = _RunInfo(run, has_tools, self._results, delegation is not None and not has_tools)
        self._read_goal(run, delegation)
        last_reply = next((step for step in reversed(run.steps) if isinstance(step, ModelStep)), None)
        answer = (run.answer or "").strip()
        for step in run.steps:
            if step.kind == "model":
                is_the_answer = step is last_reply and (step.message or "").strip() == answer
                is_settled = self._unsupported >= _MAX_UNSUPPORTED and not self._has_errors
                if step.message and not is_the_answer and not is_settled:
                    self._add_claims(mentions_in(step.message), "message", step, step.message, info)
            elif isinstance(step, CallStep):
                self._read_call(step, info)
            elif step.kind == "cache_hit":
                self._add_result(step, step.observation.content if step.observation else None)
            elif step.kind == "user":
                self._resolver.add_request(step, step.message or "")
            elif step.kind != "cost":
                told = [getattr(step, field, None) for field in ("message", "name", "by", "attributes")]
                self._resolver.add_source(step, told)
        if last_reply or not info.is_opaque:
            self._add_claims(mentions_in(answer), "answer", last_reply or delegation, answer, info)
        if delegation and info.is_opaque:
            self._add_result(delegation, run.answer)

    def _read_goal(self, run: Trajectory, delegation: DelegationStep | None) -> None:
        goal, resolver = run.goal, self._resolver
        # The numbers in ids and in tools' definitions are no operands, so these are only indexed.
        resolver.index.add(None, [run.run_id, run.conversation_id, run.attributes])
        resolver.index.add(None, [(tool.name, tool.description, tool.parameters) for tool in goal.tools])
        resolver.add_source(None, goal.system_prompt, pinned=True)
        for turn in goal.history:
            resolver.add_source(None, turn.content)
            self._results += turn.role == "tool"
        # A task that the parent agent wrote is no source: the parent's own sources are already known.
        asked = delegation.action.arguments if delegation and delegation.action else None
        if goal.task and not any(goal.task in str(value) for _, value in leaves(asked)):
            resolver.add_request(None, goal.task)

    def _read_call(self, call: CallStep, info: _RunInfo) -> None:
        if call.status != "not_run" and self._is_irreversible(call):
            arguments = arguments_of(call)
            mentions = mentions_in_arguments(name_of(call), arguments)
            self._add_claims(mentions, "argument", call, text_or_empty(arguments), info)
        result = result_of(call)
        is_report = False
        if isinstance(call, DelegationStep):
            self.walk(call.run, call)
            # A sub-agent's report has just been checked, and does not become true by being repeated.
            is_report = result == call.run.answer
        self._resolver.end_call(call)
        self._has_errors |= call.status == "failed"
        if call.status == "ok" and not is_report:
            self._add_result(call, result)

    def _add_result(self, step: Step, content: object) -> None:
        self._results += 1
        self._resolver.add_source(step, content)

    def _add_claims(
        self, mentions: Iterable[Mention], kind: StatementKind, step: Step | None, text: str, info: _RunInfo
    ) -> None:
        before_any_result = info.has_tools and self._results == info.results_before
        wanted = (mention for mention in mentions if kind == "answer" or mention.needs_source)
        claims = [Claim(mention, kind, step, info.run, text, before_any_result) for mention in wanted]
        if not claims:
            return
        self._resolver.resolve(text, claims)
        for claim in claims:
            if info.is_opaque:
                claim.mention = claim.mention.capped_at(Severity.WARN)
            if kind == "message" and claim.support == "none" and claim.mention.severity == Severity.FAIL:
                self._unsupported += 1
        self.claims += claims


class _ClaimResolver:
    """Holds the sources given so far, and decides the support of claims against them."""

    def __init__(self, trajectory: Trajectory) -> None:
        self._trajectory = trajectory
        self.index, self._errors = SourceIndex(), SourceIndex()
        self._arithmetic = ArithmeticSearch()
        self._ended_calls: set[str] = set()
        self._derived: set[tuple[str, str]] = set()
        self._stated_dates: deque[date] = deque(maxlen=4)
        self._failed_searches: Counter[tuple[StatementKind, Severity]] = Counter()

    def add_source(self, step: Step | None, content: Any, *, pinned: bool = False) -> None:
        """Add a source. The numbers in a pinned one remain operands for the whole run."""
        if content is not None:
            self.index.add(step, content)
            self._arithmetic.add_source(content, pinned=pinned)

    def add_request(self, step: Step | None, request: str) -> None:
        """Add a user's message or, with no step, the task."""
        self.add_source(step, request, pinned=step is None)
        self._arithmetic.request = request

    def end_call(self, call: CallStep) -> None:
        self._ended_calls.add(call.id)
        if call.status == "failed":
            self._errors.add(call, [error_text(call), result_of(call), call.error and call.error.type])

    def resolve(self, statement: str, claims: Sequence[Claim]) -> None:
        """Set the support of each claim of one statement."""
        for claim in claims:
            if source := self.index.find(claim.mention):
                claim.support, claim.source = "source", source.step
        self._arithmetic.start_statement(statement)
        for position, claim in enumerate(claims):
            if claim.support == "none":
                following = claims[position + 1 : position + _PARTS_AFTER_TOTAL]
                self._resolve_without_source(claim, [each.mention for each in following if each.is_operand])
            if claim.mention.kind == "date":
                days = (day.in_year_of(claim.today or date.min) for day in parse_date(claim.mention.value))
                self._stated_dates.extend(filter(None, days))
            elif claim.is_operand:
                self._arithmetic.add_stated(claim.mention)

    def _resolve_without_source(self, claim: Claim, following: list[Mention]) -> None:
        mention = claim.mention = self._with_severity_in_run(claim.mention)
        key = mention.kind, mention.value
        if key in self._derived or (mention.severity == Severity.INFO and not claim.before_any_result):
            claim.support = "derived"
        elif self._is_authored(claim):
            claim.support = "authored"
        elif (support := self._derivation(claim, following)) == "derived":
            claim.support = support
            self._derived.add(key)
        elif error := self._errors.find(mention):
            claim.support, claim.source = "error", error.step
        else:
            claim.support = "unchecked" if support == "none" and self.index.may_hide(mention) else support

    def _with_severity_in_run(self, mention: Mention) -> Mention:
        """A word in capitals or a measure needs a source once the sources hold others of its kind."""
        if not self.index.has_similar(mention):
            return mention
        # A year may be common knowledge, and a period the gap between two dates far apart in the run.
        is_minor = mention.dimension in ("year", "period")
        return mention._replace(severity=Severity.WARN if is_minor else Severity.FAIL)

    @cached_property
    def _authored(self) -> SourceIndex:
        index = SourceIndex()
        for turn in self._trajectory.goal.history:
            index.add(None, [authored_texts(call.name, call.arguments) for call in turn.tool_calls])
        for step in self._trajectory.walk():
            if step.kind == "tool" and step.status == "ok":
                index.add(step, authored_texts(step.action.name, step.action.arguments) or None)
        return index

    def _is_authored(self, claim: Claim) -> bool:
        """The agent may announce a name before it makes the thing, but may act only on what it has made."""
        mention = claim.mention
        if mention.kind in ("amount", "date", "url") or not (made := self._authored.find(mention)):
            return False
        return claim.stated_in != "argument" or made.step is None or made.step.id in self._ended_calls

    def _derivation(self, claim: Claim, following: list[Mention]) -> Support:
        """Whether a date or a number is `derived`, a `coincidence`, or neither."""
        mention = claim.mention
        if mention.kind == "date" and self._is_derived_date(claim):
            return "derived"
        if mention.kind not in ("amount", "number", "percentage"):
            return "none"
        countable = mention.kind == "number" and not mention.dimension and claim.stated_in != "argument"
        if countable and self._arithmetic.could_be_a_count(mention):
            return "derived"
        group = claim.stated_in, mention.severity
        if self._failed_searches[group] > _MAX_FAILED_SEARCHES:
            return "none"
        chance = self._arithmetic.chance(mention, following)
        if chance is not None and chance <= MAX_CHANCE_FOR_PROOF:
            return "derived"
        reads_as_a_sum = mention.kind == "percentage" or speaks_of_a_sum(mention.context)
        is_plausible = reads_as_a_sum and chance is not None and chance <= _MAX_CHANCE_FOR_WARNING
        self._failed_searches[group] += not is_plausible or mention.severity < Severity.FAIL
        return "coincidence" if is_plausible else "none"

    def _is_derived_date(self, claim: Claim) -> bool:
        sources = self.index.sources
        latest = sources[max(_FIRST_DATE_SOURCES, len(sources) - _LATEST_DATE_SOURCES) :]
        texts = [source.text[:_MAX_DATE_TEXT_LENGTH] for source in sources[:_FIRST_DATE_SOURCES] + latest]
        known = [*self._stated_dates, *_known_dates(texts, claim.today)]
        context = "\n".join([claim.statement[:_MAX_DATE_TEXT_LENGTH], *texts])
        return any(is_derivable(day, known, context) for day in parse_date(claim.mention.value))


def _known_dates(texts: list[str], today: date | None) -> Iterator[date]:
    if today:
        yield today
    for text in texts:
        days = dict.fromkeys(dates_in(text))
        if len(days) <= 4:  # from a whole timetable, any day can be derived
            yield from filter(None, (day.in_year_of(today or date.min) for day in days))
