"""Patches that let a replay follow work into new threads and pool jobs.

Python gives those no context variables, so a tool called there would run for real.
"""

from __future__ import annotations

import contextvars
import functools
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any

Job = Callable[..., Any]
Bind = Callable[[Job], Job | None]
"""Called by the code that starts a job. Returns what to run in its place, or `None` to leave it alone."""

_lock = threading.RLock()
_patches = ExitStack()
_users = 0


@contextmanager
def binding_jobs(for_thread: Bind, for_process: Bind, around_submit: Callable[[Job], Any]) -> Iterator[None]:
    """Patch `Thread.start` and both executors' `submit`, until the last of any overlapping blocks ends.

    `around_submit` is given the call that submits a bound job, and makes it in a copy of the context.
    """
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


def _patch(owner: type, name: str, wrapper: Job) -> None:
    original = vars(owner)[name]
    ours = functools.update_wrapper(lambda *args, **kwargs: wrapper(original, *args, **kwargs), original)

    @_patches.callback
    def undo() -> None:
        # If another library has wrapped ours since, it must stay, and does nothing outside a replay.
        if vars(owner)[name] is ours:
            setattr(owner, name, original)

    setattr(owner, name, ours)


def _binding_start(bind: Bind) -> Job:
    def wrapper(start: Job, thread: threading.Thread) -> None:
        if (bound := bind(thread.run)) is not None:
            thread.run = bound  # type: ignore[method-assign]
        start(thread)

    return wrapper


def _binding_submit(bind: Bind, around: Callable[[Job], Any]) -> Job:
    def wrapper(submit: Job, pool: Executor, job: Job, /, *args: Any, **kwargs: Any) -> Any:
        if (bound := bind(job)) is None:
            return submit(pool, job, *args, **kwargs)
        return contextvars.copy_context().run(around, lambda: submit(pool, bound, *args, **kwargs))

    return wrapper
