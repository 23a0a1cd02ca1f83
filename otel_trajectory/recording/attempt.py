"""One attempt or sub-run while it is open: its spans, its meter and how it is to end."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Any

from opentelemetry import trace
from opentelemetry.context import get_current

from otel_trajectory import semconv
from otel_trajectory.dialects.frameworks.registry import stop_for_exception
from otel_trajectory.errors import BudgetExhausted
from otel_trajectory.host.generator_context import ContextBlock, running_loop
from otel_trajectory.model.record import Stop
from otel_trajectory.recording.propagation import RunPlacement, carrier_for
from otel_trajectory.recording.runtime.recorder import NOT_INSTALLED, Recorder, recorders
from otel_trajectory.recording.runtime.waiting import WaitSteps
from otel_trajectory.recording.scope import Scope, current_scope
from otel_trajectory.recording.spans import DeclaredGoal, MessageEncoder, RecordedSpan
from otel_trajectory.recording.spending import Spending
from otel_trajectory.recording.values import error_message, plain_text

UNKNOWN_SPEND = "What earlier attempts spent could not be found out, so the budget may have missed it."


@dataclass(slots=True, eq=False)
class AttemptHolder:
    """A `with` block, a decorated call or a stream that keeps an attempt open."""

    block: ContextBlock | None = None
    yielded_at: float | None = None
    """Since when a stream has waited for its consumer."""

    def is_stalled(self, since: float) -> bool:
        """Whether it is a generator that its consumer may have dropped."""
        if self.block is not None:
            return self.block.may_be_dropped
        return (yielded_at := self.yielded_at) is not None and yielded_at < since


class ActiveAttempt:
    """An attempt or sub-run in this process. Making one cannot fail or wait; `open` and `close` can."""

    def __init__(self, run: object, recorder: Recorder, goal: DeclaredGoal, placement: RunPlacement) -> None:
        parent = attempt_of(placement.parent)
        self.run = run
        """The `Run` that the application holds."""
        self.recorder, self.goal, self._placement = recorder, goal, placement
        self.spending: Spending = Spending(
            recorder, placement, goal.budget, parent.spending if parent else None
        )
        self.meter = self.spending.meter
        self.scope = Scope(placement.ids, self, self.meter, placement.interceptor)
        self.context = self.scope.added_to(placement.context)
        self.top: ActiveAttempt = self if parent is None else parent.top
        """The outermost one in this process."""
        self.holders: list[AttemptHolder] = []
        self.message_encoder = MessageEncoder()
        self.declared_stop: Stop | None = None
        self.answer: str | None = None
        self.returned: str | None = None
        """The text that a decorated function returned, which is the answer if none is declared."""
        self.may_return = False
        """Whether a function's result may come to be `returned`."""
        self.is_tentative = placement.is_tentative
        """Until `confirm`, none of its spans ends, and a span that never ends reaches nobody."""
        self._is_summed_up: bool = True
        """Whether anything reads its totals and its inferred termination. Our own store works out both."""
        self._span: RecordedSpan | None = None
        self._start_marker: list[RecordedSpan] = []  # while it is held back
        self._gap_kinds: set[str] = set()
        self._closed = threading.Lock()  # taken by the first to close it, and never released

    @property
    def is_closed(self) -> bool:
        return self._closed.locked()

    def open(self) -> WaitSteps:
        """Find out what earlier attempts spent, start the span, and wait until the start is stored."""
        if self._span is not None:
            return
        recorder, parent = self.recorder, attempt_of(self._placement.parent)
        self._is_summed_up = (
            recorder.shares_spans
            or recorder.is_remote
            or not recorder.has_store
            or self.may_return
            or self.scope.interceptor is not None
            or (parent is not None and parent._is_summed_up)
        )
        try:
            yield from self.spending.begin(is_wanted=self._is_summed_up)
        finally:
            self._start_span()
        yield from self.spending.load_prices()
        yield from islice(self.recorder.until_stored(), 1)  # a start is not worth a long wait

    def confirm(self) -> None:
        """End the start marker, which makes the attempt known. A tentative attempt waits for this call."""
        self.is_tentative, self.scope.takes_sub_runs = False, True
        while self._start_marker:
            self._start_marker.pop().end()

    def close(self, error: BaseException | None) -> WaitSteps:
        """End the span with the termination and the totals, and wait until it is stored."""
        if not self._closed.acquire(blocking=False):
            return
        ended_at = time.time_ns()
        try:
            if self._span is not None and self.meter.is_counting:
                yield self.recorder.queue.read()
        except GeneratorExit:  # the wait was cancelled
            self.recorder.queue.read_now()
            raise
        finally:
            self._end_span(error, ended_at)
        yield from self.recorder.until_stored()

    def stop_now(self, stop: Stop) -> None:
        """Close it from outside, as the process is leaving. What was declared still stands."""
        self.declared_stop = self.declared_stop or stop
        for _ in self.close(None):
            self.recorder.queue.read_now()

    def announce(self, stop: Stop) -> None:
        """Say how it is to read if its process dies before it ends."""
        if not self.is_tentative:
            ending = {semconv.TERMINATION_REASON: stop.reason, semconv.TERMINATION_CAUSE: stop.cause}
            self._marker(semconv.KIND_HEARTBEAT, ending | {semconv.TERMINATION_SOURCE: "inferred"}).end()

    def add_gap(self, kind: str, message: str) -> None:
        """Record a gap on the run, unless this attempt already has one of the kind."""
        if not self.is_tentative and kind not in self._gap_kinds:
            self._gap_kinds.add(kind)
            self._marker(semconv.KIND_GAP, {semconv.EVENT_NAME: kind, semconv.EVENT_MESSAGE: message}).end()

    def after_fork(self) -> None:
        """In a forked child it is the parent's to end, and a pool's later runs are no part of it."""
        self._closed.acquire(blocking=False)
        self.scope.takes_sub_runs = False

    def send_heartbeat(self, silent_since: float) -> None:
        """Show that a silent attempt is alive, unless only stalled streams keep it open.

        Starlette leaves the generator of a client that has gone unclosed in a reference cycle, and an idle
        server might not collect that for hours. With no heartbeat it reads as abandoned in the meantime.
        """
        if self.is_tentative or self.meter.last_seen >= silent_since:
            return
        if not all(holder.is_stalled(silent_since) for holder in self.holders.copy()):
            self._marker(semconv.KIND_HEARTBEAT, {}).end()

    def carrier(self) -> dict[str, str]:
        """The carrier that resumes the whole run."""
        ids, top = {semconv.RUN_ID: self.scope.run_id}, self.top
        return carrier_for(ids, trace.get_current_span(top.context), top.spending.account())

    @contextmanager
    def step(self, kind: str, name: object = None) -> Iterator[RecordedSpan]:
        """A short span, under the current one if that is this attempt's, and otherwise under its own."""
        context = get_current() if attempt_of(current_scope()) is self else self.context
        name = None if name is None else self.recorder.redact_name(plain_text(name))
        attributes = {semconv.KIND: kind, semconv.EVENT_NAME: name}
        span = RecordedSpan(
            self.recorder, f"{kind} {name}" if name else kind, attributes, self.scope, context, is_marker=True
        )
        try:
            yield span
        finally:
            span.end()

    def _link_to_last_attempt(self) -> None:
        """The store may tell of it before the span starts, or only later."""
        if self.spending.last_span is not None and not self._placement.links_to_last_attempt:
            trace_id, span_id = self.spending.last_span
            last = trace.SpanContext(int(trace_id, 16), int(span_id, 16), is_remote=True)
            self._placement.links_to_last_attempt = True
            self._placement.links.append(trace.Link(last))
            if self._span is not None:
                self._span.link(last)

    def _start_span(self) -> None:
        self._link_to_last_attempt()
        recorder, links = self.recorder, self._placement.links
        agent = self.goal.agent and recorder.redact_name(plain_text(self.goal.agent))
        release = None if self.goal.release is None else recorder.redact_name(plain_text(self.goal.release))
        shared = {semconv.AGENT_NAME: agent, semconv.RELEASE: release, **self._placement.attributes}
        attributes = {semconv.KIND: semconv.KIND_RUN, semconv.OPERATION: "invoke_agent", **shared}
        name = f"invoke_agent {agent}" if agent else "invoke_agent"
        self._span = span = RecordedSpan(recorder, name, attributes, self.scope, self.context, links)
        span.set_name(semconv.CONVERSATION_ID, self.goal.conversation_id)
        self.context = trace.set_span_in_context(span.span, self.context)
        if not recorder.has_consumer:
            recorder.warn_once(NOT_INSTALLED)
        recorder.add_attempt(self)
        self._start_marker.append(start := self._marker(semconv.KIND_START, shared, links))
        try:
            self.goal.write_to(start)
        finally:
            if self.is_tentative:
                self.scope.takes_sub_runs = False
            else:
                self.confirm()

    def _end_span(self, error: BaseException | None, at: int) -> None:
        self.recorder.remove_attempt(self)
        self.message_encoder = MessageEncoder()
        if (loop := running_loop()) is None:
            self.scope.takes_sub_runs = False
        else:  # a task that was made inside the block may not have begun yet
            loop.call_soon(setattr, self.scope, "takes_sub_runs", False)
        if (span := self._span) is None or self.is_tentative:
            return
        try:
            self._write_termination(span, error)
            if self.meter.is_counting:
                self._write_totals(span)
                self._link_to_last_attempt()
        finally:
            span.end(at)

    def _write_termination(self, span: RecordedSpan, error: BaseException | None) -> None:
        stop = _final_stop(self.declared_stop, error)
        if stop is None:
            span.set(semconv.TERMINATION_PROVISIONAL, True)
            if not self._is_summed_up:
                span.set_text(semconv.ANSWER, self.returned)
                return
            stop = self.meter.termination(self.answer or self.returned)
            if stop.reason in ("goal_achieved", "unknown"):
                self.answer = self.answer or self.returned
        elif stop.reason == "error":
            if error is not None:
                span.record_exception(error)
            span.fail(stop.message)
        span.set(semconv.TERMINATION_REASON, stop.reason)
        span.set(semconv.TERMINATION_SOURCE, "declared" if stop.declared else "inferred")
        span.set_name(semconv.TERMINATION_CAUSE, stop.cause)
        span.set_text(semconv.TERMINATION_MESSAGE, stop.message or None)
        span.set_text(semconv.ANSWER, self.answer)

    def _write_totals(self, span: RecordedSpan) -> None:
        spent = self.spending.total()
        span.set(semconv.TOTAL_STEPS, spent.steps)
        span.set(semconv.TOTAL_INPUT_TOKENS, spent.input_tokens or None)
        span.set(semconv.TOTAL_OUTPUT_TOKENS, spent.output_tokens or None)
        span.set(semconv.TOTAL_COST_USD, spent.cost_usd)
        if not self.spending.knows_prior and self.meter.budget is not None and self.recorder.collects:
            self.add_gap("budget_unknown", UNKNOWN_SPEND)

    def _marker(
        self, kind: str, attributes: Mapping[str, Any], links: Sequence[trace.Link] = ()
    ) -> RecordedSpan:
        attributes = {semconv.KIND: kind, **attributes}
        return RecordedSpan(self.recorder, kind, attributes, self.scope, self.context, links, is_marker=True)


