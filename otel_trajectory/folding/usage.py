"""Tokens and cost of steps and trajectories. An unknown figure is `None` and a gap, never zero."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from otel_trajectory.folding import gaps
from otel_trajectory.folding.prices import COST_PLACES, price_call
from otel_trajectory.folding.tree.nodes import AgentScope
from otel_trajectory.model.record import Record
from otel_trajectory.model.trajectory import Usage
from otel_trajectory.settings import Settings

_COUNTS = ("input_tokens", "output_tokens", "cached_input_tokens", "cache_write_tokens", "reasoning_tokens")
_UNPRICED_EXTRAS = (
    "unpriced_usage",
    "No price is known for a call's service tier, audio, cache lifetime or hosted tools, so cost is inexact.",
)
_CHARGED_TOOLS = frozenset({"code_interpreter", "code_execution", "bash_code_execution", "image_generation"})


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
        cost = price_call(record, self._prices, self._now)
        usage = _usage_of(record, cost.usd)
        if usage.cost_usd is not None and (cost.is_partial or _has_unpriced_tools(record)):
            usage.cost_partial = True
            self.gaps.add(_UNPRICED_EXTRAS, *step_id)
        elif usage.cost_partial:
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


def _has_unpriced_tools(record: Record) -> bool:
    """Whether the provider ran a tool that it charges for by time or by the piece, and no cost is stated."""
    if record.reply is None or not record.reply.hosted or record.cost_usd is not None:
        return False
    names = (call.name for each in record.reply.hosted for call in each.calls)
    return not record.estimated_cost_usd and not _CHARGED_TOOLS.isdisjoint(names)


def _usage_of(record: Record, cost: float | None) -> Usage:
    tokens = record.tokens
    if tokens is None:  # providers do not bill a failed call, so its lack of counts leaves nothing unknown
        return Usage(cost_usd=cost, cost_partial=cost is None and record.failure is None)
    is_stated = record.cost_usd is not None or cost == record.estimated_cost_usd
    half_counted = record.kind == "model" and not is_stated and None in (tokens.input, tokens.output)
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
