"""Trajectories out over OTLP, as log events and metrics, to where `OTEL_EXPORTER_OTLP_*` points."""

from __future__ import annotations

import os
import time
import uuid
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from importlib.metadata import entry_points
from typing import Any

from google.protobuf.message import DecodeError
from opentelemetry import context
from opentelemetry.metrics import Meter
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import MetricExporter, MetricsData, PeriodicExportingMetricReader
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from otel_trajectory import semconv
from otel_trajectory.analysis.calls import counts_as_step
from otel_trajectory.errors import ConfigurationError, TrajectoryError, WarnOnce, logger
from otel_trajectory.exporters.events import forgotten_event, trajectory_event, verdict_event
from otel_trajectory.exporters.outcomes import COST, METRICS, OutcomeCounter, SeriesLimit
from otel_trajectory.exporters.protocol import TrajectoryExporter
from otel_trajectory.host.otlp_replies import watch_replies
from otel_trajectory.host.sdk_patches import logs_api, logs_sdk, suppress_instrumentation
from otel_trajectory.model.span import Log
from otel_trajectory.model.trajectory import Attempt, DelegationStep, Trajectory
from otel_trajectory.storage.tables import MetricCounts
from otel_trajectory.store.database import DatabaseStore

# A Collector takes 4 MiB over gRPC unless it is told otherwise.
MAX_REQUEST_BYTES = 3_000_000
_SCOPE = InstrumentationScope(semconv.EXPORT_SCOPE)

MAX_REASON_LENGTH = 1000
_SECONDS = (0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 14_400)
_STEPS = (1, 2, 3, 5, 8, 12, 20, 30, 50, 100, 200, 500, 1000)


class OtlpExporter(TrajectoryExporter):
    """Built on the SDK's exporters, but not on the application's providers, whose batches can be lost."""

    name = "otlp"

    def __init__(self, store: DatabaseStore) -> None:
        self._store = store
        self._resource = _resource(store)
        self._logs = _sdk_exporter("logs")
        metrics = _sdk_exporter("metrics")
        self._warn_once = WarnOnce()
        if self._logs:
            watch_replies(self._logs, self._read_reply)
        self._meters = MeterProvider(
            [_ReaderOfOneProcess(metrics)] if metrics else [],
            self._resource,
            shutdown_on_exit=False,
        )
        meter = self._meters.get_meter(semconv.EXPORT_SCOPE)
        self._metrics = AttemptMetrics(meter, store) if metrics else None

    def export(self, trajectories: Sequence[Trajectory]) -> None:
        self._send(event for trajectory in trajectories for event in self._events(trajectory))
        if self._metrics:
            for trajectory in trajectories:
                self._metrics.count(trajectory)
            self._metrics.outcomes.count([trajectory.run_id for trajectory in trajectories])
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
        token = suppress_instrumentation()
        try:
            for request in _requests(events):
                if self._logs.export([self._sdk_record(event) for event in request]).name != "SUCCESS":
                    raise TrajectoryError(
                        "the OTLP endpoint is down or refused the log events. It needs a logs pipeline; "
                        "OTEL_LOGS_EXPORTER=none sends only metrics"
                    )
        finally:
            context.detach(token)

    def _read_reply(self, body: bytes) -> None:
        """OTLP forbids sending again what a receiver has rejected, so it is logged and counted."""
        try:
            partial = ExportLogsServiceResponse.FromString(body).partial_success
        except DecodeError:
            return
        reason = self._store.redactor.text(partial.error_message[:MAX_REASON_LENGTH])
        if (rejected := partial.rejected_log_records) > 0:
            total = self._store.outbox(self.name).count_rejected(rejected)
            logger.warning(
                "The OTLP endpoint rejected %d log events (%d so far), which are not sent again: %r",
                rejected,
                total,
                reason,
            )
        elif reason:
            self._warn_once(f"The OTLP endpoint took the log events, with a warning: {reason!r}")

    def _sdk_record(self, event: Log) -> Any:
        record = logs_api.LogRecord(
            timestamp=event.time,
            observed_timestamp=time.time_ns(),
            severity_number=logs_api.SeverityNumber.INFO,
            body=event.body,
            attributes=event.attributes,
            event_name=event.event_name,
        )
        record.trace_id, record.span_id = int(event.trace_id or "0", 16), int(event.span_id or "0", 16)
        return logs_sdk.ReadableLogRecord(record, self._resource, _SCOPE)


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


