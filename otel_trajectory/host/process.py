"""Hooks into the host process: fork, exit, SIGTERM, the environment and the making of `logging` records."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import atexit
import functools
import logging
import os
import signal
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from subprocess import Popen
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


def is_pool_worker() -> bool:
    """Whether this is a daemonic process of `multiprocessing`, which its parent ends without warning."""
    processes = sys.modules.get("multiprocessing.process")
    return processes is not None and bool(processes.current_process().daemon)


def catch_sigterm(save: Callable[[], object], announce: Callable[[], object]) -> None:
    """Call `save` before SIGTERM ends the process, or `announce` before the application's own handler.

    By default SIGTERM runs no exit hook. This does nothing off the main thread.
    """
    if (handler := _sigterm_handler()) != signal.SIG_DFL:
        if callable(handler) and not isinstance(handler, _SigtermHandler | _ChainedHandler):
            _handle_sigterm(_ChainedHandler(announce, handler, is_kept=False))
    elif os.getpid() != 1:  # the kernel spares process 1 the default action, which a handler would change
        _handle_sigterm(_SigtermHandler(save))


def chain_sigterm(announce: Callable[[], object]) -> None:
    """From now on call `announce` before the application's handler, if it has one. For the main thread."""
    handler = _sigterm_handler()
    if isinstance(handler, _ChainedHandler):
        handler.is_kept = True
    elif callable(handler) and not isinstance(handler, _SigtermHandler):
        _handle_sigterm(_ChainedHandler(announce, handler, is_kept=True))


def release_sigterm() -> None:
    """Undo `catch_sigterm`, unless the application has set a handler since."""
    handler = _sigterm_handler()
    if isinstance(handler, _SigtermHandler):
        _handle_sigterm(_signal.SIG_DFL)
    elif isinstance(handler, _ChainedHandler) and not handler.is_kept:
        _handle_sigterm(handler.replaced)


def _sigterm_handler() -> Any:
    # Every run comes here, and `signal`'s own functions raise and catch an error for each handler they see.
    return _signal.getsignal(signal.SIGTERM)


def _handle_sigterm(handler: Any) -> None:
    with suppress(ValueError):  # not the main thread, of which `threading` is no judge under gevent
        _signal.signal(signal.SIGTERM, handler)


on_fork(after_in_child=release_sigterm)


@dataclass(frozen=True)
class _SigtermHandler:
    save: Callable[[], object]

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if not isinstance(_sigterm_handler(), _SigtermHandler):
            return  # the application's handler has called the one that it replaced, and means to carry on
        try:
            self.save()
        finally:
            release_sigterm()
            os.kill(os.getpid(), number)


@dataclass
class _ChainedHandler:
    announce: Callable[[], object]
    replaced: Callable[[int, FrameType | None], object]
    is_kept: bool

    def __call__(self, number: int, frame: FrameType | None) -> None:
        try:
            self.announce()
        finally:
            self.replaced(number, frame)


class EnvironmentCarrier(dict[str, str], os._Environ):  # type: ignore[misc, type-arg]
    """Headers that become variables in `os.environ | carrier`. In every other way it is a `dict`.

    Headers need lower-case names and variables upper-case ones, and a request must not have both. Python asks
    the right operand of `|` first only if its class derives from the left one's.
    """

    def __ror__(self, other: Any) -> Any:
        return _with_variables(other, self) if other is os.environ else super().__ror__(other)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


@functools.cache
def pass_carriers_to_subprocesses() -> None:
    """Have `Popen` add the variables for a carrier that was merged into its `env` in any other way."""
    start = Popen.__init__

    @functools.wraps(start)
    def with_variables(*args: Any, **kwargs: Any) -> None:
        if isinstance(env := kwargs.get("env"), Mapping) and "traceparent" in env:
            headers = {name: env[name] for name in ("traceparent", "tracestate", "baggage") if name in env}
            kwargs["env"] = _with_variables(env, headers)
        start(*args, **kwargs)

    Popen.__init__ = with_variables  # type: ignore[method-assign]


def _with_variables(environment: Mapping[str, str], headers: Mapping[str, str]) -> dict[str, str]:
    # The vendors' state of an inherited trace must not go with ours.
    kept = {name: value for name, value in environment.items() if name != "TRACESTATE" or not headers}
    return kept | {name.upper().replace("-", "_"): value for name, value in headers.items()}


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
