"""The errors of a replay, and the tests that a recording must pass before one starts."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from fnmatch import fnmatchcase

from otel_trajectory.dialects.frameworks.registry import described_answer_tools, is_builtin_tool
from otel_trajectory.errors import TrajectoryError
from otel_trajectory.model.json_values import parsed
from otel_trajectory.model.trajectory import CallStep, DelegationStep, ToolStep, Trajectory
from otel_trajectory.recording.tool_spec import is_wrapped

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


def require_wrapped(
    recorded: Trajectory, entered: Collection[str], *, live: Collection[str], ignored: Collection[str]
) -> None:
    """Raise `ReplayRefused` if one of the run's tools would run for real.

    A sub-agent inside a wrapped tool does not start unless that is entered, so its tools need no wrapping.
    """
    names = set(tool_names(recorded, lambda name: name in entered or not is_wrapped(name)))
    unwrapped = sorted(n for n in names if not (is_wrapped(n) or n in live or is_among(n, ignored)))
    if unwrapped:
        raise ReplayRefused(
            f"Run {recorded.run_id} has tools that a replay cannot intercept, so they would run for real: "
            f"{', '.join(unwrapped)}. {HOW_TO_WRAP} Name them in `ignore` if they are the framework's own "
            "or the agent no longer has them, or in `live` to let them run."
        )


def is_among(name: str, patterns: Collection[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def tool_names(run: Trajectory, enters: Callable[[str], bool] = lambda name: True) -> Iterator[str]:
    """The user's tools that ran, and those that were only offered, since a changed agent may call them.

    A framework's built-in tools are left out, as are those that the run shows to hand off or delegate.
    `enters` says whether to count what happened inside the calls of a tool with that name.
    """
    offered = {tool.name for tool in run.goal.tools}
    ran: set[str] = set()
    failed: set[str] = set()
    delegating: set[str] = set()
    not_entered: set[str | None] = set()  # span ids
    for step in run.steps:
        if not isinstance(step, CallStep):
            continue
        is_hidden = step.within is not None and step.within in not_entered
        is_entered = not is_hidden and (step.action is None or enters(step.action.name))
        if not is_entered:
            not_entered.add(step.span_id)
        if isinstance(step, DelegationStep):
            delegating.add(step.action.name if step.action else "")
            if is_entered:
                yield from tool_names(step.run, enters)
        elif step.status != "not_run" and not is_hidden:
            (failed if step.status == "failed" else ran).add(step.action.name)
    builtin = {t.name for t in run.goal.tools if is_builtin_tool(t.name, t.description, t.parameters)}
    builtin |= described_answer_tools(offered) - _run_as_functions(run)
    # Where the offered tools are known, a failed call of any other is a name that the model made up.
    yield from (ran | ((offered or failed) - delegating)) - builtin


def _run_as_functions(run: Trajectory) -> set[str]:
    """The tools that were surely functions. A rejected structured answer is a call too, but has no span."""
    answered_in_text = run.answer is not None and parsed(run.answer) is run.answer
    calls = (step for step in run.steps if isinstance(step, ToolStep) and step.status != "not_run")
    return {call.action.name for call in calls if call.span_id or answered_in_text}
