"""The server's own log and Prometheus metrics."""

from __future__ import annotations

import json
import sys
import traceback
from datetime import UTC, datetime
from functools import partial
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, disable_created_metrics

MAX_FRAMES_LOGGED = 8


def log_event(event: str, **fields: Any) -> None:
    """Write one JSON line to standard error."""
    time = datetime.now(UTC).isoformat(timespec="milliseconds")
    # Unlike msgspec, `json` escapes all but ASCII, so what a caller sent cannot drive a terminal.
    sys.stderr.write(json.dumps({"time": time, "event": event, **fields}) + "\n")


def log_fault(error: BaseException) -> None:
    """Log where our own code failed. The message is left out, because it may quote content."""
    frames = traceback.extract_tb(error.__traceback__, limit=-MAX_FRAMES_LOGGED)
    log_event("fault", type=type(error).__name__, at=[f"{frame.filename}:{frame.lineno}" for frame in frames])


class ServerMetrics:
    """The server's own metrics, in a registry of their own."""

    def __init__(self) -> None:
        # Or each counter would come with a second series, of the time when it was created.
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        counter = partial(Counter, namespace="otel_trajectory", registry=self.registry)
        gauge = partial(Gauge, namespace="otel_trajectory", registry=self.registry)
        self.requests = counter("requests", "Requests answered.", ["protocol", "action", "status"])
        self.accepted = counter("accepted", "Spans and log records acknowledged.", ["signal"])
        self.rejected = counter("rejected", "Spans and log records left out as unusable.", ["signal"])
        self.commits = counter("commits", "Commits of received telemetry.")
        self.commit_seconds = counter("commit_seconds", "Time spent reading, redacting and storing it.")
        self.key_mismatches = counter("key_mismatches", "Requests redacted under another pseudonym key.")
        self.export_rejected = gauge("export_rejected", "Exported events that their receiver rejected.")
        self.waiting_requests = gauge("waiting_requests", "OTLP requests being read or stored.")
        self.waiting_bytes = gauge("waiting_bytes", "Bytes that those requests hold.")
