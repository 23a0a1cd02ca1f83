"""How the server is asked to listen, and what must hold before it does."""

from __future__ import annotations

import ssl
from dataclasses import dataclass
from pathlib import Path

from otel_trajectory.errors import ConfigurationError
from otel_trajectory.retention.policy import load_policy
from otel_trajectory.server.access import EVERY_ROLE, SHORTEST_TOKEN, Access, variable_of
from otel_trajectory.server.addresses import is_loopback
from otel_trajectory.storage.database import DatabaseStore


@dataclass(frozen=True, kw_only=True)
class Options:
    host: str
    port: int
    grpc: bool
    grpc_port: int | None
    tls_cert: Path | None
    tls_key: Path | None


def require_tokens(address: str, access: Access) -> None:
    if not (is_loopback(address) or access.resists_guessing):
        raise ConfigurationError(
            f"Other machines reach {address}, so it needs tokens of {SHORTEST_TOKEN} or more characters. "
            f"Set {', '.join(map(variable_of, EVERY_ROLE))}, each to its own `openssl rand -hex 32`."
        )


def require_usable_certificate(options: Options) -> None:
    if options.tls_cert or options.tls_key:
        try:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(options.tls_cert or "", options.tls_key, password="")
        except OSError:
            raise ConfigurationError(
                "--tls-cert and --tls-key must be a certificate and its own key, in PEM, with no password."
            ) from None


def require_policy(address: str, store: DatabaseStore) -> None:
    if not is_loopback(address) and load_policy(store) is None:
        raise ConfigurationError(
            f"Other machines reach {address}, so first choose how long their runs are kept. "
            "Run `otel-trajectory retention set --keep-failures 180d --keep-successes 14d`, "
            "or `otel-trajectory retention set forever`."
        )
