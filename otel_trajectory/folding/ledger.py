"""One agent's spending, and what is missing from its trajectory."""

from __future__ import annotations

from otel_trajectory.folding import gaps
from otel_trajectory.folding.nodes import Frame
from otel_trajectory.folding.usage import total, usage_of
from otel_trajectory.model.record import Record
from otel_trajectory.model.trajectory import Usage
from otel_trajectory.settings import Settings


class Ledger:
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

    def close(self, attempts: list[Frame]) -> Usage:
        """The total. An agent's own figure repeats those below it, so it counts only where there is none."""
        if all(usage.input_tokens is None and usage.output_tokens is None for usage in self._spent):
            figures = [figure for frame in attempts if (figure := _own_figure(frame))]
            if figures:
                self._spent = [usage for usage in self._spent if usage.cost_usd is not None]
                self.gaps.discard(gaps.NO_USAGE)
            for figure in figures:
                self.spend(figure)
        return total(self._spent)


def _own_figure(frame: Frame) -> Record | None:
    return next((head.record for head in frame.heads if head.record.tokens or head.record.cost_usd), None)
