"""`tool`: each call of a function, recorded as an action and its observation."""

from __future__ import annotations

import inspect
import sys
from collections.abc import AsyncIterator, Callable, Iterable
from datetime import datetime, timedelta
from functools import partial
from typing import Any, TypeVar, cast, overload

from opentelemetry import trace
from opentelemetry.context import Context, create_key, get_current, get_value, set_value

from otel_trajectory import semconv
from otel_trajectory.errors import ErrorBoundary, TrajectoryError
from otel_trajectory.recording.attempt import attempt_of, recorder_of
from otel_trajectory.recording.interception import LIVE, ToolInvocation
from otel_trajectory.recording.runtime.recorder import Recorder, recorders
from otel_trajectory.recording.runtime.waiting import WaitSteps
from otel_trajectory.recording.scope import current_interceptor, current_scope
from otel_trajectory.recording.spans import RecordedSpan
from otel_trajectory.recording.tool_spec import ToolSpec
from otel_trajectory.recording.values import YieldedItems, plain, plain_text
from otel_trajectory.recording.wrapping import WrappedCall, wrap
from otel_trajectory.settings import is_irreversible

F = TypeVar("F", bound=Callable[..., Any])

MAY_BE_ITS_CALL = (
    "An irreversible tool was called outside any run while this one was open, and may be its step."
)
OUTSIDE_ANY_RUN = (
    "otel-trajectory saw a tool called outside any run while one was open. If it belongs to that run and "
    "went through a queue of your own, pass the function through otel_trajectory.carry()."
)

_CALL_KEY = create_key("trajectory-tool-call")
_boundary = ErrorBoundary("recording a tool call")


@overload
def tool(
    function: F,
    /,
    *,
    name: str | None = ...,
    irreversible: bool = ...,
    ignore: Iterable[str] = ...,
    max_age: timedelta | float | None = ...,
) -> F: ...
@overload
def tool(
    *,
    name: str | None = ...,
    irreversible: bool = ...,
    ignore: Iterable[str] = ...,
    max_age: timedelta | float | None = ...,
) -> Callable[[F], F]: ...
def tool(
    function: F | None = None,
    /,
    *,
    name: str | None = None,
    irreversible: bool = False,
    ignore: Iterable[str] = (),
    max_age: timedelta | float | None = None,
) -> F | Callable[[F], F]:
    """Record each call of a plain, async or generator function, which keeps its signature and behaviour.

    An `irreversible` tool's start is stored before it runs. Parameters named in `ignore` are left out, as
    `self` and a framework's injected context always are. `max_age` is how old its data may be.

    Put it below a framework's own decorator. If the framework records the call too, the two make one step. A
    call has failed if it raises or returns MCP's `isError`, and never by the text that it returns.

    Arguments and results are copied at the time of the call. Models, dataclasses, mappings, sets, enums,
    dates and arrays take their JSON form. Bytes become a size and a digest. NaN, infinity and integers past
    64 bits become text, and what a generator yields becomes a list. Any other object gives its `repr`, and no
    iterator is consumed. A cycle, or what is past 64 levels, 200,000 items or 8 million characters, becomes a
    `[cut: ...]` mark.
    """
    if function is None:
        return partial(tool, name=name, irreversible=irreversible, ignore=ignore, max_age=max_age)
    if not callable(function) or isinstance(function, staticmethod):
        raise TrajectoryError(
            f"@tool needs a function, not {type(function).__name__}. Put it below any other decorator."
        )
    spec = ToolSpec(function, name, irreversible, ignore, max_age)
    wrapper = wrap(function, partial(_WrappedToolCall, spec))
    spec.register(wrapper)
    return wrapper


def data_age(as_of: datetime | float | None = None, *, max_age: timedelta | float | None = None) -> None:
    """From inside a tool: when its result was last known to be true, and how old that may be."""
    if isinstance(span := get_value(_CALL_KEY), RecordedSpan):
        with _boundary:
            span.set_data_age(as_of, max_age)


def mark_call_failed(message: str | None) -> None:
    """From inside a tool or its interceptor: record the call as failed, although it returns."""
    if isinstance(span := get_value(_CALL_KEY), RecordedSpan):
        with _boundary:
            span.fail(message)


