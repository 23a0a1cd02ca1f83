"""A run laid out as a page: its timeline, the steps on it, and where each link leads."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby, pairwise
from operator import itemgetter
from typing import NamedTuple
from urllib.parse import quote

from otel_trajectory.model.trajectory import CostStep, DelegationStep, ModelStep, Step, ToolStep
from otel_trajectory.rendering import wording
from otel_trajectory.rendering.links import TraceLink, run_url, trace_links
from otel_trajectory.rendering.outline import Outline
from otel_trajectory.rendering.steps import end_of, is_irreversible
from otel_trajectory.settings import Settings

_NARROWEST_MARK = 0.5
_WAITS_SHARE = 0.04  # of the working time, for each wait: a night's pause must not squash the work
_TONES = ("plain", "irreversible", "bad")

Extent = tuple[float, float]


class TimelineMark(NamedTuple):
    x: float
    width: float
    lane: str
    tone: str
    position: int


class Wait(NamedTuple):
    x: float
    width: float
    words: str


class Timeline:
    """Where some step has no time, or none took any, steps are spaced evenly and `timed` is false."""

    def __init__(self, outline: Outline) -> None:
        self._steps = [step for _, step in outline.steps]
        self.waits: list[Wait] = []
        extents = self._in_time(outline)
        self.timed = extents is not None
        count = len(self._steps)
        self._extents = extents or [(100 * at / count, 100 * (at + 0.8) / count) for at in range(count)]

    def marks(self) -> list[TimelineMark]:
        """One mark for each place in each lane. Where steps crowd, the one that matters most stands."""
        marks: dict[tuple[str, int], TimelineMark] = {}
        for position, (step, (start, end)) in enumerate(zip(self._steps, self._extents, strict=True)):
            x, lane, tone = min(start, 100 - _NARROWEST_MARK), _lane(step), _tone(step)
            rival = marks.get(place := (lane, int(x / _NARROWEST_MARK)))
            if rival is None or _TONES.index(tone) > _TONES.index(rival.tone):
                marks[place] = TimelineMark(
                    round(x, 2), round(max(end - x, _NARROWEST_MARK), 2), lane, tone, position
                )
        return sorted(marks.values(), key=lambda mark: (mark.lane != "subrun", _TONES.index(mark.tone)))

    def cost_path(self) -> str | None:
        """An SVG path, in a square of 100, that climbs during each call by what the call cost."""
        payments = sorted(
            (round(end, 1), round(start, 1), step.usage.cost_usd)
            for step, (start, end) in zip(self._steps, self._extents, strict=True)
            if isinstance(step, ModelStep | CostStep) and step.usage.cost_usd
        )
        total = sum(cost for _, _, cost in payments)
        if total <= 0:
            return None
        path, reached, spent = ["M0 100"], 0.0, 0.0
        for end, together in groupby(payments, key=itemgetter(0)):
            _, starts, costs = zip(*together, strict=True)
            spent += sum(costs)
            path.append(f"H{max(starts[0], reached):g}L{end:g} {100 - 100 * spent / total:.0f}")
            reached = end
        return "".join(path) + "H100"

    def _in_time(self, outline: Outline) -> list[Extent] | None:
        spans = [(step.started_at, end_of(step) or step.started_at) for step in self._steps]
        known = [(start, end) for start, end in spans if start and end]
        if len(known) < len(spans) or all(start == end for start, end in known):
            return None
        first, last = min(map(min, known)), max(map(max, known))
        waits: list[tuple[datetime, datetime]] = []
        for before, after in pairwise(outline.trajectory.attempts):
            free_from = waits[-1][1] if waits else first
            if (
                before.ended_at
                and after.started_at
                and free_from <= before.ended_at < after.started_at <= last
            ):
                waits.append((before.ended_at, after.started_at))
        place = _scale([first, *(edge for wait in waits for edge in wait), last])
        for start, end in waits:
            words = wording.duration((end - start).total_seconds())
            self.waits.append(Wait(round(place(start), 2), round(place(end) - place(start), 2), words))
        return [(place(start), place(end)) for start, end in known]


def _scale(edges: list[datetime]) -> Callable[[datetime], float]:
    """From a time to a percentage, where the stretches between `edges` are work and waiting by turns."""
    lengths = [(end - start).total_seconds() for start, end in pairwise(edges)]
    wait_length = sum(lengths[::2]) * _WAITS_SHARE or 1.0
    places = [0.0]
    for index, length in enumerate(lengths):
        places.append(places[-1] + (wait_length if index % 2 else length))

    def place(time: datetime) -> float:
        index = min(bisect_right(edges, time), len(lengths)) - 1
        progress = (time - edges[index]).total_seconds() / (lengths[index] or 1)
        return 100 * (places[index] + progress * (places[index + 1] - places[index])) / places[-1]

    return place


def _lane(step: Step) -> str:
    if isinstance(step, DelegationStep):
        return "subrun"
    return step.kind if isinstance(step, ModelStep | ToolStep) else "event"


def _tone(step: Step) -> str:
    if step.status in ("failed", "unfinished"):
        return "bad"
    return "irreversible" if is_irreversible(step) else "plain"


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

    def span_links(self, step: Step) -> list[TraceLink]:
        return trace_links(self.settings, step.trace_id, step.span_id, step.started_at)

    def traces(self) -> list[tuple[int, str, list[TraceLink]]]:
        """Each trace's attempt, id and links."""
        return [
            (attempt.number, trace_id, trace_links(self.settings, trace_id, when=attempt.started_at))
            for attempt in self.outline.trajectory.attempts
            for trace_id in attempt.trace_ids
        ]

    def strip(self) -> Timeline | None:
        return Timeline(self.outline) if len(self.outline.steps) > 1 else None


def _fragment(step_id: str) -> str:
    return f"#step-{quote(step_id, safe='')}"
