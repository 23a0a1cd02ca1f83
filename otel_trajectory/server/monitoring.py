"""The server's own log and Prometheus metrics."""

from __future__ import annotations

import json
import sys
import traceback
from collections import defaultdict
from datetime import UTC, datetime
from typing import Any

FRAMES_LOGGED = 8

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
PREFIX = "otel_trajectory_"


def log_event(event: str, **fields: Any) -> None:
    time = datetime.now(UTC).isoformat(timespec="milliseconds")
    # Unlike msgspec, `json` escapes all but ASCII, so what a caller sent cannot drive a terminal.
    sys.stderr.write(json.dumps({"time": time, "event": event, **fields}) + "\n")


def log_fault(error: BaseException) -> None:
    """Log where our own code failed. The message is left out, because it may quote content."""
    frames = traceback.extract_tb(error.__traceback__, limit=-FRAMES_LOGGED)
    log_event("fault", type=type(error).__name__, at=[f"{frame.filename}:{frame.lineno}" for frame in frames])


class Metric:
    """One value for each set of labels. Those come from our code only, so they are few and need no escaping.

    Only one thread may add to a metric.
    """

    def __init__(self, name: str, meaning: str, *labels: str) -> None:
        self.name = PREFIX + name
        self._meaning = meaning
        self._labels = labels
        self._values: dict[tuple[object, ...], float] = defaultdict(int, {} if labels else {(): 0})

    def add(self, amount: float, *labels: object) -> None:
        self._values[labels] += amount

    def text(self) -> str:
        kind = "counter" if self.name.endswith("_total") else "gauge"
        lines = [f"# HELP {self.name} {self._meaning}", f"# TYPE {self.name} {kind}"]
        for values, total in self._values.copy().items():
            labels = ",".join(f'{name}="{value}"' for name, value in zip(self._labels, values, strict=True))
            lines.append(f"{self.name}{{{labels}}} {total}" if labels else f"{self.name} {total}")
        return "\n".join(lines) + "\n"


class ServerMetrics:
    def __init__(self) -> None:
        self.requests = Metric("requests_total", "Requests answered.", "protocol", "action", "status")
        self.accepted = Metric("accepted_total", "Spans and log records acknowledged.", "signal")
        self.rejected = Metric("rejected_total", "Spans and log records left out as unusable.", "signal")
        self.commits = Metric("commits_total", "Commits of received telemetry.")
        self.commit_seconds = Metric("commit_seconds_total", "Time spent reading, redacting and storing it.")
        self.key_mismatches = Metric("key_mismatches_total", "Requests redacted under another pseudonym key.")
        self.waiting = Metric("waiting_requests", "OTLP requests being read or stored.")
        self.waiting_bytes = Metric("waiting_bytes", "Bytes that those requests hold.")

    def text(self) -> str:
        return "".join(metric.text() for metric in vars(self).values())
