"""Carrying a run to another thread, process or day, and deciding which run a call to `run` then opens."""

from __future__ import annotations

import contextvars
import functools
import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Final, Literal, ParamSpec, TypeVar, cast
from urllib.parse import quote, unquote

import msgspec
from opentelemetry import trace
from opentelemetry.context import Context, get_current, set_value
from opentelemetry.trace import Link, NonRecordingSpan, SpanContext
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from otel_trajectory import semconv
from otel_trajectory.folding.meter import Account
from otel_trajectory.host.generator_context import await_in, variables_with
from otel_trajectory.host.process import EnvironmentCarrier, pass_carriers_to_subprocesses
from otel_trajectory.model.json_values import to_text
from otel_trajectory.model.span import fresh_id
from otel_trajectory.recording.interception import Interceptor
from otel_trajectory.recording.runtime.recorder import NOT_INSTALLED, Recorder, recorders
from otel_trajectory.recording.runtime.waiting import complete
from otel_trajectory.recording.scope import (
    SCOPE_KEY,
    Scope,
    current_interceptor,
    current_scope,
    scope_from_baggage,
)
from otel_trajectory.recording.values import plain_text

P = ParamSpec("P")
T = TypeVar("T")
Carrier = Mapping[Any, Any]

ACCOUNT_HEADER = "trajectory-account"
UNMETERED: Final = "unmetered"
"""That header's value for a run that has had no budget, and whose spend only its store knows."""
CarriedAccount = Account | Literal["unmetered"] | None
_HEADERS = ("traceparent", "tracestate", "baggage", ACCOUNT_HEADER)


@dataclass(frozen=True, slots=True)
class Carried:
    """The contents of a carrier. Any part that was missing or malformed is `None`."""

    scope: Scope | None
    span: SpanContext | None
    account: CarriedAccount


def inject() -> dict[str, str]:
    """A carrier for `run(..., parent=carrier)` elsewhere: W3C headers that hold nothing but ids.

    In a subprocess's environment they take the upper-case names that OpenTelemetry gives them as variables.
    """
    pass_carriers_to_subprocesses()
    scope = current_scope(trust_baggage=recorders.current.settings.trust_baggage)
    return EnvironmentCarrier(carrier_for(scope.ids if scope else {}, trace.get_current_span()))


def carrier_for(ids: dict[str, str], span: trace.Span, account: CarriedAccount = None) -> dict[str, str]:
    """The headers that name a run by its `ids`, and a span in it."""
    carrier: dict[str, str] = {}
    TraceContextTextMapPropagator().inject(carrier, trace.set_span_in_context(span, Context()))
    if ids:
        # Not by the SDK's propagator: older releases write a space as `+`, which newer ones read as `+`.
        carrier["baggage"] = ",".join(f"{key}={quote(value, safe='')}" for key, value in ids.items())
    if account is not None:
        carrier[ACCOUNT_HEADER] = to_text(account)
    return carrier


def extract(carrier: Carrier) -> Carried:
    """Read a carrier, HTTP headers or environment variables, whatever the case of their names."""
    entries = carrier.items() if hasattr(carrier, "items") else ()
    headers: dict[str, str] = {}
    for key, value in entries:
        name = _text(key).lower().replace("_", "-")
        if name == "baggage" and name in headers:  # a request may split it over several headers
            headers[name] += f",{_text(value)}"
        elif name in _HEADERS:
            headers[name] = _text(value)
    span = trace.get_current_span(
        TraceContextTextMapPropagator().extract(headers, Context())
    ).get_span_context()
    scope = scope_from_baggage(_baggage_in(headers.get("baggage", "")))
    account: CarriedAccount = UNMETERED if headers.get(ACCOUNT_HEADER) == UNMETERED else None
    with suppress(KeyError, ValueError):
        account = msgspec.json.decode(headers[ACCOUNT_HEADER], type=Account)
    return Carried(scope, span if span.is_valid else None, account)


def _baggage_in(header: str) -> dict[str, str]:
    """Parse baggage. The SDK's propagator trims values, keeps their properties, and drops a long header."""
    members = (member.partition(";")[0].partition("=") for member in header.split(","))
    return {key.strip(): unquote(value.strip()) for key, _, value in members}


def _text(value: object) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)


def carry(function: Callable[P, T]) -> Callable[P, T]:
    """`function`, bound to the run and the step at hand, for a thread, a thread pool or a process pool.

    A `run` that it opens is a sub-run, even if the present one has stopped by then.

    Threads, greenlets and the jobs of `concurrent.futures` and `multiprocessing` pools follow a run without
    it. A pool's spawned worker installs itself, with its parent's settings if they can be pickled. A thread
    that began inside a run leaves it once the run has stopped, if it is a daemon or works while another run
    is open. The runs that it opens after that are new, and name the first in `started_by_run`.
    """
    scope, context = current_scope(), get_current()
    if scope is not None:
        context = set_value(SCOPE_KEY, scope.carried())
    bound = _Bound(function, variables_with(context))
    if not inspect.iscoroutinefunction(function):
        return bound

    @functools.wraps(function)
    async def awaiting(*args: P.args, **kwargs: P.kwargs) -> Any:
        return await await_in(bound.variables.copy(), function(*args, **kwargs))

    return cast("Callable[P, T]", awaiting)


