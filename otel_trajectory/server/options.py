"""How the server is asked to listen, and what must hold before it does."""

from __future__ import annotations

import ipaddress
import os
import socket
import ssl
from dataclasses import dataclass
from pathlib import Path

from otel_trajectory.errors import ConfigurationError
from otel_trajectory.retention.policy import load_policy
from otel_trajectory.server.access import EVERY_ROLE, MIN_TOKEN_LENGTH, Access, variable_of
from otel_trajectory.store.database import DatabaseStore

STANDARD_HTTP_PORT, STANDARD_GRPC_PORT = 4318, 4317


def address_of(host: str) -> str:
    """The IP address to bind for a name, IPv4 if it has both."""
    try:
        found = socket.getaddrinfo(host.strip("[]"), None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise ConfigurationError(f"--host {host!r} is not an address or a name that resolves.") from None
    return str(min(found, key=lambda entry: entry[0])[4][0])


def is_loopback(address: str) -> bool:
    try:
        return ipaddress.ip_address(address).is_loopback
    except ValueError:
        return False


def authority(address: str, port: int) -> str:
    return f"[{address}]:{port}" if ":" in address else f"{address}:{port}"


def listen(address: str, port: int, option: str) -> socket.socket:
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    try:
        listener = socket.create_server((address, port), family=family, dualstack_ipv6=address == "::")
    except OSError as error:
        raise ConfigurationError(
            f"Cannot listen on {authority(address, port)}: {os.strerror(error.errno or 0)}. "
            f"Choose another {option}, or 0 for a free one."
        ) from None
    # Connections inherit it. Without it, a reply's body waits 40 ms for its head to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def grpc_port_for(address: str, http_port: int, asked: int | None) -> int:
    """The port asked for. By default the standard one if HTTP has its own and it is free, and else 0.

    A server on another HTTP port is there beside something else, whose standard port it should not take.
    """
    if asked is not None:
        listen(address, asked, "--grpc-port").close()  # gRPC's own error does not give the reason
        return asked
    if http_port != STANDARD_HTTP_PORT:
        return 0
    try:
        return grpc_port_for(address, http_port, STANDARD_GRPC_PORT)
    except ConfigurationError:
        return 0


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
            f"Other machines reach {address}, so it needs tokens of {MIN_TOKEN_LENGTH} or more characters. "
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
