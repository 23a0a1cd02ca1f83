"""Keeping a replay's hold on work that leaves its thread.

Python gives a new thread and a pool's job no context variables, and a tool called there would run for real.
So while a replay is open, threads that it starts and jobs that it submits are handed the replay. A call that
still arrives with neither a replay nor a run may be anybody's, and is neither answered nor run.
"""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar, copy_context
from typing import Any, Protocol

from opentelemetry.context import Context, get_current

from otel_trajectory.recording.host.generator_context import Block
from otel_trajectory.recording.interception import (
    LIVE,
    Interceptor,
    ToolInvocation,
    current_interceptor,
    interceptor,
)
from otel_trajectory.recording.scope import current_scope
from otel_trajectory.recording.values import plain_text
from otel_trajectory.replaying.safety import ReplayStopped


class Guarded(Protocol):
    task: str | None

    def stop(self, reason: str) -> ReplayStopped: ...


class _FallbackInterceptor(Interceptor):
    def tool(self, call: ToolInvocation) -> Any:
        scope, suspects = current_scope(), list(_open)
        if scope is not None and scope.attempt is not None:
            # A worker that opens a run for the replayed task looks like a real run, and must not pay twice.
            task = plain_text(scope.attempt.top.goal.task)
            suspects = [
                replay
                for replay, earlier in list(_open.items())
                if call.irreversible and replay.task == task and scope.attempt.top not in earlier
            ]
        elif scope is not None:
            return LIVE
        reason = (
            f"{call.name} was not run: it was called while a replay was open, by code that could be the "
            "replay's or a real run's. Pass the replay's work through trajectory.carry(), and put real work "
            "in a trajectory.run()."
        )
        stops = [replay.stop(reason) for replay in suspects]
        if stops:
            raise stops[0]
        return LIVE


class _Elsewhere(Interceptor):
    def tool(self, call: ToolInvocation) -> Any:
        raise ReplayStopped(f"{call.name} was not run: a replay cannot answer in another process.")


_lock = threading.RLock()
_open: dict[Guarded, list[object]] = {}
"""Each with the runs that were open before it."""
_patches = ExitStack()
_entered: ContextVar[tuple[Interceptor, ...]] = ContextVar("replays", default=())


@contextmanager
def guarding(replay: Guarded, earlier_runs: list[Any]) -> Iterator[None]:
    """The first replay to open puts the patches in, and the last to close takes them out."""
    try:
        with _lock:
            _open[replay] = earlier_runs
            if len(_open) == 1:
                Interceptor.fallback_interceptor = _FallbackInterceptor("")
                _patch(threading.Thread, "start", _starting)
                _patch(ThreadPoolExecutor, "submit", functools.partial(_submitting, _in_thread))
                _patch(ProcessPoolExecutor, "submit", functools.partial(_submitting, _in_process))
        yield
    finally:
        with _lock:
            _open.pop(replay, None)
            if not _open:
                Interceptor.fallback_interceptor = None
                _patches.close()


@contextmanager
def intercepted_by(hook: Interceptor) -> Iterator[None]:
    """Blocks may be left in any order, as those of two generators are, and from another task."""
    _hold((*_entered.get(), hook))
    try:
        yield
    finally:
        entered = list(_entered.get())
        with suppress(ValueError):  # this task never had it
            entered.remove(hook)
            _hold(tuple(entered))


def _hold(entered: tuple[Interceptor, ...]) -> None:
    _entered.set(entered)
    interceptor.set(entered[-1] if entered else None)


def _patch(owner: type, name: str, wrap: Callable[[Any], Any]) -> None:
    original = vars(owner)[name]
    ours = functools.update_wrapper(wrap(original), original)

    @_patches.callback
    def undo() -> None:
        # If another library has wrapped ours since, it must stay, and does nothing outside a replay.
        if vars(owner)[name] is ours:
            setattr(owner, name, original)

    setattr(owner, name, ours)


def _starting(start: Callable[[threading.Thread], None]) -> Callable[[threading.Thread], None]:
    def starting(thread: threading.Thread) -> None:
        if (hook := current_interceptor(current_scope())) is not None:
            thread.run = _in_thread(hook, thread.run)  # type: ignore[method-assign]
        start(thread)

    return starting


def _submitting(bind: Callable[..., Any], submit: Callable[..., Any]) -> Callable[..., Any]:
    def submitting(pool: Executor, job: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if (hook := current_interceptor(current_scope())) is None:
            return submit(pool, job, *args, **kwargs)
        return copy_context().run(_outside_replays, submit, pool, bind(hook, job), *args, **kwargs)

    return submitting


def _outside_replays(submit: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """A worker that the pool starts for a job outlives the replay."""
    _hold(())
    with Block(Context()):
        return submit(*args, **kwargs)


def _in_thread(hook: Interceptor, job: Callable[..., Any]) -> Callable[..., Any]:
    return functools.partial(_run, hook, Context(get_current().copy()), job)


def _in_process(hook: Interceptor, job: Callable[..., Any]) -> Callable[..., Any]:
    return functools.partial(_run_without_tools, job)


def _run_without_tools(job: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """For the whole worker, as the job may start threads or bring a context of its own."""
    before, Interceptor.fallback_interceptor = Interceptor.fallback_interceptor, _Elsewhere("")
    try:
        return job(*args, **kwargs)
    finally:
        Interceptor.fallback_interceptor = before


def _run(hook: Interceptor, context: Context, job: Callable[..., Any], /, *args: Any, **kw: Any) -> Any:
    with intercepted_by(hook), Block(context):
        return job(*args, **kw)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_open.clear)
