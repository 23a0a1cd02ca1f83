"""Threads, locks and waits that stay the system's own under gevent, whenever it patches the process.

As greenlets, our threads would freeze the application whenever a store blocks in native code.
"""

from __future__ import annotations

import contextvars
import sys
import threading
import time
from _queue import SimpleQueue as SimpleQueue
from _thread import RLock as RLock
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from queue import Empty
from typing import Any

_POLL_SECONDS = 0.001

_local = threading.local()


def has_greenlets() -> bool:
    """Whether gevent has turned `threading`'s threads into greenlets."""
    monkey = sys.modules.get("gevent.monkey")
    return monkey is not None and bool(monkey.is_module_patched("threading"))


def start_thread(name: str, target: Callable[[], object]) -> None:
    """Start a daemon thread that inherits no context."""

    def run() -> None:
        _local.is_ours = True
        target()

    if has_greenlets():
        sys.modules["gevent.monkey"].get_original("_thread", "start_new_thread")(run, ())
    else:
        contextvars.Context().run(threading.Thread(target=run, name=name, daemon=True).start)


def is_our_thread() -> bool:
    return hasattr(_local, "is_ours")


def promise() -> Future[Any]:
    """A future that any thread may settle, and that a waiter who gives up cannot cancel."""
    future: Future[Any] = Future()
    future._condition = threading.Condition(RLock())
    future.set_running_or_notify_cancel()
    return future


def block_on(future: Future[Any], timeout: float | None) -> bool:
    """Stop this whole thread until the future is done or the time is up, and return whether it is done."""
    settled: SimpleQueue[object] = SimpleQueue()
    future.add_done_callback(settled.put)
    with suppress(Empty):
        settled.get(timeout=None if timeout is None else min(max(timeout, 0), threading.TIMEOUT_MAX))
    return future.done()


def wait(future: Future[Any], timeout: float) -> bool:
    """As `block_on`, but other greenlets go on meanwhile."""
    if not has_greenlets():
        return block_on(future, timeout)
    began = time.monotonic()
    while not future.done() and (waited := time.monotonic() - began) < timeout:
        time.sleep(_POLL_SECONDS + waited / 20)
    return future.done()
