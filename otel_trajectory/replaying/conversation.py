"""Calls an agent as production did: with the task, again for each later turn, and to resume after a pause."""

from __future__ import annotations

import asyncio
import contextvars
import functools
import inspect
import os
import threading
from collections.abc import Callable, Generator
from concurrent.futures import Future
from typing import Any

from otel_trajectory.dialects.writer import openai_messages
from otel_trajectory.errors import TrajectoryError
from otel_trajectory.model.json_values import text_or_empty
from otel_trajectory.model.record import Stop
from otel_trajectory.model.trajectory import ApprovalStep, Attempt, Termination, Trajectory, Turn, UserStep
from otel_trajectory.recording.run import attach
from otel_trajectory.replaying.observers import outside_replays
from otel_trajectory.replaying.session import Replay

Agent = Callable[..., Any]
Calls = Generator[Callable[[], Any], Any, None]
"""Yields each call to make, and is given what that returned."""


def is_pause(stop: Termination | Stop | None) -> bool:
    return stop is not None and stop.cause == "awaiting_approval"


class Conversation:
    """Raises `TrajectoryError` for an agent or a `resume` that cannot be called."""

    def __init__(self, session: Replay, agent: Agent, resume: Agent | None) -> None:
        self._session, self._agent, self._resume = session, agent, resume
        self._recorded = recorded = session.recorded
        self._turns = [step for step in recorded.steps if isinstance(step, UserStep)]
        attempts = zip(recorded.attempts, recorded.attempts[1:], strict=False)
        self.pauses = [(paused, resumed) for paused, resumed in attempts if is_pause(paused.termination)]
        """Those of the recording that have not been played."""
        _bound(agent, "The agent must take the task", "", history=[], recorded=recorded)
        if resume is not None:
            _bound(
                resume, "`resume` must take what the agent returned", None, approval=None, recorded=recorded
            )

    def play(self) -> None:
        """Inside the replay's block. Whatever is async runs in the one event loop that all cases share."""
        calls, returned = self._calls(), None
        while call := _next(calls, returned):
            returned = call()
            if inspect.isawaitable(returned) or inspect.isasyncgen(returned):
                returned = _in_shared_loop(returned)
            elif inspect.isgenerator(returned):
                returned = list(returned)

    async def play_async(self) -> None:
        calls, returned = self._calls(), None
        while call := _next(calls, returned):
            returned = await _completed(call())

    def _calls(self) -> Calls:
        session, recorded, played = self._session, self._recorded, 0
        # An agent that takes the recording plays the later turns itself.
        turns = [] if "recorded" in inspect.signature(self._agent).parameters else self._turns
        history, said = recorded.goal.history, recorded.goal.task
        call = self._turn(said, history)
        while True:
            returned = yield call
            session.returned(returned)
            if played >= len(turns) and not (self._resume and self.pauses):
                return
            so_far = session.trajectory
            played = max(played, sum(step.kind == "user" for step in so_far.steps))
            if (
                self._resume
                and self.pauses
                and is_pause(so_far.termination or session.interceptor.stop_so_far())
            ):
                call = self._resumption(self._resume, returned, *self.pauses.pop(0))
            elif played < len(turns):
                turn, played = turns[played], played + 1
                history = self._history_before(
                    turn, so_far, [*history, Turn(role="user", content=said)], returned
                )
                with attach(so_far.run_id) as run:
                    run.user(turn.message)
                session.interceptor.begin_turn()
                call = self._turn(said := turn.message, history)
            else:
                return

    def _turn(self, said: str | None, history: list[Turn]) -> Callable[[], Any]:
        reveal = self._session.interceptor.bindings.revealed
        messages = reveal(openai_messages(history))
        return _bound(self._agent, "", said and str(reveal(said)), history=messages, recorded=self._recorded)

    def _history_before(
        self, turn: UserStep, so_far: Trajectory, told: list[Turn], returned: Any
    ) -> list[Turn]:
        """The replay's own conversation, with its tool calls if the recorded agent was given those too."""
        recorded = self._recorded
        later = recorded.steps[recorded.steps.index(turn) :]
        was_sent = next((recorded.input_of(step) for step in later if step.kind == "model"), None)
        last = next((step for step in reversed(so_far.steps) if step.kind == "model"), None)
        sent = last and so_far.input_of(last)
        if sent and was_sent and any(message.role == "tool" for message in was_sent.messages):
            told = sent.messages
        answer = returned if isinstance(returned, str) else (last and last.message) or so_far.answer
        return [*told, Turn(role="assistant", content=text_or_empty(answer))]

    def _resumption(
        self, resume: Agent, returned: Any, paused: Attempt, resumed: Attempt
    ) -> Callable[[], Any]:
        """Play back what was decided from outside the run. The agent records any other decision itself."""
        approvals = (
            s for s in self._recorded.steps if isinstance(s, ApprovalStep) and s.decision != "requested"
        )
        since = paused.ended_at
        recorded = (s for s in approvals if s.span_id)  # one that the fold inferred may be of any pause
        decided = [s for s in recorded if not (since and s.started_at) or s.started_at >= since]
        for step in decided:
            if step.started_at and resumed.started_at and step.started_at < resumed.started_at:
                with attach(self._session.interceptor.run_ids[0]) as run:
                    run.approval(
                        step.name, step.decision, by=step.by, call_id=step.call_id, message=step.message
                    )
        self._session.interceptor.begin_turn()
        approval = decided[0] if decided else self._implied_approval(paused)
        return _bound(resume, "", returned, approval=approval, recorded=self._recorded)

    def _implied_approval(self, paused: Attempt) -> ApprovalStep:
        """Where the telemetry has no decision, a call that went on to run was granted."""
        calls = [
            step for step in self._recorded.steps if step.kind == "tool" and step.attempt >= paused.number
        ]
        waiting = next((s for s in calls if s.attempt > paused.number or s.status == "not_run"), None)
        ran = waiting and any(s.action == waiting.action and s.status != "not_run" for s in calls)
        name = waiting.action.name if waiting else ""
        return ApprovalStep(id="", name=name, decision="denied" if waiting and not ran else "granted")


