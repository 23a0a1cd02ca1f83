"""`install`: joins OpenTelemetry as the application has set it up, or sets it up."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.trace import SpanLimits, TracerProvider

from otel_trajectory import semconv
from otel_trajectory.errors import ErrorBoundary
from otel_trajectory.host import process, sdk_patches
from otel_trajectory.host.sdk_patches import logs_api, logs_sdk
from otel_trajectory.recording.following import follow_runs
from otel_trajectory.recording.interception import Observer
from otel_trajectory.recording.processors import (
    TrajectoryLogProcessor,
    TrajectorySpanProcessor,
    logging_fields,
    shown_to_others,
)
from otel_trajectory.recording.runtime.recorder import Recorder, recorders
from otel_trajectory.recording.scope import current_scope, has_genai_keys
from otel_trajectory.settings import Settings, load_settings
from otel_trajectory.storage.folder import with_absolute_store

# Some instrumentations spend several attributes, or an event, on each message of the history.
SPAN_LIMIT = 10_000

_AGENT_SPAN_NAMES = ("invoke_agent", "invoke_workflow", "execute_tool ", "chat ", "generate_content ")
_TRACES = sdk_patches.SignalApi(
    trace.get_tracer_provider, "_TRACER_PROVIDER", "get_tracer", "start_span", "add_span_processor"
)
_LOGS = sdk_patches.SignalApi(
    logs_api.get_logger_provider, "_LOGGER_PROVIDER", "get_logger", "emit", "add_log_record_processor"
)

_lock = threading.RLock()
_joined: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
# One for all providers, since a processor can be given another recorder but can never be removed.
_processor = TrajectorySpanProcessor.__new__(TrajectorySpanProcessor)
_installed: Recorder | None = None
_environment: Settings | None = None
"""What the environment alone gave when `install` made that recorder, or `None` if `observing` made it."""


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

    If the application has set no provider, ours stands in, with room for 10,000 attributes a span, and its
    tracers and processors move to the application's when that is set. With `OTEL_SDK_DISABLED=true` nothing
    is recorded. If `install` is never called, `run`, `tool` and `model_call` still keep budgets and put
    redacted spans on the global provider, but nothing is stored.

    Under a sampler, a run's spans are all stored, and other exporters still get only their share. Outside
    `run`, that covers spans that start with GenAI names or attributes and those below them. LangGraph's do
    not, so use `run` there.

    Inside a run, every span and OpenTelemetry log record gets `run.id`. On a span it is subject to the
    provider's limits, and is left out while no other processor is there to see it. A `logging` record gets
    both `run.id` and `run_id`, and outside a run neither, so give a formatter `defaults={"run_id": "-"}`.
    """
    with _lock:
        wanted, environment = load_settings(store=store, **settings), load_settings()
        if not _is_installed_with(wanted, environment):
            _replace_recorder(Recorder(wanted), environment)
        _join(provider, logger_provider)
        follow_runs(install)


def flush(timeout: float = 30.0) -> bool:
    """Wait until every span that has ended, and all of the spool, is in the store itself.

    False if that failed or took over `timeout` seconds.
    """
    return recorders.active is None or recorders.active.flush(timeout)


@contextmanager
def observing(observer: Observer) -> Iterator[None]:
    """Show `observer` every library's spans that end in the block.

    If nothing is installed, a recorder with no store is, until the last observer leaves.
    """
    with ExitStack() as stack:
        with _lock:
            stack.callback(_uninstall_if_unobserved)
            stack.enter_context(recorders.observed_by(observer))
            if recorders.active is None:
                _replace_recorder(Recorder(load_settings(), with_store=False), None)
                _join(None, None)
            elif _environment is not None:  # a replay's runs do not patch, and its work may go to a pool
                follow_runs(install, is_opening=True)
        yield


class Autostart:
    """An instrumentor is loaded merely by being installed, so this does nothing without the setting."""

    def instrument(self, **ignored: Any) -> None:
        # One that raises would stop those after it.
        with ErrorBoundary("starting under opentelemetry-instrument"):
            if load_settings().autostart:
                install()


def _is_installed_with(wanted: Settings, environment: Settings) -> bool:
    if _installed is None or _installed is not recorders.active or _environment is None:
        return False
    return wanted == environment == _environment or with_absolute_store(wanted) == _installed.settings


def _replace_recorder(recorder: Recorder, environment: Settings | None) -> None:
    global _installed, _environment
    replaced, _environment = _installed, environment
    recorders.active = _processor.recorder = _installed = recorder
    if replaced is not None:
        replaced.retire()


def _uninstall_if_unobserved() -> None:
    with _lock:
        is_for_observers = _environment is None and _installed is recorders.active
        if _installed is not None and is_for_observers and not recorders.observers:
            _installed.retire()
            sdk_patches.unset_default_provider(_TRACES)
            sdk_patches.unset_default_provider(_LOGS)


def _join(provider: trace.TracerProvider | None, logger_provider: Any) -> None:
    if provider is None and isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        sdk_patches.set_default_provider(_TRACES, _default_tracer_provider, _join_traces)
    else:
        _join_traces(provider or trace.get_tracer_provider())
    if logger_provider is None and type(logs_api.get_logger_provider()).__name__ == "ProxyLoggerProvider":
        sdk_patches.set_default_provider(
            _LOGS, lambda: logs_sdk.LoggerProvider(shutdown_on_exit=False), _join_logs
        )
    else:
        _join_logs(logger_provider or logs_api.get_logger_provider())
    process.add_logging_fields(logging_fields)


def _join_traces(provider: Any) -> None:
    recorder = _processor.recorder
    if not hasattr(provider, "add_span_processor"):
        recorder.warn_once(
            f"otel-trajectory cannot join a {type(provider).__name__}, so it will see only its own spans."
        )
    elif _is_new(provider):
        provider.add_span_processor(_processor)
        sdk_patches.filter_ended_spans(provider, lambda span: shown_to_others(_processor.recorder, span))
    sdk_patches.patch_tracers(provider, _must_record)
    recorder.tracer = provider.get_tracer(semconv.SCOPE)


def _join_logs(provider: Any) -> None:
    if hasattr(provider, "add_log_record_processor") and _is_new(provider):
        processor = TrajectoryLogProcessor()
        processor.joined_provider = provider
        sdk_patches.add_first_log_processor(provider, processor)


def _is_new(provider: Any) -> bool:
    # By identity, because some providers cannot be hashed.
    is_new = id(provider) not in _joined
    _joined[id(provider)] = provider
    return is_new


def _must_record(context: Context | None, name: str, attributes: Any) -> bool:
    """Whether a span is in a run, has GenAI names, or is below such a span. Other traffic stays cheap."""
    if recorders.active is None or not recorders.active.collects:
        return False
    if current_scope(context, trust_baggage=recorders.trust_baggage) is not None:
        return True
    parent = trace.get_current_span(context)
    if parent.is_recording() and not parent.get_span_context().trace_flags.sampled:
        return True
    return str(name).startswith(_AGENT_SPAN_NAMES) or has_genai_keys(attributes)


def _default_tracer_provider() -> TracerProvider:
    def limit(*variables: str) -> int | None:
        return None if any(variable in os.environ for variable in variables) else SPAN_LIMIT

    limits = SpanLimits(
        max_span_attributes=limit("OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT", "OTEL_ATTRIBUTE_COUNT_LIMIT"),
        max_events=limit("OTEL_SPAN_EVENT_COUNT_LIMIT"),
    )
    return TracerProvider(span_limits=limits)
