"""`run` and `attach`, and the `Run` that they give."""

from __future__ import annotations

import inspect
import sys
import time
import weakref
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from types import FrameType, TracebackType
from typing import Any, Self, TypeVar, cast, overload

from opentelemetry.context import Context
from opentelemetry.trace import INVALID_SPAN

from otel_trajectory import semconv
from otel_trajectory.errors import ErrorBoundary
from otel_trajectory.model.record import Budget, Stop
from otel_trajectory.recording.attempt import ActiveAttempt, Attachment
from otel_trajectory.recording.events import Events
from otel_trajectory.recording.goal import DeclaredGoal
from otel_trajectory.recording.host.generator_context import Block, enter_block
from otel_trajectory.recording.interception import current_interceptor
from otel_trajectory.recording.placement import Carrier, Placement, place, place_beside
from otel_trajectory.recording.propagation import carrier_for
from otel_trajectory.recording.runtime.recorder import Recorder, active_recorder
from otel_trajectory.recording.runtime.waiting import WaitSteps, complete, complete_async
from otel_trajectory.recording.scope import Scope, current_scope
from otel_trajectory.recording.values import error_message, plain_text
from otel_trajectory.recording.wrapping import Activity, wrap, wrapper_of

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
    """
    if inspect.isroutine(task):
        return cast("Run", run()(task))
    if isinstance(budget, Mapping):
        budget = Budget(**budget)
    goal = DeclaredGoal(
        task, agent, system_prompt, conversation_id, history, attributes, tuple(tools or ()), budget
    )
    return Run(goal, ActiveAttempt, partial(place, run_id=run_id, parent=parent, resume=resume))


def attach(run: object) -> Run:
    """A run, given by its id or a carrier, to which events can be added without a new attempt."""
    return Run(DeclaredGoal(), Attachment, partial(place_beside, run=run))


def current_run() -> Run | None:
    """The innermost run that the calling code is inside."""
    scope = current_scope()
    return scope.attempt.run if scope and scope.attempt else None


class Run(Events):
    """An attempt of a run, or a sub-run. As a decorator, it opens a copy of itself for each call."""

    def __init__(
        self, goal: DeclaredGoal, kind: type[ActiveAttempt], place: Callable[[Recorder], Placement]
    ) -> None:
        self._goal, self._kind, self._place = goal, kind, place
        self._attempt: ActiveAttempt | None = None
        self._blocks: list[Block] = []
        self._holds = 0  # blocks and streams that keep it open

    @property
    def run_id(self) -> str:
        """The id that the run is stored under."""
        return self._placed().scope.run_id

    def finish(self, answer: object = None) -> None:
        """The goal was achieved. After `check_budget` has raised, this only gives the answer."""
        attempt = self._placed()
        attempt.answer = None if answer is None else plain_text(answer)
        if attempt.ending is None or attempt.ending.reason != "budget_exhausted":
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
        with _boundary, self._step(semconv.KIND_ESCALATION) as span:
            span.set_text(semconv.EVENT_MESSAGE, why)
        self._declare("interrupted", "escalated", why)

    def pause(self, why: object = None) -> dict[str, str]:
        """The run waits for approval. The carrier, which holds only ids and numbers, is for `resume=`."""
        self._declare("interrupted", "awaiting_approval", why)
        with _boundary:
            return self._placed().carrier()
        return carrier_for(Scope({semconv.RUN_ID: self.run_id}), INVALID_SPAN)

    def check_budget(self) -> None:
        """Raise `BudgetExhausted` if this run, or one that it is part of, has reached a limit."""
        exhausted = None
        with _boundary:
            exhausted = self._placed().check_budget()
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
        """
        stream = _RunActivity(self, lambda: items, is_stream=True)
        generator = wrapper_of(
            "async_generator" if isinstance(items, AsyncIterable) else "generator", lambda: stream
        )()
        # A generator that never started does not run its `finally` when it is closed.
        weakref.finalize(generator, lambda: complete(stream.closing(None, GeneratorExit()))).atexit = False
        return cast("AsyncIterator[T] | Iterator[T]", generator)

    def __enter__(self) -> Self:
        try:
            complete(self._hold().opening())
        except BaseException as error:
            complete(self._releasing(error))
            raise
        return self._enter(sys._getframe(1))

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._blocks.pop().leave()
        complete(self._releasing(error))

    async def __aenter__(self) -> Self:
        try:
            await complete_async(self._hold().opening())
        except BaseException as error:
            await complete_async(self._releasing(error))
            raise
        return self._enter(sys._getframe(1))

    async def __aexit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._blocks.pop().leave()
        await complete_async(self._releasing(error))

    def __call__(self, function: F) -> F:
        """With no task given, each call's is its first text argument. Text that it returns is the answer."""

        def begin(*args: Any, **kwargs: Any) -> Activity:
            goal = self._goal
            if goal.task is None:
                texts = (value for value in (*args, *kwargs.values()) if isinstance(value, str))
                goal = replace(goal, task=next(texts, None))
            return _RunActivity(Run(goal, self._kind, self._place), partial(function, *args, **kwargs))

        return wrap(function, begin)

    def _placed(self) -> ActiveAttempt:
        if self._attempt is None:
            recorder = active_recorder()
            if (interceptor := current_interceptor(current_scope())) is not None:
                interceptor.opening(self._goal)
            self._attempt = self._kind(self, recorder, self._goal, self._place(recorder))
        return self._attempt

    def _hold(self) -> ActiveAttempt:
        if self._attempt is not None and self._attempt.is_closed and not self._blocks:
            if semconv.SUBRUN_ID not in self._attempt.scope.ids:  # opened again, it is the next attempt
                self._place = partial(place, run_id=self.run_id, parent=None, resume=None)
            self._attempt, self._holds = None, 0
        attempt = self._placed()
        self._holds += 1
        return attempt

    def _enter(self, frame: FrameType) -> Self:
        self._blocks.append(enter_block(self._placed().context, frame))
        return self

    def _releasing(self, error: BaseException | None, *, is_stream: bool = False) -> WaitSteps:
        """A stream's failure inside the block is the block's to handle; the block's own ends the run."""
        self._holds -= 1
        if self._attempt is not None and (self._holds <= 0 or (error is not None and not is_stream)):
            yield from self._attempt.closing(error)

    def _declare(self, reason: Any, cause: str | None, why: object) -> None:
        self._placed().ending = Stop(reason, cause, None if why is None else plain_text(why), declared=True)


class _RunActivity(Activity):
    """A decorated function's call, or a stream: work that holds a run open."""

    def __init__(self, run: Run, work: Callable[[], Any], *, is_stream: bool = False) -> None:
        self._run, self._work, self._is_stream = run, work, is_stream
        self._attempt = run._hold()
        self._is_released = False

    @property
    def context(self) -> Context:
        return self._attempt.context

    def opening(self) -> WaitSteps:
        return self._attempt.opening()

    def perform(self) -> Any:
        return self._work()

    def yielded(self, item: object) -> None:
        self._attempt.yielded_at = time.monotonic()

    def resumed(self) -> None:
        self._attempt.yielded_at = None

    def closing(self, result: object, error: BaseException | None) -> WaitSteps:
        if not self._is_released:
            self._is_released = True
            self._attempt.yielded_at = None
            if isinstance(result, str):
                self._attempt.returned = result
            yield from self._run._releasing(error, is_stream=self._is_stream)
