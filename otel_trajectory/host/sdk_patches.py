"""Every patch of the OpenTelemetry API and SDK, and every use of their private names."""

from __future__ import annotations

import gc
import random
import weakref
from collections.abc import Callable, Iterable
from contextvars import Token
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from operator import attrgetter
from typing import Any

from opentelemetry import context
from opentelemetry.sdk.trace import ReadableSpan, Tracer, TracerProvider
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.sdk.trace.sampling import Decision, Sampler, SamplingResult
from opentelemetry.util._once import Once

from otel_trajectory.errors import ErrorBoundary
from otel_trajectory.host.process import on_fork

MustRecord = Callable[[context.Context | None, str, Any], bool]
"""Whether to record a span with this parent context, name and attributes, although its sampler drops it."""

_DROP = Decision.DROP

_boundary = ErrorBoundary("joining the application's provider")
_random = random.Random()
on_fork(after_in_child=_random.seed)

# Logs became public in SDK 1.46, which warns of the older names.
_LOGS = "logs" if find_spec("opentelemetry.sdk.logs") else "_logs"
logs_api = import_module(f"opentelemetry.{_LOGS}")
logs_sdk = import_module(f"opentelemetry.sdk.{_LOGS}")


@dataclass(frozen=True)
class SignalApi:
    """The names by which the APIs for traces and for logs differ. An emitter is a tracer or a logger."""

    get_provider: Callable[[], Any]
    global_name: str
    get_emitter: str
    emit: str
    add_processor: str

    @property
    def once_name(self) -> str:
        return f"{self.global_name}_SET_ONCE"


def set_default_provider(signal: SignalApi, make: Callable[[], Any], join: Callable[[Any], object]) -> None:
    """Make a provider of ours the global one until the application sets its own, and `join` each in turn.

    OpenTelemetry lets the global provider be set once. Using that up would cost the application its
    exporters, and waiting would lose the spans of one that sets none. So this writes to the API's module.
    """
    api = signal.get_provider.__globals__
    once = api[signal.once_name]
    if not isinstance(once, _HandOverOnce) or once.has_handed_over:
        once = _HandOverOnce(signal, make(), join)
    join(once.provider)
    api[signal.once_name], api[signal.global_name] = once, once.provider


def unset_default_provider(signal: SignalApi) -> None:
    """Leave the global provider unset again, unless the application has added a processor to ours."""
    api = signal.get_provider.__globals__
    once = api[signal.once_name]
    if isinstance(once, _HandOverOnce) and api[signal.global_name] is once.provider and not once.processors:
        api[signal.global_name] = None


class _HandOverOnce(Once):
    """Replaces the API's own `Once`, to learn when the application sets a provider.

    The emitters given out until then, and the processors that the application added, move to that provider.
    """

    def __init__(self, signal: SignalApi, provider: Any, join: Callable[[Any], object]) -> None:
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
        with _boundary:  # first, as joining may replace the successor's methods
            self._join(successor)
        for emitter, remake in list(self._emitters.items()):
            setattr(emitter, signal.emit, getattr(remake(successor), signal.emit))
        for name in (signal.get_emitter, signal.add_processor):
            setattr(self.provider, name, getattr(successor, name, None))


def patch_tracers(provider: Any, must_record: MustRecord) -> None:
    """Give each present and future tracer of `provider` a sampler and an id generator of its own.

    The provider's two are never changed or replaced, because other providers may share them.
    """
    provider = getattr(provider, "provider", provider)  # Logfire's provider wraps the SDK's
    if not isinstance(provider, TracerProvider) or _patched.get(id(provider)) is provider:
        return
    _patched[id(provider)] = provider
    get_tracer = provider.get_tracer

    def patched(tracer: Any) -> Any:
        if isinstance(tracer, Tracer) and not isinstance(tracer.sampler, _RecordingSampler):
            tracer.sampler = _RecordingSampler(tracer.sampler, must_record)
            if type(tracer.id_generator) is RandomIdGenerator:
                tracer.id_generator = _UnseededIdGenerator()
        return tracer

    provider.get_tracer = lambda *args, **kwargs: patched(get_tracer(*args, **kwargs))  # type: ignore[method-assign]
    for tracer in _tracers_of(provider):
        patched(tracer)


_patched: weakref.WeakValueDictionary[int, TracerProvider] = weakref.WeakValueDictionary()


def _tracers_of(provider: TracerProvider) -> Iterable[Tracer]:
    if (known := getattr(provider, "_tracers", None)) is not None:
        return list(known.values())
    # Older SDKs keep no list, but each instance refers to its class. This collects no garbage.
    tracers = (item for item in gc.get_referrers(Tracer) if type(item) is Tracer)
    chain = provider._active_span_processor
    return [tracer for tracer in tracers if getattr(tracer, "span_processor", None) is chain]


