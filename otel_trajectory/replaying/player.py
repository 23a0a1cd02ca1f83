"""The interceptor that answers from a recording, and decides what becomes of a call that is not in it."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, Literal

from otel_trajectory.analysis.calls import name_of
from otel_trajectory.model.trajectory import CallStep, DelegationStep, Trajectory
from otel_trajectory.recording.goal import Goal
from otel_trajectory.recording.interception import LIVE, Interceptor, ToolInvocation
from otel_trajectory.recording.scope import current_scope
from otel_trajectory.recording.values import plain_text
from otel_trajectory.redaction.redactor import Redactor
from otel_trajectory.replaying.answers import RecordedReplies, chosen_answer, recorded_answer
from otel_trajectory.replaying.bindings import by_kind
from otel_trajectory.replaying.interiors import Interiors
from otel_trajectory.replaying.matching import RecordedCalls
from otel_trajectory.replaying.restoring import Signature
from otel_trajectory.replaying.stops import Halt, NotRecorded, ReplayStopped, runs_in
from otel_trajectory.replaying.understudy import Understudy

OnMiss = Literal["stop", "error"] | Callable[[str, dict[str, Any]], Any]

_CHOICES = 'To go on without it, give replay() on_miss="error", a stub as on_miss, or live=[{!r}].'


@dataclass(frozen=True)
class Choices:
    """The options of `replay`, with tools by name and overrides by step id."""

    on_miss: OnMiss
    live: frozenset[str]
    enter: frozenset[str]
    overrides: Mapping[str, Any]
    model_replies: bool


class Player(Interceptor):
    def __init__(self, recorded: Trajectory, choices: Choices, redactor: Redactor) -> None:
        super().__init__(recorded.run_id)
        self.task = recorded.goal.task
        self.understudy: Understudy | None = None
        self.has_own_run = False
        self.is_over = False
        self.stopped: ReplayStopped | None = None
        self.misses: list[str] = []
        self.intercepted: set[str] = set()
        self.interiors = Interiors(recorded)
        self._recorded, self._choices, self._redactor = recorded, choices, redactor
        self._calls = RecordedCalls(recorded, redactor)
        self._replies = RecordedReplies(recorded)
        self._signatures: dict[tuple[str, int], Signature] = {}
        self._irreversible = _irreversible_in(recorded)
        self._lock = threading.RLock()
        self._thread = threading.current_thread()

    def stop(self, reason: str) -> ReplayStopped:
        """End the replay for good, whatever the agent does with the error that is returned."""
        error = ReplayStopped(reason)
        self.stopped = self.stopped or error
        return error

    def tool(self, call: ToolInvocation) -> Any:
        yields = call.form.endswith("generator")
        with self._lock:
            self._admit(call.name)
            self.intercepted.add(call.name)
            key = call.name, id(getattr(call.function, "__code__", call.function))
            if key not in self._signatures:
                self._signatures[key] = Signature(call.function, yields=yields)
            signature = self._signatures[key]
            step = self._calls.take(call, signature)
            if (
                step is not None
                and step.id not in self._choices.overrides
                and call.name in self._choices.enter
            ):
                return LIVE
            if isinstance(step, DelegationStep):
                self._calls.skip(step)
                self._replies.skip(step)
            if step is not None and step.id not in self._choices.overrides:
                self.interiors.note(step)
        if step is None:
            return self._missed(call)
        if step.id in self._choices.overrides:
            return chosen_answer(self._choices.overrides[step.id], signature, yields=yields)
        return recorded_answer(step, signature, self._calls.bindings, yields=yields)

    def model(self, model: str, messages: Any) -> Mapping[str, Any] | None:
        with self._lock:
            self._admit(model)
            if not self._choices.model_replies:
                return None
            scope = current_scope()
            goal = scope.attempt.goal if scope and scope.attempt else Goal()
            if (reply := self._replies.take(goal.agent, self._task_of(goal))) is None:
                raise self.stop(f"The recording has no more replies, and the agent called {model} again.")
            revealed: Mapping[str, Any] = self._calls.bindings.revealed(reply)
            return revealed

    def opening(self, goal: Goal) -> None:
        """An agent whose caller opened the recorded run may begin with a sub-run of it."""
        if self.understudy is None or self.has_own_run or self.understudy.is_taking_part:
            return
        recorded, task = self._recorded, by_kind(self._task_of(goal))

        def likeness(run: Trajectory) -> int:
            return (by_kind(run.goal.task or "") == task) + (run.agent == goal.agent)

        inner = (likeness(step.run) for step in recorded.steps if isinstance(step, DelegationStep))
        if max(inner, default=0) > likeness(recorded):
            self.understudy.take_part()

    def run_id_for(self, asked: str | None) -> str:
        """The agent's first run takes over the id of the understudy."""
        with self._lock:
            if self.understudy is None or self.has_own_run or self.understudy.is_taking_part:
                return super().run_id_for(asked)
            self.has_own_run = True
            return self._renamed.setdefault(asked or self.run_ids[0], self.run_ids[0])

    def _admit(self, name: str) -> None:
        if self.is_over:
            raise ReplayStopped(f"{name} was not called: the replay that started this work has ended.")
        if self.stopped is not None:
            # Elsewhere a `Halt` could kill a worker that the agent is waiting for.
            raise Halt if threading.current_thread() is self._thread else ReplayStopped(str(self.stopped))
        scope = current_scope()
        if self.understudy is not None and scope is not None and scope.attempt is self.understudy:
            self.understudy.take_part()

    def _missed(self, call: ToolInvocation) -> Any:
        live, on_miss = self._choices.live, self._choices.on_miss
        is_irreversible = call.irreversible or call.name in self._irreversible
        self.misses.append(call.name)
        if call.name in live or call.name in self._choices.enter:
            return LIVE
        if not is_irreversible and any(fnmatchcase(call.name, pattern) for pattern in live):
            return LIVE
        if callable(on_miss):
            return on_miss(call.name, call.arguments)
        if on_miss == "error":
            raise NotRecorded(f"{call.name} is not available for these arguments.")
        with self._lock:
            raise self.stop(f"{self._calls.describe_miss(call)} {_CHOICES.format(call.name)}")

    def _task_of(self, goal: Goal) -> str:
        return "" if goal.task is None else self._redactor.text(plain_text(goal.task))


def _irreversible_in(recorded: Trajectory) -> set[str]:
    """The recording may know it from a setting that this process lacks."""
    called = (s for s in recorded.walk() if isinstance(s, CallStep) and s.action and s.action.irreversible)
    offered = (tool.name for run in runs_in(recorded) for tool in run.goal.tools if tool.irreversible)
    return {*map(name_of, called), *offered}
