"""The middleware around every HTTP request: access rules, security headers, the log and the count."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from google.rpc.status_pb2 import Status
from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from otel_trajectory.server.access import (
    CHANGERS,
    EVERY_ROLE,
    READERS,
    SIGN_IN,
    SIGN_OUT,
    WRITERS,
    Access,
    Holder,
    Role,
    cookie_name,
)
from otel_trajectory.server.listening import is_loopback
from otel_trajectory.server.monitoring import ServerMetrics, log_event
from otel_trajectory.server.responses import (
    READING_METHODS,
    RETRY_SECONDS,
    http_error,
    json_response,
    otlp_response,
)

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
STATUS_HEADERS = {401: {"www-authenticate": "Bearer"}, 503: {"retry-after": str(RETRY_SECONDS)}}

# Nobody can register these, so nobody's DNS can point one at this machine.
_RESERVED_NAMES = ("localhost", "host.docker.internal")

RequestAction = Literal["write", "read", "change", "monitor", "sign_in", "public"]

ROLES: dict[RequestAction, tuple[Role, ...]] = {
    "write": WRITERS,
    "read": READERS,
    "change": CHANGERS,
    "monitor": EVERY_ROLE,
}
LOGGED_ACTIONS = ("read", "change", "sign_in")
MAX_CHANGE_BYTES = 1024 * 1024


@dataclass
class AccessMiddleware:
    """Refuses a request that may not do what it asks, and turns every error into a response."""

    app: ASGIApp
    access: Access
    own_host: str
    metrics: ServerMetrics
    redact: Callable[[str], str]
    has_session_ended: Callable[[str], bool]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        action = _action_of(scope["method"], scope["path"])
        started, request.state.role, request.state.user = False, None, None

        async def send_with_headers(message: Message) -> None:
            nonlocal started
            if message["type"] == "http.response.start":
                started = True
                _add_headers(message)
                self._record(request, action, message["status"])
            await send(message)

        try:
            await self._authorize(request, action)
            with suppress(ClientDisconnect):
                await self.app(scope, receive, send_with_headers)
        except (Exception, asyncio.CancelledError) as error:
            response = await error_response(request, error)
            if not started:
                await response(scope, receive, send_with_headers)

    async def _authorize(self, request: Request, action: RequestAction) -> None:
        role, name = await self._holder_of(request, action) or (None, None)
        request.state.role, request.state.user = role, name or self._proxys_user(request.headers)
        request.state.can_change = self.access.is_open or role in CHANGERS
        if self.access.is_open:
            _refuse_rebinding(request.headers, self.own_host)
        _refuse_cross_site(request.method, request.headers)
        if action in ROLES:
            self.access.require(role, ROLES[action])
        if action != "write":
            _refuse_large_body(request)

    async def _holder_of(self, request: Request, action: RequestAction) -> Holder | None:
        if self.access.is_open or action == "public":
            return None
        if holder := self.access.holder_of_header(request.headers.get("authorization", "")):
            return holder
        session = self.access.session_of(request.cookies.get(cookie_name(request), ""))
        if session is None or await asyncio.to_thread(self.has_session_ended, session.id):
            return None
        return session.holder

    def _proxys_user(self, headers: Headers) -> str | None:
        """The header only names a user, and grants nothing. A proxy that appends puts its own value last."""
        values = headers.getlist(self.access.user_header) if self.access.user_header else []
        return values[-1].encode("latin-1").decode(errors="replace").strip() or None if values else None

    def _record(self, request: Request, action: RequestAction, status: int) -> None:
        self.metrics.requests.labels("http", action, status).inc()
        if action in LOGGED_ACTIONS or status in (401, 403):
            log_event(
                action,
                client=request.client and request.client.host,
                token=request.state.role,
                **({"user": self._loggable(user)} if (user := request.state.user) else {}),
                method=request.method,
                path=self._loggable(request.scope["path"]),
                query=[self._loggable("=".join(pair)) for pair in request.query_params.multi_items()],
                status=status,
            )

    def _loggable(self, text: str) -> str:
        return self.redact(self.access.without_tokens(text))


async def error_response(request: Request, cause: BaseException) -> Response:
    """An error in the form that the caller reads: an OTLP status, JSON or a page."""
    error, path = http_error(cause), request.scope["path"]
    if path.startswith("/v1/"):
        message = "This server takes /v1/traces and /v1/logs." if error.status_code == 404 else error.detail
        response = otlp_response(request, Status(message=message), error.status_code)
    elif path.startswith("/api/") or path in ("/healthz", "/metrics"):
        response = json_response({"error": error.detail}, error.status_code)
    else:
        response = _page_for(request, error)
    response.headers.update(error.headers or {})
    return response


def _page_for(request: Request, error: HTTPException) -> Response:
    from otel_trajectory.server.viewer.pages import error_page, sign_in_page  # it imports the templates

    if error.status_code == 401:
        return sign_in_page(_path_and_query(request) if request.method in READING_METHODS else "/")
    return error_page(error.status_code, error.detail)


def _path_and_query(request: Request) -> str:
    path, query = request.scope["raw_path"], request.scope["query_string"]
    return str(path + b"?" + query if query else path, "ascii", "ignore")


def _action_of(method: str, path: str) -> RequestAction:
    """The action that a request asks for. A route not named here needs a token, whoever adds it."""
    if path.startswith("/v1/"):
        return "write"
    if path in (SIGN_IN, SIGN_OUT):
        return "sign_in"
    if method not in READING_METHODS:
        return "change"
    if path == "/healthz" or path.startswith("/static/"):
        return "public"
    return "monitor" if path == "/metrics" or path.startswith("/api/spent/") else "read"


def _refuse_rebinding(headers: Headers, own_host: str) -> None:
    """Refuse a page that has pointed its own DNS name at loopback, and so counts as the same origin."""
    host = headers.get("host", "localhost").lower()
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    if not (name in (*_RESERVED_NAMES, own_host.lower()) or name.endswith(".localhost") or is_loopback(name)):
        raise HTTPException(
            403, "Without tokens, this server answers only when it is called localhost or by its own address."
        )


def _refuse_cross_site(method: str, headers: Headers) -> None:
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


def _add_headers(start: Message) -> None:
    headers = MutableHeaders(scope=start)
    for name, value in (RESPONSE_HEADERS | STATUS_HEADERS.get(start["status"], {})).items():
        headers.setdefault(name, value)


def _refuse_large_body(request: Request) -> None:
    if "transfer-encoding" in request.headers:
        raise HTTPException(411, "A body needs a Content-Length.")
    if int(request.headers.get("content-length", 0)) > MAX_CHANGE_BYTES:
        raise HTTPException(413, "A change may be at most 1 MiB.")
