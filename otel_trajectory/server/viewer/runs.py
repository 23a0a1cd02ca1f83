"""The list of runs."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import urlencode

from starlette.responses import RedirectResponse, Response

from otel_trajectory.errors import TrajectoryError
from otel_trajectory.model.query import RunFilter
from otel_trajectory.server.api import page_of_runs, run_filter
from otel_trajectory.server.viewer.pages import PageRequest
from otel_trajectory.storage.folder import is_folder
from otel_trajectory.store.base import EVERY_RUN
from otel_trajectory.store.database import DatabaseStore

RUNS_PER_PAGE = 50
_SUGGESTED_VALUES = 50
_CORRECTED_VALUES = 2000
_MAX_SUGGESTIONS = 500
_NAMED_FILTERS = ("agent", "release", "model", "tool", "cause", "failure", "prompt", "tools")
_FACETS = {name: name for name in _NAMED_FILTERS} | {"failed_check": "check"}


def runs_page(request: PageRequest) -> Response:
    """The runs that match the filters, newest first. The list updates by itself."""
    fields, store, after = request.fields.multi_items(), request.store, request.fields.get("after")
    if not all(value for _, value in fields):  # a form sends its blanks too, and addresses get shared
        return RedirectResponse(request.url("/"), 303)
    page: dict[str, Any] = {"runs": [], "older": None, "excerpts": {}, "partial": set(), "error": None}
    chosen: tuple[str, ...] = ()
    try:
        runs = run_filter(request.fields, ignore=["after"])
        chosen, page = runs.termination, page | _found(store, runs, after)
    except TrajectoryError as error:
        if type(error) is not TrajectoryError:  # only a bad filter is shown beside the form
            raise
        page["error"] = str(error)
    else:
        if not page["runs"] and after is None and runs == EVERY_RUN:
            return welcome_page(request)
        may_be_mistyped = not (page["runs"] or after or request.is_refresh)
        if may_be_mistyped and (meant := _as_meant(fields, store)) != fields:
            return RedirectResponse(f"/?{urlencode(meant)}", 303)
    suggested = {} if request.is_refresh else _typed_values(store.known_values(_SUGGESTED_VALUES))
    suggestions = {name: values[:_MAX_SUGGESTIONS] for name, values in suggested.items()}
    return request.render(
        "runs.html", 400 if page["error"] else 200, chosen=chosen, suggestions=suggestions, **page
    )


def _found(store: DatabaseStore, runs: RunFilter, after: str | None) -> dict[str, Any]:
    if not runs.search:
        shown, older = page_of_runs(store, runs, RUNS_PER_PAGE, after)
        return {"runs": shown, "older": older}
    found = store.search(runs, limit=RUNS_PER_PAGE + 1, after=after)
    matches = [match for _, match in found[:RUNS_PER_PAGE]]
    return {
        "runs": [summary for summary, _ in found[:RUNS_PER_PAGE]],
        "older": matches[-1].cursor if len(found) > RUNS_PER_PAGE else None,
        "excerpts": {match.run_id: match.excerpt for match in matches},
        "partial": {match.run_id for match in matches if not match.is_whole},
    }


def _typed_values(known: Mapping[str, list[str]]) -> dict[str, list[str]]:
    """For each filter, what a person would type to find the values that runs have."""
    values = {name: known.get(facet, []) for name, facet in _FACETS.items()}
    for kind in ("where", "label"):
        named = {
            facet.partition(".")[2]: some for facet, some in known.items() if facet.startswith(f"{kind}.")
        }
        values[kind] = [f"{name}={value}" for name, some in named.items() for value in some]
    return values


def _as_meant(fields: Iterable[tuple[str, str]], store: DatabaseStore) -> list[tuple[str, str]]:
    """The fields, with each value that no run has replaced by one that differs only in case or spaces.

    A search for `tenant = acme` becomes that filter.
    """
    known = _typed_values(store.known_values(_CORRECTED_VALUES))

    def meant(name: str, typed: str) -> tuple[str, str]:
        for field in ("where", "label") if name == "search" else (name,):
            values, plain = known.get(field, []), _plain(typed)
            if alike := [value for value in values if _plain(value) == plain]:
                return field, typed if typed in alike else alike[0]
        return name, typed

    return [meant(*field) for field in fields]


def _plain(text: str) -> str:
    return "".join(text.split()).casefold()


def welcome_page(request: PageRequest) -> Response:
    """How to send the first run. A store's URL may hold a password, so only a folder is named."""
    folder = request.settings.store if is_folder(request.settings) else None
    return request.render(
        "welcome.html", folder=folder, option=f" --store {shlex.quote(folder)}" if folder else ""
    )