class _WrappedToolCall(WrappedCall):
    def __init__(self, spec: ToolSpec, /, *args: Any, **kwargs: Any) -> None:
        self._spec, self._args, self._kwargs = spec, args, kwargs
        self._scope = current_scope()
        self._context = get_current()
        self._span: RecordedSpan | None = None
        self._arguments: dict[str, Any] = {}
        self._irreversible = spec.irreversible
        self._items = YieldedItems() if spec.form.endswith("generator") else None

    @property
    def context(self) -> Context:
        return self._context

    def open(self) -> WaitSteps:
        spec, recorder = self._spec, recorder_of(attempt_of(self._scope))
        self._arguments, call_id = spec.bind(self._args, self._kwargs)
        self._irreversible |= is_irreversible(spec.name, recorder.settings.irreversible_tools)
        if self._scope is None:
            if not recorder.has_consumer:
                return
            self._place_outside_a_run(recorder)
        scope, name = self._scope, recorder.redact_name(spec.name)
        identity = {
            semconv.TOOL_NAME: name,
            semconv.TOOL_CALL_ID: call_id and recorder.redact_name(plain_text(call_id)),
        }
        marks = {semconv.OPERATION: "execute_tool", semconv.IRREVERSIBLE: self._irreversible or None}
        self._span = span = RecordedSpan(
            recorder, f"execute_tool {name}", marks | identity, scope, self._context
        )
        self._context = set_value(_CALL_KEY, span, trace.set_span_in_context(span.span, self._context))
        span.set_json(semconv.TOOL_ARGUMENTS, self._arguments, tool=spec.name)
        if spec.max_age is not None:
            span.set_data_age(None, spec.max_age)
        if self._irreversible:
            identity[semconv.KIND] = semconv.KIND_TOOL_START
            start = RecordedSpan(
                recorder, f"tool_start {name}", identity, scope, self._context, is_marker=True
            )
            start.set_json(semconv.TOOL_ARGUMENTS, self._arguments, tool=spec.name)
            start.end()
            yield from recorder.until_stored()

    def _place_outside_a_run(self, recorder: Recorder) -> None:
        self._scope = current_scope(trust_baggage=recorder.settings.trust_baggage)
        if trace.get_current_span().get_span_context().is_valid:
            return
        if (parent := span_of_langchain()) is not None:
            self._context = trace.set_span_in_context(parent, self._context)
        elif recorder.has_open_attempts:
            recorder.warn_once(OUTSIDE_ANY_RUN)
            for attempt in recorder.open_attempts() if self._irreversible and self._scope is None else ():
                attempt.add_gap("tool_outside_run", MAY_BE_ITS_CALL)

    def perform(self) -> Any:
        spec, interceptor = self._spec, current_interceptor(self._scope)
        if interceptor is not None or recorders.observers:
            call = ToolInvocation(spec.name, self._arguments, spec.function, spec.form, self._irreversible)
            if interceptor is None:
                vetoes = [observer.veto(call) for observer in recorders.observers.copy()]
                if error := next(filter(None, vetoes), None):
                    raise error
            elif (outcome := interceptor.tool(call)) is not LIVE:
                return _in_form(spec.form, outcome)
        return spec.function(*self._args, **self._kwargs)

    def yielded(self, item: object) -> None:
        if self._items is not None and self._span is not None:
            self._items.add(item)

    def close(self, result: object, error: BaseException | None) -> WaitSteps:
        if (span := self._span) is None:
            return
        try:
            if self._items is not None:
                span.set_json(semconv.TOOL_RESULT, self._items.values(), tool=self._spec.name)
            elif error is None:
                span.set_json(semconv.TOOL_RESULT, plain(result), tool=self._spec.name)
            # A consumer that has had enough of a generator is no failure of the tool.
            if error is not None and not (self._items is not None and isinstance(error, GeneratorExit)):
                span.record_exception(error)
        finally:
            span.end()
        # A crash must not leave it unknown whether the action happened. And if the run is not open in this
        # process, as in a forked worker, no block will wait for the store later.
        attempt = attempt_of(self._scope)
        if self._irreversible or (attempt is not None and attempt.is_closed):
            yield from span.recorder.until_stored()


def span_of_langchain() -> trace.Span | None:
    """OpenInference never makes LangChain's spans current, so each tool call would be a trace of its own."""
    module = sys.modules.get("openinference.instrumentation.langchain")
    if module is None or not module.LangChainInstrumentor().is_instrumented_by_opentelemetry:
        return None
    return cast("trace.Span | None", module.get_current_span())


def _in_form(form: str, outcome: Any) -> Any:
    """An interceptor's answer, as a call of a function of this form would give it."""

    async def awaited() -> Any:
        return await outcome if inspect.isawaitable(outcome) else outcome

    async def items() -> AsyncIterator[Any]:
        for item in outcome:
            yield item

    if form == "async":
        return awaited()
    return items() if form == "async_generator" and not hasattr(outcome, "__aiter__") else outcome
