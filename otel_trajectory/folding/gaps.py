"""The gaps that the fold can report in a run."""

from __future__ import annotations

from otel_trajectory.model.trajectory import Gap

NO_CONTENT = ("no_content", "Messages, arguments or results were not captured.")
NO_GOAL = ("no_goal", "The telemetry does not say what the task was.")
NO_MODEL_CALLS = ("no_model_calls", "No model call was recorded, so usage and cost are incomplete.")
NO_USAGE = ("no_usage", "Some model calls have no token counts, so usage and cost are incomplete.")
MISSING_PARENT = ("missing_parent", "Some spans' parents never arrived, so steps may be absent or misplaced.")
MISSING_HISTORY = ("missing_history", "A prompt builds on an earlier one that is not in the store.")
SEVERAL_TASKS = ("several_tasks", "The run holds several tasks. Its goal and answer are the last one's.")

LOST_STEPS = ("missing_sub_run", "spans_lost", "unreadable", "incomplete_trace")
"""The kinds of gap that may hide a model call, so that the cost is only a lower bound."""


def unpriced(model: str | None) -> tuple[str, str]:
    return "unpriced_model", f"No price is known for {model or 'a model without a name'}."


class Gaps:
    """Collects each gap once, with the ids of the steps that it affects."""

    def __init__(self) -> None:
        self._steps: dict[tuple[str, str], dict[str, None]] = {}

    def __contains__(self, gap: tuple[str, str]) -> bool:
        return gap in self._steps

    def add(self, gap: tuple[str, str], *steps: str) -> None:
        self._steps.setdefault(gap, {}).update(dict.fromkeys(steps))

    def discard(self, gap: tuple[str, str]) -> None:
        self._steps.pop(gap, None)

    def include(self, gaps: list[Gap]) -> None:
        for gap in gaps:
            self.add((gap.kind, gap.message), *gap.steps)

    def listed(self) -> list[Gap]:
        gaps = sorted(self._steps.items(), key=lambda pair: pair[0])
        return [Gap(kind=kind, message=message, steps=list(steps)) for (kind, message), steps in gaps]
