"""Signing a browser in and out: a token from the form is exchanged for a session cookie."""

from __future__ import annotations

import re
from urllib.parse import parse_qsl

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import BaseRoute, Route

from otel_trajectory.server.access import READERS, SESSION_SECONDS, Access
from otel_trajectory.server.viewer.pages import sign_in_page
from otel_trajectory.store.database import DatabaseStore

SIGN_IN, SIGN_OUT = "/sign-in", "/sign-out"

# Browsers read `//host` and `/\host` as other sites, also with a tab or a line break in between.
_OWN_PATH = re.compile(r"/(?![/\\])[^\x00-\x1f]*")


def cookie_name(request: Request) -> str:
    """The session cookie's name. It has the port, as all of a host's ports share one set of cookies."""
    port = re.search(r":([0-9]{1,5})$", request.headers.get("host", ""))
    return f"trajectory_session_{port[1]}" if port else "trajectory_session"


def sign_in_routes(access: Access, store: DatabaseStore) -> list[BaseRoute]:
    async def end_session(request: Request) -> None:
        if session := access.session_of(request.cookies.get(cookie_name(request), "")):
            await run_in_threadpool(store.sessions.end, session.id, session.expires_at)

    async def form(request: Request) -> Response:
        """The page that asks for a token."""
        destination = _own_path(request.query_params.get("next", "/"))
        return RedirectResponse(destination, 303) if access.is_open else sign_in_page(destination, status=200)

    async def sign_in(request: Request) -> Response:
        """Exchanges a read, change or reviewer's token for a cookie that lasts 12 hours."""
        fields = dict(parse_qsl((await request.body()).decode(errors="replace")))
        destination = _own_path(fields.get("next", "/"))
        holder = access.holder_of_token(fields.get("token", "").strip())
        if holder is None or holder.role not in READERS:
            return sign_in_page(destination, "That is neither the read token nor the change token.")
        request.state.role, request.state.user = holder
        await end_session(request)  # once its cookie is replaced, nobody could sign it out
        response = RedirectResponse(destination, 303)
        response.set_cookie(
            cookie_name(request),
            access.new_session(holder),
            max_age=SESSION_SECONDS,
            # A proxy that ends TLS hides it from us, but the browser names the origin that it sees.
            secure=request.headers.get("origin", request.scope["scheme"]).startswith("https"),
            httponly=True,
            samesite="lax",
        )
        return response

    async def sign_out(request: Request) -> Response:
        """Ends the session, on every server of this store."""
        await end_session(request)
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
