"""One attempt or sub-run while it is open: its spans, its ledger and how it is to end."""

from __future__ import annotations

import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from functools import partial
from typing import TYPE_CHECKING, Any

from opentelemetry import trace

from otel_trajectory import semconv
from otel_trajectory.dialects.frameworks.registry import stop_for_exception
from otel_trajectory.errors import BudgetExhausted
from otel_trajectory.folding.meter import UsageMeter, are_prices_loaded, load_prices
from otel_trajectory.model.record import Stop
from otel_trajectory.recording.goal import DeclaredGoal, MessageEncoder
from otel_trajectory.recording.host import shutdown
from otel_trajectory.recording.host.generator_context import running_loop
from otel_trajectory.recording.placement import Placement
from otel_trajectory.recording.propagation import Account, carrier_for
from otel_trajectory.recording.runtime.recorder import Recorder
from otel_trajectory.recording.runtime.waiting import WaitSteps, in_background
from otel_trajectory.recording.scope import Scope
from otel_trajectory.recording.spans import RecordedSpan
from otel_trajectory.recording.values import error_message, plain_text

if TYPE_CHECKING:
    from otel_trajectory.recording.run import Run
    from otel_trajectory.recording.runtime.prior_attempts import PriorAttempts
    from otel_trajectory.recording.runtime.writer import Writer

NOT_INSTALLED = "otel-trajectory is recording nothing: call otel_trajectory.install() first."
UNKNOWN_SPEND = "What earlier attempts spent could not be found out, so the budget counted this one alone."
UNKNOWN_PRICE = (
    "otel-trajectory has no price for a model, so a budget of cost does not count its calls. "
    "Give one in OTEL_TRAJECTORY_PRICES."
)


