"""The run that a replay opens for an agent that opens none, and that leaves no trace if the agent does."""

from __future__ import annotations

from typing import Any

from otel_trajectory import semconv
from otel_trajectory.analysis.calls import as_text
from otel_trajectory.model.trajectory import Trajectory, Turn
from otel_trajectory.recording import exits
from otel_trajectory.recording.attempts import Attempt
from otel_trajectory.recording.goal import Goal
from otel_trajectory.recording.placement import Placement, place
from otel_trajectory.recording.recorder import Recorder
from otel_trajectory.recording.spans import OwnSpan


class Understudy(Attempt):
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

    def _announce(self, start: OwnSpan) -> None:
        self._unannounced = [start]
        self.takes_sub_runs = False

    def _stop(self, error: BaseException | None, at: int) -> None:
        if not self.is_taking_part:
            exits.closed(self)
            return
        is_open_ended = error is None and self.ending is None and self.ledger.ending.reason == "unknown"
        if is_open_ended and self.returning_finishes:
            self.run.finish(self.returned)
        super()._stop(error, at)


def place_understudy(recorder: Recorder) -> Placement:
    """With no attempt id, or any span made before the agent opens its own run would count as an attempt."""
    placement = place(recorder, run_id=None, parent=None, resume=None)
    del placement.ids[semconv.ATTEMPT_ID]
    return placement


def goal_of(recorded: Trajectory) -> Goal:
    """Without the system prompt and the tools, which are the agent's to change."""
    goal = recorded.goal
    return Goal(
        goal.task,
        recorded.agent,
        conversation_id=recorded.conversation_id,
        history=messages_of(goal.history) or None,
        attributes=recorded.attributes,
        budget=goal.budget,
    )


def messages_of(history: list[Turn]) -> list[dict[str, Any]]:
    """As the messages of OpenAI's Chat Completions, which most frameworks take."""
    messages = []
    for turn in history:
        calls = [
            {
                "id": call.call_id,
                "type": "function",
                "function": {"name": call.name, "arguments": as_text(call.arguments or {})},
            }
            for call in turn.tool_calls
        ]
        extra = {"tool_calls": calls, "tool_call_id": turn.call_id}
        message = {"role": turn.role, "content": as_text(turn.content)}
        messages.append(message | {key: value for key, value in extra.items() if value})
    return messages
