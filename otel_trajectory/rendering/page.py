"""A run laid out as a page: which of its steps are on it, and where each link leads."""

from __future__ import annotations

from dataclasses import dataclass
from urllib.parse import quote

from otel_trajectory.model.trajectory import Step
from otel_trajectory.rendering.links import Link, run_url, trace_links
from otel_trajectory.rendering.outline import Outline
from otel_trajectory.rendering.strip import Strip
from otel_trajectory.settings import Settings


@dataclass(frozen=True)
class RunPage:
    """`shown` has the positions of the steps on the page, and values are cut at `value_limit` characters.

    A `served` page links to other pages for the rest. Any other stands alone.
    """

    outline: Outline
    settings: Settings
    shown: range
    value_limit: int | None = None
    served: bool = False

    def step_href(self, step_id: str) -> str:
        if self.outline.positions[step_id] in self.shown:
            return _fragment(step_id)
        return self.permalink(step_id)

    def permalink(self, step_id: str) -> str:
        """It names the step and not its page, as late records can move it to another."""
        if self.served and len(self.shown) < len(self.outline.steps):
            return run_url(self.outline.trajectory.run_id, step=step_id) + _fragment(step_id)
        return _fragment(step_id)

    def span_links(self, step: Step) -> list[Link]:
        return trace_links(self.settings, step.trace_id, step.span_id, step.started_at)

    def traces(self) -> list[tuple[int, str, list[Link]]]:
        """Each trace's attempt, id and links."""
        return [
            (attempt.number, trace_id, trace_links(self.settings, trace_id, when=attempt.started_at))
            for attempt in self.outline.trajectory.attempts
            for trace_id in attempt.trace_ids
        ]

    def strip(self) -> Strip | None:
        return Strip(self.outline) if len(self.outline.steps) > 1 else None


def _fragment(step_id: str) -> str:
    return f"#step-{quote(step_id, safe='')}"
