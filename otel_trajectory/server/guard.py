"""What every HTTP request passes through: the access rules, the protective headers, the log and the count."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal
from urllib.parse import parse_qsl

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import BaseRoute, Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from otel_trajectory.server.access import (
    CHANGERS,
    EVERY_ROLE,
    READERS,
    SESSION_SECONDS,
    WRITERS,
    Access,
    Role,
)
from otel_trajectory.server.api import json_response
from otel_trajectory.server.monitoring import ServerMetrics, log_event
from otel_trajectory.server.options import is_loopback
from otel_trajectory.server.otlp import RETRY_SECONDS, refusal_of
from otel_trajectory.server.otlp_http import status_response
from otel_trajectory.server.viewer.pages import error_page, sign_in_page

READING_METHODS = ("GET", "HEAD")

RESPONSE_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "x-content-type-options": "nosniff",
    "cross-origin-resource-policy": "same-origin",
    "cross-origin-opener-policy": "same-origin",
    # With `no-referrer`, browsers would send `Origin: null` from our own forms.
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}

# Nobody can register these, so nobody's DNS can point one at this machine.
_RESERVED_NAMES = ("localhost", "host.docker.internal")

SIGN_IN, SIGN_OUT = "/sign-in", "/sign-out"

# Browsers read `//host` and `/\host` as other sites, also with a tab or a line break in between.
_OWN_PATH = re.compile(r"/(?![/\\])[^\x00-\x1f]*")

Action = Literal["write", "read", "change", "monitor", "sign_in", "public"]

ROLES: dict[Action, tuple[Role, ...]] = {
    "write": WRITERS,
    "read": READERS,
    "change": CHANGERS,
    "monitor": EVERY_ROLE,
}
LOGGED_ACTIONS = ("read", "change", "sign_in")
MAX_CHANGE_BYTES = 1024 * 1024
STATUS_HEADERS = {401: {"www-authenticate": "Bearer"}, 503: {"retry-after": str(RETRY_SECONDS)}}


def refuse_rebinding(headers: Headers, own_name: str) -> None:
    """Refuse a page that has pointed its own DNS name at loopback, and so counts as the same origin."""
    host = headers.get("host", "localhost").lower()
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    if not (name in (*_RESERVED_NAMES, own_name.lower()) or name.endswith(".localhost") or is_loopback(name)):
        raise HTTPException(
            403, "Without tokens, this server answers only when it is called localhost or by its own address."
        )


def refuse_cross_site(method: str, headers: Headers) -> None:
    """Refuse whatever another origin makes a browser send, except following a link."""
    if site := headers.get("sec-fetch-site"):
        follows_link = method in READING_METHODS and headers.get("sec-fetch-dest") == "document"
        allowed = site in ("same-origin", "none") or follows_link
    else:
        # Over plain HTTP, browsers send `Sec-Fetch-Site` to loopback only, but `Origin` with every change.
        origin = headers.get("origin")
        allowed = origin is None or origin.partition("://")[2] == headers.get("host")
    if not allowed:
        raise HTTPException(403, "Requests from other sites are refused.")


def cookie_name(request: Request) -> str:
    """Browsers keep one set of cookies for all of a host's ports, and each port may be another server."""
    port = re.search(r":([0-9]{1,5})$", request.headers.get("host", ""))
    return f"trajectory_session_{port[1]}" if port else "trajectory_session"


def sign_in_routes(access: Access) -> list[BaseRoute]:
    async def form(request: Request) -> Response:
        destination = _own_path(request.query_params.get("next", "/"))
        return RedirectResponse(destination, 303) if access.is_open else sign_in_page(destination, status=200)

    async def sign_in(request: Request) -> Response:
        fields = dict(parse_qsl((await request.body()).decode(errors="replace")))
        destination = _own_path(fields.get("next", "/"))
        role = access.role_of_token(fields.get("token", "").strip())
        if role is None or role not in READERS:
            return sign_in_page(destination, "That is neither the read token nor the change token.")
        request.state.role = role
        response = RedirectResponse(destination, 303)
        response.set_cookie(
            cookie_name(request),
            access.new_session(role),
            max_age=SESSION_SECONDS,
            # A proxy that ends TLS hides it from us, but the browser names the origin that it sees.
            secure=request.headers.get("origin", request.scope["scheme"]).startswith("https"),
            httponly=True,
            samesite="lax",
        )
        return response

    async def sign_out(request: Request) -> Response:
        response = RedirectResponse("/", 303)
        response.delete_cookie(cookie_name(request), httponly=True)
        return response

    return [
        Route(SIGN_IN, form),
        Route(SIGN_IN, sign_in, methods=["POST"]),
        Route(SIGN_OUT, sign_out, methods=["POST"]),
    ]


def _own_path(path: str) -> str:
    return path if _OWN_PATH.fullmatch(path) else "/"


def action_of(method: str, path: str) -> Action:
    """What a request asks to do. A route that is not named here needs a token, whoever adds it."""
    if path.startswith("/v1/"):
        return "write"
    if path in (SIGN_IN, SIGN_OUT):
        return "sign_in"
    if method not in READING_METHODS:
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
        response = sign_in_page(_target(request) if request.method in READING_METHODS else "/")
    else:
        response = error_page(refusal.status_code, refusal.detail)
    response.headers.update(refusal.headers or {})
    return response


@dataclass
class Guard:
    app: ASGIApp
    access: Access
    own_name: str
    metrics: ServerMetrics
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
            refuse_rebinding(request.headers, self.own_name)
        refuse_cross_site(request.method, request.headers)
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
    for name, value in (RESPONSE_HEADERS | STATUS_HEADERS.get(start["status"], {})).items():
        headers.setdefault(name, value)


def _refuse_large_body(request: Request) -> None:
    if "transfer-encoding" in request.headers:
        raise HTTPException(411, "A body needs a Content-Length.")
    if int(request.headers.get("content-length", 0)) > MAX_CHANGE_BYTES:
        raise HTTPException(413, "A change may be at most 1 MiB.")


def _target(request: Request) -> str:
    path, query = request.scope["raw_path"], request.scope["query_string"]
    return str(path + b"?" + query if query else path, "ascii", "ignore")
