"""What an open run has spent, and why it would have stopped, kept up to date as its spans end.

The meter runs in the user's process, so it needs neither the store nor pydantic, and its memory is bounded.
It merges duplicates, prices calls and infers the termination with the fold's own functions.
"""

from __future__ import annotations

import time
from collections.abc import Mapping

from msgspec import Struct

from otel_trajectory.errors import BudgetExhausted
from otel_trajectory.folding.last_turns import LastTurns, shortened
from otel_trajectory.folding.running_totals import CallCounter, RunningTotals, Subtree
from otel_trajectory.model.record import Budget, Record, Stop
from otel_trajectory.settings import Price


class Spent(Struct, omit_defaults=True):
    """A run's use so far. A call with no known price adds to `assumed_usd`, and not to `cost_usd`."""

    steps: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float | None = None
    seconds: float = 0.0
    assumed_usd: float = 0.0


class Account(Struct, omit_defaults=True):
    """The spend and the budget that an attempt takes over from the earlier ones."""

    spent: Spent
    budget: Budget | None = None
    last_span: tuple[str, str] | None = None
    """The trace and span ids of the latest attempt, to which the next one links."""


class UsageMeter:
    """The totals of one attempt or sub-run. Not thread-safe: `SpanQueue.meter_lock` guards it."""

    def __init__(
        self, budget: Budget | None, prices: Mapping[str, Price], parent: UsageMeter | None = None
    ) -> None:
        self.budget = budget
        self.parent = parent
        self.is_counting = True
        """If not, it keeps only `last_seen`. For a run whose totals and termination nobody can ask for."""
        self.last_seen = self._opened = time.monotonic()
        self._earlier_seconds = 0.0
        self._totals: RunningTotals = RunningTotals(prices, parent._totals if parent else None)
        self._calls = CallCounter(self._totals)
        self._last_turns = LastTurns()
        self._inferred: Stop | None = None

    def lineage(self) -> list[UsageMeter]:
        """This meter and those of the runs that it is part of, innermost first."""
        meters = [self]
        while (parent := meters[-1].parent) is not None:
            meters.append(parent)
        return meters

    def carry_over(self, earlier: Spent) -> None:
        """Add what earlier attempts spent."""
        self._totals.steps += earlier.steps
        self._totals.input_tokens += earlier.input_tokens
        self._totals.output_tokens += earlier.output_tokens
        self._totals.assumed_usd += earlier.assumed_usd
        self._earlier_seconds += earlier.seconds
        if earlier.cost_usd is not None:
            self._totals.add_cost(earlier.cost_usd)

    def enter(self, record: Record) -> None:
        """Count a record. Records come in the order in which their spans end."""
        kind = record.kind
        if kind != "skeleton":
            self.last_seen = time.monotonic()
        if not self.is_counting:
            return
        if record.prompt is not None and kind in ("model", "content"):
            self._calls.add_refusals(record.prompt)
        if kind == "content":
            record = shortened(record)
            self._last_turns.add(record)
            if record.reply is not None:
                self._calls.add_logged_reply(record.span_id, record.reply)
            return
        below = self._calls.take_subtree(record.span_id)
        if kind != "run":
            if below is not None or _has_meaning(record):
                self._enter_span(shortened(record), below or Subtree())
        elif self.parent is not None and self.parent.is_counting:
            # To its caller, a sub-run is one span that says how it stopped.
            subrun = shortened(record)
            subrun.subrun_id, subrun.ending = record.subrun_id, record.ending or self._inferred
            self.parent._enter_span(subrun, below or Subtree())

    def spent(self, *, priced: bool) -> Spent:
        """Without `priced`, a cost that would need the price list, which is slow to load, is left unknown."""
        totals = self._totals
        if priced:
            totals.price()
        steps = totals.steps + (0 if self._calls.sees_tools else self._calls.outstanding_requests())
        cost = None if totals.unpriced else totals.cost_usd
        seconds = self._earlier_seconds + time.monotonic() - self._opened
        return Spent(steps, totals.input_tokens, totals.output_tokens, cost, seconds, totals.assumed_usd)

    @property
    def limits_cost(self) -> bool:
        return self.budget is not None and self.budget.cost_usd is not None

    @property
    def has_unknown_price(self) -> bool:
        return self._totals.unknown_prices > 0

    def exhaustion(self) -> BudgetExhausted | None:
        """The error for the first limit of the budget that has been reached."""
        if self.budget is None:
            return None
        spent = self.spent(priced=self.limits_cost)
        for cause, unit, used, limit in (
            ("max_steps", "steps", spent.steps, self.budget.steps),
            ("max_tokens", "tokens", spent.input_tokens + spent.output_tokens, self.budget.tokens),
            (
                "max_cost",
                "US dollars",
                round((spent.cost_usd or 0) + spent.assumed_usd, 9),
                self.budget.cost_usd,
            ),
            ("max_seconds", "seconds", round(spent.seconds, 3), self.budget.seconds),
        ):
            if limit is not None and used >= limit:
                return BudgetExhausted(f"Used {used} of a budget of {limit} {unit}.", cause)
        return None

    def termination(self, answer: str | None = None) -> Stop:
        """Why the run stopped, if it ends now with this answer and declares no reason."""
        limit = self.budget.steps if self.budget is not None else None
        self._inferred = self._last_turns.termination(
            answer,
            sees_tools=self._calls.sees_tools,
            has_outstanding_requests=self._calls.outstanding_requests() > 0,
            is_out_of_steps=limit is not None and self._totals.steps >= limit,
        )
        return self._inferred

    def _enter_span(self, record: Record, below: Subtree) -> None:
        self._last_turns.add(record, below.model_calls)
        self._calls.add(record, below)


def _has_meaning(record: Record) -> bool:
    """Whether a span with no work below it bears on the totals or on the termination."""
    if record.kind in ("skeleton", "group", "heartbeat", "gap"):
        return bool(record.ending or record.answer or record.prompt)
    return True
