"""The errors that callers may catch, and the boundary that keeps ours away from a host application."""

from __future__ import annotations

import logging
import os
from pathlib import PurePath
from traceback import walk_tb
from types import TracebackType

logger = logging.getLogger("otel_trajectory")

MAX_WARNINGS = 100
MAX_FRAMES_LOGGED = 8


class TrajectoryError(Exception):
    """A mistake in the call, the settings or the input. The message says how to mend it."""


class ConfigurationError(TrajectoryError):
    """A setting is missing or has a value that cannot be used."""


class MissingExtra(ConfigurationError):
    """Something needs packages that only an extra installs. The message has the command."""

    def __init__(self, feature: str, extra: str) -> None:
        super().__init__(feature, extra)

    def __str__(self) -> str:
        feature, extra = self.args
        return f"{feature} needs the `{extra}` extra. Install it with: pip install 'otel-trajectory[{extra}]'"


class FormatError(TrajectoryError):
    """Input that is not in a form we read."""


class RunNotFound(TrajectoryError, LookupError):
    """No stored run has this id, or more than one has this prefix."""


class StoreUnavailable(TrajectoryError):
    """The store is busy, full, unwritable or out of reach. Nothing was written, and a retry may work."""


class WarnOnce:
    """Logs each warning once. Messages that differ only after their first colon count as one."""

    def __init__(self) -> None:
        self._topics: set[object] = set()

    def __call__(self, message: str, topic: object = None) -> None:
        topic = topic or message.partition(": ")[0]
        if topic not in self._topics and len(self._topics) < MAX_WARNINGS:
            self._topics.add(topic)
            logger.warning("%s", message)


class ErrorBoundary:
    """A `with` block whose exception is logged once for each type, and not raised.

    The log has the exception's type and stack, but not its message, which may quote unredacted content.
    With `OTEL_TRAJECTORY_STRICT=1`, as in our own tests, the exception is raised instead.
    """

    def __init__(self, doing: str) -> None:
        self._doing = doing
        self._warn_once = WarnOnce()

    def __enter__(self) -> None:
        return None

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> bool:
        if kind is None or not issubclass(kind, Exception) or os.environ.get("OTEL_TRAJECTORY_STRICT") == "1":
            return False
        cause = error if isinstance(error, TrajectoryError) else f"{kind.__name__} at {_stack(traceback)}"
        self._warn_once(f"otel-trajectory failed while {self._doing}: {cause}", topic=kind)
        return True


def _stack(traceback: TracebackType | None) -> str:
    """The innermost frames as file names and line numbers. A line of source could hold a secret."""
    frames = [f"{PurePath(frame.f_code.co_filename).name}:{line}" for frame, line in walk_tb(traceback)]
    return " > ".join(frames[-MAX_FRAMES_LOGGED:])


class BudgetExhausted(Exception):
    """Raised by `Run.check_budget`. `cause` is `max_steps`, `max_tokens`, `max_cost` or `max_seconds`."""

    def __init__(self, message: str, cause: str = "max_steps") -> None:
        super().__init__(message)
        self.cause = cause