class _RecordingSampler(Sampler):
    """Turns a sampler's "drop" into "record but do not export", so that a run reaches the store whole."""

    def __init__(self, sampler: Sampler, must_record: MustRecord) -> None:
        self._sampler, self._must_record = sampler, must_record

    def should_sample(self, *args: Any, **kwargs: Any) -> SamplingResult:
        result = self._sampler.should_sample(*args, **kwargs)
        return self._reconsider(result, *args, **kwargs) if result.decision is _DROP else result

    def get_description(self) -> str:
        return self._sampler.get_description()

    def _reconsider(
        self,
        dropped: SamplingResult,
        parent_context: context.Context | None,
        trace_id: int,
        name: str,
        kind: object = None,
        attributes: Any = None,
        *more: object,
        **named: object,
    ) -> SamplingResult:
        if not self._must_record(parent_context, name, attributes):
            return dropped
        # Older SDKs take a span's first attributes from the result alone.
        return SamplingResult(Decision.RECORD_ONLY, attributes, dropped.trace_state)


class _UnseededIdGenerator(RandomIdGenerator):
    """The SDK's default generator, with random numbers that `random.seed` does not reach.

    A process that seeds `random` and resumes a run would repeat the first attempt's span ids, and its steps
    would be taken for duplicates.
    """

    def generate_span_id(self) -> int:
        return _random.getrandbits(64) or 1

    def generate_trace_id(self) -> int:
        return _random.getrandbits(128) or 1


def add_first_log_processor(provider: Any, processor: Any) -> None:
    """Exporting processors copy a record as it passes, and the SDK has no public way to go before them."""
    provider.add_log_record_processor(processor)
    chain: Any = getattr(provider, "_multi_log_record_processor", None)
    if isinstance(others := getattr(chain, "_log_record_processors", None), tuple):
        chain._log_record_processors = (processor, *(other for other in others if other is not processor))


def has_one_log_processor(provider: Any) -> bool:
    chain: Any = getattr(provider, "_multi_log_record_processor", None)
    return len(getattr(chain, "_log_record_processors", ())) == 1


def filter_ended_spans(provider: Any, shown: Callable[[ReadableSpan], ReadableSpan]) -> None:
    """While `provider` has several processors, give them what `shown` makes of each span that ends.

    The SDK's own hook cannot change events or remove an attribute, and does nothing before release 1.46.
    """
    provider = getattr(provider, "provider", provider)
    chain: Any = getattr(provider, "_active_span_processor", None)
    if hasattr(chain, "_span_processors"):
        on_end = chain.on_end
        chain.on_end = lambda span: on_end(span if len(chain._span_processors) == 1 else shown(span))


_FIELDS = (
    "context parent name start_time end_time attributes status events links "
    "resource instrumentation_scope kind"
)
_public_fields = attrgetter(*_FIELDS.split())
_private_fields = attrgetter(*(f"_{name}" for name in _FIELDS.split()))


def fields_of(span: ReadableSpan) -> tuple[Any, ...]:
    """A span's `_FIELDS`. The SDK's own properties only give these, some as a copy made under a lock."""
    return _private_fields(span) if type(span) is ReadableSpan else _public_fields(span)


class DeferredSpan(ReadableSpan):
    """A span whose content is taken from `make(original)` when first read, often on another thread."""

    _CONTENT = ("_name", "_attributes", "_events", "_links", "_status")

    def __init__(self, original: ReadableSpan, make: Callable[[ReadableSpan], ReadableSpan]) -> None:
        vars(self).update(
            {name: value for name, value in vars(original).items() if name not in self._CONTENT}
        )
        self.original, self._make = original, make

    def __getattr__(self, name: str) -> Any:
        if name not in self._CONTENT:
            raise AttributeError(name)
        made = self._make(self.original)
        for field in self._CONTENT:
            vars(self).setdefault(field, getattr(made, field))
        return vars(self)[name]

    @property
    def dropped_attributes(self) -> int:
        return self.original.dropped_attributes

    @property
    def dropped_events(self) -> int:
        return self.original.dropped_events

    @property
    def dropped_links(self) -> int:
        return self.original.dropped_links


def only_span_processor(source: Any) -> object:
    """The one processor that sees a tracer's spans, or a span, or `None` if there may be others.

    The SDK has no public list. With no other processor, nothing has to be redacted or stamped for one.
    """
    chain = getattr(source, "_span_processor", None) or getattr(source, "span_processor", None)
    processors: Any = getattr(chain, "_span_processors", ())
    return processors[0] if len(processors) == 1 else None


def suppress_instrumentation() -> Token[context.Context]:
    """Turn instrumentations off until the token is detached, or they would trace our own requests."""
    return context.attach(context.Context({context._SUPPRESS_INSTRUMENTATION_KEY: True}))
