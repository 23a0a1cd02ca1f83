"""The HTTP connection to a store that is a URL, which readers and the fleet's writer share."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from http.client import BadStatusLine
from urllib.parse import unquote

import urllib3
from urllib3.exceptions import HTTPError, LocationParseError

from otel_trajectory.errors import ConfigurationError, StoreUnavailable
from otel_trajectory.settings import Settings

CONNECTING_SECONDS = 5
CONNECTIONS_KEPT = 16


class HttpClient:
    """`settings.store`, with `settings.token` as a bearer token or else the URL's user and password.

    `name` is the URL without credentials, and the only part of it that messages show.
    """

    def __init__(self, settings: Settings, *, reading_seconds: float) -> None:
        url = _parsed(settings.store)
        self._path = (url.path or "").rstrip("/").removesuffix("/v1/traces")
        self._origin = f"{url.scheme}://{url.netloc}"
        self.name = self._origin + self._path
        self._headers = {"user-agent": "otel-trajectory", **_credentials(settings.token, url.auth)}
        self._timeout = urllib3.Timeout(connect=CONNECTING_SECONDS, read=reading_seconds)
        self._connect()

    def request(
        self, method: str, target: str, body: bytes | None, headers: Mapping[str, str]
    ) -> urllib3.BaseHTTPResponse:
        """The reply, whatever its status. Redirects are not followed, as they would take the token along."""
        if self._process != os.getpid():  # after a fork, the parent still reads from these sockets
            self._connect()
        try:
            return self._pool.urlopen(
                method,
                self._path + target,
                body,
                {**self._headers, **headers},
                retries=False,
                redirect=False,
            )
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


def _parsed(text: str) -> urllib3.util.Url:
    problem = ConfigurationError(
        "The store's URL should look like http://HOST:4318, with no query. "
        "In a password, write / ? # and @ as %2F %3F %23 and %40."
    )
    try:
        url = urllib3.util.parse_url(text)
    except LocationParseError:
        raise problem from None
    if not url.host or url.query or url.fragment or "@" in (url.path or ""):
        raise problem
    return url


def _credentials(token: str | None, user_and_password: str | None) -> dict[str, str]:
    if token:
        if not re.fullmatch(r"[!-~]+", token):
            raise ConfigurationError(
                "OTEL_TRAJECTORY_TOKEN travels in a header, so it must be ASCII with no spaces."
            )
        return {"authorization": f"Bearer {token}"}
    if user_and_password:
        return urllib3.make_headers(basic_auth=unquote(user_and_password), basic_auth_encoding="utf-8")
    return {}


def _cause(error: BaseException) -> str:
    """The system's own words for a failure. The library's words quote the request, and so a search's text."""
    while earlier := error.__cause__ or error.__context__:
        error = earlier
    if isinstance(error, OSError):
        return error.strerror or str(error)
    if isinstance(error, BadStatusLine):
        return "it does not answer in HTTP/1.1. If that is its gRPC port, use its HTTP port, usually 4318."
    return type(error).__name__
