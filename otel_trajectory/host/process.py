"""Hooks into the host process: fork, exit, SIGTERM and the making of `logging` records."""

from __future__ import annotations

import atexit
import functools
import logging
import os
import signal
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from types import FrameType
from typing import Any


def on_fork(**callbacks: Callable[[], object]) -> None:
    """As `os.register_at_fork`, on any platform. A child inherits state but no threads."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**callbacks)


def on_exit(callback: Callable[[], object]) -> None:
    """Call `callback` when this process exits. A forked child must ask again."""
    _register_once(callback)
    # A `multiprocessing` worker runs these finalizers but no exit hooks, and starts with none registered.
    if (multiprocessing := sys.modules.get("multiprocessing.util")) is not None:
        multiprocessing.Finalize(None, callback, exitpriority=-100)


_register_once = functools.cache(atexit.register)


def catch_sigterm(save: Callable[[], object]) -> None:
    """Call `save` before SIGTERM ends the process, which by default it does without any exit hook.

    Does nothing off the main thread, or if the application has a handler.
    """
    # The kernel spares process 1 the default action, so there a handler would change what SIGTERM does.
    if _is_main_thread() and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL and os.getpid() != 1:
        with suppress(ValueError):  # not the main interpreter
            signal.signal(signal.SIGTERM, _SigtermHandler(save))


def release_sigterm() -> None:
    """Undo `catch_sigterm`, unless the application has set a handler since."""
    if _is_main_thread() and isinstance(signal.getsignal(signal.SIGTERM), _SigtermHandler):
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


on_fork(after_in_child=release_sigterm)


@dataclass(frozen=True)
class _SigtermHandler:
    save: Callable[[], object]

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if not isinstance(signal.getsignal(number), _SigtermHandler):
            return  # the application's handler has called the one that it replaced, and means to carry on
        try:
            self.save()
        finally:
            release_sigterm()
            os.kill(os.getpid(), number)


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


@functools.cache
def add_logging_fields(fields: Callable[[], Mapping[str, str]]) -> None:
    """Give each `logging` record the attributes that `fields` returns, unless it has its own.

    This wraps `Logger.makeRecord`, because `logging` raises if a call's `extra` names a field that a record
    factory has set.
    """
    make_record = logging.Logger.makeRecord

    @functools.wraps(make_record)
    def with_fields(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = make_record(*args, **kwargs)
        for name, value in fields().items():
            vars(record).setdefault(name, value)
        return record

    logging.Logger.makeRecord = with_fields  # type: ignore[method-assign]
