"""Two runs side by side, and the page on which they are chosen."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import groupby

from msgspec import Struct
from starlette.responses import Response

from otel_trajectory.analysis.diff import Diff, StepChange
from otel_trajectory.errors import RunNotFound
from otel_trajectory.model.json_values import to_text
from otel_trajectory.model.query import RunFilter, RunSummary
from otel_trajectory.rendering.html import RunPage
from otel_trajectory.server.viewer.pages import PageRequest
from otel_trajectory.store.base import Store

ROWS_PER_PAGE = 50
MAX_CANDIDATES = 25
_RUNS_SEARCHED_FOR_A_TASK = 5000  # tasks have no index
_TASK_ATTRIBUTE = re.compile(
    r"(?:^|[._])(?:task|case|instance|problem|example|scenario)(?:[._]?(?:id|name))?$"
)
_VALUE_LIMIT = 4000
_MAX_FOLDED_ROWS = 30


class ComparisonRow(Struct, frozen=True):
    """The ids of two aligned steps and what differs, or else the rows that are `folded` away here."""

    position: int
    a: str | None = None
    b: str | None = None
    change: StepChange | None = None
    folded: list[ComparisonRow] = []


def compare_page(request: PageRequest) -> Response:
    """The steps of the runs `a` and `b` side by side, as `diff` aligns them."""
    chosen: dict[str, RunSummary] = {}
    errors: dict[str, str] = {}
    for side in "ab":
        try:
            if given := request.fields.get(side, "").strip():
                chosen[side] = request.store.summary(request.store.resolve(given))
        except RunNotFound as error:
            errors[side] = str(error)
    if len(chosen) < 2:
        return _choosing_page(request, chosen, errors)
    outlines = list(map(request.outlines.get, chosen.values()))
    alignment = request.outlines.alignment(*outlines)
    verdicts = [request.verdicts.get(each.trajectory, wait="checks" in request.fields) for each in outlines]
    a, b = (outline.with_verdicts(own or ()) for outline, own in zip(outlines, verdicts, strict=True))
    difference = alignment.diff(a.verdicts, b.verdicts)
    rows = _rows(alignment.ids, difference)
    rows = rows if "unfolded" in request.fields else list(_folded(rows, difference))
    first = next(
        (n for n, row in enumerate(rows) if row.change and row.change is difference.first_divergence), 0
    )
    start = request.position("from")
    return request.render(
        "compare.html",
        sides=[RunPage(outline, request.settings, range(0), _VALUE_LIMIT, served=True) for outline in (a, b)],
        diff=difference,
        rows=rows[start : start + ROWS_PER_PAGE],
        refresh=request.url("/compare", checks="wait") if None in verdicts else None,
        max_folded=_MAX_FOLDED_ROWS,
        divergence_from=first // ROWS_PER_PAGE * ROWS_PER_PAGE or None,
        earlier=max(start - ROWS_PER_PAGE, 0) if start else None,
        later=start + ROWS_PER_PAGE if start + ROWS_PER_PAGE < len(rows) else None,
    )


def _rows(pairs: list[tuple[str | None, str | None]], difference: Diff) -> list[ComparisonRow]:
    changes = {(step.a and step.a.id, step.b and step.b.id): step for step in difference.steps}
    return [ComparisonRow(n, a, b, changes.get((a, b))) for n, (a, b) in enumerate(pairs)]


def _folded(rows: list[ComparisonRow], difference: Diff) -> Iterator[ComparisonRow]:
    """The rows, with one for each stretch that matches or differs only in wording.

    Rewordings stay open if nothing else differs, and so do a few rows that match.
    """
    folds_wording = not all(step.wording_only for step in difference.steps)

    def is_quiet(row: ComparisonRow) -> bool:
        is_reworded = row.change and row.change.wording_only and row.change is not difference.first_divergence
        return row.change is None or bool(folds_wording and is_reworded)

    for quiet, group in groupby(rows, is_quiet):
        stretch = list(group)
        if quiet and (len(stretch) > 3 or any(row.change for row in stretch)):
            stretch = [ComparisonRow(stretch[0].position, folded=stretch)]
        yield from stretch


def _choosing_page(request: PageRequest, chosen: dict[str, RunSummary], errors: dict[str, str]) -> Response:
    """Runs of the chosen side's task, and then the newest others: its agent's, if that has any."""
    store, first = request.store, next(iter(chosen.values()), None)
    search = request.fields.get("search", "").strip() or None
    same_task = _of_the_same_task(store, first) if first else []
    others: list[RunSummary] = []
    if search:
        others = store.page(RunFilter.parse({"search": search}), limit=2 * MAX_CANDIDATES)
        found = {run.run_id for run in others}
        same_task = [run for run in same_task if run.run_id in found or search in run.run_id]
    taken = {run.run_id for run in [*chosen.values(), *same_task]}
    for runs in () if search else (RunFilter(agent=first.agent if first else None), RunFilter()):
        others = store.page(runs, limit=MAX_CANDIDATES + len(taken))
        if any(run.run_id not in taken for run in others):
            break
    heading = "Other runs" if same_task else "Runs that hold this text" if search else "The newest runs"
    groups = {"Runs of the same task": same_task, heading: [run for run in others if run.run_id not in taken]}
    side = "b" if "a" in chosen else "a"
    return request.render(
        "choose.html", 404 if errors else 200, first=first, side=side, groups=groups, errors=errors
    )


def _of_the_same_task(store: Store, run: RunSummary) -> list[RunSummary]:
    """Runs with the same value of an attribute such as `task_id`, or else with the same task."""
    named = {name: to_text(value) for name, value in run.attributes.items() if _TASK_ATTRIBUTE.search(name)}
    if named:
        alike = store.page(RunFilter(where={**named}), limit=MAX_CANDIDATES + 1)
    else:
        newest = store.summaries(limit=_RUNS_SEARCHED_FOR_A_TASK if run.task else 0)
        alike = [other for other in newest if other.task == run.task]
    return [other for other in alike if other.run_id != run.run_id][:MAX_CANDIDATES]
