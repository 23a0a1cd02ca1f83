"""Two runs side by side."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import groupby

from starlette.responses import Response

from otel_trajectory.analysis.diff import Diff, StepChange, aligned, diff
from otel_trajectory.model.query import RunFilter
from otel_trajectory.rendering.html import RunPage
from otel_trajectory.rendering.outline import Outline
from otel_trajectory.server.viewer.pages import PageRequest

ROWS_PER_PAGE = 100
MAX_CANDIDATES = 25
_VALUE_LIMIT = 4000
_CONTEXT_ROWS = 3


@dataclass(frozen=True)
class ComparisonRow:
    """The ids of two aligned steps and what differs, or the count of equal pairs that are `skipped` here."""

    a: str | None = None
    b: str | None = None
    change: StepChange | None = None
    skipped: int = 0


def compare_page(request: PageRequest) -> Response:
    store = request.store
    chosen = {side: store.resolve(given) for side in "ab" if (given := request.fields.get(side, "").strip())}
    if len(chosen) < 2:
        return _choosing_page(request, chosen)
    a, b = (
        Outline(run, request.verdicts.get(run, wait=False) or ()) for run in map(store.get, chosen.values())
    )
    difference = diff(a.trajectory, b.trajectory, settings=request.settings)
    rows = _rows(aligned(a.trajectory, b.trajectory), difference)
    start = request.position("from")
    return request.render(
        "compare.html",
        sides=[RunPage(outline, request.settings, range(0), _VALUE_LIMIT, served=True) for outline in (a, b)],
        diff=difference,
        rows=rows[start : start + ROWS_PER_PAGE],
        earlier=max(start - ROWS_PER_PAGE, 0) if start else None,
        later=start + ROWS_PER_PAGE if start + ROWS_PER_PAGE < len(rows) else None,
    )


def _choosing_page(request: PageRequest, chosen: dict[str, str]) -> Response:
    """The newest runs to choose from: those of the chosen side's agent, if it has others."""
    first = next(map(request.store.summary, chosen.values()), None)
    candidates = []
    for runs in (RunFilter(agent=first.agent if first else None), RunFilter()):
        page = request.store.page(runs, limit=MAX_CANDIDATES)
        if candidates := [run for run in page if run.run_id not in chosen.values()]:
            break
    return request.render(
        "choose.html", first=first, side="b" if "a" in chosen else "a", candidates=candidates
    )


def _rows(pairs: list[tuple[str | None, str | None]], difference: Diff) -> list[ComparisonRow]:
    changes = {(step.a and step.a.id, step.b and step.b.id): step for step in difference.steps}
    every_row = (ComparisonRow(a, b, changes.get((a, b))) for a, b in pairs)
    rows: list[ComparisonRow] = []
    for same, group in groupby(every_row, lambda row: row.change is None):
        stretch = list(group)
        if same and (skipped := len(stretch) - 2 * _CONTEXT_ROWS) > _CONTEXT_ROWS:
            stretch[_CONTEXT_ROWS:-_CONTEXT_ROWS] = [ComparisonRow(skipped=skipped)]
        rows += stretch
    return rows
