"""Tokens and cost of steps and trajectories. An unknown figure is `None` and a gap, never zero."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from otel_trajectory.folding import gaps
from otel_trajectory.folding.prices import COST_PLACES, cost_of_call
from otel_trajectory.folding.tree.nodes import AgentScope
from otel_trajectory.model.record import Record
from otel_trajectory.model.trajectory import Usage
from otel_trajectory.settings import Settings

_COUNTS = ("input_tokens", "output_tokens", "cached_input_tokens", "cache_write_tokens", "reasoning_tokens")


def total(parts: Iterable[Usage]) -> Usage:
    """The sum of what is known. A figure that no part has stays `None`."""
    rows = [vars(part) for part in parts]
    sums = {}
    for name in (*_COUNTS, "cost_usd"):
        if known := [row[name] for row in rows if row[name] is not None]:
            sums[name] = round(sum(known), COST_PLACES)
    return Usage(**sums, cost_partial=any(row["cost_partial"] for row in rows))


class UsageTotals:
    """Adds up one trajectory's usage, and collects its gaps, while its steps are built."""

    def __init__(self, settings: Settings, now: int) -> None:
        self.gaps = gaps.Gaps()
        self._spent: list[Usage] = []
        self._prices = settings.prices
        self._now = now

    def spend(self, record: Record, *step_id: str) -> Usage:
        """Add a call's usage, and return it."""
        usage = _usage_of(record, cost_of_call(record, self._prices, self._now))
        if usage.cost_partial:
            unpriced = record.tokens is not None and usage.cost_usd is None
            gap = gaps.unpriced(record.model or record.requested_model) if unpriced else gaps.NO_USAGE
            self.gaps.add(gap, *step_id)
        self._spent.append(usage)
        return usage

    def include(self, subrun: Usage) -> None:
        self._spent.append(subrun)

    def close(self, attempts: list[AgentScope]) -> Usage:
        """The total. An agent's own figure sums its calls, so it counts only if none of them has tokens."""
        if all(usage.input_tokens is None and usage.output_tokens is None for usage in self._spent):
            figures = [figure for scope in attempts for figure in _own_figures(scope)]
            if figures:
                self._spent = [usage for usage in self._spent if usage.cost_usd is not None]
                self.gaps.discard(gaps.NO_USAGE)
            for figure in figures:
                self.spend(figure)
        return total(self._spent)


def _usage_of(record: Record, cost: float | None) -> Usage:
    tokens = record.tokens
    if tokens is None:  # providers do not bill a failed call, so its lack of counts leaves nothing unknown
        return Usage(cost_usd=cost, cost_partial=cost is None and record.failure is None)
    half_counted = (
        record.kind == "model" and record.cost_usd is None and None in (tokens.input, tokens.output)
    )
    return Usage(
        input_tokens=tokens.input,
        output_tokens=tokens.output,
        cached_input_tokens=tokens.cached_input,
        cache_write_tokens=tokens.cache_write,
        reasoning_tokens=tokens.reasoning,
        cost_usd=cost,
        cost_partial=cost is None or half_counted,
    )


def _own_figures(scope: AgentScope) -> Iterator[Record]:
    """The agent spans that state usage, one for each stretch of time: those inside another only repeat it."""
    stating = [span for span in scope.agent_spans if span.record.tokens or span.record.cost_usd]
    counted_until = -1
    for span in sorted(stating, key=lambda span: (span.start, -span.end)):
        if span.start >= counted_until and span.end > counted_until:
            counted_until = span.end
            yield span.record
