"""How a process leaves: by exit, by SIGTERM, or by a fork that takes none of our threads along."""

from __future__ import annotations

import atexit
import functools
import os
import signal
import sys
import threading
from concurrent.futures import wait
from contextlib import suppress
from types import FrameType
from typing import TYPE_CHECKING

from otel_trajectory.model.record import Stop
from otel_trajectory.recording.runtime import waiting
from otel_trajectory.recording.runtime.recorder import Recorder

if TYPE_CHECKING:
    from otel_trajectory.recording.attempt import ActiveAttempt


def watch() -> None:
    """Called in each process when it starts our threads."""
    _register_once()
    # A `multiprocessing` worker runs these finalizers but no exit hooks, and starts with none registered.
    if (multiprocessing := sys.modules.get("multiprocessing.util")) is not None:
        multiprocessing.Finalize(None, _at_exit, exitpriority=-100)


def opened(attempt: ActiveAttempt) -> None:
    attempt.recorder.open[id(attempt)] = attempt
    # Only while a run is open, and only in place of the default. The kernel spares process 1 that default.
    if _is_main_thread() and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL and os.getpid() != 1:
        with suppress(ValueError):  # not the main interpreter
            signal.signal(signal.SIGTERM, _on_sigterm)


def closed(attempt: ActiveAttempt) -> None:
    attempt.recorder.open.pop(id(attempt), None)
    if not attempt.recorder.open and _is_main_thread():
        _restore_sigterm()


@functools.cache
def _register_once() -> None:
    atexit.register(_at_exit)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_after_fork)


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def _restore_sigterm() -> None:
    if signal.getsignal(signal.SIGTERM) is _on_sigterm:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _interrupt_open_runs(cause: str) -> None:
    for recorder in list(Recorder.living):
        for attempt in reversed(recorder.open_attempts()):
            attempt.stop_now(Stop("interrupted", cause))


def _at_exit() -> None:
    _interrupt_open_runs("exit")
    for recorder in list(Recorder.living):
        recorder.close()


def _on_sigterm(number: int, frame: FrameType | None) -> None:
    if signal.getsignal(number) is not _on_sigterm:
        return  # the application's handler has called the one that it replaced, and means to carry on

    def save() -> None:
        _interrupt_open_runs("sigterm")
        for recorder in list(Recorder.living):
            recorder.flush(waiting.MAX_WAIT_SECONDS)

    try:
        # On another thread, since the code that the signal interrupted may hold a lock that this needs.
        wait([waiting.in_background(save)], waiting.MAX_WAIT_SECONDS)
    finally:
        _restore_sigterm()
        os.kill(os.getpid(), number)


def _after_fork() -> None:
    _restore_sigterm()
    for recorder in list(Recorder.living):
        recorder.forget_parent()
