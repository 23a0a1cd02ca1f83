"""`serve`: the OTLP receiver, the JSON API and the viewer."""

from __future__ import annotations

from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click

from otel_trajectory.cli.options import with_settings
from otel_trajectory.errors import MissingExtra
from otel_trajectory.server.listening import STANDARD_GRPC_PORT, STANDARD_HTTP_PORT, ListenOptions
from otel_trajectory.settings import Settings

EXTRA_MODULES = ("anyio", "jinja2", "markdown_it", "prometheus_client", "starlette", "uvicorn")
PORT = click.IntRange(0, 65535)
PEM_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command()
@click.option(
    "--host",
    default="127.0.0.1",
    show_default=True,
    help="The address to listen on. Beyond loopback, it needs tokens and a retention policy.",
)
@click.option(
    "--port",
    type=PORT,
    metavar="PORT",
    default=STANDARD_HTTP_PORT,
    show_default=True,
    help="For OTLP/HTTP, the JSON API and the viewer. 0 picks a free one.",
)
@click.option(
    "--grpc-port",
    type=PORT,
    metavar="PORT",
    help=f"For OTLP/gRPC.  [default: {STANDARD_GRPC_PORT} beside the default --port, if free; else any]",
)
@click.option("--grpc/--no-grpc", default=True, help="Whether to receive OTLP/gRPC.  [default: yes]")
@click.option("--tls-cert", type=PEM_FILE, help="A certificate chain in PEM, to serve both ports over TLS.")
@click.option("--tls-key", type=PEM_FILE, help="Its private key, unless that is in the same file.")
@click.option(
    "--workers",
    type=click.IntRange(1, 64),
    metavar="N",
    default=1,
    show_default=True,
    help="Processes in all, for as many cores. The further ones decode, fold and check.",
)
@with_settings
def serve_command(settings: Settings, workers: int, **options: Any) -> None:
    """Receive OTLP, and serve the viewer and the JSON API."""
    if not all(map(find_spec, EXTRA_MODULES)):
        raise MissingExtra("`serve`", "server")
    from otel_trajectory.server.app import serve

    serve(settings, ListenOptions(**options), workers, on_ready=_announce)


def _announce(url: str, grpc_address: str | None) -> None:
    click.echo(f"Viewer     {url}/")
    click.echo(f"JSON API   {url}/api/runs")
    click.echo(f"OTLP/HTTP  {url}")
    click.echo(f"OTLP/gRPC  {grpc_address or 'off'}")
