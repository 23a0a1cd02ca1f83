"""What every HTTP request passes through: the access rules, the protective headers, the log and the count."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from otel_trajectory.server import browsers
from otel_trajectory.server.access import CHANGERS, EVERY_ROLE, READERS, WRITERS, Access, Role
from otel_trajectory.server.api import json_response
from otel_trajectory.server.log import log_event
from otel_trajectory.server.metrics import Metrics
from otel_trajectory.server.otlp_http import status_response
from otel_trajectory.server.refusals import RETRY_SECONDS, refusal_of
from otel_trajectory.server.signing_in import SIGN_IN, SIGN_OUT, cookie_name
from otel_trajectory.server.viewer.pages import error_page, sign_in_page

Action = Literal["write", "read", "change", "monitor", "sign_in", "public"]

ROLES: dict[Action, tuple[Role, ...]] = {
    "write": WRITERS,
    "read": READERS,
    "change": CHANGERS,
    "monitor": EVERY_ROLE,
}
LOGGED_ACTIONS = ("read", "change", "sign_in")
LARGEST_CHANGE = 1024 * 1024
STATUS_HEADERS = {401: {"www-authenticate": "Bearer"}, 503: {"retry-after": str(RETRY_SECONDS)}}


def action_of(method: str, path: str) -> Action:
    """What a request asks to do. A route that is not named here needs a token, whoever adds it."""
    if path.startswith("/v1/"):
        return "write"
    if path in (SIGN_IN, SIGN_OUT):
        return "sign_in"
    if method not in browsers.READING_METHODS:
        return "change"
    if path == "/healthz" or path.startswith("/static/"):
        return "public"
    return "monitor" if path == "/metrics" else "read"


def refusal_response(request: Request, error: BaseException) -> Response:
    """A failure in the form that the caller reads: an OTLP status, JSON or a page."""
    refusal, path = refusal_of(error), request.scope["path"]
    if path.startswith("/v1/"):
        response = status_response(request, refusal)
    elif path.startswith("/api/") or path in ("/healthz", "/metrics"):
        response = json_response({"error": refusal.detail}, refusal.status_code)
    elif refusal.status_code == 401:
        response = sign_in_page(_target(request) if request.method in browsers.READING_METHODS else "/")
    else:
        response = error_page(refusal.status_code, refusal.detail)
    response.headers.update(refusal.headers or {})
    return response


@dataclass
class Guard:
    app: ASGIApp
    access: Access
    own_name: str
    metrics: Metrics
    redact: Callable[[str], str]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        action = action_of(scope["method"], scope["path"])
        started = False

        async def send_guarded(message: Message) -> None:
            nonlocal started
            if message["type"] == "http.response.start":
                started = True
                _add_headers(message)
                self._account_for(request, action, message["status"])
            await send(message)

        try:
            self._admit(request, action)
            with suppress(ClientDisconnect):
                await self.app(scope, receive, send_guarded)
        except (Exception, asyncio.CancelledError) as error:
            response = refusal_response(request, error)
            if not started:
                await response(scope, receive, send_guarded)

    def _admit(self, request: Request, action: Action) -> None:
        role = request.state.role = self._role_of(request)
        request.state.can_change = self.access.is_open or role in CHANGERS
        request.state.signed_in = role is not None
        if self.access.is_open:
            browsers.refuse_rebinding(request.headers, self.own_name)
        browsers.refuse_cross_site(request.method, request.headers)
        if action in ROLES:
            self.access.require(role, ROLES[action])
        if action != "write":
            _refuse_large_body(request)

    def _role_of(self, request: Request) -> Role | None:
        if self.access.is_open:
            return None
        role = self.access.role_of_header(request.headers.get("authorization", ""))
        return role or self.access.role_of_session(request.cookies.get(cookie_name(request), ""))

    def _account_for(self, request: Request, action: Action, status: int) -> None:
        self.metrics.requests.add(1, "http", action, status)
        if action in LOGGED_ACTIONS or status in (401, 403):
            log_event(
                action,
                client=request.client and request.client.host,
                token=request.state.role,
                method=request.method,
                path=self._loggable(request.scope["path"]),
                query=[self._loggable("=".join(pair)) for pair in request.query_params.multi_items()],
                status=status,
            )

    def _loggable(self, text: str) -> str:
        return self.redact(self.access.without_tokens(text))


def _add_headers(start: Message) -> None:
    headers = MutableHeaders(scope=start)
    for name, value in (browsers.RESPONSE_HEADERS | STATUS_HEADERS.get(start["status"], {})).items():
        headers.setdefault(name, value)


def _refuse_large_body(request: Request) -> None:
    if "transfer-encoding" in request.headers:
        raise HTTPException(411, "A body needs a Content-Length.")
    if int(request.headers.get("content-length", 0)) > LARGEST_CHANGE:
        raise HTTPException(413, "A change may be at most 1 MiB.")


def _target(request: Request) -> str:
    path, query = request.scope["raw_path"], request.scope["query_string"]
    return str(path + b"?" + query if query else path, "ascii", "ignore")
