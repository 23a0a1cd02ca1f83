"""The errors of a replay, and the content that a recording must have for one."""

from __future__ import annotations

from typing import Any

from otel_trajectory.errors import TrajectoryError
from otel_trajectory.model.trajectory import ToolStep, Trajectory

_LOSSES = ("no_content", "content_shed", "dropped_attributes")


class ReplayRefused(TrajectoryError):
    """The recording cannot be replayed, or not safely. The agent was not started."""


class ReplayStopped(TrajectoryError):
    """The agent did something that the recording has no answer for."""


class CallNotRecorded(ReplayStopped):
    """The agent made a tool call that is not in the recording. `arguments` are redacted."""

    def __init__(self, description: str, tool: str, arguments: Any) -> None:
        super().__init__(
            f'{description} To go on without it, give replay() on_miss="error", a stub as on_miss, '
            f"or live=[{tool!r}]."
        )
        self.description, self.tool, self.arguments = description, tool, arguments


class ReplayStale(ReplayStopped):
    """A model was sent something that no recorded reply answers."""


class NotRecorded(TrajectoryError):
    """Raised by a call with no recording under `on_miss="error"`. The replay goes on."""


class AgentHalt(BaseException):
    """Ends an agent that swallowed `ReplayStopped` and went on. It does not leave the replay's block."""


def lost_content(recorded: Trajectory) -> str | None:
    """Why the recording lacks what a replay would answer with, if it does."""
    if recorded.sampled_out:
        return "it was sampled out, so its content is gone"
    blank = {
        step.id
        for step in recorded.walk()
        if isinstance(step, ToolStep) and step.status == "ok" and step.observation is None
    }
    for gap in recorded.gaps:
        if gap.kind in _LOSSES and (recorded.goal.task is None or not blank.isdisjoint(gap.steps)):
            return f"its content was not recorded ({gap.message.rstrip('.')})"
    return None


def require_content(recorded: Trajectory) -> None:
    if reason := lost_content(recorded):
        raise ReplayRefused(f"Run {recorded.run_id} cannot be replayed: {reason}.")
