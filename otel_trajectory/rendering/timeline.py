"""The geometry of a run's timeline: its steps, waits, cost and context, in percent of the width."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable
from datetime import datetime
from itertools import groupby, pairwise
from operator import itemgetter
from typing import NamedTuple

from otel_trajectory.model.trajectory import Step
from otel_trajectory.rendering import wording
from otel_trajectory.rendering.outline import Outline
from otel_trajectory.rendering.steps import end_of, is_irreversible

_MIN_MARK_WIDTH = 0.5
_CROWDED_STEPS = 1000
_WAIT_SHARE = 0.04  # of the working time, for each wait: a night's pause must not squash the work
_LANES = {"model": "model", "tool": "tool", "delegation": "subrun"}
_PRIORITY = {"plain": 0, "irreversible": 1, "bad": 2}


class TimelineMark(NamedTuple):
    x: float
    width: float
    lane: str
    style: str
    position: int


class ContextBar(NamedTuple):
    """The context at one model call. `share` is 1 for the largest, and `noted` if the input has notes."""

    x: float
    width: float
    share: float
    noted: bool
    position: int


class TimelineWait(NamedTuple):
    x: float
    width: float
    words: str


class Timeline:
    """Steps placed in time. If one has no time or none took any, they are spaced evenly and not `timed`."""

    def __init__(self, outline: Outline) -> None:
        self._outline = outline
        self._steps = [step for _, step in outline.steps]
        self.waits: list[TimelineWait] = []
        extents = self._timed_extents(outline)
        self.timed = extents is not None
        count = len(self._steps)
        # Marks that each stand for many steps may as well be fewer, which a browser draws sooner.
        self._width = _MIN_MARK_WIDTH * (2 if count > _CROWDED_STEPS else 1)
        self._extents = extents or [(100 * at / count, 100 * (at + 0.8) / count) for at in range(count)]

    def marks(self) -> list[TimelineMark]:
        """One mark for each place in each lane. Where steps crowd, the one of highest priority is kept."""
        marks: dict[tuple[str, int], TimelineMark] = {}
        for position, (step, (start, end)) in enumerate(zip(self._steps, self._extents, strict=True)):
            x, lane, style = min(start, 100 - self._width), _LANES.get(step.kind, "event"), _style(step)
            other = marks.get(place := (lane, int(x / self._width)))
            if other is None or _PRIORITY[style] > _PRIORITY[other.style]:
                width = max(end - x, self._width)
                marks[place] = TimelineMark(round(x, 2), round(width, 2), lane, style, position)
        return sorted(marks.values(), key=lambda mark: (mark.lane != "subrun", _PRIORITY[mark.style]))

    def context_bars(self) -> list[ContextBar]:
        """One bar for each place. Where calls crowd, one with notes is kept, or else the largest."""
        outline, sizes = self._outline, self._outline.context.sizes
        peak = max(sizes.values(), default=1)
        bars: dict[int, ContextBar] = {}
        for step_id in sorted(sizes, key=lambda each: (each in outline.notes, sizes[each])):
            start, end = self._extents[position := outline.positions[step_id]]
            x = min(start, 100 - self._width)
            place = round(x, 2), round(max(end - x, self._width), 2)
            bar = ContextBar(*place, sizes[step_id] / peak, step_id in outline.notes, position)
            bars[int(x / self._width)] = bar
        return list(bars.values()) if len(sizes) > 1 else []

    def cost_path(self) -> str | None:
        """An SVG path, in a square of 100, that climbs during each call by what the call cost."""
        payments = sorted(
            (round(end, 1), round(start, 1), step.usage.cost_usd)
            for step, (start, end) in zip(self._steps, self._extents, strict=True)
            if (step.kind == "model" or step.kind == "cost") and step.usage.cost_usd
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

    def _timed_extents(self, outline: Outline) -> list[tuple[float, float]] | None:
        spans = [(step.started_at, end_of(step) or step.started_at) for step in self._steps]
        known = [(start, end) for start, end in spans if start and end]
        if len(known) < len(spans) or all(start == end for start, end in known):
            return None
        first, last = min(map(min, known)), max(map(max, known))
        waits: list[tuple[datetime, datetime]] = []
        for before, after in pairwise(outline.trajectory.attempts):
            free_from = waits[-1][1] if waits else first
            paused, resumed = before.ended_at, after.started_at
            if paused and resumed and free_from <= paused < resumed <= last:
                waits.append((paused, resumed))
        place = _scale([first, *(edge for wait in waits for edge in wait), last])
        for start, end in waits:
            words = wording.duration((end - start).total_seconds())
            self.waits.append(
                TimelineWait(round(place(start), 2), round(place(end) - place(start), 2), words)
            )
        return [(place(start), place(end)) for start, end in known]


def _scale(edges: list[datetime]) -> Callable[[datetime], float]:
    """A map from time to percent, where the stretches between `edges` are work and waiting by turns."""
    lengths = [(end - start).total_seconds() for start, end in pairwise(edges)]
    wait_length = sum(lengths[::2]) * _WAIT_SHARE or 1.0
    places = [0.0]
    for index, length in enumerate(lengths):
        places.append(places[-1] + (wait_length if index % 2 else length))

    def place(time: datetime) -> float:
        index = min(bisect_right(edges, time), len(lengths)) - 1
        progress = (time - edges[index]).total_seconds() / (lengths[index] or 1)
        return 100 * (places[index] + progress * (places[index + 1] - places[index])) / places[-1]

    return place


def _style(step: Step) -> str:
    if step.status in ("failed", "unfinished"):
        return "bad"
    return "irreversible" if is_irreversible(step) else "plain"
