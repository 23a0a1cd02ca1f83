"""Decides what supports each mention, among the sources that the agent had been given by then."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Iterator, Sequence
from datetime import date
from typing import Any, Literal

from msgspec import Struct

from otel_trajectory.analysis.grounding.arithmetic import ArithmeticSearch
from otel_trajectory.analysis.grounding.dates import dates_in, is_derivable, parse_date
from otel_trajectory.analysis.grounding.mentions import Mention, Severity
from otel_trajectory.analysis.grounding.source_index import SourceIndex
from otel_trajectory.model.trajectory import Step

StatementKind = Literal["message", "answer", "argument"]
Support = Literal[
    "source",  # a source holds it
    "derived",  # it follows by arithmetic or from a date, or is too minor to need a source
    "own",  # the agent itself passed it to a tool, as with the name of a file that it wrote
    "error",  # only a failed call holds it
    "unchecked",  # its source may be cut, redacted, not text, or in a turn before the run
    "none",
]

_MAX_FAILED_SEARCHES = 5  # a search that fails is the slowest, and by then the verdict is settled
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
    statement: str
    today: date | None
    is_guess: bool = False
    """It is in an answer for which the agent used none of its tools."""
    support: Support = "none"
    source: Step | None = None

    @property
    def is_operand(self) -> bool:
        """Whether it is a supported number that a later sum may use."""
        is_quantity = self.mention.kind in ("amount", "number") and self.mention.severity > Severity.INFO
        return is_quantity and self.support != "none"


class Evidence:
    """What the agent has been given and has done so far."""

    def __init__(self) -> None:
        self.sources = SourceIndex()
        self.errors = SourceIndex()
        self.earlier_replies = SourceIndex()
        """What it said before the run. The sources of that may have been dropped from the history."""
        self.queries = SourceIndex()
        """Its arguments to tools that only read."""
        self.actions = SourceIndex()
        """Its arguments to tools that act. Paying an amount does not make it the right one."""
        self._arithmetic = ArithmeticSearch()
        self._derived: set[tuple[str, str]] = set()
        self._stated_dates: deque[date] = deque(maxlen=4)
        self._failed_searches: Counter[tuple[StatementKind, Severity]] = Counter()

    def add_source(self, step: Step | None, content: Any, *, pinned: bool = False) -> None:
        """Add a source. The numbers in a pinned one remain operands for the whole run."""
        if content is not None:
            self.sources.add(step, content)
            self._arithmetic.add_source(content, pinned=pinned)

    def add_request(self, step: Step | None, request: str) -> None:
        """Add a user's message or, with no step, the task."""
        self.add_source(step, request, pinned=step is None)
        self._arithmetic.request = request

    def resolve(self, statement: str, claims: Sequence[Claim]) -> None:
        """Set the support of each claim of one statement."""
        for claim in claims:
            if source := self.sources.find(claim.mention):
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
        mention = claim.mention
        if mention.severity < Severity.FAIL and self.sources.contradicts(mention):
            mention = claim.mention = mention._replace(severity=Severity.FAIL)
        key = mention.kind, mention.value
        if key in self._derived or (mention.severity == Severity.INFO and not claim.is_guess):
            claim.support = "derived"
        elif self._is_own(claim):
            claim.support = "own"
        elif self._is_derived(claim, following):
            claim.support = "derived"
            self._derived.add(key)
        elif error := self.errors.find(mention):
            claim.support, claim.source = "error", error.step
        elif self.earlier_replies.find(mention) or self.sources.may_hide(mention):
            claim.support = "unchecked"

    def _is_own(self, claim: Claim) -> bool:
        mention = claim.mention
        if mention.kind == "amount":
            return claim.stated_in != "argument" and self.queries.find(mention) is not None
        used = self.queries.find(mention) or self.actions.find(mention)
        # It may speak of whatever it tried, but may act only on what a tool has accepted.
        return used is not None and (
            claim.stated_in != "argument" or not used.step or used.step.status == "ok"
        )

    def _is_derived(self, claim: Claim, following: list[Mention]) -> bool:
        mention = claim.mention
        if mention.kind not in ("amount", "number", "percentage"):
            return mention.kind == "date" and self._is_derived_date(claim)
        countable = mention.kind == "number" and claim.stated_in != "argument"
        if countable and self._arithmetic.could_be_a_count(mention):
            return True
        group = claim.stated_in, mention.severity
        if self._failed_searches[group] >= _MAX_FAILED_SEARCHES:
            return False
        is_explained = self._arithmetic.explains(mention, following)
        self._failed_searches[group] += not is_explained
        return is_explained

    def _is_derived_date(self, claim: Claim) -> bool:
        sources = self.sources.sources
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
