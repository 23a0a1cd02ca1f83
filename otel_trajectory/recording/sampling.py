"""Keeping a run whole under the application's sampler, whose own exporters still get only their share."""

from __future__ import annotations

from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.trace.sampling import Decision, Sampler, SamplingResult

from otel_trajectory.recording.recorder import Recorder
from otel_trajectory.recording.scope import current_scope

_DROP = Decision.DROP
_AGENT_NAMES = ("invoke_agent", "invoke_workflow", "execute_tool ", "chat ", "generate_content ")
_AGENT_KEYS = ("gen_ai.", "openinference.", "traceloop.", "llm.")


def record_runs_despite(sampler: Sampler) -> None:
    """Turn the sampler's "drop" into "record but do not export" for the spans of a run.

    The sampler is changed in place, because tracers that already exist hold on to it.
    """
    if "should_sample" in vars(sampler):
        return
    decide = sampler.should_sample

    def should_sample(*args: Any, **kwargs: Any) -> SamplingResult:
        result = decide(*args, **kwargs)
        return _reconsidered(result, *args, **kwargs) if result.decision is _DROP else result

    sampler.should_sample = should_sample  # type: ignore[method-assign]


def _reconsidered(
    dropped: SamplingResult,
    parent_context: Context | None,
    trace_id: int,
    name: str,
    kind: object = None,
    attributes: Any = None,
    *more: object,
    **named: object,
) -> SamplingResult:
    if not _is_wanted(parent_context, name, attributes):
        return dropped
    # Older SDKs take a span's first attributes from the result alone.
    return SamplingResult(Decision.RECORD_ONLY, attributes, dropped.trace_state)


def _is_wanted(context: Context | None, name: str, attributes: Any) -> bool:
    """Inside a run, an agent's by its looks, or below such a span. Other traffic stays as cheap as it was."""
    recorder = Recorder.active
    if recorder is None or not recorder.stores:
        return False
    if current_scope(context, trust_baggage=recorder.settings.trust_baggage) is not None:
        return True
    parent = trace.get_current_span(context)
    if parent.is_recording() and not parent.get_span_context().trace_flags.sampled:
        return True
    return str(name).startswith(_AGENT_NAMES) or any(
        str(key).startswith(_AGENT_KEYS) for key in attributes or ()
    )
