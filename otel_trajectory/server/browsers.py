"""What keeps a web page in the user's browser from reading or writing the server."""

from __future__ import annotations

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException

from otel_trajectory.server.addresses import is_loopback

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
