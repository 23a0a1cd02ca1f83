"""`replay`: run an agent against the observations of a recorded run."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import AsyncExitStack, ExitStack, contextmanager
from types import TracebackType
from typing import Any, Self

from otel_trajectory import semconv
from otel_trajectory.dialects.writer import openai_messages
from otel_trajectory.errors import TrajectoryError
from otel_trajectory.model.trajectory import ToolStep, Trajectory
from otel_trajectory.recording.attempt import ActiveAttempt
from otel_trajectory.recording.propagation import RunPlacement, place
from otel_trajectory.recording.run import Run
from otel_trajectory.recording.runtime.recorder import Recorder, recorders
from otel_trajectory.recording.spans import DeclaredGoal
from otel_trajectory.recording.tool_spec import definition_of
from otel_trajectory.replaying.answers import overrides_by_step
from otel_trajectory.replaying.interceptor import OnMiss, ReplayInterceptor, ReplayOptions
from otel_trajectory.replaying.observers import SpanCapture, intercepting
from otel_trajectory.replaying.safety import (
    HOW_TO_WRAP,
    ReplayRefused,
    require_content,
    require_wrapped,
    tool_names,
)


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
    options = ReplayOptions(on_miss, _names(live), _names(enter), _names(ignore), overrides, model_replies)
    return Replay(recorded, options)


def _names(tools: Any) -> frozenset[str]:
    several = tools if isinstance(tools, Iterable) and not isinstance(tools, str) else [tools]
    return frozenset(tool if isinstance(tool, str) else definition_of(tool)["name"] for tool in several)


class Replay:
    """One replay. It is a run of its own, which is stored if a store is installed."""

    def __init__(self, recorded: Trajectory, options: ReplayOptions) -> None:
        self.recorded = recorded
        self._options = options
        self._interceptor: ReplayInterceptor | None = None
        self._finished: Trajectory | None = None

    @property
    def trajectory(self) -> Trajectory:
        """What the agent did this time, or inside the block what it has done so far."""
        return self._finished or self._started.nested_steps.added_to(self._folded())

    @property
    def misses(self) -> list[str]:
        """The tool of each call that the recording had no answer for."""
        return list(self._started.misses)

    def returned(self, answer: object) -> None:
        """Pass on what the agent returned. Text is the answer of one that opens no run and declares none."""
        if isinstance(answer, str):
            self._started.set_returned(answer)

    def require_safe(self) -> None:
        """Raise `ReplayRefused` now if entering would."""
        options = self._options
        require_content(self.recorded)
        require_wrapped(self.recorded, options.enter, live=options.live, ignored=options.ignore)

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            run = stack.enter_context(stack.enter_context(self._intercepting()))
            stack.enter_context(self._started.inside(run))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._stack.__exit__(kind, error, traceback)

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            run = await stack.enter_async_context(stack.enter_context(self._intercepting()))
            stack.enter_context(self._started.inside(run))
            self._async_stack = stack.pop_all()
        return self

    async def __aexit__(
        self, kind: Any, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        await self._async_stack.__aexit__(kind, error, traceback)

    @property
    def _started(self) -> ReplayInterceptor:
        if self._interceptor is None:
            raise TrajectoryError("The replay has not begun: run the agent inside its `with` block.")
        return self._interceptor

    @contextmanager
    def _intercepting(self) -> Iterator[Run]:
        """Gives the implicit run, which the caller enters in the plain or the async way."""
        self.require_safe()
        self._interceptor = self._finished = None
        self._capture = SpanCapture(self._is_ours)
        with self._capture.capturing():
            recorder = recorders.current
            self._interceptor = interceptor = ReplayInterceptor(
                self.recorded, self._options, recorder.redactor
            )
            # Our threads start here, since those that start inside a replay belong to it.
            recorder.queue.read_now()
            try:
                with intercepting(interceptor):
                    yield Run(_goal_of(self.recorded), ActiveAttempt, _place_implicit_run)
            finally:
                run = self._folded()
                self._stop_if_unwrapped_tools_ran(run)
                self._finished = interceptor.nested_steps.added_to(run)
                interceptor.raise_if_stopped()

    def _is_ours(self, item: Any) -> bool:
        return (
            self._interceptor is not None and item.attributes.get(semconv.RUN_ID) in self._interceptor.run_ids
        )

    def _folded(self) -> Trajectory:
        interceptor, runs = self._started, {run.run_id: run for run in self._capture.runs()}
        # An agent may call `attach`, or open a run, and record nothing in it.
        run = next((runs[id_] for id_ in interceptor.run_ids if id_ in runs), None)
        run = run or Trajectory(run_id=interceptor.run_ids[0], replay_of=self.recorded.run_id)
        if not interceptor.has_own_run:  # then what the recorded run's caller declared still holds
            run.goal.system_prompt = run.goal.system_prompt or self.recorded.goal.system_prompt
            run.goal.tools = run.goal.tools or self.recorded.goal.tools
        return run

    def _stop_if_unwrapped_tools_ran(self, run: Trajectory) -> None:
        """A tool that is new to the agent, or shares a wrapped one's name, shows only in its own spans."""
        done = {
            s.action.name for s in run.walk() if isinstance(s, ToolStep) and s.status == "ok" and s.span_id
        }
        if names := (done & set(tool_names(run))) - self._started.intercepted - self._options.live:
            self._started.stop(f"These tools ran for real: {', '.join(sorted(names))}. {HOW_TO_WRAP}")


def _place_implicit_run(recorder: Recorder) -> RunPlacement:
    placement = place(recorder)
    placement.is_tentative = True
    # With an attempt id, any span made before the agent opens its own run would count as an attempt.
    del placement.ids[semconv.ATTEMPT_ID]
    return placement


def _goal_of(recorded: Trajectory) -> DeclaredGoal:
    """The recorded goal without the system prompt and the tools, which are the agent's to change."""
    goal = recorded.goal
    return DeclaredGoal(
        goal.task,
        recorded.agent,
        conversation_id=recorded.conversation_id,
        history=openai_messages(goal.history) or None,
        attributes=recorded.attributes,
        budget=goal.budget,
    )
