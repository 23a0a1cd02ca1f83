"""The interceptor that answers from a recording, and decides what becomes of a call that is not in it."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal

from otel_trajectory.analysis.calls import name_of, without_digests
from otel_trajectory.model.trajectory import CallStep, DelegationStep, Trajectory
from otel_trajectory.recording.goal import DeclaredGoal
from otel_trajectory.recording.interception import LIVE, Interceptor, ToolInvocation
from otel_trajectory.recording.scope import current_scope
from otel_trajectory.recording.values import plain_text
from otel_trajectory.redaction.redactor import Redactor
from otel_trajectory.replaying.answers import NestedSteps, RecordedReplies, chosen_answer, recorded_answer
from otel_trajectory.replaying.implicit_run import ImplicitRun
from otel_trajectory.replaying.matching import RecordedCalls
from otel_trajectory.replaying.safety import Halt, NotRecorded, ReplayStopped, is_among, runs_in
from otel_trajectory.replaying.signatures import Signature

OnMiss = Literal["stop", "error"] | Callable[[str, dict[str, Any]], Any]

_CHOICES = 'To go on without it, give replay() on_miss="error", a stub as on_miss, or live=[{!r}].'


@dataclass(frozen=True)
class Choices:
    """The options of `replay`, with tools by name and overrides by step id."""

    on_miss: OnMiss
    live: frozenset[str]
    enter: frozenset[str]
    ignore: frozenset[str]
    overrides: Mapping[str, Any]
    model_replies: bool


class Player(Interceptor):
    """Thread-safe. `intercepted` has the names of the tools that it was asked about."""

    def __init__(self, recorded: Trajectory, choices: Choices, redactor: Redactor) -> None:
        super().__init__(recorded.run_id)
        self.task = recorded.goal.task
        self.has_own_run = False
        self.misses: list[str] = []
        self.intercepted: set[str] = set()
        self.nested_steps = NestedSteps(recorded)
        self._recorded, self._choices, self._redactor = recorded, choices, redactor
        self._calls = RecordedCalls(recorded, redactor)
        self._replies = RecordedReplies(recorded)
        self._signatures: dict[tuple[str, int], Signature] = {}
        self._irreversible = _irreversible_in(recorded)
        self._implicit_run: ImplicitRun | None = None
        self._is_over = False
        self._stopped: ReplayStopped | None = None
        self._lock = threading.RLock()
        self._thread = threading.current_thread()

    @contextmanager
    def playing(self) -> Iterator[None]:
        """The agent's block, just inside the understudy's run, which a stop thus ends in error."""
        scope = current_scope()
        assert scope is not None and isinstance(scope.attempt, ImplicitRun)
        self._implicit_run = scope.attempt
        try:
            yield
        finally:
            self._is_over = True
            if not self.has_own_run:
                self._implicit_run.take_part()
            self.raise_if_stopped()

    def note_returned(self, answer: str) -> None:
        if self._implicit_run is not None:
            self._implicit_run.returned = answer
            ending = self._recorded.termination
            self._implicit_run.returning_finishes = ending is None or ending.reason != "unknown"

    def raise_if_stopped(self) -> None:
        """From a `finally`, in place of whatever the agent made of the error."""
        if self._stopped is not None and not isinstance(sys.exception(), KeyboardInterrupt):
            raise self._stopped from None

    def stop(self, reason: str) -> ReplayStopped:
        """End the replay for good, whatever the agent does with the error that is returned."""
        error = ReplayStopped(reason)
        self._stopped = self._stopped or error
        return error

    def tool(self, call: ToolInvocation) -> Any:
        overrides = self._choices.overrides
        with self._lock:
            self._admit(call.name)
            self.intercepted.add(call.name)
            signature = self._signature_of(call)
            step = self._calls.take(call, signature)
            if step is not None:
                if call.name in self._choices.enter and step.id not in overrides:
                    return LIVE
                inside = self.nested_steps.steps_inside(step)
                self._calls.skip(inside)
                self._replies.skip(inside)
                if step.id not in overrides:
                    self.nested_steps.note(step)
        if step is None:
            return self._missed(call)
        if step.id in overrides:
            return chosen_answer(overrides[step.id], signature)
        return recorded_answer(step, signature, self._calls.bindings)

    def model(self, model: str, messages: Any) -> Mapping[str, Any] | None:
        with self._lock:
            self._admit(model)
            if not self._choices.model_replies:
                return None
            scope = current_scope()
            goal = scope.attempt.goal if scope and scope.attempt else DeclaredGoal()
            if (reply := self._replies.take(goal.agent, self._task_of(goal))) is None:
                raise self.stop(f"The recording has no more replies, and the agent called {model} again.")
            revealed: Mapping[str, Any] = self._calls.bindings.revealed(reply)
            return revealed

    def opening(self, goal: DeclaredGoal) -> None:
        """An agent whose caller opened the recorded run may begin with a sub-run of it."""
        if self._implicit_run is None or self.has_own_run or self._implicit_run.is_taking_part:
            return
        recorded, task = self._recorded, without_digests(self._task_of(goal))

        def likeness(run: Trajectory) -> int:
            return (without_digests(run.goal.task or "") == task) + (run.agent == goal.agent)

        inner = (likeness(step.run) for step in recorded.steps if isinstance(step, DelegationStep))
        if max(inner, default=0) > likeness(recorded):
            self._implicit_run.take_part()

    def run_id_for(self, asked: str | None) -> str:
        """The agent's first run takes over the id of the understudy."""
        with self._lock:
            if self._implicit_run is None or self.has_own_run or self._implicit_run.is_taking_part:
                return super().run_id_for(asked)
            self.has_own_run = True
            return self._renamed.setdefault(asked or self.run_ids[0], self.run_ids[0])

    def _admit(self, name: str) -> None:
        if self._is_over:
            raise ReplayStopped(f"{name} was not called: the replay that started this work has ended.")
        if self._stopped is not None:
            # Elsewhere a `Halt` could kill a worker that the agent is waiting for.
            raise Halt if threading.current_thread() is self._thread else ReplayStopped(str(self._stopped))
        scope = current_scope()
        if self._implicit_run is not None and scope is not None and scope.attempt is self._implicit_run:
            self._implicit_run.take_part()

    def _signature_of(self, call: ToolInvocation) -> Signature:
        key = call.name, id(getattr(call.function, "__code__", call.function))
        if key not in self._signatures:
            self._signatures[key] = Signature(call.function, call.form)
        return self._signatures[key]

    def _missed(self, call: ToolInvocation) -> Any:
        live, on_miss = self._choices.live, self._choices.on_miss
        is_irreversible = call.irreversible or call.name in self._irreversible
        self.misses.append(call.name)
        if call.name in live or call.name in self._choices.enter:
            return LIVE
        if not is_irreversible and is_among(call.name, live):
            return LIVE
        if callable(on_miss):
            return on_miss(call.name, call.arguments)
        if on_miss == "error":
            raise NotRecorded(f"{call.name} is not available for these arguments.")
        with self._lock:
            raise self.stop(f"{self._calls.describe_miss(call)} {_CHOICES.format(call.name)}")

    def _task_of(self, goal: DeclaredGoal) -> str:
        return "" if goal.task is None else self._redactor.text(plain_text(goal.task))


def _irreversible_in(recorded: Trajectory) -> set[str]:
    """The recording may know it from a setting that this process lacks."""
    called = (s for s in recorded.walk() if isinstance(s, CallStep) and s.action and s.action.irreversible)
    offered = (tool.name for run in runs_in(recorded) for tool in run.goal.tools if tool.irreversible)
    return {*map(name_of, called), *offered}
