"""Where the server listens: addresses, ports and TLS. The CLI imports this without the `server` extra."""

from __future__ import annotations

import ipaddress
import os
import socket
import ssl
from dataclasses import dataclass
from pathlib import Path

from otel_trajectory.errors import ConfigurationError

STANDARD_HTTP_PORT, STANDARD_GRPC_PORT = 4318, 4317


@dataclass(frozen=True, kw_only=True)
class ListenOptions:
    """The options of the `serve` command."""

    host: str
    port: int
    grpc: bool
    grpc_port: int | None
    tls_cert: Path | None
    tls_key: Path | None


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
    """A listening socket. `option` is the command's option to name if the port cannot be bound."""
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
    """The gRPC port to bind: the one asked for, or else 4317 if it is free and HTTP has 4318, or else 0.

    A server on another HTTP port runs beside some other receiver, and should not take its gRPC port.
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


def require_usable_certificate(options: ListenOptions) -> None:
    if options.tls_cert or options.tls_key:
        try:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(options.tls_cert or "", options.tls_key, password="")
        except OSError:
            raise ConfigurationError(
                "--tls-cert and --tls-key must be a certificate and its own key, in PEM, with no password."
            ) from None
