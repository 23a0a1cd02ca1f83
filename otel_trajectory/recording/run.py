"""`run` and `attach`, and the `Run` that they give."""

from __future__ import annotations

import inspect
import sys
import time
import weakref
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from types import FrameType, TracebackType
from typing import Any, Literal, Self, TypeVar, cast, overload

from opentelemetry.context import Context
from opentelemetry.trace import INVALID_SPAN

from otel_trajectory import semconv
from otel_trajectory.dialects.values import amount
from otel_trajectory.errors import ErrorBoundary
from otel_trajectory.host.generator_context import enter_block
from otel_trajectory.model.record import Budget, Stop
from otel_trajectory.recording.attempt import ActiveAttempt, Attachment, AttemptHolder, attempt_of
from otel_trajectory.recording.following import follow_runs
from otel_trajectory.recording.install import install
from otel_trajectory.recording.labels import label_event
from otel_trajectory.recording.propagation import Carrier, RunPlacement, carrier_for, place, place_attachment
from otel_trajectory.recording.runtime.recorder import Recorder, recorders
from otel_trajectory.recording.runtime.waiting import WaitSteps, complete, complete_async
from otel_trajectory.recording.scope import current_interceptor, current_scope
from otel_trajectory.recording.spans import DeclaredGoal
from otel_trajectory.recording.values import error_message, plain, plain_text
from otel_trajectory.recording.wrapping import WrappedCall, wrap, wrapper_of

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

_boundary = ErrorBoundary("recording a run")


def run(
    task: object = None,
    *,
    run_id: object = None,
    agent: str | None = None,
    system_prompt: str | None = None,
    conversation_id: object = None,
    release: object = None,
    history: Sequence[Any] | None = None,
    attributes: Mapping[str, Any] | None = None,
    tools: Iterable[Any] | None = None,
    budget: Budget | Mapping[str, Any] | None = None,
    parent: Carrier | None = None,
    resume: Carrier | None = None,
) -> Run:
    """A run, for `with`, `async with`, `stream` or use as a decorator.

    With `run_id` or `resume` it is the next attempt of that run. With `parent`, or inside an open run, it is
    a sub-run. Otherwise it is new. An exception that leaves it is recorded and goes on unchanged.

    A run with a `run_id` is top-level even inside another, and the two are linked. An id that looks sensitive
    is stored, and looked up, as its digest. A decorator with no `task` takes the call's first text argument,
    and text that the function returns is the answer. `release` defaults to the resource's `service.version`.
    `history` is the earlier turns, in any provider's shape. `tools` are functions, names, JSON definitions or
    a framework's tool objects. A `budget` only records, until `check_budget` is called.

    A later attempt keeps the goal, the budget and what was spent. With `resume` these come from the carrier,
    and with `run_id` from the store. If that cannot tell, as behind a Collector or in an outage, the budget
    counts only this process's attempts, and the run has the gap `budget_unknown`. A run with no budget that
    goes only to a database is not counted as it goes, so a budget that is first given on resuming it asks the
    store too.

    `finish`, `fail`, `interrupt`, `escalate` and `pause` declare why the run stopped, and do not leave the
    block. What was declared stands, except that an error overturns `finish`. Otherwise:

    - A framework's pause exception gives `interrupted`, with the cause `awaiting_approval`.
    - `BudgetExhausted`, or a framework's limit exception, gives `budget_exhausted`.
    - `KeyboardInterrupt` or `CancelledError` gives `interrupted`, with the cause `cancelled`. `SystemExit`
      and the interpreter's exit have the cause `exit`, and SIGTERM has `sigterm`.
    - Any other exception gives `error`, with its type as the cause.
    - With no exception, the termination is inferred from the steps.

    The start is durable before the block begins, unless that takes over 1 second, or 3 in the async forms,
    which never block the event loop. The whole run is durable before the block exits. Durable means that it
    outlasts its process. A folder's store syncs it, against a power cut, within 0.2 seconds more, and at once
    for an irreversible call, a label, `flush` and the process's exit.
    """
    if inspect.isroutine(task):
        return cast("Run", run()(task))
    if isinstance(budget, Mapping):
        budget = Budget(**budget)
    goal = DeclaredGoal(
        task, agent, system_prompt, conversation_id, history, attributes, tuple(tools or ()), budget, release
    )
    return Run(goal, ActiveAttempt, partial(place, run_id=run_id, parent=parent, resume=resume))


