"""Every patch of the OpenTelemetry SDK, each with its reason.

OpenTelemetry lets the global provider be set once. Using that up would cost the application its exporters,
and waiting would lose the spans of one that sets none. So this reaches into the API's module to stand in.
"""

from __future__ import annotations

import os
import random
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.sdk.trace.sampling import Decision, Sampler, SamplingResult
from opentelemetry.util._once import Once

from otel_trajectory.errors import ErrorBoundary
from otel_trajectory.recording.runtime.recorder import Recorder
from otel_trajectory.recording.scope import current_scope

_boundary = ErrorBoundary("joining the application's provider")

_DROP = Decision.DROP
_AGENT_NAMES = ("invoke_agent", "invoke_workflow", "execute_tool ", "chat ", "generate_content ")
_AGENT_KEYS = ("gen_ai.", "openinference.", "traceloop.", "llm.")

_random = random.Random()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_random.seed)


@dataclass(frozen=True)
class Signal:
    """The names by which traces and logs differ."""

    get_provider: Callable[[], Any]
    global_name: str
    get_emitter: str
    emit: str
    add_processor: str

    @property
    def once_name(self) -> str:
        return f"{self.global_name}_SET_ONCE"


def stand_in(signal: Signal, make: Callable[[], Any], join: Callable[[Any], object]) -> None:
    """Make a provider of ours the global one until the application sets its own, and `join` each in turn."""
    api = signal.get_provider.__globals__
    once = api[signal.once_name]
    if not isinstance(once, _StandIn) or once.has_handed_over:
        once = _StandIn(signal, make(), join)
    join(once.provider)
    api[signal.once_name], api[signal.global_name] = once, once.provider


def step_aside(signal: Signal) -> None:
    """Leave the global provider unset again, unless the application has begun to rely on ours."""
    api = signal.get_provider.__globals__
    once = api[signal.once_name]
    if isinstance(once, _StandIn) and api[signal.global_name] is once.provider and not once.processors:
        api[signal.global_name] = None


class _StandIn(Once):
    """Takes the place of the API's own `Once`, to learn when the application sets a provider.

    Tracers and loggers given out until then, and the processors that the application added, move to that.
    """

    def __init__(self, signal: Signal, provider: Any, join: Callable[[Any], object]) -> None:
        super().__init__()
        self.provider, self._signal, self._join = provider, signal, join
        self.processors: list[Any] = []
        self.has_handed_over = False
        self._emitters: weakref.WeakKeyDictionary[Any, Callable[[Any], Any]] = weakref.WeakKeyDictionary()
        join(provider)  # before `processors` is kept, as ours are not the application's
        self._get_emitter = getattr(provider, signal.get_emitter)
        self._add_processor = getattr(provider, signal.add_processor)
        setattr(provider, signal.get_emitter, self._get_and_remember)
        setattr(provider, signal.add_processor, self._add_and_remember)

    def do_once(self, func: Callable[[], None]) -> bool:
        if is_first := super().do_once(func):
            self.has_handed_over = True
            with _boundary:
                self._hand_over(self._signal.get_provider())
        return is_first

    def _get_and_remember(self, *args: Any, **kwargs: Any) -> Any:
        emitter, name = self._get_emitter(*args, **kwargs), self._signal.get_emitter
        self._emitters[emitter] = lambda successor: getattr(successor, name)(*args, **kwargs)
        return emitter

    def _add_and_remember(self, processor: Any) -> None:
        self._add_processor(processor)
        self.processors.append(processor)

    def _hand_over(self, successor: Any) -> None:
        if successor is self.provider:
            return
        signal = self._signal
        for processor in self.processors:
            getattr(successor, signal.add_processor)(processor)
        for emitter, remake in list(self._emitters.items()):
            setattr(emitter, signal.emit, getattr(remake(successor), signal.emit))
        for name in (signal.get_emitter, signal.add_processor):
            setattr(self.provider, name, getattr(successor, name, None))
        self._join(successor)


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


def ignore_seeds(generator: object) -> None:
    """Give the SDK's default id generator random numbers of its own. Any other is left alone.

    A process that seeds `random` and resumes a run would repeat the first attempt's span ids, and its steps
    would be taken for duplicates. The generator is changed in place, as existing tracers hold on to it.
    """
    if type(generator) is RandomIdGenerator:
        vars(generator).update(
            generate_span_id=lambda: _random.getrandbits(64) or 1,
            generate_trace_id=lambda: _random.getrandbits(128) or 1,
        )
