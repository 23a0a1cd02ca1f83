"""Our threads, and bounded waits for them that can either block or await."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Generator
from concurrent.futures import Future, wait
from contextlib import closing
from typing import Any

from otel_trajectory.errors import ErrorBoundary
from otel_trajectory.host.generator_context import running_loop

MAX_WAIT_SECONDS = 1.0
MAX_AWAIT_SECONDS = 3.0
"""For all the steps of one wait. Awaiting holds up one task, not a thread, so it may take longer."""

WaitSteps = Generator[Future[Any], None, None]
"""A generator that yields each future that it must wait for, so that one code serves both forms."""

_boundary = ErrorBoundary("recording")


class LoopThread(threading.Thread):
    """A daemon thread that calls `step` until it returns False, and outlives any failure of it."""

    def __init__(self, name: str, step: Callable[[], bool]) -> None:
        super().__init__(name=f"otel-trajectory-{name}", daemon=True)
        self._step = step
        self.start()

    def run(self) -> None:
        while True:
            try:
                with _boundary:
                    if not self._step():
                        return
            except Exception as error:  # the boundary is strict
                threading.excepthook(
                    threading.ExceptHookArgs((type(error), error, error.__traceback__, self))
                )


def promise() -> Future[Any]:
    """A future that a waiter who gives up cannot cancel."""
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()
    return future


def in_background(work: Callable[[], object]) -> Future[Any]:
    """Do `work` on a thread of its own."""
    future = promise()

    def once() -> bool:
        if not future.done():  # a step that fails is taken again
            try:
                work()
            finally:
                future.set_result(None)
        return False

    LoopThread("background", once)
    return future


def complete(steps: WaitSteps) -> None:
    """Run `steps` to their end, waiting for each future as long as time is left."""
    waited = 0.0
    try:
        while future := _next_step(steps):
            # The garbage collector can close a run on one of our own threads, which must not wait for itself.
            if not isinstance(threading.current_thread(), LoopThread):
                began = time.monotonic()
                wait([future], max(MAX_WAIT_SECONDS - waited, 0))
                waited += time.monotonic() - began
    finally:
        steps.close()


async def complete_async(steps: WaitSteps) -> None:
    """As `complete`, without blocking the event loop."""
    if running_loop() is None:  # trio, or a coroutine that is being discarded
        complete(steps)
        return
    import asyncio

    left = MAX_AWAIT_SECONDS
    with closing(steps):
        while future := _next_step(steps):
            began, waiter = time.monotonic(), asyncio.wrap_future(future)
            try:
                await asyncio.wait([waiter], timeout=max(left, 0))
            finally:
                waiter.cancel()
            left -= time.monotonic() - began


def _next_step(steps: WaitSteps) -> Future[Any] | None:
    # The waits are outside the boundary, since what a signal handler raises in one is the application's.
    with _boundary:
        return next(steps, None)
    return None