def attach(run: object) -> Run:
    """A run, given by its id or a carrier, to which events can be added without a new attempt."""
    return Run(DeclaredGoal(), Attachment, partial(place_attachment, run=run))


def current_run() -> Run | None:
    """The innermost run that the calling code is inside."""
    attempt = attempt_of(current_scope())
    return cast("Run | None", attempt and attempt.run)


class Run:
    """An attempt of a run, or a sub-run. As a decorator, it opens a copy of itself for each call.

    The methods that record a step may be called from any thread, and never raise.
    """

    def __init__(
        self, goal: DeclaredGoal, kind: type[ActiveAttempt], place: Callable[[Recorder], RunPlacement]
    ) -> None:
        self._goal, self._kind, self._place = goal, kind, place
        self._attempt: ActiveAttempt | None = None
        self._blocks: list[AttemptHolder] = []

    @property
    def run_id(self) -> str:
        """The id that the run is stored under."""
        return self._placed().scope.run_id

    def user(self, message: object) -> None:
        """Record what the user said after giving the task."""
        with _boundary, self._placed().step(semconv.KIND_USER) as span:
            span.set_text(semconv.EVENT_MESSAGE, message)

    def cache_hit(
        self,
        name: str,
        value: object = None,
        *,
        as_of: datetime | float | None = None,
        max_age: timedelta | float | None = None,
    ) -> None:
        """Record an answer from a cache: its value, when it was last true and how old it may be."""
        with _boundary, self._placed().step(semconv.KIND_CACHE_HIT, name) as span:
            if value is not None:
                span.set_json(semconv.TOOL_RESULT, plain(value))
            span.set_data_age(as_of, max_age)

    def guardrail(self, name: str, allowed: bool, message: str | None = None) -> None:
        """Record a check on content, and whether it let the run go on."""
        self._decision(semconv.KIND_GUARDRAIL, name, allowed, message)

    def policy(self, name: str, allowed: bool, message: str | None = None) -> None:
        """Record a check of an action against a rule, and whether it was allowed."""
        self._decision(semconv.KIND_POLICY, name, allowed, message)

    def approval(
        self,
        name: str,
        decision: Literal["requested", "granted", "denied"] = "requested",
        *,
        by: str | None = None,
        call_id: str | None = None,
        message: str | None = None,
    ) -> None:
        """Record a request for, or a decision on, a call of the tool `name`."""
        with _boundary, self._placed().step(semconv.KIND_APPROVAL, name) as span:
            if decision not in ("requested", "granted", "denied"):
                span.recorder.warn_once(
                    "otel-trajectory knows only the decisions requested, granted and denied."
                )
            span.set_name(semconv.EVENT_DECISION, decision)
            span.set_name(semconv.TOOL_CALL_ID, call_id)
            span.set_text(semconv.EVENT_BY, by)
            span.set_text(semconv.EVENT_MESSAGE, message)

    def cost(self, name: str, usd: float) -> None:
        """Record money spent on something other than a model. It counts towards the total and the budget."""
        with _boundary, self._placed().step(semconv.KIND_COST, name) as span:
            span.set(semconv.COST_USD, amount(plain(usd)))

    def event(
        self, name: str, message: str | None = None, attributes: Mapping[str, Any] | None = None
    ) -> None:
        """Record any other step."""
        with _boundary, self._placed().step(semconv.KIND_EVENT, name) as span:
            span.set_text(semconv.EVENT_MESSAGE, message)
            span.set_user_attributes(plain(attributes or {}))

    def label(
        self,
        name: str,
        value: object,
        *,
        good: bool | None = None,
        by: object = None,
        comment: str | None = None,
        step: object = None,
    ) -> None:
        """Give feedback on the whole run, during it or afterwards. See `otel_trajectory.label`."""
        attempt = self._placed()
        recorder = attempt.recorder
        with _boundary:
            event = label_event(attempt.scope.run_id, name, value, good, by, comment, step)
            if recorder is recorders.active:
                recorder = recorders.for_labels()
            recorder.queue.put(event, None)
        if attempt.is_closed or not attempt.holders:  # no block will wait for it
            complete(recorder.until_stored())

    def finish(self, answer: object = None) -> None:
        """The goal was achieved. After `check_budget` has raised, this only gives the answer."""
        attempt = self._placed()
        attempt.answer = None if answer is None else plain_text(answer)
        if attempt.declared_stop is None or attempt.declared_stop.reason != "budget_exhausted":
            self._declare("goal_achieved", None, None)

    def fail(self, why: object = None) -> None:
        """The run cannot reach its goal. `why` may be the exception that was caught."""
        if isinstance(why, BaseException):
            self._declare("error", type(why).__name__, error_message(why))
        else:
            self._declare("error", None, why)

    def interrupt(self, why: object = None) -> None:
        """The run was stopped from outside, and is not expected to go on."""
        self._declare("interrupted", None, why)

    def escalate(self, why: object = None) -> None:
        """The run hands its task to a person."""
        with _boundary, self._placed().step(semconv.KIND_ESCALATION) as span:
            span.set_text(semconv.EVENT_MESSAGE, why)
        self._declare("interrupted", "escalated", why)

    def pause(self, why: object = None) -> dict[str, str]:
        """The run waits for approval. The carrier, which holds only ids and numbers, is for `resume=`."""
        self._declare("interrupted", "awaiting_approval", why)
        with _boundary:
            return self._placed().carrier()
        return carrier_for({semconv.RUN_ID: self.run_id}, INVALID_SPAN)

    def check_budget(self) -> None:
        """Raise `BudgetExhausted` if this run, or one that it is part of, has reached a limit.

        Steps, tokens and cost count as in the stored trajectory: every instrumentation's spans once they have
        ended, each call once, and earlier attempts. A tool call with no span counts once the model is called
        again. Work that is going on in another process is not seen. A model with no known price counts as $15
        a million tokens in and $75 out, which is never shown as the run's cost.
        """
        exhausted = None
        with _boundary:
            exhausted = self._placed().spending.exhaustion()
        if exhausted is not None:
            self._declare("budget_exhausted", exhausted.cause, str(exhausted))
            raise exhausted

    @overload
    def stream(self, items: AsyncIterable[T]) -> AsyncIterator[T]: ...
    @overload
    def stream(self, items: Iterable[T]) -> Iterator[T]: ...
    def stream(self, items: AsyncIterable[T] | Iterable[T]) -> AsyncIterator[T] | Iterator[T]:
        """`items`, produced inside this run, which stays open until they end, even after its block.

        A consumer that stops early, or never starts, leaves the run `interrupted`.

        A stream that waits for its consumer stops sending heartbeats. Starlette drops the generator of a
        client that has gone without closing it, so that run reads as abandoned until Python collects it.

        `with run(...)` inside a generator works too, but it relies on inspecting frames. A task that the
        consumer starts while the generator is suspended is then inside the run, and a stream that records no
        step for `abandoned_after` may read as abandoned until its next one.
        """
        stream = _WrappedRunCall(self, lambda: items, is_stream=True)
        generator = wrapper_of(
            "async_generator" if isinstance(items, AsyncIterable) else "generator", lambda: stream
        )()
        # A generator that never started does not run its `finally` when it is closed.
        weakref.finalize(generator, lambda: complete(stream.close(None, GeneratorExit()))).atexit = False
        return cast("AsyncIterator[T] | Iterator[T]", generator)

    def __enter__(self) -> Self:
        attempt, holder = self._hold()
        try:
            complete(attempt.open())
        except BaseException as error:
            complete(_release(attempt, holder, error))
            raise
        return self._enter(holder, sys._getframe(1))

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        complete(self._leave(error))

    async def __aenter__(self) -> Self:
        attempt, holder = self._hold()
        try:
            await complete_async(attempt.open())
        except BaseException as error:
            await complete_async(_release(attempt, holder, error))
            raise
        return self._enter(holder, sys._getframe(1))

    async def __aexit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        await complete_async(self._leave(error))

    def __call__(self, function: F) -> F:
        """With no task given, each call's is its first text argument. Text that it returns is the answer."""

        def begin(*args: Any, **kwargs: Any) -> WrappedCall:
            goal = self._goal
            if goal.task is None:
                texts = (value for value in (*args, *kwargs.values()) if isinstance(value, str))
                goal = replace(goal, task=next(texts, None))
            return _WrappedRunCall(Run(goal, self._kind, self._place), partial(function, *args, **kwargs))

        return wrap(function, begin)

    def _placed(self) -> ActiveAttempt:
        """The attempt, which gets its ids when it is first needed."""
        if self._attempt is None:
            recorder = recorders.current
            if (interceptor := current_interceptor(current_scope())) is not None:
                interceptor.before_run(self._goal.task, self._goal.agent)
            else:
                follow_runs(install, is_opening=True)
            self._attempt = self._kind(self, recorder, self._goal, self._place(recorder))
        return self._attempt

    def _hold(self) -> tuple[ActiveAttempt, AttemptHolder]:
        """Keep the attempt open until `_release`."""
        if self._attempt is not None and self._attempt.is_closed and not self._blocks:
            if semconv.SUBRUN_ID not in self._attempt.scope.ids:  # opened again, it is the next attempt
                self._place = partial(place, run_id=self.run_id)
            self._attempt = None
        attempt = self._placed()
        attempt.holders.append(holder := AttemptHolder())
        return attempt, holder

    def _enter(self, holder: AttemptHolder, frame: FrameType) -> Self:
        holder.block = enter_block(self._placed().context, frame)
        self._blocks.append(holder)
        return self

    def _leave(self, error: BaseException | None) -> WaitSteps:
        holder = self._blocks.pop()
        assert holder.block is not None
        holder.block.leave()
        return _release(self._placed(), holder, error)

    def _declare(self, reason: Any, cause: str | None, why: object) -> None:
        message = None if why is None else plain_text(why)
        self._placed().declared_stop = Stop(reason, cause, message, declared=True)

    def _decision(self, kind: str, name: str, allowed: bool, message: str | None) -> None:
        with _boundary, self._placed().step(kind, name) as span:
            span.set(semconv.EVENT_ALLOWED, bool(allowed))
            span.set_text(semconv.EVENT_MESSAGE, message)


