"""A global provider of our own that gives way when the application sets one later.

OpenTelemetry lets the global provider be set once. Using that up would cost the application its exporters,
and waiting would lose the spans of one that sets none. So this reaches into the API's module to stand in.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from opentelemetry.util._once import Once

from otel_trajectory.errors import Boundary

_boundary = Boundary("joining the application's provider")


@dataclass(frozen=True)
class Signal:
    """The names by which traces and logs differ."""

    get_provider: Callable[[], Any]
    global_name: str
    get_emitter: str
    emit: str
    add_processor: str


def stand_in(signal: Signal, provider: Any, join: Callable[[Any], object]) -> None:
    """Make `provider` the global one until the application sets its own, and then `join` that.

    Tracers and loggers given out meanwhile, and processors added from now on, move to the new provider.
    """
    api = signal.get_provider.__globals__
    get_emitter, add_processor = (
        getattr(provider, signal.get_emitter),
        getattr(provider, signal.add_processor),
    )
    emitters: weakref.WeakKeyDictionary[Any, Callable[[Any], Any]] = weakref.WeakKeyDictionary()
    processors = []

    def get_and_remember(*args: Any, **kwargs: Any) -> Any:
        emitter = get_emitter(*args, **kwargs)
        emitters[emitter] = lambda successor: getattr(successor, signal.get_emitter)(*args, **kwargs)
        return emitter

    def add_and_remember(processor: Any) -> None:
        add_processor(processor)
        processors.append(processor)

    def hand_over() -> None:
        successor = signal.get_provider()
        if successor is provider:
            return
        for processor in processors:
            getattr(successor, signal.add_processor)(processor)
        for emitter, remake in list(emitters.items()):
            setattr(emitter, signal.emit, getattr(remake(successor), signal.emit))
        for name in (signal.get_emitter, signal.add_processor):
            setattr(provider, name, getattr(successor, name, None))
        join(successor)

    setattr(provider, signal.get_emitter, get_and_remember)
    setattr(provider, signal.add_processor, add_and_remember)
    api[f"{signal.global_name}_SET_ONCE"] = _WatchedOnce(hand_over)
    api[signal.global_name] = provider


class _WatchedOnce(Once):
    def __init__(self, afterwards: Callable[[], None]) -> None:
        super().__init__()
        self._afterwards = afterwards

    def do_once(self, func: Callable[[], None]) -> bool:
        if is_first := super().do_once(func):
            with _boundary:
                self._afterwards()
        return is_first
