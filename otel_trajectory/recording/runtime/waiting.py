"""Bounded waits for our threads. A procedure that yields futures can be run blocking or awaiting."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Generator
from concurrent.futures import Future, wait
from contextlib import closing
from typing import Any

from otel_trajectory.errors import ErrorBoundary
from otel_trajectory.recording.host.generator_context import running_loop

MAX_WAIT_SECONDS = 1.0
MAX_AWAIT_SECONDS = 3.0
"""Seconds for one whole procedure. Awaiting holds up one task, not a thread, so it may take longer."""

WaitSteps = Generator[Future[Any], None, None]

_boundary = ErrorBoundary("recording")


class Worker(threading.Thread):
    """One of our threads. It outlives any failure of its `turn`, which returns False to stop it."""

    def __init__(self, name: str, turn: Callable[[], bool]) -> None:
        super().__init__(name=f"otel-trajectory-{name}", daemon=True)
        self._turn = turn
        self.start()

    def run(self) -> None:
        while True:
            try:
                with _boundary:
                    if not self._turn():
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
    future = promise()

    def once() -> bool:
        if not future.done():  # a turn that fails is taken again
            try:
                work()
            finally:
                future.set_result(None)
        return False

    Worker("background", once)
    return future


def complete(steps: WaitSteps) -> None:
    """Run `procedure` to its end, waiting for each future as long as time is left."""
    waited = 0.0
    try:
        while future := _next_step(steps):
            # The garbage collector can close a run on one of our own threads, which must not wait for itself.
            if not isinstance(threading.current_thread(), Worker):
                began = time.monotonic()
                wait([future], max(MAX_WAIT_SECONDS - waited, 0))
                waited += time.monotonic() - began
    finally:
        steps.close()


async def complete_async(steps: WaitSteps) -> None:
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