def _release(
    attempt: ActiveAttempt, holder: AttemptHolder, error: BaseException | None, *, is_stream: bool = False
) -> WaitSteps:
    """Close the attempt after its last holder, or on any failure but a stream's, which a block may handle."""
    try:
        attempt.holders.remove(holder)
    except ValueError:  # a stream is released when it ends, and again when it is collected
        return
    if not attempt.holders or (error is not None and not is_stream):
        yield from attempt.close(error)


class _WrappedRunCall(WrappedCall):
    """A decorated function's call, or a stream, which holds a run open."""

    def __init__(self, run: Run, work: Callable[[], Any], *, is_stream: bool = False) -> None:
        self._work, self._is_stream = work, is_stream
        self._attempt, self._holder = run._hold()
        self._attempt.may_return = True
        self._holder.yielded_at = time.monotonic()  # a stream may be dropped before it starts

    @property
    def context(self) -> Context:
        return self._attempt.context

    def open(self) -> WaitSteps:
        self.resumed()
        return self._attempt.open()

    def perform(self) -> Any:
        return self._work()

    def yielded(self, item: object) -> None:
        self._holder.yielded_at = time.monotonic()

    def resumed(self) -> None:
        self._holder.yielded_at = None

    def close(self, result: object, error: BaseException | None) -> WaitSteps:
        if isinstance(result, str):
            self._attempt.returned = result
        return _release(self._attempt, self._holder, error, is_stream=self._is_stream)
