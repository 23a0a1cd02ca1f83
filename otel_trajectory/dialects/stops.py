"""How a span ended. Frameworks also raise to pause, to stop at a limit and to pass control."""

from __future__ import annotations

import re

from otel_trajectory import semconv
from otel_trajectory.dialects.values import text
from otel_trajectory.model.record import Failure, Record, Stop
from otel_trajectory.model.span import Span

AWAITING_APPROVAL = Stop("interrupted", "awaiting_approval")
DENIED = Stop("interrupted", "denied")

_CANCELLED = re.compile(
    r"KeyboardInterrupt|Cancell?ed|GeneratorExit|AbortError|ClientDisconnect|^InterruptedE"
)
_PAUSED = re.compile(
    r"Interrupt(?!ed)|ApprovalRequired|CallDeferred|WaitingFor|Suspend|Paused|FeedbackPending"
)
_CONTROL_FLOW = re.compile(r"ParentCommand|GraphBubbleUp|Stop(Async)?Iteration")
_GUARDRAIL = re.compile(r"Tripwire", re.I)
_LIMIT_TYPE = re.compile(
    r"(Usage|Calls?|Step|Turn|Iteration|Cost)s?Limit|Budget(Exhausted|Exceeded)|GraphRecursion"
    r"|Max(imum)?(Turn|Step|Iter|Round|Token)"
)
_LIMIT_MESSAGE = re.compile(
    r"\bmax(imum)?[ _-]?(number of |agent |tool )?(turn|step|iteration|round|llm call)s\b"
    r"|\b(recursion|iteration|turn|step) limit\b",
    re.I,
)
_REACHED = re.compile(r"reach|exceed|\bhit\b|stopped|\bwithin\b", re.I)
_LEADING_TYPE = re.compile(r"([A-Za-z_][\w.]*(?:Error|Exception|Exceeded|Interrupt))(?:: |\(|$)")
_STOCK_SENTENCES = (
    "Agent stopped due to",
    "Sorry, need more steps",
    "Reached max steps",
    "Model call limits exceeded",
)
_STOPS = {
    "interrupt": AWAITING_APPROVAL,
    "interrupted": AWAITING_APPROVAL,
    "suspended": AWAITING_APPROVAL,
    "paused": AWAITING_APPROVAL,
    "cancelled": Stop("interrupted", "cancelled"),
    "guardrail": Stop("interrupted", "guardrail"),
    "guardrail_intervened": Stop("interrupted", "guardrail"),
    **dict.fromkeys(
        ("limit_turns", "max_turns", "max_steps", "max_iterations", "error_max_turns"),
        Stop("budget_exhausted", "max_steps"),
    ),
    **dict.fromkeys(
        ("length", "max_tokens", "max_output_tokens", "limit_total_tokens", "limit_output_tokens"),
        Stop("budget_exhausted", "max_tokens"),
    ),
    "time_budget": Stop("budget_exhausted", "max_seconds"),
    **dict.fromkeys(("content_filter", "content-filter", "safety"), Stop("error", "content_filter")),
    "error": Stop("error"),
    "tool_failure": Stop("error", "tool_failure"),
}
_FINISH_REASONS = {
    **dict.fromkeys(("end_turn", "stop_sequence", "complete", "completed"), "stop"),
    **dict.fromkeys(("tool_calls", "tool-calls", "tool_use", "function_call", "function_calls"), "tool_call"),
    "max_tokens": "length",
}


def stop_for_error(error_type: str | None, message: str | None) -> Stop:
    """What an exception, given by its class name and message, means for the run that it leaves."""
    name = (error_type or "").rpartition(".")[2]
    opening = (message or "")[:200]
    if _CANCELLED.search(name):
        return Stop("interrupted", "cancelled", message)
    if _PAUSED.search(name):
        return Stop("interrupted", "awaiting_approval", message)
    if _GUARDRAIL.search(name or opening):
        return Stop("interrupted", "guardrail", message)
    if _LIMIT_TYPE.search(name) or tells_of_a_limit(message):
        return Stop("budget_exhausted", _which_limit(f"{name} {opening}".lower()), message)
    return Stop("error", name or None, message)


def stop_for_finish_reason(reason: str | None) -> Stop | None:
    """The ending that a finish reason tells of, or `None` for an ordinary one."""
    return _STOPS.get(reason) if reason else None


def limit_stated_in(output: str) -> Stop | None:
    """Some agents return a stock sentence in place of an answer when they reach their limit."""
    stopped = output.startswith(_STOCK_SENTENCES)
    return Stop("budget_exhausted", "max_steps", output) if stopped else None


def tells_of_a_limit(words: str | None) -> bool:
    return words is not None and all(sign.search(words, 0, 200) for sign in (_LIMIT_MESSAGE, _REACHED))


def finish_reason(value: object) -> str | None:
    """One spelling for every provider's finish reason."""
    if isinstance(value, list | tuple):
        value = value[-1] if value else None
    if not isinstance(value, str):
        return None
    reason = value.strip("[]\"' ").lower().removeprefix("finishreason.")
    return _FINISH_REASONS.get(reason, reason) or None


def read_failure(span: Span, record: Record) -> None:
    """Note the span's failure and what it means. An exception under an OK status counts only as a pause."""
    failure = _failure(span)
    ending = stop_for_error(failure.type, failure.message)
    failed = span.status == "error" or semconv.ERROR_TYPE in span.attributes
    if ending.cause == "awaiting_approval":
        record.ending = ending
    elif failed and not _CONTROL_FLOW.search(failure.type or ""):
        record.failure, record.ending = failure, ending


def _failure(span: Span) -> Failure:
    raised = next((event.attributes for event in reversed(span.events) if event.name == "exception"), {})
    status = span.status_message.partition("Traceback (most recent call last)")[0].strip()
    kind = text(raised.get("exception.type")) or text(span.attributes.get(semconv.ERROR_TYPE))
    message = text(raised.get("exception.message")) or status or text(span.attributes.get("error.message"))
    if kind in (None, "Exception") and (leading := _LEADING_TYPE.match(message or "", 0, 200)):
        kind = leading[1]
    return Failure(kind and kind.rpartition(".")[2], message)


def _which_limit(words: str) -> str:
    if "token" in words:
        return "max_tokens"
    return "max_cost" if "cost" in words else "max_steps"