class ActiveAttempt:
    """Making one does no work that could fail or wait; `opening` and `closing` do."""

    def __init__(self, run: Run, recorder: Recorder, goal: DeclaredGoal, placement: Placement) -> None:
        parent = placement.parent
        self.run, self.recorder, self.interceptor = run, recorder, placement.interceptor
        self.meter: UsageMeter = UsageMeter(
            goal.budget, recorder.settings.prices, parent.meter if parent else None
        )
        self.scope = Scope(placement.ids, self)
        self.context = self.scope.added_to(placement.context)
        self.top: ActiveAttempt = self if parent is None else parent.top
        """The outermost one in this process."""
        self.conversation = MessageEncoder()
        self.takes_sub_runs = True
        self.ending: Stop | None = None
        """As declared."""
        self.answer: str | None = None
        self.returned: str | None = None
        self.yielded_at: float | None = None
        """Since when a generator that holds it open has waited for its consumer."""
        self.goal, self._placement = goal, placement
        self._span: RecordedSpan | None = None
        self._past: Future[PriorAttempts | None] | None = None
        self._past_lock = threading.RLock()
        self._knows_past = not placement.may_have_past
        self._closed = threading.Lock()  # taken by the first to close it, and never released

    @property
    def is_closed(self) -> bool:
        return self._closed.locked()

    def disown(self) -> None:
        """In a forked child: it is the parent's to end, and a pool's later runs are no part of it."""
        self._closed.acquire(blocking=False)
        self.takes_sub_runs = False

    def opening(self) -> WaitSteps:
        if self._span is not None:
            return
        recorder, placement = self.recorder, self._placement
        writer = recorder.queue.writer
        try:
            if placement.account is not None:
                self._carry_over(placement.account)
            elif placement.may_have_past and writer is not None and not writer.is_stalled:
                yield from self._looking_back(writer)
        finally:
            self._start()
        if self._wants_prices and running_loop() is not None and not are_prices_loaded():
            yield in_background(load_prices)
        yield from recorder.stored()

    def closing(self, error: BaseException | None) -> WaitSteps:
        if not self._closed.acquire(blocking=False):
            return
        ended_at = time.time_ns()
        try:
            if self._span is not None:
                yield self.recorder.queue.read()
        except GeneratorExit:  # the wait was cancelled
            self.recorder.queue.read_now()
            raise
        finally:
            self._stop(error, ended_at)
        yield from self.recorder.stored()

    def stop_now(self, ending: Stop) -> None:
        """End it from outside, as the process is leaving. What was declared still stands."""
        self.ending = self.ending or ending
        for _ in self.closing(None):
            self.recorder.queue.read_now()

    def check_budget(self) -> BudgetExhausted | None:
        queue = self.recorder.queue
        self.top._catch_up()
        queue.read_now()
        with queue.accounting:
            lineage = self.meter.lineage()
            exhausted = next(filter(None, (meter.exhaustion() for meter in lineage)), None)
        if any(meter.limits_cost and meter.has_unknown_price for meter in lineage):
            self.recorder.warn_once(UNKNOWN_PRICE)
        return exhausted

    def carrier(self) -> dict[str, str]:
        """What resumes the whole run."""
        top, queue = self.top, self.recorder.queue
        top._catch_up()
        queue.read_now()
        with queue.accounting:
            is_whole = top._knows_past and semconv.SUBRUN_ID not in top.scope.ids
            account = Account(top.meter.spent(priced=True), top.meter.budget) if is_whole else None
        resumed = Scope({semconv.RUN_ID: self.scope.run_id})
        return carrier_for(resumed, trace.get_current_span(top.context), account)

    def beat_if_silent_since(self, moment: float) -> None:
        if self.meter.last_seen < moment:
            self._child(semconv.KIND_HEARTBEAT, {}).end()

    @property
    def _wants_prices(self) -> bool:
        """The price list is slow to load, and a local store prices its runs when they are read."""
        return self.meter.limits_cost or bool(self.recorder.settings.exporters) or self.recorder.forwards

    def _looking_back(self, writer: Writer) -> WaitSteps:
        from otel_trajectory.recording.runtime.prior_attempts import PriorAttempts

        self._past = asked = writer.ask(partial(PriorAttempts.look_up, self.scope.run_id))
        yield asked
        if running_loop() is not None and asked.done() and (past := asked.result()) and past.records:
            yield in_background(self._catch_up)
        else:
            self._catch_up()

    def _catch_up(self) -> None:
        """Take in what the store said of earlier attempts, if it has answered."""
        with self._past_lock:
            if self._past is None or not self._past.done():
                return
            past, self._past = self._past.result(), None
            if past is not None:
                past.fold(self.recorder.settings, self.scope.ids[semconv.ATTEMPT_ID])
                self._carry_over(past.account())
                if (last := past.last_span()) and not self._placement.is_resumed:
                    self._placement.links.append(trace.Link(last))
                    if self._span is not None:
                        self._span.link(last)

    def _carry_over(self, account: Account) -> None:
        with self.recorder.queue.accounting:
            self.meter.budget = self.meter.budget or account.budget
            self.meter.carry_over(account.spent)
            self._knows_past = True

    def _start(self) -> None:
        recorder, placement = self.recorder, self._placement
        agent = self.goal.agent and recorder.label(plain_text(self.goal.agent))
        shared = {semconv.AGENT_NAME: agent, **placement.attributes}
        attributes = {semconv.KIND: semconv.KIND_RUN, semconv.OPERATION: "invoke_agent", **shared}
        name = f"invoke_agent {agent}" if agent else "invoke_agent"
        self._span = span = RecordedSpan(
            recorder, name, attributes, self.scope, self.context, placement.links
        )
        span.set_label(semconv.CONVERSATION_ID, self.goal.conversation_id)
        self.context = trace.set_span_in_context(span.span, self.context)
        self._warn_if_unheard()
        shutdown.opened(self)
        start = self._child(semconv.KIND_START, shared, placement.links)
        try:
            self.goal.write_to(start)
        finally:
            self._announce(start)

    def _announce(self, start: RecordedSpan) -> None:
        """Apart, so that a replay can hold back the start of a run that it may not need."""
        start.end()

    def _warn_if_unheard(self) -> None:
        if not self.recorder.is_heard:
            self.recorder.warn_once(NOT_INSTALLED)

    def _stop(self, error: BaseException | None, at: int) -> None:
        shutdown.closed(self)
        self.conversation = MessageEncoder()
        if (loop := running_loop()) is None:
            self.takes_sub_runs = False
        else:  # a task that was made inside the block may not have begun yet
            loop.call_soon(setattr, self, "takes_sub_runs", False)
        if (span := self._span) is None:
            return
        try:
            self._write_ending(span, error)
            self._catch_up()
            self._write_totals(span)
        finally:
            span.end(at)

    def _write_ending(self, span: RecordedSpan, error: BaseException | None) -> None:
        ending = final_stop(self.ending, error)
        if ending is None:
            ending = self.meter.ending
            span.set(semconv.TERMINATION_PROVISIONAL, True)
            if ending.reason in ("goal_achieved", "unknown"):
                self.answer = self.answer or self.returned
        elif ending.reason == "error":
            if error is not None:
                span.note_exception(error)
            span.fail(ending.message)
        span.set(semconv.TERMINATION_REASON, ending.reason)
        span.set(semconv.TERMINATION_SOURCE, "declared" if ending.declared else "inferred")
        span.set_label(semconv.TERMINATION_CAUSE, ending.cause)
        span.set_text(semconv.TERMINATION_MESSAGE, ending.message or None)
        span.set_text(semconv.ANSWER, self.answer)

    def _write_totals(self, span: RecordedSpan) -> None:
        with self.recorder.queue.accounting:
            spent = self.meter.spent(priced=self._wants_prices or are_prices_loaded())
        span.set(semconv.TOTAL_STEPS, spent.steps)
        span.set(semconv.TOTAL_INPUT_TOKENS, spent.input_tokens or None)
        span.set(semconv.TOTAL_OUTPUT_TOKENS, spent.output_tokens or None)
        span.set(semconv.TOTAL_COST_USD, spent.cost_usd)
        if not self._knows_past and self.meter.budget is not None and self.recorder.stores:
            gap = {semconv.EVENT_NAME: "budget_unknown", semconv.EVENT_MESSAGE: UNKNOWN_SPEND}
            self._child(semconv.KIND_GAP, gap).end()

    def _child(
        self, kind: str, attributes: Mapping[str, Any], links: Sequence[trace.Link] = ()
    ) -> RecordedSpan:
        return RecordedSpan(
            self.recorder, kind, {semconv.KIND: kind, **attributes}, self.scope, self.context, links
        )


