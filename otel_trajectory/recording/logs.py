"""Log records: stamped with their run, and stored when they are events that hold a model call's content."""

from __future__ import annotations

import functools
import importlib
import logging
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from otel_trajectory import semconv
from otel_trajectory.errors import ErrorBoundary
from otel_trajectory.otlp.sdk import log_from_sdk
from otel_trajectory.recording.runtime.recorder import Recorder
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
        recorder, log = Recorder.active, log_record.log_record
        with _boundary:
            trusted = recorder is not None and recorder.settings.trust_baggage
            scope = current_scope(log.context, trust_baggage=trusted)
            if scope is not None:
                log.attributes[semconv.RUN_ID] = scope.run_id
            name = log.event_name or log.attributes.get("event.name")
            if recorder is not None and recorder.stores and str(name).startswith("gen_ai."):
                recorder.queue.put(log_from_sdk(log_record), scope.note if scope else None)

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        return Recorder.active is None or Recorder.active.flush(timeout_millis / 1000)

    def shutdown(self, timeout_millis: float = 30_000, **ignored: Any) -> None:
        """The span processor's shutdown, or the process's exit, stores what is left."""


@functools.cache
def stamp_standard_logging() -> None:
    """Give each `logging` record that is made inside a run the fields `run.id` and `run_id`.

    Not by a record factory: `logging` raises if a call's `extra` names a field that the factory has set.
    """
    make_record = logging.Logger.makeRecord

    @functools.wraps(make_record)
    def stamped(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = make_record(*args, **kwargs)
        trusted = Recorder.active is not None and Recorder.active.settings.trust_baggage
        if (scope := current_scope(trust_baggage=trusted)) is not None:
            vars(record).setdefault(semconv.RUN_ID, scope.run_id)
            vars(record).setdefault("run_id", scope.run_id)
        return record

    logging.Logger.makeRecord = stamped  # type: ignore[method-assign]
