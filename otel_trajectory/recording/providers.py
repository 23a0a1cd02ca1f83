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

    @property
    def once_name(self) -> str:
        return f"{self.global_name}_SET_ONCE"


def stand_in(signal: Signal, make: Callable[[], Any], join: Callable[[Any], object]) -> None:
    """Make a provider of ours the global one until the application sets its own, and `join` each in turn."""
    api = signal.get_provider.__globals__
    once = api[signal.once_name]
    if not isinstance(once, _StandIn) or once.has_handed_over:
        once = _StandIn(signal, make(), join)
    join(once.provider)
    api[signal.once_name], api[signal.global_name] = once, once.provider


def step_aside(signal: Signal) -> None:
    """Leave the global provider unset again, unless the application has begun to rely on ours."""
    api = signal.get_provider.__globals__
    once = api[signal.once_name]
    if isinstance(once, _StandIn) and api[signal.global_name] is once.provider and not once.processors:
        api[signal.global_name] = None


class _StandIn(Once):
    """Takes the place of the API's own `Once`, to learn when the application sets a provider.

    Tracers and loggers given out until then, and the processors that the application added, move to that.
    """

    def __init__(self, signal: Signal, provider: Any, join: Callable[[Any], object]) -> None:
        super().__init__()
        self.provider, self._signal, self._join = provider, signal, join
        self.processors: list[Any] = []
        self.has_handed_over = False
        self._emitters: weakref.WeakKeyDictionary[Any, Callable[[Any], Any]] = weakref.WeakKeyDictionary()
        join(provider)  # before `processors` is kept, as ours are not the application's
        self._get_emitter = getattr(provider, signal.get_emitter)
        self._add_processor = getattr(provider, signal.add_processor)
        setattr(provider, signal.get_emitter, self._get_and_remember)
        setattr(provider, signal.add_processor, self._add_and_remember)

    def do_once(self, func: Callable[[], None]) -> bool:
        if is_first := super().do_once(func):
            self.has_handed_over = True
            with _boundary:
                self._hand_over(self._signal.get_provider())
        return is_first

    def _get_and_remember(self, *args: Any, **kwargs: Any) -> Any:
        emitter, name = self._get_emitter(*args, **kwargs), self._signal.get_emitter
        self._emitters[emitter] = lambda successor: getattr(successor, name)(*args, **kwargs)
        return emitter

    def _add_and_remember(self, processor: Any) -> None:
        self._add_processor(processor)
        self.processors.append(processor)

    def _hand_over(self, successor: Any) -> None:
        if successor is self.provider:
            return
        signal = self._signal
        for processor in self.processors:
            getattr(successor, signal.add_processor)(processor)
        for emitter, remake in list(self._emitters.items()):
            setattr(emitter, signal.emit, getattr(remake(successor), signal.emit))
        for name in (signal.get_emitter, signal.add_processor):
            setattr(self.provider, name, getattr(successor, name, None))
        self._join(successor)
