"""Where the server listens."""

from __future__ import annotations

import ipaddress
import os
import socket

from otel_trajectory.errors import ConfigurationError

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
