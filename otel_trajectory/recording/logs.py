"""Log records: stamped with their run, and stored when they are events that hold a model call's content."""

from __future__ import annotations

import importlib
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from otel_trajectory import semconv
from otel_trajectory.errors import ErrorBoundary
from otel_trajectory.otlp.sdk import log_from_sdk
from otel_trajectory.recording.runtime.recorder import recorders
from otel_trajectory.recording.scope import current_scope

# Logs became public in SDK 1.46, which warns of the older names.
_NAME = "logs" if find_spec("opentelemetry.sdk.logs") else "_logs"
logs_api = importlib.import_module(f"opentelemetry.{_NAME}")
logs_sdk = importlib.import_module(f"opentelemetry.sdk.{_NAME}")

if TYPE_CHECKING:
    from opentelemetry.sdk.logs import LogRecordProcessor
else:
    LogRecordProcessor = logs_sdk.LogRecordProcessor

_boundary = ErrorBoundary("recording a log record")


class TrajectoryLogProcessor(LogRecordProcessor):
    """Adds `run.id` to log records, and gives GenAI events to the store that the span processor writes to.

    Add it before any exporting processor, or that one's records will lack the id.
    """

    def on_emit(self, log_record: Any) -> None:
        recorder, log = recorders.active, log_record.log_record
        with _boundary:
            scope = current_scope(log.context, trust_baggage=recorders.trust_baggage)
            if scope is not None:
                log.attributes[semconv.RUN_ID] = scope.run_id
            name = log.event_name or log.attributes.get("event.name")
            if recorder is not None and recorder.collects and str(name).startswith("gen_ai."):
                recorder.queue.put(log_from_sdk(log_record), scope.extras if scope else None)

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        return recorders.active is None or recorders.active.flush(timeout_millis / 1000)

    def shutdown(self, timeout_millis: float = 30_000, **ignored: Any) -> None:
        """The span processor's shutdown, or the process's exit, stores what is left."""


def logging_fields() -> dict[str, str]:
    """The fields that a `logging` record gets inside a run."""
    scope = current_scope(trust_baggage=recorders.trust_baggage)
    return {} if scope is None else dict.fromkeys((semconv.RUN_ID, "run_id"), scope.run_id)
