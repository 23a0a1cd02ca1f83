"""Tokens and money. What is not known is never counted as nothing."""

from __future__ import annotations

from collections.abc import Iterable

from otel_trajectory.folding import gaps
from otel_trajectory.folding.prices import cost_of
from otel_trajectory.folding.tree.nodes import AgentScope
from otel_trajectory.model.record import Record
from otel_trajectory.model.span import UNTIMED_BEFORE
from otel_trajectory.model.trajectory import Usage
from otel_trajectory.settings import Settings

_PLACES = 12  # keeps a sum of prices free of binary noise
_COUNTS = ("input_tokens", "output_tokens", "cached_input_tokens", "cache_write_tokens", "reasoning_tokens")


def usage_of(record: Record, settings: Settings, now: int) -> Usage:
    """One call's usage. Providers do not bill a failed call, so its lack of counts leaves nothing unknown."""
    tokens, cost = record.tokens, record.cost_usd
    if tokens is None:
        return Usage(cost_usd=cost, cost_partial=cost is None and record.failure is None)
    if cost is None:
        at = record.start if record.start >= UNTIMED_BEFORE else now
        for model in filter(None, (record.model, record.requested_model)):
            if (cost := cost_of(tokens, model, record.provider, at, settings.prices)) is not None:
                break
        cost = record.estimated_cost_usd if cost is None else round(cost, _PLACES)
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


def total(parts: Iterable[Usage]) -> Usage:
    rows = [vars(part) for part in parts]
    sums = {}
    for name in (*_COUNTS, "cost_usd"):
        if known := [row[name] for row in rows if row[name] is not None]:
            sums[name] = round(sum(known), _PLACES)
    return Usage(**sums, cost_partial=any(row["cost_partial"] for row in rows))


class UsageTotals:
    def __init__(self, settings: Settings, now: int) -> None:
        self.gaps = gaps.Gaps()
        self._spent: list[Usage] = []
        self._settings = settings
        self._now = now

    def spend(self, record: Record, *step_id: str) -> Usage:
        usage = usage_of(record, self._settings, self._now)
        if usage.cost_partial:
            unpriced = record.tokens is not None and usage.cost_usd is None
            gap = gaps.unpriced(record.model or record.requested_model) if unpriced else gaps.NO_USAGE
            self.gaps.add(gap, *step_id)
        self._spent.append(usage)
        return usage

    def include(self, subrun: Usage) -> None:
        self._spent.append(subrun)

    def close(self, attempts: list[AgentScope]) -> Usage:
        """The total. An agent's own figure repeats those below it, so it counts only where there is none."""
        if all(usage.input_tokens is None and usage.output_tokens is None for usage in self._spent):
            figures = [figure for scope in attempts if (figure := _own_figure(scope))]
            if figures:
                self._spent = [usage for usage in self._spent if usage.cost_usd is not None]
                self.gaps.discard(gaps.NO_USAGE)
            for figure in figures:
                self.spend(figure)
        return total(self._spent)


def _own_figure(scope: AgentScope) -> Record | None:
    return next(
        (head.record for head in scope.agent_spans if head.record.tokens or head.record.cost_usd), None
    )
