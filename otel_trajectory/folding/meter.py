"""What an open run has spent and how its steps read so far, known without the store or the fold."""

from __future__ import annotations

import importlib
import sys
import time
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass

from msgspec import Struct

from otel_trajectory.dialects.stops import AWAITING_APPROVAL
from otel_trajectory.errors import BudgetExhausted
from otel_trajectory.folding.prices import cost_of
from otel_trajectory.model.record import Budget, Record, Stop, Tokens
from otel_trajectory.settings import Price

_CALLS_REMEMBERED = 256
_PRICE_LIST = "genai_prices.data"
_UNKNOWN = Stop("unknown")
_ANSWERED = Stop("goal_achieved")
_CALLS_OUTSTANDING = Stop("interrupted")


def load_prices() -> None:
    importlib.import_module(_PRICE_LIST)


def are_prices_loaded() -> bool:
    return _PRICE_LIST in sys.modules


class Spent(Struct, omit_defaults=True):
    """A run's use so far. A call with no known price adds nothing to `cost_usd`."""

    steps: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float | None = None
    seconds: float = 0.0


@dataclass(slots=True)
class _CountedCall:
    """A counted call, kept for a while in case another instrumentation reports it too."""

    kind: str
    name: str | None
    start: int
    end: int
    parent_id: str | None
    tokens: Tokens | None
    reporters: set[str | None]


class UsageMeter:
    """The accounts of one attempt or sub-run. Not thread-safe: `Intake.accounting` guards it."""

    def __init__(
        self, budget: Budget | None, prices: Mapping[str, Price], parent: UsageMeter | None = None
    ) -> None:
        self.budget = budget
        self.parent = parent
        self.last_seen = time.monotonic()
        self.ending = _UNKNOWN
        """How the run would read if it stopped here."""
        self.has_unknown_price = False
        self._prices = prices
        self._opened = time.monotonic()
        self._spent = Spent()
        self._unpriced: list[tuple[Tokens, str | None, str | None, int]] = []
        self._recent: deque[_CountedCall] = deque(maxlen=_CALLS_REMEMBERED)
        self._requested = 0

    def lineage(self) -> list[UsageMeter]:
        """This ledger and those of the runs that it is part of, innermost first."""
        meters = [self]
        while (parent := meters[-1].parent) is not None:
            meters.append(parent)
        return meters

    def carry_over(self, earlier: Spent) -> None:
        self._spent.steps += earlier.steps
        self._spent.input_tokens += earlier.input_tokens
        self._spent.output_tokens += earlier.output_tokens
        self._spent.seconds += earlier.seconds
        self._add_cost(earlier.cost_usd)

    def enter(self, record: Record) -> None:
        if record.kind == "skeleton":
            return
        self.last_seen = time.monotonic()
        if record.kind in ("model", "tool"):
            duplicate_of = self._twin_of(record)
            if duplicate_of is None or (duplicate_of.tokens is None and record.tokens is not None):
                self._charge(record, steps=duplicate_of is None)
            if duplicate_of is not None and record.kind == "tool":
                return
        elif record.kind == "event" and (record.cost_usd is not None or record.tokens is not None):
            self._charge(record, steps=0)
        self._follow(record)

    def spent(self, *, priced: bool) -> Spent:
        """Without `priced`, a cost that would need the price list, which is slow to load, is left unknown."""
        while priced and self._unpriced:
            cost = cost_of(*self._unpriced.pop(), self._prices)
            self.has_unknown_price |= cost is None
            self._add_cost(cost)
        spent = self._spent
        seconds = spent.seconds + time.monotonic() - self._opened
        cost = None if self._unpriced else spent.cost_usd
        return Spent(spent.steps, spent.input_tokens, spent.output_tokens, cost, seconds)

    @property
    def limits_cost(self) -> bool:
        return self.budget is not None and self.budget.cost_usd is not None

    def exhaustion(self) -> BudgetExhausted | None:
        if self.budget is None:
            return None
        spent = self.spent(priced=self.limits_cost)
        for cause, unit, used, limit in (
            ("max_steps", "steps", spent.steps, self.budget.steps),
            ("max_tokens", "tokens", spent.input_tokens + spent.output_tokens, self.budget.tokens),
            ("max_cost", "US dollars", round(spent.cost_usd or 0, 9), self.budget.cost_usd),
            ("max_seconds", "seconds", round(spent.seconds, 3), self.budget.seconds),
        ):
            if limit is not None and used >= limit:
                return BudgetExhausted(f"Used {used} of a budget of {limit} {unit}.", cause)
        return None

    def _add_cost(self, usd: float | None) -> None:
        if usd is not None:
            self._spent.cost_usd = (self._spent.cost_usd or 0.0) + usd

    def _charge(self, record: Record, steps: int) -> None:
        tokens = record.tokens
        for meter in self.lineage():
            meter._spent.steps += steps
            meter._add_cost(record.cost_usd)
            if tokens is not None:
                meter._spent.input_tokens += tokens.input or 0
                meter._spent.output_tokens += tokens.output or 0
                if record.cost_usd is None:
                    model = record.model or record.requested_model
                    meter._unpriced.append((tokens, model, record.provider, record.start))

    def _twin_of(self, record: Record) -> _CountedCall | None:
        """The counted call that this record wraps and repeats. If there is none, the record is remembered."""
        name, reporter = record.call.name if record.call else None, record.source
        for call in reversed(self._recent):
            if call.end < record.start:
                break
            if (
                (call.kind, call.name) == (record.kind, name)
                and call.start >= record.start
                and (reporter not in call.reporters or (name is None and call.parent_id == record.span_id))
                and (call.tokens is None or record.tokens is None or call.tokens.input == record.tokens.input)
            ):
                call.reporters.add(reporter)
                return call
        self._recent.append(
            _CountedCall(
                record.kind, name, record.start, record.end, record.parent_id, record.tokens, {reporter}
            )
        )
        return None

    def _follow(self, record: Record) -> None:
        if record.kind in ("model", "content") and record.reply is not None:
            self._requested = len(record.reply.calls)
            self.ending = record.ending or (_CALLS_OUTSTANDING if self._requested else _ANSWERED)
        elif record.kind == "model" and record.ending is not None:
            self.ending = record.ending
        elif record.kind == "tool":
            self._requested -= 1
            if record.ending is not None and record.ending.cause == AWAITING_APPROVAL.cause:
                self.ending = record.ending
            elif self.ending is _ANSWERED or (self.ending is _CALLS_OUTSTANDING and self._requested <= 0):
                self.ending = _UNKNOWN
        elif record.kind in ("agent", "group") and record.ending is not None:
            self.ending = record.ending
        elif record.event is not None and record.event.decision is not None:
            self.ending = AWAITING_APPROVAL if record.event.decision == "requested" else _UNKNOWN
