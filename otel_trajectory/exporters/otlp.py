"""Trajectories out over OTLP, as log events and metrics, to where `OTEL_EXPORTER_OTLP_*` points."""

from __future__ import annotations

import os
import time
import uuid
from collections.abc import Iterable, Iterator, Sequence
from importlib.metadata import entry_points
from typing import Any

from opentelemetry import context
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import MetricExporter, MetricsData, PeriodicExportingMetricReader
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from otel_trajectory import semconv
from otel_trajectory.errors import ConfigurationError, TrajectoryError
from otel_trajectory.exporters.events import forgotten_event, trajectory_event, verdict_event
from otel_trajectory.exporters.metrics import RunMetrics
from otel_trajectory.exporters.protocol import TrajectoryExporter
from otel_trajectory.model.span import Log
from otel_trajectory.model.trajectory import Trajectory
from otel_trajectory.store.database import DatabaseStore

try:
    from opentelemetry.logs import LogRecord, SeverityNumber
    from opentelemetry.sdk.logs import ReadableLogRecord
except ImportError:  # before SDK 1.46
    from opentelemetry._logs import LogRecord, SeverityNumber
    from opentelemetry.sdk._logs import ReadableLogRecord

# A Collector takes 4 MiB over gRPC unless it is told otherwise.
MAX_REQUEST_BYTES = 3_000_000
_SCOPE = InstrumentationScope(semconv.EXPORT_SCOPE)


class OtlpExporter(TrajectoryExporter):
    """Built on the SDK's exporters, but not on the application's providers, whose batches can be lost."""

    name = "otlp"

    def __init__(self, store: DatabaseStore) -> None:
        self._store = store
        self._resource = _resource(store)
        self._logs = _sdk_exporter("logs")
        metrics = _sdk_exporter("metrics")
        self._meters = MeterProvider(
            [_ReaderOfOneProcess(metrics)] if metrics else [],
            self._resource,
            shutdown_on_exit=False,
        )
        meter = self._meters.get_meter(semconv.EXPORT_SCOPE)
        self._metrics = RunMetrics(meter, store) if metrics else None

    def export(self, trajectories: Sequence[Trajectory]) -> None:
        self._send(event for trajectory in trajectories for event in self._events(trajectory))
        if self._metrics:
            for trajectory in trajectories:
                self._metrics.count(trajectory)
            self._meters.force_flush()

    def forget(self, run_ids: Sequence[str]) -> None:
        self._send(map(forgotten_event, run_ids))

    def shutdown(self) -> None:
        if self._logs:
            self._logs.shutdown()
        self._meters.shutdown()

    def _events(self, trajectory: Trajectory) -> Iterator[Log]:
        yield trajectory_event(trajectory)
        if trajectory.termination:
            # The store may still have the content that the checks of a sampled-out run need.
            verdicts = self._store.verdicts(trajectory.run_id if trajectory.sampled_out else trajectory)
            yield from (verdict_event(trajectory, verdict) for verdict in verdicts)

    def _send(self, events: Iterable[Log]) -> None:
        if not self._logs:
            return
        # Or else an instrumented HTTP client would trace our own requests.
        token = context.attach(context.set_value(context._SUPPRESS_INSTRUMENTATION_KEY, True))
        try:
            for request in _requests(events):
                if self._logs.export([self._sdk_record(event) for event in request]).name != "SUCCESS":
                    raise TrajectoryError(
                        "the OTLP endpoint is down or refused the log events. It needs a logs pipeline; "
                        "OTEL_LOGS_EXPORTER=none sends only metrics"
                    )
        finally:
            context.detach(token)

    def _sdk_record(self, event: Log) -> ReadableLogRecord:
        record = LogRecord(
            timestamp=event.time,
            observed_timestamp=time.time_ns(),
            severity_number=SeverityNumber.INFO,
            body=event.body,
            attributes=event.attributes,
            event_name=event.event_name,
        )
        record.trace_id, record.span_id = int(event.trace_id or "0", 16), int(event.span_id or "0", 16)
        return ReadableLogRecord(record, self._resource, _SCOPE)


class _ReaderOfOneProcess(PeriodicExportingMetricReader):
    """The SDK restarts a reader in a forked child, which would then report its parent's totals again."""

    def __init__(self, exporter: MetricExporter) -> None:
        self._process = os.getpid()
        super().__init__(exporter)

    def _receive_metrics(
        self, metrics_data: MetricsData, timeout_millis: float = 10_000, **kwargs: Any
    ) -> None:
        if os.getpid() == self._process:
            super()._receive_metrics(metrics_data, timeout_millis, **kwargs)


def _requests(events: Iterable[Log]) -> Iterator[list[Log]]:
    request: list[Log] = []
    size = 0
    for event in events:
        added = len(f"{event.body}{event.attributes}".encode()) + 256
        if request and size + added > MAX_REQUEST_BYTES:
            yield request
            request, size = [], 0
        request.append(event)
        size += added
    if request:
        yield request


def _resource(store: DatabaseStore) -> Resource:
    # Processes that shared an identity would overwrite each other's running totals.
    instance = Resource({"service.instance.id": str(uuid.uuid4())})
    return Resource(store.redactor.value(dict(instance.merge(Resource.create()).attributes)))


def _sdk_exporter(signal: str) -> Any:
    """The SDK's exporter for `logs` or `metrics`, which reads the other variables itself, or `None`."""
    if os.environ.get(f"OTEL_{signal.upper()}_EXPORTER", "").strip().lower() == "none":
        return None
    # The Python SDK's own default is gRPC, so a team may well have set nothing but that port.
    usual = "grpc" if _variable(signal, "ENDPOINT").rstrip("/").endswith(":4317") else "http/protobuf"
    protocol = _variable(signal, "PROTOCOL") or usual
    if protocol not in ("grpc", "http/protobuf", "http/json"):
        raise ConfigurationError(f"The OTLP protocol must be grpc or http/protobuf, not {protocol!r}.")
    name = "otlp_proto_grpc" if protocol == "grpc" else "otlp_proto_http"
    return entry_points(group=f"opentelemetry_{signal}_exporter")[name].load()()


def _variable(signal: str, name: str) -> str:
    own, shared = f"OTEL_EXPORTER_OTLP_{signal.upper()}_{name}", f"OTEL_EXPORTER_OTLP_{name}"
    return (os.environ.get(own) or os.environ.get(shared, "")).strip()