class Attachment(ActiveAttempt):
    """Takes the place of an attempt for events that are added to a run from outside. It has no span."""

    def open(self) -> WaitSteps:
        self.scope.takes_sub_runs = False
        if not self.recorder.has_consumer:
            self.recorder.warn_once(NOT_INSTALLED)
        yield from ()

    def close(self, error: BaseException | None) -> WaitSteps:
        stop, self.declared_stop = self.declared_stop, None
        if stop is not None and stop.cause != "escalated":
            # Only an attempt can end, so what was declared is kept as an event.
            with self.step(semconv.KIND_EVENT, stop.reason) as span:
                span.set_text(semconv.EVENT_MESSAGE, stop.message or self.answer)
        yield from self.recorder.until_stored()


def attempt_of(scope: Scope | None) -> ActiveAttempt | None:
    """The scope's attempt, if its run was opened in this process."""
    return scope and scope.attempt  # type: ignore[return-value]


def recorder_of(attempt: ActiveAttempt | None) -> Recorder:
    """A run keeps the recorder that it was opened with."""
    return attempt.recorder if attempt else recorders.current


def _final_stop(declared: Stop | None, error: BaseException | None) -> Stop | None:
    """What was declared stands, except that a failure overturns a success. `None` leaves it to the steps."""
    if error is None:
        return declared
    raised = _stop_for(error)
    is_overturned = declared is not None and declared.reason == "goal_achieved" and raised.reason == "error"
    return raised if declared is None or is_overturned else declared


def _stop_for(error: BaseException) -> Stop:
    match error:
        case BaseExceptionGroup():  # a task group's: its first real failure says more than its cancellations
            return max(map(_stop_for, error.exceptions), key=lambda stop: stop.reason == "error")
        case BudgetExhausted():
            return Stop("budget_exhausted", error.cause, error_message(error), declared=True)
        case SystemExit():
            return Stop("interrupted", "exit", None if error.code is None else error_message(error))
    if type(error).__name__ == "GreenletExit":  # how gevent cancels
        return Stop("interrupted", "cancelled")
    return stop_for_exception(error, error_message(error))