class Attachment(ActiveAttempt):
    """Stands where an attempt would, for events that are added to a run from outside."""

    def opening(self) -> WaitSteps:
        self.takes_sub_runs = False
        self._warn_if_unheard()
        yield from ()

    def closing(self, error: BaseException | None) -> WaitSteps:
        if self.ending is not None and self.ending.cause != "escalated":
            # Only an attempt can end, so what was declared is kept as an event.
            self.run.event(self.ending.reason, self.ending.message or self.answer)
        self.ending = None
        yield from self.recorder.stored()


def final_stop(declared: Stop | None, error: BaseException | None) -> Stop | None:
    """What was declared stands, except that a failure overturns a success. `None` leaves it to the steps."""
    if error is None:
        return declared
    raised = _stop_for(error)
    is_overturned = declared is not None and declared.reason == "goal_achieved" and raised.reason == "error"
    return raised if declared is None or is_overturned else declared


def _stop_for(error: BaseException) -> Stop:
    match error:
        case BaseExceptionGroup():  # a task group's: its first real failure says more than its cancellations
            return max(map(_stop_for, error.exceptions), key=lambda ending: ending.reason == "error")
        case BudgetExhausted():
            return Stop("budget_exhausted", error.cause, error_message(error), declared=True)
        case SystemExit():
            return Stop("interrupted", "exit", None if error.code is None else error_message(error))
    return stop_for_exception(error, error_message(error))
