"""How far a command has read, on a terminal."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import BinaryIO

import click

from otel_trajectory.rendering.text import one_line


class Progress:
    """One line on a terminal that says how much has been read. Elsewhere only warnings are written."""

    def __init__(self, total_bytes: int | None) -> None:
        self._total = total_bytes
        self._read = 0
        self._line = ""

    def __enter__(self) -> Progress:
        return self

    def __exit__(self, *exception: object) -> None:
        self._show("")

    def watching(self, stream: BinaryIO) -> Callable[[int], bytes]:
        def read(size: int) -> bytes:
            self._read += len(data := stream.read(size))
            if self._total:
                self._show(f"Read {min(self._read / self._total, 1):.0%} of {self._total / 1e6:,.1f} MB")
            else:
                self._show(f"Read {self._read / 1e6:,.0f} MB")
            return data

        return read

    def warn(self, message: str) -> None:
        self._show("")
        click.echo(one_line(message), err=True)

    def _show(self, line: str) -> None:
        if line != self._line and sys.stderr.isatty():
            click.echo(f"\r{' ' * len(self._line)}\r{line}", err=True, nl=False)
        self._line = line
