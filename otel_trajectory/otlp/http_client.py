"""The HTTP client of the forwarder, the remote store and the Jaeger importer."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from http.client import BadStatusLine
from urllib.parse import unquote

import urllib3
from urllib3.exceptions import HTTPError, LocationParseError
from urllib3.util import Retry, Url

from otel_trajectory.errors import ConfigurationError, StoreUnavailable
from otel_trajectory.settings import Settings

CONNECT_TIMEOUT = 5
CONNECTIONS_KEPT = 16


class HttpClient:
    """Connections to one URL, whose user and password are sent unless `headers` has other credentials.

    `name` is the URL without credentials, and the only part of it that messages show.
    """

    def __init__(self, url: Url, headers: Mapping[str, str], *, read_timeout: float) -> None:
        self._path = (url.path or "").rstrip("/").removesuffix("/v1/traces")
        self._origin = f"{url.scheme}://{url.netloc}"
        self.name = self._origin + self._path
        basic = url.auth and urllib3.make_headers(basic_auth=unquote(url.auth), basic_auth_encoding="utf-8")
        self._headers = urllib3.HTTPHeaderDict({"user-agent": "otel-trajectory", **(basic or {})})
        self._headers.update(headers)
        self._timeout = urllib3.Timeout(connect=CONNECT_TIMEOUT, read=read_timeout)
        self._connect()

    def request(
        self, method: str, target: str, body: bytes | None = None, retries: Retry | bool = False
    ) -> urllib3.BaseHTTPResponse:
        """The reply, whatever its status. Redirects are not followed, as they would take the token along."""
        if self._process != os.getpid():  # after a fork, the parent still reads from these sockets
            self._connect()
        try:
            url = self._path + target
            return self._pool.urlopen(method, url, body, self._headers, retries=retries, redirect=False)
        except HTTPError as error:
            raise StoreUnavailable(f"Cannot reach {self.name}: {_cause(error)}") from None

    def close(self) -> None:
        """Let go of the connections. As with a folder, a later call opens new ones."""
        self._pool.close()
        self._connect()

    def _connect(self) -> None:
        self._process = os.getpid()
        self._pool = urllib3.connection_from_url(
            self._origin, timeout=self._timeout, maxsize=CONNECTIONS_KEPT
        )


def store_client(settings: Settings, headers: Mapping[str, str], *, read_timeout: float) -> HttpClient:
    """A client of `settings.store`, which sends `settings.token` as a bearer token."""
    url = http_url(settings.store)
    if url is None or url.query or url.fragment or "@" in (url.path or ""):
        raise ConfigurationError(
            "The store's URL should look like http://HOST:4318, with no query. "
            "In a password, write / ? # and @ as %2F %3F %23 and %40."
        )
    if settings.token and not re.fullmatch(r"[!-~]+", settings.token):
        raise ConfigurationError(
            "OTEL_TRAJECTORY_TOKEN travels in a header, so it must be ASCII with no spaces."
        )
    bearer = {"authorization": f"Bearer {settings.token}"} if settings.token else {}
    return HttpClient(url, {**headers, **bearer}, read_timeout=read_timeout)


def http_url(text: str) -> Url | None:
    """The parsed URL, if it is an HTTP or HTTPS one with a host."""
    try:
        url = urllib3.util.parse_url(text)
    except LocationParseError:
        return None
    return url if url.scheme in ("http", "https") and url.host else None


def _cause(error: BaseException) -> str:
    """The system's own words for a failure. The library's words quote the request, and so a search's text."""
    while earlier := error.__cause__ or error.__context__:
        error = earlier
    if isinstance(error, OSError):
        return error.strerror or str(error)
    if isinstance(error, BadStatusLine):
        return "it does not answer in HTTP/1.1. If that is its gRPC port, use its HTTP port, usually 4318."
    return type(error).__name__
