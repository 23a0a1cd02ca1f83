"""What the viewer's pages share: the request, links built from it, verdicts and rendering."""

from __future__ import annotations

import threading
from dataclasses import dataclass
from http import HTTPStatus
from itertools import islice
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from cachetools import LRUCache, TTLCache
from starlette.datastructures import QueryParams
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from otel_trajectory.analysis.diff import Alignment
from otel_trajectory.errors import TrajectoryError
from otel_trajectory.model.query import RunSummary, Verdict
from otel_trajectory.model.trajectory import Trajectory
from otel_trajectory.rendering.outline import Outline
from otel_trajectory.rendering.templating import environment
from otel_trajectory.settings import Settings
from otel_trajectory.store.base import Store
from otel_trajectory.store.database import DatabaseStore

VALUE_LIMIT = 20_000
_MAX_STEPS_CHECKED_AT_ONCE = 500
_MAX_CACHED_RUNS = 16
_MAX_CACHED_OUTLINES = 4
_OUTLINE_SECONDS = 900

_TEMPLATES = Path(__file__).with_name("templates")


class OutlineCache:
    """The outlines of the few runs that were last opened, so that their other pages need no fold."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._cache: TTLCache[str, tuple[object, Outline]] = TTLCache(_MAX_CACHED_OUTLINES, _OUTLINE_SECONDS)
        self._alignments: TTLCache[tuple[Outline, Outline], Alignment] = TTLCache(1, _OUTLINE_SECONDS)
        self._lock = threading.Lock()

    def alignment(self, a: Outline, b: Outline) -> Alignment:
        """That of two outlines from `get`. The last one is kept, for its other pages."""
        with self._lock:
            known = self._alignments.get((a, b))
        if known is None:
            known = Alignment(a.trajectory, b.trajectory, [a.notes, b.notes])
            with self._lock:
                self._alignments[a, b] = known
        return known

    def get(self, run: RunSummary) -> Outline:
        """The outline, with no verdicts, of the run as this summary has it. It must not be changed."""
        version = (run.revision, run.termination, run.sampled_out, run.last_seen_at, run.cost_usd)
        with self._lock:
            known = self._cache.get(run.run_id)
        if known is None or known[0] != version:
            known = version, Outline(self._store.get(run.run_id))
            with self._lock:
                self._cache[run.run_id] = known
        return known[1]


class VerdictCache:
    """Runs' verdicts. Those of long runs, which are slow to check, are kept for the latest few."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._cache: LRUCache[str, list[Verdict]] = LRUCache(_MAX_CACHED_RUNS)
        self._cache_lock = threading.Lock()
        self._check_lock = threading.Lock()

    def get(self, run: Trajectory, *, wait: bool) -> list[Verdict] | None:
        """The run's verdicts. Without `wait`, `None` for a long run not yet checked at this revision."""
        if not any(islice(run.walk(), _MAX_STEPS_CHECKED_AT_ONCE, None)):
            return self._store.verdicts(run)
        key = run.model_dump_json(include={"run_id", "revision", "termination", "sampled_out"})
        if (verdicts := self._cached(key)) is not None or not wait:
            return verdicts
        with self._check_lock:  # one at a time, so that readers of the same run share the work
            if (verdicts := self._cached(key)) is None:
                verdicts = self._store.verdicts(run)
                with self._cache_lock:
                    self._cache[key] = verdicts
            return verdicts

    def _cached(self, key: str) -> list[Verdict] | None:
        with self._cache_lock:
            return self._cache.get(key)


@dataclass(frozen=True)
class PageRequest:
    """A request for a page. `fields` are its query string, or its form if it is a POST."""

    http: Request
    fields: QueryParams
    store: DatabaseStore
    settings: Settings
    verdicts: VerdictCache
    outlines: OutlineCache

    @property
    def is_refresh(self) -> bool:
        """Whether the script is asking again, and will use only the page's `data-live` parts."""
        return "x-refresh" in self.http.headers

    def required(self, name: str) -> str:
        if not (value := self.fields.get(name, "")):
            raise TrajectoryError(f"This needs a value for {name!r}.")
        return value

    def position(self, name: str) -> int:
        """A field as a position from zero, which is also its default."""
        try:
            return max(int(self.fields.get(name, "0")), 0)
        except ValueError:
            raise TrajectoryError(f"{name!r} should be a whole number.") from None

    def url(self, path: str, **changes: str | int | list[str] | None) -> str:
        """An address with this request's fields, some replaced or, by `None`, removed."""
        kept = [(name, value) for name, value in self.fields.multi_items() if value and name not in changes]
        given = [(name, value) for name, value in changes.items() if value is not None]
        query = urlencode([*kept, *given], doseq=True)
        return f"{path}?{query}" if query else path

    def url_without(self, path: str, name: str, value: str) -> str:
        """The first page of `path` with this request's fields, less one value of one of them."""
        others = [other for other in self.fields.getlist(name) if other != value]
        return self.url(path, **{"after": None, "from": None, "failures_from": None, name: others})

    def render(self, template: str, status: int = 200, **values: Any) -> Response:
        return _render(template, status, request=self, **values)


def sign_in_page(next_path: str, message: str | None = None, status: int = 401) -> Response:
    return _render("sign_in.html", status, request=None, next_path=next_path, message=message)


def error_page(status: int, message: str) -> Response:
    return _render("error.html", status, request=None, heading=HTTPStatus(status).phrase, message=message)


def _render(template: str, status: int, **values: Any) -> Response:
    return HTMLResponse(environment(_TEMPLATES).get_template(template).render(values), status)
