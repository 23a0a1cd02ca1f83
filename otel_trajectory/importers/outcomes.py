"""What a file says of its run: whether the result was right, and why it stopped."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any, get_args

from otel_trajectory.dialects import stops
from otel_trajectory.dialects.values import first, mapping, message_text, text
from otel_trajectory.model.json_values import Json, to_text
from otel_trajectory.model.labels import OUTCOME, is_good
from otel_trajectory.model.record import Stop
from otel_trajectory.model.trajectory import Label, Reason, Termination

_HOLDERS = ("metadata", "info", "reward_info", "report", "extra")
_OUTCOMES = (OUTCOME, "resolved", "reward", "success", "passed", "correct", "solved")
_TERMINATIONS = ("termination", "termination_reason", "exit_status", "stop_reason", "finish_reason")
_STOPS = {
    **stops.COMMON_FINISH_REASONS,
    **{reason: Stop(reason) for reason in get_args(Reason)},
    **dict.fromkeys(("completed", "submitted", "agent_stop", "user_stop"), Stop("goal_achieved")),
    **dict.fromkeys(("timeout", "time_exceeded", "exit_total_execution_time"), stops.MAX_SECONDS),
    **dict.fromkeys(("max_cost", "exit_cost"), stops.MAX_COST),
    **dict.fromkeys(("exit_context", "context_window_exceeded_error"), stops.MAX_TOKENS),
    **dict.fromkeys(("keyboard_interrupt", "user_interruption", "canceled", "aborted"), stops.CANCELLED),
    "limits_exceeded": Stop("budget_exhausted"),
    "exit_forfeit": Stop("interrupted", "gave_up"),
    "exit_command": Stop("interrupted", "gave_up"),
}
_FAILURE = re.compile(r"exit_\w+|\w*(?:error|exception|crash)\w*")


def stated_outcome(log: Json) -> list[Label]:
    """The `outcome` label for `reward`, `resolved` or the like. A partial reward is neither good nor bad."""
    for name, value in _members(log, [*_OUTCOMES, *(f"is_{name}" for name in _OUTCOMES)]):
        good = is_good(OUTCOME, value)
        if good is not None or (name == "reward" and type(value) in (int, float)):
            said = value if good is None else "pass" if good else "fail"
            return [
                Label(name=OUTCOME, value=said, good=good, comment=f"The file says {name}: {to_text(value)}")
            ]
    return []


def stated_termination(log: Json) -> Termination | None:
    """The termination in a member such as `termination` or `exit_status`, if that has a known value."""
    for _, value in _members(log, _TERMINATIONS):
        detail = value if isinstance(value, dict) else {"reason": value}
        if stop := _stop_named(text(detail.get("reason")) or ""):
            cause, message = text(detail.get("cause")), message_text(first(detail, "message", "error"))
            return Termination(
                reason=stop.reason, source="declared", cause=cause or stop.cause, message=message
            )
    return None


def _stop_named(status: str) -> Stop | None:
    """SWE-agent writes `submitted (exit_cost)` when it hands in what it has at a limit."""
    status = status.removeprefix("submitted (").removesuffix(")")[:100]
    name = re.sub(r"(?<=[a-z])(?=[A-Z])|[ -]", "_", status).lower()
    return _STOPS.get(name) or (Stop("error", status) if _FAILURE.fullmatch(name) else None)


def _members(log: Json, names: Sequence[str]) -> Iterator[tuple[str, Any]]:
    holders = [log, *(mapping(log.get(name)) for name in _HOLDERS)]
    return ((name, holder[name]) for name in names for holder in holders if holder.get(name) is not None)
