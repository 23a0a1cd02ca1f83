"""The interceptor of a replay: its runs, its stop, and the way in for its tool and model calls."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from otel_trajectory.analysis.calls import without_digests
from otel_trajectory.host.generator_context import running_loop
from otel_trajectory.model.record import Message, Stop
from otel_trajectory.model.trajectory import DelegationStep, Error, Trajectory, UserStep
from otel_trajectory.recording.attempt import ActiveAttempt, attempt_of
from otel_trajectory.recording.interception import LIVE, Interceptor, ModelInvocation, ToolInvocation
from otel_trajectory.recording.run import Run
from otel_trajectory.recording.scope import current_interceptor, current_scope
from otel_trajectory.recording.values import error_message, plain_text
from otel_trajectory.redaction.redactor import Redactor
from otel_trajectory.replaying.answers import ToolAnswer
from otel_trajectory.replaying.bindings import PseudonymBindings
from otel_trajectory.replaying.models.calls import ModelCalls, OpenCall, open_call
from otel_trajectory.replaying.models.exchanges import Exchange, Reply
from otel_trajectory.replaying.policy import ReplayOptions
from otel_trajectory.replaying.safety import AgentHalt, ReplayStopped
from otel_trajectory.replaying.signatures import exception_of
from otel_trajectory.replaying.tool_calls import ToolCalls
from otel_trajectory.replaying.tool_guard import HOW_TO_WRAP, ToolGuard, doubts_about


def current_replay() -> ReplayInterceptor | None:
    interceptor = current_interceptor(current_scope())
    return interceptor if isinstance(interceptor, ReplayInterceptor) else None


class ReplayInterceptor(Interceptor):
    """Answers the calls of one replay, and stops it at the first that it cannot answer. Thread-safe.

    A replay opens a tentative run for the agent, the implicit run, which is confirmed once the agent works
    in it. If the agent opens a run of its own first, that takes over the id and the other leaves no trace.
    """

    def __init__(
        self, recorded: Trajectory, options: ReplayOptions, guard: ToolGuard, redactor: Redactor
    ) -> None:
        super().__init__(recorded.run_id)
        said = [recorded.goal.task, *(step.message for step in recorded.steps if isinstance(step, UserStep))]
        self.bindings = PseudonymBindings(redactor, "\n".join(filter(None, said)))
        self.tools = ToolCalls(recorded, options, self.bindings)
        self.models = ModelCalls(
            options.replies, self.bindings, is_fork=options.is_fork, keeps=options.keeps_exchanges
        )
        self.options = options
        self.has_own_run = False
        self._continues_run = False
        self._implicit_run: ActiveAttempt | None = None
        self._recorded, self._guard = recorded, guard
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

    def stop_so_far(self) -> Stop | None:
        """How the implicit run would end if the block ended now."""
        if (attempt := self._implicit_run) is None:
            return None
        attempt.recorder.read_pending()
        return attempt.declared_stop or attempt.meter.termination()

    def begin_turn(self) -> None:
        """The agent is called again, and what it does next belongs to the same run."""
        self._continues_run = self.has_own_run
        if self._implicit_run is not None:
            self._implicit_run.declared_stop = self._implicit_run.answer = None

    def raise_if_stopped(self) -> None:
        """Call this from a `finally`, to replace whatever the agent made of the error."""
        if self._stopped is not None and not isinstance(sys.exception(), KeyboardInterrupt):
            raise self._stopped from None

    def stop(self, reason: str | ReplayStopped) -> ReplayStopped:
        """End the replay for good, whatever the agent does with the error that is returned."""
        error = ReplayStopped(reason) if isinstance(reason, str) else reason
        self._stopped = self._stopped or error
        return error

    def has_task(self, task: object) -> bool:
        """Whether this is the recorded task, as it is stored or as the agent is given it."""
        return str(self.bindings.fakes.mapped_back(plain_text(task))) == self._recorded.goal.task

    def tool(self, call: ToolInvocation) -> Any:
        answer = self.answer_tool(call)
        return LIVE if answer is None else answer.for_wrapped_tool()

    def answer_tool(self, call: ToolInvocation, *, can_pause: bool = False) -> ToolAnswer | None:
        """The call's answer, or `None` if it is to run."""
        with self._stopping(call.name):
            answer = self.tools.answer(call, can_pause)
            if self.models.replies and isinstance(answer, ToolAnswer) and answer.replaces is not None:
                self.models.replies.skip(self.tools.nested_steps.steps_inside(answer.replaces))
        return answer() if callable(answer) else answer  # the user's function runs with no lock held

    def begin_model_call(self, call: ModelInvocation) -> Mapping[str, Any] | None:
        if (outer := open_call()) is not None and outer.began_over_http:
            return None
        began = self.begin_exchange(self.models.exchange_of(call), over_http=False)
        if began.recorded is None:
            return None
        if (failure := began.recorded.error) is not None:
            self.end_exchange(began, began.recorded)
            raise exception_of(failure.type, failure.message, {})
        return began.recorded.keywords()

    def end_model_call(self, reply: Message | None, error: BaseException | None) -> None:
        if (call := open_call()) is not None and not call.began_over_http:
            failure = (
                None if error is None else Error(type=type(error).__name__, message=error_message(error))
            )
            known = None if failure else call.recorded or call.http_reply
            self.end_exchange(call, known or Reply.of(reply, error=failure))

    def begin_exchange(self, live: Exchange, *, over_http: bool) -> OpenCall:
        with self._stopping(live.model or "The model"):
            return self.models.begin(live, over_http=over_http)

    def end_exchange(self, call: OpenCall, reply: Reply) -> None:
        with self._lock:
            self.models.end(call, reply)
        self.require_held(call.live, reply)

    def require_held(self, sent: Exchange, reply: Reply) -> None:
        """Stop the replay before the agent sees a reply that asks for a tool which would run for real."""
        if names := self._guard.unheld((call.name for call in reply.tool_calls), sent.input.tools):
            raise self.stop(
                f"The model asked for tools that a replay cannot intercept, so they would run for real: "
                f"{', '.join(names)}. {HOW_TO_WRAP} Name them in `live` to let them run."
                + doubts_about(names)
            )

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
            if self._continues_run:
                self._continues_run = False
                return self._renamed.setdefault(asked or self.run_ids[0], self.run_ids[0])
            if self._undecided_run() is None:
                return super().run_id_for(asked)
            self.has_own_run = True
            return self._renamed.setdefault(asked or self.run_ids[0], self.run_ids[0])

    @contextmanager
    def _stopping(self, name: str) -> Iterator[None]:
        """Hold the lock for the call of a tool or model, and make a stop inside it final."""
        with self._lock:
            self._admit(name)
            try:
                yield
            except ReplayStopped as error:
                raise self.stop(error) from None

    def _admit(self, name: str) -> None:
        """Raise if the replay is over or stopped. A call made in the implicit run confirms that."""
        if self._is_over:
            raise ReplayStopped(f"{name} was not called: the replay that started this work has ended.")
        if self._stopped is not None:
            # Elsewhere an `AgentHalt` could kill a worker that the agent is waiting for.
            can_halt = threading.current_thread() is self._thread or running_loop() is not None
            raise AgentHalt if can_halt else ReplayStopped(str(self._stopped))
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

    def _redacted(self, task: object) -> str:
        return "" if task is None else str(self.bindings.redacted(plain_text(task)))
