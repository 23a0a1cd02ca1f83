"""The ways in which an agent stops, and the finish reasons that several producers share."""

from __future__ import annotations

from functools import lru_cache

from otel_trajectory.model.record import Stop

AWAITING_APPROVAL = Stop("interrupted", "awaiting_approval")
DENIED = Stop("interrupted", "denied")
CANCELLED = Stop("interrupted", "cancelled")
GUARDRAIL = Stop("interrupted", "guardrail")
FILTERED = Stop("error", "content_filter")
MAX_STEPS = Stop("budget_exhausted", "max_steps")
MAX_TOKENS = Stop("budget_exhausted", "max_tokens")
MAX_COST = Stop("budget_exhausted", "max_cost")
MAX_SECONDS = Stop("budget_exhausted", "max_seconds")

COMMON_FINISH_REASONS = {
    **dict.fromkeys(("interrupted", "suspended", "paused"), AWAITING_APPROVAL),
    "cancelled": CANCELLED,
    "guardrail": GUARDRAIL,
    **dict.fromkeys(("max_turns", "max_steps", "max_iterations", "error_max_turns"), MAX_STEPS),
    "error_max_budget_usd": MAX_COST,
    **dict.fromkeys(
        ("length", "max_tokens", "max_output_tokens", "model_context_window_exceeded"), MAX_TOKENS
    ),
    "time_budget": MAX_SECONDS,
    **dict.fromkeys(("content_filter", "content-filter", "refusal"), FILTERED),
    "pause_turn": Stop("interrupted", "paused"),  # the provider's own tools were still at work
    "error": Stop("error"),
    "tool_failure": Stop("error", "tool_failure"),
}
_MAX_REASON_LENGTH = 1000
_SPELLINGS = {
    **dict.fromkeys(("end_turn", "stop_sequence", "complete", "completed"), "stop"),
    **dict.fromkeys(("tool_calls", "tool-calls", "tool_use", "function_call", "function_calls"), "tool_call"),
    "max_tokens": "length",
}


def finish_reason(value: object) -> str | None:
    """One spelling for every provider's finish reason."""
    if value and isinstance(value, list | tuple):
        value = value[-1]
    return _spelling(value[:_MAX_REASON_LENGTH]) if isinstance(value, str) else None


@lru_cache(maxsize=256)
def _spelling(stated: str) -> str | None:
    reason = stated.strip("[]\"' ").lower().removeprefix("finishreason.")
    return _SPELLINGS.get(reason, reason) or None
