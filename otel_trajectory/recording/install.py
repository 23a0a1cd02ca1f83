"""`install`: joining OpenTelemetry as the application has set it up, or setting it up."""

from __future__ import annotations

import os
import threading
import weakref
from functools import partial
from typing import Any

from opentelemetry import trace
from opentelemetry.sdk.trace import SpanLimits, TracerProvider

from otel_trajectory import semconv
from otel_trajectory.errors import ErrorBoundary
from otel_trajectory.recording.host.sdk_patches import (
    Signal,
    ignore_seeds,
    record_runs_despite,
    stand_in,
    step_aside,
)
from otel_trajectory.recording.logs import TrajectoryLogProcessor, logs_api, logs_sdk, stamp_standard_logging
from otel_trajectory.recording.processors import TrajectorySpanProcessor
from otel_trajectory.recording.runtime.recorder import Recorder, with_absolute_store
from otel_trajectory.settings import Settings, load_settings

# Some instrumentations spend several attributes, or an event, on each message of the history.
SPAN_LIMIT = 10_000

_TRACES = Signal(
    trace.get_tracer_provider, "_TRACER_PROVIDER", "get_tracer", "start_span", "add_span_processor"
)
_LOGS = Signal(
    logs_api.get_logger_provider, "_LOGGER_PROVIDER", "get_logger", "emit", "add_log_record_processor"
)

_lock = threading.RLock()
_joined: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
_processor: TrajectorySpanProcessor | None = None
"""One for all providers, since a processor can be given another recorder but can never be removed."""
_environment: Settings | None = None
"""What the environment alone gave when that recorder was made."""


def install(
    store: str | os.PathLike[str] | None = None,
    *,
    provider: trace.TracerProvider | None = None,
    logger_provider: Any = None,
    **settings: Any,
) -> None:
    """Start recording to `store`. Nothing is sent anywhere else.

    It joins `provider`, or else the global one, before or after the application sets that. The other
    keywords are settings. A second call changes nothing unless it asks for other settings, which then replace
    the first. Raises `ConfigurationError` for a setting that cannot be used.
    """
    with _lock:
        _join(_processor_for({"store": store, **settings}), provider, logger_provider)


def install_without_store() -> None:
    """As `install`, where nothing is installed, for `Intake.listeners` alone."""
    global _processor
    with _lock:
        recorder = Recorder(load_settings(), writes=False)
        _processor = _processor or TrajectorySpanProcessor.of(recorder)
        _processor.recorder = recorder
        _join(_processor, None, None)


def uninstall_without_store() -> None:
    """Undo `install_without_store`, unless `install` was called since."""
    with _lock:
        if Recorder.active is not None and not Recorder.active.writes:
            Recorder.active.retire()
            step_aside(_TRACES)
            step_aside(_LOGS)


def _join(
    processor: TrajectorySpanProcessor, provider: trace.TracerProvider | None, logger_provider: Any
) -> None:
    Recorder.active = processor.recorder
    join_traces = partial(_join_traces, processor)
    if provider is None and isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        stand_in(_TRACES, lambda: TracerProvider(span_limits=_raised_limits()), join_traces)
    else:
        join_traces(provider or trace.get_tracer_provider())
    if logger_provider is None and type(logs_api.get_logger_provider()).__name__ == "ProxyLoggerProvider":
        stand_in(_LOGS, lambda: logs_sdk.LoggerProvider(shutdown_on_exit=False), _join_logs)
    else:
        _join_logs(logger_provider or logs_api.get_logger_provider())
    stamp_standard_logging()


def flush(timeout: float = 30.0) -> bool:
    """Wait until every span that has ended is stored. False if that failed or took over `timeout` seconds."""
    return Recorder.active is None or Recorder.active.flush(timeout)


def _processor_for(given: dict[str, Any]) -> TrajectorySpanProcessor:
    global _processor, _environment
    wanted, environment = load_settings(**given), load_settings()
    if _processor is None:
        _processor = TrajectorySpanProcessor.of(Recorder(wanted))
    else:
        recorder = _processor.recorder
        is_same = wanted == environment == _environment or with_absolute_store(wanted) == recorder.settings
        if is_same and recorder is Recorder.active and recorder.writes:
            return _processor
        _processor.recorder = Recorder(wanted)
        recorder.retire()
    _environment = environment
    return _processor


def _is_new(provider: Any) -> bool:
    # By identity, because some providers cannot be hashed.
    is_new = id(provider) not in _joined
    _joined[id(provider)] = provider
    return is_new


def _join_traces(processor: TrajectorySpanProcessor, provider: Any) -> None:
    recorder = processor.recorder
    if not hasattr(provider, "add_span_processor"):
        recorder.warn_once(
            f"otel-trajectory cannot join a {type(provider).__name__}, so it will see only its own spans."
        )
    elif _is_new(provider):
        provider.add_span_processor(processor)
    # Logfire's provider wraps the SDK's.
    inner = getattr(provider, "provider", provider)
    if sampler := getattr(inner, "sampler", None):
        record_runs_despite(sampler)
    ignore_seeds(getattr(inner, "id_generator", None))
    recorder.tracer = provider.get_tracer(semconv.SCOPE)


def _join_logs(provider: Any) -> None:
    if not hasattr(provider, "add_log_record_processor") or not _is_new(provider):
        return
    provider.add_log_record_processor(ours := TrajectoryLogProcessor())
    # Exporting processors copy a record as it passes, and the SDK has no public way to go before them.
    chain: Any = getattr(provider, "_multi_log_record_processor", None)
    if isinstance(others := getattr(chain, "_log_record_processors", None), tuple):
        chain._log_record_processors = (ours, *(other for other in others if other is not ours))


def _raised_limits() -> SpanLimits:
    def limit(*variables: str) -> int | None:
        return None if any(variable in os.environ for variable in variables) else SPAN_LIMIT

    return SpanLimits(
        max_span_attributes=limit("OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT", "OTEL_ATTRIBUTE_COUNT_LIMIT"),
        max_events=limit("OTEL_SPAN_EVENT_COUNT_LIMIT"),
    )


class Autostart:
    """An instrumentor is loaded merely by being installed, so this does nothing without the setting."""

    def instrument(self, **ignored: Any) -> None:
        # One that raises would stop those after it.
        with ErrorBoundary("starting under opentelemetry-instrument"):
            if load_settings().autostart:
                install()
