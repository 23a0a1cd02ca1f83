"""Takes the current run along into the threads, greenlets and pool jobs that are started inside it."""

from __future__ import annotations

import contextvars
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from typing import Any

from msgspec.structs import asdict
from opentelemetry.context import Context, attach, get_current

from otel_trajectory.errors import ErrorBoundary
from otel_trajectory.host import process
from otel_trajectory.host.generator_context import ContextBlock
from otel_trajectory.host.threads import Job, bind_greenlets, bind_pools, bind_threads
from otel_trajectory.recording.runtime.recorder import Recorder, recorders
from otel_trajectory.recording.scope import Scope, current_scope

_boundary = ErrorBoundary("recording in a pool's worker")


def follow_runs(install: Job, *, is_opening: bool = False) -> None:
    """Patch the ways in which work is handed on, once. A worker that is spawned calls `install`.

    A process that has no `multiprocessing` is no pool's worker, so its pools can wait until a run opens.
    """
    bind_threads(_for_new_thread, _for_pool_thread, _outside_runs)
    if is_opening or "multiprocessing" in sys.modules:
        _patch_pools_once(install)
    if "gevent" in sys.modules:
        bind_greenlets(_for_greenlet)


@cache
def _patch_pools_once(install: Job) -> None:
    bind_pools(_for_pool_thread, partial(_for_process, install), _outside_runs)


class _LapsingContext(Context):
    """The context of a thread that was started inside a run, and that may go on to serve others.

    Once the run has stopped, it is empty for good in a daemon, and in any thread while another run is open.
    """

    def __init__(self, scope: Scope, is_daemon: bool) -> None:
        super().__init__(get_current().copy())
        self._scope: Scope | None = scope
        self._is_daemon = is_daemon

    def get(self, key: str, default: Any = None, /) -> Any:
        return default if self._has_lapsed() else dict.get(self, key, default)

    def copy(self) -> dict[str, object]:
        return {} if self._has_lapsed() else dict.copy(self)

    def _has_lapsed(self) -> bool:
        scope = self._scope
        has_stopped = scope is not None and not scope.takes_sub_runs
        if has_stopped and (self._is_daemon or recorders.current.has_open_attempts):
            self._scope = None
        return self._scope is None


def _for_new_thread(job: Job, is_daemon: bool) -> Job | None:
    _watch_for_sigterm()
    if (scope := current_scope()) is None:
        return None
    context = _LapsingContext(scope, is_daemon)

    def in_run() -> Any:
        attach(context)
        return job()

    return in_run


def _for_greenlet() -> contextvars.Context | None:
    if (scope := current_scope()) is None:
        return None
    variables = contextvars.Context()
    variables.run(attach, _LapsingContext(scope, is_daemon=False))
    return variables


def _for_pool_thread(job: Job) -> Job | None:
    _watch_for_sigterm()
    if current_scope() is None:
        return None
    context = Context(get_current().copy())

    def in_run(*args: Any, **kwargs: Any) -> Any:
        with ContextBlock(context):
            return job(*args, **kwargs)

    return in_run


def _for_process(install: Job, job: Job) -> Job | None:
    scope = current_scope()
    if scope is None or scope.interceptor is not None:  # a replay has its own way with other processes
        return None
    from otel_trajectory.recording.propagation import inject  # it loads the fold, which `install` does not

    return _ProcessJob(job, inject(), install, _settings_for_workers(recorders.current))


def _outside_runs(submit: Callable[[], Any]) -> Any:
    """A worker that a pool starts for a job outlives the run, so it must inherit nothing of it."""
    attach(Context())
    return submit()


def _watch_for_sigterm() -> None:
    """A server that runs requests on threads calls nothing else of ours on the one that may set a handler."""
    if recorders.active is not None and recorders.active.has_store:
        process.chain_sigterm(recorders.on_handled_sigterm)


@dataclass(frozen=True)
class _ProcessJob:
    """A job that is unpickled inside its run, in a worker that records as its parent does."""

    job: Job
    carrier: dict[str, str]
    install: Job
    settings: bytes | None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.job(*args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return _in_worker, (self.job, self.carrier, self.install, self.settings)


@lru_cache(maxsize=1)
def _settings_for_workers(recorder: Recorder) -> bytes | None:
    """`None` if one of them, such as a detector, cannot be pickled: a worker must not redact less."""
    with suppress(pickle.PicklingError, AttributeError, TypeError):
        return pickle.dumps(asdict(recorder.settings) | {"exporters": ()}) if recorder.has_store else None
    return None


def _in_worker(job: Job, carrier: dict[str, str], install: Job, settings: bytes | None) -> Job:
    from otel_trajectory.recording.propagation import bind_to_carrier  # as above

    if settings is not None and recorders.active is None:  # it was spawned, and not forked
        with _boundary:
            install(**pickle.loads(settings))
    return bind_to_carrier(job, carrier)
