"""Which run a call to `run` opens: a new one, the next attempt of one, or a sub-run."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from opentelemetry import trace
from opentelemetry.context import Context, get_current
from opentelemetry.trace import Link, NonRecordingSpan, SpanContext

from otel_trajectory import semconv
from otel_trajectory.model.span import fresh_id
from otel_trajectory.recording.interception import Interceptor, current_interceptor
from otel_trajectory.recording.propagation import Account, Carried, extract
from otel_trajectory.recording.runtime.recorder import Recorder
from otel_trajectory.recording.scope import Scope, current_scope
from otel_trajectory.recording.values import plain_text

if TYPE_CHECKING:
    from otel_trajectory.recording.attempt import ActiveAttempt

Carrier = Mapping[Any, Any]


@dataclass(slots=True)
class Placement:
    ids: dict[str, str]
    context: Context
    """Its current span is the parent of the run's span."""
    attributes: dict[str, Any] = field(default_factory=dict)
    links: list[Link] = field(default_factory=list)
    parent: ActiveAttempt | None = None
    interceptor: Interceptor | None = None
    may_have_past: bool = False
    is_resumed: bool = False
    """A carrier has given the link to the attempt before."""
    account: Account | None = None
    """What is known of earlier attempts."""


def place(recorder: Recorder, run_id: object, parent: Carrier | None, resume: Carrier | None) -> Placement:
    """A carrier that names no run is as good as none."""
    around = current_scope(trust_baggage=recorder.settings.trust_baggage)
    interceptor = current_interceptor(around)
    paused = extract(resume) if resume else None
    if paused is not None and paused.scope is None:
        recorder.warn_once("otel-trajectory was given a `resume` carrier that names no run, and ignored it.")
    caller = extract(parent) if parent else Carried(None, None, None)
    asked = None if run_id is None or run_id == "" else recorder.redactor.run_id(plain_text(run_id))
    if paused is not None and paused.scope is not None and asked in (None, paused.scope.run_id):
        placement = _attempt(paused.scope.run_id, around, caller, interceptor)
        placement.account, placement.is_resumed = paused.account, paused.span is not None
        placement.links += [Link(paused.span)] if paused.span else []
    elif asked is not None:
        placement = _attempt(asked, around, caller, interceptor)
    elif caller.scope is not None and _is_same_replay(caller.scope, interceptor):
        is_local = around is not None and around.ids == caller.scope.ids
        placement = _sub_run(around if around and is_local else caller.scope, _under(caller.span))
    elif around is not None and _takes_sub_runs(around) and _is_same_replay(around, interceptor):
        placement = _sub_run(around, get_current())
    else:
        placement = _attempt(None, around, caller, interceptor)
    if interceptor is not None:
        placement.interceptor = interceptor
        placement.attributes[semconv.REPLAY_OF] = interceptor.replay_of
    return placement


def place_beside(recorder: Recorder, run: object) -> Placement:
    """For what is added to a run from outside any attempt. `run` is its id or a carrier."""
    carried = extract(run).scope if isinstance(run, Mapping) else None
    run_id = carried.run_id if carried else recorder.redactor.run_id(plain_text(run))
    if (interceptor := current_interceptor(current_scope())) is not None:
        run_id = interceptor.run_id_for(run_id)
    return Placement({semconv.RUN_ID: run_id}, get_current(), interceptor=interceptor, may_have_past=True)


def _takes_sub_runs(scope: Scope) -> bool:
    """A context can outlive its run, in a worker that was first started inside one."""
    return scope.handed_over or (scope.attempt is not None and scope.attempt.takes_sub_runs)


def _is_same_replay(scope: Scope, interceptor: Interceptor | None) -> bool:
    """A replay must never write into a real run."""
    return interceptor is None or scope.run_id in interceptor.run_ids


def _under(span: SpanContext | None) -> Context:
    return trace.set_span_in_context(trace.INVALID_SPAN if span is None else NonRecordingSpan(span))


def _attempt(
    asked: str | None, around: Scope | None, caller: Carried, interceptor: Interceptor | None
) -> Placement:
    run_id = interceptor.run_id_for(asked) if interceptor is not None else asked or fresh_id(16)
    ids = {semconv.RUN_ID: run_id, semconv.ATTEMPT_ID: fresh_id()}
    context = get_current() if caller.span is None else _under(caller.span)
    placement = Placement(ids, context, may_have_past=asked is not None)
    if (starter := caller.scope or around) is not None:
        # A trace of its own, so that nothing of this run can be taken for the other's.
        placement.context = _under(None)
        if (started_at := trace.get_current_span(context).get_span_context()).is_valid:
            placement.links.append(Link(started_at))
        if starter.run_id != run_id:
            placement.attributes[semconv.STARTED_BY_RUN] = starter.run_id
    return placement


def _sub_run(parent: Scope, context: Context) -> Placement:
    placement = Placement(parent.ids | {semconv.SUBRUN_ID: fresh_id()}, context, parent=parent.attempt)
    placement.attributes[semconv.PARENT_SUBRUN_ID] = parent.ids.get(semconv.SUBRUN_ID)
    if (step := trace.get_current_span(context).get_span_context()).is_valid:
        placement.attributes[semconv.PARENT_TRACE_ID] = trace.format_trace_id(step.trace_id)
        placement.attributes[semconv.PARENT_SPAN_ID] = trace.format_span_id(step.span_id)
        placement.links.append(Link(step))
    return placement
