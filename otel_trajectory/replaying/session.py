"""`replay`: run an agent against the observations of a recorded run."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AsyncExitStack, ExitStack, contextmanager
from types import TracebackType
from typing import Any, Self

from otel_trajectory import semconv
from otel_trajectory.analysis.calls import name_of, runs_in
from otel_trajectory.dialects.writer import openai_messages
from otel_trajectory.errors import TrajectoryError
from otel_trajectory.model.span import fresh_id
from otel_trajectory.model.trajectory import CallStep, ToolStep, Trajectory
from otel_trajectory.recording.attempt import ActiveAttempt
from otel_trajectory.recording.propagation import RunPlacement, place
from otel_trajectory.recording.run import Run
from otel_trajectory.recording.runtime.recorder import Recorder, recorders
from otel_trajectory.recording.spans import DeclaredGoal
from otel_trajectory.recording.tool_spec import definition_of
from otel_trajectory.replaying.answers import overrides_by_step
from otel_trajectory.replaying.hooks.install import install_hooks
from otel_trajectory.replaying.interceptor import ReplayInterceptor
from otel_trajectory.replaying.models.exchanges import exchanges_of
from otel_trajectory.replaying.observers import SpanCapture, intercepting
from otel_trajectory.replaying.policy import OnMiss, ReplayOptions, ToolPolicies
from otel_trajectory.replaying.reachable import AgentRoots, roots_after
from otel_trajectory.replaying.safety import ReplayRefused, require_content
from otel_trajectory.replaying.tool_guard import HOW_TO_WRAP, ToolGuard, frameworks_of, tool_names


def replay(
    recorded: Trajectory,
    *,
    on_miss: OnMiss = "stop",
    live: Iterable[Any] | str = (),
    enter: Iterable[Any] | str = (),
    ignore: Iterable[str] | str = (),
    override: Mapping[Any, Any] | None = None,
    model_replies: bool = False,
    from_step: int | str | None = None,
    model: str | None = None,
) -> Replay:
    """A block, for `with` or `async with`, in which tools answer from `recorded` and do not run.

    A call that is not in the recording runs for real if its tool is in `live`, where a pattern such as `*`
    never covers an irreversible tool. Otherwise `on_miss` decides: "stop" raises `ReplayStopped` from the
    call and from the block, "error" fails only the call, and a function of the name and arguments answers.
    The tools in `enter` always run, so that a sub-agent inside one is replayed too. `override` maps a step's
    number, or a tool's name, to another result or an exception.

    With `model_replies`, each model call gets the reply that was recorded for the same input, and any other
    stops the replay. With `from_step`, the replies before that step are the recorded ones, and then the model
    is live. Live requests go to `model` if that is given.

    Entering raises `ReplayRefused` if the recording lacks content, or has a tool that would run for real and
    is not in `ignore`, which is for tools that the agent no longer has, or wraps only once it has started.

    A call gets the first unused recorded call with its name and arguments. Key order, `1.0` for `1`, a
    default that is spelled out and conversion to a parameter's type make no difference. A result is converted
    to the function's declared return type, and a recorded error is raised with its class and message. An
    async call that its caller timed out takes as long again, and data is as old as when it was first read.
    Bytes come back as their description and a cut value comes back cut, so give such a call an `override`.
    What was recorded inside a tool is copied into `Replay.trajectory`, and answers no other call.

    Tools are answered in each toolset's `call_tool` in pydantic-ai, the body of a `BaseTool` in LangChain, a
    copy of each `FunctionTool` in the OpenAI Agents SDK, `run_async` in Google ADK, after the application's
    hooks in Strands, and in an MCP client's `call_tool`. The first replay wraps one method of each, which
    does nothing outside a replay. The Agents SDK's shell, computer, patch and custom tools stop the replay
    unless they are in `live`. A tool wrapped with `tool` counts as held back only if it is the agent's own:
    the recording shows that it was wrapped, or the agent's code leads to it, and that code leads to no
    unwrapped function of its name sooner.

    Calls are answered in the block, and in the tasks, threads and thread pool jobs that it starts. A call
    after the block, in a process pool's job, or elsewhere in the process outside any run raises
    `ReplayStopped`. Calls inside other runs go on for real, so a process may serve while it replays. If such
    a run is new and has the replayed task, its irreversible tools are stopped.

    Model replies are served through `httpx` or `httpx2`, whole or streamed, for OpenAI's Chat Completions and
    Responses, Anthropic's Messages and Gemini's `generateContent`. Any other model request stops the replay
    unsent, as do embeddings and clients on `requests`, `urllib` or `aiohttp`. A model in the process, or
    behind gRPC or a WebSocket, cannot be held back, and the block raises if its span shows that it answered.
    For all of these, use `model_call`. Signed reasoning and a provider's stored responses are not recorded,
    so a provider that insists on them may refuse a fork's first live request.

    An input has not changed if it differs only in the present date or time, generated ids, pseudonyms,
    spacing, or what the telemetry did not record. `--update` records the requests themselves, which ends that
    last allowance. A time is the present one if it has today's date or follows words such as "today is". So
    is this very minute, or a date with seconds, after no word such as "until". A new deadline is a change.
    """
    if not isinstance(recorded, Trajectory):
        raise ReplayRefused(f"replay needs a Trajectory, as from store.get(), not {type(recorded).__name__}.")
    if not callable(on_miss) and on_miss not in ("stop", "error"):
        raise ReplayRefused(f'on_miss is "stop", "error" or a function, not {on_miss!r}.')
    if model_replies and from_step is None and model is not None:
        raise ReplayRefused("With model_replies no call is live, so there is none to send to another model.")
    fork = None if from_step is None else _id_of_step(recorded, from_step)
    options = ReplayOptions(
        on_miss=on_miss,
        live=_names(live),
        enter=_names(enter),
        ignore=_names(ignore),
        overrides=overrides_by_step(recorded, override or {}),
        replies=exchanges_of(recorded, fork) if model_replies or fork else None,
        is_fork=fork is not None,
        model=model,
    )
    return Replay(recorded, options, roots_after(sys._getframe(1)))


def _id_of_step(recorded: Trajectory, step: int | str) -> str:
    try:
        return recorded.step(step).id
    except TrajectoryError as error:
        raise ReplayRefused(f"{error}. Its steps are 1 to {len(recorded.steps)}.") from None


def _names(tools: Any) -> frozenset[str]:
    several = tools if isinstance(tools, Iterable) and not isinstance(tools, str) else [tools]
    return frozenset(tool if isinstance(tool, str) else definition_of(tool)["name"] for tool in several)


class Replay:
    """One replay. It is a run of its own, which is stored if a store is installed."""

    def __init__(self, recorded: Trajectory, options: ReplayOptions, agent: AgentRoots) -> None:
        self.recorded, self.options, self._agent = recorded, options, agent
        self._interceptor: ReplayInterceptor | None = None
        self._finished: Trajectory | None = None

    @property
    def trajectory(self) -> Trajectory:
        """What the agent did this time, or inside the block what it has done so far."""
        return self._finished or self._completed(self._folded())

    @property
    def misses(self) -> list[str]:
        """The tool of each call that the recording had no answer for."""
        return list(self.interceptor.tools.misses)

    @property
    def task(self) -> str:
        """The recorded task, with a made-up value for each pseudonym of a number, date or address."""
        return str(self.interceptor.bindings.revealed(self.recorded.goal.task or ""))

    def returned(self, answer: object) -> None:
        """Pass on what the agent returned. Text is the answer of one that opens no run and declares none."""
        if isinstance(answer, str):
            self.interceptor.set_returned(answer)

    def require_safe(self) -> None:
        """Raise `ReplayRefused` now if entering would."""
        self._checked_guard()

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            run = stack.enter_context(stack.enter_context(self._intercepting()))
            stack.enter_context(self.interceptor.inside(run))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._stack.__exit__(kind, error, traceback)

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            run = await stack.enter_async_context(stack.enter_context(self._intercepting()))
            stack.enter_context(self.interceptor.inside(run))
            self._async_stack = stack.pop_all()
        return self

    async def __aexit__(
        self, kind: Any, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        await self._async_stack.__aexit__(kind, error, traceback)

    @property
    def interceptor(self) -> ReplayInterceptor:
        if self._interceptor is None:
            raise TrajectoryError("The replay has not begun: run the agent inside its `with` block.")
        return self._interceptor

    def _checked_guard(self) -> ToolGuard:
        require_content(self.recorded)
        guard = ToolGuard(self.recorded, ToolPolicies(self.recorded, self.options), self._agent)
        guard.require_safe()
        return guard

    @contextmanager
    def _intercepting(self) -> Iterator[Run]:
        """Gives the implicit run, which the caller enters in the plain or the async way."""
        guard = self._checked_guard()
        install_hooks()
        self._interceptor = self._finished = None
        self._capture = SpanCapture(self._is_ours)
        with self._capture.capturing():
            recorder = recorders.current
            self._interceptor = interceptor = ReplayInterceptor(
                self.recorded, self.options, guard, recorder.redactor.in_run(fresh_id(16))
            )
            # Our threads start here, since those that start inside a replay belong to it.
            recorder.queue.read_now()
            try:
                with intercepting(interceptor):
                    yield Run(_goal_of(self.recorded), ActiveAttempt, _place_implicit_run)
            finally:
                run = self._folded()
                self._stop_if_anything_escaped(run)
                self._finished = self._completed(run)
                interceptor.raise_if_stopped()

    def _is_ours(self, item: Any) -> bool:
        return (
            self._interceptor is not None and item.attributes.get(semconv.RUN_ID) in self._interceptor.run_ids
        )

    def _folded(self) -> Trajectory:
        interceptor, runs = self.interceptor, {run.run_id: run for run in self._capture.runs()}
        # An agent may call `attach`, or open a run, and record nothing in it.
        run = next((runs[id_] for id_ in interceptor.run_ids if id_ in runs), None)
        run = run or Trajectory(run_id=interceptor.run_ids[0], replay_of=self.recorded.run_id)
        if not interceptor.has_own_run:  # then what the recorded run's caller declared still holds
            run.goal.system_prompt = run.goal.system_prompt or self.recorded.goal.system_prompt
            run.goal.tools = run.goal.tools or self.recorded.goal.tools
        return run

    def _completed(self, run: Trajectory) -> Trajectory:
        """The folded run, with what the recording knows and the replay's own spans do not."""
        tools, bindings = self.interceptor.tools, self.interceptor.bindings
        for step in run.walk():
            if isinstance(step, CallStep) and step.action and step.action.name in tools.policies.irreversible:
                step.action.irreversible = True
        if bindings.fakes:
            run = Trajectory.model_validate(bindings.without_fakes(run.model_dump()))
        return tools.nested_steps.added_to(run)

    def _stop_if_anything_escaped(self, run: Trajectory) -> None:
        """A tool or model that nothing intercepted shows only in its own spans."""
        interceptor = self.interceptor
        offered = {tool.name for each in runs_in(run) for tool in each.goal.tools}
        ran = (
            step for step in run.walk() if isinstance(step, ToolStep) and step.status == "ok" and step.span_id
        )
        # A framework's callback may answer for a tool, which then never reaches the hook.
        done = {name_of(step) for step in ran if not (frameworks_of(step) and name_of(step) in offered)}
        if names := (done & set(tool_names(run))) - interceptor.tools.seen - self.options.live:
            interceptor.stop(f"These tools ran for real: {', '.join(sorted(names))}. {HOW_TO_WRAP}")
        models = sum(step.kind == "model" and step.status == "ok" for step in run.walk())
        if interceptor.models.must_be_recorded and models > interceptor.models.count:
            interceptor.stop(
                "A model answered that a replay cannot stand in for, such as one inside this process. "
                "Put its calls in trajectory.model_call, and use `call.replayed`."
            )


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
