"""Threads, locks and waits that stay the system's own under gevent, whenever it patches the process.

As greenlets, our threads would freeze the application whenever a store blocks in native code.
"""

from __future__ import annotations

import _thread
import sys
import threading
import time
from _queue import SimpleQueue as SimpleQueue
from _thread import RLock as RLock
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from itertools import dropwhile
from queue import Empty
from traceback import walk_stack
from typing import Any

from otel_trajectory.host.process import on_fork

_POLL_SECONDS = 0.001
_IMPORT_SECONDS = 5.0

_local = threading.local()


def has_greenlets() -> bool:
    """Whether gevent has turned `threading`'s threads into greenlets."""
    monkey = sys.modules.get("gevent.monkey")
    return monkey is not None and bool(monkey.is_module_patched("threading"))


def start_thread(target: Callable[[], object]) -> None:
    """Start a daemon thread that inherits no context.

    It is no `threading.Thread`, which fails at its end if gevent has patched the process since.
    """

    def run() -> None:
        _local.is_ours = True
        target()

    monkey = sys.modules.get("gevent.monkey")
    (monkey.get_original("_thread", "start_new_thread") if monkey else _thread.start_new_thread)(run, ())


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


def _let_imports_finish() -> None:
    """A child that is forked while a thread of ours imports a module would hang on importing that too."""
    deadline = time.monotonic() + _IMPORT_SECONDS
    while _is_importing_elsewhere() and time.monotonic() < deadline:
        block_on(promise(), _POLL_SECONDS * 10)


def _is_importing_elsewhere() -> bool:
    for top in sys._current_frames().values():
        if top.f_code is not _is_importing_elsewhere.__code__:
            modules = (str(frame.f_globals.get("__name__")) for frame, _ in walk_stack(top))
            callers = dropwhile("importlib._bootstrap".__ne__, modules)
            if any(module.startswith("otel_trajectory.") for module in callers):
                return True
    return False


on_fork(before=_let_imports_finish)
