"""The run that a replay opens for an agent that opens none, and that leaves no trace if the agent does."""

from __future__ import annotations

from otel_trajectory import semconv
from otel_trajectory.dialects.message_writer import openai_messages
from otel_trajectory.model.trajectory import Trajectory
from otel_trajectory.recording.attempt import ActiveAttempt
from otel_trajectory.recording.goal import DeclaredGoal
from otel_trajectory.recording.host import shutdown
from otel_trajectory.recording.placement import Placement, place
from otel_trajectory.recording.runtime.recorder import Recorder
from otel_trajectory.recording.spans import RecordedSpan


class ImplicitRun(ActiveAttempt):
    """Its spans end only once it has taken part, and a span that never ends reaches nobody."""

    is_taking_part = False
    returning_finishes = False
    """Whether text that the agent returns is a goal achieved, where its steps do not tell how it ended."""

    def take_part(self) -> None:
        self.is_taking_part = self.takes_sub_runs = True
        while self._unannounced:
            self._unannounced.pop().end()

    def beat_if_silent_since(self, moment: float) -> None:
        if self.is_taking_part:
            super().beat_if_silent_since(moment)

    def _announce(self, start: RecordedSpan) -> None:
        self._unannounced = [start]
        self.takes_sub_runs = False

    def _stop(self, error: BaseException | None, at: int) -> None:
        if not self.is_taking_part:
            shutdown.closed(self)
            return
        is_open_ended = error is None and self.ending is None and self.meter.ending.reason == "unknown"
        if is_open_ended and self.returning_finishes:
            self.run.finish(self.returned)
        super()._stop(error, at)


def place_implicit_run(recorder: Recorder) -> Placement:
    """With no attempt id, or any span made before the agent opens its own run would count as an attempt."""
    placement = place(recorder, run_id=None, parent=None, resume=None)
    del placement.ids[semconv.ATTEMPT_ID]
    return placement


def goal_of(recorded: Trajectory) -> DeclaredGoal:
    """Without the system prompt and the tools, which are the agent's to change."""
    goal = recorded.goal
    return DeclaredGoal(
        goal.task,
        recorded.agent,
        conversation_id=recorded.conversation_id,
        history=openai_messages(goal.history) or None,
        attributes=recorded.attributes,
        budget=goal.budget,
    )
