"""What the viewer's pages share: the visit that they answer, their addresses and their frame."""

from __future__ import annotations

import threading
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from starlette.datastructures import QueryParams
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from otel_trajectory.errors import TrajectoryError
from otel_trajectory.model.query import Verdict
from otel_trajectory.model.trajectory import Trajectory
from otel_trajectory.rendering.templating import environment
from otel_trajectory.settings import Settings
from otel_trajectory.store.base import Store

_MAX_STEPS_CHECKED_AT_ONCE = 500
_LONG_RUNS_REMEMBERED = 16

_TEMPLATES = Path(__file__).with_name("templates")


class Verdicts:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._of_long_runs: dict[str, list[Verdict]] = {}
        self._checking = threading.Lock()

    def of(self, run: Trajectory, *, wait: bool) -> list[Verdict] | None:
        """`None` for a long run that has not been checked as it now stands, unless told to `wait`."""
        if sum(1 for _ in run.walk()) <= _MAX_STEPS_CHECKED_AT_ONCE:
            return self._store.verdicts(run)
        version = run.model_dump_json(include={"run_id", "revision", "termination", "sampled_out"})
        if (verdicts := self._of_long_runs.get(version)) is not None or not wait:
            return verdicts
        with self._checking:  # one at a time, so that readers of the same run share the work
            if version not in self._of_long_runs:
                if len(self._of_long_runs) == _LONG_RUNS_REMEMBERED:
                    del self._of_long_runs[next(iter(self._of_long_runs))]
                self._of_long_runs[version] = self._store.verdicts(run)
            return self._of_long_runs[version]


@dataclass(frozen=True)
class Visit:
    """One request. `fields` are its query string, or its form if it is a POST."""

    request: Request
    fields: QueryParams
    store: Store
    settings: Settings
    verdicts: Verdicts

    @property
    def can_change(self) -> bool:
        return bool(self.request.state.can_change)

    @property
    def signed_in(self) -> bool:
        return bool(self.request.state.signed_in)

    def required(self, name: str) -> str:
        if not (value := self.fields.get(name, "")):
            raise TrajectoryError(f"This needs a value for {name!r}.")
        return value

    def position(self, name: str) -> int:
        """A count from zero, which is also its default."""
        try:
            return max(int(self.fields.get(name, "0")), 0)
        except ValueError:
            raise TrajectoryError(f"{name!r} should be a whole number.") from None

    def url(self, path: str, **changes: str | int | list[str] | None) -> str:
        """An address with this visit's fields, some replaced or, by `None`, removed."""
        kept = [(name, value) for name, value in self.fields.multi_items() if value and name not in changes]
        given = [(name, value) for name, value in changes.items() if value is not None]
        query = urlencode([*kept, *given], doseq=True)
        return f"{path}?{query}" if query else path

    def url_without(self, path: str, name: str, value: str) -> str:
        others = [other for other in self.fields.getlist(name) if other != value]
        return self.url(path, **{"after": None, name: others})

    def render(self, template: str, status: int = 200, **values: Any) -> Response:
        return _render(template, status, visit=self, **values)


def sign_in_page(next_path: str, message: str | None = None, status: int = 401) -> Response:
    return _render("sign_in.html", status, visit=None, next_path=next_path, message=message)


def error_page(status: int, message: str) -> Response:
    return _render("error.html", status, visit=None, heading=HTTPStatus(status).phrase, message=message)


def _render(template: str, status: int, **values: Any) -> Response:
    return HTMLResponse(environment(_TEMPLATES).get_template(template).render(values), status)
