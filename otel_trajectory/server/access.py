"""Who may write, read and change: the tokens, and the sessions that browsers hold in their place."""

from __future__ import annotations

import hmac
import re
import secrets
import time
from collections.abc import Collection
from typing import Literal, NamedTuple

from starlette.exceptions import HTTPException
from starlette.requests import Request

from otel_trajectory.errors import ConfigurationError
from otel_trajectory.settings import ENVIRONMENT_PREFIX, Settings

Role = Literal["write", "read", "change"]

WRITERS: tuple[Role, ...] = ("write",)
READERS: tuple[Role, ...] = ("read", "change")
CHANGERS: tuple[Role, ...] = ("change",)
EVERY_ROLE = WRITERS + READERS

SIGN_IN, SIGN_OUT = "/sign-in", "/sign-out"
MIN_TOKEN_LENGTH = 16
SESSION_SECONDS = 12 * 3600
_SESSION = re.compile(r"(?P<expiry>[0-9]{1,12})\.(?P<id>[0-9a-f]{32})\.(?P<signature>[0-9a-f]{64})")


class Holder(NamedTuple):
    """Who holds a token. Only a reviewer's has a name."""

    role: Role
    name: str | None = None

    def __str__(self) -> str:
        return (
            f"the token of {self.name!r} in {ENVIRONMENT_PREFIX}REVIEWER_TOKENS"
            if self.name
            else token_variable(self.role)
        )


class BrowserSession(NamedTuple):
    """A cookie that is rightly signed and has not expired. The store knows whether it was signed out."""

    id: str
    holder: Holder
    expires_at: int


def cookie_name(request: Request) -> str:
    """The session cookie's name. It has the port, as all of a host's ports share one set of cookies."""
    port = re.search(r":([0-9]{1,5})$", request.headers.get("host", ""))
    return f"trajectory_session_{port[1]}" if port else "trajectory_session"


def token_variable(role: Role) -> str:
    """The environment variable that holds a role's token."""
    return f"{ENVIRONMENT_PREFIX}{role.upper()}_TOKEN"


class Access:
    """The server's tokens. With none set, everything is allowed; with any, a role without one is closed."""

    def __init__(self, settings: Settings) -> None:
        given = (settings.write_token, settings.read_token, settings.change_token)
        self._tokens = {Holder(role): token for role, token in zip(EVERY_ROLE, given, strict=True) if token}
        self._tokens |= {Holder("change", name): token for name, token in settings.reviewer_tokens.items()}
        self._roles = {holder.role for holder in self._tokens}
        self.is_open, self.user_header = not self._tokens, settings.user_header
        for holder, token in self._tokens.items():
            if not re.fullmatch(r"[!-~]+", token):
                raise ConfigurationError(f"{holder} travels in a header, so it must be ASCII with no spaces.")
        if len(set(self._tokens.values())) < len(self._tokens):
            raise ConfigurationError(
                "The write, read and change tokens must differ, and so must reviewers', "
                "or whoever holds one holds the others."
            )
        if self.user_header and not re.fullmatch(r"[\w-]+", self.user_header, re.ASCII):
            raise ConfigurationError(
                f"{ENVIRONMENT_PREFIX}USER_HEADER should be a header's name, such as X-Forwarded-User."
            )

    @property
    def closed_roles(self) -> list[Role]:
        return [] if self.is_open else [role for role in EVERY_ROLE if role not in self._roles]

    @property
    def has_strong_tokens(self) -> bool:
        return not self.is_open and all(len(token) >= MIN_TOKEN_LENGTH for token in self._tokens.values())

    def holder_of_token(self, token: str) -> Holder | None:
        for holder, known in self._tokens.items():
            if token.isascii() and hmac.compare_digest(token, known):
                return holder
        return None

    def holder_of_header(self, authorization: str) -> Holder | None:
        scheme, _, token = authorization.partition(" ")
        return self.holder_of_token(token.strip()) if scheme.lower() == "bearer" else None

    def require(self, role: Role | None, allowed: Collection[Role]) -> None:
        """Raise 401 for a caller who has shown no valid token, and 403 for one who holds another."""
        if self.is_open or role in allowed:
            return
        usable = [f"the {role} token" for role in allowed if role in self._roles]
        if usable:
            advice = f"This needs {' or '.join(usable)}."
        else:
            advice = f"This is closed until the server is given {token_variable(next(iter(allowed)))}."
        raise HTTPException(401 if role is None else 403, advice)

    def without_tokens(self, text: str) -> str:
        """The text with every token masked, for the log: people do paste one into an address."""
        for holder, token in self._tokens.items():
            text = text.replace(token, f"[{holder.role} token]")
        return text

    def new_session(self, holder: Holder) -> str:
        """A cookie's value. It is not the token, since cookies also reach every other port of the host.

        It is signed with the token, so it outlives a restart, and changing the token ends it.
        """
        session = BrowserSession(secrets.token_hex(16), holder, int(time.time()) + SESSION_SECONDS)
        return f"{session.expires_at}.{session.id}.{self._signature(session)}"

    def session_of(self, cookie: str) -> BrowserSession | None:
        match = _SESSION.fullmatch(cookie)
        if match is None or int(match["expiry"]) < time.time():
            return None
        for holder in (holder for holder in self._tokens if holder.role in READERS):
            session = BrowserSession(match["id"], holder, int(match["expiry"]))
            if hmac.compare_digest(match["signature"], self._signature(session)):
                return session
        return None

    def _signature(self, session: BrowserSession) -> str:
        signed = f"session {session.id} {session.expires_at}"
        return hmac.new(self._tokens[session.holder].encode(), signed.encode(), "sha256").hexdigest()
