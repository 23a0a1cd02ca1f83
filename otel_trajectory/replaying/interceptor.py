"""The interceptor that answers from a recording, and decides what becomes of a call that is not in it."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal

from otel_trajectory.analysis.calls import name_of, runs_in, without_digests
from otel_trajectory.model.trajectory import CallStep, DelegationStep, Trajectory
from otel_trajectory.recording.attempt import ActiveAttempt, attempt_of
from otel_trajectory.recording.interception import LIVE, Interceptor, ToolInvocation
from otel_trajectory.recording.run import Run
from otel_trajectory.recording.scope import current_scope
from otel_trajectory.recording.values import plain_text
from otel_trajectory.redaction.redactor import Redactor
from otel_trajectory.replaying.answers import NestedSteps, RecordedReplies, override_answer, recorded_answer
from otel_trajectory.replaying.matching import RecordedCalls
from otel_trajectory.replaying.safety import AgentHalt, NotRecorded, ReplayStopped, is_among
from otel_trajectory.replaying.signatures import ToolSignature

OnMiss = Literal["stop", "error"] | Callable[[str, dict[str, Any]], Any]

_HOW_TO_GO_ON = 'To go on without it, give replay() on_miss="error", a stub as on_miss, or live=[{!r}].'


@dataclass(frozen=True)
class ReplayOptions:
    """The options of `replay`, with tools by name and overrides by step id."""

    on_miss: OnMiss
    live: frozenset[str]
    enter: frozenset[str]
    ignore: frozenset[str]
    overrides: Mapping[str, Any]
    model_replies: bool


class ReplayInterceptor(Interceptor):
    """Answers the calls of one replay. Thread-safe.

    A replay opens a tentative run for the agent, the implicit run, which is confirmed once the agent works
    in it. If the agent opens a run of its own first, that takes over the id and the other leaves no trace.
    """

    def __init__(self, recorded: Trajectory, options: ReplayOptions, redactor: Redactor) -> None:
        super().__init__(recorded.run_id)
        self.task = recorded.goal.task
        self.has_own_run = False
        self.misses: list[str] = []
        self.intercepted: set[str] = set()
        """The names of the tools that it was asked about."""
        self.nested_steps = NestedSteps(recorded)
        self._recorded, self._options, self._redactor = recorded, options, redactor
        self._calls = RecordedCalls(recorded, redactor)
        self._replies = RecordedReplies(recorded)
        self._signatures: dict[tuple[str, int], ToolSignature] = {}
        self._irreversible = _irreversible_in(recorded)
        self._implicit_run: ActiveAttempt | None = None
        self._is_over = False
        self._stopped: ReplayStopped | None = None
        self._lock = threading.RLock()
        self._thread = threading.current_thread()

    @contextmanager
    def inside(self, implicit_run: Run) -> Iterator[None]:
        """The agent's block, just inside the implicit run, which a stop thus ends in error."""
        self._implicit_run = attempt = attempt_of(current_scope())
        assert attempt is not None
        try:
            yield
            if not self.has_own_run and self._stopped is None and self._is_finished_by_returning(attempt):
                implicit_run.finish(attempt.returned)
        finally:
            self._is_over = True
            if not self.has_own_run:
                attempt.confirm()
            self.raise_if_stopped()

    def set_returned(self, answer: str) -> None:
        if self._implicit_run is not None:
            self._implicit_run.returned = answer

    def raise_if_stopped(self) -> None:
        """Call this from a `finally`, to replace whatever the agent made of the error."""
        if self._stopped is not None and not isinstance(sys.exception(), KeyboardInterrupt):
            raise self._stopped from None

    def stop(self, reason: str) -> ReplayStopped:
        """End the replay for good, whatever the agent does with the error that is returned."""
        error = ReplayStopped(reason)
        self._stopped = self._stopped or error
        return error

    def tool(self, call: ToolInvocation) -> Any:
        overrides = self._options.overrides
        with self._lock:
            self._admit(call.name)
            self.intercepted.add(call.name)
            signature = self._signature_of(call)
            step = self._calls.take(call, signature)
            if step is not None:
                if call.name in self._options.enter and step.id not in overrides:
                    return LIVE
                inside = self.nested_steps.steps_inside(step)
                self._calls.skip(inside)
                self._replies.skip(inside)
                if step.id not in overrides:
                    self.nested_steps.record_answer(step)
        if step is None:
            return self._missed(call)
        if step.id in overrides:
            return override_answer(overrides[step.id], signature)
        return recorded_answer(step, signature, self._calls.bindings)

    def model(self, model: str, messages: Any) -> Mapping[str, Any] | None:
        with self._lock:
            self._admit(model)
            if not self._options.model_replies:
                return None
            attempt = attempt_of(current_scope())
            agent, task = (attempt.goal.agent, attempt.goal.task) if attempt else (None, None)
            if (reply := self._replies.take(agent, self._redacted(task))) is None:
                raise self.stop(f"The recording has no more replies, and the agent called {model} again.")
            revealed: Mapping[str, Any] = self._calls.bindings.revealed(reply)
            return revealed

    def before_run(self, task: object, agent: str | None) -> None:
        """An agent whose caller opened the recorded run may begin with a sub-run of it."""
        if (implicit_run := self._undecided_run()) is None:
            return
        recorded, task = self._recorded, without_digests(self._redacted(task))

        def similarity(run: Trajectory) -> int:
            return (without_digests(run.goal.task or "") == task) + (run.agent == agent)

        inner = (similarity(step.run) for step in recorded.steps if isinstance(step, DelegationStep))
        if max(inner, default=0) > similarity(recorded):
            implicit_run.confirm()

    def run_id_for(self, asked: str | None) -> str:
        """The agent's first run takes over the id of the implicit run."""
        with self._lock:
            if self._undecided_run() is None:
                return super().run_id_for(asked)
            self.has_own_run = True
            return self._renamed.setdefault(asked or self.run_ids[0], self.run_ids[0])

    def _admit(self, name: str) -> None:
        """Raise if the replay is over or stopped. A call made in the implicit run confirms that."""
        if self._is_over:
            raise ReplayStopped(f"{name} was not called: the replay that started this work has ended.")
        if self._stopped is not None:
            # Elsewhere a `AgentHalt` could kill a worker that the agent is waiting for.
            raise (
                AgentHalt if threading.current_thread() is self._thread else ReplayStopped(str(self._stopped))
            )
        if (attempt := attempt_of(current_scope())) is not None and attempt is self._implicit_run:
            attempt.confirm()

    def _undecided_run(self) -> ActiveAttempt | None:
        """The implicit run, while it is neither confirmed nor replaced by the agent's own."""
        run = self._implicit_run
        return run if run is not None and run.is_tentative and not self.has_own_run else None

    def _is_finished_by_returning(self, attempt: ActiveAttempt) -> bool:
        """Returned text is a goal achieved where the steps do not tell, unless the recording's did not."""
        if attempt.returned is None or attempt.declared_stop is not None:
            return False
        attempt.recorder.read_pending()
        recorded = self._recorded.termination
        is_unknown = attempt.meter.termination().reason == "unknown"
        return is_unknown and (recorded is None or recorded.reason != "unknown")

    def _signature_of(self, call: ToolInvocation) -> ToolSignature:
        key = call.name, id(getattr(call.function, "__code__", call.function))
        if key not in self._signatures:
            self._signatures[key] = ToolSignature(call.function, call.form)
        return self._signatures[key]

    def _missed(self, call: ToolInvocation) -> Any:
        live, on_miss = self._options.live, self._options.on_miss
        is_irreversible = call.irreversible or call.name in self._irreversible
        self.misses.append(call.name)
        if call.name in live or call.name in self._options.enter:
            return LIVE
        if not is_irreversible and is_among(call.name, live):
            return LIVE
        if callable(on_miss):
            return on_miss(call.name, call.arguments)
        if on_miss == "error":
            raise NotRecorded(f"{call.name} is not available for these arguments.")
        with self._lock:
            raise self.stop(f"{self._calls.describe_miss(call)} {_HOW_TO_GO_ON.format(call.name)}")

    def _redacted(self, task: object) -> str:
        return "" if task is None else self._redactor.text(plain_text(task))


def _irreversible_in(recorded: Trajectory) -> set[str]:
    """The irreversible tools, which the recording may know from a setting that this process lacks."""
    called = (s for s in recorded.walk() if isinstance(s, CallStep) and s.action and s.action.irreversible)
    offered = (tool.name for run in runs_in(recorded) for tool in run.goal.tools if tool.irreversible)
    return {*map(name_of, called), *offered}
