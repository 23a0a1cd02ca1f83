"""Why a replay does not start, or does not go on."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from otel_trajectory.errors import TrajectoryError
from otel_trajectory.model.trajectory import DelegationStep, ToolStep, Trajectory
from otel_trajectory.recording.toolbox import is_wrapped

# Frameworks offer these to the model as tools, and no function of the user's stands behind them.
_FRAMEWORKS_OWN = ("transfer_to_", "transfer_back_to_", "final_result")
_LOSSES = ("no_content", "content_shed", "dropped_attributes")

HOW_TO_WRAP = (
    "Put @trajectory.tool on the function, below the framework's own decorator, and import it before the "
    "replay starts."
)


class ReplayRefused(TrajectoryError):
    """The recording cannot be replayed, or not safely. The agent was not started."""


class ReplayStopped(TrajectoryError):
    """The agent did something that the recording has no answer for."""


class NotRecorded(TrajectoryError):
    """What a call with no recording raises under `on_miss="error"`. The replay goes on."""


class Halt(BaseException):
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


def require_replayable(recorded: Trajectory, live: Collection[str]) -> None:
    if reason := lost_content(recorded):
        raise ReplayRefused(f"Run {recorded.run_id} cannot be replayed: {reason}.")
    unwrapped = sorted({name for name in tool_names(recorded) if name not in live and not is_wrapped(name)})
    if unwrapped:
        raise ReplayRefused(
            f"Run {recorded.run_id} has tools that a replay cannot intercept, so they would run for real: "
            f"{', '.join(unwrapped)}. {HOW_TO_WRAP} Or let them run, with live={unwrapped!r}."
        )


def runs_in(recorded: Trajectory) -> list[Trajectory]:
    """The run and all its sub-runs."""
    return [recorded, *(step.run for step in recorded.walk() if isinstance(step, DelegationStep))]


def tool_names(recorded: Trajectory) -> Iterator[str]:
    """The tools that ran, and those that were only offered, since a changed agent may call them."""
    for run in runs_in(recorded):
        offered = {tool.name for tool in run.goal.tools}
        agents = {step.action.name for step in run.steps if isinstance(step, DelegationStep) and step.action}
        names = offered - agents
        for step in run.steps:
            if isinstance(step, ToolStep) and step.status != "not_run":
                was_made_up = step.status == "failed" and offered and step.action.name not in offered
                if not was_made_up:
                    names.add(step.action.name)
        yield from (name for name in names if not name.startswith(_FRAMEWORKS_OWN))