class _Bound:
    """A function that runs in given context variables. Pickled, it takes along a carrier in their place."""

    def __init__(self, function: Callable[..., Any], variables: contextvars.Context) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self.variables = variables

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # One set of variables cannot be entered by two threads at once.
        return self.variables.copy().run(self._function, *args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return bind_to_carrier, (self._function, self.variables.copy().run(inject))


class _BoundInWorker(_Bound):
    """Waits for the store, since a process pool may kill its worker as soon as it has the result."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        recorder = recorders.current
        before = recorder.span_count
        try:
            return super().__call__(*args, **kwargs)
        finally:
            if (after := recorders.current) is not recorder or after.span_count != before:
                if not after.has_consumer:
                    after.warn_once(NOT_INSTALLED)
                complete(after.until_stored())


def bind_to_carrier(function: Callable[..., Any], carrier: Carrier) -> Callable[..., Any]:
    """`function`, for a worker process, inside the run and under the step that the carrier names."""
    carried, context = extract(carrier), Context()
    if carried.span is not None:
        context = trace.set_span_in_context(NonRecordingSpan(carried.span), context)
    if carried.scope is not None:
        context = carried.scope.added_to(context)
    return _BoundInWorker(function, variables_with(context))


@dataclass(slots=True)
class RunPlacement:
    """The ids of an attempt or sub-run that is about to open, and its ties to other runs and spans."""

    ids: dict[str, str]
    context: Context
    """Its current span is the parent of the run's span."""
    attributes: dict[str, Any] = field(default_factory=dict)
    links: list[Link] = field(default_factory=list)
    parent: Scope | None = None
    interceptor: Interceptor | None = None
    may_have_prior_attempts: bool = False
    links_to_last_attempt: bool = False
    account: CarriedAccount = None
    is_tentative: bool = False
    """The attempt leaves no trace unless it is confirmed."""


def place(
    recorder: Recorder, run_id: object = None, parent: Carrier | None = None, resume: Carrier | None = None
) -> RunPlacement:
    """Choose between a new run, the next attempt of one, and a sub-run. A carrier with no run is ignored."""
    around = current_scope(trust_baggage=recorder.settings.trust_baggage)
    interceptor = current_interceptor(around)
    paused = extract(resume) if resume else None
    if paused is not None and paused.scope is None:
        recorder.warn_once("otel-trajectory was given a `resume` carrier that names no run, and ignored it.")
    caller = extract(parent) if parent else Carried(None, None, None)
    asked = None if run_id is None or run_id == "" else recorder.redactor.run_id(plain_text(run_id))
    if (
        paused is not None
        and paused.scope is not None
        and (asked is None or paused.scope.run_id in recorder.redactor.run_id_forms(plain_text(run_id)))
    ):
        placement = _attempt(paused.scope.run_id, around, caller, interceptor)
        placement.account, placement.links_to_last_attempt = paused.account, paused.span is not None
        placement.links += [Link(paused.span)] if paused.span else []
    elif asked is not None:
        placement = _attempt(asked, around, caller, interceptor)
    elif caller.scope is not None and _is_same_replay(caller.scope, interceptor):
        is_local = around is not None and around.ids == caller.scope.ids
        placement = _sub_run(around if around and is_local else caller.scope, _under(caller.span))
    elif around is not None and around.takes_sub_runs and _is_same_replay(around, interceptor):
        placement = _sub_run(around, get_current())
    else:
        placement = _attempt(None, around, caller, interceptor)
    if interceptor is not None:
        placement.interceptor = interceptor
        placement.attributes[semconv.REPLAY_OF] = interceptor.replay_of
    return placement


def place_attachment(recorder: Recorder, run: object) -> RunPlacement:
    """Place events that are added to a run from outside any attempt. `run` is its id or a carrier."""
    carried = extract(run).scope if isinstance(run, Mapping) else None
    run_id = carried.run_id if carried else recorder.redactor.run_id(plain_text(run))
    if (interceptor := current_interceptor(current_scope())) is not None:
        run_id = interceptor.run_id_for(run_id)
    return RunPlacement(
        {semconv.RUN_ID: run_id}, get_current(), interceptor=interceptor, may_have_prior_attempts=True
    )


def _is_same_replay(scope: Scope, interceptor: Interceptor | None) -> bool:
    """A replay must never write into a real run."""
    return interceptor is None or scope.run_id in interceptor.run_ids


def _under(span: SpanContext | None) -> Context:
    return trace.set_span_in_context(trace.INVALID_SPAN if span is None else NonRecordingSpan(span))


def _attempt(
    asked: str | None, around: Scope | None, caller: Carried, interceptor: Interceptor | None
) -> RunPlacement:
    run_id = interceptor.run_id_for(asked) if interceptor is not None else asked or fresh_id(16)
    ids = {semconv.RUN_ID: run_id, semconv.ATTEMPT_ID: fresh_id()}
    context = get_current() if caller.span is None else _under(caller.span)
    placement = RunPlacement(ids, context, may_have_prior_attempts=asked is not None)
    if (starter := caller.scope or around) is not None:
        # A trace of its own, so that nothing of this run can be taken for the other's.
        placement.context = _under(None)
        if (started_at := trace.get_current_span(context).get_span_context()).is_valid:
            placement.links.append(Link(started_at))
        if starter.run_id != run_id:
            placement.attributes[semconv.STARTED_BY_RUN] = starter.run_id
    return placement


def _sub_run(parent: Scope, context: Context) -> RunPlacement:
    placement = RunPlacement(parent.ids | {semconv.SUBRUN_ID: fresh_id()}, context, parent=parent)
    placement.attributes[semconv.PARENT_SUBRUN_ID] = parent.ids.get(semconv.SUBRUN_ID)
    if (step := trace.get_current_span(context).get_span_context()).is_valid:
        placement.attributes[semconv.PARENT_TRACE_ID] = trace.format_trace_id(step.trace_id)
        placement.attributes[semconv.PARENT_SPAN_ID] = trace.format_span_id(step.span_id)
        placement.links.append(Link(step))
    return placement
