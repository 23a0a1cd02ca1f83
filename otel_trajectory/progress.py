"""Progress of long work, as one line on a terminal's standard error.

Any layer may report progress. It is shown only inside `showing_progress`, which the command line enters, so
a program that imports this library, a server's threads and a pipe never get any.
"""

from __future__ import annotations

import shutil
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from contextvars import ContextVar
from datetime import timedelta
from typing import Any, TextIO, TypeVar

T = TypeVar("T")
Total = int | Callable[[], int | None] | None
"""How much work there is, if that is known. A function is called only if the line comes to be shown."""

QUIET_SECONDS = 0.5
REDRAW_SECONDS = 0.1


class _Line:
    """The terminal's last line, which is drawn over itself and erased before anything else is written."""

    def __init__(self, terminal: TextIO) -> None:
        self._terminal, self._width = terminal, 0
        self.due = time.monotonic() + QUIET_SECONDS

    def draw(self, text: str) -> None:
        text = text[: shutil.get_terminal_size().columns - 1]  # a line that wrapped could not be erased
        if text or self._width:
            self._terminal.write(f"\r{text:<{self._width}}\r")
            self._terminal.flush()
        self._width = len(text)


class _ErasingStream:
    """A stream to the same terminal, which erases the line before it writes."""

    def __init__(self, stream: Any, line: _Line) -> None:
        self._stream, self._line = stream, line

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._stream, name)
        return _ErasingStream(value, self._line) if name == "buffer" else value

    def write(self, data: Any) -> Any:
        self._line.draw("")
        return self._stream.write(data)


_line: ContextVar[_Line | None] = ContextVar("progress", default=None)


@contextmanager
def showing_progress() -> Iterator[None]:
    """Show the progress that this thread reports in the block, if standard error is a terminal."""
    if not (sys.stderr and sys.stderr.isatty()):
        yield
        return
    token = _line.set(line := _Line(sys.stderr))
    out, err = (_ErasingStream(s, line) if s and s.isatty() else s for s in (sys.stdout, sys.stderr))
    try:
        with redirect_stdout(out), redirect_stderr(err):
            yield
    finally:
        line.draw("")
        _line.reset(token)


class Progress:
    """One piece of work, as in `Progress("Reading", size, "bytes")`. It needs no closing."""

    def __init__(self, doing: str, total: Total = None, unit: str = "runs") -> None:
        self._doing, self._total, self._unit = doing, total, unit
        self._line, self._done, self._began = _line.get(), 0, time.monotonic()

    def advance(self, amount: int = 1) -> None:
        self._done += amount
        if self._line and (now := time.monotonic()) >= self._line.due:
            self._line.draw(self._text(now - self._began))
            self._line.due = now + REDRAW_SECONDS

    def _text(self, seconds: float) -> str:
        if callable(self._total):
            self._total = self._total()
        scale, places, unit = (1e6, 1, "MB") if self._unit == "bytes" else (1, 0, self._unit)
        text = f"{self._doing}: {self._done / scale:,.{places}f}"
        if not self._total or not 0 < self._done <= self._total:
            return f"{text} {unit}"
        left = timedelta(seconds=round(seconds * (self._total - self._done) / self._done))
        return f"{text} of {self._total / scale:,.{places}f} {unit}, about {left} left"


def tracked(items: Iterable[T], doing: str, total: Total = None, unit: str = "runs") -> Iterator[T]:
    """The items, each counted as done when the next is asked for."""
    progress = Progress(doing, total, unit)
    for item in items:
        yield item
        progress.advance()
