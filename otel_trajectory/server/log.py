"""The server's log: one JSON object a line on standard error, with nothing in it that was not redacted."""

from __future__ import annotations

import json
import sys
import traceback
from datetime import UTC, datetime
from typing import Any

FRAMES_LOGGED = 8


def log_event(event: str, **fields: Any) -> None:
    time = datetime.now(UTC).isoformat(timespec="milliseconds")
    # Unlike msgspec, `json` escapes all but ASCII, so what a caller sent cannot drive a terminal.
    sys.stderr.write(json.dumps({"time": time, "event": event, **fields}) + "\n")


def log_fault(error: BaseException) -> None:
    """Log where our own code failed. The message is left out, because it may quote content."""
    frames = traceback.extract_tb(error.__traceback__, limit=-FRAMES_LOGGED)
    log_event("fault", type=type(error).__name__, at=[f"{frame.filename}:{frame.lineno}" for frame in frames])
