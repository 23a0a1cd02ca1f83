"""The errors that callers may catch, and the boundary that keeps ours away from a host application."""

from __future__ import annotations

import logging
import os
from types import TracebackType

logger = logging.getLogger("otel_trajectory")


class TrajectoryError(Exception):
    """A mistake in the call, the settings or the input. The message says how to mend it."""


class ConfigurationError(TrajectoryError):
    """A setting is missing or has a value that cannot be used."""


class FormatError(TrajectoryError):
    """Input that is not in a form we read."""


class RunNotFound(TrajectoryError, LookupError):
    """No stored run has this id, or more than one has this prefix."""


class StoreUnavailable(TrajectoryError):
    """The store is busy, full, unwritable or out of reach. Nothing was written, and a retry may work."""


class Boundary:
    """A `with` block whose failure is logged once and goes no further.

    Only the exception's type is logged, because its message may quote content that was not yet redacted.
    With `OTEL_TRAJECTORY_STRICT=1`, as in our own tests, it is raised instead.
    """

    def __init__(self, doing: str) -> None:
        self._doing = doing
        self._logged: set[type[BaseException]] = set()

    def __enter__(self) -> None:
        return None

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> bool:
        if kind is None or not issubclass(kind, Exception) or os.environ.get("OTEL_TRAJECTORY_STRICT") == "1":
            return False
        if kind not in self._logged:
            self._logged.add(kind)
            cause = error if isinstance(error, TrajectoryError) else kind.__name__
            logger.warning("otel-trajectory failed while %s: %s", self._doing, cause)
        return True
