"""`replay`: run an agent against the observations of a recorded run."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import AsyncExitStack, ExitStack, contextmanager
from types import TracebackType
from typing import Any, Self

from otel_trajectory import semconv
from otel_trajectory.errors import TrajectoryError
from otel_trajectory.model.trajectory import ToolStep, Trajectory
from otel_trajectory.recording.run import Run
from otel_trajectory.recording.runtime.recorder import active_recorder
from otel_trajectory.recording.tool_spec import definition_of
from otel_trajectory.replaying.answers import overrides_by_step
from otel_trajectory.replaying.capture import listening
from otel_trajectory.replaying.implicit_run import ImplicitRun, goal_of, place_implicit_run
from otel_trajectory.replaying.player import Choices, OnMiss, Player
from otel_trajectory.replaying.safety import (
    HOW_TO_WRAP,
    ReplayRefused,
    require_content,
    require_wrapped,
    tool_names,
)
from otel_trajectory.replaying.threads import guarding, intercepted_by


def replay(
    recorded: Trajectory,
    *,
    on_miss: OnMiss = "stop",
    live: Iterable[Any] | str = (),
    enter: Iterable[Any] | str = (),
    ignore: Iterable[str] | str = (),
    override: Mapping[Any, Any] | None = None,
    model_replies: bool = False,
) -> Replay:
    """A block, for `with` or `async with`, in which wrapped tools answer from `recorded` and do not run.

    A call that is not in the recording runs for real if its tool is in `live`, where a pattern such as `*`
    never covers an irreversible tool. Otherwise `on_miss` decides: "stop" raises `ReplayStopped` from the
    call and from the block, "error" fails only the call, and a function of the name and arguments answers.

    The tools in `enter` always run, so that a sub-agent inside one is replayed too. `override` maps a step's
    number, or a tool's name, to another result or an exception. With `model_replies`, each `model_call`
    finds the recorded reply in `replayed`.

    Entering raises `ReplayRefused` if the recording lacks content, or has a tool that is not wrapped and not
    in `ignore`, which is for tools that the agent no longer has, or wraps only once it has started.
    """
    if not isinstance(recorded, Trajectory):
        raise ReplayRefused(f"replay needs a Trajectory, as from store.get(), not {type(recorded).__name__}.")
    if not callable(on_miss) and on_miss not in ("stop", "error"):
        raise ReplayRefused(f'on_miss is "stop", "error" or a function, not {on_miss!r}.')
    overrides = overrides_by_step(recorded, override or {})
    choices = Choices(on_miss, _names(live), _names(enter), _names(ignore), overrides, model_replies)
    return Replay(recorded, choices)


def _names(tools: Any) -> frozenset[str]:
    several = tools if isinstance(tools, Iterable) and not isinstance(tools, str) else [tools]
    return frozenset(tool if isinstance(tool, str) else definition_of(tool)["name"] for tool in several)


class Replay:
    """One replay. It is a run of its own, which is stored if a store is installed."""

    def __init__(self, recorded: Trajectory, choices: Choices) -> None:
        self.recorded = recorded
        self._choices = choices
        self._player: Player | None = None
        self._finished: Trajectory | None = None

    @property
    def trajectory(self) -> Trajectory:
        """What the agent did this time, or inside the block what it has done so far."""
        return self._finished or self._playing.nested_steps.added_to(self._folded())

    @property
    def misses(self) -> list[str]:
        """The tool of each call that the recording had no answer for."""
        return list(self._playing.misses)

    def returned(self, answer: object) -> None:
        """What the agent returned. Text is the answer of one that opens no run and declares none."""
        if isinstance(answer, str):
            self._playing.note_returned(answer)

    def require_safe(self) -> None:
        """Raise `ReplayRefused` now if entering would."""
        choices = self._choices
        require_content(self.recorded)
        require_wrapped(self.recorded, choices.enter, live=choices.live, ignored=choices.ignore)

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.enter_context(stack.enter_context(self._intercepting()))
            stack.enter_context(self._playing.playing())
            self._stack = stack.pop_all()
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._stack.__exit__(kind, error, traceback)

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            await stack.enter_async_context(stack.enter_context(self._intercepting()))
            stack.enter_context(self._playing.playing())
            self._async_stack = stack.pop_all()
        return self

    async def __aexit__(
        self, kind: Any, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        await self._async_stack.__aexit__(kind, error, traceback)

    @property
    def _playing(self) -> Player:
        if self._player is None:
            raise TrajectoryError("The replay has not begun: run the agent inside its `with` block.")
        return self._player

    @contextmanager
    def _intercepting(self) -> Iterator[Run]:
        """Gives the understudy's run, which the caller enters in the plain or the async way."""
        self.require_safe()
        self._player = self._finished = None
        with listening(self._is_ours) as self._listener:
            recorder = active_recorder()
            self._player = player = Player(self.recorded, self._choices, recorder.redactor)
            # Our threads start here, since those that start inside a replay belong to it.
            recorder.queue.read_now()
            try:
                with guarding(player, recorder.open_attempts()), intercepted_by(player):
                    yield Run(goal_of(self.recorded), ImplicitRun, place_implicit_run)
            finally:
                run = self._folded()
                self._notice_unwrapped(run)
                self._finished = player.nested_steps.added_to(run)
                player.raise_if_stopped()

    def _is_ours(self, item: Any) -> bool:
        return self._player is not None and item.attributes.get(semconv.RUN_ID) in self._player.run_ids

    def _folded(self) -> Trajectory:
        player, runs = self._playing, {run.run_id: run for run in self._listener.runs()}
        # An agent may call `attach`, or open a run, and record nothing in it.
        run = next((runs[id_] for id_ in player.run_ids if id_ in runs), None)
        run = run or Trajectory(run_id=player.run_ids[0], replay_of=self.recorded.run_id)
        if not player.has_own_run:  # then what the recorded run's caller declared still holds
            run.goal.system_prompt = run.goal.system_prompt or self.recorded.goal.system_prompt
            run.goal.tools = run.goal.tools or self.recorded.goal.tools
        return run

    def _notice_unwrapped(self, run: Trajectory) -> None:
        """A tool that is new to the agent, or shares a wrapped one's name, shows only in its own spans."""
        done = {
            s.action.name for s in run.walk() if isinstance(s, ToolStep) and s.status == "ok" and s.span_id
        }
        if names := (done & set(tool_names(run))) - self._playing.intercepted - self._choices.live:
            self._playing.stop(f"These tools ran for real: {', '.join(sorted(names))}. {HOW_TO_WRAP}")
