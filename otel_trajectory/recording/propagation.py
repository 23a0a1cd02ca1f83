"""Taking a run to another thread, process or day."""

from __future__ import annotations

import contextvars
import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ParamSpec, TypeVar, cast
from urllib.parse import quote, unquote

import msgspec
from opentelemetry import trace
from opentelemetry.context import Context, get_current, set_value
from opentelemetry.trace import SpanContext
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from otel_trajectory.folding.meter import Spent
from otel_trajectory.model.record import Budget
from otel_trajectory.recording.host.generator_context import await_in, variables_with
from otel_trajectory.recording.runtime.recorder import active_recorder
from otel_trajectory.recording.runtime.waiting import complete
from otel_trajectory.recording.scope import SCOPE_KEY, Scope, current_scope, scope_from_baggage

P = ParamSpec("P")
T = TypeVar("T")

ACCOUNT_HEADER = "trajectory-account"
_HEADERS = ("traceparent", "tracestate", "baggage", ACCOUNT_HEADER)


class Account(msgspec.Struct, omit_defaults=True):
    """What a later attempt must know of the earlier ones."""

    spent: Spent
    budget: Budget | None = None


@dataclass(frozen=True, slots=True)
class Carried:
    """What a carrier held. Any part that was missing or malformed is `None`."""

    scope: Scope | None
    span: SpanContext | None
    account: Account | None


def inject() -> dict[str, str]:
    """A carrier for `run(..., parent=carrier)` elsewhere: W3C headers that hold nothing but ids."""
    scope = current_scope(trust_baggage=active_recorder().settings.trust_baggage)
    return carrier_for(scope, trace.get_current_span())


def carrier_for(scope: Scope | None, span: trace.Span, account: Account | None = None) -> dict[str, str]:
    carrier: dict[str, str] = {}
    TraceContextTextMapPropagator().inject(carrier, trace.set_span_in_context(span, Context()))
    if scope is not None:
        # Not by the SDK's propagator: older releases write a space as `+`, which newer ones read as `+`.
        carrier["baggage"] = ",".join(f"{key}={quote(value, safe='')}" for key, value in scope.ids.items())
    if account is not None:
        carrier[ACCOUNT_HEADER] = msgspec.json.encode(account).decode()
    return carrier


def extract(carrier: Mapping[Any, Any]) -> Carried:
    """Read a carrier, HTTP headers or environment variables, whatever the case of their names."""
    entries = carrier.items() if hasattr(carrier, "items") else ()
    headers: dict[str, str] = {}
    for key, value in entries:
        name = _text(key).lower()
        if name == "baggage" and name in headers:  # a request may split it over several headers
            headers[name] += f",{_text(value)}"
        elif name in _HEADERS:
            headers[name] = _text(value)
    span = trace.get_current_span(
        TraceContextTextMapPropagator().extract(headers, Context())
    ).get_span_context()
    scope = scope_from_baggage(_baggage_in(headers.get("baggage", "")))
    try:
        account = msgspec.json.decode(headers[ACCOUNT_HEADER], type=Account)
    except (KeyError, ValueError):
        account = None
    return Carried(scope, span if span.is_valid else None, account)


def _baggage_in(header: str) -> dict[str, str]:
    """Not by the SDK's propagator, which trims values, keeps their properties, and drops a long header."""
    members = (member.partition(";")[0].partition("=") for member in header.split(","))
    return {key.strip(): unquote(value.strip()) for key, _, value in members}


def _text(value: object) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)


def carry(function: Callable[P, T]) -> Callable[P, T]:
    """`function`, bound to the run and the step at hand, for a thread, a thread pool or a process pool.

    A `run` that it opens is a sub-run, even if the present one has stopped by then.
    """
    scope, context = current_scope(), get_current()
    if scope is not None:
        context = set_value(SCOPE_KEY, Scope(scope.ids, scope.attempt, handed_over=True))
    bound = _Bound(function, variables_with(context))
    if not inspect.iscoroutinefunction(function):
        return bound

    @functools.wraps(function)
    async def awaiting(*args: P.args, **kwargs: P.kwargs) -> Any:
        return await await_in(bound.variables.copy(), function(*args, **kwargs))

    return cast("Callable[P, T]", awaiting)


class _Bound:
    def __init__(self, function: Callable[..., Any], variables: contextvars.Context) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self.variables = variables

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # One set of variables cannot be entered by two threads at once.
        return self.variables.copy().run(self._function, *args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return _bind_to_carrier, (self._function, self.variables.copy().run(inject))


class _BoundElsewhere(_Bound):
    """In a worker of a process pool, which may be killed as soon as it has given its result."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().__call__(*args, **kwargs)
        finally:
            complete(active_recorder().stored())


def _bind_to_carrier(function: Callable[..., Any], carrier: dict[str, str]) -> _Bound:
    carried, context = extract(carrier), Context()
    if carried.span is not None:
        context = trace.set_span_in_context(trace.NonRecordingSpan(carried.span), context)
    if carried.scope is not None:
        context = carried.scope.added_to(context)
    return _BoundElsewhere(function, variables_with(context))
