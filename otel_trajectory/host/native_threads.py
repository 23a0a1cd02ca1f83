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
from collections import deque
from collections.abc import Callable
from itertools import dropwhile
from queue import Empty
from traceback import walk_stack
from typing import Any, Generic, TypeVar

from otel_trajectory.host.process import on_fork

T = TypeVar("T")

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


class Promise(Generic[T]):
    """The result of another thread's work, with the methods of a `Future`, none of which waits.

    It takes no lock, so gevent, a fork and a signal handler cannot make it hang.
    """

    __slots__ = ("_callbacks", "_outcome")

    def __init__(self) -> None:
        self._outcome: tuple[Any, Exception | None] | None = None
        self._callbacks: deque[Callable[[Promise[T]], object]] = deque()

    def done(self) -> bool:
        return self._outcome is not None

    def exception(self) -> Exception | None:
        assert self._outcome is not None
        return self._outcome[1]

    def result(self) -> T:
        assert self._outcome is not None
        result: T = self._outcome[0]
        if (error := self._outcome[1]) is not None:
            raise error
        return result

    def set_result(self, result: T) -> None:
        self._outcome = result, None
        self._call_back()

    def set_exception(self, error: Exception) -> None:
        self._outcome = None, error
        self._call_back()

    def add_done_callback(self, callback: Callable[[Promise[T]], object]) -> None:
        self._callbacks.append(callback)
        self._call_back()

    def _call_back(self) -> None:
        while self._outcome is not None and self._callbacks:
            try:
                callback = self._callbacks.popleft()
            except IndexError:  # another thread took it
                return
            callback(self)


def block_on(future: Promise[Any], timeout: float | None) -> bool:
    """Stop this whole thread until the future is done or the time is up, and return whether it is done."""
    settled: SimpleQueue[object] = SimpleQueue()
    future.add_done_callback(settled.put)
    try:
        settled.get(timeout=None if timeout is None else min(max(timeout, 0), threading.TIMEOUT_MAX))
    except Empty:
        return future.done()
    return True


def wait(future: Promise[Any], timeout: float) -> bool:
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
        block_on(Promise(), _POLL_SECONDS * 10)


def _is_importing_elsewhere() -> bool:
    for top in sys._current_frames().values():
        if top.f_code is not _is_importing_elsewhere.__code__:
            modules = (str(frame.f_globals.get("__name__")) for frame, _ in walk_stack(top))
            callers = dropwhile("importlib._bootstrap".__ne__, modules)
            if any(module.startswith("otel_trajectory.") for module in callers):
                return True
    return False


on_fork(before=_let_imports_finish)
