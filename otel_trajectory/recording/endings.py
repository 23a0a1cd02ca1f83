"""What the exception that leaves a run means for its termination."""

from __future__ import annotations

from otel_trajectory.dialects.endings import ending_of
from otel_trajectory.model.record import Ending
from otel_trajectory.recording.ledger import BudgetExhausted
from otel_trajectory.recording.values import error_message


def final_ending(declared: Ending | None, error: BaseException | None) -> Ending | None:
    """What was declared stands, except that a failure overturns a success. `None` leaves it to the steps."""
    if error is None:
        return declared
    raised = _ending_by(error)
    is_overturned = declared is not None and declared.reason == "goal_achieved" and raised.reason == "error"
    return raised if declared is None or is_overturned else declared


def _ending_by(error: BaseException) -> Ending:
    match error:
        case BaseExceptionGroup():  # a task group's: its first real failure says more than its cancellations
            return max(map(_ending_by, error.exceptions), key=lambda ending: ending.reason == "error")
        case BudgetExhausted():
            return Ending("budget_exhausted", error.cause, error_message(error), declared=True)
        case SystemExit():
            return Ending("interrupted", "exit", None if error.code is None else error_message(error))
    return ending_of(type(error).__name__, error_message(error))
