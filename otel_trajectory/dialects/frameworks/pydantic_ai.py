"""pydantic-ai.

Version 2.85 was run, also on Anthropic, Gemini and an MCP server. With `include_content=False`, only the
names of tools, their order and the usage remain. A pause for approval returns normally, and reads as
`interrupted` all the same.
"""

from __future__ import annotations

import hashlib

from otel_trajectory import semconv
from otel_trajectory.dialects import roles
from otel_trajectory.dialects.frameworks.framework import BuiltinTool, ErrorRule, Framework
from otel_trajectory.dialects.stops import (
    AWAITING_APPROVAL,
    CANCELLED,
    MAX_COST,
    MAX_SECONDS,
    MAX_STEPS,
    MAX_TOKENS,
)
from otel_trajectory.dialects.values import flag, mapping, message_text, text
from otel_trajectory.model.record import Event, Record
from otel_trajectory.model.span import Span, SpanEvent


def _amend(span: Span, record: Record) -> None:
    attributes = span.attributes
    if record.kind in ("skeleton", "model") and "agent_name" in attributes:  # before it named operations
        roles.as_agent(span, record, attributes["agent_name"])
    if record.kind == "agent":
        output = attributes.get("final_result")
        if mapping(output).keys() >= {"calls", "approvals"}:
            record.ending = AWAITING_APPROVAL
        else:
            record.answer = message_text(output)
        if record.failure is not None:  # a model call that fails is recorded without its prompt
            roles.read_input_and_output(record, attributes.get("pydantic_ai.all_messages"), None)


def _approval(event: SpanEvent, span: Span, holder: Record) -> Record:
    """The record of an approval event. It has an id of its own, and precedes the call that it let run."""
    get = event.attributes.get
    call_id = text(get(semconv.TOOL_CALL_ID))
    own_id = hashlib.blake2b(repr((span.span_id, call_id)).encode(), digest_size=8).hexdigest()
    parent_id, at = (span.parent_id, span.start) if holder.kind == "tool" else (span.span_id, event.time)
    record = Record("event", span.trace_id, own_id, parent_id, at, at, source=span.scope)
    record.run_id, record.attempt_id, record.subrun_id = holder.run_id, holder.attempt_id, holder.subrun_id
    record.name = text(get(semconv.TOOL_NAME))
    record.event = Event(
        "approval",
        decision="granted" if flag(get("pydantic_ai.approval.approved")) else "denied",
        by=text(span.attributes.get("pydantic_ai.approval.answered_by")),
        call_id=call_id,
    )
    return record


FRAMEWORK = Framework(
    scopes={"pydantic-ai": _amend},
    span_events={"pydantic_ai.approval.decision": _approval},
    packages=("pydantic_ai",),
    errors=(
        ErrorRule("ApprovalRequired", AWAITING_APPROVAL),
        ErrorRule("CallDeferred", AWAITING_APPROVAL),
        ErrorRule("RunCancelled", CANCELLED),
        ErrorRule("RunTimedOut", MAX_SECONDS),
        ErrorRule("UsageLimitExceeded", MAX_TOKENS, r".*tokens_limit"),
        ErrorRule("UsageLimitExceeded", MAX_COST, r".*cost_limit"),
        ErrorRule("UsageLimitExceeded", MAX_STEPS),
    ),
    tools=(
        # An output type's docstring replaces the description, and several types each get a suffix.
        BuiltinTool(
            "answer",
            r"final_result(_.+)?",
            r"(.+: )?The final response which ends this conversation$",
            fixed_name="final_result",
            may_be_described=True,
        ),
    ),
    answer_keys=("response", "result"),
)
