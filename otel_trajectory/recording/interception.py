"""The one hook through which a replay answers for tools and models."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Final

from otel_trajectory.model.span import fresh_id
from otel_trajectory.recording.scope import Scope
from otel_trajectory.recording.wrapping import Form

if TYPE_CHECKING:
    from otel_trajectory.recording.goal import DeclaredGoal

LIVE: Final = object()
"""An interceptor's answer for a tool call that is to run for real."""


@dataclass(frozen=True, slots=True)
class ToolInvocation:
    name: str
    arguments: dict[str, Any]
    """By parameter name, as plain JSON values, unredacted, without what is ignored or injected."""
    function: Callable[..., Any]
    form: Form
    irreversible: bool
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


class Interceptor:
    """While one is set in `interceptor`, it is asked first, and runs are replays under new ids."""

    fallback_interceptor: ClassVar[Interceptor | None] = None
    """Asked about the tool calls that have no interceptor, as their thread may have lost it."""

    def __init__(self, replay_of: str) -> None:
        self.replay_of = replay_of
        self.run_ids: list[str] = []
        """The ids given out so far, in order."""
        self._renamed: dict[str, str] = {}

    def tool(self, call: ToolInvocation) -> Any:
        """The call's result, or `LIVE`. What it raises is recorded and raised as the tool's own error.

        For a generator the result is an iterable of its items. For an `async` tool it may be awaitable.
        """
        return LIVE

    def model(self, model: str, messages: Any) -> Mapping[str, Any] | None:
        """Keywords for `ModelCall.record`, which the caller finds in `replayed`, or `None` to go live."""
        return None

    def opening(self, goal: DeclaredGoal) -> None:
        """A run with this goal is about to be placed."""

    def run_id_for(self, asked: str | None) -> str:
        """A fresh id, and the same again for the same `asked`, so a resume joins its own pause."""
        if asked not in self._renamed:
            self.run_ids.append(fresh := fresh_id(16))
            self._renamed |= {fresh: fresh, asked or fresh: fresh}
            return fresh
        return self._renamed[asked]


interceptor: ContextVar[Interceptor | None] = ContextVar("interceptor", default=None)


def current_interceptor(scope: Scope | None) -> Interceptor | None:
    """The variable's, or else the run's, for threads that were given OpenTelemetry's context alone."""
    return interceptor.get() or (scope.attempt.interceptor if scope and scope.attempt else None)
