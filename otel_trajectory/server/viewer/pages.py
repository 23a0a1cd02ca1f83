"""What the viewer's pages share: the visit that they answer, their addresses and their frame."""

from __future__ import annotations

from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from starlette.datastructures import QueryParams
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from otel_trajectory.errors import TrajectoryError
from otel_trajectory.rendering.templating import environment
from otel_trajectory.server.viewer.verdicts import Verdicts
from otel_trajectory.settings import Settings
from otel_trajectory.storage.store import Store

_TEMPLATES = Path(__file__).with_name("templates")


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