def _bound(function: Agent, requirement: str, first: Any, **offered: Any) -> Callable[[], Any]:
    """The call, with those of `offered` for which the function has parameters."""
    signature = inspect.signature(function)
    wanted = {name: value for name, value in offered.items() if name in signature.parameters}
    try:
        signature.bind(first, **wanted)
    except TypeError as error:
        raise TrajectoryError(f"{requirement} as its first argument: {error}.") from None
    return functools.partial(function, first, **wanted)


def _next(calls: Calls, returned: Any) -> Callable[[], Any] | None:
    try:
        return calls.send(returned)
    except StopIteration:
        return None


async def _completed(returned: Any) -> Any:
    if inspect.isasyncgen(returned):
        return [item async for item in returned]
    if inspect.isgenerator(returned):
        return list(returned)
    return await returned if inspect.isawaitable(returned) else returned


_loop_lock = threading.Lock()


@functools.cache
def _shared_loop(process: int) -> asyncio.AbstractEventLoop:
    """A client, pool or lock that is made at import binds itself to the first loop that uses it.

    A forked process needs its own, as it inherits no thread.
    """
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, name="otel-trajectory replay", daemon=True)
    contextvars.copy_context().run(outside_replays, thread.start)
    return loop


def _in_shared_loop(returned: Any) -> Any:
    outcome: Future[Any] = Future()

    async def complete() -> None:
        try:
            outcome.set_result(await _completed(returned))
        except BaseException as error:  # `SystemExit` would end the loop
            outcome.set_exception(error)

    with _loop_lock:
        task = asyncio.run_coroutine_threadsafe(complete(), _shared_loop(os.getpid()))
    try:
        return outcome.result()
    finally:
        task.cancel()