class AttemptMetrics:
    def __init__(self, meter: Meter, store: DatabaseStore) -> None:
        self._store = store
        self._limit = SeriesLimit()
        self.outcomes = OutcomeCounter(store, OtlpExporter.name, METRICS, self._add)
        counters = {name: metric[:2] for name, metric in METRICS.items()} | {
            semconv.METRIC_ATTEMPTS: ("{attempt}", "Attempts that ended"),
            semconv.METRIC_TOKENS: ("{token}", "Tokens that runs used"),
            semconv.METRIC_COST: COST[:2],
        }
        self._counters = {name: meter.create_counter(name, *about) for name, about in counters.items()}
        self._duration = meter.create_histogram(
            semconv.METRIC_DURATION, "s", "Length of an attempt", explicit_bucket_boundaries_advisory=_SECONDS
        )
        self._steps = meter.create_histogram(
            semconv.METRIC_STEPS, "{step}", "Steps in an attempt", explicit_bucket_boundaries_advisory=_STEPS
        )

    def count(self, trajectory: Trajectory) -> None:
        """Add what is new: attempts that ended, and usage, which spans that come late can still raise."""
        before = self._store.outbox(OtlpExporter.name).counted(trajectory.run_id)
        attempts, usage = _uncounted(trajectory, before), trajectory.usage
        after = MetricCounts(
            trajectory.run_id,
            before.attempts + tuple(map(_identity, attempts)),
            max(before.input_tokens, usage.input_tokens or 0),
            max(before.output_tokens, usage.output_tokens or 0),
            max(before.cost_usd, usage.cost_usd or 0),
        )
        if after == before:
            return
        # Noted first, so that a crash loses a count and never repeats one.
        self._store.outbox(OtlpExporter.name).save_counted(after)
        source = {semconv.AGENT_NAME: trajectory.agent, semconv.RELEASE: trajectory.release}
        steps = _steps_by_attempt(trajectory)
        for attempt in attempts:
            self._count_attempt(attempt, steps[attempt.number], source)
        if added := after.input_tokens - before.input_tokens:
            self._add(semconv.METRIC_TOKENS, added, source | {semconv.TOKEN_TYPE: "input"})
        if added := after.output_tokens - before.output_tokens:
            self._add(semconv.METRIC_TOKENS, added, source | {semconv.TOKEN_TYPE: "output"})
        if spent := after.cost_usd - before.cost_usd:
            self._add(semconv.METRIC_COST, spent, source)

    def _count_attempt(self, attempt: Attempt, steps: int, source: dict[str, str | None]) -> None:
        assert attempt.termination
        reason = {semconv.TERMINATION_REASON: attempt.termination.reason}
        attributes = self._limit.apply(semconv.METRIC_ATTEMPTS, source | reason)
        self._counters[semconv.METRIC_ATTEMPTS].add(1, attributes)
        self._steps.record(steps, attributes)
        if attempt.started_at and attempt.ended_at:
            self._duration.record(max(0, (attempt.ended_at - attempt.started_at).total_seconds()), attributes)

    def _add(self, name: str, amount: float, attributes: dict[str, str | None]) -> None:
        self._counters[name].add(amount, self._limit.apply(name, attributes))


def _uncounted(trajectory: Trajectory, counted: MetricCounts) -> list[Attempt]:
    """An attempt's number shifts if an earlier one comes late, and its span may come late: so check both."""
    ended, known = [attempt for attempt in trajectory.attempts if attempt.termination], set(counted.attempts)
    room = len(ended) - len(counted.attempts)
    return [attempt for attempt in reversed(ended) if _identity(attempt) not in known][: max(0, room)]


def _identity(attempt: Attempt) -> str:
    return attempt.span_id or ",".join(attempt.trace_ids[:1])


def _steps_by_attempt(trajectory: Trajectory) -> Counter[int]:
    steps: Counter[int] = Counter()
    for step in trajectory.steps:
        below = step.run.walk() if isinstance(step, DelegationStep) else ()
        steps[step.attempt] += sum(map(counts_as_step, (step, *below)))
    return steps
