"""The observers that replays and tests put on the process: one captures its spans, and one guards its tools.

While a replay is open, the threads that it starts and the jobs that it submits are handed its interceptor.
A tool call that still arrives with neither an interceptor nor a run may be anybody's, and is refused.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any

from msgspec.structs import replace
from opentelemetry.context import Context, get_current

from otel_trajectory.host.generator_context import ContextBlock
from otel_trajectory.host.threads import Job, binding_jobs
from otel_trajectory.ingest.pipeline import fold_batch
from otel_trajectory.model.span import Batch, Log, Span
from otel_trajectory.model.trajectory import Trajectory
from otel_trajectory.recording.attempt import attempt_of
from otel_trajectory.recording.install import observing
from otel_trajectory.recording.interception import Interceptor, Observer, ToolInvocation, active_interceptor
from otel_trajectory.recording.runtime.recorder import Recorder, recorders
from otel_trajectory.recording.scope import current_interceptor, current_scope
from otel_trajectory.replaying.interceptor import ReplayInterceptor
from otel_trajectory.replaying.safety import ReplayStopped

_interceptors: ContextVar[tuple[Interceptor, ...]] = ContextVar("replays", default=())


class SpanCapture(Observer):
    """Keeps in memory the spans and logs that `wants` accepts, whether or not there is a store."""

    def __init__(self, wants: Callable[[Span | Log], bool] = lambda item: True) -> None:
        self._wants = wants
        self._captured = Batch([], [])
        self._recorder: Recorder | None = None

    @contextmanager
    def capturing(self) -> Iterator[None]:
        with observing(self):
            try:
                yield
            finally:  # keep to the present key and settings, whatever is installed later
                self._recorder = recorders.current

    def on_batch(self, batch: Batch) -> None:
        self._captured.spans.extend(filter(self._wants, batch.spans))
        self._captured.logs.extend(filter(self._wants, batch.logs))

    def runs(self) -> list[Trajectory]:
        """The runs captured so far, oldest first, redacted as the store would hold them."""
        recorders.read_pending()
        recorder = self._recorder or recorders.current
        settings = replace(recorder.settings, key=recorder.key and recorder.key.decode())
        return fold_batch(Batch(list(self._captured.spans), list(self._captured.logs)), settings)


@contextmanager
def intercepting(replay: ReplayInterceptor) -> Iterator[None]:
    """Put the block and the work that it starts under `replay`, and refuse calls that may have escaped it."""
    with (
        recorders.observed_by(_StrayCallGuard(replay)),
        binding_jobs(_for_thread, _for_process, outside_replays),
        _intercepted_by(replay),
    ):
        yield


class _StrayCallGuard(Observer):
    """Stops a replay when a tool is called, with no interceptor, by code that could be the replay's."""

    def __init__(self, replay: ReplayInterceptor) -> None:
        self._replay: ReplayInterceptor | None = replay
        self._earlier_runs = recorders.current.open_attempts()

    def veto(self, call: ToolInvocation) -> Exception | None:
        if self._replay is None:
            return None
        if (scope := current_scope()) is not None:
            # A worker that opens a run for the replayed task looks like a real run, and must not pay twice.
            attempt = attempt_of(scope)
            if attempt is None or not call.irreversible or attempt.top in self._earlier_runs:
                return None
            if not self._replay.has_task(attempt.top.goal.task):
                return None
        return self._replay.stop(
            f"{call.name} was not run: it was called while a replay was open, by code that could be the "
            "replay's or a real run's. Pass the replay's work through trajectory.carry(), and put real work "
            "in a trajectory.run()."
        )

    def after_fork(self) -> None:
        """A pool's worker outlives the replay during which it was forked."""
        self._replay = None


class _WorkerProcessGuard(Observer):
    def veto(self, call: ToolInvocation) -> Exception:
        return ReplayStopped(f"{call.name} was not run: a replay cannot answer in another process.")


@contextmanager
def _intercepted_by(interceptor: Interceptor) -> Iterator[None]:
    """Blocks may be left in any order, as those of two generators are, and from another task."""
    _set_interceptors(*_interceptors.get(), interceptor)
    try:
        yield
    finally:
        entered = list(_interceptors.get())
        with suppress(ValueError):  # this task never had it
            entered.remove(interceptor)
            _set_interceptors(*entered)


def _set_interceptors(*entered: Interceptor) -> None:
    _interceptors.set(entered)
    active_interceptor.set(entered[-1] if entered else None)


def _for_thread(job: Job) -> Job | None:
    if (interceptor := current_interceptor(current_scope())) is None:
        return None
    context = Context(get_current().copy())

    def intercepted(*args: Any, **kwargs: Any) -> Any:
        with _intercepted_by(interceptor), ContextBlock(context):
            return job(*args, **kwargs)

    return intercepted


def _for_process(job: Job) -> Job | None:
    return None if current_interceptor(current_scope()) is None else partial(_run_without_tools, job)


def _run_without_tools(job: Job, /, *args: Any, **kwargs: Any) -> Any:
    """Guard the whole worker, as the job may start threads or bring a context of its own."""
    with recorders.observed_by(_WorkerProcessGuard()):
        return job(*args, **kwargs)


def outside_replays(submit: Callable[[], Any]) -> Any:
    """A worker that a pool starts for a job outlives the replay, so it must inherit nothing of it."""
    _set_interceptors()
    with ContextBlock(Context()):
        return submit()
