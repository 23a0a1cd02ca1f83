"""`replay`: run an agent against the observations of a recorded run."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from types import TracebackType
from typing import Any, Self

from otel_trajectory import semconv
from otel_trajectory.errors import TrajectoryError
from otel_trajectory.model.trajectory import ToolStep, Trajectory
from otel_trajectory.recording.recorder import active_recorder
from otel_trajectory.recording.runs import Run
from otel_trajectory.recording.scope import current_scope
from otel_trajectory.recording.toolbox import definition_of
from otel_trajectory.replaying.answers import overrides_by_step
from otel_trajectory.replaying.listening import listening
from otel_trajectory.replaying.player import Choices, OnMiss, Player
from otel_trajectory.replaying.stops import (
    HOW_TO_WRAP,
    ReplayRefused,
    require_replayable,
    tool_names,
)
from otel_trajectory.replaying.threads import guarding, intercepted_by
from otel_trajectory.replaying.understudy import Understudy, goal_of, place_understudy


def replay(
    recorded: Trajectory,
    *,
    on_miss: OnMiss = "stop",
    live: Iterable[Any] | str = (),
    enter: Iterable[Any] | str = (),
    override: Mapping[Any, Any] | None = None,
    model_replies: bool = False,
) -> Replay:
    """A block, for `with` or `async with`, in which wrapped tools answer from `recorded` and do not run.

    A call that is not in the recording runs for real if its tool is in `live`, where a pattern such as `*`
    never covers an irreversible tool. Otherwise `on_miss` decides: "stop" raises `ReplayStopped` from the
    call and from the block, "error" fails only the call, and a function of the name and arguments answers.

    The tools in `enter` always run, so that a sub-agent inside one is replayed too. `override` maps a step's
    number, or a tool's name, to another result or an exception. With `model_replies`, each `model_call`
    finds the recorded reply in `replayed`. Entering raises `ReplayRefused` if a replay would not be safe.
    """
    if not isinstance(recorded, Trajectory):
        raise ReplayRefused(f"replay needs a Trajectory, as from store.get(), not {type(recorded).__name__}.")
    if not callable(on_miss) and on_miss not in ("stop", "error"):
        raise ReplayRefused(f'on_miss is "stop", "error" or a function, not {on_miss!r}.')
    overrides = overrides_by_step(recorded, override or {})
    return Replay(recorded, Choices(on_miss, _names(live), _names(enter), overrides, model_replies))


def _names(tools: Any) -> frozenset[str]:
    several = tools if isinstance(tools, Iterable) and not isinstance(tools, str) else [tools]
    return frozenset(tool if isinstance(tool, str) else definition_of(tool)["name"] for tool in several)


class Replay:
    """One replay. It is a run of its own, which is stored if a store is installed."""

    def __init__(self, recorded: Trajectory, choices: Choices) -> None:
        self.recorded = recorded
        self._choices = choices
        self._trajectory: Trajectory | None = None

    @property
    def trajectory(self) -> Trajectory:
        """What the agent did this time. It is there once the block has ended, even by an exception."""
        if self._trajectory is None:
            raise TrajectoryError("A replay has its trajectory once its `with` block has ended.")
        return self._trajectory

    @property
    def misses(self) -> list[str]:
        """The tool of each call that the recording had no answer for."""
        return list(self._player.misses)

    def returned(self, answer: object) -> None:
        """What the agent returned. Text is the answer of one that opens no run and declares none."""
        if isinstance(answer, str):
            self._understudy.returned = answer

    def __enter__(self) -> Self:
        require_replayable(self.recorded, self._choices.live)
        with ExitStack() as stack:
            self._listener = stack.enter_context(listening(self._is_ours))
            recorder = active_recorder()
            self._player = player = Player(self.recorded, self._choices, recorder.redactor)
            # Our threads start here, since those that start inside a replay belong to it.
            recorder.intake.read_now()
            stack.enter_context(guarding(player, recorder.open_attempts()))
            stack.enter_context(intercepted_by(player))
            stack.enter_context(Run(goal_of(self.recorded), Understudy, place_understudy))
            scope = current_scope()
            assert scope is not None and isinstance(scope.attempt, Understudy)
            self._understudy = player.understudy = scope.attempt
            self._stack = stack.pop_all()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        player = self._player
        player.is_over = True
        if not player.has_own_run:
            self._understudy.take_part()
        ending = player.stopped or error
        self._stack.__exit__(ending and type(ending), ending, traceback)  # type: ignore[arg-type]
        self._trajectory = self._folded()
        self._notice_unwrapped(self._trajectory)
        player.interiors.add_to(self._trajectory)
        if player.stopped not in (None, error) and not isinstance(error, KeyboardInterrupt):
            raise player.stopped from None

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.__exit__(kind, error, traceback)

    def _is_ours(self, item: Any) -> bool:
        player: Player | None = getattr(self, "_player", None)
        return player is not None and item.attributes.get(semconv.RUN_ID) in player.run_ids

    def _folded(self) -> Trajectory:
        runs = {run.run_id: run for run in self._listener.runs()}
        # An agent may call `attach`, or open a run, and record nothing in it.
        run = next((runs[id_] for id_ in self._player.run_ids if id_ in runs), None)
        run = run or Trajectory(run_id=self._player.run_ids[0], replay_of=self.recorded.run_id)
        if not self._player.has_own_run:  # then what the recorded run's caller declared still holds
            run.goal.system_prompt = run.goal.system_prompt or self.recorded.goal.system_prompt
            run.goal.tools = run.goal.tools or self.recorded.goal.tools
        return run

    def _notice_unwrapped(self, run: Trajectory) -> None:
        """A tool that is new to the agent, or shares a wrapped one's name, shows only in its own spans."""
        done = {
            s.action.name for s in run.walk() if isinstance(s, ToolStep) and s.status == "ok" and s.span_id
        }
        if names := (done & set(tool_names(run))) - self._player.intercepted - self._choices.live:
            self._player.stop(f"These tools ran for real: {', '.join(sorted(names))}. {HOW_TO_WRAP}")
