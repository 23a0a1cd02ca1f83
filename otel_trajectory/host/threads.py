"""Patches that let a run or a replay follow work into new threads and pool jobs.

Python gives those no context variables, so a tool called there would be in no run.
"""

from __future__ import annotations

import contextvars
import functools
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any

Job = Callable[..., Any]
Bind = Callable[[Job], Job | None]
"""Called by the code that starts a job. Returns what to run in its place, or `None` to leave it alone."""
BindThread = Callable[[Job, bool], Job | None]
"""The same for a new thread, which is also told whether that is a daemon."""
Around = Callable[[Job], Any]

_lock = threading.RLock()
_patches = ExitStack()
_users = 0


@contextmanager
def binding_jobs(for_thread: Bind, for_process: Bind, around_submit: Around) -> Iterator[None]:
    """Patch `Thread.start` and both executors' `submit`, until the last of any overlapping blocks ends.

    `around_submit` is given the call that submits a bound job, and makes it in a copy of the context.
    """
    from concurrent.futures import ProcessPoolExecutor  # it imports multiprocessing

    global _users
    try:
        with _lock:
            _users += 1
            if _users == 1:
                _patch(threading.Thread, "start", _binding_start(for_thread))
                _patch(ThreadPoolExecutor, "submit", _binding_submit(for_thread, around_submit))
                _patch(ProcessPoolExecutor, "submit", _binding_submit(for_process, around_submit))
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _patches.close()


@functools.cache
def bind_threads(for_new_thread: BindThread, for_thread: Bind, around: Around) -> None:
    """As `binding_jobs` for threads and their executor, once and for good."""

    def start(original: Job, thread: threading.Thread) -> None:
        _binding_start(lambda job: for_new_thread(job, thread.daemon))(original, thread)

    with _lock:
        _wrap(threading.Thread, "start", start)
        _wrap(ThreadPoolExecutor, "submit", _binding_submit(for_thread, around))


def bind_pools(for_thread: Bind, for_process: Bind, around: Around) -> None:
    """The same for the executor of processes and the pools of `multiprocessing`, which is slow to import."""
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing.pool import Pool, ThreadPool

    def apply(original: Job, pool: Pool, func: Job, *args: Any, **kwargs: Any) -> Any:
        bind = for_thread if isinstance(pool, ThreadPool) else for_process
        return original(pool, bind(func) or func, *args, **kwargs)

    with _lock:
        _wrap(ProcessPoolExecutor, "submit", _binding_submit(for_process, around))
        for name in ("apply_async", "_map_async", "imap", "imap_unordered"):
            _wrap(Pool, name, apply)


@functools.cache
def bind_greenlets(variables: Callable[[], contextvars.Context | None]) -> None:
    """Give each greenlet that gevent starts the context variables that this returns to its starter."""

    def on_spawn(greenlet: Any) -> None:
        if greenlet.gr_context is None:
            greenlet.gr_context = variables()

    sys.modules["gevent"].Greenlet.add_spawn_callback(on_spawn)


def _wrap(owner: type, name: str, wrapper: Job) -> Job:
    original = getattr(owner, name)
    ours = functools.update_wrapper(lambda *args, **kwargs: wrapper(original, *args, **kwargs), original)
    setattr(owner, name, ours)
    return ours


def _patch(owner: type, name: str, wrapper: Job) -> None:
    original, ours = getattr(owner, name), _wrap(owner, name, wrapper)

    @_patches.callback
    def undo() -> None:
        # If another library has wrapped ours since, it must stay, and does nothing outside a replay.
        if vars(owner)[name] is ours:
            setattr(owner, name, original)


def _binding_start(bind: Bind) -> Job:
    def wrapper(start: Job, thread: threading.Thread) -> None:
        if (bound := bind(thread.run)) is not None:
            thread.run = bound  # type: ignore[method-assign]
        start(thread)

    return wrapper


def _binding_submit(bind: Bind, around: Around) -> Job:
    def wrapper(submit: Job, pool: Executor, job: Job, /, *args: Any, **kwargs: Any) -> Any:
        if (bound := bind(job)) is None:
            return submit(pool, job, *args, **kwargs)
        return contextvars.copy_context().run(around, lambda: submit(pool, bound, *args, **kwargs))

    return wrapper
