"""Our threads, and waits for them that can either block or await."""

from __future__ import annotations

import threading
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Any, TypeVar

from otel_trajectory.errors import ErrorBoundary
from otel_trajectory.host.generator_context import running_loop
from otel_trajectory.host.native_threads import Promise, is_our_thread, start_thread, wait
from otel_trajectory.host.sdk_patches import suppress_instrumentation

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

T = TypeVar("T")

MAX_WAIT_SECONDS = 1.0
MAX_AWAIT_SECONDS = 3.0
"""For one step of a wait. Awaiting holds up one task, not a thread, so it may take longer."""
PROMPT_SECONDS = 0.75
"""How long the store may take over a write before that goes to the spool."""
MAX_WRITE_SECONDS = 120.0
"""How long one write, with its redaction, may take before nobody waits for the writer."""
MAX_DETECTING_SECONDS = 3.0
"""The same where there are slow detectors, which exist to be kept off the agent's time."""
RETRY_SECONDS = 1.0
"""The pause after a failed write. Also how often a process looks for what others have left in the spool."""
EXIT_SILENCE_SECONDS = 5.0
MAX_EXIT_DELIVERY_SECONDS = 30.0
"""An exiting process delivers the spool until the store has been silent for the first, or for the second."""

WaitSteps = Generator[Promise[Any], None, None]
"""A generator that yields each future that it must wait for, so that one code serves both forms."""

_boundary = ErrorBoundary("recording")


def start_loop(step: Callable[[], bool]) -> Promise[None]:
    """Call `step` on a new thread until it returns False, outliving any failure. The future is then done."""
    ended: Promise[None] = Promise()

    def loop() -> None:
        suppress_instrumentation()
        while True:
            try:
                with _boundary:
                    if not step():
                        return ended.set_result(None)
            except Exception as error:  # the boundary is strict
                threading.excepthook(
                    threading.ExceptHookArgs((type(error), error, error.__traceback__, None))
                )

    start_thread(loop)
    return ended


def in_background(work: Callable[[], object]) -> Promise[None]:
    """Do `work` on a thread of its own."""
    left = [work]

    def once() -> bool:
        if left:  # a step that fails is taken again
            left.pop()()
        return False

    return start_loop(once)


def settle(future: Promise[T], work: Callable[[], T]) -> None:
    """Give the future the result of `work`, or its exception."""
    try:
        result = work()
    except Exception as error:
        future.set_exception(error)
    else:
        future.set_result(result)


def complete(steps: WaitSteps) -> None:
    """Run `steps` to their end, waiting a while for each future."""
    try:
        while future := _next_step(steps):
            # The garbage collector can close a run on one of our own threads, which must not wait for itself.
            if not is_our_thread():
                wait(future, MAX_WAIT_SECONDS)
    finally:
        steps.close()


async def complete_async(steps: WaitSteps) -> None:
    """As `complete`, without blocking the event loop."""
    if (loop := running_loop()) is None:  # trio, or a coroutine that is being discarded
        complete(steps)
        return
    with closing(steps):
        while future := _next_step(steps):
            await _settled(future, loop)


async def _settled(future: Promise[Any], loop: AbstractEventLoop) -> None:
    waiter = loop.create_future()

    def wake() -> None:
        if not waiter.done():
            waiter.set_result(None)

    def wake_from_a_thread(_: object) -> None:
        with suppress(RuntimeError):  # the loop has been closed
            loop.call_soon_threadsafe(wake)

    timer = loop.call_later(MAX_AWAIT_SECONDS, wake)
    future.add_done_callback(wake_from_a_thread)
    try:
        await waiter
    finally:
        timer.cancel()


def _next_step(steps: WaitSteps) -> Promise[Any] | None:
    # The waits are outside the boundary, since what a signal handler raises in one is the application's.
    with _boundary:
        return next(steps, None)
    return None
