"""The recorder's two hooks, which replays and `testing.capture` are built on.

An `Interceptor` answers for the tools and models of the code that runs under it. An `Observer` watches the
whole process.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Final, Literal

from otel_trajectory.model.record import Message
from otel_trajectory.model.span import Batch, fresh_id

FunctionForm = Literal["sync", "async", "generator", "async_generator"]

LIVE: Final = object()
"""An interceptor's answer for a tool call that is to run for real."""


@dataclass(frozen=True, slots=True)
class ToolInvocation:
    """A call of a wrapped tool that is about to run."""

    name: str
    arguments: dict[str, Any]
    """By parameter name, as plain JSON values, unredacted, without what is ignored or injected."""
    function: Callable[..., Any]
    form: FunctionForm
    irreversible: bool


@dataclass(frozen=True, slots=True, eq=False)
class ModelInvocation:
    """A `model_call` that is about to begin, with its arguments as they were given."""

    model: str
    system_prompt: str | None
    messages: object
    tools: Iterable[Any]
    parameters: Mapping[str, Any] | None = None


class Interceptor(ABC):
    """While one is set in `active_interceptor`, it is asked first, and runs are replays under new ids."""

    def __init__(self, replay_of: str) -> None:
        self.replay_of = replay_of
        self.run_ids: list[str] = []
        """The ids given out so far, in order."""
        self._renamed: dict[str, str] = {}

    @abstractmethod
    def tool(self, call: ToolInvocation) -> Any:
        """The call's result, or `LIVE`. What it raises is recorded and raised as the tool's own error.

        For a generator the result is an iterable of its items. For an `async` tool it may be awaitable.
        """

    @abstractmethod
    def begin_model_call(self, call: ModelInvocation) -> Mapping[str, Any] | None:
        """Keywords for `ModelCall.record`, which the caller finds in `replayed`, or `None` to go live."""

    def end_model_call(self, reply: Message | None, error: BaseException | None) -> None:
        """Called when the block of a call that began has been left. What it raises reaches the caller."""
        return

    def before_run(self, task: object, agent: str | None) -> None:
        """Called before a run is given its ids."""
        return

    def run_id_for(self, asked: str | None) -> str:
        """A fresh id, and the same again for the same `asked`, so a resume joins its own pause."""
        if asked not in self._renamed:
            self.run_ids.append(fresh := fresh_id(16))
            self._renamed |= {fresh: fresh, asked or fresh: fresh}
            return fresh
        return self._renamed[asked]


active_interceptor: ContextVar[Interceptor | None] = ContextVar("interceptor", default=None)


class Observer:
    """Watches every recorder of the process. Add one with `install.observing`."""

    def on_batch(self, batch: Batch) -> None:
        """Called with the spans and logs that have ended, before redaction, on any thread."""

    def veto(self, call: ToolInvocation) -> Exception | None:
        """The error to raise in place of a tool call that has no interceptor, or `None` to let it run."""
        return None

    def after_fork(self) -> None:
        """Called in a forked child."""
